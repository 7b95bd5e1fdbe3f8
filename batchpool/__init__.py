"""Pools of warm batch-mode processes, and job streams to feed them."""

from batchpool.errors import (
    BatchPoolError,
    CommandFailedError,
    OutputLimitError,
    PoolClosedError,
    PoolFullError,
    ProtocolError,
    QueueTimeoutError,
    TaskAbortedError,
    TaskTimeoutError,
    WorkerDiedError,
    WorkerStartError,
)
from batchpool.pool._call import MapOptions, TaskOptions
from batchpool.pool._events import (
    Event,
    HealthCheckFailed,
    StrayOutput,
    TaskDone,
    TaskFailed,
    WorkerEnded,
    WorkerStarted,
    WorkerStartFailed,
)
from batchpool.pool._future import TaskFuture
from batchpool.pool._pool import BatchPool
from batchpool.pool._settings import PoolOptions
from batchpool.pool._stats import PoolStats
from batchpool.protocol._framing import Frame
from batchpool.protocol._program import Program
from batchpool.protocol._reply import Reply
from batchpool.stream import Backoff, Job, JobSource, JobStream, stream_jobs

__all__ = [
    "Backoff",
    "BatchPool",
    "BatchPoolError",
    "CommandFailedError",
    "Event",
    "Frame",
    "HealthCheckFailed",
    "Job",
    "JobSource",
    "JobStream",
    "MapOptions",
    "OutputLimitError",
    "PoolClosedError",
    "PoolFullError",
    "PoolOptions",
    "PoolStats",
    "Program",
    "ProtocolError",
    "QueueTimeoutError",
    "Reply",
    "StrayOutput",
    "TaskAbortedError",
    "TaskDone",
    "TaskFailed",
    "TaskFuture",
    "TaskOptions",
    "TaskTimeoutError",
    "WorkerDiedError",
    "WorkerEnded",
    "WorkerStartError",
    "WorkerStartFailed",
    "WorkerStarted",
    "stream_jobs",
]
