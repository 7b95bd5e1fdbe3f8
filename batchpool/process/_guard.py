"""The orphan guard: it ends the workers of a host that died without ending them."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import subprocess
import threading
from collections.abc import Iterator

from batchpool.process import _system
from batchpool.process._descriptors import Descriptor, pipe_to_child
from batchpool.process._threads import forks_excluded

logger = logging.getLogger("batchpool")

# Each line is the whole list of process groups, so the guard keeps no books. Only the host holds
# the pipe, so EOF means that the host is gone, however it went. A worker whose pid is not yet
# known is listed as `p` and the inode of its stdin, by which Linux can find it.
_SCRIPT = r"""
trap '' HUP INT TERM
while read -r line; do entries=$line; done
for entry in $entries; do
    case $entry in p*)
        found="s|.* /proc/\([0-9]*\)/fd/0 -> pipe:.${entry#p}]\$|\1|p"
        entry=$(ls -l /proc/[0-9]*/fd/0 | sed -n "$found")
    esac
    groups="$groups$entry${entry:+ }"
done
[ -n "$groups" ] || exit 0
for group in $groups; do kill -s "$1" -- "-$group"; done
sleep 0.5
for group in $groups; do kill -s KILL -- "-$group"; done
"""


class Guard:
    """A shell in a session of its own, which runs for as long as a pool has workers."""

    def __init__(self, stop_signal: int) -> None:
        self._signal = next((s.name[3:] for s in signal.Signals if s == stop_signal), "KILL")
        self._lock = threading.Lock()  # Taken after `forks_excluded`, which a spawn holds.
        self._shell = _system.GUARD_SHELL
        self._process: subprocess.Popen[bytes] | None = None
        self._pipe: Descriptor | None = None
        self._entries: set[str] = set()
        self._users = 0

    @contextlib.contextmanager
    def on_duty(self) -> Iterator[None]:
        """Keep the guard running. Enter before a spawn, so that it is ready for the new pid."""
        with forks_excluded(), self._lock:
            if not self._users:
                self._start()
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._stop()

    @contextlib.contextmanager
    def expecting(self, stdin: int) -> Iterator[None]:
        """Cover the process that is about to read this pipe, until `watch` has its pid."""
        entry = f"p{os.fstat(stdin).st_ino}"
        try:
            self._add(entry)
            yield
        finally:
            self._remove(entry)

    def watch(self, pid: int) -> None:
        self._add(str(pid))

    def forget(self, pid: int) -> None:
        """Call before reaping: after that, the pid may be someone else's."""
        self._remove(str(pid))

    def _add(self, entry: str) -> None:
        with forks_excluded(), self._lock:
            self._entries.add(entry)
            self._tell()

    def _remove(self, entry: str) -> None:
        with forks_excluded(), self._lock, contextlib.suppress(OSError):
            self._entries.discard(entry)
            self._tell()

    def _tell(self) -> None:
        line = " ".join(self._entries).encode() + b"\n"
        if self._pipe:
            with contextlib.suppress(BrokenPipeError):
                os.write(self._pipe.number, line)
                return
        # Someone killed the guard, or it could not be restarted last time.
        self._stop()
        self._start()
        if self._pipe:
            os.write(self._pipe.number, line)

    def _start(self) -> None:
        if self._shell is None:
            return
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            pipe, stdin = pipe_to_child(ours, theirs)
            with contextlib.suppress(FileNotFoundError):
                self._process = subprocess.Popen(
                    [self._shell, "-c", _SCRIPT, "batchpool-guard", self._signal],
                    stdin=stdin,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env={"PATH": os.defpath},
                    **_system.DETACHED,
                )
                self._pipe = pipe
                ours.pop_all()
                return
        logger.warning("there is no %s, so workers can outlive a killed host", self._shell)
        self._shell = None

    def _stop(self) -> None:
        if self._process and self._pipe:
            # EOF may never come: a forked copy of the host can hold the pipe.
            self._process.kill()
            self._process.wait()
            self._pipe.close()
        self._process = self._pipe = None
