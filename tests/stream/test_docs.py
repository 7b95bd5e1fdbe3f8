"""The examples in the docs run, and the docs name all that is public."""

import dataclasses
import inspect
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from batchpool import stream
from batchpool.stream.sources import memory, redis, zeebe
from tests.stream.support.brokers import RedisBroker, ZeebeBroker
from tests.support.docs import examples, page
from tests.support.waiting import wait_until


def is_service(example):
    return example.startswith("# consumer.py")


def handles_sigterm(process):
    caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(caught[1], 16) >> (signal.SIGTERM - 1) & 1


@pytest.fixture
def broker(redis_server, monkeypatch):
    monkeypatch.setenv("REDIS_URL", redis_server.url)
    with RedisBroker(redis_server) as broker:
        yield broker


def test_the_examples_that_check_themselves():
    scripts = [example for example in examples("streams") if not is_service(example)]
    assert len(scripts) == 3
    for script in scripts:
        exec(script, {})


def test_two_consumers_share_the_jobs_and_stop_gracefully_on_sigterm(broker):
    [service] = filter(is_service, examples("streams"))
    consumers = [
        subprocess.Popen([sys.executable, "-c", service], stderr=subprocess.PIPE) for _ in range(2)
    ]

    def both_are_working():
        for _ in range(20):
            broker.client.xadd("samples", {"payload": "[1, 3]"})
        names = broker.client.xlen("means") and broker.client.xinfo_consumers("samples", "means")
        return names and len(names) == 2 and broker.client.xlen("means") > 50

    try:
        wait_until(both_are_working)
        wait_until(lambda: all(map(handles_sigterm, consumers)))
        for consumer in consumers:
            consumer.send_signal(signal.SIGTERM)
        assert [(c.communicate(timeout=20)[1], c.returncode) for c in consumers] == [(b"", 0)] * 2
    finally:
        for consumer in consumers:
            consumer.kill()
            consumer.communicate()
    assert {entry["result"] for entry in broker.entries("means")} == {"2"}
    left = broker.client.xinfo_consumers("samples", "means")
    assert {consumer["name"] for consumer in left} <= {"batchpool:0:waiting"}


def test_the_redis_example(broker):
    [example] = examples("redis")
    exec(example, {})
    assert [entry["result"] for entry in broker.entries("sizes")] == ['{"pixels":12}']


def test_the_camunda_examples(gateway, monkeypatch):
    monkeypatch.setenv("ZEEBE_ADDRESS", gateway.address)
    key = gateway.engine.add({"width": 4, "height": 3}, job_type="measure-photo")
    for example in examples("camunda"):
        exec(example, {})
    assert ZeebeBroker(gateway).results() == {key: {"pixels": 12}}


@pytest.mark.parametrize("module", [stream, memory, redis, zeebe])
def test_every_public_name_has_a_docstring_and_is_in_the_docs(module):
    words = set(re.findall(r"\w+", "".join(map(page, ["streams", "redis", "camunda"]))))
    for name in module.__all__:
        public = getattr(module, name)
        members = {key: value for key, value in vars(public).items() if not key.startswith("_")}
        methods = [member for member in members.values() if inspect.isfunction(member)]
        assert all(each.__doc__ for each in (public, *methods)), name
        names = {name, *members}
        if dataclasses.is_dataclass(public) or module is not stream or name == "stream_jobs":
            names.update(inspect.signature(public).parameters)
        assert names <= words
