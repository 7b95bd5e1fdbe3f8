"""Runs of any size with real consumer processes. Each checks its outcome and returns figures."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.stream.support.brokers import RedisBroker, ZeebeBroker
from tests.stream.support.proxy import Proxy
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

_PATIENCE = 90


def run_with_faults(kind, jobs):
    """Three consumers with pools work on, while the broker, one of them and a link all fail."""
    with contextlib.ExitStack() as stack:
        broker = stack.enter_context(_broker(kind, durable=True))
        proxy = stack.enter_context(Proxy(broker.server.port))
        ports = (broker.server.port, broker.server.port, proxy.port)
        consumers = [stack.enter_context(_Consumer(kind, port, "work")) for port in ports]
        steady, doomed, proxied = consumers
        for consumer in consumers:
            consumer.start()

        began = time.monotonic()
        expected = {}
        faults = ((steady, broker.restart), (doomed, doomed.kill), (proxied, proxy.go_silent))
        for part, (victim, fault) in enumerate(faults):
            numbers = range(part, jobs, len(faults))
            keys = broker.add([{"n": n} for n in numbers])
            expected.update({key: {"square": n**2} for key, n in zip(keys, numbers, strict=True)})
            wait_until(lambda: broker.count_done() >= len(expected) - jobs // 6, _PATIENCE)
            _wait_until_busy(victim, broker, expected)
            fault()

        wait_until(lambda: broker.count_done() >= len(expected), _PATIENCE, broker.errors)
        wait_until(lambda: broker.count_out() == 0)
        assert broker.results() == expected
        assert not broker.errors()
        stats = [steady.stats(), proxied.stats()]
        assert all(each["reconnects"] for each in stats)
        assert (steady.stop(), proxied.stop()) == (0, 0)
        return {
            "jobs": len(expected),
            "seconds": round(time.monotonic() - began, 1),
            "reconnects": [each["reconnects"] for each in stats],
        }


def run_stalled(kind, jobs, seconds):
    """One consumer whose jobs never finish faces a backlog, and as many new jobs again."""
    with _broker(kind, durable=False) as broker:
        payloads = [{"text": "x" * 1000}] * (jobs // 2)
        broker.add(payloads)
        with _Consumer(kind, broker.server.port, "stall") as consumer:
            consumer.start()
            wait_until(lambda: consumer.stats()["running"] == 32)
            memory = consumer.memory()
            broker.add(payloads)
            time.sleep(seconds)
            figures = {
                "jobs": jobs,
                "received": consumer.stats()["received"],
                "given out": broker.count_out(),
                "MiB at first": round(memory / 2**20, 1),
                "MiB grown": round((consumer.memory() - memory) / 2**20, 1),
            }
            assert figures["received"] <= 64, figures
            assert figures["given out"] <= 200, figures
            assert figures["MiB grown"] < 3, figures
            assert consumer.stop() == 0
            return figures


def _wait_until_busy(consumer, broker, expected):
    """A fault proves nothing unless it strikes while jobs are under way."""

    def is_busy():
        if broker.count_done() == len(expected):
            expected.update({key: {"square": 0} for key in broker.add([{"n": 0}] * 100)})
        stats = consumer.stats()
        return stats["running"] and stats["completed"]

    wait_until(is_busy, _PATIENCE)


@contextlib.contextmanager
def _broker(kind, durable):
    if kind == "redis":
        with RedisServer(durable=durable) as server, RedisBroker(server) as broker:
            yield broker
    else:
        from tests.stream.support.gateway import Gateway

        with Gateway() as gateway:
            yield ZeebeBroker(gateway)


class _Consumer(subprocess.Popen):
    def __init__(self, kind, port, mode):
        super().__init__(
            [sys.executable, "-m", "tests.stream.support.consumer", kind, str(port), mode],
            cwd=Path(__file__).parents[3],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __exit__(self, *exception):
        self.kill()
        super().__exit__(*exception)

    def start(self):
        assert self.stdout.readline() == "ready\n"
        print(file=self.stdin, flush=True)

    def stats(self):
        print(file=self.stdin, flush=True)
        return json.loads(self.stdout.readline())

    def memory(self):
        return psutil.Process(self.pid).memory_info().rss

    def stop(self):
        self.stdin.close()
        return self.wait(_PATIENCE)
