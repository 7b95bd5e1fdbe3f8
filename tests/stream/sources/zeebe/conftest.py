import pytest

from tests.stream.support.brokers import ZeebeBroker
from tests.support.requirements import require_module


@pytest.fixture(autouse=True)
def zeebe_extra():
    require_module("pyzeebe", "pyzeebe")


@pytest.fixture
def broker(gateway):
    return ZeebeBroker(gateway)
