"""Which output belongs to which command, and whether its reply has ended."""

from __future__ import annotations

import enum
import sys
from collections import deque
from typing import Literal, NamedTuple, TypeAlias

from batchpool.errors import TAIL_BYTES, BatchPoolError, OutputLimitError, ProtocolError
from batchpool.protocol._exchange import Ending, Exchange, Stream
from batchpool.protocol._lines import Filtered
from batchpool.protocol._program import Program
from batchpool.protocol._scanner import Scanner

EndReason: TypeAlias = Literal[
    "aborted",
    "died",
    "idle",
    "max_age",
    "max_failed_tasks",
    "max_memory",
    "max_tasks",
    "out_of_step",
    "output_limit",
    "protocol_error",
    "recycled",
    "resized",
    "retired",
    "shutdown",
    "start_failed",
    "stderr.error",
    "stdout.error",
    "stray_output",
    "timeout",
    "unhealthy",
]


class Notice(NamedTuple):
    """A reason to end the worker.

    Attributes:
        urgent: End it now, rather than when its commands are answered.
        error: What `exchange` fails with, or without an exchange, what to log.
        stray: Output that no command owns, and its stream.
    """

    reason: EndReason
    urgent: bool = False
    error: BaseException | None = None
    exchange: Exchange | None = None
    stray: tuple[Stream, bytes] | None = None


class Need(enum.Enum):
    """What the last unfinished exchange is waiting for."""

    OUTPUT = "its token, or its fence"
    NOTHING = "nothing: the protocol is exact"
    STDERR = "the stderr that is already in the pipe"
    PROOF = "a sign that the worker has finished"


# Reading a member through its class is slow before Python 3.12, and these are read for every task.
OUTPUT, NOTHING, STDERR, PROOF = Need


class Conversation:
    """One worker's output, matched to the commands it was sent.

    One thread owns it. Another may append to `expected`, before it writes those commands, and may
    read the evidence.

    An exchange that has another behind it ends here, by its tokens. The last one is ended by the
    owner, with `finish`, once its `need` is met: only the owner can see the pipes and the process.

    Attributes:
        answered: Finished exchanges, for the owner to collect.
        notices: Reasons to end the worker, for the owner to collect.
        overflowed: A task is over its output limit, so the owner should read no more stdout.
    """

    def __init__(self, program: Program, max_output_bytes: int | None) -> None:
        self._dialect = program._dialect
        self._limit = max_output_bytes or sys.maxsize
        self._stdout_tokens_need_newline = program.is_retirement_request is not None
        self._stdout = self._dialect.stdout_scanner()
        self._stderr = self._dialect.stderr_scanner()
        self._unowned_stderr = b""
        self._lost_track = False
        self.expected: deque[Exchange] = deque()
        self.pending: deque[Exchange] = deque()
        self.answered: list[Exchange] = []
        self.notices: list[Notice] = []
        self.overflowed = False

    def admit(self) -> None:
        """Call after each read: only commands sent before it can own what it returned."""
        expected = self.expected
        if expected:
            while expected:
                self.pending.append(expected.popleft())
            if self._stdout.closed:
                self._collect_overtaken()

    def receive_filtered(self, stream: Stream, filtered: Filtered) -> None:
        reason: EndReason = "stdout.error" if stream == "stdout" else "stderr.error"
        data = filtered.data
        if filtered.request_error:
            # What came before the line may end earlier replies, which are not to blame.
            self.receive(stream, data[: filtered.error_offset])
            data = data[filtered.error_offset :]
            error = ProtocolError(f"is_retirement_request raised {filtered.request_error!r}")
            error.__cause__ = filtered.request_error
            self._fail(reason, error, self._current(self._scanner(stream)))
        if filtered.ignore_error:
            self.notices.append(Notice(reason, error=filtered.ignore_error))
        if filtered.retire:
            self.notices.append(Notice("retired"))
        if data:
            self.receive(stream, data)

    def receive(self, stream: Stream, data: bytes) -> None:
        pending = self.pending
        if stream == "stdout":
            scanner = self._stdout
        else:
            scanner = self._stderr
            attached = self._dialect.attached
            if not (attached and pending) or self._lost_track:
                self._unowned_stderr = (self._unowned_stderr + data)[-TAIL_BYTES:]
            if not attached or len(scanner.buffer) > self._limit:
                return
        if self._lost_track:
            return
        scanner.feed(data)
        if not pending:
            rest = scanner.take(True)
            output, scanner.overdue = scanner.overdue + rest, b""
            if output.strip():
                self._lost_track = True
                self.notices.append(Notice("stray_output", urgent=True, stray=(stream, output)))
            return

        try:
            exchange = self._scan(scanner)
        except BaseException as cause:  # Only a framing hook can raise.
            self.lose_track("the framing hook", cause)
        else:
            if exchange.on_output and (certain := scanner.certain_output()) > scanner.shown:
                exchange.on_output(bytes(scanner.buffer[scanner.shown : certain]), stream)
                scanner.shown = certain
            self._check_size(exchange, len(scanner.buffer), scanner)
        if len(pending) > 1:
            self._collect_overtaken()

    def need(self) -> Need:
        if len(self.pending) != 1 or self._lost_track:
            return OUTPUT
        exchange, stdout, stderr = self.pending[0], self._stdout, self._stderr
        dialect = self._dialect
        if dialect.fenced and not stderr.closed:
            if not stderr.has_unterminated_token(exchange):
                return OUTPUT
        elif stdout.closed:
            if dialect.stderr_is_delimited:
                return NOTHING
            if dialect.trusted:
                return STDERR
        ended = (
            stdout.answered
            or exchange.failed
            or not dialect.ends_on_stdout
            or (not self._stdout_tokens_need_newline and stdout.has_unterminated_token(exchange))
            or (not dialect.fenced and stderr.has_unterminated_token(exchange))
        )
        return PROOF if ended else OUTPUT

    def finish(self, ended_by: Ending) -> None:
        """End the last exchange with all output so far."""
        exchange, stdout, stderr = self.pending[0], self._stdout, self._stderr
        if stdout.buffer and not self._stdout_tokens_need_newline:
            stdout.accept_unterminated_token(exchange)
        if stderr.buffer:
            stderr.accept_unterminated_token(exchange)
        exchange.ended_by = ended_by
        if ended_by == "silence" and not stdout.answered and self._dialect.ends_on_stdout:
            # Its stdout token may yet come, and would end the next task.
            self.notices.append(Notice("out_of_step", urgent=True))
            self._lost_track = True
        self._complete()

    def lose_track(self, culprit: str, cause: BaseException) -> None:
        """Fail the current exchange, and trust no further output."""
        self._lost_track = True
        error = ProtocolError(f"{culprit} raised {cause!r}")
        error.__cause__ = cause
        self._fail("protocol_error", error, self._current(self._stdout))

    def commands_begun(self) -> int | None:
        """How many unanswered commands the worker can have begun, or `None` if it is unknown."""
        if self._lost_track:
            return None
        scanners = self._stdout, self._stderr
        # A command that got no token hides the replies behind it, but their ids give them away.
        seen = [
            index + 1
            for index, exchange in enumerate(self.pending)
            if index and exchange.id and any(exchange.id in s.buffer for s in scanners)
        ]
        return 1 + max([*seen, *(s.position + s.closed for s in scanners)])

    def discard_output(self) -> None:
        self._stdout.buffer.clear()
        self._stderr.buffer.clear()

    def attach_evidence(self, error: BatchPoolError) -> None:
        stderr = self._stderr.buffer or self._unowned_stderr
        error.quote(self._stdout.buffer, stderr, self._dialect.encoding)

    def explain_silence(self) -> str:
        """What the output so far says about why a reply has not ended, to append to a message."""
        stdout, stderr = self._stdout, self._stderr
        if self._dialect.fenced and stdout.answered and not stderr.closed:
            return "; its token came, but nothing on stderr matched stderr_end_pattern"
        if stdout.answered:
            return "; its token came, but the worker did not come to rest"
        if line := stdout.near_miss or stderr.near_miss:
            return (
                f"; a token was seen in mid-line, where it does not count: {line!r} "
                "(a pattern is a regular expression, so escape characters such as [ and +)"
            )
        return ""

    def _scanner(self, stream: Stream) -> Scanner:
        return self._stdout if stream == "stdout" else self._stderr

    def _current(self, scanner: Scanner) -> Exchange | None:
        return self.pending[scanner.position] if self.pending else None

    def _scan(self, scanner: Scanner) -> Exchange:
        """Find all the tokens in a stream, and return the exchange that it has got to."""
        pending = self.pending
        last = len(pending) - 1
        exchange = pending[scanner.position]
        while True:
            if scanner.closed and scanner.position < last:
                self._hand_over(scanner, exchange, False)
                scanner.position += 1
                exchange = pending[scanner.position]
            if not scanner.find(exchange):
                return exchange

    def _hand_over(self, scanner: Scanner, exchange: Exchange, everything: bool) -> None:
        shown = scanner.shown
        output = scanner.take(everything)
        stream: Stream
        if scanner is self._stdout:
            stream, exchange.stdout = "stdout", output
        else:
            stream, exchange.stderr = "stderr", output
        if scanner.overdue:
            if scanner.overdue.strip():
                self.notices.append(Notice("stray_output", stray=(stream, scanner.overdue)))
            scanner.overdue = b""
        if exchange.on_output and len(output) > shown:
            exchange.on_output(output[shown:], stream)

    def _collect_overtaken(self) -> None:
        stdout, stderr = self._stdout, self._stderr
        fenced = self._dialect.fenced
        while (stdout.position or (stdout.closed and len(self.pending) > 1)) and (
            not fenced or stderr.position or stderr.closed
        ):
            self._complete()

    def _complete(self) -> None:
        exchange = self.pending.popleft()
        stdout, stderr = self._stdout, self._stderr
        if stdout.position:
            stdout.position -= 1
        else:
            self._hand_over(stdout, exchange, True)
        if stderr.position:
            stderr.position -= 1
        elif stderr.buffer or stderr.answered:
            self._hand_over(stderr, exchange, True)
        if exchange.passes > 1:
            error = ProtocolError(
                f"the reply held {exchange.passes} pass tokens, so its end is unknown; "
                "put {{id}} in the token if data can look like it"
            )
            self._fail("protocol_error", error, exchange)
        if len(exchange.stdout) + len(exchange.stderr) > self._limit:
            self._overflow(exchange)
        self.answered.append(exchange)

    def _check_size(self, exchange: Exchange, size: int, scanner: Scanner) -> None:
        other = self._stderr if scanner is self._stdout else self._stdout
        if other.position == scanner.position:
            size += len(other.buffer)
        if size > self._limit and not self.overflowed:
            self._overflow(exchange)

    def _overflow(self, exchange: Exchange) -> None:
        self.overflowed = True
        error = OutputLimitError(f"the task wrote more than max_output_bytes ({self._limit})")
        self._fail("output_limit", error, exchange)

    def _fail(self, reason: EndReason, error: BatchPoolError, exchange: Exchange | None) -> None:
        if exchange and (exchange.stdout or exchange.stderr):
            error.quote(exchange.stdout, exchange.stderr, self._dialect.encoding)
        else:
            self.attach_evidence(error)
        self.notices.append(Notice(reason, True, error, exchange))
