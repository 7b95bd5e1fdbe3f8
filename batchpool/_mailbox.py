"""Waking the one thread that owns some state, and posting calls to it."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

Message = tuple[Callable[..., object], tuple[Any, ...]]


class Alarm:
    """Wakes one sleeping thread. Ringing never blocks, so a finalizer or a signal handler may.

    A `SimpleQueue` would not do: before Python 3.13, its `get` waits for ever if the timeout runs
    out at the wrong moment.
    """

    def __init__(self) -> None:
        self._silence = threading.Lock()

    def ring(self) -> None:
        if self._silence.locked():
            try:
                self._silence.release()
            except RuntimeError:  # Someone else has just rung.
                return

    def wait(self, deadline: float) -> None:
        """Sleep until a ring since the last wait, or the monotonic `deadline`. It may end early."""
        seconds = deadline - time.monotonic()
        if seconds > 0:
            self._silence.acquire(timeout=seconds if seconds < threading.TIMEOUT_MAX / 2 else -1)


class Mailbox(Alarm):
    """An alarm that each message rings."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: deque[Message] = deque()

    def post(self, function: Callable[..., object], *arguments: Any) -> None:
        self.messages.append((function, arguments))
        self.ring()

    def deliver(self) -> None:
        """Make the calls that are waiting now. Later ones are the next batch."""
        messages = self.messages
        for _ in range(len(messages)):
            function, arguments = messages.popleft()
            function(*arguments)
