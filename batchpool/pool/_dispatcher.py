"""The dispatcher: the only code that changes a pool's state.

Other threads post messages, each a method of this class with its arguments. After each batch of
them it assigns tasks, starts workers and meets deadlines; then it sleeps until the next message or
deadline. It never blocks on a pipe or a process, and never runs users' code.
"""

from __future__ import annotations

import logging
import math
import os
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial

from batchpool._mailbox import Mailbox
from batchpool.errors import (
    BatchPoolError,
    PoolClosedError,
    QueueTimeoutError,
    WorkerStartError,
)
from batchpool.pool import _evidence
from batchpool.pool._ledger import Ledger, logger
from batchpool.pool._roster import Roster
from batchpool.pool._settings import Settings
from batchpool.pool._stats import PoolStats
from batchpool.pool._supervisor import Supervisor
from batchpool.pool._task import Task
from batchpool.pool._task_queue import TaskQueue
from batchpool.pool._worker import BUSY, Worker
from batchpool.process._child import Child, Limits
from batchpool.process._guard import Guard
from batchpool.process._threads import park_if_forked
from batchpool.protocol._program import Program

StartWaiter = Callable[[BatchPoolError | None], None]


class Dispatcher:
    """Matches waiting tasks to workers, and keeps the right number of workers."""

    def __init__(self, program: Program, settings: Settings, ledger: Ledger) -> None:
        self.inbox = Mailbox()
        self._owner = os.getpid()
        self._program = program
        self._settings = settings
        self._ledger = ledger
        self._max_workers = settings.max_workers
        self._queue = TaskQueue()
        self._roster = Roster()
        self._supervisor = Supervisor(
            program, settings, self._roster, self._queue, ledger, self._on_start
        )
        self._guard = Guard(program.stop_signal)
        self._ids = program._dialect.ids()
        self._start_waiters: list[StartWaiter] = []
        self._questions: list[Callable[[], None]] = []
        self._closing = False
        self._abort_at = math.inf

    def run(self) -> None:
        """Serve until the pool is shut down and every child is reaped."""
        supervisor = self._supervisor
        wake_at = math.inf
        while not self._closing or self._queue.waiting or self._roster.workers:
            self.inbox.wait(wake_at)
            park_if_forked(self._owner)
            supervisor.now = time.monotonic()
            self.inbox.deliver()
            wake_at = self._reconcile(supervisor.now)
            if self._questions:
                self._answer_questions()

    def drain(self) -> None:
        """Answer callers after `run` has returned. Workers' reports mean nothing any more."""
        while self.inbox.messages:
            handler, args = self.inbox.messages.popleft()
            if handler not in (self._supervisor.hear, self._supervisor.bury):
                handler(*args)
        self._answer_questions()

    def _answer_questions(self) -> None:
        while self._questions:
            self._questions.pop()()

    # Messages

    def enqueue(self, task: Task) -> None:
        if self._closing:
            self._ledger.fail(task, PoolClosedError("the pool has been shut down"))
        elif task.outcome is None:
            task.submitted_at = self._supervisor.now
            self._queue.add(task)

    def cancel(self, *tasks: Task) -> None:
        for task in tasks:
            if task.waited is None:
                self._queue.remove(task)
                self._ledger.fail(task, CancelledError())

    def abort(self, task: Task) -> None:
        self.cancel(task)
        self._queue.remove(task)
        self._supervisor.abort(task, "the task was aborted")

    def reset_timeout(self, task: Task) -> None:
        worker = task.worker
        if worker and worker.state is BUSY and worker.in_flight[0].task is task:
            worker.reset_timeout(self._supervisor.now)

    def parser_raised(self, pid: int) -> None:
        for worker in self._roster.staying():
            if worker.child.pid == pid:
                worker.note_failure()
                self._supervisor.review(worker)

    def start(self, waiter: StartWaiter) -> None:
        if self._closing:
            waiter(PoolClosedError("the pool has been shut down"))
        elif any(worker.serving for worker in self._roster.staying()):
            waiter(None)
        else:
            self._start_waiters.append(waiter)

    def resize(self, max_workers: int) -> None:
        self._max_workers = max_workers
        if not self._closing:
            self._supervisor.min_workers = min(self._settings.min_workers, max_workers)
        for worker in self._roster.staying():
            if worker.slot >= max_workers:
                self._supervisor.retire(worker, "resized")

    def recycle(self) -> None:
        for worker in self._roster.staying():
            self._supervisor.retire(worker, "recycled")

    def shutdown(self, cancel_waiting: bool, abort_at: float) -> None:
        self._closing = True
        self._abort_at = min(self._abort_at, abort_at)
        self._supervisor.min_workers = 0
        self._answer_start_waiters(PoolClosedError("the pool has been shut down"))
        if cancel_waiting:
            self._supervisor.requeue = False
            self._cancel_waiting()

    def abandon(self) -> None:
        """After a crash: start nothing more, and end every worker, trusting as little as can be."""
        self._closing = True
        self._queue.take(len(self._queue.waiting))
        self._answer_start_waiters(BatchPoolError("the pool's dispatcher failed"))
        for worker in self._roster.workers.values():
            worker.end("shutdown")
        while self._roster.workers:
            self._roster.workers.popitem()[1].child.release()

    def ask(self, question: Callable[[], None]) -> None:
        """Call `question` after this batch, when no task is waiting for a worker that is free."""
        self._questions.append(question)

    def stats(self) -> PoolStats:
        return self._ledger.counters.snapshot(
            closed=self._closing,
            max_workers=self._max_workers,
            queued=len(self._queue.waiting),
            workers=self._roster.workers.values(),
            start_failures=self._supervisor.backoff.setbacks,
        )

    def pids(self) -> list[int]:
        return [w.child.pid for w in self._roster.workers.values() if w.child.pid is not None]

    # After each batch

    def _reconcile(self, now: float) -> float:
        """Act on the state as it now is, and return when to wake if no message comes."""
        supervisor, roster, waiting = self._supervisor, self._roster, self._queue.waiting
        if now >= self._abort_at:
            self._abort_at = math.inf
            supervisor.requeue = False
            self._cancel_waiting()
            supervisor.abort_all()
        while True:
            vacancy = len(roster.workers) < self._max_workers
            spawn_at = self._start_workers(now) if vacancy else math.inf
            if not (waiting and (roster.idle or roster.open) and self._assign(now)):
                break
        if now >= supervisor.next_deadline:
            supervisor.meet_deadlines()
        expires_at = self._queue.next_deadline()
        if now >= expires_at:
            for task in self._queue.take_expired(now):
                limit = task.call.queue_timeout
                self._ledger.fail(task, QueueTimeoutError(f"no worker was free within {limit} s"))
            expires_at = self._queue.next_deadline()
        if self._closing and not waiting:
            supervisor.end_unneeded()
        return min(supervisor.next_deadline, expires_at, spawn_at, self._abort_at)

    def _assign(self, now: float) -> bool:
        """Write waiting tasks to workers. True if some may still be waiting needlessly."""
        again = False
        for worker, count in self._roster.shares(len(self._queue.waiting)):
            if worker.hesitates():
                self._supervisor.review(worker)
                again = True
                continue
            taken = self._queue.take(count)
            tasks = [task for task in taken if task.waited is not None or self._begin(task, now)]
            again = again or len(tasks) < len(taken)
            if tasks:
                if not worker.wear.tasks:
                    self._supervisor.backoff.served()
                worker.assign(tasks, now)
                if logger.isEnabledFor(logging.DEBUG):
                    for task in tasks:
                        self._ledger.log(
                            logging.DEBUG, "worker %s: %r", worker.child.pid, task.data
                        )
            self._supervisor.refile(worker)
        return again

    def _begin(self, task: Task, now: float) -> bool:
        """Take a task past the point where it can be cancelled, unless it just was."""
        task.waited = now - task.submitted_at
        if task.future and not task.future.set_running_or_notify_cancel():
            self._ledger.fail(task, CancelledError())
            return False
        self._ledger.counters.wait_time.add(task.waited)
        return True

    def _start_workers(self, now: float) -> float:
        """Start the workers that are wanted, and return when the backoff allows any others."""
        roster, supervisor = self._roster, self._supervisor
        demand = len(self._queue.waiting) or min(len(self._start_waiters), 1)
        wanted = demand - len(roster.idle) - len(roster.starting)
        if supervisor.min_workers:
            wanted = max(wanted, supervisor.min_workers - len(roster.workers))
        if wanted <= 0:
            return math.inf
        wanted = min(wanted, self._max_workers - len(roster.workers))
        allowed = supervisor.backoff.allowance(wanted, len(roster.starting), now)
        for _ in range(allowed):
            self._spawn(now)
        not_before = supervisor.backoff.not_before
        return not_before if not allowed and not_before > now else math.inf

    def _spawn(self, now: float) -> None:
        settings, supervisor, post = self._settings, self._supervisor, self.inbox.post
        slot = self._roster.free_slot(self._max_workers)
        limits = Limits(
            settings.end_grace,
            settings.stream_flush,
            settings.max_output_bytes,
            settings.max_worker_memory,
        )
        child = Child(self._program, slot, limits, self._guard)
        worker = Worker(self._program, settings, slot, child, self._ids, now)
        self._roster.add(worker)
        supervisor.refile(worker)
        child.start(
            worker.in_flight[0],
            partial(post, supervisor.hear, worker),
            partial(post, supervisor.bury, worker),
        )

    def _on_start(self, worker: Worker, error: WorkerStartError | None) -> None:
        """A worker is ready, or failed to start. Tasks fail only if no other can serve them."""
        awaited = self._queue.waiting or self._start_waiters
        if error is None:
            self._answer_start_waiters(None)
        elif self._roster.staying() or worker.written_off or not awaited:
            self._ledger.log(logging.WARNING, "%s", error)
        else:
            # Whoever sees this error may mend its cause and try again, and is owed a fresh start.
            for going in self._roster.workers.values():
                going.written_off = True
            self._answer_start_waiters(error)
            for task in self._queue.take(len(self._queue.waiting)):
                self._ledger.fail(task, _evidence.duplicate(error))

    def _answer_start_waiters(self, error: BatchPoolError | None) -> None:
        while self._start_waiters:
            self._start_waiters.pop()(_evidence.duplicate(error) if error else None)

    def _cancel_waiting(self) -> None:
        for task in self._queue.take(len(self._queue.waiting)):
            cancellable = task.future and task.waited is None
            closed = PoolClosedError("the pool was shut down before the task could run")
            self._ledger.fail(task, CancelledError() if cancellable else closed)
