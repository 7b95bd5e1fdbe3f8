"""A condition variable that is cheap to keep, for futures that wait by the thousand."""

from __future__ import annotations

import threading


class LazyCondition:
    """What a `Future` uses of `threading.Condition`, which is made only when a thread waits.

    A real one is eight objects. With one for each queued task, the garbage collector's walks over
    them cost more than the tasks do.
    """

    __slots__ = ("_lock", "_waited_on")

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._waited_on: threading.Condition | None = None

    def acquire(self) -> bool:
        return self._lock.acquire()

    def release(self, *exception: object) -> None:
        self._lock.release()

    __enter__ = acquire
    __exit__ = release

    def wait(self, timeout: float | None = None) -> bool:
        self._waited_on = self._waited_on or threading.Condition(self._lock)
        return self._waited_on.wait(timeout)

    def notify_all(self) -> None:
        if self._waited_on:
            self._waited_on.notify_all()
