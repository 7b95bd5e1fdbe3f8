"""When to replace a worker, and how soon to try again after one that was no use."""

from __future__ import annotations

import math
import random

from batchpool.pool._settings import Settings
from batchpool.protocol._conversation import EndReason

_AGE_JITTER = 0.1  # Workers that started together should not all be replaced together.
_FIRST_DELAY = 0.05
_LONGEST_DELAY = 1.0


def limit(value: float | None) -> float:
    return math.inf if value is None else value


class Wear:
    """How much of its allowance one worker has used."""

    def __init__(self, settings: Settings, born: float) -> None:
        self.max_tasks = limit(settings.max_tasks_per_worker)
        self._max_failures = limit(settings.max_failed_tasks_per_worker)
        # Not the shared generator: drawing from it would disturb a host that has seeded it.
        jitter = random.SystemRandom().uniform(0, _AGE_JITTER)
        self.expires_at = born + limit(settings.max_worker_age) * (1 - jitter)
        self.tasks = 0
        self.failures = 0

    def spent(self, now: float) -> EndReason | None:
        if self.tasks >= self.max_tasks:
            return "max_tasks"
        if self.failures >= self._max_failures:
            return "max_failed_tasks"
        return "max_age" if now >= self.expires_at else None


class SpawnBackoff:
    """Spaces out spawns while workers fail to start, or end before they serve a task.

    Attributes:
        setbacks: How many such workers there have been in a row.
        not_before: When the next may be spawned; 0 once a worker has got further than the last.
    """

    def __init__(self) -> None:
        self.setbacks = 0
        self.not_before = 0.0
        self._last_had_started = False

    def setback(self, now: float, had_started: bool = False) -> None:
        self._last_had_started = had_started
        self.not_before = now + min(_FIRST_DELAY * 2 ** min(self.setbacks, 10), _LONGEST_DELAY)
        self.setbacks += 1

    def started(self) -> None:
        if not self._last_had_started:
            self.not_before = 0.0

    def served(self) -> None:
        self.setbacks = 0
        self.not_before = 0.0

    def allowance(self, wanted: int, starting: int, now: float) -> int:
        """How many of the `wanted` workers may be spawned now: after a setback, one at a time."""
        if not self.not_before:
            return wanted
        return min(wanted, 1) if not starting and now >= self.not_before else 0
