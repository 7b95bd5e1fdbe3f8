"""Writing to a worker without ever blocking."""

from __future__ import annotations

import threading

from batchpool.process import _system
from batchpool.process._descriptors import Bell, Descriptor

_ATOMIC_WRITE = 512  # POSIX: a pipe takes this much whole or not at all.


class Stdin:
    """Writes what fits at once. The rest waits in `backlog` for whoever hears the bell.

    Attributes:
        accepted: How many bytes were ever given to `write`.
        broken: The worker has closed its end.
    """

    def __init__(self, descriptor: Descriptor, bell: Bell) -> None:
        _system.set_nonblocking(descriptor.number)
        self.descriptor = descriptor
        self._bell = bell
        self._lock = threading.Lock()  # Never held across a call that can block.
        self._frozen = False
        self.backlog = bytearray()
        self.accepted = 0
        self.broken = False

    def write(self, data: bytes) -> None:
        with self._lock:
            self.accepted += len(data)
            # What could end up half written is in the backlog before any of it is sent, so that a
            # reader who sees an early reply also sees that the command is not complete.
            if self.backlog or len(data) > _ATOMIC_WRITE:
                self.backlog += data
                del self.backlog[: self._write_some(self.backlog)]
            elif not self._write_some(data):
                self.backlog += data
            if self.backlog and not self._frozen:
                self._bell.ring()

    def flush(self) -> bool:
        """Write more of the backlog. True if there is still more to write."""
        with self._lock:
            if self.backlog:
                del self.backlog[: self._write_some(self.backlog)]
            return bool(self.backlog) and not self._frozen and not self.broken

    def freeze(self) -> None:
        """Send nothing more, but stay open: some tools run half a command on EOF."""
        with self._lock:
            self._frozen = True

    def close_after(self, last_words: bytes | None) -> bool:
        """Write a last line and close, unless that would cut a command short. True if closed."""
        with self._lock:
            if self.backlog or (last_words and self._write_some(last_words) < len(last_words)):
                self._frozen = True
                return False
            self._frozen = True
            self.descriptor.close()
            return True

    def consumed(self) -> int:
        """How many bytes the worker can have read."""
        with self._lock:
            number = self.descriptor.number
            in_pipe = _system.bytes_in_pipe(number) if number >= 0 else 0
            return self.accepted - len(self.backlog) - in_pipe

    def _write_some(self, data: bytes | bytearray) -> int:
        if self._frozen or self.broken:
            return 0
        try:
            return _system.write_some(self.descriptor.number, data)
        except OSError:  # EPIPE, or on Windows EINVAL.
            self.broken = True
            return 0
