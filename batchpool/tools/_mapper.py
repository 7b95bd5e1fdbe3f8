"""A lazy map made of futures: a bounded window over an input that may be endless."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Mapper:
    """Yields each item with its result or error. Leaving early cancels what has not started.

    Attributes:
        start: Given an item and the futures of those before it, returns the item's future.
    """

    start: Callable[[Any, Iterable[Future[Any]]], Future[Any]]
    width: int
    ordered: bool

    def __call__(self, items: Iterable[T]) -> Generator[tuple[T, Any], None, None]:
        window: dict[Future[Any], T] = {}
        input_error = None
        try:
            try:
                for item in items:
                    window[self._future_of(item, window)] = item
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

    def _future_of(self, item: T, window: dict[Future[Any], T]) -> Future[Any]:
        try:
            return self.start(item, window)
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
        return window.pop(future), outcome
