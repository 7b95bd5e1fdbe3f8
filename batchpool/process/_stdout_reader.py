"""The thread that reads a worker's stdout and decides when each reply is complete."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from batchpool.process import _system
from batchpool.process._descriptors import Bell, Descriptor
from batchpool.process._family import Family
from batchpool.process._idleness import BUSY, IDLE, IdleProbe
from batchpool.process._stderr_reader import READ_SIZE, StderrReader, read_rest
from batchpool.process._stdin import Stdin
from batchpool.protocol._conversation import NOTHING, OUTPUT, PROOF, STDERR, Conversation, Notice
from batchpool.protocol._exchange import Ending, Exchange
from batchpool.protocol._lines import LineFilter
from batchpool.protocol._program import Program

logger = logging.getLogger("batchpool")

# How long a worker that is known to wait visibly may stay busy and silent after its token.
_PATIENCE = 1.0
_SHORTEST_PAUSE = 0.00005
_POLL_RESOLUTION = 0.001


class Pipes(NamedTuple):
    stdin: Stdin
    stdout: Descriptor
    stderr: StderrReader | None
    bell: Bell


class Findings(NamedTuple):
    """What the reader tells the pool."""

    answered: list[Exchange]
    notices: list[Notice]


class StdoutReader:
    """Owns the worker's conversation: its own reads and the stderr reader's queue both go there.

    It also writes out a command that did not fit the pipe, and looks whether the worker is idle.

    Attributes:
        doomed: It has found a reason to end the worker, which the pool may not have heard yet.
    """

    def __init__(
        self,
        program: Program,
        conversation: Conversation,
        pipes: Pipes,
        probe: IdleProbe,
        family: Family,
        report: Callable[[Findings], None],
        *,
        stream_flush: float,
        max_memory: int | None,
    ) -> None:
        self._dialect = program._dialect
        self._conversation = conversation
        self._stdin, self._stdout, self._stderr, self._bell = pipes
        self._probe = probe
        self._family = family
        self._report = report
        self._stream_flush = stream_flush
        self._max_memory = max_memory
        self._lines = LineFilter(program, "stdout")
        # Stderr that is only logged belongs to no task, so no task waits for it.
        self._owned_stderr = self._stderr if self._dialect.attached else None
        self.assembles_lines = self._lines.active or bool(
            self._owned_stderr and self._owned_stderr.lines.active
        )

        self._events = _system.new_poller()
        self._events.register(self._stdout.number, _system.READABLE)
        self._events.register(self._bell.heard.number, _system.READABLE)
        self._writing_to: int | None = None
        owned = [self._stdout, self._owned_stderr.pipe] if self._owned_stderr else [self._stdout]
        self._pipes_hold_output = _system.output_check([pipe.number for pipe in owned])

        self._last_read = 0.0
        self._looks = 0
        self._waits_visibly = False
        self._busy = False
        self._stopping = False
        self.doomed = False

    def holds_output(self) -> bool:
        """Whether a line is still being assembled or judged. Safe to ask from another thread."""
        # Asked in the order in which output moves, so that none slips between two questions.
        stderr = self._owned_stderr
        if stderr and (stderr.lines.mid_line or stderr.busy or stderr.queue):
            return True
        return self._lines.mid_line or self._busy or self.doomed

    def stop(self) -> None:
        """The worker has gone: have the thread deal with what it wrote, and end."""
        self._stopping = True
        self._bell.ring()

    def run(self) -> None:
        try:
            self._read_until_stopped()
            self._finish_after_exit()
        except Exception as error:  # Out of memory, say. No task should wait for its timeout.
            self._conversation.lose_track("reading the worker's output", error)
            self._tell()
            if self._stderr:
                self._stderr.stop()

    def _read_until_stopped(self) -> None:
        timeout: float | None = None
        while not self._stopping:
            ready = self._events.poll(None if timeout is None else timeout * 1000)
            self._busy = True
            writable = self._writing_to
            for number, _ in ready:
                if number == self._stdout.number:
                    self._read_stdout()
                    continue
                if number != writable:
                    self._bell.clear()
                self._take_stderr()
                self._write_backlog()
            timeout = self._settle()
            self._tell()

    def _read_stdout(self) -> None:
        data = os.read(self._stdout.number, READ_SIZE)
        self._last_read = time.monotonic()
        self._looks = 0
        self._receive_stdout(data)
        if not data:
            self._conversation.notices.append(Notice("died", urgent=True))
        if not data or self._conversation.overflowed:
            self._events.unregister(self._stdout.number)

    def _receive_stdout(self, data: bytes) -> None:
        conversation = self._conversation
        conversation.admit()
        if self._lines.active:
            conversation.receive_filtered("stdout", self._lines.feed(data))
        elif data:
            conversation.receive("stdout", data)

    def _take_stderr(self) -> None:
        stderr = self._stderr
        if stderr is None:
            return
        count = len(stderr.queue)
        self._conversation.admit()
        for _ in range(count):
            filtered = stderr.take()
            self._conversation.receive_filtered("stderr", filtered)
            if not self._owned_stderr and logger.isEnabledFor(logging.INFO):
                text = filtered.data.decode(self._dialect.encoding, "replace").rstrip()
                if text:
                    logger.info("worker %d wrote to stderr: %s", self._family.pid, text)

    def _write_backlog(self) -> None:
        stdin = self._stdin
        more = bool(stdin.backlog) and stdin.flush()
        if more and self._writing_to is None:
            self._writing_to = stdin.descriptor.number
            self._events.register(self._writing_to, _system.WRITABLE)
        elif not more and self._writing_to is not None:
            self._events.unregister(self._writing_to)
            self._writing_to = None
        if stdin.broken and not self.doomed:
            self._conversation.notices.append(Notice("died", urgent=True))

    def _settle(self) -> float | None:
        """End the reply if it is complete. Returns how long to wait before trying again."""
        need = self._conversation.need()
        if need is PROOF:
            return self._settle_with_proof()
        if need is NOTHING or (need is STDERR and self._drained()):
            self._finish("token")
        return self._flush_quiet_fragments()

    def _settle_with_proof(self) -> float | None:
        if self._stdin.backlog and self._stdin.flush():
            self._write_backlog()
            return None  # It waits for the rest of this command, not for the next.
        look = self._probe.look()
        if look is BUSY and not self._looks:
            _system.yield_processor()  # Waking us may have taken the processor from it.
            look = self._probe.look()
        self._looks += 1

        # Where the pipes are not drained, that output is about to wake us.
        if look is IDLE:
            self._waits_visibly = True
            if self._drained():
                self._finish("idle")
            return None

        overdue = self._waits_visibly and look is BUSY
        last_read = max(self._last_read, self._owned_stderr.last_read if self._owned_stderr else 0)
        quiet = time.monotonic() - last_read
        left = max(self._stream_flush, _PATIENCE if overdue else 0) - quiet
        if left <= 0:
            if self._drained() and self._finish("silence") and overdue:
                self._conversation.notices.append(Notice("out_of_step", urgent=True))
            return None
        if look is not BUSY:
            return left
        pause = min(left, max(quiet / 2, _SHORTEST_PAUSE))
        if pause >= _POLL_RESOLUTION:
            return pause
        time.sleep(pause)
        return 0

    def _drained(self) -> bool:
        """Whether nothing is in the pipes, or in the stderr reader's hands."""
        stderr = self._owned_stderr
        return not (self._pipes_hold_output() or (stderr and (stderr.busy or stderr.queue)))

    def _finish(self, ended_by: Ending) -> bool:
        """End the reply, unless a fragment of stderr must be judged first."""
        if self.assembles_lines:
            stderr = self._owned_stderr
            if stderr and stderr.lines.active:
                if stderr.lines.mid_line:
                    stderr.flush_fragment()
                    return False
                if stderr.busy or stderr.queue:
                    return False
            if self._lines.mid_line:
                self._conversation.receive_filtered("stdout", self._lines.flush())
        self._conversation.finish(ended_by)
        return True

    def _flush_quiet_fragments(self) -> float | None:
        """Give up on lines that stay unfinished. Returns the time until the next one is due."""
        stderr = self._stderr
        stderr_held = stderr is not None and stderr.lines.mid_line
        if not stderr_held and not self._lines.mid_line:
            return None
        # With retirement requests on, a task's fragment may yet become one, so it waits.
        owned = self._lines.active and bool(self._conversation.pending)
        now = time.monotonic()
        waits = []
        if self._lines.mid_line and not owned:
            if (left := self._last_read + self._stream_flush - now) > 0:
                waits.append(left)
            elif not _system.bytes_in_pipe(self._stdout.number):
                self._conversation.receive_filtered("stdout", self._lines.flush())
        if stderr and stderr_held and not (owned and self._owned_stderr):
            if (left := stderr.last_read + self._stream_flush - now) > 0:
                waits.append(left)
            elif not stderr.busy:
                stderr.flush_fragment()
        return min(waits, default=None)

    def _tell(self) -> None:
        conversation = self._conversation
        answered, notices = conversation.answered, conversation.notices
        limit = self._max_memory
        if limit and answered and answered[-1].task and self._family.memory() > limit:
            notices.append(Notice("max_memory"))
        if notices:
            self.doomed = True
        self._busy = False
        # While lines are assembled, even an empty report says that the worker may be free again.
        if answered or notices or (self.assembles_lines and not conversation.pending):
            conversation.answered, conversation.notices = [], []
            self._report(Findings(answered, notices))

    def _finish_after_exit(self) -> None:
        conversation = self._conversation
        self._receive_stdout(read_rest(self._stdout))
        if stderr := self._stderr:
            stderr.stop()
            bell = _system.new_poller()
            bell.register(self._bell.heard.number, _system.READABLE)
            while not stderr.done:
                bell.poll()
                self._bell.clear()
                self._take_stderr()
            self._take_stderr()
        conversation.receive_filtered("stdout", self._lines.flush())
        if conversation.need() is not OUTPUT:
            conversation.finish("idle")
        conversation.notices.append(Notice("died", urgent=True))
        self._tell()
