"""A lazy map made of futures: a bounded window over an input that may be endless."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Mapper:
    """Yields each item with its result or error. Leaving early cancels what has not started.

    Attributes:
        start: Given an item and the futures of those before it, returns the item's future.
            One call may be made inside another, and then those of both count as before it.
    """

    start: Callable[[Any, Iterable[Future[Any]]], Future[Any]]
    width: int
    ordered: bool
    _untaken: set[Future[Any]] = field(default_factory=set, init=False)

    def __call__(self, items: Iterable[T]) -> Generator[tuple[T, Any], None, None]:
        window: dict[Future[Any], T] = {}
        input_error = None
        try:
            try:
                for item in items:
                    window[future := self._future_of(item)] = item
                    self._untaken.add(future)
                    while window and (len(window) >= self.width or next(iter(window)).done()):
                        yield self._take(window)
            except Exception as error:  # It is raised in its place, after earlier results.
                input_error = error
            while window:
                yield self._take(window)
        finally:
            for future in window:
                future.cancel()
        if input_error:
            raise input_error

    def _future_of(self, item: T) -> Future[Any]:
        try:
            return self.start(item, self._untaken)
        except Exception as error:
            refused: Future[Any] = Future()
            refused.set_exception(error)
            return refused

    def _take(self, window: dict[Future[Any], T]) -> tuple[T, Any]:
        future = next(iter(window) if self.ordered else concurrent.futures.as_completed(window))
        try:
            outcome = future.result()
        except Exception as error:
            outcome = error
        self._untaken.discard(future)
        return window.pop(future), outcome
