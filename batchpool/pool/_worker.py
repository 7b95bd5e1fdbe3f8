"""One worker's state machine. It has no thread and no clock, and reaches its process by `child`."""

from __future__ import annotations

import enum
import math
from collections import deque
from collections.abc import Iterator

from batchpool.errors import BatchPoolError
from batchpool.pool._policy import Wear, limit
from batchpool.pool._settings import Settings
from batchpool.pool._task import Task
from batchpool.process._child import Child, Stop
from batchpool.protocol._conversation import EndReason
from batchpool.protocol._exchange import Exchange
from batchpool.protocol._program import Program
from batchpool.protocol._reply import Reply


class State(enum.Enum):
    STARTING = "starting"
    IDLE = "idle"
    BUSY = "busy"
    CHECKING = "checking"
    ENDING = "ending"


# Reading a member through its class is slow before Python 3.12, and these are read for every task.
STARTING, IDLE, BUSY, CHECKING, ENDING = State

_ASKED_FOR = ("shutdown", "resized", "recycled", "idle", "max_age", "start_failed")
# A worker that has stood ready for this long did start, even if no task came its way.
_SOUND_AFTER = 1.0


class Worker:
    """starting -> idle <-> busy or checking; and from any of them, ending.

    Attributes:
        in_flight: Commands that are written and not answered, oldest first.
        deadline: When the oldest of them times out or, if idle, when to review it again.
        turn_began: When the oldest of them got to the front.
        end_reason: Once set, it takes nothing new and ends when it has nothing in flight.
        room: How many tasks it can take now, as of the last `review`.
        version: Its reply to the version command.
        serving: It has passed its version and setup commands.
        written_off: It was already going when the waiting tasks were failed for want of a worker.
        timed_out: A task that will be retried once this worker is gone, and its error.
    """

    def __init__(
        self,
        program: Program,
        settings: Settings,
        slot: int,
        child: Child,
        ids: Iterator[bytes],
        now: float,
    ) -> None:
        self._dialect = program._dialect
        self._depth = program.pipeline_depth
        self._settings = settings
        self._ids = ids
        self._setup = deque(self._dialect.setup_commands)
        self._check_interval = math.inf
        if self._dialect.health_check_command is not None:
            self._check_interval = settings.health_check_interval or math.inf
        self._check_due = now + self._check_interval
        self._max_idle = limit(settings.max_idle)
        self._held_until = math.inf
        self._sound_at = math.inf
        self._sound = False
        self.slot = slot
        self.child = child
        self.wear = Wear(settings, now)
        self.state = STARTING
        self.in_flight = deque([Exchange(self._dialect.version_command, next(ids))])
        self.turn_began = self._idle_since = now
        self.deadline = now + limit(settings.spawn_timeout)
        self.end_reason: EndReason | None = None
        self.room = 0
        self.version: Reply | None = None
        self.serving = False
        self.written_off = False
        self.timed_out: tuple[Task, BatchPoolError] | None = None

    @property
    def was_no_use(self) -> bool:
        """Of a worker that is ending: it took no task, and went early and not by our choice."""
        return not (self.wear.tasks or self._sound or self.end_reason in _ASKED_FOR)

    def note_survival(self, now: float) -> None:
        if now >= self._sound_at and self.state is not ENDING:
            self._sound = True

    def hesitates(self) -> bool:
        """Whether its reader has seen something, since the last review, that bars a new task."""
        return self.child.doomed() if self.in_flight else self.child.holds_output()

    def assign(self, tasks: list[Task], now: float) -> None:
        ids = self._ids
        exchanges = []
        for task in tasks:
            task.worker = self
            relay = task.relay
            exchanges.append(Exchange(task.data, next(ids), task, relay.send if relay else None))
        self.child.send(exchanges)
        self.in_flight.extend(exchanges)
        self.wear.tasks += len(tasks)
        self.room -= len(tasks)
        if self.state is IDLE:
            self.state = BUSY
            self.begin_turn(now)

    def begin_turn(self, now: float) -> None:
        """The oldest command in flight has got to the front, so its timeout starts."""
        self.turn_began = now
        self.reset_timeout(now)

    def reset_timeout(self, now: float) -> None:
        task: Task = self.in_flight[0].task
        # A task that was aborted after it was written ahead gets only a moment to finish.
        timeout = task.call.timeout if task.outcome is None else self._settings.end_grace
        self.deadline = math.inf if timeout is None else now + timeout

    def note_failure(self) -> None:
        self.wear.failures += 1
        if self._dialect.health_check_command is not None:
            self._check_due = 0.0

    def retire(self, reason: EndReason) -> None:
        """End it when it is idle. The first reason stands."""
        self.end_reason = self.end_reason or reason

    def end(self, reason: EndReason) -> None:
        """End it now."""
        if self.state is ENDING:
            return
        if self.in_flight:
            self.end_reason = reason
            self.child.stop(Stop.WAIT if reason == "died" else Stop.SIGNAL)
        else:
            self.retire(reason)
            self.child.stop(Stop.SIGNAL if reason == "out_of_step" else Stop.ASK)
        self.state = ENDING
        self.deadline = math.inf
        self.room = 0

    def review(self, now: float) -> None:
        """Take the next step, if it is free to, and work out its `room`."""
        self.room = 0
        state = self.state
        if state is ENDING or (self.in_flight and state is not BUSY):
            return
        wear = self.wear
        if not wear.tasks:
            self.note_survival(now)
        if self.end_reason is None and (wear.tasks or state is IDLE):
            self.end_reason = wear.spent(now)
        if self.in_flight:
            if self.end_reason is None and now < self._check_due and not self.child.doomed():
                self.room = int(min(self._depth - len(self.in_flight), wear.max_tasks - wear.tasks))
            return

        if state is not IDLE and self.child.half_written():
            self.retire("out_of_step")  # It answered before it had the whole command.
        if self.end_reason:
            self.end(self.end_reason)
            return
        if state is STARTING and self._setup:
            self._send_own(self._setup.popleft(), self._settings.spawn_timeout, now)
            return
        if state is CHECKING or state is STARTING:
            self._check_due = now + self._check_interval
        if state is BUSY or state is STARTING:
            self._idle_since = now
        self.state = IDLE
        self.serving = True
        if self.child.holds_output():
            self._wait_for_reader(now)
            return
        self._held_until = math.inf
        if now >= self._check_due:
            self._check_health(now)
        else:
            self.room = int(min(self._depth, wear.max_tasks - wear.tasks))
            self.deadline = min(self._idle_since + self._max_idle, wear.expires_at, self._check_due)
            if not wear.tasks:
                self._sound_at = min(self._sound_at, now + _SOUND_AFTER)

    def idle_too_long(self, now: float) -> bool:
        return now >= self._idle_since + self._max_idle

    def stay_warm(self, now: float) -> None:
        self._idle_since = now

    def _wait_for_reader(self, now: float) -> None:
        """It reports when it no longer holds a line, but a line that never ends must not win."""
        self._held_until = min(self._held_until, now + limit(self._settings.spawn_timeout))
        self.deadline = self._held_until
        self._sound_at = math.inf
        if now >= self.deadline:
            self.end("out_of_step")

    def _check_health(self, now: float) -> None:
        settings = self._settings
        self.state = CHECKING
        timeout = min(limit(settings.spawn_timeout), limit(settings.task_timeout))
        self._send_own(self._dialect.health_check_command or b"", timeout, now)

    def _send_own(self, command: bytes, timeout: float | None, now: float) -> None:
        exchange = Exchange(command, next(self._ids))
        self.child.send([exchange])
        self.in_flight.append(exchange)
        self.turn_began = now
        self.deadline = now + limit(timeout)
