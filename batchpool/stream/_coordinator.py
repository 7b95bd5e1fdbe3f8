"""The thread that owns a stream's jobs.

Only it touches the ledger, the poller and the reporter; other threads post messages to it. It
never blocks on the source and runs no handler, so a stuck call delays no lease and no stop.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial

from batchpool._mailbox import Mailbox
from batchpool.stream._backoff import Backoff
from batchpool.stream._calls import Calls
from batchpool.stream._job import Job, check_jobs
from batchpool.stream._ledger import HeldJob, Ledger
from batchpool.stream._log import logger
from batchpool.stream._poller import Poller
from batchpool.stream._reporter import Reporter
from batchpool.stream._source import JobSource, Report
from batchpool.stream._threads import GRACE, Threads
from batchpool.stream._user_code import run_callback, run_handler

# A job that a full or closed pool refused keeps its place this long before it is handed back.
# Otherwise it would bounce between the broker and us as fast as they can go.
_REFUSAL_PAUSE = 0.25


class Coordinator:
    """Any thread may call the public methods, apart from `run`."""

    def __init__(
        self,
        source: JobSource,
        handler: Callable[[Job], object],
        threads: Threads,
        *,
        max_active: int,
        poll_interval: float | None,
        poll_backoff: Backoff,
        call_timeout: float,
    ) -> None:
        self._source = source
        self._handler = handler
        self._threads = threads
        self._inbox = Mailbox()
        self._post = self._inbox.post
        self._calls = Calls(threads, self._post_answer, call_timeout)
        self._poller = Poller(self._poll, self._calls, poll_interval, poll_backoff)
        self.ledger = Ledger(max_active, source.lease)
        self.reporter = Reporter(source, self.ledger, self._calls, max_active)
        self._grant: Callable[[int], None] | None = None
        self._is_stream_over = False
        self._abandon_intake_at = math.inf
        self._is_intake_abandoned = False
        self._logged_as_expired = 0
        self._delivery_lock = threading.Lock()
        self._is_finished = False
        self.is_stop_requested = False

    @property
    def is_ending(self) -> bool:
        return self.is_stop_requested or self._is_stream_over

    def stop(self) -> None:
        """Start no more jobs. Never blocks, so that a signal handler may call it."""
        self.is_stop_requested = True
        self._post(self._end_intake)

    def note_stream_opened(self) -> None:
        self._post(self._on_stream_opened)

    def note_stream_over(self) -> None:
        """No stream is open, and none will be."""
        self._post(self._on_stream_over)

    def ask_for_room(self, grant: Callable[[int], None]) -> None:
        """Have `grant` called with a number of jobs to read, once there is room for any."""
        self._post(self._on_room_wanted, grant)

    def deliver(self, delivered: Iterable[Job], *, is_pushed: bool) -> int:
        """Take in jobs from a read or a poll, and return their number."""
        jobs = check_jobs(delivered)
        if not jobs:
            return 0
        with self._delivery_lock:
            is_too_late = self._is_finished
            if not is_too_late:
                self._post(self.ledger.admit, jobs, time.monotonic(), time.time())
                if is_pushed and (delay := self._source.poll_after_push):
                    self._post(self._poller.poll_within, delay)
        if is_too_late:
            for job in jobs:
                run_callback("Handing back a late job", self._source.release, job)
        return len(jobs)

    def note_call_returned(self) -> None:
        """Close the source again if the call outlived the stream, for it may have reconnected."""
        if self._is_finished:
            self._close_source()

    def run(self) -> None:
        """Serve until the stream has ended and every job is reported."""
        try:
            while not self._try_to_finish():
                self._receive()
                self._advance(time.monotonic())
        finally:
            self._is_finished = True
            self._threads.run_briefly(self._close_source)
            self._threads.close()

    def _receive(self) -> None:
        deadline = min(self._calls.next_deadline, self.reporter.next_deadline)
        if not self._is_intake_abandoned:
            deadline = min(deadline, self._abandon_intake_at)
        if self.ledger.room and not self.is_ending:
            deadline = min(deadline, self._poller.next_poll)
        self._inbox.wait(deadline)
        self._inbox.deliver()

    def _advance(self, now: float) -> None:
        self._calls.abandon_overdue(now)
        if now >= self._abandon_intake_at:
            self._is_intake_abandoned = self._is_stream_over = True
        if not self.is_stop_requested:
            if started := self.ledger.start(now):
                self._threads.run(self._run_job, started)
        elif self._is_stream_over:  # Any sooner, and the broker would push them back to us.
            for held in self.ledger.give_up_buffer(now):
                self.reporter.add(held, Report("release", held.job))
        if expired := self.ledger.expired - self._logged_as_expired:
            self._logged_as_expired += expired
            logger.warning("Dropped %d jobs whose leases ran out before they could start", expired)
        self.reporter.send(now)
        if not self.is_ending:
            self._offer_room()

    def _offer_room(self) -> None:
        # The poll and the read are each offered all the room, so neither can starve the other.
        # What they bring beyond it waits in the buffer: max_active jobs at the most.
        room = self.ledger.room
        self._poller.poll_if_due(room)
        if room and self._grant is not None:
            grant, self._grant = self._grant, None
            grant(room)

    def _try_to_finish(self) -> bool:
        if not self._is_stream_over or self.ledger:
            return False
        if self._poller.is_polling and not self._is_intake_abandoned:
            return False
        with self._delivery_lock:
            self._is_finished = not self._inbox.messages
        return self._is_finished

    def _on_stream_opened(self) -> None:
        self._poller.backfill()
        if not self.is_ending:
            self._poller.poll_if_due(self.ledger.room)  # The next message may end the stream.

    def _on_room_wanted(self, grant: Callable[[int], None]) -> None:
        self._grant = grant

    def _on_stream_over(self) -> None:
        self._is_stream_over = True
        self._end_intake()

    def _end_intake(self) -> None:
        self.reporter.is_stopping = True
        self._abandon_intake_at = min(self._abandon_intake_at, time.monotonic() + GRACE)

    def _on_outcome(self, held: HeldJob, report: Report) -> None:
        self.ledger.finish()
        self.reporter.add(held, report, _REFUSAL_PAUSE if report.action == "release" else 0)

    # The rest runs on other threads.

    def _run_job(self, held: HeldJob) -> None:
        done = partial(self._post, self._on_outcome, held)
        if self.is_stop_requested:
            done(Report("release", held.job))
        else:
            run_handler(self._handler, held.job, done)

    def _post_answer(self, function: Callable[..., None], *arguments: object) -> None:
        self.note_call_returned()
        self._post(function, *arguments)

    def _poll(self, limit: int) -> int:
        return self.deliver(self._source.poll(limit), is_pushed=False)

    def _close_source(self) -> None:
        run_callback("Closing the source", self._source.close)
