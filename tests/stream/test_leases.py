import time

from batchpool.stream import JobLostError
from tests.stream.support.scripted import Stall, jobs
from tests.support.waiting import wait_until


def test_running_and_buffered_jobs_are_extended_until_they_are_reported(start, source):
    source.lease = 0.45
    source.script["poll"].append(lambda: jobs("running", "buffered"))
    with Stall() as stall:
        stream = start(source, stall, max_active=1)
        wait_until(
            lambda: all(source.calls["extend"].count(k) >= 4 for k in ("running", "buffered"))
        )
    wait_until(lambda: stream.stats().completed == 2)
    time.sleep(0.05)
    extensions = len(source.calls["extend"])
    time.sleep(0.2)
    assert len(source.calls["extend"]) == extensions


def test_a_job_is_extended_while_its_report_is_under_way(start, source):
    source.lease = 0.3
    source.script["complete"].append(source.block)
    source.backlog += jobs("a")
    start(source)
    assert source.wait_for("extend", 2)[:2] == ["a", "a"]
    source.unblock.set()


def test_a_job_that_arrives_with_little_lease_left_is_extended_at_once(start, source):
    source.lease = 600
    with Stall() as stall:
        start(source, stall)
        source.feed().push(*jobs("fresh"), *jobs("stale", deadline=time.time() + 100))
        assert source.wait_for("extend") == ["stale"]


def test_a_failed_extension_is_tried_again(start, source):
    source.lease = 0.3
    source.script["extend"] += [OSError(), KeyError()]
    source.backlog += jobs("a")
    with Stall() as stall:
        start(source, stall)
        source.wait_for("extend")
    assert source.wait_for("complete") == [("a", None)]


def test_a_job_whose_lease_ran_out_in_the_buffer_is_dropped(start, source, caplog):
    deadline = time.time() + 0.1
    source.script["poll"].append(lambda: jobs("a") + jobs("late", deadline=deadline) + jobs("b"))
    with Stall() as stall:
        stream = start(source, stall, max_active=1)
        stall.wait_for(1)
        wait_until(lambda: time.time() > deadline + 0.01)
    source.wait_for("complete", 2)
    assert [job.key for job in stall.jobs] == ["a", "b"]
    assert stream.stats().expired == 1
    assert "leases ran out" in caplog.text


def test_a_lease_that_ran_out_before_the_job_started_is_not_revived(start, source):
    source.lease = 0.15
    source.script["extend"] += [OSError()] * 10_000
    source.script["poll"].append(lambda: jobs("a", deadline=time.time() + 600) + jobs("b"))
    with Stall() as stall:
        stream = start(source, stall, max_active=1)
        stall.wait_for(1)
        time.sleep(0.25)
        source.script["extend"].clear()
        time.sleep(0.05)
    wait_until(lambda: stream.stats().expired == 1)
    assert not source.accepted["extend"]


def test_a_buffered_job_that_someone_else_has_claimed_is_dropped(start, source, caplog):
    caplog.set_level("INFO")
    source.lease = 600
    source.script["extend"].append(JobLostError("claimed"))
    source.script["poll"].append(lambda: jobs("a") + jobs("lost", deadline=time.time() + 100))
    with Stall() as stall:
        stream = start(source, stall, max_active=1)
        wait_until(lambda: "is gone" in caplog.text)
    wait_until(lambda: stream.stats().expired == 1)
    assert [job.key for job in stall.jobs] == ["a"]
