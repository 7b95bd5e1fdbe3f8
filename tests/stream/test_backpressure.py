import itertools
import random
import threading
import time

from batchpool.stream import Job
from tests.stream.support.scripted import Feed, Stall, jobs
from tests.support.waiting import wait_until


class Flood(Feed):
    def __iter__(self):
        for number in itertools.count():
            if self.is_closed:
                return
            yield Job(f"pushed {number}", None)


def test_pushed_and_polled_jobs_share_max_active_and_reading_stops(start, source):
    source.script["open"].append(Flood)
    source.backlog += jobs(*range(1000))
    with Stall() as stall:
        stream = start(source, stall, max_active=5, poll_interval=0.001)
        stall.wait_for(5)
        time.sleep(0.1)
        assert len(stall.jobs) == stream.stats().running == 5
        assert stream.stats().received <= 10


def test_reading_stops_while_reports_do_not_get_through(start, source):
    source.script["open"].append(Flood)
    source.script["complete"] += [source.block] * 100
    stream = start(source, max_active=5)
    wait_until(lambda: stream.stats().reporting >= 10)
    time.sleep(0.1)
    received = stream.stats().received
    source.unblock.set()
    assert received <= 15


def test_pushed_jobs_and_the_backlog_cannot_starve_each_other(start, source):
    source.script["open"].append(Flood)
    source.backlog += jobs(*range(200))
    seen = []
    start(source, lambda job: seen.append(job.key), max_active=1)
    wait_until(lambda: 199 in seen)
    assert "pushed 10" in seen[: seen.index(199)]


def test_a_poll_runs_every_poll_interval_even_without_a_stream(start, source):
    source.script["open"].append(source.block)
    start(source, poll_interval=0.01)
    source.wait_for("poll", 3)
    source.backlog += jobs("a")
    assert source.wait_for("complete") == [("a", None)]
    source.unblock.set()


def test_a_source_can_ask_for_a_poll_after_each_push(start, source):
    source.poll_after_push = 0.01
    source.script["poll"].append(lambda: jobs("backfill"))
    start(source, poll_interval=None)
    source.wait_for("complete")
    source.backlog += jobs("held back")
    source.feed().push(*jobs("pushed"))
    assert ("held back", None) in source.wait_for("complete", 3)


def test_a_burst_with_unpushed_jobs_and_raising_handlers_is_done_in_full(start, source):
    rng = random.Random(5)
    keys = rng.sample(range(500), 500)
    running, peaks, lock = set(), [], threading.Lock()

    def handler(job):
        with lock:
            running.add(job.key)
            peaks.append(len(running))
        time.sleep(0.0005)
        running.remove(job.key)
        return 1 / (job.key % 7)

    stream = start(source, handler, max_active=8, poll_interval=0.05)
    source.feed().push(*jobs(*keys[:320]))
    source.backlog += jobs(*keys[320:])
    wait_until(lambda: stream.stats().completed + stream.stats().failed == 500)
    assert sorted(key for key, _ in source.accepted["fail"]) == list(range(0, 500, 7))
    assert len({key for key, _ in source.accepted["complete"]}) == 428
    assert max(peaks) <= 8
