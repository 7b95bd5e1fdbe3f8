"""Version 1 of what is stored in Redis. Later releases must read it: change nothing here."""

import re

from batchpool.stream import Backoff
from tests.support.waiting import wait_until


def pending(broker):
    rows = broker.client.xpending_range("jobs", "g", "-", "+", 100)
    return [(row["message_id"], row["consumer"], row["times_delivered"]) for row in rows]


def test_a_job(broker, consumer):
    key = consumer().enqueue({"file": "é.png", "sizes": [1, 2]}, headers={"trace": "7"})
    assert broker.client.xrange("jobs") == [
        (key, {"payload": '{"file":"\\u00e9.png","sizes":[1,2]}', "trace": "7"})
    ]


def test_a_job_from_another_producer(broker, consumer):
    broker.client.xadd("jobs", {"trace": "7", "payload": ' {"file": "é.png"} '}, id="5-1")
    [job] = consumer().poll(1)
    assert (job.key, job.payload, job.headers) == ("5-1", {"file": "é.png"}, {"trace": "7"})
    assert job.attempt == 1


def test_a_result(broker, consumer):
    source = consumer()
    key = source.enqueue(None)
    source.complete(*source.poll(1), {"width": 3})
    assert broker.entries("results") == [{"id": key, "result": '{"width":3}'}]
    assert pending(broker) == []


def test_a_dead_letter(broker, consumer):
    source = consumer(max_attempts=1)
    key = source.enqueue([1], headers={"trace": "7"})
    source.fail(*source.poll(1), ValueError("too wide"))
    assert broker.entries("jobs:g:dead") == [
        {
            "id": key,
            "payload": "[1]",
            "headers": '{"trace":"7"}',
            "attempts": "1",
            "error": "ValueError: too wide",
        }
    ]
    assert pending(broker) == []


def test_unfinished_jobs(broker, consumer):
    source = consumer(lease=45, retry=Backoff(20, 20))
    keys = broker.add([1, 2, 3])
    _, failed, handed_back = source.poll(3)
    source.fail(failed, ValueError())
    source.release(handed_back)
    running, *waiting = pending(broker)
    assert re.fullmatch(r"batchpool:45000:.+", running[1])
    assert waiting == [(keys[1], "batchpool:20000:waiting", 1), (keys[2], "batchpool:0:waiting", 0)]
    assert sorted(broker.client.keys()) == ["jobs"]


def test_unfinished_jobs_left_by_others(broker, consumer):
    source = consumer(lease=60)
    idle_times = {
        "batchpool:30000:waiting": 30_000,
        "batchpool:40000:a-dead-host": 40_000,
        "another-library": 60_000,
        "batchpool:50000:waiting": 0,
        "batchpool:900000:a-host-with-a-long-lease": 100_000,
        "another-library-at-work": 0,
    }
    for key, (owner, idle) in zip(broker.add(idle_times), idle_times.items(), strict=True):
        broker.client.xreadgroup("g", owner, {"jobs": ">"}, count=1)
        broker.client.xclaim("jobs", "g", owner, 0, [key], idle=idle, retrycount=1)
    claimed = wait_until(lambda: source.poll(10))
    assert {job.payload: job.attempt for job in claimed} == dict.fromkeys(list(idle_times)[:3], 2)
