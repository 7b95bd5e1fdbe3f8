"""A command from its submission to its outcome."""

from __future__ import annotations

import codecs
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from batchpool.errors import BatchPoolError, CommandFailedError
from batchpool.pool._call import Call
from batchpool.pool._callbacks import Lane
from batchpool.protocol._exchange import Stream
from batchpool.protocol._reply import Reply

if TYPE_CHECKING:
    from batchpool.pool._future import TaskFuture
    from batchpool.pool._worker import Worker


class Task:
    """Made by a caller, then changed only by the dispatcher, which passes it to `deliver` once.

    Attributes:
        data: The command as bytes.
        outcome: `None` until it is settled.
        worker: The worker that it has been written to, if any.
        unread: How many workers have died with it unread, and without answering any task.
    """

    __slots__ = (
        "call",
        "command",
        "data",
        "deliver",
        "future",
        "outcome",
        "relay",
        "retries",
        "submitted_at",
        "unread",
        "waited",
        "worker",
    )

    def __init__(
        self, command: str | bytes, data: bytes, call: Call, deliver: Callable[[Task], object]
    ) -> None:
        self.command = command
        self.data = data
        self.call = call
        self.deliver = deliver
        self.future: TaskFuture[Any] | None = None
        self.relay: OutputRelay | None = None
        self.outcome: Reply | BaseException | None = None
        self.worker: Worker | None = None
        self.submitted_at = 0.0
        self.waited: float | None = None
        self.retries = 0
        self.unread = 0

    def result(self, parser_raised: Callable[[Reply], None]) -> Any:
        """What the caller gets, or raise what the caller must see. This runs the parser."""
        reply = self.outcome
        if not isinstance(reply, Reply):
            raise reply or BatchPoolError("the task is not settled")
        parser = self.call.parser
        if not reply.passed and self.call.check:
            raise command_failed(reply)
        if parser is None:
            return reply
        try:
            return parser(reply)
        except Exception:
            parser_raised(reply)
            raise


def command_failed(reply: Reply) -> CommandFailedError:
    return CommandFailedError("the command failed", reply)


class OutputRelay:
    """Carries a running task's output to its `on_output`, as text and in order."""

    def __init__(self, on_output: Callable[[str, Stream], object], lane: Lane, encoding: str):
        self._on_output = on_output
        self._lane = lane
        decoder = codecs.getincrementaldecoder(encoding)
        self._decoders = {"stdout": decoder("replace"), "stderr": decoder("replace")}
        self._abandoned = False

    def send(self, data: bytes, stream: Stream) -> None:
        self._lane.post(self._show, data, stream)

    def deliver(self, task: Task) -> None:
        """A reply waits for its output to be shown. An error, such as a timeout, does not."""
        if isinstance(task.outcome, Reply):
            self._lane.post(self._show, b"", "stdout")
            self._lane.post(self._show, b"", "stderr")
            self._lane.post(task.deliver, task)
        else:
            self._abandoned = True
            task.deliver(task)

    def _show(self, data: bytes, stream: Stream) -> None:
        text = self._decoders[stream].decode(data, final=not data)
        if text and not self._abandoned:
            self._on_output(text, stream)
