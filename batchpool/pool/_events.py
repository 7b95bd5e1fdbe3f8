"""What `BatchPool.on` can listen for."""

from __future__ import annotations

from dataclasses import dataclass, field

from batchpool.errors import BatchPoolError, WorkerStartError
from batchpool.protocol._conversation import EndReason
from batchpool.protocol._exchange import Stream
from batchpool.protocol._reply import Reply


@dataclass(frozen=True)
class Event:
    """The base of all events. Listen for it to get every one."""


@dataclass(frozen=True)
class WorkerStarted(Event):
    """A worker passed its version and setup commands. `version` is its reply to the first."""

    pid: int
    slot: int
    version: Reply


@dataclass(frozen=True)
class WorkerEnded(Event):
    """A worker has gone and been reaped. It either has an `exit_status` or died of a `signal`."""

    pid: int
    slot: int
    reason: EndReason
    exit_status: int | None
    signal: int | None
    tasks: int


@dataclass(frozen=True)
class WorkerStartFailed(Event):
    """A worker could not be started."""

    slot: int
    error: WorkerStartError


@dataclass(frozen=True)
class HealthCheckFailed(Event):
    """A worker did not pass its health check, and will be replaced."""

    pid: int
    error: BatchPoolError


@dataclass(frozen=True)
class StrayOutput(Event):
    """A worker wrote something that no task owns, and will be replaced."""

    pid: int
    stream: Stream
    data: bytes


@dataclass(frozen=True)
class TaskDone(Event):
    """A task passed. `waited` is its time in the queue; its parser has yet to run."""

    reply: Reply
    waited: float


@dataclass(frozen=True)
class TaskFailed(Event):
    """A task got the fail token, with or without `check`, or got no reply at all."""

    command: str | bytes = field(repr=False)
    error: BatchPoolError
