"""Errors that say what happened to a worker."""

from __future__ import annotations

import copy
import errno
import signal
from typing import TypeVar

from batchpool.errors import BatchPoolError, WorkerDiedError, WorkerStartError
from batchpool.pool._worker import Worker
from batchpool.process._child import Departure

E = TypeVar("E", bound=BatchPoolError)

_EXHAUSTED = {
    errno.EMFILE: "this process is out of file descriptors (raise `ulimit -n`)",
    errno.ENFILE: "the system is out of file descriptors",
    errno.EAGAIN: "no more processes can be started (raise `ulimit -u` or the container's limit)",
}


def status_and_signal(returncode: int | None) -> tuple[int | None, int | None]:
    return (None, -returncode) if returncode and returncode < 0 else (returncode, None)


def describe_exit(returncode: int | None) -> str:
    status, number = status_and_signal(returncode)
    if number is None:
        return f"exited with status {status}"
    name = next((each.name for each in signal.Signals if each == number), f"signal {number}")
    return f"was killed by {name}"


def witnessed(error: E, worker: Worker, returncode: int | None = None) -> E:
    """Fill in the worker's pid, its unanswered output, and how it ended."""
    error.pid = worker.child.pid
    error.exit_status, error.signal = status_and_signal(returncode)
    worker.child.conversation.attach_evidence(error)
    return error


def death(worker: Worker, departure: Departure, unread: bool) -> WorkerDiedError:
    """The error for a task that a worker left unanswered."""
    ending = describe_exit(departure.returncode)
    if worker.end_reason != "died":
        ending = f"was ended ({worker.end_reason})"
    when = "without reading the command, like those before it" if unread else "before it answered"
    return witnessed(WorkerDiedError(f"the worker {ending} {when}"), worker, departure.returncode)


def duplicate(error: E) -> E:
    """A copy for one of several waiters: raising an exception writes its traceback into it."""
    twin = copy.copy(error)
    twin.__cause__ = error.__cause__
    return twin


def start_error(worker: Worker, problem: str) -> WorkerStartError:
    argv = list(worker.child.argv)
    error = WorkerStartError(f"could not start {argv or 'a worker'}: {problem}")
    error.argv = argv
    return error


def greeting_name(worker: Worker) -> str:
    return "a setup command" if worker.version else "its version command"


def failed_start(worker: Worker, departure: Departure, hint: str | None) -> WorkerStartError:
    """The error for a worker that went before it had taken a task."""
    ending = describe_exit(departure.returncode)
    if departure.failure:
        problem = _describe_failure(departure.failure, worker, hint)
    elif worker.end_reason != "died":
        problem = f"it keeps being ended ({worker.end_reason}) before it can take a task"
    elif worker.in_flight and not worker.serving:
        problem = f"it {ending} before it passed {greeting_name(worker)}"
    else:
        problem = f"it {ending} before it could take a task"
    error = witnessed(start_error(worker, problem), worker, departure.returncode)
    error.__cause__ = departure.failure
    return error


def _describe_failure(failure: BaseException, worker: Worker, hint: str | None) -> str:
    if isinstance(failure, RuntimeError) and "thread" in str(failure):
        return f"no more threads can be started ({failure})"
    if isinstance(failure, OSError) and failure.errno in _EXHAUSTED:
        return _EXHAUSTED[failure.errno]
    if isinstance(failure, FileNotFoundError) and failure.filename in worker.child.argv[:1]:
        missing = "the program was not found (or the interpreter on its #! line was not)"
        if " " in failure.filename:
            hint = hint or "each argument must be an item of its own in argv"
        return f"{missing}; {hint}" if hint else missing
    return f"{type(failure).__name__}: {failure}"
