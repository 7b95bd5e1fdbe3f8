import contextlib

import pytest

from tests.stream.support.brokers import RedisBroker


@pytest.fixture
def broker(redis_server):
    with RedisBroker(redis_server) as broker:
        yield broker


@pytest.fixture
def consumer(broker):
    """Makes sources to be driven by hand, whose group exists."""
    with contextlib.ExitStack() as sources:

        def consumer(**options):
            source = sources.enter_context(contextlib.closing(broker.source(**options)))
            source.open().close()
            return source

        yield consumer
