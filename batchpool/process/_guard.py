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
# the pipe, so EOF means that the host is gone, however it went.
_SCRIPT = """
trap '' HUP INT TERM
while read -r line; do groups=$line; done
[ -n "$groups" ] || exit 0
for group in $groups; do kill -s "$1" -- "-$group"; done
sleep 0.5
for group in $groups; do kill -s KILL -- "-$group"; done
"""


class Guard:
    """A shell in a session of its own, which runs for as long as a pool has workers."""

    def __init__(self, stop_signal: int) -> None:
        self._signal = next((s.name[3:] for s in signal.Signals if s == stop_signal), "KILL")
        self._lock = threading.Lock()
        self._shell = _system.GUARD_SHELL
        self._process: subprocess.Popen[bytes] | None = None
        self._pipe: Descriptor | None = None
        self._groups: set[int] = set()
        self._users = 0

    @contextlib.contextmanager
    def on_duty(self) -> Iterator[None]:
        """Keep the guard running. Enter before a spawn, so that it is ready for the new pid."""
        with self._lock:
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

    def watch(self, pid: int) -> None:
        with self._lock:
            self._groups.add(pid)
            self._tell()

    def forget(self, pid: int) -> None:
        """Call before reaping: after that, the pid may be someone else's."""
        with self._lock, contextlib.suppress(OSError):
            self._groups.discard(pid)
            self._tell()

    def _tell(self) -> None:
        line = " ".join(map(str, self._groups)).encode() + b"\n"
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
        with forks_excluded(), contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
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
