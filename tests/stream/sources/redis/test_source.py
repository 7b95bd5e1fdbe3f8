import contextlib
import time

import pytest

from batchpool.stream import Backoff, JobLostError
from batchpool.stream.sources.redis import RedisSource
from tests.stream.support.brokers import RedisBroker
from tests.stream.support.proxy import Proxy
from tests.stream.support.scripted import Callbacks, Stall, raising
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until


def claim(source):
    source.open().close()  # Which makes it look for jobs to claim at once.
    return source.poll(10)


def test_reads_are_sized_to_the_room_and_acknowledgements_are_batched(broker, start):
    broker.add(range(1000))
    broker.client.config_resetstat()
    with Stall() as stall:
        stream = start(broker.source(result_stream=None), stall)
        stall.wait_for(32)
        assert broker.count_out() <= 64
    wait_until(lambda: stream.stats().completed == 1000)
    assert broker.count_out() == 0
    assert broker.client.info("commandstats")["cmdstat_xack"]["calls"] < 500


def test_without_a_result_stream_any_result_will_do(broker, start):
    broker.add([1])
    stream = start(broker.source(result_stream=None), lambda job: object())
    wait_until(lambda: stream.stats().completed == 1)
    assert broker.client.keys() == ["jobs"]


def test_each_group_gets_every_job(broker, consumer):
    keys = broker.add([1, 2])
    for group in ("thumbnails", "index"):
        assert [job.key for job in consumer(group=group).poll(10)] == keys


def test_retries_wait_for_their_delays(broker, start):
    runs = []
    broker.add([1])
    source = broker.source(max_attempts=2, retry=Backoff(0.7, 5), dead_letter_stream="morgue")
    start(source, lambda job: runs.append((job.attempt, time.monotonic())) or 1 / 0)
    wait_until(lambda: broker.entries("morgue"))
    (first, failed_at), (second, retried_at) = runs
    assert (first, second) == (1, 2)
    assert retried_at - failed_at >= 0.69


def test_malformed_entries_become_dead_letters_at_once(broker, start):
    malformed = [{"payload": "{"}, {"payload": "NaN"}, {"payload": "[" * 10**5}, {"data": "1"}]
    keys = [broker.client.xadd("jobs", fields) for fields in malformed]
    [good] = broker.add([1])
    seen = []
    start(broker.source(), lambda job: seen.append(job.key))
    wait_until(lambda: len(broker.errors()) == 4 and broker.results())
    assert seen == [good]
    assert all("invalid JSON in the payload" in broker.errors()[key] for key in keys[:3])
    assert "no payload field" in broker.errors()[keys[3]]
    assert {entry["attempts"] for entry in broker.entries("jobs:g:dead")} == {"1"}


def test_bytes_that_are_not_text_are_kept_in_the_dead_letter(broker, start):
    broker.client.xadd("jobs", {"payload": b"\xff\x00", b"\xfe": b"\xfd"})
    start(broker.source())
    wait_until(lambda: broker.client.xlen("jobs:g:dead"))
    reply = broker.client.execute_command("XRANGE", "jobs:g:dead", "-", "+", NEVER_DECODE=True)
    assert reply[0][1][b"payload"] == b"\xff\x00"


def test_a_former_owner_cannot_take_a_job_back_or_fail_it(broker, consumer):
    [key] = broker.add([1])
    slow, quick = consumer(lease=0.001), consumer()
    [stale] = slow.poll(1)
    [fresh] = wait_until(lambda: claim(quick))
    for call in (slow.extend, slow.release, lambda job: slow.fail(job, KeyError())):
        with pytest.raises(JobLostError):
            call(stale)
    quick.extend(fresh)
    slow.complete(stale, "first")
    quick.complete(fresh, "second")
    assert broker.results() == {key: "first"}


def test_an_older_delivery_cannot_fail_a_job_that_we_claimed_again(broker, consumer):
    broker.add([1])
    source = consumer(lease=0.001)
    [older] = source.poll(1)
    [newer] = wait_until(lambda: source.poll(1))
    with pytest.raises(JobLostError):
        source.fail(older, KeyError())
    source.fail(newer, ValueError("the real one"))
    assert "the real one" in broker.errors()[newer.key]


def test_a_delivery_that_was_lost_is_recovered_on_reopening_at_no_cost(broker):
    with (
        Proxy(broker.server.port) as proxy,
        contextlib.closing(broker.source_at(proxy.port, timeout=0.3, lease=600)) as source,
    ):
        source.open().close()
        _, unseen = broker.add(["held", "unseen"])
        source.poll(1)
        owner = broker.client.xinfo_consumers("jobs", "g")[0]["name"]
        broker.client.xreadgroup("g", owner, {"jobs": ">"})  # As if the reply had been lost.
        proxy.go_silent()
        assert [(job.key, job.attempt) for job in claim(source)] == [(unseen, 1)]


def test_a_report_whose_reply_was_lost_is_repeated_and_counts_once(broker, start):
    with Proxy(broker.server.port) as proxy, Stall() as stall:
        [key] = broker.add([1])
        with start(broker.source_at(proxy.port, timeout=0.1), stall) as stream:
            stall.wait_for(1)
            proxy.lose_replies()
            stall.finish()
            wait_until(lambda: stream.stats().completed == 1)
    assert broker.results() == {key: None}


def test_a_job_that_outlives_all_its_consumers_becomes_a_dead_letter(broker, consumer, start):
    [key] = broker.add([1])
    consumer(lease=0.001).poll(1)
    broker.client.xclaim("jobs", "g", "batchpool:0:dead-host", 0, [key], retrycount=7)
    start(broker.source(), raising(AssertionError("it ran")))
    assert "delivered 7 times" in wait_until(broker.errors)[key]


def test_an_entry_deleted_before_it_was_finished_leaves_a_dead_letter(broker, consumer):
    [key] = broker.add([1])
    source = consumer(lease=0.001)
    [job] = source.poll(1)
    broker.client.xdel("jobs", key)
    source.extend(job)
    wait_until(lambda: claim(consumer()) == [] and broker.errors())
    assert "deleted" in broker.errors()[key]
    assert broker.count_out() == 0


@pytest.mark.parametrize("loss", [("XGROUP", "DESTROY", "jobs", "g"), ("FLUSHALL",)])
def test_it_survives_the_loss_of_its_group(broker, start, loss):
    broker.add([1])
    with Stall() as stall:
        stream = start(broker.source(), stall)
        stall.wait_for(1)
        broker.client.execute_command(*loss)
    [key] = broker.add([2])
    wait_until(lambda: key in broker.results())
    assert stream.close(20)


def test_a_full_server_delays_results_and_fails_no_job(broker, start, caplog):
    keys = broker.add([1])
    with Stall() as stall:
        start(broker.source(), stall)
        stall.wait_for(1)
        broker.client.config_set("maxmemory", 1)
    try:
        wait_until(lambda: "will retry" in caplog.text)
    finally:
        broker.client.config_set("maxmemory", 0)
    assert list(wait_until(broker.results)) == keys
    assert len(stall.jobs) == 1


def test_a_key_of_another_type_is_named(broker, start):
    broker.client.set("results", "taken")
    with pytest.raises(TypeError, match="'results' must be a stream"):
        start(broker.source(), reconnect=False).wait(20)


def test_consumers_do_not_pile_up_in_the_group(broker, consumer, start):
    consumer()
    broker.client.xgroup_createconsumer("jobs", "g", "batchpool:1:dead-host")
    broker.client.xgroup_createconsumer("jobs", "g", "another-library")
    wait_until(lambda: broker.client.xinfo_consumers("jobs", "g")[0]["idle"] > 20)
    claim(consumer(lease=0.001))
    broker.add([1])
    with start(broker.source()):
        wait_until(broker.results)
    names = [consumer["name"] for consumer in broker.client.xinfo_consumers("jobs", "g")]
    assert not [name for name in names if name.startswith(("batchpool:1:dead", "batchpool:60000:"))]
    assert "another-library" in names


def test_trim_keeps_what_any_group_still_needs(broker, consumer):
    keys = broker.add(range(6))
    with contextlib.closing(broker.source()) as producer:
        assert producer.trim() == 0
    ahead, behind = consumer(group="ahead"), consumer(group="behind")
    for job in ahead.poll(5):
        ahead.complete(job, None)
    first, second, third = behind.poll(3)
    behind.complete(first, None)
    behind.complete(third, None)
    assert ahead.trim() == 1
    behind.complete(second, None)
    assert ahead.trim() == 2
    assert [key for key, _ in broker.client.xrange("jobs")] == keys[3:]


def test_options_in_the_url_cannot_change_how_replies_are_read(broker, start):
    url = f"{broker.server.url}/0?protocol=3&decode_responses=True"
    source = RedisSource(url, stream="jobs", group="g", result_stream="results")
    key = source.enqueue("text")
    start(source, lambda job: job.payload)
    assert wait_until(broker.results) == {key: "text"}


def test_a_unix_socket(start, tmp_path_factory):
    path = tmp_path_factory.mktemp("r") / "s"
    with RedisServer("--unixsocket", str(path)) as server, RedisBroker(server) as broker:
        keys = broker.add([1])
        with start(
            RedisSource(f"unix://{path}", stream="jobs", group="g", result_stream="results")
        ):
            assert list(wait_until(broker.results)) == keys


def test_a_wrong_password_is_reported_and_never_shown(start, caplog):
    caplog.set_level("DEBUG")
    callbacks = Callbacks()
    with RedisServer("--requirepass", "right") as server:
        source = RedisSource(f"redis://:hunter2@127.0.0.1:{server.port}", stream="s", group="g")
        with start(source, **callbacks.options):
            wait_until(lambda: callbacks.attempts[:3] == [1, 2, 3])
    assert "hunter2" not in f"{source!r} {callbacks.events} {caplog.text}"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"url": "localhost"}, "redis://"),
        ({"url": "redis://127.0.0.1?colour=red"}, "colour"),
        ({"stream": " "}, "stream"),
        ({"group": None}, "group"),
        ({"lease": 0}, "lease"),
        ({"max_attempts": 0}, "max_attempts"),
        ({"retry": 5}, "retry"),
        ({"timeout": None}, "timeout"),
        ({"result_stream": "s"}, "must all differ"),
    ],
)
def test_a_bad_option_is_refused(broker, options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        RedisSource(**{"url": broker.server.url, "stream": "s", "group": "g", **options})


@pytest.mark.parametrize(
    ("payload", "headers", "complaint"),
    [({1}, None, "JSON"), (1, {"payload": "2"}, "payload"), (1, {"n": 2}, "strings")],
)
def test_a_bad_job_is_not_enqueued(broker, payload, headers, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        broker.source().enqueue(payload, headers=headers)
    assert not broker.client.keys()
