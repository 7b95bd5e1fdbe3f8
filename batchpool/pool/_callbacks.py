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

from batchpool.process._threads import start_thread

logger = logging.getLogger("batchpool")

_Job = tuple[Callable[..., object], tuple[Any, ...]]

_FREELY_STARTED = 8
_SAMPLE = 0.005


class Runner:
    """Runs jobs in no fixed order. One thread is always kept spare, so no job waits on another."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._threads: set[threading.Thread] = set()
        self._spare = 0
        self._taken = 0
        self._allowance = _FREELY_STARTED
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
        self._threads.add(start_thread("callbacks", self._work, vital=False))
        self._spare += 1

    def _hold_back_while_busy(self) -> None:
        """Jobs that wait get ever more threads. Jobs that compute would only fight for the GIL."""
        while len(self._threads) > self._allowance:
            taken, used = self._taken, time.process_time()
            time.sleep(_SAMPLE)
            if time.process_time() - used < _SAMPLE / 2:
                self._allowance = 2 * len(self._threads)
            elif taken == self._taken:
                return

    def _work(self) -> None:
        self._hold_back_while_busy()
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
                    self._allowance = _FREELY_STARTED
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
