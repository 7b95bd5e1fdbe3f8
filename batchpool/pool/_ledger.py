"""Telling the world: settling tasks, counting, events and logging."""

from __future__ import annotations

import logging
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, Literal

from batchpool.errors import (
    BatchPoolError,
    PoolClosedError,
    QueueTimeoutError,
    TaskAbortedError,
    TaskTimeoutError,
)
from batchpool.pool._callbacks import Lane, Runner
from batchpool.pool._events import Event, TaskDone, TaskFailed
from batchpool.pool._stats import Counters
from batchpool.pool._task import Task, command_failed
from batchpool.protocol._reply import Reply

logger = logging.getLogger("batchpool")

_Outcome = Literal["timeout", "queue_timeout", "cancelled", "aborted", "error"]
_OUTCOMES: dict[type, _Outcome] = {
    TaskTimeoutError: "timeout",
    QueueTimeoutError: "queue_timeout",
    CancelledError: "cancelled",
    PoolClosedError: "cancelled",
    TaskAbortedError: "aborted",
}


class Listeners:
    """Who listens for what. A pool keeps these through forks.

    Attributes:
        by_type: For each event class that has any, its subscriptions.
    """

    def __init__(self) -> None:
        self.by_type: dict[type[Event], list[Subscription]] = {}

    def add(self, event_type: type[Event], listener: Callable[[Any], object]) -> Callable[[], None]:
        subscription = Subscription(listener)
        types = Event.__subclasses__() if event_type is Event else [event_type]
        lists = [self.by_type.setdefault(each, []) for each in types]
        for subscriptions in lists:
            subscriptions.append(subscription)

        def unsubscribe() -> None:
            while lists:
                lists.pop().remove(subscription)

        return unsubscribe


class Subscription:
    """One listener. It has a lane of its own: it gets events in order, and holds up no other."""

    def __init__(self, listener: Callable[[Any], object]) -> None:
        self._listener = listener
        self._lanes: dict[Runner, Lane] = {}

    def notify(self, event: Event, runner: Runner) -> None:
        if runner not in self._lanes:  # The first event, or the first since a fork.
            self._lanes = {runner: Lane(runner)}
        self._lanes[runner].post(self._listener, event)


class Ledger:
    """Used by the dispatcher alone, except that callers add their tasks to `unsettled`.

    Attributes:
        exiting: The interpreter is, so nobody may be left to see a task's error.
    """

    def __init__(self, listeners: Listeners, runner: Runner, counters: Counters) -> None:
        self._listeners = listeners.by_type
        self._runner = runner
        self._log_lane = Lane(runner)
        self.counters = counters
        self.unsettled: set[Task] = set()
        self.exiting = False

    def answer(self, task: Task, reply: Reply) -> None:
        counters = self.counters
        counters.run_time.add(reply.duration)
        if reply.stderr_bytes and logger.isEnabledFor(logging.INFO):
            self.log(
                logging.INFO, "worker %d wrote to stderr: %s", reply.pid, reply.stderr.rstrip()
            )
        if reply.passed:
            counters.tasks["passed"] += 1
            if self._listeners.get(TaskDone):
                self.emit(TaskDone(reply, task.waited or 0.0))
        else:
            counters.tasks["failed"] += 1
            if self._listeners.get(TaskFailed):
                self.emit(TaskFailed(task.command, command_failed(reply)))
        self._settle(task, reply)

    def fail(self, task: Task, error: BatchPoolError | CancelledError) -> None:
        """Settle a task that has no reply, unless it is settled already."""
        if task.outcome is not None:
            return
        outcome = _OUTCOMES.get(type(error), "error")
        self.counters.tasks[outcome] += 1
        if isinstance(error, BatchPoolError):
            error.command = task.command
            self.emit(TaskFailed(task.command, error))
            if self.exiting and outcome not in ("cancelled", "aborted"):
                self.log(logging.ERROR, "a task failed at interpreter exit: %s", error)
        self._settle(task, error)

    def emit(self, event: Event) -> None:
        for subscription in tuple(self._listeners.get(type(event), ())):
            subscription.notify(event, self._runner)

    def log(self, level: int, message: str, *args: object) -> None:
        """Log from another thread: a handler is users' code, and may block."""
        if logger.isEnabledFor(level):
            self._log_lane.post(logger.log, level, message, *args)

    def _settle(self, task: Task, outcome: Reply | BaseException) -> None:
        task.outcome = outcome
        task.worker = None
        self.unsettled.discard(task)
        if task.relay:
            task.relay.deliver(task)
        else:
            task.deliver(task)
