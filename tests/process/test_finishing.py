"""The three ways to know that a worker has finished with a task."""

import logging
import threading

import psutil
import pytest

from tests.support.programs import BLIND, exact, scripted
from tests.support.waiting import wait_until

NEVER = 1000  # A `stream_flush` that no test could wait out.
THREAD = "import threading;threading.Thread(target=hang, daemon=True).start()"


@pytest.mark.parametrize(
    "program",
    [
        exact(BLIND),
        exact(BLIND, stderr_end_pattern=None, stderr="log"),
        scripted(BLIND, trust_tokens=True),
    ],
)
def test_an_exact_protocol_settles_at_once(make_pool, program):
    assert make_pool(program, stream_flush=NEVER).run("ok();hang()").ended_by == "token"


def test_a_fence_waits_for_stderr_that_trails_the_token(make_pool):
    command = "out(f'PASS {ID}\\n');sleep(.1);err('e' * 300_000);err(f'END {ID}\\n')"
    assert make_pool(exact(BLIND)).run(command).stderr == "e" * 300_000


def test_trusted_tokens_drain_stderr(make_pool):
    pool = make_pool(scripted(BLIND, trust_tokens=True), stream_flush=NEVER)
    replies = pool.map(f"err('{n}');ok()" for n in range(1500))
    assert [reply.stderr for reply in replies] == [str(n) for n in range(1500)]


def test_an_id_alone_is_not_exact_while_stderr_is_attached(make_pool):
    pool = make_pool(exact(stderr_end_pattern=None))
    reply = pool.run("out(f'PASS {ID}\\n');sleep(.1);err('late')")
    assert (reply.stderr, reply.ended_by) == ("late", "idle")


def test_a_worker_that_is_seen_idle_settles_without_a_wait(make_pool):
    pool = make_pool(stream_flush=NEVER)
    replies = list(pool.map(f"err('{n}');ok()" for n in range(1500)))
    assert [(r.stderr, r.ended_by) for r in replies] == [(str(n), "idle") for n in range(1500)]


def test_stderr_2_ms_after_the_token_stays_with_its_task(make_pool):
    pool = make_pool(max_workers=4)
    replies = pool.map(f"ok();sleep(.002);err('{n}')" for n in range(2000))
    assert [reply.stderr for reply in replies] == [str(n) for n in range(2000)]


@pytest.mark.parametrize("startup", [(), (BLIND,)])
def test_a_pass_token_long_after_a_fail_token_on_stderr_reaches_no_other_task(make_pool, startup):
    pool = make_pool(scripted(*startup, health_check_command="ok()"))
    pool.start()
    failed = pool.submit("err('FAIL\\n');sleep(.3);ok('stale\\n')", check=False)
    assert [pool.run(f"ok('{n}\\n')").stdout for n in range(3)] == ["0\n", "1\n", "2\n"]
    assert not failed.result().passed
    if startup:
        assert pool.await_end().reason == "out_of_step"
    else:
        assert (failed.result().stdout, pool.pids()) == ("stale\n", [failed.result().pid])


def test_a_worker_that_is_not_seen_waiting_again_gets_no_task_and_is_replaced(make_pool):
    pool = make_pool()
    pool.run("ok()")
    stuck, after = pool.submit("ok('a\\n');hang()"), pool.submit("ok('b\\n')")
    assert (stuck.result().stdout, after.result().stdout) == ("a\n", "b\n")
    assert stuck.result().pid != after.result().pid
    assert pool.await_end().reason == "out_of_step"


@pytest.mark.parametrize("startup", [BLIND, THREAD])
def test_otherwise_silence_ends_a_reply_and_that_is_logged_once(make_pool, startup, caplog):
    pool = make_pool(scripted(startup), stream_flush=0.25)
    reply = pool.run("ok();[(sleep(.05), err('e'), out('o')) for _ in range(6)]")
    assert (reply.stdout, reply.stderr, reply.ended_by) == ("o" * 6, "e" * 6, "silence")
    assert pool.run("ok()").pid == reply.pid
    pool.shutdown()
    (record,) = [r for r in caplog.records if r.levelno >= logging.WARNING]
    assert "trust_tokens" in record.getMessage()


def test_a_worker_that_grows_a_thread_is_kept(make_pool):
    pool = make_pool()
    replies = [pool.run(command) for command in ("ok()", f"{THREAD};ok()", "ok()")]
    assert [reply.ended_by for reply in replies] == ["idle", "silence", "silence"]
    assert len({reply.pid for reply in replies}) == 1


def test_a_worker_that_exits_after_its_token_has_answered(make_pool):
    pool = make_pool(scripted(BLIND))
    assert [pool.run(f"out('{n}\\nPASS');die(0)").stdout for n in range(3)] == ["0\n", "1\n", "2\n"]


def test_a_reply_that_comes_before_its_command_is_written_costs_the_worker(make_pool, flag):
    early = f"first({flag}) and (os.read(0, 99), ok(), os.read(0, 1), ok(), hang())"
    pool = make_pool(scripted(early, trust_tokens=True))
    assert pool.run("#" * 1_000_000).pid != pool.run("ok()").pid
    assert pool.await_end().reason == "out_of_step"


def test_an_idle_pool_does_not_wake(make_pool):
    pool = make_pool(max_workers=2, min_workers=2)
    pool.run("ok()")
    wait_until(lambda: pool.stats()["workers"]["idle"] == 2)

    def switches():
        threads = [t for t in threading.enumerate() if t.name.startswith("batchpool")]
        return sum(sum(psutil.Process(t.native_id).num_ctx_switches()) for t in threads)

    def still_for_a_while():
        before = switches()
        threading.Event().wait(1.1)
        return switches() == before

    wait_until(still_for_a_while, timeout=5)


def test_stdout_still_in_the_pipe_of_an_idle_worker_belongs_to_its_task(make_pool, gate, flag):
    def hold_the_reader_until_the_worker_is_idle(line, stream):
        if line == "early":
            gate.set()
            process = psutil.Process(int(flag.wait()))
            wait_until(lambda: process.status() == psutil.STATUS_SLEEPING)

    pool = make_pool(scripted(is_retirement_request=hold_the_reader_until_the_worker_is_idle))
    command = f"out('early\\nPASS\\n');until({gate});out('late\\n');note({flag}, str(os.getpid()))"
    assert pool.run(command).stdout == "early\nlate\n"
