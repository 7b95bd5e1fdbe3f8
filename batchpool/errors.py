"""Every error that batchpool raises, apart from `ValueError` and `TypeError` for bad arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from batchpool.protocol._reply import Reply

TAIL_BYTES = 4096
_QUOTED_CHARACTERS = 1000


class BatchPoolError(Exception):
    """The base of all errors. They can be pickled, and carry what is known of their cause.

    The message quotes the end of the output but never the command, which may hold secrets.

    Attributes:
        command: The task's command, as it was given.
        pid: The worker's process id.
        exit_status: The worker's exit status, if it exited.
        signal: The number of the signal that ended the worker, if one did.
        stdout_tail: The last 4 KiB that the task wrote to stdout.
        stderr_tail: The same for stderr.
    """

    def __init__(
        self,
        message: str,
        *,
        command: str | bytes | None = None,
        pid: int | None = None,
        exit_status: int | None = None,
        signal: int | None = None,
        stdout_tail: str = "",
        stderr_tail: str = "",
    ) -> None:
        super().__init__(message)
        self.command = command
        self.pid = pid
        self.exit_status = exit_status
        self.signal = signal
        self.stdout_tail = stdout_tail
        self.stderr_tail = stderr_tail

    def quote(self, stdout: bytes | bytearray, stderr: bytes | bytearray, encoding: str) -> None:
        """Set the two tails from a worker's output."""
        self.stdout_tail = stdout[-TAIL_BYTES:].decode(encoding, "replace")
        self.stderr_tail = stderr[-TAIL_BYTES:].decode(encoding, "replace")

    def __str__(self) -> str:
        for stream, tail in (("stderr", self.stderr_tail), ("stdout", self.stdout_tail)):
            if quoted := tail.strip()[-_QUOTED_CHARACTERS:]:
                # Binary output is escaped, so that it cannot garble a terminal or a log.
                readable = "".join(quoted.split()).isprintable()
                return f"{self.args[0]}; {stream}: {quoted if readable else repr(quoted[-80:])}"
        return str(self.args[0])


class CommandFailedError(BatchPoolError):
    """The tool answered with its fail token. `reply` is its whole answer."""

    def __init__(self, message: str, reply: Reply) -> None:
        super().__init__(message, command=reply.command, pid=reply.pid)
        self.quote(reply.stdout_bytes, reply.stderr_bytes, reply.encoding)
        self.reply = reply

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.args[0], self.reply), self.__dict__


class TaskTimeoutError(BatchPoolError):
    """The task ran for longer than its timeout, and its worker was ended."""


class TaskAbortedError(BatchPoolError):
    """The running task was stopped by `abort()`, or by a shutdown that ran out of time."""


class QueueTimeoutError(BatchPoolError):
    """No worker took the task within its `queue_timeout`. It never ran."""


class WorkerDiedError(BatchPoolError):
    """The worker ended before it had answered."""


class WorkerStartError(BatchPoolError):
    """The program could not be started, or did not pass its version or setup commands.

    Attributes:
        argv: What was run.
    """

    argv: Sequence[str] = ()


class ProtocolError(BatchPoolError):
    """The worker's output does not fit its `Program`, or cannot be decoded."""


class OutputLimitError(BatchPoolError):
    """The task wrote more than `max_output_bytes`, and its worker was ended."""


class PoolFullError(BatchPoolError):
    """`max_queued` tasks are waiting already. This one was not accepted."""


class PoolClosedError(BatchPoolError):
    """The pool has been shut down, so the task did not run."""
