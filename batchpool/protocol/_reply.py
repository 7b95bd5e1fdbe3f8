"""A tool's answer to one command."""

from __future__ import annotations

from batchpool.errors import ProtocolError
from batchpool.protocol._exchange import Ending


class Reply:
    """What a worker wrote in answer to one command.

    Attributes:
        stdout_bytes: The task's stdout, exactly, minus the token and its line ending.
        stderr_bytes: The same for stderr. Empty unless the program's stderr is attached.
        passed: False if the fail token was seen.
        groups: The named groups that matched in the token and the fence.
        pid: The worker's process id.
        duration: Seconds from the task's turn on the worker to its answer.
        command: The command, as it was given.
        encoding: The program's encoding.
        ended_by: How the reply was known to be whole: by an exact `"token"` or frame, by seeing
            the worker `"idle"`, or, as a guess, by `stream_flush` of `"silence"`.
    """

    __slots__ = (
        "_stderr",
        "_stdout",
        "command",
        "duration",
        "encoding",
        "ended_by",
        "groups",
        "passed",
        "pid",
        "stderr_bytes",
        "stdout_bytes",
    )

    def __init__(
        self,
        stdout_bytes: bytes,
        stderr_bytes: bytes,
        passed: bool,
        groups: dict[str, str],
        pid: int,
        duration: float,
        command: str | bytes,
        encoding: str,
        ended_by: Ending,
    ) -> None:
        self.stdout_bytes = stdout_bytes
        self.stderr_bytes = stderr_bytes
        self.passed = passed
        self.groups = groups
        self.pid = pid
        self.duration = duration
        self.command = command
        self.encoding = encoding
        self.ended_by = ended_by
        self._stdout: str | None = None
        self._stderr: str | None = None

    @property
    def stdout(self) -> str:
        """Stdout as text. Raises `ProtocolError` if it is not valid in the program's encoding."""
        if self._stdout is None:
            try:
                self._stdout = self.stdout_bytes.decode(self.encoding)
            except UnicodeDecodeError as cause:
                error = ProtocolError(
                    f"stdout is not {self.encoding} text ({cause.reason} at byte {cause.start}): "
                    "use stdout_bytes, or set the program's encoding",
                    command=self.command,
                    pid=self.pid,
                )
                error.quote(self.stdout_bytes, self.stderr_bytes, self.encoding)
                raise error from None
        return self._stdout

    @property
    def stderr(self) -> str:
        """Stderr as text, with U+FFFD in place of bytes that cannot be decoded."""
        if self._stderr is None:
            self._stderr = self.stderr_bytes.decode(self.encoding, "replace")
        return self._stderr

    def __repr__(self) -> str:
        return (
            f"Reply(passed={self.passed}, stdout={_abridge(self.stdout_bytes)}, "
            f"stderr={_abridge(self.stderr_bytes)}, pid={self.pid})"
        )


def _abridge(data: bytes) -> str:
    return repr(data) if len(data) <= 80 else f"{data[:60]!r}... ({len(data)} bytes)"
