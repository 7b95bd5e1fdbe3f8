"""Retirement requests, and ignoring stderr lines."""

import logging
import threading

import pytest

from batchpool import ProtocolError, StrayOutput, TaskTimeoutError, WorkerEnded
from tests.support.programs import BLIND, exact, scripted
from tests.support.waiting import wait_until

NEVER = 1000
on_both_streams = pytest.mark.parametrize("stream", ["out", "err"])


def says_bye(line, stream):
    return line == "BYE"


def retiring(*startup, **options):
    return scripted(*startup, **{"is_retirement_request": says_bye} | options)


def ignoring(*startup, **options):
    return scripted(*startup, **{"should_ignore_stderr_line": "noise".__eq__} | options)


class Recorder(list):
    """A line callback that keeps its arguments and says no."""

    def __call__(self, *args):
        self.append(args[0] if len(args) == 1 else args)

    def __bool__(self):
        return True


def when_idle(pool, gate, action):
    """Have the worker's pipes written to while it has no task, and return its pid."""
    pid = pool.run(f"spawn(lambda: (until({gate}), {action}));ok()").pid
    gate.set()
    return pid


@on_both_streams
def test_without_callbacks_output_is_not_held_back(make_pool, gate, stream):
    pool = make_pool(stream_flush=NEVER)
    command = f"{stream}('10%');until({gate});ok('\\n')"
    assert pool.run(command, on_output=lambda text, stream: gate.set()).passed


def test_the_callback_gets_each_whole_line_in_order(make_pool):
    pool = make_pool(retiring(is_retirement_request=(seen := Recorder())))
    pool.start()
    seen.clear()
    reply = pool.run("dribble(1, 'é\\r\\n\\nb\\n'.encode());dribble(2, b'c\\r\\nd\\n');ok()")
    assert (reply.stdout, reply.stderr) == ("é\r\n\nb\n", "c\r\nd\n")
    assert [line for line, stream in seen if stream == "stdout"] == ["é", "", "b", "PASS"]
    assert [line for line, stream in seen if stream == "stderr"] == ["c", "d"]


@on_both_streams
def test_a_request_reaches_nothing_else_and_retires_the_worker(make_pool, stream, caplog, flag):
    caplog.set_level(logging.INFO, "batchpool")
    shown, offered = Recorder(), Recorder()
    program = retiring(
        f"JOURNAL={flag}", fail_pattern="BYE", should_ignore_stderr_line=offered, exit_command="0"
    )
    pool = make_pool(program)
    command = f"{stream}('a\\nBYE\\r\\nb\\nBYE\\n');ok()"
    first, second = pool.submit(command, on_output=shown), pool.submit("ok()")
    reply = first.result()
    assert (reply.stdout + reply.stderr, reply.passed) == ("a\nb\n", True)
    assert "".join(text for text, _ in shown) == "a\nb\n"
    assert second.result().pid != reply.pid
    pool.shutdown()
    assert pool.seen(WorkerEnded)[0] == WorkerEnded(reply.pid, 0, "retired", 0, None, 1)
    assert f"{command}\n0\nEOF" in flag.text()
    assert "BYE" not in [*offered, *caplog.text.split()]
    assert not pool.seen(StrayOutput)


@pytest.mark.parametrize("program", [scripted, exact])
def test_a_request_in_the_same_read_as_the_token_bars_the_next_task(make_pool, program):
    pool = make_pool(program(is_retirement_request=says_bye))
    command = "ID and err(f'END {ID}\\n');out(f'BYE\\nPASS {ID}\\n' if ID else 'BYE\\nPASS\\n')"
    assert len({reply.pid for reply in pool.map([command] * 4)}) == 4


def test_a_request_bars_health_checks(make_pool, flag):
    pool = make_pool(retiring(health_check_command=f"note({flag});ok()"))
    assert not pool.run("fail('BYE\\n')", check=False).passed
    assert (pool.await_end().reason, flag.text()) == ("retired", "")


def test_the_running_task_keeps_its_timeout(make_pool):
    with pytest.raises(TaskTimeoutError) as caught:
        make_pool(retiring()).run("out('BYE\\nmore\\n');hang()", timeout=0.5)
    assert caught.value.stdout_tail == "more\n"


@on_both_streams
def test_an_idle_worker_may_ask(make_pool, gate, stream):
    pool = make_pool(retiring(), stream_flush=NEVER)
    when_idle(pool, gate, f"{stream}('BY'), sleep(.05), {stream}('E\\n')")
    assert (pool.await_end().reason, pool.seen(StrayOutput)) == ("retired", [])


def test_a_starting_worker_may_ask(make_pool, flag):
    pool = make_pool(retiring(f"first({flag}) and out('BYE\\n')"))
    pid = pool.run("ok()").pid
    ended = pool.await_end()
    assert (ended.reason, ended.tasks, ended.exit_status) == ("retired", 0, 0)
    assert ended.pid != pid


def test_with_requests_on_a_stdout_token_needs_its_newline(make_pool):
    with pytest.raises(TaskTimeoutError):
        make_pool(retiring()).run("out('PASS')", timeout=0.3)
    assert make_pool(retiring()).run("out('PASS\\nPASS')").stdout == "PASS"


@on_both_streams
def test_a_fragment_is_ordinary_output_of_its_task_and_never_a_request(make_pool, stream):
    pool = make_pool(retiring(), stream_flush=NEVER)
    reply = pool.run(f"ok();{stream}('BYE')")
    assert reply.stdout + reply.stderr == "BYE"
    assert pool.run(f"{stream}('\\n');ok()").pid == reply.pid == pool.run("ok()").pid


@on_both_streams
def test_a_fragment_is_flushed_at_eof(make_pool, stream):
    error = make_pool(retiring()).submit(f"{stream}('BYE');die()").exception()
    assert error.stdout_tail + error.stderr_tail == "BYE"


@on_both_streams
def test_a_tasks_fragment_may_pause_for_longer_than_stream_flush(make_pool, stream):
    pool = make_pool(retiring(should_ignore_stderr_line=lambda line: False), stream_flush=0.01)
    reply = pool.run(f"{stream}('BY');sleep(.15);{stream}('E\\n');ok()")
    assert (reply.stdout + reply.stderr, pool.await_end().reason) == ("", "retired")


@on_both_streams
def test_an_idle_workers_fragment_becomes_stray(make_pool, gate, stream):
    pool = make_pool(retiring())
    when_idle(pool, gate, f"{stream}('BYE')")
    assert pool.await_event(StrayOutput).data == b"BYE"
    assert pool.await_end().reason == "stray_output"


@pytest.mark.parametrize(
    ("option", "stream", "line"),
    [
        ("is_retirement_request", "out", "BYE"),
        ("is_retirement_request", "err", "BYE"),
        ("should_ignore_stderr_line", "err", "noise"),
    ],
)
def test_a_partial_line_blocks_new_tasks(make_pool, gate, flag, option, stream, line):
    seen = []
    program = scripted(**{option: lambda text, *_: seen.append(text) or text == line})
    pool = make_pool(program, stream_flush=NEVER)
    start = "\\n" + line[:2]  # In one write, so the blank line shows that the rest has come.
    pid = when_idle(pool, gate, f"{stream}('{start}'), until({flag}), {stream}('{line[2:]}\\n')")
    wait_until(lambda: "" in seen)
    future = pool.submit("ok()")
    assert pool.stats()["queued"] == 1
    flag.set()
    assert (future.result().stdout, future.result().stderr) == ("", "")
    assert (future.result().pid == pid) == (line == "noise")


@on_both_streams
@pytest.mark.parametrize("raised", [ValueError, SystemExit])
def test_a_request_callback_that_raises_fails_the_task(make_pool, stream, raised):
    def callback(line, stream):
        if line == "boom":
            raise raised

    pool = make_pool(retiring(is_retirement_request=callback))
    with pytest.raises(ProtocolError, match="is_retirement_request") as caught:
        pool.run(f"{stream}('boom\\n');hang()")
    assert isinstance(caught.value.__cause__, raised)
    assert pool.await_end().reason == f"std{stream}.error"
    assert pool.run("ok()").passed


@pytest.mark.parametrize("program", [scripted, exact])
def test_ignored_lines_are_neither_attached_nor_logged(make_pool, program, caplog):
    caplog.set_level(logging.INFO, "batchpool")
    with make_pool(program(should_ignore_stderr_line="noise".__eq__)) as pool:
        assert pool.run("dribble(2, b'noise\\r\\nreal\\nnoise\\n');ok()").stderr == "real\n"
    assert "real" in caplog.text
    assert "noise" not in caplog.text


@pytest.mark.parametrize("ending", ["\\n", ""])
def test_an_ignored_line_is_not_stray_but_any_other_is(make_pool, gate, flag, ending):
    seen = []
    pool = make_pool(ignoring(should_ignore_stderr_line=lambda s: seen.append(s) or s == "noise"))
    pid = when_idle(pool, gate, f"err('noise{ending}'), until({flag}), err('real{ending}')")
    wait_until(lambda: seen)
    assert pool.run("ok()").pid == pid
    flag.set()
    assert pool.await_event(StrayOutput).data.strip() == b"real"
    assert pool.await_end().reason == "stray_output"


@pytest.mark.parametrize("program", [ignoring(), ignoring(BLIND, trust_tokens=True)])
def test_a_stderr_fragment_is_judged_before_its_task_is_parsed(make_pool, program):
    pool = make_pool(program, stream_flush=NEVER)
    replies = pool.map([f"err('{text}');ok()" for text in ("noise", "real")] * 50)
    assert [reply.stderr for reply in replies] == ["", "real"] * 50


def test_a_stderr_fragment_is_judged_after_quiet_and_at_eof(make_pool, gate):
    pool = make_pool(ignoring(should_ignore_stderr_line=lambda line: gate.set() or True))
    assert pool.run(f"err('noise');until({gate});ok()").stderr == ""
    dying = make_pool(ignoring(), stream_flush=NEVER).submit("err('real\\nnoise');die()")
    assert dying.exception().stderr_tail == "real\n"


def test_an_ignore_callback_that_raises_keeps_the_line_and_ends_the_worker(make_pool, caplog):
    pool = make_pool(ignoring(should_ignore_stderr_line=lambda line: 1 / 0))
    reply = pool.run("err('kept\\n');ok()")
    assert (reply.stderr, pool.await_end().reason) == ("kept\n", "stderr.error")
    wait_until(lambda: "ZeroDivisionError" in caplog.text)


@on_both_streams
def test_a_stuck_line_callback_delays_no_timeout_and_no_other_worker(make_pool, stream):
    entered, release = threading.Event(), threading.Event()

    def callback(line, stream):
        if line == "slow":
            pool.stats()
            entered.set()
            release.wait()

    pool = make_pool(retiring(is_retirement_request=callback), max_workers=2)
    stuck = pool.submit(f"{stream}('slow\\n');ok()", timeout=1)
    entered.wait()
    assert pool.run("ok()").passed
    assert isinstance(stuck.exception(), TaskTimeoutError)
    release.set()


def test_shutdown_does_not_wait_for_a_stuck_line_callback(make_pool):
    release = threading.Event()
    with make_pool(ignoring(should_ignore_stderr_line=lambda line: release.wait())) as pool:
        future = pool.submit("err('slow\\n');ok()", timeout=0.1)
    release.set()
    assert isinstance(future.exception(), TaskTimeoutError)


def test_a_line_that_never_ends_does_not_hold_a_slot_for_ever(make_pool, gate):
    pool = make_pool(ignoring(), stream_flush=NEVER, spawn_timeout=2)
    pool.run(f"spawn(lambda: (until({gate}), err('.')));ok()")
    gate.set()
    assert pool.await_end().reason == "out_of_step"


def test_a_line_callback_may_shut_the_pool_down(make_pool):
    pool = make_pool(ignoring(should_ignore_stderr_line=lambda line: pool.shutdown()))
    assert pool.run("err('a\\n');ok()").stderr == "a\n"
    assert pool.await_end().reason == "shutdown"
