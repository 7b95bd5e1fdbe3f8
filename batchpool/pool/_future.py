"""The future that `submit` returns."""

from __future__ import annotations

import concurrent.futures
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from batchpool.errors import BatchPoolError
from batchpool.pool._callbacks import Lane
from batchpool.pool._condition import LazyCondition
from batchpool.pool._task import Task

if TYPE_CHECKING:
    from batchpool.pool._engine import Engine

T = TypeVar("T")


class TaskFuture(concurrent.futures.Future[T]):
    """A `concurrent.futures.Future` whose task can also be stopped, or given more time."""

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._condition = LazyCondition()  # type: ignore[assignment]
        self._engine = engine
        self._task: Task | None = None
        self._lane: Lane | None = None
        self._settled_by_pool = False

    def cancel(self) -> bool:
        """Cancel the task if it is still waiting for a worker."""
        task = self._task
        if not super().cancel():
            return False
        if task:
            self._engine.cancel(task)
        return True

    def abort(self) -> bool:
        """Cancel the task or, if it is running, end its worker: it raises `TaskAbortedError`.

        Returns False if it was too late. A reply that is already on its way still wins.
        """
        if self.cancel():
            return True
        if task := self._task:
            self._engine.abort(task)
        return task is not None

    def reset_timeout(self) -> None:
        """Start the running task's timeout afresh, because it has made progress."""
        if task := self._task:
            self._engine.reset_timeout(task)

    def result(self, timeout: float | None = None) -> T:
        """Wait for the task, and return its result or raise its error."""
        self._refuse_after_fork()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait for the task, and return its error, if it has one."""
        self._refuse_after_fork()
        return super().exception(timeout)

    def add_done_callback(self, fn: Callable[[concurrent.futures.Future[T]], object]) -> None:
        """Call `fn(future)` once it is done, on a thread where blocking holds up nothing."""
        if self.done():
            super().add_done_callback(fn)
            return
        lane = self._lane = self._lane or Lane(self._engine.runner)

        def call_off_the_dispatcher(future: concurrent.futures.Future[T]) -> None:
            if self._settled_by_pool:
                lane.post(fn, future)
            else:
                fn(future)

        super().add_done_callback(call_off_the_dispatcher)

    def _refuse_after_fork(self) -> None:
        if self._task and self._engine.pid != os.getpid():
            raise BatchPoolError("this task was submitted before a fork: only the parent gets it")

    def _deliver(self, task: Task) -> None:
        self._task = None
        self._settled_by_pool = True
        cancelled = isinstance(task.outcome, concurrent.futures.CancelledError)
        if task.waited is None:  # It never ran, so nothing has told `wait()` of a cancellation yet.
            if cancelled:
                super().cancel()
            cancelled = not self.set_running_or_notify_cancel()
        if cancelled:
            return
        if task.call.parser and not isinstance(task.outcome, BaseException):
            self._engine.runner.post(self._resolve, task)
        else:
            self._resolve(task)

    def _resolve(self, task: Task) -> None:
        try:
            result = task.result(self._engine.parser_raised)
        except BaseException as error:
            self.set_exception(error)
        else:
            self.set_result(result)
