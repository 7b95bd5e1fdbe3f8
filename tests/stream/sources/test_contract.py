"""What every source must do."""

import contextlib
import threading
import time

import pytest

from batchpool.errors import PoolFullError
from tests.stream.support.brokers import MemoryBroker, RedisBroker, ZeebeBroker
from tests.stream.support.proxy import Proxy
from tests.stream.support.scripted import Callbacks, Stall
from tests.support.waiting import wait_until

real_brokers = pytest.mark.parametrize("broker", ["redis", "zeebe"], indirect=True)


@pytest.fixture(params=["memory", "redis", "zeebe"])
def broker(request, redis_server, grpc_runtime):
    if request.param == "memory":
        yield MemoryBroker()
    elif request.param == "redis":
        with RedisBroker(redis_server) as broker:
            yield broker
    else:
        yield ZeebeBroker(request.getfixturevalue("gateway"))


def numbered(count):
    return [{"n": n} for n in range(count)]


def echo(job):
    return job.payload


def wait_for_results(broker, keys):
    wait_until(lambda: broker.results().keys() >= set(keys))


def create_group(broker, source):
    # Only Redis needs it, and a gateway may push to a stream for a moment after it is closed.
    if isinstance(broker, RedisBroker):
        source.open().close()


def test_old_and_new_jobs_are_completed_with_their_results(broker, start):
    payloads = [{"n": n, "text": "żółć 😀\n"} for n in range(200)]
    keys = broker.add(payloads[:100], headers={"size": "small"})
    stream = start(broker.source(), lambda job: {**job.payload, **job.headers})
    wait_for_results(broker, keys)
    keys += broker.add(payloads[100:], headers={"size": "small"})
    wait_for_results(broker, keys)
    stream.close()
    expected = [{**payload, "size": "small"} for payload in payloads]
    assert broker.results() == dict(zip(keys, expected, strict=True))
    assert stream.stats().received == stream.stats().completed == 200


def test_the_four_methods_work_by_hand(broker):
    with contextlib.closing(broker.source()) as source:
        create_group(broker, source)
        keys = broker.add(numbered(3))
        first, second = source.poll(2)
        [third] = source.poll(2)
        assert [first.key, second.key, third.key] == keys
        assert source.poll(2) == []
        source.complete(first, {"ok": True})
        source.fail(second, KeyError())
        [again] = wait_until(lambda: source.poll(2))
        source.fail(again, ValueError("a file name that is not UTF-8: \udc80"))
    assert "not UTF-8: \\udc80" in broker.errors()[second.key]
    assert broker.results() == {first.key: {"ok": True}}


def test_another_thread_can_close_a_stream_that_is_being_read(broker):
    with contextlib.closing(broker.source()) as source:
        stream, seen = source.open(), []
        reader = threading.Thread(target=lambda: [seen.append(job) for job in stream])
        reader.start()
        wait_until(lambda: seen or not broker.add([{}]))
        stream.close()
        reader.join(20)
        assert not reader.is_alive()


def test_a_failing_job_is_retried_and_then_set_aside_with_its_error(broker, start):
    runs = []

    def handler(job):
        runs.append(job.payload["n"])
        if job.payload["n"] == 0 or runs.count(1) == 1:
            raise ValueError("no good")
        return {}

    hopeless, flaky = broker.add(numbered(2))
    start(broker.source(), handler, max_active=1)
    wait_until(lambda: broker.errors() and broker.results())
    assert "no good" in broker.errors()[hopeless]
    assert broker.results() == {flaky: {}}
    assert sorted(runs) == [0, 0, 1, 1]


def test_handing_back_costs_no_attempt(broker, start):
    errors = [KeyError(), PoolFullError("full")]

    def handler(job):
        if errors:
            raise errors.pop()
        return {}

    keys = broker.add([{}])
    start(broker.source(), handler)
    wait_for_results(broker, keys)
    assert not errors


def test_a_stopping_consumer_passes_on_all_that_it_did_not_start(broker, start):
    with Stall() as stall:
        first = start(broker.source(), stall, max_active=2)
        wait_until(lambda: first.state == "open")
        keys = broker.add(numbered(60))
        stall.wait_for(2)
        first.stop()
    assert first.wait(20)
    assert len(broker.results()) == 2
    start(broker.source(), echo)
    wait_for_results(broker, keys)


def test_a_broken_stream_is_reported_reopened_and_backfilled(broker, start):
    callbacks, keys = Callbacks(), []
    options = {**callbacks.options, "on_stream_reconnect": lambda _: keys.extend(broker.add([{}]))}
    stream = start(broker.source(), echo, **options)
    wait_until(lambda: stream.state == "open")
    broker.break_streams()
    wait_for_results(broker, wait_until(lambda: keys)[:1])
    assert isinstance(callbacks.events[0], Exception)


def test_renewals_leave_no_job_behind(broker, start):
    keys = broker.add(numbered(150))
    stream = start(broker.source(), lambda job: time.sleep(0.01), max_active=8, max_stream_age=0.01)
    wait_for_results(broker, keys)
    wait_until(lambda: stream.stats().renewals)
    assert stream.stats().reconnects == 0


@real_brokers
def test_a_long_job_is_not_handed_to_someone_else(broker, start):
    stolen = []
    keys = broker.add([{}])
    with Stall() as stall:
        first = start(broker.source(lease=0.75), stall)
        stall.wait_for(1)
        start(broker.source(lease=0.75), stolen.append)
        time.sleep(1.3)
    wait_for_results(broker, keys)
    assert not stolen
    assert first.stats().received == 1


@real_brokers
def test_a_dead_consumers_jobs_go_to_another(broker, start):
    with contextlib.closing(broker.source(lease=0.05)) as dead:
        create_group(broker, dead)
        keys = broker.add(numbered(3))
        assert len(dead.poll(3)) == 3
        start(broker.source(), echo)
        wait_for_results(broker, keys)


@real_brokers
@pytest.mark.parametrize("result", [{"a": {1, 2}}, {"a": float("nan")}])
def test_a_result_that_is_not_json_fails_that_job_alone(broker, start, result):
    good, bad = broker.add(numbered(2))
    start(broker.source(), lambda job: result if job.payload["n"] else {})
    assert "the result cannot be written as JSON" in wait_until(broker.errors)[bad]
    assert broker.results() == {good: {}}


@real_brokers
def test_a_connection_that_goes_silent_is_replaced(broker, start):
    with Proxy(broker.server.port) as proxy:
        source = broker.source_at(proxy.port, timeout=0.2, lease=0.4)
        with start(source, echo, idle_timeout=0.2):
            wait_for_results(broker, broker.add([{}]))
            proxy.go_silent()
            wait_for_results(broker, broker.add([{}]))
