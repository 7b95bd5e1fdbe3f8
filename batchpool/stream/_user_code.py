"""Calling handlers and callbacks, and making sense of what they return."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from batchpool.errors import PoolClosedError, PoolFullError
from batchpool.stream._job import Job
from batchpool.stream._source import Report
from batchpool.stream._threads import logger

_DID_NOT_RUN = (CancelledError, PoolClosedError, PoolFullError)


def run_handler(handler: Callable[[Job], object], job: Job, done: Callable[[Report], None]) -> None:
    """Call `done` once with the job's outcome: now, or when the handler's future settles."""

    def on_outcome(result: object, error: BaseException | None) -> None:
        if error is None:
            done(Report("complete", job, result))
        elif _did_not_run(error):
            logger.info("Job %r did not run, and is handed back: %r", job.key, error)
            done(Report("release", job))
        else:
            logger.warning("Job %r failed", job.key, exc_info=error)
            done(Report("fail", job, error))

    if job.error is None:
        _follow(on_outcome, handler, job)
    else:
        on_outcome(None, job.error)


def run_callback(name: str, callback: Callable[..., object] | None, *arguments: object) -> None:
    """Call a callback, and log its failure or that of the future it returns."""

    def on_outcome(result: object, error: BaseException | None) -> None:
        if error is not None:
            logger.error("%s failed", name, exc_info=error)

    if callback is not None:
        _follow(on_outcome, callback, *arguments)


def _did_not_run(error: BaseException) -> bool:
    # The standard executors have no error of their own for being shut down.
    return isinstance(error, _DID_NOT_RUN) or (
        type(error) is RuntimeError and str(error).startswith("cannot schedule new futures after")
    )


def _follow(
    on_outcome: Callable[[object, BaseException | None], None],
    function: Callable[..., object],
    *arguments: Any,
) -> None:
    try:
        result = function(*arguments)
    except BaseException as error:
        on_outcome(None, error)
        return
    if isinstance(result, Future):
        result.add_done_callback(partial(_follow, on_outcome, type(result).result))
    elif hasattr(type(result), "__await__") or type(result) in (GeneratorType, AsyncGeneratorType):
        if isinstance(result, CoroutineType):
            result.close()  # Or Python adds a warning that it was never awaited.
        kind = type(result).__name__
        on_outcome(None, TypeError(f"a {kind} was returned, but batchpool runs no coroutines"))
    else:
        on_outcome(result, None)
