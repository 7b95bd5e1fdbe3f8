from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from batchpool.stream._log import logger

T = TypeVar("T")

#: For how many seconds a call that should be ending may stay blocked before it is abandoned.
GRACE = 1.0


class Threads:
    """All the threads of one stream. They are daemons, so a blocked one can be abandoned.

    Calls given to `run` never wait for each other, yet quick ones share a thread: only one
    thread is woken at a time, and it wakes the next only if calls are still waiting by then.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: deque[tuple[Callable[[Any], None], Any]] = deque()
        self._idle: list[tuple[threading.Lock, threading.Thread]] = []
        self._is_waking = False
        self._is_closed = False
        self._local = threading.local()

    def owns_current_thread(self) -> bool:
        return hasattr(self._local, "is_ours")

    def start(self, name: str, function: Callable[[], None]) -> threading.Thread:
        """Run `function` on a thread of its own."""

        def run() -> None:
            self._local.is_ours = True
            function()

        thread = threading.Thread(target=run, name=f"batchpool-stream-{name}", daemon=True)
        thread.start()
        return thread

    def run(self, function: Callable[[T], None], arguments: Iterable[T]) -> None:
        """Call `function`, which must not raise, with each argument on the shared threads."""
        with self._lock:
            self._calls.extend([(function, argument) for argument in arguments])
            self._wake_one()

    def run_briefly(self, function: Callable[[], None]) -> None:
        """Call `function`, which must not raise, and wait for it no longer than `GRACE`."""
        returned = threading.Event()

        def call(_: None) -> None:
            function()
            returned.set()

        self.run(call, (None,))
        returned.wait(GRACE)

    def close(self) -> None:
        """End the idle threads now, and the others when their calls return."""
        with self._lock:
            self._is_closed = True
            idle, self._idle = self._idle, []
        for alarm, thread in idle:
            alarm.release()
            thread.join()

    def _wake_one(self) -> None:
        if self._is_waking or not self._calls:
            return
        if self._idle:
            self._idle.pop()[0].release()
        else:
            try:
                self.start("worker", self._work)
            except RuntimeError as error:  # A limit, or Python 3.12 on its way out.
                logger.info("Calls must wait for a free thread: %s", error)
                return
        self._is_waking = True

    def _work(self) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        while True:
            with self._lock:
                self._is_waking = False
            while self._run_next(alarm):
                pass
            if self._is_closed:
                return
            alarm.acquire()

    def _run_next(self, alarm: threading.Lock) -> bool:
        with self._lock:
            if not self._calls:
                if not self._is_closed:
                    self._idle.append((alarm, threading.current_thread()))
                return False
            function, argument = self._calls.popleft()
            self._wake_one()
        function(argument)
        return True
