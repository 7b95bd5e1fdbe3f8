"""Empty jobs a second, acknowledged: batchpool beside Dramatiq on Redis and pyzeebe on Zeebe.

Each function makes one run against a fresh server in another process, checks that every job was
handled and acknowledged, and returns the rate. The jobs are waiting before the clock starts.
"""

import asyncio
import contextlib
import logging
import multiprocessing
import threading
import time

import redis

from batchpool.stream import stream_jobs
from batchpool.stream.sources.redis import RedisSource
from batchpool.stream.sources.zeebe import ZeebeSource
from benchmarks.measure import Row, Side
from tests.stream.support.gateway import Gateway
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

_PATIENCE = 120


class _Tally:
    """The handler of every side: it notes which jobs it has seen."""

    def __init__(self, jobs):
        self._unseen = set(range(jobs))
        self._has_seen_all = threading.Event()

    def note(self, number):
        self._unseen.remove(number)
        if not self._unseen:
            self._has_seen_all.set()

    def wait(self):
        assert self._has_seen_all.wait(_PATIENCE), f"{len(self._unseen)} jobs never came"


def batchpool_on_redis(jobs=50_000):
    with RedisServer() as server, redis.Redis.from_url(server.url) as client:
        with client.pipeline(transaction=False) as pipeline:
            for number in range(jobs):
                pipeline.xadd("jobs", {"payload": number})
            pipeline.execute()
        tally = _Tally(jobs)
        source = RedisSource(server.url, stream="jobs", group="benchmark")
        began = time.perf_counter()
        with stream_jobs(source, lambda job: tally.note(job.payload)) as stream:
            tally.wait()
            wait_until(lambda: client.xpending("jobs", "benchmark")["pending"] == 0)
            elapsed = time.perf_counter() - began
        assert stream.stats().completed == jobs
    return jobs / elapsed


def dramatiq_on_redis(jobs=5_000):
    import dramatiq
    from dramatiq.brokers.redis import RedisBroker

    with RedisServer() as server:
        broker = RedisBroker(url=server.url)
        tally = _Tally(jobs)
        actor = dramatiq.actor(tally.note, actor_name="note", broker=broker)
        for number in range(jobs):
            actor.send(number)
        worker = dramatiq.Worker(broker, worker_threads=8)
        began = time.perf_counter()
        worker.start()
        tally.wait()
        wait_until(lambda: broker.client.hlen("dramatiq:default.msgs") == 0)
        elapsed = time.perf_counter() - began
        worker.stop()
        broker.client.close()
    return jobs / elapsed


def batchpool_on_gateway(jobs=5_000):
    with _gateway_process(jobs) as (address, wait_until_completed):
        tally = _Tally(jobs)
        source = ZeebeSource(address, job_type="work")
        began = time.perf_counter()
        with stream_jobs(source, lambda job: tally.note(job.payload["number"])):
            tally.wait()
            wait_until_completed()
            return jobs / (time.perf_counter() - began)


def pyzeebe_on_gateway(jobs=5_000):
    import pyzeebe

    async def run(address, wait_until_completed):
        tally = _Tally(jobs)
        async with pyzeebe.create_insecure_channel(address) as channel:
            # By default it sleeps for 5 s whenever it is busy, which would decide the race.
            worker = pyzeebe.ZeebeWorker(channel, stream_enabled=True, poll_retry_delay=0.001)

            @worker.task("work")
            async def note(number):
                tally.note(number)

            began = time.perf_counter()
            working = asyncio.create_task(worker.work())
            await asyncio.to_thread(tally.wait)
            await asyncio.to_thread(wait_until_completed)
            elapsed = time.perf_counter() - began
            await worker.stop()
            await working
        return jobs / elapsed

    logging.getLogger("pyzeebe").setLevel(logging.ERROR)  # It warns each time that it is busy.
    with _gateway_process(jobs) as gateway:
        return asyncio.run(run(*gateway))


@contextlib.contextmanager
def _gateway_process(jobs):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, jobs))
    process.start()
    theirs.close()

    def wait_until_completed():
        ours.send("are they completed?")
        assert ours.recv() == jobs

    try:
        yield ours.recv(), wait_until_completed
    finally:
        process.kill()
        process.join()


def _serve(pipe, jobs):
    with Gateway() as gateway:
        for number in range(jobs):
            gateway.engine.add({"number": number})
        pipe.send(gateway.address)
        pipe.recv()
        wait_until(lambda: gateway.engine.counts["completed"] == jobs)
        pipe.send(len(gateway.engine.in_state("completed")))
        pipe.recv()  # Until we are killed, or the benchmark is.


ROWS = [
    Row("Jobs from Redis", batchpool_on_redis, [Side("Dramatiq, 8 threads", dramatiq_on_redis, 6)]),
    Row(
        "Jobs from the test gateway",
        batchpool_on_gateway,
        [Side("pyzeebe, streaming", pyzeebe_on_gateway, 1)],
    ),
]
