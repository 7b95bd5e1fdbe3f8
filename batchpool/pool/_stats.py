"""What `BatchPool.stats` returns, and the counters behind it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from typing_extensions import TypedDict

from batchpool.pool._worker import State, Worker


class Times(TypedDict):
    """A summary of durations, in seconds."""

    count: int
    mean: float
    max: float


class TaskCounts(TypedDict):
    """Tasks by outcome. `error` is any error but those named, and `rejected` is `PoolFullError`."""

    passed: int
    failed: int
    timeout: int
    queue_timeout: int
    cancelled: int
    aborted: int
    rejected: int
    error: int


class PoolStats(TypedDict):
    """A snapshot of a pool, in plain types that serialise as JSON. Counts are since its first use.

    Attributes:
        closed: It has been shut down.
        queued: Tasks waiting for a worker.
        running: Tasks written to a worker and not yet answered.
        workers: How many are starting, idle, busy, checking and ending.
        worker_ends: How many have ended, by reason.
        start_failures: How many workers in a row have failed to start, or to serve any task.
        wait_time: From submission to being written to a worker.
        run_time: From a task's turn on a worker to its reply.
    """

    closed: bool
    max_workers: int
    queued: int
    running: int
    workers: dict[str, int]
    tasks: TaskCounts
    worker_ends: dict[str, int]
    start_failures: int
    wait_time: Times
    run_time: Times


class Timer:
    def __init__(self) -> None:
        self._count = 0
        self._total = self._max = 0.0

    def add(self, seconds: float) -> None:
        self._count += 1
        self._total += seconds
        if seconds > self._max:
            self._max = seconds

    def summary(self) -> Times:
        return Times(count=self._count, mean=self._total / (self._count or 1), max=self._max)


class Counters:
    """What has happened so far."""

    def __init__(self) -> None:
        self.tasks = TaskCounts(
            passed=0,
            failed=0,
            timeout=0,
            queue_timeout=0,
            cancelled=0,
            aborted=0,
            rejected=0,
            error=0,
        )
        self.worker_ends: Counter[str] = Counter()
        self.wait_time = Timer()
        self.run_time = Timer()

    def snapshot(
        self,
        *,
        closed: bool,
        max_workers: int,
        queued: int = 0,
        workers: Collection[Worker] = (),
        start_failures: int = 0,
    ) -> PoolStats:
        states = Counter(worker.state for worker in workers)
        return PoolStats(
            closed=closed,
            max_workers=max_workers,
            queued=queued,
            running=sum(1 for w in workers for e in w.in_flight if e.task and not e.task.outcome),
            workers={state.value: states[state] for state in State},
            tasks=self.tasks.copy(),
            worker_ends=dict(self.worker_ends),
            start_failures=start_failures,
            wait_time=self.wait_time.summary(),
            run_time=self.run_time.summary(),
        )
