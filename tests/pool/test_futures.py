"""Futures, timeouts, overload, and users' code around them."""

import concurrent.futures
import json
import random
import threading

import pytest

from batchpool import (
    BatchPoolError,
    CommandFailedError,
    PoolClosedError,
    PoolFullError,
    QueueTimeoutError,
    TaskAbortedError,
    TaskDone,
    TaskFailed,
    TaskTimeoutError,
    WorkerStarted,
)
from batchpool.pool._worker import Worker
from tests.support.programs import exact, scripted
from tests.support.waiting import wait_until


def occupy(pool, gate):
    future = pool.submit(f"until({gate});ok()")
    wait_until(future.running)
    return future


def test_parsers(make_pool):
    pool = make_pool()
    assert pool.run("ok('[1]\\n')", parser=lambda r: json.loads(r.stdout)) == [1]
    assert (
        pool.run("ok()", parser=lambda r: threading.current_thread()) is threading.current_thread()
    )
    assert pool.submit("fail()", parser=lambda r: r.passed, check=False).result() is False
    assert isinstance(pool.submit("fail()", parser=str).exception(), CommandFailedError)
    assert isinstance(pool.submit("ok()", parser=lambda r: exit(1)).exception(), SystemExit)


@pytest.mark.parametrize("program", [scripted, exact])
def test_sixteen_threads_each_get_their_own_answers(make_pool, program):
    pool = make_pool(program(), max_workers=3)

    def ask(n):
        reply = pool.run(f"err('{n}');ok('{n}\\n')")
        return int(reply.stdout), int(reply.stderr)

    with concurrent.futures.ThreadPoolExecutor(16) as threads:
        assert list(threads.map(ask, range(1600))) == [(n, n) for n in range(1600)]


def test_tasks_start_in_order_and_queue_time_does_not_count(make_pool, flag):
    pool = make_pool(task_timeout=0.6)
    futures = [pool.submit(f"note({flag}, '{n}');sleep(.1);ok()") for n in range(10)]
    assert all(future.result().passed for future in futures)
    assert flag.text() == "0123456789"


def test_a_call_can_turn_the_pools_timeout_off(make_pool):
    assert make_pool(task_timeout=0.01).run("sleep(.1);ok()", timeout=None).passed


def test_huge_limits_are_fine(make_pool):
    assert make_pool(task_timeout=1e18, end_grace=1e18).run("sleep(.01);ok()").passed


def test_a_cancelled_task_never_runs_and_wait_sees_it(make_pool, gate, flag):
    pool = make_pool()
    running, waiting = occupy(pool, gate), pool.submit(f"note({flag});ok()")
    assert (running.cancel(), waiting.cancel()) == (False, True)
    assert concurrent.futures.wait([waiting]).done == {waiting}
    assert list(concurrent.futures.as_completed([waiting])) == [waiting]
    gate.set()
    pool.run("ok()")
    assert (flag.text(), pool.stats()["tasks"]["cancelled"]) == ("", 1)


def test_abort_stops_a_running_task_and_its_worker(make_pool, gate):
    pool = make_pool()
    running, waiting = occupy(pool, gate), pool.submit("ok()")
    assert (waiting.abort(), running.abort()) == (True, True)
    assert waiting.cancelled()
    assert isinstance(running.exception(), TaskAbortedError)
    assert not running.abort()
    assert pool.run("ok()").pid != running.exception().pid
    assert pool.await_end().reason == "aborted"


def test_reset_timeout_keeps_a_task_that_makes_progress(make_pool):
    future = make_pool().submit(
        "[(sleep(.1), out('.')) for _ in range(12)];ok('\\n')",
        timeout=0.7,
        on_output=lambda text, stream: future.reset_timeout(),
    )
    assert future.result().stdout == "." * 12 + "\n"


def test_on_output_gets_all_the_text_before_the_call_returns(make_pool):
    shown = {"stdout": "", "stderr": ""}

    def show(text, stream):
        threading.Event().wait(0.002)
        shown[stream] += text

    make_pool().run("dribble(1, 'é中\\nPASS\\n'.encode());err(b'e\\xc3')", on_output=show)
    assert shown == {"stdout": "é中\n", "stderr": "e\ufffd"}


def test_queue_timeout(make_pool, gate, flag):
    pool = make_pool(queue_timeout=0.05)
    pool.start()
    occupy(pool, gate)
    patient = pool.submit("ok()", queue_timeout=None)
    for options in ({}, {"queue_timeout": 0}):
        with pytest.raises(QueueTimeoutError):
            pool.run(f"note({flag});ok()", **options)
    gate.set()
    assert patient.result().passed
    assert pool.run("sleep(.1);ok()", queue_timeout=0).passed
    assert flag.text() == ""


@pytest.mark.parametrize("max_queued", [0, 2])
def test_a_full_pool_refuses_at_once(make_pool, gate, max_queued):
    pool = make_pool(max_queued=max_queued)
    futures = [occupy(pool, gate)] + [pool.submit("ok()") for _ in range(max_queued)]
    for call in (pool.submit, pool.run):
        with pytest.raises(PoolFullError, match="max_queued"):
            call("ok()")
    if max_queued:
        futures.pop().cancel()
        futures.append(pool.submit("ok()"))
    gate.set()
    assert all(future.result().passed for future in futures)
    assert all(pool.run("ok()").passed for _ in range(50))
    assert pool.stats()["tasks"]["rejected"] == 2


def test_every_future_settles_once_around_its_timeout(make_pool):
    rng, calls = random.Random(1), []
    with make_pool(max_workers=4, task_timeout=0.01) as pool:
        futures = [pool.submit(f"sleep({rng.uniform(0.007, 0.011)});ok()") for _ in range(150)]
        for index, future in enumerate(futures):
            future.add_done_callback(calls.append)
            if rng.random() < 0.3:
                concurrent.futures.wait(futures[max(index - 3, 0) : index - 2])
                rng.choice([future.cancel, future.abort])()
    assert not concurrent.futures.wait(futures, timeout=0).not_done
    assert sorted(map(id, calls)) == sorted(map(id, futures))
    assert sum(pool.stats()["tasks"].values()) == 150


def test_a_dispatcher_crash_settles_every_future_and_the_pool_goes_on(
    make_pool, gate, monkeypatch, caplog
):
    pool = make_pool()
    futures = [occupy(pool, gate), pool.submit("ok()"), pool.submit("ok()")]
    with monkeypatch.context() as patch:
        patch.setattr(Worker, "assign", None)
        gate.set()
        for future in futures[1:]:
            with pytest.raises(BatchPoolError, match="dispatcher failed"):
                future.result()
    assert pool.run("ok()").pid != futures[0].result().pid
    wait_until(lambda: "dispatcher failed" in caplog.text)


@pytest.mark.parametrize("where", ["parser", "on_output", "done", "listener"])
def test_stuck_user_code_delays_no_timeout_and_no_other_task(make_pool, gate, where):
    release, stuck = threading.Event(), []

    def stall(*_):
        stuck.append(1)
        release.wait()

    pool = make_pool(max_workers=2)
    if where == "listener":
        for _ in range(20):
            pool.on(TaskDone, stall)
    options = {where: stall} if where in ("parser", "on_output") else {}
    for _ in range(20):
        future = pool.submit(f"until({gate});ok('a\\n')", **options)
        future.add_done_callback(stall if where == "done" else id)
    gate.set()
    try:
        wait_until(lambda: len(stuck) == 20)
        assert pool.submit("ok()", parser=lambda reply: 7).result() == 7
        with pytest.raises(TaskTimeoutError):
            pool.run("out('a\\n');hang()", timeout=0.2, on_output=stall)
    finally:
        release.set()


def test_user_code_that_raises_is_logged_and_harms_nothing(make_pool, gate, caplog):
    pool, later = make_pool(), []
    pool.on(WorkerStarted, lambda event: exit(1))
    future = pool.submit(f"until({gate});ok('a\\n')", on_output=lambda *_: 1 / 0)
    future.add_done_callback(lambda future: exit(1))
    future.add_done_callback(later.append)
    gate.set()
    assert future.result().passed
    pool.shutdown()
    assert (later, caplog.text.count("a callback raised")) == ([future], 3)


def test_a_done_callback_may_wait_for_the_pool(make_pool, gate):
    pool, results = make_pool(), []

    def nested(future):
        inner = pool.submit("ok()", parser=lambda reply: pool.run("ok('in\\n')").stdout)
        results.append(inner.result())

    for _ in range(30):
        pool.submit(f"until({gate});ok()").add_done_callback(nested)
    gate.set()
    wait_until(lambda: results == ["in\n"] * 30)


def test_a_callback_may_shut_the_pool_down(make_pool, gate):
    pool, done = make_pool(), threading.Event()
    occupy(pool, gate).add_done_callback(lambda future: (pool.shutdown(), done.set()))
    gate.set()
    done.wait()
    assert pool.pids() == []


def test_task_events_come_in_order_until_unsubscribed(make_pool):
    pool, heard = make_pool(), []
    stop = pool.on(TaskDone, heard.append)
    replies = list(pool.map(["ok()"] * 100))
    stop()
    stop()
    list(pool.map(["ok()", "fail()", "die()"], return_exceptions=True))
    pool.shutdown()
    assert [event.reply for event in heard] == replies
    assert [event.command for event in pool.seen(TaskFailed)] == ["fail()", "die()"]
    with pytest.raises(TypeError, match="event_type"):
        pool.on("ended", print)


def test_stats_are_plain_data(make_pool, gate):
    pool = make_pool()
    list(pool.map(["sleep(.02);ok()", "fail()", "die()"], return_exceptions=True))
    occupy(pool, gate)
    pool.submit("ok()")
    stats = json.loads(json.dumps(pool.stats()))
    assert (stats["queued"], stats["running"], stats["closed"]) == (1, 1, False)
    assert stats["workers"] == {"starting": 0, "idle": 0, "busy": 1, "checking": 0, "ending": 0}
    assert {k: n for k, n in stats["tasks"].items() if n} == {"passed": 1, "failed": 1, "error": 1}
    assert stats["worker_ends"] == {"died": 1}
    assert (stats["wait_time"]["count"], stats["run_time"]["count"]) == (4, 2)
    assert stats["run_time"]["max"] >= max(0.02, stats["run_time"]["mean"])


def test_shutdown_finishes_submitted_work_then_refuses_more(make_pool):
    pool = make_pool(max_tasks_per_worker=2)
    futures = [pool.submit("ok()", parser=lambda reply: 1) for _ in range(5)]
    pool.shutdown()
    assert [future.result(0) for future in futures] == [1] * 5
    assert (pool.pids(), pool.stats()["closed"]) == ([], True)
    for call in (pool.run, pool.submit, lambda command: pool.map([command])):
        with pytest.raises(PoolClosedError):
            call("ok()")


def test_shutdown_can_cancel_what_is_waiting(make_pool, gate):
    pool = make_pool()
    running, waiting = occupy(pool, gate), [pool.submit("ok()") for _ in range(5)]
    with concurrent.futures.ThreadPoolExecutor() as threads:
        blocked = threads.submit(pool.run, "ok()")
        wait_until(lambda: pool.stats()["queued"] == 6)
        pool.shutdown(wait=False, cancel_futures=True)
        assert isinstance(blocked.exception(), PoolClosedError)
    concurrent.futures.wait(waiting)
    assert all(future.cancelled() for future in waiting)
    gate.set()
    assert running.result().passed


def test_a_shutdown_that_runs_out_of_time_aborts(make_pool, gate):
    pool = make_pool()
    running, waiting = occupy(pool, gate), pool.submit("ok()")
    pool.shutdown(timeout=0.05)
    assert isinstance(running.exception(0), TaskAbortedError)
    assert (waiting.cancelled(), pool.pids()) == (True, [])


def test_submitting_during_a_shutdown_leaves_no_future_unsettled(make_pool):
    pool, futures = make_pool(), []

    def submit_until_closed():
        with pytest.raises(PoolClosedError):
            while True:
                futures.append(pool.submit("ok()"))
                concurrent.futures.wait(futures[-1:], timeout=0.0001)

    with concurrent.futures.ThreadPoolExecutor() as threads:
        submitters = [threads.submit(submit_until_closed) for _ in range(4)]
        wait_until(lambda: len(futures) > 200)
        pool.shutdown(cancel_futures=True)
    assert [submitter.result() for submitter in submitters] == [None] * 4
    assert not concurrent.futures.wait(futures, timeout=0).not_done
