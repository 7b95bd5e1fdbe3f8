import contextlib
import os
import threading

import psutil
import pytest

from tests.support.waiting import wait_until


def _resources():
    descriptors = set()
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            descriptors.add(f"descriptor {name}: {os.readlink(f'/proc/self/fd/{name}')}")
    threads = {f"thread {thread.name} {thread.ident}" for thread in threading.enumerate()}
    children = {f"child {child.pid}" for child in psutil.Process().children()}
    return descriptors | threads | children


@pytest.fixture(autouse=True)
def no_leaks():
    """Fail a test that leaves a thread, a descriptor or a child behind."""
    before = _resources()
    yield
    wait_until(
        lambda: _resources() <= before,
        timeout=10,
        message=lambda: f"leaked: {sorted(_resources() - before)}",
    )
