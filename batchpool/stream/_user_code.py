"""Calling handlers and callbacks, and making sense of what they return."""

from __future__ import annotations

import logging
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from batchpool.errors import PoolClosedError, PoolFullError, QueueTimeoutError, WorkerStartError
from batchpool.stream._job import Job
from batchpool.stream._log import describe, logger
from batchpool.stream._source import Report

# These say nothing of the job. If they failed it, one bad host could use up every job's attempts.
_DID_NOT_RUN = (CancelledError, PoolClosedError, PoolFullError, QueueTimeoutError, WorkerStartError)


def run_handler(handler: Callable[[Job], object], job: Job, done: Callable[[Report], None]) -> None:
    """Call `done` once with the job's outcome: now, or when the handler's future settles."""

    def on_outcome(result: object, error: BaseException | None) -> None:
        if error is None:
            done(Report("complete", job, result))
        elif _did_not_run(error):
            level = logging.WARNING if isinstance(error, WorkerStartError) else logging.INFO
            logger.log(
                level, "Job %r did not run, and is handed back: %s", job.key, describe(error)
            )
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


def _result_of(future: Future[object]) -> object:
    if (error := future.exception()) is not None:  # `result` overlooks an error that is falsy.
        raise error
    return future.result()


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
        result.add_done_callback(partial(_follow, on_outcome, _result_of))
    elif hasattr(type(result), "__await__") or type(result) in (GeneratorType, AsyncGeneratorType):
        if isinstance(result, CoroutineType):
            result.close()  # Or Python adds a warning that it was never awaited.
        kind = type(result).__name__
        on_outcome(None, TypeError(f"a {kind} was returned, but batchpool runs no coroutines"))
    else:
        on_outcome(result, None)
