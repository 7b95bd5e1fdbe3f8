"""Blocking calls to the source, made for a coordinator that must never block."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from batchpool.stream._threads import Threads

T = TypeVar("T")


@dataclass(slots=True, eq=False)
class _Call:
    function: Callable[[], Any]
    on_answer: Callable[[Any], None]
    deadline: float


class Calls:
    """Runs each call on another thread, and abandons one that takes longer than `timeout`."""

    def __init__(self, threads: Threads, post: Callable[..., None], timeout: float) -> None:
        """`post(function, *arguments)` has the coordinator make that call."""
        self.timeout = timeout
        self._threads = threads
        self._post = post
        self._unanswered: dict[_Call, None] = {}  # Oldest first, which is by deadline.

    @property
    def next_deadline(self) -> float:
        return next(iter(self._unanswered)).deadline if self._unanswered else math.inf

    def start(
        self, function: Callable[[], T], on_answer: Callable[[T | BaseException], None]
    ) -> None:
        """The coordinator calls `on_answer` once: with the result, the error or a timeout."""
        call = _Call(function, on_answer, time.monotonic() + self.timeout)
        self._unanswered[call] = None
        self._threads.run(self._make, (call,))

    def abandon_overdue(self, now: float) -> None:
        while self.next_deadline <= now:
            error = TimeoutError(f"the source did not answer within {self.timeout} s")
            self._answer(next(iter(self._unanswered)), error)

    def _make(self, call: _Call) -> None:
        try:
            answer = call.function()
        except BaseException as error:
            answer = error
        self._post(self._answer, call, answer)

    def _answer(self, call: _Call, answer: object) -> None:
        if call in self._unanswered:
            del self._unanswered[call]
            call.on_answer(answer)
