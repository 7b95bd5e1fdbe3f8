"""Run a Python function in warm processes that can crash, hang and be timed out."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Generator, Iterable, Sequence
from typing import Any

from typing_extensions import Unpack

from batchpool import (
    BatchPool,
    BatchPoolError,
    MapOptions,
    PoolOptions,
    Program,
    Reply,
    TaskFuture,
    TaskOptions,
)
from batchpool.tools._client import Client, commands_for
from batchpool.tools._python_worker import PATH_VARIABLE, RETIREMENT_REQUEST, encode, retire, serve

__all__ = ["PythonWorker", "RemoteError", "python_program", "retire", "serve"]

_WORKER_SCRIPT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_python_worker.py")
_LOADING_TIME = 300.0  # Importing the module may load a model.


class RemoteError(BatchPoolError):
    """The function raised an exception. The message ends with the worker's traceback.

    Attributes:
        type: The exception's class, such as `"ValueError"` or `"json.decoder.JSONDecodeError"`.
        message: The exception's text.
        traceback: The traceback, formatted.
    """

    type = message = traceback = ""


def python_program(
    function: str | Sequence[str],
    *,
    python: str | os.PathLike[str] | None = None,
    pipeline_depth: int = 1,
) -> Program:
    """A `Program` whose commands are a function's argument, and whose replies its result, as JSON.

    Args:
        function: `"module:function"`, or the argv of a script of yours that calls `serve`.
        python: Another interpreter. It finds modules on its own path and in the current
            directory, whereas by default the worker finds whatever this process does.
        pipeline_depth: Above 1, calls are written ahead: faster, for short and even ones.
    """
    if isinstance(function, (list, tuple)):
        argv = list(function)
    else:
        argv = [os.fspath(python or _own_interpreter()), _WORKER_SCRIPT, _check_target(function)]

    def environment(slot: int) -> dict[str, str]:
        path = [""] if python else [entry for entry in sys.path if isinstance(entry, str)]
        return {**os.environ, PATH_VARIABLE: json.dumps(path)}

    return Program(
        argv,
        env=environment,
        version_command="",
        command_template="{{id}} {{command}}",
        pass_pattern=r'\{"id":{{id}},"ok":true\}',
        fail_pattern=r'\{"id":{{id}},"ok":false\}',
        is_retirement_request=lambda line, stream: (
            line == RETIREMENT_REQUEST and stream == "stdout"
        ),
        stderr="log",  # Libraries print from threads of their own, at any time.
        pipeline_depth=pipeline_depth,
    )


class PythonWorker(Client):
    """Calls a function of one argument in a pool of processes. Both ways, values travel as JSON.

    It takes the arguments of `python_program` and the options of `BatchPool`. `spawn_timeout` is
    300 by default, since importing the module may load a model.
    """

    def __init__(
        self,
        function: str | Sequence[str],
        *,
        python: str | os.PathLike[str] | None = None,
        pipeline_depth: int = 1,
        **options: Unpack[PoolOptions],
    ) -> None:
        options.setdefault("spawn_timeout", _LOADING_TIME)
        program = python_program(function, python=python, pipeline_depth=pipeline_depth)
        super().__init__(BatchPool(program, **options))

    def call(self, argument: Any, **options: Unpack[TaskOptions]) -> Any:
        """Return `function(argument)`, or raise `RemoteError` if it raises."""
        options["check"] = False
        return self.pool.run(encode(argument), parser=_result, **options)

    def submit(self, argument: Any, **options: Unpack[TaskOptions]) -> TaskFuture[Any]:
        """Like `call`, but return a future at once."""
        options["check"] = False
        return self.pool.submit(encode(argument), parser=_result, **options)

    def map(
        self,
        arguments: Iterable[Any],
        *,
        return_exceptions: bool = False,
        **options: Unpack[MapOptions],
    ) -> Generator[Any, None, None]:
        """Yield the function's result for each argument, as `BatchPool.map` does."""
        options["check"] = False
        commands = commands_for(arguments, encode)
        return self.pool.map(
            commands, parser=_result, return_exceptions=return_exceptions, **options
        )


def _result(reply: Reply) -> Any:
    value = json.loads(reply.stdout)
    if reply.passed:
        return value
    summary = f"{value['type']}: {value['message']}\n\nIn worker {reply.pid}:\n{value['traceback']}"
    error = RemoteError(summary.rstrip(), command=reply.command, pid=reply.pid)
    error.type, error.message, error.traceback = value["type"], value["message"], value["traceback"]
    raise error


def _check_target(target: object) -> str:
    if not isinstance(target, str) or not re.fullmatch(r"[\w.]+:[\w.]+", target):
        raise ValueError(f'function must be a string like "package.module:name", not {target!r}')
    if target.startswith("__main__:"):
        raise ValueError("a worker cannot import __main__: give the name of the function's module")
    return target


def _own_interpreter() -> str:
    # In a server that embeds Python, such as uWSGI, `sys.executable` is the server itself.
    if os.path.basename(sys.executable or "").lower().startswith(("python", "pypy")):
        return sys.executable
    return os.path.join(sys.exec_prefix, "bin", "python3")
