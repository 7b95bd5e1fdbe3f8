"""Tokens, stderr, stray output, and keeping each task's output its own."""

import logging
import pickle
import re
import tracemalloc

import pytest

from batchpool import (
    CommandFailedError,
    Frame,
    OutputLimitError,
    ProtocolError,
    StrayOutput,
    TaskTimeoutError,
)
from tests.support.programs import BLIND, exact, scripted
from tests.support.waiting import wait_until

both_protocols = pytest.mark.parametrize("program", [scripted, exact])


@both_protocols
def test_a_reply_has_the_output_and_its_particulars(make_pool, program):
    pool = make_pool(program())
    reply = pool.run(command := b"err('careful\\n');sleep(.01);ok(' a\\r\\n')")
    assert (reply.stdout, reply.stderr, reply.passed) == (" a\r\n", "careful\n", True)
    assert ([reply.pid], reply.command, reply.groups) == (pool.pids(), command, {})
    assert reply.duration >= 0.01


@both_protocols
def test_the_fail_token_raises_unless_check_is_off(make_pool, program):
    pool = make_pool(program())
    with pytest.raises(CommandFailedError, match="bad file") as caught:
        pool.run("err('bad file\\n');fail('half\\n') #secret")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.reply.stdout, error.stdout_tail, error.pid) == (
        "half\n",
        "half\n",
        error.reply.pid,
    )
    assert "secret" in error.command
    assert "secret" not in str(error)
    reply = pool.run("fail()", check=False)
    assert (reply.passed, reply.pid) == (False, error.pid)


@pytest.mark.parametrize(
    ("pattern", "written", "kept"),
    [
        ("PASS", "BYPASS\nPASSED\n PASS\nPASS\n", "BYPASS\nPASSED\n PASS\n"),
        ("PASS", "a\r\nPASS\r\n", "a\r\n"),
        ("PASS", "a\nPASS", "a\n"),
        ("PASS|OK", "PASSx\nxOK\nOK\n", "PASSx\nxOK\n"),
        ("(?i)pass", "a\nPaSs\n", "a\n"),
        ("PASS|[✓✔]", "é\n✔\n", "é\n"),
        (r"\s*PASS", "a\n\n PASS\n", "a\n\n"),
        (re.compile("PASS"), "a\nBYPASSED\n", "a\nBYED"),
        (re.compile("^PASS$"), "BYPASS\r\nPASS\r\n", "BYPASS\r\n"),
    ],
)
def test_how_patterns_match(make_pool, pattern, written, kept):
    assert make_pool(scripted(pass_pattern=pattern)).run(f"out({written!r})").stdout == kept


def test_a_token_with_an_id_ends_a_line_and_cannot_be_imitated(make_pool):
    pool = make_pool(exact())
    old = pool.run("ok(str(ID))").stdout
    data = "PASS\nPASS 123456789012345678\nPASS {{id}} {{command}} %s\nno newline"
    assert pool.run(f"ok({data!r})").stdout == data
    reply = pool.run("ok(f'PASS {ID} and more\\n')")
    assert re.fullmatch(r"PASS \d{18} and more\n", reply.stdout)
    assert old not in reply.stdout


def test_named_groups_of_the_token_and_the_fence(make_pool):
    pool = make_pool(
        exact(
            pass_pattern=r"PASS {{id}}(:(?P<n>\d+))?", stderr_end_pattern="(?P<how>[A-Z]+) {{id}}"
        )
    )
    reply = pool.run("err(f'DONE {ID}\\n');out(f'PASS {ID}:42\\n')")
    assert reply.groups == {"n": "42", "how": "DONE"}


@pytest.mark.parametrize(
    "command",
    [
        "out('FAIL\\n')",
        "err('FAIL\\n')",
        "err('FAIL')",
        "out('PASS\\nFAIL\\n')",
        "fail();ok()",
        "ok();err('FAIL\\n')",
    ],
)
def test_the_fail_token_counts_on_either_stream_and_beats_a_pass(make_pool, command):
    reply = make_pool().run(command, check=False)
    assert (reply.passed, reply.stdout, reply.stderr) == (False, "", "")


def test_a_line_that_matches_both_patterns_is_a_failure(make_pool):
    pool = make_pool(scripted(pass_pattern="PASS.*", fail_pattern="PASS not"))
    assert not pool.run("out('PASS not\\n')", check=False).passed


def test_the_pass_token_does_not_count_on_stderr(make_pool):
    assert make_pool().run("err('PASS\\n');ok()").stderr == "PASS\n"


def test_one_pattern_for_both_is_a_pass_on_stdout_only(make_pool):
    pool = make_pool(scripted(fail_pattern="PASS"))
    assert pool.run("ok()").passed
    assert not pool.run("err('PASS\\n')", check=False).passed


def test_a_pattern_may_be_left_out(make_pool):
    assert make_pool(scripted(fail_pattern=None)).run("ok('FAIL\\n')").stdout == "FAIL\n"
    fence_only = scripted(pass_pattern=None, stderr_end_pattern="E", version_command="err('E\\n')")
    assert make_pool(fence_only).run("err('E\\n');out('late')").stdout == "late"


@pytest.mark.parametrize(
    ("program", "command", "hint"),
    [
        (scripted, "out('dataPASS\\n')", "mid-line.*dataPASS"),
        (scripted, "out('dataPASS')", "mid-line.*dataPASS"),
        (exact, "out(f'PASS {ID}> \\n')", "mid-line.*PASS"),
        (exact, "out(f'PASS {ID}\\n')", "stderr_end_pattern"),
    ],
)
def test_a_timeout_points_out_a_misplaced_token(make_pool, program, command, hint):
    with pytest.raises(TaskTimeoutError, match=hint):
        make_pool(program()).run(command, timeout=0.5)


@pytest.mark.parametrize("startup", [(), (BLIND,)])
def test_an_unterminated_token_counts_and_its_late_ending_is_dropped(make_pool, startup):
    pool = make_pool(scripted(*startup))
    assert pool.run("out('a\\nPASS')").stdout == "a\n"
    assert pool.run("ok('\\r\\nb\\n')").stdout == "b\n"


def test_the_start_of_a_longer_line_is_not_a_token(make_pool):
    assert make_pool().run("out('PASS');sleep(.1);ok('ED\\n')").stdout == "PASSED\n"


@both_protocols
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_reply_written_byte_by_byte(make_pool, program, ending):
    text = "é中🙂" + ending
    token = f"('PASS' + (f' {{ID}}' if ID else '') + {ending!r})"
    command = f"ID and err(f'END {{ID}}\\n');dribble(1, ({text!r} + {token}).encode())"
    assert make_pool(program()).run(command).stdout == text


@both_protocols
def test_every_byte_value_arrives_exactly(make_pool, program):
    data = b" \t\n" + bytes(range(256)) + b"\n"
    pool = make_pool(program())
    reply = pool.run(f"err({data!r});ok({data!r})")
    assert (reply.stdout_bytes, reply.stderr_bytes) == (data, data)
    assert "\ufffd" in reply.stderr
    with pytest.raises(ProtocolError, match="not utf-8") as caught:
        _ = reply.stdout
    assert caught.value.pid == reply.pid == pool.run("ok()").pid


def test_the_encoding_holds_both_ways(make_pool, flag):
    pool = make_pool(scripted("exec=lambda line: ok(line + b'\\n')", encoding="latin-1"))
    reply = pool.run("é")
    assert (reply.stdout_bytes, reply.stdout) == (b"\xe9\n", "é\n")


@both_protocols
@pytest.mark.parametrize("unit", ["b'x' * 100", "b'BYPAS' * 19 + b'1234\\n'"])
def test_a_50_mb_reply_takes_under_three_times_its_size(make_pool, program, unit):
    pool = make_pool(program())
    pool.start()
    tracemalloc.start()
    try:
        size = len(pool.run(f"ok(({unit}) * 500_000 + b'\\n')").stdout)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert size == 50_000_001
    assert peak < 3 * size
    assert pool.run("ok('next\\n')").stdout == "next\n"


@both_protocols
def test_a_megabyte_of_stderr_before_the_token(make_pool, program):
    assert make_pool(program()).run("err('e' * 2**20);ok()").stderr == "e" * 2**20


def test_a_5_mb_command_that_is_echoed_while_it_is_read(make_pool):
    echo = "while b'\\n' not in (data := os.read(0, 65536)): out(data)\nok(data)"
    pool = make_pool(scripted("os.read(0, 99);ok()", echo))
    assert pool.run("c" * 5_000_000).stdout == "c" * 5_000_000 + "\n"


def test_a_5_mb_command_that_is_never_read_times_out_alone(make_pool, flag):
    pool = make_pool(
        scripted(f"first({flag}) and (os.read(0, 99), ok(), hang())", trust_tokens=True),
        max_workers=2,
    )
    pool.start()
    stuck = pool.submit("c" * 5_000_000, timeout=1)
    assert pool.run("ok()").passed
    assert isinstance(stuck.exception(), TaskTimeoutError)


@pytest.mark.parametrize("flood", ["out('x' * 9999)", "out('y\\n' * 999)", "err('x' * 9999)"])
@pytest.mark.parametrize("lines", [None, lambda line, stream: False])
def test_endless_output_fails_that_task_only(make_pool, flood, lines):
    pool = make_pool(scripted(is_retirement_request=lines), max_output_bytes=500_000)
    endless, after = pool.submit(f"while True: {flood}"), pool.submit("ok('mine\\n')")
    error = endless.exception()
    assert isinstance(error, OutputLimitError)
    assert error.stdout_tail or error.stderr_tail
    assert (after.result().stdout, pool.await_end().reason) == ("mine\n", "output_limit")


@both_protocols
def test_the_output_limit_is_on_both_streams_together(make_pool, program):
    pool = make_pool(program(), max_output_bytes=100)
    assert pool.run("err('e' * 50);ok('o' * 49 + '\\n')").passed
    with pytest.raises(OutputLimitError):
        pool.run("err('e' * 51);ok('o' * 49 + '\\n')")


@pytest.mark.parametrize("command", ["a\nb", "a\rb", "a\n\n", b"a\nb\n", "a\r"])
def test_a_line_break_in_a_command_is_refused_before_anything_is_written(make_pool, command):
    pool = make_pool()
    with pytest.raises(ValueError, match="line break"):
        pool.submit(command)
    assert pool.pids() == []


def test_one_final_newline_is_allowed_and_multiline_allows_more(make_pool, flag):
    pool = make_pool(scripted(f"JOURNAL={flag}", command_template="{{command}} #%"))
    assert pool.run("ok()\n").passed
    assert pool.run("ok()\r\n").passed
    assert flag.text() == "ok() #%\n" * 3
    assert make_pool(scripted(multiline=True)).run("a='b\\n'\nok(a)").stdout == "b\n"


def test_the_template_wraps_every_command_but_the_exit_command(make_pool, flag):
    own = {"setup_commands": ["ok(1*'')"], "health_check_command": "ok(2*'')"}
    pool = make_pool(exact(f"JOURNAL={flag}", exit_command="die(0)", **own))
    pool.run("fail()", check=False)
    pool.run("ok()")
    pool.shutdown()
    lines = flag.text().splitlines()
    assert [re.sub(r"\d{18}", "N", line) for line in lines] == [
        *("ID=N;ok()", "ID=N;ok(1*'')", "ID=N;fail()", "ID=N;ok(2*'')", "ID=N;ok()", "die(0)")
    ]
    assert len({line[:21] for line in lines}) == len(lines)


@pytest.mark.parametrize(
    ("program", "command"),
    [
        (scripted, "ok('a\\n');sleep(.1);ok('b\\n')"),
        (exact, "err(f'END {ID}\\n');out(f'PASS {ID}\\n' * 2)"),
    ],
)
def test_two_pass_tokens_are_an_error_and_cost_the_worker(make_pool, program, command):
    pool = make_pool(program())
    with pytest.raises(ProtocolError, match="2 pass tokens") as caught:
        pool.run(command)
    assert pool.run("ok()").pid != caught.value.pid
    assert pool.await_end().reason == "protocol_error"


def test_a_token_of_the_previous_task_is_stray_not_part_of_the_next(make_pool):
    pool = make_pool(exact())
    first = pool.run("old=ID;fail()", check=False)
    assert pool.run("out(f'late\\nPASS {old}\\n');ok('mine')").stdout == "mine"
    assert pool.await_event(StrayOutput).data.startswith(b"late\nPASS")
    assert pool.run("ok()").pid != first.pid


def test_an_unfinished_command_times_out_and_the_next_gets_a_fresh_worker(make_pool):
    pool = make_pool()
    with pytest.raises(TaskTimeoutError) as caught:
        pool.run("out('waiting for the rest\\n')", timeout=0.3)
    reply = pool.run("ok('mine\\n')")
    assert reply.stdout == "mine\n"
    assert reply.pid != caught.value.pid


def test_stderr_is_logged_and_commands_only_at_debug(make_pool, caplog):
    for level in (logging.INFO, logging.DEBUG):
        caplog.set_level(level, "batchpool")
        with make_pool() as pool:
            pool.run("err('careful\\n');ok() #secret")
        assert "wrote to stderr: careful" in caplog.text
        assert ("secret" in caplog.text) == (level == logging.DEBUG)


@pytest.mark.parametrize("stream", ["out", "err"])
def test_stray_output_is_reported_and_ends_the_worker(make_pool, gate, stream):
    pool = make_pool()
    pid = pool.run(f"spawn(lambda: (until({gate}), {stream}('boo')));ok()").pid
    gate.set()
    assert pool.await_event(StrayOutput) == StrayOutput(pid, f"std{stream}", b"boo")
    assert pool.await_end().reason == "stray_output"
    assert pool.run("ok()").stdout == ""


def test_blank_output_is_not_stray(make_pool, flag, gate):
    pool = make_pool()
    pid = pool.run(
        f"spawn(lambda: (until({gate}), out(' \\n'), err('\\n'), note({flag})));ok()"
    ).pid
    gate.set()
    flag.wait()
    assert pool.run("ok()").pid == pid
    assert not pool.seen(StrayOutput)


def test_stderr_can_be_merged(make_pool):
    reply = make_pool(scripted(stderr="merge")).run("out('a\\n');err('b\\n');ok('c\\n')")
    assert (reply.stdout, reply.stderr) == ("a\nb\nc\n", "")


def test_stderr_that_is_only_logged_is_never_stray(make_pool, caplog, gate):
    caplog.set_level(logging.INFO, "batchpool")
    pool = make_pool(scripted(stderr="log"))
    reply = pool.run(f"spawn(lambda: (until({gate}), err('chatter')));err('FAIL\\n');ok()")
    gate.set()
    wait_until(lambda: "chatter" in caplog.text)
    assert (reply.stderr, pool.run("ok()").pid) == ("", reply.pid)


def length_prefixed(data, command):
    start = data.find(b"\n") + 1
    if not start:
        return None
    size = int(data[:start])
    return Frame(start + abs(size), start, passed=size >= 0, groups={"asked": command.decode()})


def framed(**options):
    defaults = {"pass_pattern": None, "fail_pattern": None, "version_command": "out('0\\n')"}
    return scripted(framing=length_prefixed, **defaults | options)


@pytest.mark.parametrize("stderr", ["attach", "log"])
def test_a_framing_hook_replaces_tokens(make_pool, stderr):
    pool = make_pool(framed(stderr=stderr))
    reply = pool.run(command := "dribble(1, b'5\\nPASS\\n')")
    assert (reply.stdout, reply.groups) == ("PASS\n", {"asked": command})
    assert not pool.run("out('-2\\nno')", check=False).passed


def test_a_framing_hook_that_raises_fails_that_task_only(make_pool):
    pool = make_pool(framed())
    with pytest.raises(ProtocolError, match="framing hook raised ValueError"):
        pool.run("out('junk\\n')")
    assert pool.run("out('2\\nok')").stdout == "ok"


def test_output_beyond_a_frame_is_stray(make_pool):
    pool = make_pool(framed())
    assert pool.run("out('2\\nokjunk')").stdout == "ok"
    assert pool.await_event(StrayOutput).data == b"junk"
    assert pool.await_end().reason == "stray_output"


def test_stray_output_that_repeats_the_last_token_is_still_stray(make_pool, gate):
    pool = make_pool(exact())
    pool.run(f"spawn(lambda: (until({gate}), out(f'junk\\nPASS {{ID}}\\n')));ok()")
    gate.set()
    assert pool.await_end().reason == "stray_output"
