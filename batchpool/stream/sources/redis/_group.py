"""A consumer group, spoken to through redis-py. Only this module imports it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from batchpool.stream import JobLostError
from batchpool.stream.sources.redis import _scripts

Entry = tuple[bytes, dict[bytes, bytes], int]  # The id, the fields and the attempt.
Step = tuple[str, str, int, str | int]  # What to do, to which id, at which attempt, with what.


class Group:
    """Commands on connections of its own, which are made when they are needed."""

    #: The longest that a read blocks, in seconds, and so how often to look for jobs to claim.
    READ_WAIT = 0.25

    def __init__(
        self, url: str, keys: Sequence[str], name: str, timeout: float, *, is_pinned: bool = False
    ) -> None:
        """`keys` are the stream, the dead letters and perhaps the results.

        If it `is_pinned`, it keeps to one connection, made now, whose loss is then an error.
        """
        options = {
            **parse_url(url),  # type: ignore[no-untyped-call]
            "protocol": 2,
            "decode_responses": False,
            "socket_connect_timeout": timeout,
            "socket_timeout": timeout + self.READ_WAIT,
            "socket_keepalive": True,
            # Silent retries would hide an outage, and with it the replies that were lost.
            "retry": Retry(NoBackoff(), 0),
        }
        if "path" in options:
            del options["socket_keepalive"]
        self._pool = redis.ConnectionPool(**options)
        try:
            self._pool.connection_class(**self._pool.connection_kwargs)
        except TypeError as error:
            raise ValueError(f"url has an option that redis-py does not know: {error}") from None
        self._client: Any = redis.Redis(
            connection_pool=self._pool, single_connection_client=is_pinned
        )
        self._keys = keys
        self._stream = keys[0]
        self._name = name
        self._claim = self._client.register_script(_scripts.CLAIM)
        self._report = self._client.register_script(_scripts.REPORT)
        self._release_unseen = self._client.register_script(_scripts.RELEASE_UNSEEN)

    @staticmethod
    def is_transient(error: BaseException) -> bool:
        # A server that is full, read-only or wrongly set up is no reason to fail good jobs.
        return isinstance(error, (redis.RedisError, OSError))

    def create(self) -> None:
        """Make sure that the group exists, and that nothing else is in the way of our keys."""
        for key in self._keys:
            kind = self._client.type(key).decode()
            if kind not in ("stream", "none"):
                raise TypeError(f"the Redis key {key!r} must be a stream, but is a {kind}")
        try:
            self._client.xgroup_create(self._stream, self._name, id="0", mkstream=True)
        except redis.ResponseError as error:
            if "BUSYGROUP" not in str(error):
                raise

    def add(self, fields: dict[str, str]) -> str:
        return str(self._client.xadd(self._stream, fields).decode())

    def read(self, consumer: str, limit: int, *, wait: bool) -> list[Entry]:
        block = round(self.READ_WAIT * 1000) if wait else None
        reply = self._client.xreadgroup(self._name, consumer, {self._stream: ">"}, limit, block)
        return [(entry_id, fields, 1) for entry_id, fields in reply[0][1]] if reply else []

    def claim(self, consumer: str, limit: int, lease_milliseconds: int) -> list[Entry]:
        reply = self._claim(self._keys, [self._name, consumer, lease_milliseconds, limit])
        return [
            (entry_id, dict(zip(fields[::2], fields[1::2], strict=True)), attempt)
            for entry_id, fields, attempt in reply
        ]

    def acknowledge(self, ids: Sequence[str]) -> None:
        with self._dropping_stale_connections():
            self._client.xack(self._stream, self._name, *ids)

    def apply(self, consumer: str, steps: Sequence[Step]) -> list[Exception | None]:
        arguments = [self._name, consumer, *(part for step in steps for part in step)]
        with self._dropping_stale_connections():
            return [_error_in(answer) for answer in self._report(self._keys, arguments)]

    def release_unseen(self, consumer: str, known_ids: Sequence[str]) -> None:
        self._release_unseen(self._keys, [self._name, consumer, *known_ids])

    def trim(self) -> int:
        if not self._client.exists(self._stream):
            return 0
        needed = []
        # A job goes from undelivered to pending. Looking in that order, we cannot miss one.
        for group in self._client.xinfo_groups(self._stream):
            milliseconds, sequence = _parse_id(group["last-delivered-id"])
            needed.append((milliseconds, sequence + 1))
            if oldest_pending := self._client.xpending(self._stream, group["name"])["min"]:
                needed.append(_parse_id(oldest_pending))
        oldest = "{}-{}".format(*min(needed, default=(0, 0)))
        return int(self._client.xtrim(self._stream, minid=oldest, approximate=False))

    def disconnect(self, *, busy_too: bool) -> None:
        self._pool.disconnect(inuse_connections=busy_too)

    @contextlib.contextmanager
    def _dropping_stale_connections(self) -> Iterator[None]:
        try:
            yield
        except redis.TimeoutError:
            self.disconnect(busy_too=False)  # They went silent too, and would each cost a timeout.
            raise


def _error_in(answer: int | bytes) -> Exception | None:
    if isinstance(answer, int):
        return None if answer else JobLostError("the job is finished, or has been claimed again")
    message = answer.decode(errors="replace")
    return JobLostError(message) if "NOGROUP" in message else redis.ResponseError(message)


def _parse_id(entry_id: bytes) -> tuple[int, int]:
    milliseconds, sequence = entry_id.split(b"-")
    return int(milliseconds), int(sequence)
