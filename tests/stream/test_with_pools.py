import json

import pytest

from batchpool import BatchPool, CommandFailedError
from batchpool.stream.sources.memory import MemorySource
from batchpool.tools.python import python_program
from tests.support.waiting import wait_until


@pytest.fixture
def pool():
    program = python_program("tests.stream.support.work:square")
    with BatchPool(program, max_workers=1, max_queued=4) as pool:
        yield pool


def through(pool):
    return lambda job: pool.submit(json.dumps(job.payload), parser=lambda r: json.loads(r.stdout))


def test_a_pools_futures_decide_and_a_full_pool_costs_no_attempt(start, pool):
    source = MemorySource(max_attempts=1)
    bad = source.put({"n": "text"})
    squares = {source.put({"n": n}): {"square": n * n} for n in range(8)}
    stream = start(source, through(pool))
    assert source.join(20)
    assert source.completed == squares
    assert isinstance(source.failed[bad], CommandFailedError)
    assert stream.stats().released


def test_a_closed_pool_leaves_the_jobs_for_others(start, pool):
    source = MemorySource()
    key = source.put({"n": 1})
    pool.shutdown()
    with start(source, through(pool)) as stream:
        wait_until(lambda: stream.stats().released)
    assert [(job.key, job.attempt) for job in source.poll(5)] == [(key, 1)]
