from __future__ import annotations

import atexit
import inspect
import math
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from batchpool._options import check_count, check_function, check_seconds
from batchpool.stream._backoff import Backoff
from batchpool.stream._connection import NOT_A_STREAM
from batchpool.stream._coordinator import Coordinator
from batchpool.stream._job import Job
from batchpool.stream._log import logger
from batchpool.stream._reconnector import Reconnector, Recovery
from batchpool.stream._source import JobSource
from batchpool.stream._threads import Threads

_WAIT_AT_EXIT = 5.0
_SIGNAL_CHECK = 0.2


@dataclass(frozen=True, kw_only=True)
class StreamStats:
    """What a stream holds now, and what it has done so far.

    Attributes:
        buffered: Jobs waiting to start.
        running: Jobs whose handler or future has not finished.
        reporting: Jobs whose outcome the source has yet to accept.
        received: Deliveries, from the stream and from polls.
        completed: Jobs reported as done.
        failed: Attempts reported as failed.
        released: Jobs handed back.
        unreported: Outcomes that the source never accepted.
        duplicates: Deliveries dropped because the job was already here.
        expired: Jobs dropped because their lease ran out before they started.
        reconnects: Reopenings after a stream died.
        renewals: Planned reopenings.
    """

    buffered: int
    running: int
    reporting: int
    received: int
    completed: int
    failed: int
    released: int
    unreported: int
    duplicates: int
    expired: int
    reconnects: int
    renewals: int


class JobStream:
    """A running job stream, made by `stream_jobs`. Leaving its `with` block closes it."""

    def __init__(
        self, coordinator: Coordinator, reconnector: Reconnector, threads: Threads
    ) -> None:
        self._coordinator = coordinator
        self._reconnector = reconnector
        self._threads = threads
        self._pid = os.getpid()
        self._error: BaseException | None = None
        self._closed = threading.Event()
        threads.start("coordinator", self._coordinate)
        atexit.register(self._close_at_exit)

    @property
    def state(self) -> Literal["connecting", "open", "reconnecting", "stopping", "closed"]:
        """Where the stream is in its life. It stays `"open"` through planned renewals."""
        if self._closed.is_set():
            return "closed"
        return "stopping" if self._coordinator.is_ending else self._reconnector.state

    def stats(self) -> StreamStats:
        """Return the counts. While jobs flow, each is from a slightly different moment."""
        ledger, reporter = self._coordinator.ledger, self._coordinator.reporter
        return StreamStats(
            buffered=ledger.buffered,
            running=ledger.running,
            reporting=ledger.reporting,
            received=ledger.received,
            completed=reporter.reported["complete"],
            failed=reporter.reported["fail"],
            released=reporter.reported["release"],
            unreported=reporter.unreported,
            duplicates=ledger.duplicates,
            expired=ledger.expired,
            reconnects=self._reconnector.reconnects,
            renewals=self._reconnector.renewals,
        )

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the stream is closed, and return whether it is.

        If an error stopped the stream, as one does with `reconnect=False`, it is raised.
        """
        check_seconds("timeout", timeout, optional=True, zero=True)
        if not self._can_wait():
            raise RuntimeError(
                "a stream cannot be waited for in its own handler or callback, or after a fork"
            )
        is_closed = self._wait_until_closed(timeout)
        if is_closed and self._error is not None:
            raise self._error
        return is_closed

    def stop(self) -> None:
        """Take no more jobs. Running ones finish and are reported; the rest are handed back.

        This never blocks, and is safe in a handler, a callback and a signal handler.
        """
        self._coordinator.stop()
        self._reconnector.wake()

    def close(self, timeout: float | None = None) -> bool:
        """Stop, wait until the stream is closed, and return whether it is.

        After a timeout, closing goes on in the background. In the stream's own handler or
        callback, which would be waiting for itself, this only stops.
        """
        check_seconds("timeout", timeout, optional=True, zero=True)
        self.stop()
        return self._can_wait() and self._wait_until_closed(timeout)

    def __enter__(self) -> JobStream:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<JobStream {self.state}>"

    def _can_wait(self) -> bool:
        return os.getpid() == self._pid and not self._threads.owns_current_thread()

    def _wait_until_closed(self, timeout: float | None) -> bool:
        # In short sleeps: a signal that lands on another thread, or just before a sleep, does not
        # wake the main thread, and its handler would never get to stop the stream.
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not self._closed.wait(min(deadline - time.monotonic(), _SIGNAL_CHECK)):
            if time.monotonic() >= deadline:
                return False
        return True

    def _close_at_exit(self) -> None:
        self.close(_WAIT_AT_EXIT)

    def _coordinate(self) -> None:
        try:
            self._threads.start("reconnect", self._reconnect)
            self._coordinator.run()
        except BaseException as error:
            logger.exception("The job stream crashed")
            self._error = error
            self.stop()
        atexit.unregister(self._close_at_exit)
        self._closed.set()

    def _reconnect(self) -> None:
        try:
            self._reconnector.run()
        except BaseException as error:
            self._error = error
        self._coordinator.note_stream_over()


def stream_jobs(
    source: JobSource,
    handler: Callable[[Job], object],
    *,
    max_active: int = 32,
    reconnect: bool | Backoff = True,
    poll_interval: float | None = 30.0,
    call_timeout: float = 30.0,
    idle_timeout: float | None = 600.0,
    max_stream_age: float | None = 3600.0,
    on_stream_error: Callable[[BaseException], object] | None = None,
    on_stream_end: Callable[[], object] | None = None,
    on_stream_reconnect: Callable[[int], object] | None = None,
) -> JobStream:
    """Start handling the jobs of `source` in the background, each at least once.

    Args:
        source: Where jobs come from. The stream closes it at the end.
        handler: Called with each job, from several threads. What it returns completes the job
            and what it raises fails it. If it returns a future, that future's outcome counts.
        max_active: The most jobs that run at once. As many again may be buffered.
        reconnect: Whether to reopen a dead stream, or the `Backoff` to do it with.
        poll_interval: Seconds between polls for jobs that the stream did not bring.
        call_timeout: Seconds after which an open, a poll or a report is abandoned as failed.
        idle_timeout: Seconds without a sign of life after which the stream is renewed.
        max_stream_age: Seconds after which the stream is renewed in any case.
        on_stream_error: Called with the error when the stream fails or cannot be opened.
        on_stream_end: Called when the source ends the stream cleanly.
        on_stream_reconnect: Called just before reopening, with the failures in a row so far.
    """
    _check_source(source)
    if not isinstance(reconnect, (bool, Backoff)):
        raise TypeError(f"reconnect must be True, False or a Backoff, not {reconnect!r}")
    backoff = reconnect if isinstance(reconnect, Backoff) else Backoff()
    recovery = Recovery(
        backoff=backoff if reconnect else None,
        open_timeout=check_seconds("call_timeout", call_timeout),
        idle_timeout=check_seconds("idle_timeout", idle_timeout, optional=True) or math.inf,
        max_age=check_seconds("max_stream_age", max_stream_age, optional=True) or math.inf,
        on_error=check_function("on_stream_error", on_stream_error, optional=True),
        on_end=check_function("on_stream_end", on_stream_end, optional=True),
        on_reconnect=check_function("on_stream_reconnect", on_stream_reconnect, optional=True),
    )
    threads = Threads()
    coordinator = Coordinator(
        source,
        check_function("handler", handler),
        threads,
        max_active=check_count("max_active", max_active),
        poll_interval=check_seconds("poll_interval", poll_interval, optional=True),
        poll_backoff=backoff,
        call_timeout=call_timeout,
    )
    return JobStream(coordinator, Reconnector(source, coordinator, threads, recovery), threads)


def _check_source(source: JobSource) -> None:
    if not isinstance(source, JobSource):
        raise TypeError(f"source must be a JobSource, not {type(source).__name__}")
    for method in ("open", "poll", "complete", "fail", "release", "extend", "report", "close"):
        check_function(f"source.{method}", getattr(source, method))
    if inspect.isgeneratorfunction(source.open):
        raise TypeError(NOT_A_STREAM)
    check_seconds("source.lease", source.lease, optional=True)
    check_seconds("source.poll_after_push", source.poll_after_push, optional=True)
    check_count("source.batch_size", source.batch_size)
