"""The reconnect thread: it opens the stream, watches it, and opens it again when it dies."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from batchpool._mailbox import Alarm
from batchpool.stream._backoff import Backoff
from batchpool.stream._connection import Connection
from batchpool.stream._coordinator import Coordinator
from batchpool.stream._log import describe, logger
from batchpool.stream._source import JobSource
from batchpool.stream._threads import Threads
from batchpool.stream._user_code import run_callback


@dataclass(frozen=True, kw_only=True)
class Recovery:
    """The options of `stream_jobs` that concern the stream's life. No limit is infinity."""

    backoff: Backoff | None
    open_timeout: float
    idle_timeout: float
    max_age: float
    on_error: Callable[[BaseException], object] | None
    on_end: Callable[[], object] | None
    on_reconnect: Callable[[int], object] | None


@dataclass
class _Life:
    """A stream from its opening to its death, across planned renewals."""

    began: float = math.inf
    uptime: float = 0.0
    has_delivered: bool = False
    error: BaseException | None = None


class Reconnector:
    def __init__(
        self, source: JobSource, coordinator: Coordinator, threads: Threads, recovery: Recovery
    ) -> None:
        self._source = source
        self._coordinator = coordinator
        self._threads = threads
        self._recovery = recovery
        self._alarm = Alarm()
        self.state: Literal["connecting", "open", "reconnecting"] = "connecting"
        self.reconnects = 0
        self.renewals = 0

    def wake(self) -> None:
        """Make the thread look up from its sleep. Never blocks."""
        self._alarm.ring()

    def run(self) -> None:
        """Keep a stream open until told to stop. Without backoff, raise what killed the first."""
        backoff = self._recovery.backoff
        attempt = 0
        while not self._is_stopped():
            life = self._follow_until_death()
            if self._is_stopped():
                return
            if backoff is None:
                self._announce_death(life.error)
                if life.error is not None:
                    raise life.error
                return
            self.state = "reconnecting"
            self._announce_death(life.error)
            was_healthy = life.has_delivered or life.uptime >= backoff.max_delay
            attempt = 1 if was_healthy else attempt + 1
            self._sleep(time.monotonic() + backoff.delay(attempt))
            if not self._is_stopped():
                self.reconnects += 1
                run_callback("on_stream_reconnect", self._recovery.on_reconnect, attempt)

    def _announce_death(self, error: BaseException | None) -> None:
        if error is None:
            logger.warning("The source ended the job stream")
            run_callback("on_stream_end", self._recovery.on_end)
        else:
            logger.warning("The job stream failed: %s", describe(error))
            run_callback("on_stream_error", self._recovery.on_error, error)

    def _follow_until_death(self) -> _Life:
        life = _Life()
        while not self._is_stopped():
            try:
                connection = Connection(self._source, self._coordinator, self._threads, self.wake)
                try:
                    is_renewal_due = self._watch(connection, life)
                finally:
                    connection.close()
                    life.has_delivered |= connection.has_delivered
            except BaseException as error:
                life.error = error
                break
            if not is_renewal_due:
                break
            self.renewals += 1
        return life

    def _watch(self, connection: Connection, life: _Life) -> bool:
        """Return True when it is time to renew, and False at a clean end or a stop."""
        timeout = self._recovery.open_timeout
        self._sleep(
            time.monotonic() + timeout,
            until=lambda: connection.has_ended or connection.opened_at is not None,
        )
        if connection.opened_at is not None:
            if self.state == "reconnecting":
                logger.info("The job stream is open again")
            self.state = "open"
            life.began = min(life.began, connection.opened_at)
            self._sleep_while_fresh(connection, connection.opened_at)
            life.uptime = time.monotonic() - life.began
        elif not connection.has_ended:
            raise TimeoutError(f"the source did not open a stream within {timeout} s")
        if connection.error is not None:
            raise connection.error
        return not connection.has_ended and not self._is_stopped()

    def _sleep_while_fresh(self, connection: Connection, opened_at: float) -> None:
        # Hosts that started together should not all renew together.
        too_old_at = opened_at + self._recovery.max_age * random.uniform(0.9, 1.0)
        while not connection.has_ended and not self._is_stopped():
            now = time.monotonic()
            too_idle_at = min(connection.waiting_since, now) + self._recovery.idle_timeout
            deadline = min(too_old_at, too_idle_at)
            if deadline <= now:
                return
            self._alarm.wait(deadline)

    def _sleep(self, deadline: float, until: Callable[[], bool] = lambda: False) -> None:
        while not self._is_stopped() and not until() and time.monotonic() < deadline:
            self._alarm.wait(deadline)

    def _is_stopped(self) -> bool:
        return self._coordinator.is_stop_requested
