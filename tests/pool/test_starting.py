"""The version command, set-up, and programs that cannot start."""

import os
import signal
import sys
import threading
import time

import psutil
import pytest

from batchpool import (
    BatchPool,
    Program,
    WorkerEnded,
    WorkerStarted,
    WorkerStartError,
    WorkerStartFailed,
)
from tests.support.programs import WORKER, scripted
from tests.support.waiting import wait_until

TOKENS = {"version_command": "ok()", "pass_pattern": "PASS"}


def test_making_a_pool_starts_nothing():
    threads = threading.active_count()
    with BatchPool(scripted(), min_workers=1) as pool:
        pool.resize(3)
        pool.recycle()
        assert (pool.pids(), pool.stats()["max_workers"]) == ([], 3)
        assert (threading.active_count(), psutil.Process().children()) == (threads, [])


def test_the_version_command_then_the_setup_commands_come_before_any_task(make_pool, flag):
    program = scripted(
        f"JOURNAL={flag}", version_command="ok('1.0\\n')", setup_commands=["a=1;ok()", "a+=1;ok()"]
    )
    pool = make_pool(program)
    reply = pool.run("ok(f'{a}\\n')")
    assert reply.stdout == "2\n"
    assert flag.text().startswith("ok('1.0\\n')\na=1;ok()\na+=1;ok()\n")
    started = pool.await_event(WorkerStarted)
    assert (started.pid, started.slot, started.version.stdout) == (reply.pid, 0, "1.0\n")


def test_no_task_is_written_until_the_version_command_has_passed(make_pool, flag, gate):
    pool = make_pool(scripted(version_command=f"note({flag});until({gate});ok()"))
    future = pool.submit("ok()")
    flag.wait()
    assert (pool.stats()["queued"], pool.stats()["workers"]["starting"]) == (1, 1)
    gate.set()
    assert future.result().passed


def test_a_banner_and_a_warning_at_start_up_are_harmless(make_pool):
    pool = make_pool(scripted("out('banner\\n');err('locale?\\n')"))
    reply = pool.run("ok()")
    assert (reply.stdout, reply.stderr) == ("", "")
    assert pool.await_event(WorkerStarted).version.stderr == "locale?\n"


def test_a_broken_slot_does_not_hide_the_others(make_pool):
    program = Program(lambda slot: [*WORKER, "pass" if slot else "die()"], **TOKENS)
    pool = make_pool(program, max_workers=3)
    assert isinstance(pool.submit("ok()").exception(), WorkerStartError)
    assert pool.run("ok()").passed


@pytest.mark.parametrize("going", ["os.close(1);sleep(.15);die()", "out('BYE\\n');at_eof=hang"])
def test_a_failure_is_not_hidden_by_a_successor_in_another_slot(make_pool, going):
    program = scripted(f"sleep(.1);{going}", is_retirement_request=lambda line, _: line == "BYE")
    pool = make_pool(program, max_workers=4, end_grace=0.2)
    assert isinstance(pool.submit("ok()").exception(), WorkerStartError)
    wait_until(lambda: not pool.pids())
    assert sum(pool.stats()["worker_ends"].values()) == (1 if "die" in going else 5)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"version_command": "err('why\\n');fail()"}, "its version command failed"),
        ({"setup_commands": ["err('why\\n');fail()"]}, "a setup command failed"),
        ({"version_command": "err('why\\n');hang()"}, r"within 1 s \(spawn_timeout\)"),
        ({"version_command": "err('why\\n');die(7)"}, "exited with status 7"),
        ({"version_command": "err('why\\n');ok();ok()"}, "2 pass tokens"),
    ],
)
def test_a_broken_worker_is_reported_and_ended(make_pool, flag, options, problem):
    pool = make_pool(scripted(**options), spawn_timeout=1 if "within" in problem else 30)
    with pytest.raises(WorkerStartError, match=problem) as caught:
        pool.run(f"note({flag});ok()")
    error = caught.value
    assert (error.argv, error.stderr_tail) == (WORKER, "why\n")
    assert error.exit_status == (7 if "status" in problem else None)
    assert "why" in str(error)
    assert pool.await_event(WorkerStartFailed).error.pid == error.pid
    assert (pool.await_end().reason, flag.text()) == ("start_failed", "")


def test_a_missing_program_interpreter_or_directory_is_named(make_pool, tmp_path):
    script = tmp_path / "script"
    script.write_text("#!/no/such/interpreter\n")
    script.chmod(0o755)
    for program, cause in [
        (Program(["nonesuch"], install_hint="get it", **TOKENS), "nonesuch.*not found.*get it"),
        (Program([script], **TOKENS), "script.*interpreter"),
        (Program([__file__], **TOKENS), "Permission denied"),
        (Program(WORKER, cwd=tmp_path / "gone", **TOKENS), "No such file.*gone"),
        (Program(lambda slot: {}["oops"], **TOKENS), "KeyError: 'oops'"),
    ]:
        with pytest.raises(WorkerStartError, match=cause):
            make_pool(program).start()


def test_every_waiting_task_fails_and_the_pool_recovers(make_pool, flag, gate):
    program = scripted(f"note({flag})", f"os.path.exists({gate}) or die(4)")
    pool = make_pool(program, max_workers=2)
    errors = [future.exception() for future in [pool.submit(f"ok() #{n}") for n in range(50)]]
    assert [(type(e), e.command) for e in errors] == [
        (WorkerStartError, f"ok() #{n}") for n in range(50)
    ]
    assert len(flag.text()) < 10
    gate.set()
    assert pool.run("ok()").passed
    assert pool.stats()["start_failures"] == 0


def test_a_failure_that_was_on_its_way_spares_later_tasks(make_pool, flag, gate):
    broken = [f"until({flag});die()", f"os.close(1);until({gate});die()"]
    program = Program(lambda slot: [*WORKER, broken[slot] if broken else "pass"], **TOKENS)
    pool = make_pool(program, max_workers=2, end_grace=30)
    early = [pool.submit("ok()") for _ in range(2)]
    wait_until(lambda: pool.stats()["workers"]["ending"] and len(pool.pids()) == 2)
    flag.set()
    assert all(isinstance(future.exception(), WorkerStartError) for future in early)
    broken.clear()
    later = pool.submit("ok()")
    gate.set()
    assert later.result().passed


def test_resizing_during_a_shutdown_keeps_no_worker_warm(make_pool, gate):
    pool = make_pool(min_workers=1)
    future = pool.submit(f"until({gate});ok()")
    pool.shutdown(wait=False)
    pool.resize(2)
    gate.set()
    assert future.result().passed
    wait_until(lambda: not sum(pool.stats()["workers"].values()), timeout=5)
    assert pool.stats()["worker_ends"] == {"shutdown": 1}


def test_warm_workers_that_die_just_after_starting_are_replaced_slowly(make_pool):
    program = scripted(version_command="ok();sleep(.01);die()", trust_tokens=True)
    pool = make_pool(program, max_workers=3, min_workers=3)
    pool.start()
    time.sleep(1.5)
    assert sum(pool.stats()["worker_ends"].values()) < 20


def test_a_warm_worker_that_retires_unused_is_no_failure_to_start(make_pool, gate):
    program = scripted(
        "signal.signal(signal.SIGUSR1, lambda *_: out('BYE\\n'))",
        f"at_eof=lambda:until({gate})",
        is_retirement_request=lambda line, _: line == "BYE",
    )
    pool = make_pool(program, max_workers=2, end_grace=30)
    pool.start()
    time.sleep(1.1)
    os.kill(pool.pids()[0], signal.SIGUSR1)
    wait_until(lambda: pool.stats()["workers"]["ending"])
    try:
        assert pool.run("ok()", queue_timeout=5).passed
    finally:
        gate.set()
    assert pool.await_end().reason == "retired"
    assert pool.stats()["start_failures"] == 0


def test_recycling_does_not_wait_for_a_worker_to_finish_starting(make_pool, flag):
    pool = make_pool(scripted(f"first({flag}) and hang()"), spawn_timeout=10)
    future = pool.submit("ok()")
    flag.wait()
    pool.recycle()
    assert future.result().passed
    assert pool.await_end().reason == "recycled"


def test_tasks_do_not_fail_while_another_worker_can_serve_them(make_pool, gate):
    program = Program(lambda slot: ["nonesuch"] if slot else WORKER, **TOKENS)
    pool = make_pool(program, max_workers=2)
    futures = [pool.submit(f"until({gate});ok()") for _ in range(3)]
    wait_until(lambda: len(pool.seen(WorkerStartFailed)) >= 2)
    gate.set()
    assert all(future.result().passed for future in futures)


def test_respawns_back_off(make_pool):
    spawns = []
    program = Program(lambda slot: spawns.append(time.monotonic()) or ["nonesuch"], **TOKENS)
    with pytest.raises(WorkerStartError):
        make_pool(program, min_workers=1).start()
    wait_until(lambda: len(spawns) >= 4)
    assert all(spawns[n + 1] - spawns[n] >= 0.05 * 2**n for n in range(3))


def test_workers_that_never_become_usable_fail_the_task(make_pool):
    program = scripted("out('BYE\\n')", is_retirement_request=lambda line, stream: line == "BYE")
    with pytest.raises(WorkerStartError, match="retired"):
        make_pool(program).run("ok()")


def test_argv_env_and_cwd_may_depend_on_the_slot(make_pool, tmp_path, gate):
    for slot in "01":
        (tmp_path / slot).mkdir()
    program = Program(
        lambda slot: [*WORKER, f"SLOT={slot}"],
        env=lambda slot: {"N": str(slot)},
        cwd=lambda slot: tmp_path / str(slot),
        **TOKENS,
    )
    pool = make_pool(program, max_workers=2)
    command = f"until({gate});ok(f\"{{SLOT}}{{os.environ['N']}}{{os.getcwd()[-1]}}\\n\")"
    futures = [pool.submit(command), pool.submit(command)]
    wait_until(lambda: pool.stats()["running"] == 2)
    gate.set()
    assert sorted(future.result().stdout for future in futures) == ["000\n", "111\n"]


def test_it_needs_no_path_and_no_sys_executable(make_pool, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(sys, "executable", "")
    pool = make_pool(max_tasks_per_worker=1, max_worker_memory=2**40)
    assert len({pool.run("ok()").pid for _ in range(3)}) == 3
    pool.shutdown()
    assert psutil.Process().children() == []


def test_a_worker_outlives_the_thread_that_first_used_the_pool(make_pool):
    pool, replies = make_pool(), []
    thread = threading.Thread(target=lambda: replies.append(pool.run("ok()")))
    thread.start()
    thread.join()
    assert pool.run("ok()").pid == replies[0].pid


def test_min_workers_are_kept_warm(make_pool):
    pool = make_pool(min_workers=2, max_workers=3)
    pool.start()
    wait_until(lambda: pool.stats()["workers"]["idle"] == 2)
    os.kill(victim := pool.pids()[0], signal.SIGKILL)
    assert pool.await_end() == WorkerEnded(victim, 0, "died", None, signal.SIGKILL, 0)
    wait_until(lambda: pool.stats()["workers"]["idle"] == 2)
