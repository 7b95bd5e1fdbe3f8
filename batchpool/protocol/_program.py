"""The description of a tool."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from types import MappingProxyType
from typing import Literal, NamedTuple, TypeAlias

from batchpool._options import check_choice, check_count, check_function
from batchpool.protocol._dialect import Dialect
from batchpool.protocol._exchange import Stream
from batchpool.protocol._framing import Framing

Command: TypeAlias = str | bytes
_Path: TypeAlias = "str | os.PathLike[str]"


class Launch(NamedTuple):
    """How to start the worker in one slot."""

    argv: Sequence[str]
    env: Mapping[str, str] | None
    cwd: str | None


@dataclass(frozen=True, eq=False)
class Program:
    """How to start one tool and talk to it. Immutable, so pools can share it.

    Attributes:
        argv: The program and its arguments; no shell is involved. Like `env` and `cwd`, it may be
            a function of the worker's slot number, which counts from 0.
        env: The worker's whole environment. By default it inherits ours.
        cwd: The worker's directory. By default, ours at the time it starts.
        version_command: Sent first; a worker that does not pass it gets no task.
        pass_pattern: The token that ends a good reply on stdout. A string is a regular expression
            for a whole line or, with `{{id}}` in it, for the end of one. A compiled pattern is
            searched for anywhere in a line.
        fail_pattern: The token of a failure, on either stream. It beats a pass.
        stderr_end_pattern: A token, the fence, that ends each reply's stderr.
        framing: In place of tokens: given stdout so far and the command, returns the reply's
            `Frame`, or `None` if it cannot tell yet. It must not change or keep the buffer.
        command_template: Wraps every command but the exit command. `{{command}}` is the command,
            and `{{id}}` a fresh run of digits that data cannot imitate.
        line_ending: Written after each command, unless the template ends with it.
        multiline: Allow line breaks inside a task's command.
        trust_tokens: Your word that a token is always the last thing the tool writes.
        setup_commands: Run on every new worker, after the version command.
        health_check_command: Sent after a failed task, and every `health_check_interval`.
        exit_command: Asks an idle worker to exit.
        stop_signal: Sent to the process group of a worker that is busy or does not exit.
        is_retirement_request: Gets each line and its stream's name. True consumes the line and
            has the worker replaced once it is idle.
        should_ignore_stderr_line: Gets each stderr line. True drops it.
        stderr: `"attach"` it to the task, `"merge"` it into stdout, or only `"log"` it.
        pipeline_depth: How many commands may be written to a worker ahead of their replies.
        encoding: Of commands and replies. It must agree with ASCII.
        install_hint: Added to the error when the program is not found.
    """

    argv: Sequence[_Path] | Callable[[int], Sequence[_Path]]
    _: KW_ONLY
    env: Mapping[str, str] | Callable[[int], Mapping[str, str] | None] | None = None
    cwd: _Path | Callable[[int], _Path | None] | None = None
    version_command: Command
    pass_pattern: str | re.Pattern[str] | None = None
    fail_pattern: str | re.Pattern[str] | None = None
    stderr_end_pattern: str | re.Pattern[str] | None = None
    framing: Framing | None = None
    command_template: str | None = None
    line_ending: str = "\n"
    multiline: bool = False
    trust_tokens: bool = False
    setup_commands: Sequence[Command] = ()
    health_check_command: Command | None = None
    exit_command: Command | None = None
    stop_signal: int = getattr(signal, "SIGHUP", signal.SIGTERM)
    is_retirement_request: Callable[[str, Stream], bool] | None = None
    should_ignore_stderr_line: Callable[[str], bool] | None = None
    stderr: Literal["attach", "merge", "log"] = "attach"
    pipeline_depth: int = 1
    encoding: str = "utf-8"
    install_hint: str | None = None
    _dialect: Dialect = field(init=False)

    def __post_init__(self) -> None:
        # Copies, so that the caller's later changes cannot reach a running pool.
        for name, check in (("argv", _check_argv), ("env", _check_env), ("cwd", _check_cwd)):
            if not callable(value := getattr(self, name)):
                object.__setattr__(self, name, check(value))
        if not isinstance(self.setup_commands, (list, tuple)):
            raise TypeError("setup_commands must be a list of commands")
        object.__setattr__(self, "setup_commands", tuple(self.setup_commands))

        for name in ("framing", "is_retirement_request", "should_ignore_stderr_line"):
            check_function(name, getattr(self, name), optional=True)
        check_choice("multiline", self.multiline, (False, True))
        check_choice("trust_tokens", self.trust_tokens, (False, True))
        check_choice("stderr", self.stderr, ("attach", "merge", "log"))
        check_count("pipeline_depth", self.pipeline_depth)
        if check_count("stop_signal", self.stop_signal) not in signal.valid_signals():
            raise ValueError(f"stop_signal must be a signal, not {self.stop_signal!r}")
        object.__setattr__(self, "_dialect", Dialect(self))

    def __repr__(self) -> str:
        # The environment and the commands may hold secrets.
        return f"Program({self.argv!r}, ...)"


def launch_for(program: Program, slot: int) -> Launch:
    """Work out one worker's argv, environment and directory. This may run users' functions."""
    argv, env, cwd = (
        value(slot) if callable(value) else value
        for value in (program.argv, program.env, program.cwd)
    )
    return Launch(_check_argv(argv), _check_env(env), _check_cwd(cwd))


def _check_argv(argv: object) -> tuple[str, ...]:
    if not isinstance(argv, (list, tuple)):
        raise TypeError(
            f"argv must be a list such as ['tool', '--batch'], since no shell splits it; "
            f"not {argv!r}"
        )
    if not argv or argv[0] == "":
        raise ValueError("argv must start with the program to run")
    return tuple(_check_text("each item of argv", item) for item in argv)


def _check_env(env: object) -> Mapping[str, str] | None:
    if env is None:
        return None
    if not isinstance(env, Mapping):
        raise TypeError(f"env must be a mapping, not {type(env).__name__}")
    return MappingProxyType(
        {_check_text("each name in env", k): _check_text(f"env[{k!r}]", v) for k, v in env.items()}
    )


def _check_cwd(cwd: object) -> str | None:
    return None if cwd is None else _check_text("cwd", cwd)


def _check_text(name: str, value: object) -> str:
    if not isinstance(value, (str, bytes, os.PathLike)):
        raise TypeError(f"{name} must be a string or a path, not {type(value).__name__}")
    text = os.fsdecode(value)
    if "\0" in text:
        raise ValueError(f"{name} may not hold a NUL character")
    return text
