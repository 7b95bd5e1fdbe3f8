import collections

import pytest

from batchpool import (
    OutputLimitError,
    ProtocolError,
    TaskAbortedError,
    TaskTimeoutError,
    WorkerDiedError,
)
from tests.support.programs import exact, scripted
from tests.support.waiting import wait_until

FENCED = exact(pipeline_depth=8)
LOGGED = exact(pipeline_depth=8, stderr="log", stderr_end_pattern=None)
TRUSTED = scripted(pipeline_depth=8, stderr="log", trust_tokens=True)
each_protocol = pytest.mark.parametrize("program", [FENCED, LOGGED, TRUSTED])


def written_ahead(pool, gate, flag, actions, **options):
    """Submit numbered tasks, and let them run only once they are all with the worker."""
    pool.submit(f"until({gate});ok()")
    futures = [
        pool.submit(f"note({flag}, '{n}');{action};ok('{n}\\n')", **options)
        for n, action in enumerate(actions)
    ]
    wait_until(lambda: pool.stats()["running"] == len(futures) + 1)
    return futures


def outcomes(futures):
    return [type(f.exception()) if f.exception() else int(f.result().stdout) for f in futures]


@each_protocol
def test_each_task_gets_its_own_reply(make_pool, program):
    commands = (f"err('{n}');{'ok' if n % 7 else 'fail'}('{n}\\n')" for n in range(3000))
    replies = make_pool(program, max_workers=2).map(commands, check=False)
    assert [(r.stdout, r.stderr, r.passed) for r in replies] == [
        (f"{n}\n", str(n) if program is FENCED else "", n % 7 > 0) for n in range(3000)
    ]


def test_commands_go_to_the_emptiest_worker_up_to_the_depth(make_pool, gate):
    pool = make_pool(FENCED, max_workers=2, min_workers=2)
    pool.start()
    wait_until(lambda: pool.stats()["workers"]["idle"] == 2)
    futures = [pool.submit(f"until({gate});ok()") for _ in range(20)]
    assert (pool.stats()["running"], pool.stats()["queued"]) == (16, 4)
    gate.set()
    assert list(collections.Counter(f.result().pid for f in futures[:16]).values()) == [8, 8]


def test_large_commands_and_replies_do_not_deadlock(make_pool):
    commands = [f"ok('{'x' * 200_000}')"] * 20
    assert [len(reply.stdout) for reply in make_pool(FENCED).map(commands)] == [200_000] * 20


def test_a_timeout_starts_at_the_front(make_pool):
    assert all(r.passed for r in make_pool(FENCED).map(["sleep(.15);ok()"] * 6, task_timeout=0.6))


@each_protocol
@pytest.mark.parametrize(
    ("action", "error"),
    [
        ("die()", WorkerDiedError),
        ("hang()", TaskTimeoutError),
        ("[out('x' * 9999) for _ in range(10**6)]", OutputLimitError),
    ],
)
def test_only_the_first_unanswered_task_fails(make_pool, gate, flag, program, action, error):
    pool = make_pool(program, max_output_bytes=100_000)
    timeout = 0.7 if error is TaskTimeoutError else 30
    futures = written_ahead(pool, gate, flag, ["0", "0", action, "0", "0"], timeout=timeout)
    gate.set()
    assert (outcomes(futures), flag.text()) == ([0, 1, error, 3, 4], "01234")


def test_replies_that_a_killed_worker_still_writes_are_settled(make_pool, gate, flag):
    pool = make_pool(exact("ignore()", pipeline_depth=8), end_grace=1.5)
    release = f"{gate} + '.late'"
    futures = written_ahead(
        pool, gate, flag, [f"until({release})", "0", "hang()", "0"], timeout=0.5
    )
    gate.set()
    futures[0].exception()
    gate.path.with_suffix(".late").touch()
    assert (outcomes(futures), flag.text()) == ([TaskTimeoutError, 1, WorkerDiedError, 3], "0123")


def test_aborting_a_task_that_is_written_ahead_spares_the_others(make_pool, gate, flag):
    pool = make_pool(FENCED)
    futures = written_ahead(pool, gate, flag, ["0", "0", "hang()", "0"], timeout=None)
    futures[1].abort()
    futures[2].abort()
    assert isinstance(futures[2].exception(), TaskAbortedError)
    gate.set()
    assert outcomes(futures) == [0, TaskAbortedError, TaskAbortedError, 3]


def test_a_retiring_worker_finishes_what_it_has(make_pool, gate, flag):
    pool = make_pool(exact(pipeline_depth=8, is_retirement_request=lambda line, _: line == "BYE"))
    futures = written_ahead(pool, gate, flag, ["out('BYE\\n')", "0", "0"])
    gate.set()
    assert outcomes(futures) == [0, 1, 2]
    assert (pool.await_end().reason, pool.await_end().tasks) == ("retired", 4)


def test_a_command_that_gets_no_token_makes_none_run_twice(make_pool, gate, flag):
    pool = make_pool(FENCED)
    futures = written_ahead(pool, gate, flag, ["0 #", "0", "0", "die()", "0"])
    gate.set()
    assert (outcomes(futures), flag.text()) == ([WorkerDiedError] * 4 + [4], "01234")


def test_a_line_callback_that_raises_blames_the_task_that_wrote_the_line(make_pool, gate, flag):
    options = {"pipeline_depth": 8, "stderr": "log", "trust_tokens": True}
    pool = make_pool(
        scripted(is_retirement_request=lambda line, _: line == "bad" and 1 / 0, **options)
    )
    futures = written_ahead(pool, gate, flag, ["out('0\\nPASS\\nbad\\n') #", "hang()"])
    gate.set()
    assert outcomes(futures) == [0, ProtocolError]
