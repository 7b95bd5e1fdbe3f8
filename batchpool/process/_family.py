"""A worker's descendants, including those that have left its process group."""

from __future__ import annotations

import contextlib
import time
from typing import TYPE_CHECKING

from batchpool.process._threads import forks_excluded

if TYPE_CHECKING:
    import psutil

# Listing descendants reads the whole process table, so it gets at most a twentieth of the time.
_LISTING_PAUSE = 20


class Family:
    """psutil is imported on first use: it takes as long as the rest of the package."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._members: list[psutil.Process] = []
        self._list_again_at = 0.0

    def list_members(self) -> None:
        with forks_excluded():
            import psutil

        started = time.monotonic()
        with contextlib.suppress(psutil.Error, OSError):
            worker = psutil.Process(self.pid)
            self._members = [worker, *worker.children(recursive=True)]
        now = time.monotonic()
        self._list_again_at = now + _LISTING_PAUSE * (now - started)

    def memory(self) -> int:
        """Resident bytes, summed."""
        if time.monotonic() >= self._list_again_at:
            self.list_members()
        total = 0
        for member in self._members:
            with contextlib.suppress(Exception):  # It has just gone, most likely.
                total += member.memory_info().rss
        return total

    def kill_descendants(self) -> None:
        """Kill those listed earlier. psutil checks that each pid is still the same process."""
        for member in self._members[1:]:
            with contextlib.suppress(Exception):  # Nothing may keep the worker from being reaped.
                member.kill()
