import signal

import pytest

from tests.support.leaks import resources
from tests.support.programs import Flag, WatchedPool, scripted
from tests.support.waiting import wait_until


def pytest_configure():
    """Under `nohup`, workers would inherit an ignored SIGHUP. A handler is not inherited."""
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture(autouse=True)
def no_leaks():
    """Fail a test that leaves a thread, a descriptor or a child behind."""
    before = resources()
    yield
    wait_until(
        lambda: resources() <= before,
        timeout=10,
        message=lambda: f"leaked: {sorted(resources() - before)}",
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
