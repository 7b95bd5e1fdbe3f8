"""The options of one `run`, `submit` or `map`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from typing_extensions import TypedDict

from batchpool._options import check_count, check_function, check_names, check_seconds
from batchpool.pool._settings import Settings
from batchpool.protocol._exchange import Stream
from batchpool.protocol._reply import Reply


class _SharedOptions(TypedDict, total=False):
    check: bool
    queue_timeout: float | None
    retries: int
    on_output: Callable[[str, Stream], object] | None


class TaskOptions(_SharedOptions, total=False):
    """The keyword options of `run` and `submit`. A limit that is left out is the pool's.

    Attributes:
        check: Raise `CommandFailedError` for the fail token, rather than return the reply (True).
        timeout: Seconds that the task may run. Time in the queue does not count.
        queue_timeout: Seconds that it may wait for a worker.
        retries: How many more times to run it after a timeout or a worker's death (0).
        on_output: Called with each piece of text, and its stream's name, as it arrives.
    """

    timeout: float | None


class MapOptions(_SharedOptions, total=False):
    """The keyword options of `map`: those of `TaskOptions`, with these in place of `timeout`.

    Attributes:
        task_timeout: Seconds that each task may run.
        ordered: Yield results in the order of the input, rather than as they come (True).
    """

    task_timeout: float | None
    ordered: bool


class Call(NamedTuple):
    """A task's options, checked and with their defaults."""

    parser: Callable[[Reply], Any] | None
    check: bool
    timeout: float | None
    queue_timeout: float | None
    retries: int
    on_output: Callable[[str, Stream], object] | None


def checked_call(
    settings: Settings, parser: Callable[[Reply], Any] | None, options: Mapping[str, Any]
) -> Call:
    timeout, queue_timeout = settings.task_timeout, settings.queue_timeout
    check, retries, on_output = True, 0, None
    for name, value in options.items():
        if name == "timeout":
            timeout = check_seconds(name, value, optional=True)
        elif name == "check":
            check = bool(value)
        elif name == "queue_timeout":
            queue_timeout = check_seconds(name, value, optional=True, zero=True)
        elif name == "retries":
            retries = check_count(name, value, minimum=0)
        elif name == "on_output":
            on_output = check_function(name, value, optional=True)
        else:
            check_names("a task", [name], TaskOptions.__annotations__)
    if parser is not None and not callable(parser):
        raise TypeError(f"parser must be a function of the reply, not {parser!r}")
    return Call(parser, check, timeout, queue_timeout, retries, on_output)
