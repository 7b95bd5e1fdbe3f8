"""A pool's options."""

from __future__ import annotations

from dataclasses import dataclass, field

from typing_extensions import TypedDict

from batchpool._options import check_count, check_seconds
from batchpool.process import _system


class PoolOptions(TypedDict, total=False):
    """The keyword options of `BatchPool`, for typing functions that pass them on.

    Durations are seconds, and `None` turns a limit off.

    Attributes:
        max_workers: The most processes at once. By default, the number of usable CPUs.
        min_workers: How many to keep warm once the pool is in use (0).
        task_timeout: For a task, from its turn on a worker (300).
        queue_timeout: For a task's wait in the queue (`None`).
        spawn_timeout: For the version command, each setup command and each health check (15).
        end_grace: Between the steps of ending a worker: asking, signalling, killing (0.5).
        stream_flush: The silence that ends a reply when nothing better shows its end (0.03).
        health_check_interval: Between health checks of each worker; 0 is off too (`None`).
        max_tasks_per_worker: Replace a worker after this many tasks (`None`).
        max_failed_tasks_per_worker: Replace it after this many failures (`None`).
        max_worker_memory: Replace it when it and its descendants hold more bytes (`None`).
        max_worker_age: Replace it at about this age, never in mid-task (3600).
        max_idle: End it after this long without a task (600).
        max_queued: Refuse tasks when this many are waiting for a worker (`None`).
        max_output_bytes: The most that one task may write (256 MiB).
    """

    max_workers: int
    min_workers: int
    task_timeout: float | None
    queue_timeout: float | None
    spawn_timeout: float | None
    end_grace: float
    stream_flush: float
    health_check_interval: float | None
    max_tasks_per_worker: int | None
    max_failed_tasks_per_worker: int | None
    max_worker_memory: int | None
    max_worker_age: float | None
    max_idle: float | None
    max_queued: int | None
    max_output_bytes: int | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`PoolOptions`, checked and with their defaults."""

    max_workers: int = field(default_factory=_system.usable_cpus)
    min_workers: int = 0
    task_timeout: float | None = 300.0
    queue_timeout: float | None = None
    spawn_timeout: float | None = 15.0
    end_grace: float = 0.5
    stream_flush: float = _system.DEFAULT_STREAM_FLUSH
    health_check_interval: float | None = None
    max_tasks_per_worker: int | None = None
    max_failed_tasks_per_worker: int | None = None
    max_worker_memory: int | None = None
    max_worker_age: float | None = 3600.0
    max_idle: float | None = 600.0
    max_queued: int | None = None
    max_output_bytes: int | None = 256 * 1024 * 1024

    def __post_init__(self) -> None:
        check_count("max_workers", self.max_workers)
        if check_count("min_workers", self.min_workers, minimum=0) > self.max_workers:
            raise ValueError(f"min_workers may not exceed max_workers ({self.max_workers})")
        check_count("max_queued", self.max_queued, minimum=0, optional=True)
        for name in (
            "max_tasks_per_worker",
            "max_failed_tasks_per_worker",
            "max_worker_memory",
            "max_output_bytes",
        ):
            check_count(name, getattr(self, name), optional=True)
        for name in ("task_timeout", "spawn_timeout", "max_worker_age", "max_idle"):
            check_seconds(name, getattr(self, name), optional=True)
        for name in ("queue_timeout", "health_check_interval"):
            check_seconds(name, getattr(self, name), optional=True, zero=True)
        for name in ("end_grace", "stream_flush"):
            check_seconds(name, getattr(self, name), zero=True)
