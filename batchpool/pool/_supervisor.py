"""What the dispatcher does about each thing that happens to a worker."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable

from batchpool.errors import (
    BatchPoolError,
    CommandFailedError,
    PoolClosedError,
    TaskAbortedError,
    TaskTimeoutError,
    WorkerStartError,
)
from batchpool.pool import _evidence
from batchpool.pool._events import (
    HealthCheckFailed,
    StrayOutput,
    WorkerEnded,
    WorkerStarted,
    WorkerStartFailed,
)
from batchpool.pool._ledger import Ledger
from batchpool.pool._policy import SpawnBackoff
from batchpool.pool._roster import Roster
from batchpool.pool._settings import Settings
from batchpool.pool._task import Task
from batchpool.pool._task_queue import TaskQueue
from batchpool.pool._worker import BUSY, CHECKING, ENDING, STARTING, Worker
from batchpool.process._child import Departure
from batchpool.process._stdout_reader import Findings
from batchpool.protocol._conversation import EndReason, Notice
from batchpool.protocol._program import Program
from batchpool.protocol._reply import Reply

_MAX_UNREAD = 3
_MAX_USELESS_WORKERS = 5
_GUESSING = (
    "replies from %s are ended by %s s of silence, which is slow and not exact. To make them "
    "exact, put {{id}} in the tokens and give a stderr_end_pattern, or set trust_tokens=True"
)


class Supervisor:
    """Runs on the dispatcher's thread. Turns replies, faults and exits into tasks' outcomes.

    Attributes:
        now: The time of the current batch of messages.
        next_deadline: No worker's deadline is sooner, though it may be that none is so soon.
        requeue: Whether a task that lost its worker may go back to the queue.
    """

    def __init__(
        self,
        program: Program,
        settings: Settings,
        roster: Roster,
        queue: TaskQueue,
        ledger: Ledger,
        on_start: Callable[[Worker, WorkerStartError | None], None],
    ) -> None:
        self._encoding = program.encoding
        self._install_hint = program.install_hint
        self._settings = settings
        self._roster = roster
        self._queue = queue
        self._ledger = ledger
        self._on_start = on_start
        self._told_of_guessing = False
        self.backoff = SpawnBackoff()
        self.min_workers = settings.min_workers
        self.now = 0.0
        self.next_deadline = math.inf
        self.requeue = True

    def hear(self, worker: Worker, findings: Findings) -> None:
        """Deal with a report from a worker's reader."""
        answered, notices = findings
        # A task's own fault comes before its reply; ending the worker comes after.
        for notice in notices:
            self._fail_for(worker, notice)
        now, in_flight = self.now, worker.in_flight
        pid = worker.child.pid or 0
        for exchange in answered:
            if not in_flight:  # Its reader was stuck, and its tasks have been dealt with.
                break
            task: Task | None = in_flight.popleft().task
            reply = Reply(
                exchange.stdout,
                exchange.stderr,
                not exchange.failed,
                exchange.groups,
                pid,
                now - worker.turn_began,
                task.command if task else exchange.command,
                self._encoding,
                exchange.ended_by,
            )
            worker.turn_began = now
            if task is None:
                self._judge_own_reply(worker, reply)
            elif task.outcome is None:
                if exchange.failed:
                    worker.note_failure()
                self._ledger.answer(task, reply)
        if answered and in_flight and worker.state is BUSY:
            worker.begin_turn(now)
        for notice in notices:
            self._end_for(worker, notice)
        guessed = answered and answered[-1].ended_by == "silence" and answered[-1].task
        if guessed and worker.state is not ENDING and not self._told_of_guessing:
            self._told_of_guessing = True
            flush = self._settings.stream_flush
            self._ledger.log(logging.WARNING, _GUESSING, worker.child.argv[0], flush)
        self.review(worker)

    def bury(self, worker: Worker, departure: Departure) -> None:
        """Deal with a worker that has been reaped, or was never spawned."""
        self._end(worker, "died")
        self._roster.remove(worker)
        checking = worker.serving and worker.in_flight and not worker.in_flight[0].task
        if checking and worker.end_reason == "died":
            self._report_unhealthy(worker, _evidence.death(worker, departure, unread=False))
        if worker.was_no_use:
            broken = worker.end_reason == "died" and not worker.serving
            if broken or self.backoff.setbacks + 1 >= _MAX_USELESS_WORKERS:
                error = _evidence.failed_start(worker, departure, self._install_hint)
                worker.end_reason = "start_failed" if broken else worker.end_reason
                self._fail_start(worker, error)
            else:
                self.backoff.setback(self.now, worker.serving)
        self._reassign(worker, departure)

        pid, reason = worker.child.pid, worker.end_reason or "died"
        if pid is not None:
            ledger, tasks = self._ledger, worker.wear.tasks
            status, signal = _evidence.status_and_signal(departure.returncode)
            ledger.counters.worker_ends[reason] += 1
            ledger.emit(WorkerEnded(pid, worker.slot, reason, status, signal, tasks))
            ending = _evidence.describe_exit(departure.returncode)
            ledger.log(logging.INFO, "worker %d %s (%s)", pid, ending, reason)
        if departure.tidy:
            worker.child.release()

    def review(self, worker: Worker) -> None:
        was_serving = worker.serving
        worker.review(self.now)
        self.refile(worker)
        if not was_serving and worker.serving and worker.version:
            self.backoff.started()
            self._roster.failed_at.pop(worker.slot, None)
            self._ledger.emit(WorkerStarted(worker.version.pid, worker.slot, worker.version))
            self._on_start(worker, None)

    def refile(self, worker: Worker) -> None:
        self._roster.refile(worker)
        if worker.deadline < self.next_deadline:
            self.next_deadline = worker.deadline

    def retire(self, worker: Worker, reason: EndReason) -> None:
        if worker.state is STARTING:  # Tasks would wait for it, though it will take none.
            self._end(worker, reason)
        worker.retire(reason)
        self.review(worker)

    def abort(self, task: Task, message: str) -> None:
        """Fail a task now. If it is the one that its worker is running, end the worker."""
        error = TaskAbortedError(message)
        worker = task.worker
        if worker and worker.in_flight and worker.in_flight[0].task is task:
            _evidence.witnessed(error, worker)
            self._end(worker, "aborted")
        self._ledger.fail(task, error)

    def abort_all(self) -> None:
        for worker in self._roster.workers.values():
            if worker.in_flight and (task := worker.in_flight[0].task):
                self.abort(task, "the task was stopped by the pool's shutdown")
            self._end(worker, "shutdown")

    def end_unneeded(self) -> None:
        for worker in self._roster.workers.values():
            if worker.state is not BUSY:
                self._end(worker, "shutdown")

    def meet_deadlines(self) -> None:
        workers = self._roster.workers.values()
        for worker in workers:
            if worker.deadline > self.now:
                continue
            if worker.in_flight:
                self._time_out(worker)
            elif worker.idle_too_long(self.now):
                if len(self._roster.staying()) > self.min_workers:
                    worker.retire("idle")
                worker.stay_warm(self.now)
            self.review(worker)
        self.next_deadline = min((worker.deadline for worker in workers), default=math.inf)

    def _end(self, worker: Worker, reason: EndReason) -> None:
        worker.note_survival(self.now)
        worker.end(reason)
        self._roster.refile(worker)

    def _time_out(self, worker: Worker) -> None:
        exchange = worker.in_flight[0]
        task: Task | None = exchange.task
        seconds = worker.deadline - worker.turn_began if task is None else task.call.timeout or 0
        option = " (spawn_timeout)" if worker.state is STARTING else ""
        explanation = worker.child.conversation.explain_silence()
        if worker.state is STARTING and not explanation:
            explanation = "; check that the tool prints its pass token, and flushes its output"
        problem = f"got no reply within {seconds:g} s{option}{explanation}"
        if task is None:
            subject = _evidence.greeting_name(worker) if worker.state is STARTING else "it"
            error = _evidence.witnessed(TaskTimeoutError(f"{subject} {problem}"), worker)
            self._fail_own_command(worker, error)
            return
        error = _evidence.witnessed(TaskTimeoutError(f"the task {problem}"), worker)
        self._end(worker, "timeout" if task.outcome is None else "aborted")
        if task.retries < task.call.retries:
            # The retry waits until this worker is gone, and takes no reply that a signal prompts.
            exchange.task = None
            worker.timed_out = task, error
        else:
            self._ledger.fail(task, error)

    def _judge_own_reply(self, worker: Worker, reply: Reply) -> None:
        if worker.state is STARTING and not reply.passed:
            problem = f"{_evidence.greeting_name(worker)} failed"
            self._fail_own_command(worker, CommandFailedError(problem, reply))
        elif worker.state is STARTING:
            worker.version = worker.version or reply
        elif not reply.passed or reply.stderr_bytes:
            problem = "it wrote to stderr" if reply.passed else "it got the fail token"
            self._fail_own_command(worker, CommandFailedError(problem, reply))

    def _fail_own_command(self, worker: Worker, cause: BatchPoolError) -> None:
        """A version, setup or health check command has gone wrong."""
        if worker.state is STARTING:
            error = _evidence.start_error(worker, cause.args[0])
            error.pid, error.__cause__ = worker.child.pid, cause.__cause__
            error.stdout_tail, error.stderr_tail = cause.stdout_tail, cause.stderr_tail
            self._end(worker, "start_failed")
            worker.end_reason = "start_failed"
            self._fail_start(worker, error)
        elif worker.state is CHECKING:
            self._end(worker, "unhealthy")
            self._report_unhealthy(worker, cause)

    def _report_unhealthy(self, worker: Worker, cause: BatchPoolError) -> None:
        pid = worker.child.pid or 0
        self._ledger.emit(HealthCheckFailed(pid, cause))
        self._ledger.log(logging.WARNING, "worker %d failed its health check: %s", pid, cause)

    def _fail_start(self, worker: Worker, error: WorkerStartError) -> None:
        self.backoff.setback(self.now, worker.serving)
        self._roster.failed_at[worker.slot] = self.now
        self._ledger.emit(WorkerStartFailed(worker.slot, error))
        self._on_start(worker, error)

    def _fail_for(self, worker: Worker, notice: Notice) -> None:
        error, exchange = notice.error, notice.exchange
        if exchange is None or not isinstance(error, BatchPoolError):
            if error:
                self._ledger.log(logging.ERROR, "ending worker %s: %r", worker.child.pid, error)
            return
        if exchange not in worker.in_flight:  # Its reader was stuck, and has been given up on.
            return
        error.pid = worker.child.pid
        if exchange.task:
            self._ledger.fail(exchange.task, error)
        elif worker.state is STARTING:
            self._fail_own_command(worker, error)

    def _end_for(self, worker: Worker, notice: Notice) -> None:
        if notice.stray and worker.state is not ENDING:
            pid, (stream, data) = worker.child.pid or 0, notice.stray
            self._ledger.emit(StrayOutput(pid, stream, data))
            message = "ending worker %d, which wrote to %s outside any task: %r"
            self._ledger.log(logging.WARNING, message, pid, stream, data[:200])
        if notice.urgent:
            self._end(worker, notice.reason)
        elif worker.state is not ENDING:
            worker.retire(notice.reason)

    def _reassign(self, worker: Worker, departure: Departure) -> None:
        """Requeue the tasks that a dead worker cannot have begun, and fail or retry the others."""
        again: list[Task] = []

        def retry_or_fail(task: Task, error: BatchPoolError) -> None:
            if self.requeue and task.retries < task.call.retries:
                task.retries += 1
                again.append(task)
            else:
                self._ledger.fail(task, error)

        if worker.timed_out:
            retry_or_fail(*worker.timed_out)
        # One that answered others says nothing about this task's chances with a new worker.
        answered_none = worker.wear.tasks == len(worker.in_flight)
        for index, exchange in enumerate(worker.in_flight):
            task: Task | None = exchange.task
            if task is None or task.outcome is not None:
                continue
            unread = exchange.offset >= departure.consumed
            task.unread += unread and answered_none and not index
            not_begun = unread or (departure.begun is not None and index >= departure.begun)
            if not not_begun or task.unread > _MAX_UNREAD:
                retry_or_fail(task, _evidence.death(worker, departure, unread))
            elif self.requeue:
                again.append(task)
            else:
                self._ledger.fail(task, PoolClosedError("the pool was shut down"))
        worker.in_flight.clear()
        for task in again:
            task.worker = None
        self._queue.put_back([task for task in again if task.outcome is None])
