"""The blocking, future and bulk forms of tasks that hold something, such as a temporary file."""

from __future__ import annotations

import concurrent.futures
import contextlib
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NoReturn, TypeAlias, TypeVar

from batchpool import (
    BatchPool,
    PoolFullError,
    PoolOptions,
    Program,
    Reply,
    TaskAbortedError,
    TaskFuture,
    TaskTimeoutError,
)
from batchpool.tools._client import Client

T = TypeVar("T")

Plan: TypeAlias = tuple[bytes, Callable[[Reply], T]]
"""A command, and the parser of its reply, whether that passed or failed."""
Planner: TypeAlias = Callable[[ExitStack], Plan[T]]
"""Checks a call's arguments and makes its plan. What it acquires goes on the stack."""

# Enough that workers stay busy behind one slow task, and while the caller handles results.
_WINDOW_PER_WORKER = 4


class FileClient(Client):
    """A client that releases what a task holds however the task ends."""

    def __init__(self, program: Program, options: PoolOptions) -> None:
        super().__init__(BatchPool(program, **options))
        self._queue_timeout = options.get("queue_timeout")

    def _run(self, planner: Planner[T], options: Mapping[str, Any]) -> T:
        with ExitStack() as resources:
            command, parser = planner(resources)
            try:
                return self.pool.run(command, parser=parser, **_unchecked(options))
            except Exception as error:
                self._outlast_worker(error)
                raise

    def _submit(self, planner: Planner[T], options: Mapping[str, Any]) -> TaskFuture[T]:
        try:
            return self._start(planner, options)
        except OSError as error:
            # A bad file is an outcome, not a mistake in the call, so it belongs in a future.
            return self.pool.submit(self.pool.program.version_command, parser=_raising(error))

    def _map(
        self,
        planners: Iterable[Planner[T]],
        return_exceptions: bool,
        options: Mapping[str, Any],
    ) -> Generator[T | Exception, None, None]:
        """Like `BatchPool.map`, which would hold each task's resources until it is yielded."""
        self.pool.map((), **options)  # Refuses a bad option now, not once for each item.
        ordered, task_options = split_map_options(options)
        may_queue = task_options.get("queue_timeout", self._queue_timeout) is None
        width = self.pool.stats()["max_workers"] * (_WINDOW_PER_WORKER if may_queue else 1)
        outcomes = self._outcomes(iter(planners), width, ordered, task_options)
        return raising_unless(return_exceptions, outcomes)

    def _outcomes(
        self, planners: Iterator[Planner[T]], width: int, ordered: bool, options: Mapping[str, Any]
    ) -> Generator[T | Exception, None, None]:
        window: deque[concurrent.futures.Future[T]] = deque()
        input_error = None
        try:
            while True:
                try:
                    planner = next(planners)
                except StopIteration:
                    break
                except Exception as error:  # It is raised in its place, after earlier results.
                    input_error = error
                    break
                window.append(self._start_when_there_is_room(planner, options, window))
                while window and (len(window) >= width or window[0].done()):
                    yield _take(window, ordered)
            while window:
                yield _take(window, ordered)
        finally:
            for future in window:
                future.cancel()
        if input_error:
            raise input_error

    def _start_when_there_is_room(
        self,
        planner: Planner[T],
        options: Mapping[str, Any],
        window: Iterable[concurrent.futures.Future[T]],
    ) -> concurrent.futures.Future[T]:
        try:
            return self._start(planner, options, window)
        except Exception as error:
            refused: concurrent.futures.Future[T] = concurrent.futures.Future()
            refused.set_exception(error)
            return refused

    def _start(
        self,
        planner: Planner[T],
        options: Mapping[str, Any],
        earlier: Iterable[concurrent.futures.Future[T]] = (),
    ) -> TaskFuture[T]:
        """Submit a task. If the pool is full, wait for `earlier` ones to make room."""

        def parse_and_release(reply: Reply) -> T:
            with held:
                return parser(reply)

        def release(future: concurrent.futures.Future[T]) -> None:
            with held:
                self._outlast_worker(None if future.cancelled() else future.exception())

        held = ExitStack()
        try:
            command, parser = planner(held)
            while True:
                running = [future for future in earlier if not future.done()]
                try:
                    task = self.pool.submit(
                        command, parser=parse_and_release, **_unchecked(options)
                    )
                    break
                except PoolFullError:
                    if not running:
                        raise
                    _wait_for_one(running)
        except BaseException:
            held.close()
            raise
        task.add_done_callback(release)
        return task

    def _outlast_worker(self, error: BaseException | None) -> None:
        """A worker that is still being stopped could make a file after we have tidied up."""
        if isinstance(error, (TaskTimeoutError, TaskAbortedError)):
            while error.pid in self.pool.pids():
                time.sleep(0.002)


def split_map_options(options: Mapping[str, Any]) -> tuple[bool, dict[str, Any]]:
    """Turn `MapOptions` into `ordered`, and the `TaskOptions` of each task."""
    renamed = {"timeout" if name == "task_timeout" else name: v for name, v in options.items()}
    return bool(renamed.pop("ordered", True)), renamed


def raising_unless(
    return_exceptions: bool, outcomes: Generator[T | Exception, None, None]
) -> Generator[T | Exception, None, None]:
    with contextlib.closing(outcomes):
        for outcome in outcomes:
            if isinstance(outcome, Exception) and not return_exceptions:
                raise outcome
            yield outcome


def _take(window: deque[concurrent.futures.Future[T]], ordered: bool) -> T | Exception:
    future = window[0] if ordered else _wait_for_one(window)
    try:
        outcome: T | Exception = future.result()
    except Exception as error:
        outcome = error
    window.remove(future)
    return outcome


def _wait_for_one(futures: Iterable[concurrent.futures.Future[T]]) -> concurrent.futures.Future[T]:
    return next(concurrent.futures.as_completed(futures))


def _unchecked(options: Mapping[str, Any]) -> dict[str, Any]:
    return {**options, "check": False}


def _raising(error: Exception) -> Callable[[Reply], NoReturn]:
    def parser(reply: Reply) -> NoReturn:
        raise error

    return parser
