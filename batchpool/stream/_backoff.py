from __future__ import annotations

import math
import random
from dataclasses import dataclass

from batchpool._options import check_count, check_seconds


@dataclass(frozen=True)
class Backoff:
    """Delays that double from `initial_delay` up to `max_delay`, in seconds."""

    initial_delay: float = 1.0
    max_delay: float = 30.0

    def __post_init__(self) -> None:
        check_seconds("initial_delay", self.initial_delay)
        check_seconds("max_delay", self.max_delay)
        if self.max_delay < self.initial_delay:
            raise ValueError(
                f"max_delay must be at least initial_delay ({self.initial_delay}), "
                f"not {self.max_delay}"
            )

    def delay(self, attempt: int, *, jitter: bool = True) -> float:
        """The wait after `attempt` failures in a row, never above `max_delay`.

        With `jitter` it is up to 10% longer at random, so that many hosts do not return at once.
        """
        doublings = check_count("attempt", attempt) - 1
        if doublings >= math.log2(self.max_delay) - math.log2(self.initial_delay):
            return self.max_delay  # Before the arithmetic, which a large attempt would overflow.
        stretch = random.uniform(1.0, 1.1) if jitter else 1.0
        return min(math.ldexp(self.initial_delay, doublings) * stretch, self.max_delay)
