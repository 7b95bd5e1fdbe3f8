"""Proof that a worker has finished: Linux shows when it is blocked reading its stdin."""

from __future__ import annotations

import contextlib
import enum
import os

from batchpool.process import _system
from batchpool.process._descriptors import Descriptor


class Look(enum.Enum):
    IDLE = "its only thread waits for a command, so all its output is in the pipes"
    THREADED = "it waits for a command, but another of its threads could write"
    BUSY = "it is doing something else"
    BLIND = "this system does not show it"


IDLE, THREADED, BUSY, BLIND = Look  # Quicker to read than through the class.


class IdleProbe:
    """Looks at one process through /proc."""

    def __init__(self, pid: int) -> None:
        self._threads = f"/proc/{pid}/task"
        self._reading_stdin = f"{_system.READ_CALL} 0x0 ".encode()
        self._call: Descriptor | None = None
        if _system.READ_CALL is not None:
            with contextlib.suppress(FileNotFoundError, PermissionError, ProcessLookupError):
                self._call = Descriptor(os.open(f"/proc/{pid}/syscall", os.O_RDONLY))

    def look(self) -> Look:
        if self._call is None:
            return BLIND
        try:
            if not os.pread(self._call.number, 32, 0).startswith(self._reading_stdin):
                return BUSY
            # Counted second, because a blocked thread can start no other.
            alone = os.stat(self._threads).st_nlink == 3
        except OSError:  # It has gone, or changed its user.
            return BLIND
        return IDLE if alone else THREADED

    def close(self) -> None:
        if self._call:
            self._call.close()
