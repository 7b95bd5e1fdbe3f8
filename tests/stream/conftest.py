import os

import pytest

from batchpool.stream import stream_jobs
from tests.stream.support.scripted import QUICK, ScriptedSource
from tests.support.redis_server import RedisServer
from tests.support.requirements import require_module


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    """Keep a developer's own cluster and proxies out of the tests."""
    for name in list(os.environ):
        if name.startswith(("CAMUNDA_", "ZEEBE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def start():
    """`stream_jobs` with short delays. The streams are closed after the test."""
    streams = []

    def start(source, handler=lambda job: None, **options):
        streams.append(stream_jobs(source, handler, **{"reconnect": QUICK, **options}))
        return streams[-1]

    yield start
    for stream in streams:
        assert stream.close(20)


@pytest.fixture
def source():
    source = ScriptedSource()
    yield source
    source.unblock.set()


@pytest.fixture(scope="module")
def redis_server():
    require_module("redis", "redis")
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="module")
def grpc_runtime():
    """gRPC's descriptors belong to the process. Have them open before the leak check looks."""
    require_module("pyzeebe", "pyzeebe")
    from batchpool.stream.sources.zeebe import ZeebeSource
    from tests.stream.support.gateway import Gateway

    with Gateway() as gateway:
        source = ZeebeSource(gateway.address, job_type="none", tls=False, tenant_ids=[])
        source.poll(1)
        yield
        source.close()


@pytest.fixture
def gateway(grpc_runtime):
    from tests.stream.support.gateway import Gateway

    with Gateway() as gateway:
        yield gateway
