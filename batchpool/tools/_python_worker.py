"""The worker's side of `batchpool.tools.python`.

It is run by its path and needs only the standard library, so any Python from 3.8 on can run it.

A request is a line: an id, a space, and the argument as JSON. A reply is two lines of JSON: the
result or the exception, then the id with the status. A request with no argument asks the version.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any, BinaryIO

RETIREMENT_REQUEST = "#retire"  # Not JSON, so no result can look like it.
PATH_VARIABLE = "BATCHPOOL_PYTHON_PATH"


def _as_path(value: object) -> str:
    if not isinstance(value, os.PathLike):
        raise TypeError(f"a value of type {type(value).__name__} cannot be sent as JSON")
    return os.fsdecode(value)


encode = json.JSONEncoder(separators=(",", ":"), default=_as_path).encode
_retiring = False


def retire() -> None:
    """Call inside a worker to have it replaced after the current task."""
    global _retiring
    _retiring = True


def serve(function: Callable[[Any], object]) -> None:
    """Answer the pool's requests with `function`, until the pool ends this process."""
    _answer(function, *_take_pipes())


def _take_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Move the protocol to descriptors that prints, C libraries and child processes do not use."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return requests, replies


def _answer(function: Callable[[Any], object], requests: BinaryIO, replies: BinaryIO) -> None:
    for line in requests:
        if not line.endswith(b"\n"):
            break  # The host died while writing it.
        task_id, _, argument = line[:-1].decode("utf-8", "surrogateescape").partition(" ")
        try:
            result = function(json.loads(argument)) if argument else sys.version
            reply = f'{encode(result)}\n{{"id":{task_id},"ok":true}}\n'
        except Exception as error:
            reply = f'{encode(_describe(error))}\n{{"id":{task_id},"ok":false}}\n'
        if _retiring:
            reply = f"{RETIREMENT_REQUEST}\n{reply}"
        replies.write(reply.encode())
        replies.flush()


def _describe(error: Exception) -> dict[str, str]:
    kind = type(error)
    own_frames = error.__traceback__ and error.__traceback__.tb_next
    return {
        "traceback": "".join(traceback.format_exception(kind, error, own_frames)),
        "type": f"{kind.__module__}.{kind.__qualname__}".replace("builtins.", "", 1),
        "message": str(error),
    }


def _main(target: str) -> None:
    pipes = _take_pipes()
    # The function's own `import retire` must find this copy, not load a second.
    sys.modules["batchpool.tools._python_worker"] = sys.modules["__main__"]
    here = os.path.dirname(os.path.realpath(__file__))
    own_path = [entry for entry in sys.path if os.path.realpath(entry) != here]
    sys.path[:] = dict.fromkeys(json.loads(os.environ.pop(PATH_VARIABLE)) + own_path)
    module, _, name = target.partition(":")
    function: Any = importlib.import_module(module)
    for attribute in name.split("."):
        function = getattr(function, attribute)
    if not callable(function):
        sys.exit(f"{target} is not a function")
    _answer(function, *pipes)


if __name__ == "__main__":
    _main(sys.argv[1])
