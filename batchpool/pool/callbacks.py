"""The threads that run users' code, so that none of it runs on the dispatcher."""

from __future__ import annotations

import contextlib
import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from batchpool.process.threads import start_thread

logger = logging.getLogger("batchpool")

_Job = tuple[Callable[..., object], tuple[Any, ...]]

# Beyond this many threads, another takes work only if none was taken for a moment. So callbacks
# that block always get more threads, while a burst of busy ones does not get one each.
_FREELY_STARTED = 8
_STALL = 0.005


class Runner:
    """Runs jobs in no fixed order. One thread is always kept spare, so no job waits on another."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._threads: set[threading.Thread] = set()
        self._spare = 0
        self._taken = 0
        self._closed = False

    def start(self) -> None:
        with self._lock:
            self._add_thread()

    def post(self, function: Callable[..., object], *args: Any) -> None:
        with self._lock:
            if not self._closed:
                self._jobs.put((function, args))
                return
        _call(function, args)

    def close(self) -> None:
        """Let the threads end once the posted jobs are done. Later jobs run in their poster."""
        with self._lock:
            self._closed = True
            self._jobs.put(None)

    def join(self, deadline: float | None) -> None:
        if threading.current_thread() in self._threads:
            return  # A callback cannot wait for itself.
        while threads := [thread for thread in list(self._threads) if thread.is_alive()]:
            if deadline is not None and time.monotonic() >= deadline:
                return
            threads[0].join(None if deadline is None else deadline - time.monotonic())

    def _add_thread(self) -> None:
        self._threads.add(start_thread("callbacks", self._work))
        self._spare += 1

    def _work(self) -> None:
        taken = None
        while len(self._threads) > _FREELY_STARTED and taken != self._taken:
            taken = self._taken
            time.sleep(_STALL)
        while job := self._jobs.get():
            with self._lock:
                self._taken += 1
                self._spare -= 1
                if not self._spare:
                    with contextlib.suppress(RuntimeError):  # Out of threads: jobs must queue.
                        self._add_thread()
            _call(*job)
            del job  # It may be all that keeps a forgotten pool alive.
            with self._lock:
                if self._spare >= _FREELY_STARTED and not self._closed:
                    self._threads.discard(threading.current_thread())
                    return
                self._spare += 1
        self._jobs.put(None)


class Lane:
    """Runs its jobs on a runner one at a time, in order."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._jobs: deque[_Job] = deque()
        self._lock = threading.RLock()
        self._running = False

    def post(self, function: Callable[..., object], *args: Any) -> None:
        with self._lock:
            self._jobs.append((function, args))
            if self._running:
                return
            self._running = True
        self._runner.post(self._drain)

    def _drain(self) -> None:
        while True:
            with self._lock:
                if not self._jobs:
                    self._running = False
                    return
            _call(*self._jobs.popleft())


def _call(function: Callable[..., object], args: tuple[Any, ...]) -> None:
    try:
        function(*args)
    except BaseException:  # SystemExit too: it would end the thread without a word.
        logger.exception("a callback raised")
