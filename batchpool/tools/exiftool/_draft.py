"""A new version of a file, made beside it, that replaces it whole or not at all."""

from __future__ import annotations

import contextlib
import filecmp
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack

from batchpool import QueueTimeoutError
from batchpool.tools._files import (
    Path,
    discard,
    plain_suffix,
    readable_file,
    replace,
    unique_name,
)

if sys.platform != "win32":
    import fcntl

_LONGEST_PAUSE = 0.02
# Our own locks last for a rename. One that is held for longer is there for another purpose.
_LOCK_PATIENCE = 2.0

# The files being written, by process, so that a fork starts with none.
_claims: dict[tuple[int, str], Draft] = {}


class Draft:
    """Making one waits until this process has no other for the same file.

    Attributes:
        original: The file, with links resolved.
        name: Where to write the new version.
    """

    def __init__(self, path: Path, resources: ExitStack, queue_timeout: float | None) -> None:
        self.original = os.path.realpath(readable_file(path))
        directory = os.path.dirname(self.original)
        self.name = os.path.join(directory, "." + unique_name(plain_suffix(self.original)))
        key = os.getpid(), self.original
        if not any(_claims.setdefault(key, self) is self for _ in _attempts(queue_timeout)):
            raise QueueTimeoutError(f"an earlier write to {os.fspath(path)!r} has not ended")
        resources.callback(_claims.pop, key)
        resources.callback(discard, self.name)
        self._based_on = self._version()

    def differs(self) -> bool:
        return not filecmp.cmp(self.name, self.original, shallow=False)

    def commit(self, backup: bool) -> bool:
        """Replace the original. If another process has changed it, start afresh and say False."""
        with _locked(self.original):
            version = self._version()
            if version != self._based_on:
                self._based_on = version
                discard(self.name)
                return False
            if backup:
                self._back_up()
            replace(self.original, self.name)
        return True

    def _back_up(self) -> None:
        """As ExifTool does, keep the first version of all."""
        backup = self.original + "_original"
        if not os.path.lexists(backup):
            try:
                os.link(self.original, backup)
            except OSError:  # Memory cards, for one, have no links.
                shutil.copy2(self.original, backup)

    def _version(self) -> tuple[int, ...]:
        status = os.stat(self.original)
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextlib.contextmanager
def _locked(name: str) -> Iterator[None]:
    """Keep other processes from committing, where the system can."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            file = stack.enter_context(open(name, "rb"))
            for _ in _attempts(_LOCK_PATIENCE):
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                except OSError:
                    break
                stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # A fork may share the descriptor.
                break
        yield


def _attempts(seconds: float | None) -> Iterator[None]:
    """Yield at once, then after longer and longer pauses, until the time is up."""
    started, pause = time.monotonic(), 0.0005
    yield
    while seconds is None or time.monotonic() - started < seconds:
        time.sleep(pause := min(pause * 2, _LONGEST_PAUSE))
        yield
