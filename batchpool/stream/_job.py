from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Job:
    """One delivery of a unit of work. Its repr leaves out the data, which may hold secrets.

    Attributes:
        key: Names the job at its source. Every delivery of a job has the same key.
        payload: The job's data.
        headers: What the producer attached beside the data.
        deadline: When the lease that came with this delivery ends, as a `time.time()` value.
            The stream extends the lease if the source can; this value stays as it is.
        attempt: Which try this is, from 1, where the source counts them.
        metadata: What else the source knows about the job.
        error: Why the job cannot run, if the source could not decode it. Such a job is failed
            with this error and never reaches the handler.
    """

    key: Hashable
    payload: Any = field(repr=False, hash=False)
    _: KW_ONLY
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    deadline: float | None = None
    attempt: int | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    error: Exception | None = field(default=None, repr=False, hash=False)


def check_jobs(delivered: Iterable[Job]) -> list[Job]:
    """Refuse what a faulty source delivered, so that the fault is its own and not the stream's."""
    jobs = list(delivered)
    for job in jobs:
        if not isinstance(job, Job):
            raise TypeError(f"a source must deliver Job objects, not {type(job).__name__}")
        if job.deadline is not None and not isinstance(job.deadline, (float, int)):
            raise TypeError(f"a job's deadline must be a time.time() value, not {job.deadline!r}")
        hash(job.key)
    return jobs
