"""The library's own threads, and what a fork does to them."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable

_parked: list[threading.Event] = []
_fork_locks: dict[int, threading.RLock] = {}
_vital: weakref.WeakSet[threading.Thread] = weakref.WeakSet()  # A pool stands still without them.


def start_thread(name: str, work: Callable[[], None], *, vital: bool = True) -> threading.Thread:
    """Start a daemon thread. Others are joined before `atexit`, which is what ends ours."""
    owner = os.getpid()

    def run() -> None:
        try:
            work()
        finally:
            park_if_forked(owner)

    thread = threading.Thread(target=run, name=f"batchpool-{name}", daemon=True)
    if vital:
        _vital.add(thread)
    thread.start()
    return thread


def on_vital_thread() -> bool:
    """Users' code gets onto one as a line callback, or as a finalizer that the collector runs."""
    return threading.current_thread() in _vital


def forks_excluded() -> threading.RLock:
    """Hold this for a moment to keep other threads from forking.

    A fork during a spawn inherits a pipe whose EOF `subprocess` is waiting for, and a fork during
    an import inherits the module's lock, held.
    """
    return _fork_locks.setdefault(os.getpid(), threading.RLock())


def park_if_forked(owner: int) -> None:
    """Under gevent, threads are greenlets and survive a fork. In the child they must do nothing.

    Readers get here by tripping over their closed pipes. They cannot simply end, because
    `threading` has forgotten them and would complain.
    """
    if os.getpid() != owner:
        _parked.append(never := threading.Event())
        never.wait()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: forks_excluded().acquire(),
        after_in_parent=lambda: forks_excluded().release(),
        after_in_child=_fork_locks.clear,  # A pid may come round again.
    )
