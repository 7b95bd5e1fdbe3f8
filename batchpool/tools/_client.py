"""What every bundled client shares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from types import TracebackType
from typing import TypeVar

from typing_extensions import Self

from batchpool import BatchPool

T = TypeVar("T")


class Client:
    """A typed, thread-safe face on a pool.

    Attributes:
        pool: The pool, for its stats, events and other calls.
    """

    def __init__(self, pool: BatchPool) -> None:
        self.pool = pool

    def close(self) -> None:
        """Finish the submitted work, and end the workers."""
        self.pool.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.pool.__exit__(exc_type, exc, traceback)


def commands_for(
    items: Iterable[T], make_command: Callable[[T], str | bytes]
) -> Iterator[str | bytes | Exception]:
    """Input for `BatchPool.map`, in which an item that is refused fails only itself."""
    if isinstance(items, (str, bytes)):
        raise TypeError("expected an iterable of items, not a single string")

    def attempt(item: T) -> str | bytes | Exception:
        try:
            return make_command(item)
        except Exception as error:
            return error

    return map(attempt, items)
