import dataclasses
import pickle
import re

import pytest

import batchpool
from batchpool import BatchPool, BatchPoolError, Frame, Program

BASE = {"argv": ["tool"], "version_command": "v", "pass_pattern": "PASS"}
PIPELINED_ON_TRUST = {"pipeline_depth": 2, "trust_tokens": True}
WITH_ID = {"command_template": "{{command}} {{id}}", "pass_pattern": "P{{id}}"}


def framing(data, command):
    return Frame(1)


async def coroutine(line):
    pass


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"argv": "tool --batch"}, "argv must be a list"),
        ({"argv": []}, "argv"),
        ({"argv": ["tool", 3]}, "argv"),
        ({"argv": ["a\0"]}, "argv"),
        ({"env": {"A": 1}}, "env"),
        ({"env": ["A=1"]}, "env"),
        ({"cwd": 3}, "cwd"),
        ({"version_command": None}, "version_command"),
        ({"pass_pattern": ""}, "pass_pattern may not be blank"),
        ({"fail_pattern": " \t"}, "fail_pattern may not be blank"),
        ({"fail_pattern": re.compile("")}, "fail_pattern may not be blank"),
        ({"pass_pattern": "("}, "pass_pattern is not a valid"),
        ({"pass_pattern": "PASS\n"}, "pass_pattern"),
        ({"pass_pattern": b"PASS"}, "pass_pattern"),
        ({"pass_pattern": None}, "pass_pattern"),
        ({"pass_pattern": "P{{id}}"}, "command_template must send"),
        ({"pass_pattern": "P{id}"}, "pass_pattern must spell"),
        ({"command_template": "{command}"}, "command_template"),
        ({"stderr_end_pattern": "E", "stderr": "log"}, "stderr_end_pattern"),
        ({"stderr": "drop"}, "stderr"),
        ({"stderr": "merge", "should_ignore_stderr_line": bool}, "should_ignore_stderr_line"),
        ({"should_ignore_stderr_line": coroutine}, "should_ignore_stderr_line"),
        ({"is_retirement_request": "bye"}, "is_retirement_request"),
        ({"setup_commands": "one"}, "setup_commands"),
        ({"setup_commands": [1]}, "setup_commands"),
        ({"exit_command": 1}, "exit_command"),
        ({"stop_signal": 999}, "stop_signal"),
        ({"encoding": "nonesuch"}, "encoding"),
        ({"encoding": "utf-16"}, "encoding"),
        ({"trust_tokens": "yes"}, "trust_tokens"),
        ({"framing": framing}, "framing"),
        ({**PIPELINED_ON_TRUST, "stderr_end_pattern": "E", "fail_pattern": "F"}, "fail_pattern"),
        ({"pipeline_depth": 0}, "pipeline_depth"),
        ({"pipeline_depth": 2}, "pipeline_depth"),
        ({"pipeline_depth": 2, **WITH_ID}, "pipeline_depth"),
        (PIPELINED_ON_TRUST, "pipeline_depth"),
        ({"pipeline_depth": 2, **WITH_ID, "stderr": "log", "fail_pattern": "F"}, "pipeline_depth"),
    ],
)
def test_a_bad_program_option_is_named(options, named):
    with pytest.raises((ValueError, TypeError), match=named):
        Program(**BASE | options)


@pytest.mark.parametrize(
    "options",
    [
        {"max_workers": 0},
        {"max_workers": None},
        {"max_workers": True},
        {"min_workers": 10_000},
        {"task_timeout": 0},
        {"task_timeout": "5"},
        {"spawn_timeout": float("nan")},
        {"queue_timeout": -1},
        {"end_grace": None},
        {"stream_flush": -1},
        {"health_check_interval": -1},
        {"max_tasks_per_worker": 1.5},
        {"max_failed_tasks_per_worker": 0},
        {"max_worker_memory": "1G"},
        {"max_worker_age": -1},
        {"max_idle": 0},
        {"max_queued": -1},
        {"max_output_bytes": 0},
    ],
)
def test_a_bad_pool_option_is_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        BatchPool(Program(**BASE), **options)


def test_a_misspelt_option_gets_a_suggestion():
    with pytest.raises(TypeError, match="did you mean max_workers"):
        BatchPool(Program(**BASE), workers=2)
    with pytest.raises(TypeError, match=r"did you mean .*task_timeout"):
        BatchPool(Program(**BASE)).map([], timeout=2)


@pytest.mark.parametrize(
    "options",
    [{"timeout": -1}, {"retries": -1}, {"on_output": 1}, {"parser": 1}, {"queue_timeout": "1"}],
)
def test_a_bad_task_option_is_named_before_anything_starts(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        BatchPool(Program(**BASE)).submit("x", **options)


def test_a_program_is_immutable_and_keeps_its_environment_out_of_its_repr():
    argv, env = ["tool"], {"KEY": "secret"}
    program = Program(**BASE | {"argv": argv, "env": env})
    argv.append("later")
    env["KEY"] = "later"
    assert (program.argv, program.env) == (("tool",), {"KEY": "secret"})
    assert "secret" not in repr(program)
    with pytest.raises(dataclasses.FrozenInstanceError):
        program.multiline = True
    assert dataclasses.replace(program, multiline=True).multiline


def test_errors_can_be_pickled_with_their_evidence():
    kinds = [getattr(batchpool, name) for name in batchpool.__all__ if name.endswith("Error")]
    for kind in set(kinds) - {batchpool.CommandFailedError}:
        error = kind("why")
        if isinstance(error, BatchPoolError):
            error.command, error.pid, error.signal, error.stderr_tail = "c", 7, 9, "tail"
        twin = pickle.loads(pickle.dumps(error))
        assert (type(twin), str(twin), vars(twin)) == (kind, str(error), vars(error))
