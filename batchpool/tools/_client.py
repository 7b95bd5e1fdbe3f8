"""What every bundled client shares."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from types import TracebackType
from typing import TypeAlias, TypeVar

from typing_extensions import Self

from batchpool import BatchPool, MapOptions, TaskOptions

T = TypeVar("T")
U = TypeVar("U")
Argument: TypeAlias = str | bytes | os.PathLike[str] | int | float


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

    def attempt(item: T) -> str | bytes | Exception:
        try:
            return make_command(item)
        except Exception as error:
            return error

    return map(attempt, each(items))


def each(items: Iterable[T], name: str = "the input") -> Iterator[T]:
    """Iterate, but not over the characters of one item that was meant to be in a list."""
    if isinstance(items, (str, bytes, os.PathLike)):
        raise TypeError(f"{name} must be a list or other iterable, not one {type(items).__name__}")
    return iter(items)


def argument_bytes(argument: Argument) -> bytes:
    """An argument as the system would pass it to a program."""
    if isinstance(argument, (int, float)) and not isinstance(argument, bool):
        return str(argument).encode()
    if not isinstance(argument, (str, bytes, os.PathLike)):
        raise TypeError(f"an argument must be text, a path or a number, not {argument!r}")
    data = os.fsencode(argument)
    if 0 in data:
        raise ValueError("an argument cannot hold a NUL character")
    return data


def refuse_unknown(options: Iterable[str], own: Collection[str]) -> None:
    """Call with what is left of a job's options, so that the error can name its `own` too."""
    for name in options:
        if name not in TaskOptions.__annotations__ and name not in MapOptions.__annotations__:
            raise TypeError(
                f"there is no option {name}; beside those of any task, there are {', '.join(own)}"
            )


def pair(item: tuple[T, U], shape: str) -> tuple[T, U]:
    if not isinstance(item, (tuple, list)) or len(item) != 2:
        raise TypeError(f"each item must be a {shape}, not {type(item).__name__}")
    return item
