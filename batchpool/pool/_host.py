"""Living inside a host program: forks and interpreter exit."""

from __future__ import annotations

import atexit
import os
import sys
import time
import weakref

from batchpool.pool._engine import Engine
from batchpool.process._descriptors import close_inherited
from batchpool.process._system import prepare_for_forks_from_c

# A running engine is held by its threads, so it stays here after its pool is collected.
_engines: weakref.WeakSet[Engine] = weakref.WeakSet()
# Collecting a parent's engine would have `subprocess` warn of, and wait for, its workers.
_inherited: list[Engine] = []


def register(engine: Engine) -> None:
    """Call before an engine launches. It also catches up with a fork that ran no hooks."""
    _disown_inherited()
    _engines.add(engine)


def _disown_inherited() -> None:
    close_inherited()
    for engine in list(_engines):
        if engine.pid != os.getpid():
            _engines.discard(engine)
            _inherited.append(engine)


def _finish_at_exit() -> None:
    # At the interactive prompt, the last exception is just one that was printed earlier.
    last_error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    deadline = time.monotonic() if isinstance(last_error, KeyboardInterrupt) else None
    engines = [e for e in list(_engines) if e.pid == os.getpid()]
    for engine in engines:
        engine.shutdown(deadline=deadline, exiting=True)
    for engine in engines:
        engine.wait(deadline)


# Registered on import, so that hooks which the host registers later can still use a pool.
atexit.register(_finish_at_exit)
prepare_for_forks_from_c()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_inherited)
