"""One command on one worker, and its answer so far."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

Stream = Literal["stdout", "stderr"]
Ending = Literal["token", "idle", "silence"]
OutputSink = Callable[[bytes, Stream], None]


class Exchange:
    """Made by the sender, filled in by the conversation, and read by the sender once answered.

    Attributes:
        task: The sender's own record of why it sent the command, if it has one.
        offset: How many bytes were sent to the worker before this command.
        passes: How many pass tokens were seen.
    """

    __slots__ = (
        "command",
        "ended_by",
        "failed",
        "groups",
        "id",
        "offset",
        "on_output",
        "passes",
        "stderr",
        "stdout",
        "task",
    )

    def __init__(
        self, command: bytes, id: bytes, task: Any = None, on_output: OutputSink | None = None
    ) -> None:
        self.command = command
        self.id = id
        self.task = task
        self.on_output = on_output
        self.offset = 0
        self.stdout = b""
        self.stderr = b""
        self.passes = 0
        self.failed = False
        self.ended_by: Ending = "token"
        self.groups: dict[str, str] = {}
