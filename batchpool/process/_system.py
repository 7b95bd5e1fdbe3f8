"""Everything that differs between Linux, macOS and Windows.

Here and elsewhere, `select`, `subprocess`, `threading`, `queue` and `time` are used through their
modules at the time of the call, because gevent may patch them after batchpool is imported.
"""

from __future__ import annotations

import contextlib
import os
import queue
import select
import signal
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

DEFAULT_STREAM_FLUSH = {"darwin": 0.1, "win32": 0.2}.get(sys.platform, 0.03)

# The number of the `read` system call, where /proc shows what a process is blocked in.
_READ_CALLS = {"x86_64": 0, "aarch64": 63, "riscv64": 63, "loongarch64": 63}
READ_CALL: int | None = None
if sys.platform == "linux":
    READ_CALL = _READ_CALLS.get(os.uname().machine, 3)


def usable_cpus() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def output_check(descriptors: list[int]) -> Callable[[], bool]:
    """Make a function that says whether any of these pipes holds output."""
    poller = new_poller()
    for descriptor in descriptors:
        poller.register(descriptor, READABLE)
    # One poll clears them all, and each system call hands the GIL to another thread and back.
    # But EOF shows in it too, and gevent's stand-in for it can miss output when it does not wait.
    polls_exactly = type(poller).__module__ == "select"

    def holds_output() -> bool:
        if polls_exactly and not poller.poll(0):
            return False
        return any(map(bytes_in_pipe, descriptors))

    return holds_output


def prepare_for_forks_from_c() -> None:
    """Have every forked child forget the threads that were waiting in its parent.

    From 3.13, CPython lists waiting threads through nodes on their stacks, which a child reuses.
    `os.fork` empties the list. After a fork from C, as uWSGI's, the child's next wait can crash it,
    long before any code of ours runs there. So the C library is asked to make that same call.
    """
    if sys.platform != "win32" and sys.version_info >= (3, 13):
        with contextlib.suppress(ImportError, AttributeError):  # Another interpreter has no list.
            import ctypes

            libc = ctypes.CDLL(None)
            # glibc links `pthread_atfork` statically, as a call of this with one more argument.
            at_fork = getattr(libc, "__register_atfork", None) or libc.pthread_atfork
            at_fork(None, None, ctypes.pythonapi._PyParkingLot_AfterFork, None)


if sys.platform != "win32":
    import fcntl
    import termios

    GUARD_SHELL: str | None = "/bin/sh"
    # In a session of its own, a worker gets no Ctrl-C from the terminal and leads a process group.
    DETACHED: dict[str, Any] = {"start_new_session": True}
    KILL: int = signal.SIGKILL
    READABLE, WRITABLE = select.POLLIN, select.POLLOUT

    def new_poller() -> select.poll:
        return select.poll()

    def set_nonblocking(descriptor: int) -> None:
        os.set_blocking(descriptor, False)

    def write_some(descriptor: int, data: bytes | bytearray) -> int:
        try:
            return os.write(descriptor, data)
        except BlockingIOError:
            return 0

    def bytes_in_pipe(descriptor: int) -> int:
        """On a writing end this is 0 except on Linux, which errs towards "it was read"."""
        return int(struct.unpack("i", fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))[0])

    def signal_group(process: subprocess.Popen[bytes], number: int) -> bool:
        try:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, number)
        except PermissionError:
            return False
        return True

    def wait_for_exit(process: subprocess.Popen[bytes]) -> None:
        """Where possible, leave the process unreaped, so that its pid cannot be reused yet."""
        # Under gevent, threads are greenlets, and `waitid` would freeze them all.
        if hasattr(os, "waitid") and not type(process).__module__.startswith("gevent"):
            with contextlib.suppress(ChildProcessError):  # The host reaps or ignores children.
                os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        else:
            process.wait()

    def yield_processor() -> None:
        os.sched_yield()

    def interruptible_get(source: queue.SimpleQueue[T]) -> T:
        return source.get()

else:
    import _winapi
    import msvcrt

    GUARD_SHELL = None
    DETACHED = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
    KILL = signal.SIGTERM
    READABLE, WRITABLE = 1, 4
    _HUNG_UP = 16
    _PIPE_NOWAIT = 1

    class _PeekingPoller:
        """Windows cannot wait on several pipes, so this peeks at them, less and less often."""

        def __init__(self) -> None:
            self._watched: dict[int, int] = {}

        def register(self, descriptor: int, event: int) -> None:
            self._watched[descriptor] = event

        def unregister(self, descriptor: int) -> None:
            del self._watched[descriptor]

        def poll(self, milliseconds: float | None = None) -> list[tuple[int, int]]:
            end = None if milliseconds is None else time.monotonic() + milliseconds / 1000
            pause = 0.0005
            while True:
                states = [(fd, self._state(fd, event)) for fd, event in self._watched.items()]
                ready = [(fd, state) for fd, state in states if state]
                if ready or (end is not None and time.monotonic() >= end):
                    return ready
                time.sleep(pause := min(pause * 2, 0.02))

        def _state(self, descriptor: int, event: int) -> int:
            if event == WRITABLE:
                time.sleep(0.001)
                return WRITABLE
            try:
                return READABLE if _peek(descriptor) else 0
            except OSError:
                return _HUNG_UP

    def _peek(descriptor: int) -> int:
        return _winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))[0]  # type: ignore[return-value]

    def new_poller() -> _PeekingPoller:
        return _PeekingPoller()

    def set_nonblocking(descriptor: int) -> None:
        _winapi.SetNamedPipeHandleState(msvcrt.get_osfhandle(descriptor), _PIPE_NOWAIT, None, None)

    def write_some(descriptor: int, data: bytes | bytearray) -> int:
        # A pipe in this mode takes a write whole or not at all, so it must fit the pipe's buffer.
        return _winapi.WriteFile(msvcrt.get_osfhandle(descriptor), bytes(data[:4096]))[0]

    def bytes_in_pipe(descriptor: int) -> int:
        try:
            return _peek(descriptor)
        except OSError:
            return 0

    def signal_group(process: subprocess.Popen[bytes], number: int) -> bool:
        process.kill()
        return True

    def wait_for_exit(process: subprocess.Popen[bytes]) -> None:
        process.wait()

    def yield_processor() -> None:
        time.sleep(0)

    def interruptible_get(source: queue.SimpleQueue[T]) -> T:
        while True:  # An untimed wait would ignore Ctrl-C.
            with contextlib.suppress(queue.Empty):
                return source.get(timeout=0.25)
