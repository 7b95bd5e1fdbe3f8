"""A pool's threads and state in one process, and the callers' side of the dispatcher's inbox."""

from __future__ import annotations

import logging
import math
import os
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from batchpool.errors import BatchPoolError, PoolClosedError, PoolFullError, WorkerStartError
from batchpool.pool._callbacks import Lane, Runner
from batchpool.pool._dispatcher import Dispatcher
from batchpool.pool._ledger import Ledger, Listeners
from batchpool.pool._settings import Settings
from batchpool.pool._stats import Counters, PoolStats
from batchpool.pool._task import OutputRelay, Task
from batchpool.process import _system
from batchpool.process._threads import on_vital_thread, start_thread
from batchpool.protocol._program import Program
from batchpool.protocol._reply import Reply

logger = logging.getLogger("batchpool")

T = TypeVar("T")


class Engine:
    """What a pool's threads hold, in place of the pool, so that a forgotten pool can be collected.

    Its methods are for callers' threads. They post a message and take no lock that the dispatcher
    needs, so an exception from a signal handler can land anywhere in them.

    Attributes:
        finished: The dispatcher has returned, after a shutdown or a crash.
        capacity: How many tasks can be with workers at once.
    """

    def __init__(self, program: Program, settings: Settings, listeners: Listeners) -> None:
        self.pid = os.getpid()
        self.runner = Runner()
        self.closing = False
        self.finished = False
        self.capacity = settings.max_workers * program.pipeline_depth
        self._program = program
        self._max_queued = settings.max_queued
        self._admission = threading.RLock()
        self._ledger = Ledger(listeners, self.runner, Counters())
        self._unsettled = self._ledger.unsettled
        self._dispatcher = Dispatcher(program, settings, self._ledger)
        self._put = self._dispatcher.inbox.post
        self._enqueue = self._dispatcher.enqueue
        self._farewell = threading.RLock()
        self._done = threading.Event()
        self._thread: threading.Thread | None = None
        self._crash: BaseException | None = None

    @property
    def crashed(self) -> bool:
        return self._crash is not None

    def launch(self) -> None:
        try:
            self.runner.start()
            self._thread = start_thread("dispatcher", self._dispatch)
        except BaseException as error:
            self.shutdown()
            self.runner.close()
            self._done.set()
            if isinstance(error, RuntimeError):
                raise WorkerStartError(f"no more threads can be started ({error})") from error
            raise

    def submit(self, task: Task) -> None:
        if on_output := task.call.on_output:
            task.relay = OutputRelay(on_output, Lane(self.runner), self._program.encoding)
        if self._max_queued is None:
            self._unsettled.add(task)
        else:
            self._admit(task, self._max_queued)
        self._put(self._enqueue, task)
        if self.finished:
            self._answer_the_late()

    def cancel(self, *tasks: Task) -> None:
        """Withdraw those of the tasks that have not reached a worker."""
        self._post(self._dispatcher.cancel, *tasks)
        # Their places are free at once, for a caller who cancels one task to submit another.
        self._unsettled.difference_update(task for task in tasks if task.waited is None)

    def abort(self, task: Task) -> None:
        self._post(self._dispatcher.abort, task)

    def reset_timeout(self, task: Task) -> None:
        self._post(self._dispatcher.reset_timeout, task)

    def parser_raised(self, reply: Reply) -> None:
        if reply.passed:  # A fail token has been counted already.
            self._post(self._dispatcher.parser_raised, reply.pid)

    def start_worker(self) -> None:
        answer: queue.SimpleQueue[BatchPoolError | None] = queue.SimpleQueue()
        self._post(self._dispatcher.start, answer.put)
        if error := _system.interruptible_get(answer):
            raise error

    def resize(self, max_workers: int) -> None:
        self.capacity = max_workers * self._program.pipeline_depth
        self._post(self._dispatcher.resize, max_workers)

    def recycle(self) -> None:
        self._post(self._dispatcher.recycle)

    def stats(self) -> PoolStats:
        return self._ask(self._dispatcher.stats)

    def pids(self) -> list[int]:
        return self._ask(self._dispatcher.pids)

    def shutdown(
        self, *, cancel_waiting: bool = False, deadline: float | None = None, exiting: bool = False
    ) -> None:
        """Ask for a shutdown. This only posts, so it is safe in a finalizer."""
        self.closing = True
        self._ledger.exiting |= exiting
        abort_at = math.inf if deadline is None else deadline
        self._post(self._dispatcher.shutdown, cancel_waiting, abort_at)

    def wait(self, deadline: float | None = None) -> None:
        """Wait for every child to be reaped and, until the deadline, for users' callbacks."""
        if on_vital_thread():
            return  # The shutdown needs this very thread.
        try:
            self._done.wait()
        except KeyboardInterrupt:
            self.shutdown(cancel_waiting=True, deadline=time.monotonic())
            self._done.wait()
            raise
        if self._thread:
            self._thread.join()
        self.runner.join(deadline)

    def _admit(self, task: Task, max_queued: int) -> None:
        with self._admission:
            if len(self._unsettled) < self.capacity + max_queued:
                self._unsettled.add(task)
                return
            self._ledger.counters.tasks["rejected"] += 1
        raise PoolFullError(
            f"every worker is busy and max_queued ({max_queued}) tasks are waiting",
            command=task.command,
        )

    def _post(self, handler: Callable[..., object], *args: Any) -> None:
        if self.pid == os.getpid():
            self._put(handler, *args)
            if self.finished:
                self._answer_the_late()

    def _ask(self, question: Callable[[], T]) -> T:
        if threading.current_thread() is self._thread:  # From a finalizer.
            return question()
        answer: queue.SimpleQueue[T] = queue.SimpleQueue()
        self._post(self._dispatcher.ask, lambda: answer.put(question()))
        return _system.interruptible_get(answer)

    def _dispatch(self) -> None:
        try:
            self._dispatcher.run()
        except BaseException as crash:
            self._crash = crash
            self._dispatcher.abandon()
        finally:
            self.finished = True
            self._answer_the_late()
            self.runner.close()
            self._done.set()
        if self._crash:
            logger.error("the pool's dispatcher failed", exc_info=self._crash)

    def _answer_the_late(self) -> None:
        """With the dispatcher gone, whoever posts a message handles it. No task can run now."""
        with self._farewell:
            for task in list(self._unsettled):
                error: BatchPoolError = PoolClosedError("the pool has been shut down")
                if self._crash:
                    error = BatchPoolError(f"the pool's dispatcher failed: {self._crash!r}")
                    error.__cause__ = self._crash
                self._ledger.fail(task, error)
            self._dispatcher.drain()
