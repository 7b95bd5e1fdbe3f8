"""Starting the library's own threads."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable

_parked: list[threading.Event] = []


def park_if_forked(owner: int) -> None:
    """Under gevent, threads are greenlets and survive a fork. In the child they must do nothing.

    Readers get here by tripping over their closed pipes. They cannot simply end, because
    `threading` has forgotten them and would complain.
    """
    if os.getpid() != owner:
        _parked.append(never := threading.Event())
        never.wait()


def start_thread(name: str, work: Callable[[], None]) -> threading.Thread:
    """Start a daemon thread. Others are joined before `atexit`, which is what ends ours."""
    owner = os.getpid()

    def run() -> None:
        try:
            work()
        finally:
            park_if_forked(owner)

    thread = threading.Thread(target=run, name=f"batchpool-{name}", daemon=True)
    thread.start()
    return thread
