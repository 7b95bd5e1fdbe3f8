"""What the clients that run scripts share."""

from __future__ import annotations

import abc
from collections.abc import Generator, Iterable, Sequence
from functools import partial
from typing import Any, Generic, Literal, TypeVar, overload

from typing_extensions import Unpack

from batchpool import CommandFailedError, MapOptions, Reply, TaskFuture, TaskOptions
from batchpool.tools._client import Client, commands_for

A = TypeVar("A")

PASS_PATTERN = r"\{done {{id}} (?P<status>0)\}"
FAIL_PATTERN = r"\{done {{id}} (?P<status>-?[1-9]\d*)\}"
STDERR_END_PATTERN = r"\{end {{id}}\}"


class ScriptResult:
    """What a script wrote, and how it ended.

    Attributes:
        status: The exit status.
        stdout_bytes: Its output, exactly.
        stderr_bytes: The same for stderr.
    """

    def __init__(self, reply: Reply) -> None:
        self.status = int(reply.groups["status"])
        self.stdout_bytes = reply.stdout_bytes
        self.stderr_bytes = reply.stderr_bytes
        self._reply = reply

    @property
    def stdout(self) -> str:
        """Stdout as text. Raises `ProtocolError` if it is not UTF-8."""
        return self._reply.stdout

    @property
    def stderr(self) -> str:
        """Stderr as text, with U+FFFD in place of bytes that are not UTF-8."""
        return self._reply.stderr

    def __repr__(self) -> str:
        return f"ScriptResult(status={self.status}, reply={self._reply!r})"


class ScriptError(CommandFailedError):
    """A script's exit status was not 0."""

    @property
    def result(self) -> ScriptResult:
        """Its status and output."""
        return ScriptResult(self.reply)


class ScriptClient(Client, abc.ABC, Generic[A]):
    """Runs scripts, with arguments that reach them as data."""

    def run(self, script: str, *args: A, **options: Unpack[TaskOptions]) -> ScriptResult:
        """Run a script. A status other than 0 raises `ScriptError`, unless `check=False`."""
        parser = _parser_for(options)
        return self.pool.run(self._command(_checked(script), args), parser=parser, **options)

    def submit(
        self, script: str, *args: A, **options: Unpack[TaskOptions]
    ) -> TaskFuture[ScriptResult]:
        """Like `run`, but return a future at once."""
        parser = _parser_for(options)
        return self.pool.submit(self._command(_checked(script), args), parser=parser, **options)

    @overload
    def map(
        self,
        script: str,
        arguments: Iterable[A | tuple[A, ...]],
        *,
        return_exceptions: Literal[False] = False,
        **options: Unpack[MapOptions],
    ) -> Generator[ScriptResult, None, None]: ...
    @overload
    def map(
        self,
        script: str,
        arguments: Iterable[A | tuple[A, ...]],
        *,
        return_exceptions: bool,
        **options: Unpack[MapOptions],
    ) -> Generator[ScriptResult | Exception, None, None]: ...
    def map(
        self,
        script: str,
        arguments: Iterable[A | tuple[A, ...]],
        *,
        return_exceptions: bool = False,
        **options: Unpack[MapOptions],
    ) -> Generator[ScriptResult | Exception, None, None]:
        """Run the script for each argument, or tuple of arguments, as `BatchPool.map` does."""
        parser, script = _parser_for(options), _checked(script)
        commands = commands_for(
            arguments, lambda one: self._command(script, one if isinstance(one, tuple) else [one])
        )
        return self.pool.map(
            commands, parser=parser, return_exceptions=return_exceptions, **options
        )

    @abc.abstractmethod
    def _command(self, script: str, args: Sequence[A]) -> bytes: ...


def _checked(script: object) -> str:
    if not isinstance(script, str):
        raise TypeError(f"script must be the script's text, not {type(script).__name__}")
    return script


def _parser_for(options: Any) -> partial[ScriptResult]:
    """Takes `check` over from the pool, whose error would not give the status."""
    check, options["check"] = options.get("check", True), False
    return partial(_result, check)


def _result(check: bool, reply: Reply) -> ScriptResult:
    result = ScriptResult(reply)
    if check and result.status:
        error = ScriptError(f"the script exited with status {result.status}", reply)
        error.exit_status = result.status
        raise error
    return result
