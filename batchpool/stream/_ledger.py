"""The jobs that a stream holds, from delivery to report. No threads, no I/O and no clock."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from batchpool.stream._job import Job


@dataclass(slots=True, eq=False)
class HeldJob:
    """A job in the ledger. Times are monotonic."""

    job: Job
    expires: float
    extend_at: float
    is_buffered: bool = True
    duplicate: Job | None = None
    failed_reports: int = 0
    failing_since: float = math.inf


class Ledger:
    """A job is first buffered, then running, then being reported, and then forgotten."""

    def __init__(self, max_active: int, lease: float | None) -> None:
        self._max_active = max_active
        self._lease = lease
        self._held: dict[Hashable, HeldJob] = {}
        self._buffer: deque[HeldJob] = deque()
        self.next_extension = math.inf
        self.running = 0
        self.reporting = 0
        self.received = 0
        self.duplicates = 0
        self.expired = 0

    def __len__(self) -> int:
        return len(self._held)

    @property
    def buffered(self) -> int:
        return len(self._buffer)

    @property
    def room(self) -> int:
        """How many more jobs to ask for. Reading overlaps reporting, but cannot outrun it."""
        behind = min(self.reporting, self._max_active)
        return max(self._max_active - len(self._held) + behind, 0)

    def admit(self, jobs: Sequence[Job], now: float, wall_time: float) -> None:
        """Take in jobs that arrived at `now`, when `time.time()` was `wall_time`."""
        self.received += len(jobs)
        for job in jobs:
            if job.deadline is None:
                expires = now + (self._lease or math.inf)
            else:
                expires = now + job.deadline - wall_time
            if expires <= now:
                self.expired += 1
                continue
            held = self._held.get(job.key)
            if held is None:
                self._buffer_job(job, expires)
                continue
            if held.is_buffered or held.duplicate is not None:
                self.duplicates += 1  # Only the newest delivery is worth keeping.
            if held.is_buffered:
                held.job = job
            else:
                held.duplicate = job
            self._set_lease(held, max(held.expires, expires))

    def start(self, now: float) -> list[HeldJob]:
        """Take from the buffer the jobs that may run now."""
        started = self._unbuffer(self._max_active - self.running, now)
        self.running += len(started)
        return started

    def give_up_buffer(self, now: float) -> list[HeldJob]:
        """Take all jobs from the buffer, to be handed back."""
        unstarted = self._unbuffer(len(self._buffer), now)
        self.reporting += len(unstarted)
        return unstarted

    def finish(self) -> None:
        """Note that a running job has its outcome."""
        self.running -= 1
        self.reporting += 1

    def settle(self, held: HeldJob, *, is_done: bool) -> None:
        """Forget a reported job. Unless it `is_done`, its duplicate takes its place."""
        self.reporting -= 1
        del self._held[held.job.key]
        if held.duplicate is None:
            return
        if is_done:
            self.duplicates += 1
        else:
            self._buffer_job(held.duplicate, held.expires)

    def take_extensions(self, now: float) -> list[HeldJob]:
        """The jobs whose leases to extend. None is named again until its answer is noted."""
        if self._lease is None or now < self.next_extension:
            return []
        horizon = now + self._lease / 6  # Taking some early keeps these scans few.
        due = [held for held in self._held.values() if held.extend_at <= horizon]
        for held in due:
            held.extend_at = math.inf
        self.next_extension = min((h.extend_at for h in self._held.values()), default=math.inf)
        # A job whose lease ran out may be someone else's by now, so it must not come back to life.
        return [held for held in due if held.expires > now or not held.is_buffered]

    def note_extended(self, held: HeldJob, asked_at: float) -> None:
        assert self._lease is not None
        self._set_lease(held, asked_at + self._lease)

    def note_not_extended(self, held: HeldJob, now: float) -> None:
        assert self._lease is not None
        self._plan_extension(held, now + self._lease / 12)

    def note_lost(self, held: HeldJob) -> None:
        held.expires = -math.inf

    def _buffer_job(self, job: Job, expires: float) -> None:
        held = self._held[job.key] = HeldJob(job, expires, math.inf)
        self._set_lease(held, expires)
        self._buffer.append(held)

    def _unbuffer(self, limit: int, now: float) -> list[HeldJob]:
        taken: list[HeldJob] = []
        while self._buffer and len(taken) < limit:
            held = self._buffer.popleft()
            held.is_buffered = False
            if held.expires > now:
                taken.append(held)
            else:
                del self._held[held.job.key]
                self.expired += 1
        return taken

    def _set_lease(self, held: HeldJob, expires: float) -> None:
        held.expires = expires
        if self._lease is not None:
            self._plan_extension(held, expires - self._lease * 2 / 3)

    def _plan_extension(self, held: HeldJob, when: float) -> None:
        held.extend_at = when
        if when < self.next_extension:
            self.next_extension = when
