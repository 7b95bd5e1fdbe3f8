from __future__ import annotations

import math
import time
from collections.abc import Callable

from batchpool.stream._backoff import Backoff
from batchpool.stream._calls import Calls
from batchpool.stream._log import describe, logger


class Poller:
    """Decides when to poll, one poll at a time. Only the coordinator calls it."""

    def __init__(
        self,
        poll: Callable[[int], int],
        calls: Calls,
        interval: float | None,
        backoff: Backoff,
    ) -> None:
        """`poll(limit)` blocks, delivers the jobs it gets, and returns their number."""
        self._poll = poll
        self._calls = calls
        self._interval = interval or math.inf
        self._backoff = backoff
        self._due = time.monotonic() + self._interval
        self._failures = 0
        self._limit = 0
        self.is_polling = False

    @property
    def next_poll(self) -> float:
        return math.inf if self.is_polling else self._due

    def backfill(self) -> None:
        """Poll as soon as there is room. A poll already under way may have been too early."""
        self._plan(0)

    def poll_within(self, delay: float) -> None:
        """Bring the next poll forward, unless polls are failing and backing off."""
        if not self._failures:
            self._plan(delay)

    def poll_if_due(self, room: int) -> None:
        if room and self.next_poll <= time.monotonic():
            self.is_polling = True
            self._due = math.inf
            self._limit = room
            self._calls.start(lambda: self._poll(room), self._on_answer)

    def _on_answer(self, answer: int | BaseException) -> None:
        self.is_polling = False
        if isinstance(answer, BaseException):
            self._failures += 1
            logger.warning("Polling for jobs failed: %s", describe(answer))
            self._plan(min(self._backoff.delay(self._failures), self._interval))
        else:
            self._failures = 0
            self._plan(0 if answer >= self._limit else self._interval)

    def _plan(self, delay: float) -> None:
        self._due = min(self._due, time.monotonic() + delay)
