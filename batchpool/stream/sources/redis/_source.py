from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from batchpool._options import check_count, check_seconds
from batchpool.stream import Backoff, Job, JobLostError, JobReader, Report
from batchpool.stream._log import describe, logger
from batchpool.stream.sources._common import (
    BatchingSource,
    check_name,
    from_json,
    milliseconds,
    needs_extra,
    storable,
    to_json,
)

if TYPE_CHECKING:
    from batchpool.stream.sources.redis._group import Entry, Group, Step

# A job may be the very thing that kills its consumers, so lapsed leases must end somewhere. They
# get some slack, since most are no fault of the job.
_SPARE_DELIVERIES = 5
_MAX_RESULT_BYTES = 512 * 2**20  # Redis hangs up on a longer string.
_DEFAULT_RETRY = Backoff(1.0, 300.0)


class RedisSource(BatchingSource):
    """Jobs from a Redis stream, shared among all consumers that name the same group.

    A job is an entry whose `payload` field holds JSON; its other fields are the headers. Making
    a source connects to nothing, and it can be used again after `close`.

    Args:
        url: `redis://`, `rediss://` or `unix://`, as redis-py reads them.
        stream: The key of the stream.
        group: The consumer group. It is created if need be, and starts from the oldest entry.
        lease: Seconds after which the jobs of a silent consumer go to others.
        max_attempts: The attempt at which a failure moves a job to the dead letters.
        retry: The delays between a job's attempts.
        dead_letter_stream: The key for jobs that failed for good: `<stream>:<group>:dead`.
        result_stream: The key for results, as JSON. Without one, results are discarded.
        timeout: Seconds to wait for Redis to connect or answer.
    """

    batch_size = 500

    def __init__(
        self,
        url: str,
        *,
        stream: str,
        group: str,
        lease: float = 60.0,
        max_attempts: int = 3,
        retry: Backoff = _DEFAULT_RETRY,
        dead_letter_stream: str | None = None,
        result_stream: str | None = None,
        timeout: float = 10.0,
    ) -> None:
        with needs_extra("redis"):
            from batchpool.stream.sources.redis import _group
        self._stream = check_name("stream", stream)
        self._group_name = check_name("group", group)
        if dead_letter_stream is None:
            dead_letter_stream = f"{stream}:{group}:dead"
        keys = [stream, check_name("dead_letter_stream", dead_letter_stream)]
        if result_stream is not None:
            keys.append(check_name("result_stream", result_stream))
        if len(set(keys)) < len(keys):
            raise ValueError("stream, dead_letter_stream and result_stream must all differ")
        if not isinstance(retry, Backoff):
            raise TypeError(f"retry must be a Backoff, not {retry!r}")
        check_name("url", url)
        check_seconds("timeout", timeout)
        self.lease = check_seconds("lease", lease)
        self._max_attempts = check_count("max_attempts", max_attempts)
        self._retry = retry
        self._keeps_results = result_stream is not None
        self._connect = partial(_group.Group, url, keys, group, timeout)
        self._group = self._connect()
        self._name = f"batchpool:{milliseconds(lease)}:{socket.gethostname()}-{os.urandom(4).hex()}"
        self._held = _HeldIds(lease)
        self._poll_lock = threading.Lock()
        self._next_claim = 0.0
        self._has_read = False

    def __repr__(self) -> str:
        return f"<RedisSource stream={self._stream!r} group={self._group_name!r}>"

    def enqueue(self, payload: Any, *, headers: Mapping[str, str] | None = None) -> str:
        """Add a job whose payload can be written as JSON, and return its key."""
        headers = headers or {}
        if "payload" in headers:
            raise ValueError("no header may be named 'payload'")
        if not all(isinstance(text, str) for header in headers.items() for text in header):
            raise TypeError("headers must map strings to strings")
        return self._group.add({"payload": to_json("the payload", payload), **headers})

    def trim(self) -> int:
        """Delete the entries older than any group's oldest unfinished job. Return their number."""
        return self._group.trim()

    def open(self) -> JobReader:
        """Create the group if it is missing, recover lost deliveries, and start reading."""
        self._group.disconnect(busy_too=False)  # They may have died silently with the last stream.
        self._group.create()
        self._release_unseen()
        self._next_claim = 0.0
        return _Reader(self, self._connect(is_pinned=True))

    def poll(self, limit: int) -> list[Job]:
        """Take up to `limit` jobs: those due for another attempt first, then new ones."""
        with self._poll_lock:
            return self._fetch(self._group, limit, wait=False)

    def report(self, reports: Sequence[Report]) -> list[Exception | None]:
        """Send all the reports in one request, or two if some are bare acknowledgements."""
        errors: list[Exception | None] = [None] * len(reports)
        acknowledged: list[str] = []
        steps: dict[int, Step] = {}
        for index, report in enumerate(reports):
            if report.action == "complete" and not self._keeps_results:
                acknowledged.append(str(report.job.key))
                continue
            try:
                steps[index] = self._step_for(report)
            except Exception as error:
                errors[index] = error
        if acknowledged:
            self._group.acknowledge(acknowledged)
            self._held.forget(acknowledged)
        if steps:
            answers = self._group.apply(self._consumer, list(steps.values()))
            for (index, step), answer in zip(steps.items(), answers, strict=True):
                errors[index] = answer
                if answer is None and step[0] == "extend":
                    self._held.keep([step[1]])
                elif answer is None:
                    self._held.forget([step[1]])
        return errors

    def is_transient(self, error: BaseException) -> bool:
        """Every error from Redis or the network is; a result that is not JSON is not."""
        return self._group.is_transient(error)

    def close(self) -> None:
        """Hand back deliveries that never arrived, leave the group, and disconnect."""
        try:
            if self._has_read:
                self._has_read = False
                self._release_unseen()
        except Exception as error:
            logger.info("Could not leave the Redis consumer group: %s", describe(error))
        finally:
            self._group.disconnect(busy_too=False)  # Another thread may be in `enqueue`.

    @property
    def _consumer(self) -> str:
        return f"{self._name}-{os.getpid()}"  # A forked child is another consumer.

    def _release_unseen(self) -> None:
        with self._poll_lock:  # The jobs of a poll under way would pass for unseen.
            self._group.release_unseen(self._consumer, self._held.current())

    def _fetch(self, group: Group, limit: int, *, wait: bool) -> list[Job]:
        self._has_read = True
        entries: list[Entry] = []
        if time.monotonic() >= self._next_claim:
            entries = group.claim(self._consumer, limit, milliseconds(self.lease))
            if len(entries) < limit:
                self._next_claim = time.monotonic() + group.READ_WAIT
            self._held.prune()
        if not entries:
            entries = group.read(self._consumer, limit, wait=wait)
        deadline = time.time() + self.lease
        jobs = [self._decode(*entry, deadline) for entry in entries]
        self._held.keep([job.key for job in jobs])
        return jobs

    def _decode(
        self, entry_id: bytes, fields: dict[bytes, bytes], attempt: int, deadline: float
    ) -> Job:
        key = entry_id.decode()
        try:
            if attempt > self._max_attempts + _SPARE_DELIVERIES:
                raise JobLostError(f"delivered {attempt - 1} times, but its consumers vanished")
            if b"payload" not in fields:
                raise ValueError("the entry has no payload field")
            payload = from_json("the payload", fields.pop(b"payload"))
        except (ValueError, JobLostError) as error:
            return Job(key, None, deadline=deadline, attempt=attempt, error=error)
        headers = {
            name.decode(errors="replace"): value.decode(errors="replace")
            for name, value in fields.items()
        }
        return Job(key, payload, headers=headers, deadline=deadline, attempt=attempt)

    def _step_for(self, report: Report) -> Step:
        action, job, value = report
        key, attempt = str(job.key), job.attempt or 1
        if action == "complete":
            result = to_json("the result", value)
            if len(result) > _MAX_RESULT_BYTES:
                raise ValueError(f"the result has {len(result)} bytes, too many for Redis")
            return "complete", key, attempt, result
        if action != "fail":
            return action, key, attempt, ""
        if job.error is not None or attempt >= self._max_attempts:
            return "bury", key, attempt, storable(describe(value))
        # Each delay is a consumer in Redis, so jitter would make one for every job.
        return "retry", key, attempt, milliseconds(self._retry.delay(attempt, jitter=False))


class _Reader(JobReader):
    """Reads on a connection of its own, so that closing it cuts off a blocked read."""

    def __init__(self, source: RedisSource, group: Group) -> None:
        self._source = source
        self._group = group
        self._is_closed = False

    def read(self, limit: int) -> list[Job] | None:
        try:
            return None if self._is_closed else self._source._fetch(self._group, limit, wait=True)
        except Exception:
            if self._is_closed:
                return None
            raise
        finally:
            if self._is_closed:
                self.close()  # redis-py connects again if the close came between two commands.

    def close(self) -> None:
        self._is_closed = True
        self._group.disconnect(busy_too=True)


class _HeldIds:
    """The entries that reached us and are not reported yet, each for as long as its lease."""

    def __init__(self, lease: float) -> None:
        self._lease = lease
        self._lock = threading.Lock()
        self._expiries: dict[Hashable, float] = {}

    def keep(self, ids: Sequence[Hashable]) -> None:
        with self._lock:
            self._expiries.update(dict.fromkeys(ids, time.monotonic() + self._lease))

    def forget(self, ids: Sequence[Hashable]) -> None:
        with self._lock:
            for entry_id in ids:
                self._expiries.pop(entry_id, None)

    def prune(self) -> None:
        now = time.monotonic()
        with self._lock:
            self._expiries = {key: end for key, end in self._expiries.items() if end > now}

    def current(self) -> list[str]:
        with self._lock:
            return [str(entry_id) for entry_id in self._expiries]
