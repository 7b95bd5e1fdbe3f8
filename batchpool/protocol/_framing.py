"""The hook for replies that no token ends, such as length-prefixed ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from batchpool.protocol._exchange import Exchange
from batchpool.protocol._scanner import Scanner


class Frame(NamedTuple):
    """Where a reply lies in stdout. Return it as soon as it is known: the pool reads the rest.

    Attributes:
        size: The length in bytes of the whole reply, with any header and trailer.
        start: Where `Reply.stdout_bytes` starts within it.
        end: Where `Reply.stdout_bytes` ends, if before `size`.
        passed: False if the reply reports a failure.
        groups: What to put in `Reply.groups`.
    """

    size: int
    start: int = 0
    end: int | None = None
    passed: bool = True
    groups: Mapping[str, str] | None = None


Framing = Callable[[bytearray, bytes], "Frame | None"]


class FrameScanner(Scanner):
    """Asks the hook for each reply's frame, then counts bytes."""

    def __init__(self, framing: Framing) -> None:
        super().__init__()
        self._framing = framing
        self._frame: Frame | None = None

    def find(self, exchange: Exchange) -> bool:
        if self.closed or not self.buffer:
            return False
        frame = self._frame
        if frame is None:
            frame = self._framing(self.buffer, exchange.command)
            if frame is None:
                return False
            size, start, end, _, _ = frame
            if size < 1 or not 0 <= start <= (size if end is None else end) <= size:
                raise ValueError(f"{frame!r} does not describe a reply")
            self._frame = frame
        if len(self.buffer) < frame.size:
            return False
        if not frame.passed:
            exchange.failed = True
        if frame.groups:
            exchange.groups.update(frame.groups)
        self.answered = self.closed = True
        return True

    def take(self, everything: bool) -> bytes:
        frame, self._frame = self._frame, None
        if frame is None or not self.closed:
            return super().take(everything)
        size, start, end, _, _ = frame
        output = self._remove(start, size if end is None else end, size)
        if everything and self.buffer:
            self.overdue = super().take(everything)
        return output
