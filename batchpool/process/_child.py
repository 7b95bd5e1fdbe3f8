"""The life of one worker process, from its spawn to its reaping."""

from __future__ import annotations

import contextlib
import enum
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from batchpool.process import _system
from batchpool.process._descriptors import Bell, pipe_from_child, pipe_to_child
from batchpool.process._family import Family
from batchpool.process._guard import Guard
from batchpool.process._idleness import IdleProbe
from batchpool.process._stderr_reader import StderrReader
from batchpool.process._stdin import Stdin
from batchpool.process._stdout_reader import Findings, Pipes, StdoutReader
from batchpool.process._threads import forks_excluded, start_thread
from batchpool.protocol._conversation import Conversation
from batchpool.protocol._exchange import Exchange
from batchpool.protocol._lines import LineFilter
from batchpool.protocol._program import Program, launch_for

# How long a dead worker's readers get to finish. Only a stuck line callback needs any of it.
_READER_PATIENCE = 2.0


class Stop(enum.Enum):
    ASK = "it is idle: send the exit command and close stdin, then signal"
    WAIT = "it seems to be exiting: give it time to do so, then signal"
    SIGNAL = "a command is unanswered: begin with the signal"


class Limits(NamedTuple):
    end_grace: float
    stream_flush: float
    max_output_bytes: int | None
    max_memory: int | None


class Departure(NamedTuple):
    """How a child ended.

    Attributes:
        returncode: As in `subprocess`; `None` if it was never spawned.
        failure: Why it could not be spawned or equipped with threads.
        consumed: How many bytes of its stdin it can have read.
        begun: How many of its unanswered commands it can have begun; `None` if unknown.
        tidy: Its threads have ended and its descriptors are closed.
    """

    returncode: int | None = None
    failure: BaseException | None = None
    consumed: int = sys.maxsize
    begun: int | None = None
    tidy: bool = True


class Child:
    """A worker process and the threads that serve it. No method here blocks.

    A keeper thread spawns the process, sends the signals and reaps it, so no signal can reach a
    reused pid. A second thread waits for the exit, which EOF does not show reliably.
    """

    def __init__(self, program: Program, slot: int, limits: Limits, guard: Guard) -> None:
        self._program = program
        self._slot = slot
        self._limits = limits
        self._guard = guard
        self._unlisted = contextlib.ExitStack()  # Open until the guard has the pid.
        self._owner = os.getpid()
        self._wrap = program._dialect.wrap
        self._how_to_stop: Stop | None = None
        self._roused = threading.Event()  # By an order to stop, or by the exit.
        self._exited = threading.Event()
        self._threads: list[threading.Thread] = []
        self.conversation = Conversation(program, limits.max_output_bytes)
        self._keeper: threading.Thread | None = None
        self.argv: Sequence[str] = () if callable(program.argv) else list(map(str, program.argv))
        self.pid: int | None = None

    def start(
        self,
        greeting: Exchange,
        report: Callable[[Findings], None],
        depart: Callable[[Departure], None],
    ) -> None:
        """Spawn the process and send `greeting`. Nothing more may be sent until it is answered."""
        try:
            self._keeper = start_thread("keeper", lambda: self._keep(greeting, report, depart))
        except RuntimeError as error:
            depart(Departure(failure=error))

    def send(self, exchanges: list[Exchange]) -> None:
        wrap = self._wrap
        offset = self._stdin.accepted
        lines = []
        for exchange in exchanges:
            lines.append(line := wrap(exchange.command, exchange.id))
            exchange.offset = offset
            offset += len(line)
        self.conversation.expected.extend(exchanges)
        self._stdin.write(b"".join(lines))

    def half_written(self) -> bool:
        return bool(self._stdin.backlog)

    def doomed(self) -> bool:
        """Whether its reader has found a reason to end it. The report is on its way."""
        return self._reader.doomed

    def holds_output(self) -> bool:
        """Whether it is doomed, or a command sent now could be given output that came before."""
        reader = self._reader
        return reader.holds_output() if reader.assembles_lines else reader.doomed

    def stop(self, how: Stop) -> None:
        """Call at most once."""
        self._how_to_stop = how
        self._roused.set()

    def release(self) -> None:
        """Call last, after a tidy departure, when the keeper has nothing left to do but return."""
        if self._keeper:
            self._keeper.join()
        self.conversation.discard_output()  # A flood should not wait for the cycle collector.

    def _keep(
        self,
        greeting: Exchange,
        report: Callable[[Findings], None],
        depart: Callable[[Departure], None],
    ) -> None:
        departure = Departure()
        with contextlib.ExitStack() as descriptors:
            try:
                with self._guard.on_duty(), self._unlisted:
                    departure = self._live(greeting, report, descriptors)
            except BaseException as error:  # Users' functions of the slot number run here.
                departure = departure._replace(failure=error)
            if not departure.tidy:
                depart(departure)
                for thread in self._threads:
                    thread.join()
        if departure.tidy:
            depart(departure)

    def _live(
        self,
        greeting: Exchange,
        report: Callable[[Findings], None],
        descriptors: contextlib.ExitStack,
    ) -> Departure:
        process, pipes = self._spawn(descriptors)
        family = Family(process.pid)
        failure = stop_reading = None
        try:
            self._guard.watch(process.pid)
            self._unlisted.close()
            self._start("waiter", lambda: self._await_exit(process))
            self._reader = StdoutReader(
                self._program,
                self.conversation,
                pipes,
                descriptors.enter_context(contextlib.closing(IdleProbe(process.pid))),
                family,
                report,
                stream_flush=self._limits.stream_flush,
                max_memory=self._limits.max_memory,
            )
            self.send([greeting])
            if pipes.stderr:
                self._start("stderr", pipes.stderr.run)
                stop_reading = pipes.stderr.stop
            self._start("stdout", self._reader.run)
            stop_reading = self._reader.stop
            self._obey(process, family)
        except Exception as error:  # Out of descriptors or threads, say.
            failure = error
        finally:
            self._stdin.freeze()
            if not self._signal(process, _system.KILL):
                self._stdin.close_after(None)  # It has changed its user: only EOF can end it.
            family.kill_descendants()
            self._guard.forget(process.pid)
            if stop_reading:
                stop_reading()
            process.wait()

        for thread in reversed(self._threads):
            thread.join(_READER_PATIENCE)
            if thread.is_alive():
                return Departure(process.returncode, failure, self._stdin.consumed(), None, False)
        begun = self.conversation.commands_begun()
        return Departure(process.returncode, failure, self._stdin.consumed(), begun)

    def _spawn(self, ours: contextlib.ExitStack) -> tuple[subprocess.Popen[bytes], Pipes]:
        program = self._program
        self.argv, env, cwd = launch_for(program, self._slot)
        with forks_excluded(), contextlib.ExitStack() as theirs:
            bell = ours.enter_context(contextlib.closing(Bell()))
            stdin, their_stdin = pipe_to_child(ours, theirs)
            self._stdin = Stdin(stdin, bell)
            stdout, their_stdout = pipe_from_child(ours, theirs)
            stderr, their_stderr = None, their_stdout
            if program.stderr != "merge":
                pipe, their_stderr = pipe_from_child(ours, theirs)
                own_bell = ours.enter_context(contextlib.closing(Bell()))
                stderr = StderrReader(pipe, LineFilter(program, "stderr"), own_bell, bell)
            self._unlisted.enter_context(self._guard.expecting(their_stdin))
            process = subprocess.Popen(
                self.argv,
                stdin=their_stdin,
                stdout=their_stdout,
                stderr=their_stderr,
                env=env,
                cwd=cwd,
                **_system.DETACHED,
            )
        self.pid = process.pid
        return process, Pipes(self._stdin, stdout, stderr, bell)

    def _start(self, role: str, work: Callable[[], None]) -> None:
        self._threads.append(start_thread(f"{role}-{self.pid}", work))

    def _await_exit(self, process: subprocess.Popen[bytes]) -> None:
        _system.wait_for_exit(process)
        self._exited.set()
        self._roused.set()

    def _obey(self, process: subprocess.Popen[bytes], family: Family) -> None:
        """Return when the process has exited, or has had its chances to."""
        self._roused.wait()
        how = self._how_to_stop
        if self._exited.is_set():
            return
        if how is Stop.ASK and not self._stdin.close_after(self._program._dialect.exit_line):
            how = Stop.SIGNAL
        self._stdin.freeze()
        if how is not Stop.SIGNAL and self._exits_within_grace():
            return
        # Once the worker is dead, nothing shows that those who left its group were its own.
        family.list_members()
        self._signal(process, self._program.stop_signal)
        self._exits_within_grace()

    def _exits_within_grace(self) -> bool:
        return self._exited.wait(min(self._limits.end_grace, threading.TIMEOUT_MAX / 2))

    def _signal(self, process: subprocess.Popen[bytes], number: int) -> bool:
        """False if that is not allowed."""
        return os.getpid() != self._owner or _system.signal_group(process, number)
