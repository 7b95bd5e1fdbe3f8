"""From what a handler does to what the source is told."""

import dataclasses
import threading
import time
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

import pytest

from batchpool.errors import PoolClosedError, PoolFullError, QueueTimeoutError, WorkerStartError
from batchpool.stream import Job, JobLostError, JobSource
from tests.stream.support.scripted import Feed, Stall, jobs, raising
from tests.support.waiting import wait_until


def settled(result=None, error=None):
    future = Future()
    future.set_result(result) if error is None else future.set_exception(error)
    return future


def cancelled(job):
    future = Future()
    future.cancel()
    return future


class FalsyError(Exception):
    def __len__(self):
        return 0


async def coroutine():
    pass


@pytest.fixture
def one_job(source):
    source.backlog += jobs("a")
    return source


def test_four_methods_make_a_source(start):
    outcomes = {}

    class Minimal(JobSource):
        def open(self):
            return Feed(Job("good", 2), Job("bad", 0))

        def poll(self, limit):
            return []

        def complete(self, job, result):
            outcomes[job.key] = result

        def fail(self, job, error):
            outcomes[job.key] = type(error)

    start(Minimal(), lambda job: 1 / job.payload)
    wait_until(lambda: outcomes == {"good": 0.5, "bad": ZeroDivisionError})


def test_a_job_is_immutable_and_its_repr_hides_its_data():
    job = Job("a", {"password": "hunter2"}, headers={"token": "hunter2"})
    with pytest.raises(dataclasses.FrozenInstanceError):
        job.key = "b"
    assert "hunter2" not in repr(job)


@pytest.mark.parametrize("returned", [7, settled(7), settled(settled(7))])
def test_a_result_completes_the_job(start, one_job, returned):
    start(one_job, lambda job: returned)
    assert one_job.wait_for("complete") == [("a", 7)]


@pytest.mark.parametrize("error", [ValueError(), SystemExit(), KeyboardInterrupt(), FalsyError()])
@pytest.mark.parametrize("through_future", [False, True])
def test_an_error_fails_the_job(start, one_job, error, through_future):
    start(one_job, (lambda job: settled(error=error)) if through_future else raising(error))
    assert one_job.wait_for("fail") == [("a", error)]


@pytest.mark.parametrize(
    "handler",
    [lambda job: coroutine(), lambda job: settled(coroutine()), lambda job: (x for x in [job])],
)
def test_work_that_was_never_run_is_no_success(start, one_job, handler):
    start(one_job, handler)
    [(_, error)] = one_job.wait_for("fail")
    assert "runs no coroutines" in str(error)


def test_a_job_that_a_shut_down_executor_refuses_is_handed_back(start, one_job):
    executor = ThreadPoolExecutor()
    executor.shutdown()
    start(one_job, lambda job: executor.submit(print))
    wait_until(lambda: one_job.calls["release"] or one_job.calls["fail"])
    assert not one_job.calls["fail"]


def test_a_job_that_did_not_run_is_handed_back_after_a_pause(start, source, caplog):
    handlers = [
        cancelled,
        raising(CancelledError()),
        raising(PoolFullError("full")),
        lambda job: settled(error=PoolClosedError("closed")),
        lambda job: settled(error=QueueTimeoutError("late")),
        lambda job: settled(error=WorkerStartError("not installed")),
    ]
    source.backlog += jobs(*range(6))
    began = time.monotonic()
    start(source, lambda job: handlers[job.key](job))
    assert sorted(source.wait_for("release", 6)) == list(range(6))
    assert "WorkerStartError: not installed" in caplog.text
    assert time.monotonic() - began >= 0.25
    assert not source.calls["fail"]


def test_a_job_that_the_source_could_not_decode_fails_without_the_handler(start, source):
    error, seen = ValueError("garbled"), []
    source.backlog += jobs("a", error=error)
    start(source, seen.append)
    assert source.wait_for("fail") == [("a", error)]
    assert not seen


def test_a_pending_future_holds_no_thread(start, source):
    with Stall() as stall:
        before = threading.active_count()
        start(source, stall, max_active=100)
        for key in range(100):
            source.feed().push(*jobs(key))
            stall.wait_for(key + 1)
        assert threading.active_count() - before < 30
        assert not source.calls["complete"]
    source.wait_for("complete", 100)


def test_blocking_handlers_run_side_by_side(start, source):
    barrier = threading.Barrier(32, timeout=20)
    source.backlog += jobs(*range(32))
    start(source, lambda job: barrier.wait())
    assert sorted(place for _, place in source.wait_for("complete", 32)) == list(range(32))


@pytest.mark.parametrize(("method", "handler"), [("complete", id), ("fail", raising(KeyError()))])
def test_a_report_is_retried_while_the_fault_is_transient(start, one_job, method, handler):
    one_job.script[method] += [ConnectionError(), TimeoutError()]
    stream = start(one_job, handler)
    one_job.wait_for(method)
    stream.close()
    assert len(one_job.calls["complete"] + one_job.calls["fail"]) == 3
    assert stream.stats().unreported == 0


def test_a_report_that_blocks_is_abandoned_and_sent_again(start, one_job):
    one_job.script["complete"].append(one_job.block)
    stream = start(one_job, call_timeout=0.1)
    wait_until(lambda: stream.stats().completed == 1)
    assert len(one_job.calls["complete"]) >= 2


def test_a_slow_report_delays_no_other(start, one_job):
    one_job.script["complete"].append(one_job.block)
    start(one_job)
    wait_until(lambda: one_job.calls["complete"])
    one_job.feed().push(*jobs("b"))
    assert one_job.wait_for("complete") == [("b", None)]
    one_job.unblock.set()


def test_a_report_is_given_up_when_the_lease_is_over(start, source, caplog):
    source.script["complete"] += [ConnectionError()] * 1000
    source.script["poll"].append(lambda: jobs("a", deadline=time.time() + 0.4))
    stream = start(source)
    wait_until(lambda: stream.stats().unreported == 1)
    assert not source.calls["fail"]
    assert "may run again" in caplog.text


def test_a_rejected_result_fails_the_job(start, one_job):
    rejection = TypeError("not JSON")
    one_job.script["complete"].append(rejection)
    start(one_job)
    assert one_job.wait_for("fail") == [("a", rejection)]
    assert len(one_job.calls["complete"]) == 1


def test_a_job_that_is_no_longer_ours_is_not_failed(start, one_job):
    one_job.script["complete"].append(JobLostError("gone"))
    stream = start(one_job)
    wait_until(lambda: stream.stats().unreported == 1)
    assert not one_job.calls["fail"]


@pytest.mark.parametrize("report", [lambda reports: [], lambda reports: None, raising(KeyError())])
def test_a_faulty_batch_report_leaks_no_room(start, source, report):
    source.report = report
    source.backlog += jobs(*range(10))
    stream = start(source, max_active=1)
    wait_until(lambda: stream.stats().unreported == 10)


def test_reports_gather_into_batches_while_one_is_under_way(start, source):
    sizes = []

    def report(reports):
        sizes.append(len(reports))
        source.block()
        return [None] * len(reports)

    source.report, source.batch_size = report, 100
    stream = start(source)
    source.feed().push(*jobs("first"))
    wait_until(lambda: sizes)
    source.feed().push(*jobs(*range(20)))
    wait_until(lambda: stream.stats().reporting == 21)
    source.unblock.set()
    wait_until(lambda: stream.stats().completed == 21)
    assert sizes == [1, 20]


@pytest.mark.parametrize("first_fails", [False, True])
def test_a_duplicate_of_a_running_job_runs_only_if_that_fails(start, source, first_fails):
    with Stall() as stall:
        stream = start(source, stall)
        source.feed().push(Job("a", "first"))
        stall.wait_for(1)
        source.feed().push(Job("a", "second"), Job("a", "third"), Job("b", "other"))
        stall.wait_for(2)
        if first_fails:
            stall.futures[0].set_exception(KeyError())
    wait_until(lambda: stream.stats().completed == 2)
    stream.close()
    assert [job.payload for job in stall.jobs] == ["first", "other"] + ["third"] * first_fails
    assert stream.stats().duplicates == 2 - first_fails
    assert not source.calls["release"]
