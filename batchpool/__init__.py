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
from batchpool.pool.call import MapOptions, TaskOptions
from batchpool.pool.events import (
    Event,
    HealthCheckFailed,
    StrayOutput,
    TaskDone,
    TaskFailed,
    WorkerEnded,
    WorkerStarted,
    WorkerStartFailed,
)
from batchpool.pool.future import TaskFuture
from batchpool.pool.pool import BatchPool
from batchpool.pool.settings import PoolOptions
from batchpool.pool.stats import PoolStats
from batchpool.protocol.framing import Frame
from batchpool.protocol.program import Program
from batchpool.protocol.reply import Reply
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
