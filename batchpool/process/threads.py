"""Starting the library's own threads."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable


def start_thread(name: str, work: Callable[[], None]) -> threading.Thread:
    """Start a daemon thread. Others are joined before `atexit`, which is what ends ours."""
    owner = os.getpid()

    def run() -> None:
        try:
            work()
        except Exception:
            # A gevent greenlet survives a fork, and ends by tripping over its closed pipes.
            if os.getpid() == owner:
                raise

    thread = threading.Thread(target=run, name=f"batchpool-{name}", daemon=True)
    thread.start()
    return thread
