"""Our ends of pipes, tracked so that a forked child can let go of them."""

from __future__ import annotations

import contextlib
import os

from batchpool.process import _system

_open: dict[Descriptor, None] = {}


class Descriptor:
    """An open file descriptor. Once closed its number is -1, never that of some newer file."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._owner = os.getpid()
        self._identity = os.fstat(number)
        _open[self] = None

    def close(self) -> None:
        with contextlib.suppress(KeyError, OSError):
            del _open[self]
            number, self.number = self.number, -1
            # A forked child may have closed the number and opened something else under it.
            if self._owner == os.getpid() or os.path.samestat(self._identity, os.fstat(number)):
                os.close(number)


def close_inherited() -> None:
    """Close what a parent process opened. Our copies would keep EOF from its children."""
    for descriptor in list(_open):
        if descriptor._owner != os.getpid():
            descriptor.close()


def pipe_to_child(
    ours: contextlib.ExitStack, theirs: contextlib.ExitStack
) -> tuple[Descriptor, int]:
    """Our writing end and the child's reading end, each closed by its own stack."""
    reading, writing = os.pipe()
    theirs.callback(os.close, reading)
    return ours.enter_context(contextlib.closing(Descriptor(writing))), reading


def pipe_from_child(
    ours: contextlib.ExitStack, theirs: contextlib.ExitStack
) -> tuple[Descriptor, int]:
    """Our reading end and the child's writing end, each closed by its own stack."""
    reading, writing = os.pipe()
    theirs.callback(os.close, writing)
    return ours.enter_context(contextlib.closing(Descriptor(reading))), writing


class Bell:
    """Wakes a thread that is waiting on pipes."""

    def __init__(self) -> None:
        self.heard, self._rung = map(Descriptor, os.pipe())
        _system.set_nonblocking(self._rung.number)

    def ring(self) -> None:
        _system.write_some(self._rung.number, b"!")

    def clear(self) -> None:
        os.read(self.heard.number, 4096)

    def close(self) -> None:
        self.heard.close()
        self._rung.close()
