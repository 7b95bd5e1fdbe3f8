from __future__ import annotations

import heapq
import itertools
import math
import time
from collections import deque
from collections.abc import Sequence
from functools import partial

from batchpool.stream._backoff import Backoff
from batchpool.stream._calls import Calls
from batchpool.stream._ledger import HeldJob, Ledger
from batchpool.stream._log import describe, logger
from batchpool.stream._source import JobLostError, JobSource, Report
from batchpool.stream._threads import GRACE

_RETRY = Backoff(0.05, 2.0)
_PATIENCE_WITHOUT_LEASE = 300.0

_Item = tuple[HeldJob, Report]
_Fault = tuple[BaseException, bool]  # The error, and whether it is transient.


class Reporter:
    """Sends outcomes and lease extensions to the source. Only the coordinator calls it."""

    def __init__(self, source: JobSource, ledger: Ledger, calls: Calls, max_active: int) -> None:
        self._source = source
        self._ledger = ledger
        self._calls = calls
        self._batch_size = source.batch_size
        # Enough for an outcome and an extension of each active job. With large batches that is
        # one call at a time, and reports gather while it is under way.
        self._free_calls = math.ceil(2 * max_active / source.batch_size)
        self._ready: deque[_Item] = deque()
        self._delayed: list[tuple[float, int, _Item]] = []
        self._order = itertools.count()
        self.is_stopping = False
        self.reported = {"complete": 0, "fail": 0, "release": 0}
        self.unreported = 0

    @property
    def next_deadline(self) -> float:
        next_retry = self._delayed[0][0] if self._delayed else math.inf
        return min(next_retry, self._ledger.next_extension)

    def add(self, held: HeldJob, report: Report, delay: float = 0) -> None:
        if delay:
            due = time.monotonic() + delay
            heapq.heappush(self._delayed, (due, next(self._order), (held, report)))
        else:
            self._ready.append((held, report))

    def send(self, now: float) -> None:
        """Start calls for all that is due, extensions first."""
        while self._delayed and self._delayed[0][0] <= now:
            self._ready.append(heapq.heappop(self._delayed)[2])
        for held in self._ledger.take_extensions(now):
            self._ready.appendleft((held, Report("extend", held.duplicate or held.job)))
        while self._ready and self._free_calls:
            self._free_calls -= 1
            batch = [self._ready.popleft() for _ in range(min(len(self._ready), self._batch_size))]
            self._calls.start(partial(self._call, batch), partial(self._on_answer, batch, now))

    def _call(self, batch: list[_Item]) -> list[_Fault | None]:
        """Runs on a worker thread, since both methods of the source may be a user's code."""
        errors: Sequence[BaseException | None]
        try:
            errors = self._source.report([report for _, report in batch])
        except Exception as error:
            errors = [error] * len(batch)
        if len(errors) != len(batch):
            raise ValueError(f"report() gave {len(errors)} answers to {len(batch)} reports")
        return [None if e is None else (e, self._source.is_transient(e)) for e in errors]

    def _on_answer(
        self, batch: list[_Item], asked_at: float, answer: list[_Fault | None] | BaseException
    ) -> None:
        self._free_calls += 1
        if isinstance(answer, BaseException):
            answer = [(answer, isinstance(answer, TimeoutError))] * len(batch)
        for (held, report), fault in zip(batch, answer, strict=True):
            if report.action == "extend":
                self._on_extension(held, asked_at, fault)
            elif fault is None:
                self.reported[report.action] += 1
                self._ledger.settle(held, is_done=report.action == "complete")
            else:
                self._on_fault(held, report, *fault)

    def _on_extension(self, held: HeldJob, asked_at: float, fault: _Fault | None) -> None:
        if fault is None:
            self._ledger.note_extended(held, asked_at)
        elif isinstance(fault[0], JobLostError):
            logger.info("The lease of job %r is gone: %s", held.job.key, fault[0])
            self._ledger.note_lost(held)
        else:
            logger.warning(
                "Could not extend the lease of job %r: %s", held.job.key, describe(fault[0])
            )
            self._ledger.note_not_extended(held, time.monotonic())

    def _on_fault(
        self, held: HeldJob, report: Report, error: BaseException, is_transient: bool
    ) -> None:
        action, job, _ = report
        is_lost = isinstance(error, JobLostError)
        if is_transient and not is_lost and self._retry(held, report):
            if held.failed_reports == 1:
                logger.warning(
                    "Could not %s job %r, and will retry: %s", action, job.key, describe(error)
                )
        elif action == "complete" and not is_transient and not is_lost:
            logger.warning(
                "Job %r failed, since its result was rejected: %s", job.key, describe(error)
            )
            self.add(held, Report("fail", job, error))
        else:
            logger.warning(
                "Could not %s job %r, which may run again: %s", action, job.key, describe(error)
            )
            self.unreported += 1
            self._ledger.settle(held, is_done=is_lost and action == "complete")

    def _retry(self, held: HeldJob, report: Report) -> bool:
        now = time.monotonic()
        held.failing_since = min(held.failing_since, now)
        limit = held.expires
        if limit == math.inf:
            limit = held.failing_since + _PATIENCE_WITHOUT_LEASE
        if self.is_stopping:
            # Work that is done is worth waiting for. An unstarted job comes back by itself.
            patience = GRACE if report.action == "release" else self._calls.timeout
            limit = min(limit, held.failing_since + patience)
        if now >= limit:
            return False
        held.failed_reports += 1
        self.add(held, report, min(_RETRY.delay(held.failed_reports), limit - now))
        return True
