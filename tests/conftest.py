import contextlib
import os
import threading

import psutil
import pytest

from tests.support.programs import Flag, WatchedPool, scripted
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


@pytest.fixture
def flag(tmp_path):
    return Flag(tmp_path / "flag")


@pytest.fixture
def gate(tmp_path):
    return Flag(tmp_path / "gate")


@pytest.fixture
def make_pool():
    """Makes pools, and stops whatever they are still doing when the test ends."""
    pools = []

    def make(program=None, **options):
        pools.append(WatchedPool(program or scripted(), **options))
        return pools[-1]

    yield make
    for pool in pools:
        pool.shutdown(timeout=0)
