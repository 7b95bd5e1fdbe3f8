"""How workers are ended, and what happens when they die."""

import os
import signal

import psutil
import pytest

from batchpool import TaskTimeoutError, WorkerDiedError, WorkerEnded
from batchpool.process._guard import Guard
from tests.support.programs import exact, is_running, scripted
from tests.support.waiting import wait_until


def test_the_exit_command_comes_first_and_then_eof(make_pool, flag):
    with make_pool(scripted(f"JOURNAL={flag}", exit_command="pass"), end_grace=30) as pool:
        pid = pool.run("ok()").pid
    assert flag.text() == "ok()\nok()\npass\nEOF"
    assert pool.seen(WorkerEnded) == [WorkerEnded(pid, 0, "shutdown", 0, None, 1)]
    assert psutil.Process().children() == []


def test_a_farewell_is_not_stray(make_pool, caplog):
    with make_pool(scripted(exit_command="out('bye\\n');err('bye\\n')")) as pool:
        pool.run("ok()")
    assert (pool.await_end().reason, caplog.records) == ("shutdown", [])


@pytest.mark.parametrize(
    ("startup", "options", "ended_by"),
    [
        ("pass", {}, signal.SIGHUP),
        ("pass", {"stop_signal": signal.SIGUSR1}, signal.SIGUSR1),
        ("ignore()", {}, signal.SIGKILL),
    ],
)
def test_a_worker_that_lingers_is_signalled_and_then_killed(make_pool, startup, options, ended_by):
    with make_pool(scripted(startup, "at_eof=hang", **options), end_grace=0.2) as pool:
        pool.start()
    assert pool.await_end().signal == ended_by


def test_the_stop_signal_goes_to_the_whole_group(make_pool, flag, gate):
    on_signal = f"signal.signal(signal.SIGHUP, lambda *_: note({flag}))"
    pool = make_pool(scripted("ignore()"), end_grace=1)
    future = pool.submit(f"spawn(lambda: ({on_signal}, note({gate}), hang()));hang()")
    gate.wait()
    future.abort()
    flag.wait()


def test_what_is_left_of_the_group_is_killed_after_a_clean_exit(make_pool):
    with make_pool(exact()) as pool:
        grandchild = int(pool.run("ok(str(spawn(hang)))").stdout)
    assert pool.await_end().exit_status == 0
    wait_until(lambda: not is_running(grandchild))


@pytest.mark.parametrize("size", [10, 5_000_000])
def test_with_a_command_unanswered_nothing_is_sent_and_stdin_stays_open(make_pool, flag, size):
    # The worker starts to read only when it is signalled, and notes what it then finds.
    read_on = "signal.signal(signal.SIGHUP, lambda *_: [None for _ in commands()])"
    program = scripted(
        read_on, f"os.read(0, 99);ok();JOURNAL={flag};hang()", exit_command="bye", trust_tokens=True
    )
    pool = make_pool(program)
    with pytest.raises(TaskTimeoutError):
        pool.run("#" * size, timeout=0.1)
    assert pool.await_end().signal == signal.SIGKILL
    assert set(flag.wait()) <= set("#\n")
    assert len(flag.text()) < 1_000_000


@pytest.mark.parametrize("new_session", [False, True])
def test_a_timeout_kills_descendants_that_ignore_signals(make_pool, new_session):
    pool = make_pool(exact())
    grandchild = int(pool.run(f"ok(str(spawn(hang, {new_session})))").stdout)
    with pytest.raises(TaskTimeoutError):
        pool.run("hang()", timeout=0.05)
    assert pool.await_end().reason == "timeout"
    wait_until(lambda: not is_running(grandchild))


@pytest.mark.parametrize("holder", ["", "spawn(hang);"])
def test_a_death_in_mid_reply_is_prompt_and_has_evidence(make_pool, holder):
    pool = make_pool()
    doomed = pool.submit(command := f"{holder}out('half');err('boom');die(3)")
    after = pool.submit("ok('mine\\n')")
    error = doomed.exception()
    assert isinstance(error, WorkerDiedError)
    assert (error.exit_status, error.signal, error.command) == (3, None, command)
    assert (error.stdout_tail, error.stderr_tail) == ("half", "boom")
    assert "status 3" in str(error)
    assert after.result().stdout == "mine\n"
    assert pool.await_end() == WorkerEnded(error.pid, 0, "died", 3, None, 1)


def test_a_descendant_that_escaped_with_the_pipes_holds_nothing_up(make_pool, gate):
    with make_pool(exact()) as pool:
        escaped = int(pool.run(f"ok(str(spawn(lambda: until({gate}), True)))").stdout)
        with pytest.raises(WorkerDiedError):
            pool.run("die()")
    gate.set()
    wait_until(lambda: not is_running(escaped))


def test_the_guard_forgets_a_worker_before_its_pid_can_be_reused(make_pool, monkeypatch):
    forgotten, forget = [], Guard.forget

    def spy(guard, pid):
        forget(guard, pid)
        forgotten.append((pid, os.path.exists(f"/proc/{pid}")))

    monkeypatch.setattr(Guard, "forget", spy)
    pool = make_pool()
    pid = pool.run("ok()").pid
    pool.shutdown()
    assert forgotten == [(pid, True)]


def test_a_death_by_signal_names_it(make_pool):
    with pytest.raises(WorkerDiedError, match="SIGKILL") as caught:
        make_pool().run("os.kill(os.getpid(), signal.SIGKILL)")
    assert (caught.value.exit_status, caught.value.signal) == (None, signal.SIGKILL)


def test_a_worker_that_closes_its_stdout_is_ended(make_pool):
    with pytest.raises(WorkerDiedError):
        make_pool(end_grace=0.05).run("os.close(1);hang()")


def test_a_worker_that_closes_its_stderr_carries_on(make_pool):
    pool = make_pool()
    assert pool.run("os.close(2);ok()").pid == pool.run("ok()").pid


def test_a_task_runs_at_most_once(make_pool, flag):
    pool = make_pool()
    with pytest.raises(WorkerDiedError):
        pool.run(f"note({flag});die()")
    pool.shutdown()
    assert flag.text() == "x"


def test_retries_cover_deaths_and_timeouts_but_not_the_fail_token(make_pool, flag, gate):
    pool = make_pool()
    with pytest.raises(WorkerDiedError):
        pool.run(f"note({flag});die()", retries=2)
    assert pool.run(f"first({gate}) and hang();ok()", retries=1, timeout=1).passed
    assert not pool.run(f"note({flag}, 'f');fail()", retries=2, check=False).passed
    assert (flag.text(), gate.text()) == ("xxxf", "xx")
    with pytest.raises(TaskTimeoutError):
        pool.run("hang()", retries=1, timeout=0.05)


def test_a_retry_takes_no_reply_that_the_signal_prompted(make_pool, flag):
    pool = make_pool(exact("signal.signal(signal.SIGHUP, lambda *_: (ok('cut short'), die()))"))
    assert pool.run(f"first({flag}) and hang();ok('whole')", retries=1, timeout=1).stdout == "whole"


def test_a_command_that_a_dying_worker_never_read_goes_to_another(make_pool, flag, gate):
    pool = make_pool(exact())
    pid = pool.run(f"ok();until({gate});die()").pid
    future = pool.submit(f"note({flag});ok()")
    wait_until(future.running)
    wait_until(lambda: pool.stats()["running"])
    gate.set()
    assert future.result().pid != pid
    assert flag.text() == "x"


def test_a_command_that_meets_a_closed_stdin_goes_to_another(make_pool):
    pool = make_pool(exact(), end_grace=0.05)
    assert pool.run("os.close(0);ok();hang()").pid != pool.run("ok()").pid


def test_a_command_outlasts_any_number_of_workers_that_exit_after_a_task(make_pool, tmp_path):
    pool, gate = make_pool(exact(), max_workers=4), tmp_path / "gate"
    last = f"until({str(gate)!r});ok();select.select([0], [], []);die(0)"
    futures = [pool.submit(last) for _ in range(4)]
    wait_until(lambda: pool.stats()["running"] == 4)
    gate.touch()
    assert all(future.result().passed for future in futures)
    assert pool.run("ok()").passed


def test_an_unread_command_is_requeued_only_a_few_times(make_pool, flag):
    program = exact(version_command=f"note({flag});ok();select.select([0], [], []);die()")
    with pytest.raises(WorkerDiedError, match="without reading"):
        make_pool(program).run("ok()")
    assert flag.text() == "xxxx"


def test_an_idle_worker_that_is_killed_costs_no_task(make_pool):
    pool = make_pool()
    for _ in range(3):
        os.kill(pid := pool.run("ok()").pid, signal.SIGKILL)
        wait_until(lambda: not is_running(pid))
    assert pool.run("ok()").passed


def test_thirty_timeouts_do_not_close_the_pool(make_pool):
    pool = make_pool(max_workers=4)
    errors = pool.map(["hang()"] * 30, task_timeout=0.02, return_exceptions=True)
    assert [type(error) for error in errors] == [TaskTimeoutError] * 30
    assert pool.run("ok()").passed
    assert pool.stats()["tasks"]["timeout"] == 30
