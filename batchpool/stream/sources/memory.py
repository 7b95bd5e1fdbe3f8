"""A source that lives in this process, for development and tests."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from batchpool._options import check_count, check_seconds
from batchpool.stream import Job, JobReader, JobSource

__all__ = ["MemorySource"]


class MemorySource(JobSource):
    """A queue of jobs in memory. It keeps every outcome, and nothing outlives the process.

    Args:
        max_attempts: How often a job may fail before it stays failed. Retries are not delayed.
    """

    batch_size = 1000

    def __init__(self, *, max_attempts: int = 1) -> None:
        self._max_attempts = check_count("max_attempts", max_attempts)
        self._changed = threading.Condition()
        self._keys = itertools.count(1)
        self._waiting: deque[Job] = deque()
        self._unfinished: set[Hashable] = set()
        self._readers: set[_Reader] = set()
        self._completed: dict[Hashable, Any] = {}
        self._failed: dict[Hashable, BaseException] = {}

    @property
    def completed(self) -> dict[Hashable, Any]:
        """The results so far, by job key."""
        with self._changed:
            return dict(self._completed)

    @property
    def failed(self) -> dict[Hashable, BaseException]:
        """The last errors of the jobs that have no attempts left, by job key."""
        with self._changed:
            return dict(self._failed)

    def put(self, payload: Any, *, headers: Mapping[str, str] | None = None) -> int:
        """Add a job, and return its key."""
        with self._changed:
            key = next(self._keys)
            self._unfinished.add(key)
            self._offer(Job(key, payload, headers=dict(headers or {}), attempt=1))
        return key

    def join(self, timeout: float | None = None) -> bool:
        """Wait until every job has completed or failed for good, and return whether all have."""
        check_seconds("timeout", timeout, optional=True, zero=True)
        with self._changed:
            return self._changed.wait_for(lambda: not self._unfinished, timeout)

    def break_stream(self, error: Exception | None = None) -> None:
        """Make the streams that are open now fail with `error`, by default a `ConnectionError`."""
        self._end(error or ConnectionError("the stream was broken on purpose"))

    def end_stream(self) -> None:
        """End the streams that are open now, as a server does when it shuts down cleanly."""
        self._end(None)

    def open(self) -> JobReader:
        """Return a stream of the jobs that are waiting and those that are put later."""
        reader = _Reader(self)
        with self._changed:
            self._readers.add(reader)
        return reader

    def poll(self, limit: int) -> list[Job]:
        """Take up to `limit` waiting jobs."""
        with self._changed:
            return [self._waiting.popleft() for _ in range(min(limit, len(self._waiting)))]

    def complete(self, job: Job, result: Any) -> None:
        """Keep the result in `completed`."""
        with self._changed:
            self._completed[job.key] = result
            self._finish(job)

    def fail(self, job: Job, error: BaseException) -> None:
        """Queue the job again, or after its last attempt keep the error in `failed`."""
        attempt = job.attempt or 1
        with self._changed:
            if attempt < self._max_attempts:
                self._offer(replace(job, attempt=attempt + 1))
            else:
                self._failed[job.key] = error
                self._finish(job)

    def release(self, job: Job) -> None:
        """Queue the job again."""
        with self._changed:
            self._offer(job)

    def _offer(self, job: Job) -> None:
        self._waiting.append(job)
        self._changed.notify_all()

    def _finish(self, job: Job) -> None:
        self._unfinished.discard(job.key)
        if not self._unfinished:
            self._changed.notify_all()

    def _end(self, error: Exception | None) -> None:
        with self._changed:
            for reader in list(self._readers):
                reader.error = error
                reader.close()


class _Reader(JobReader):
    def __init__(self, source: MemorySource) -> None:
        self._source = source
        self.error: Exception | None = None

    def read(self, limit: int) -> list[Job] | None:
        source = self._source
        with source._changed:
            source._changed.wait_for(lambda: source._waiting or self not in source._readers)
            if self.error is not None:
                raise self.error
            return source.poll(limit) if self in source._readers else None

    def close(self) -> None:
        with self._source._changed:
            self._source._readers.discard(self)
            self._source._changed.notify_all()
