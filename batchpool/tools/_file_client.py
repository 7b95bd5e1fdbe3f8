"""The blocking, future and bulk forms of tasks that hold something, such as a temporary file."""

from __future__ import annotations

import concurrent.futures
import time
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from typing import Any, NoReturn, TypeAlias, TypeVar, cast

from batchpool import (
    BatchPool,
    PoolClosedError,
    PoolFullError,
    PoolOptions,
    Program,
    Reply,
    TaskAbortedError,
    TaskFuture,
    TaskOptions,
    TaskTimeoutError,
)
from batchpool.tools._client import Client
from batchpool.tools._mapper import Mapper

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
        self._options = options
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
        return self._bulk(
            lambda mapper: (outcome for _, outcome in mapper(planners)), return_exceptions, options
        )

    def _bulk(
        self,
        outcomes_by: Callable[[Mapper], Generator[T | Exception, None, None]],
        return_exceptions: bool,
        options: Mapping[str, Any],
    ) -> Generator[T | Exception, None, None]:
        # An empty map refuses a bad option now, and warns if nobody ever iterates.
        nothing: Iterable[Any] = self.pool.map((), **options)

        def results() -> Generator[T | Exception, None, None]:
            yield from nothing
            with closing(outcomes_by(self._mapper(options))) as outcomes:
                for outcome in outcomes:
                    if isinstance(outcome, Exception) and not return_exceptions:
                        raise outcome
                    yield outcome

        return results()

    def _mapper(self, options: Mapping[str, Any]) -> Mapper:
        renamed, ordered = _per_task(options), bool(options.get("ordered", True))
        may_queue = renamed.get("queue_timeout", self._queue_timeout) is None
        width = self.pool.stats()["max_workers"] * (_WINDOW_PER_WORKER if may_queue else 1)
        return Mapper(
            lambda planner, earlier: self._start(planner, renamed, earlier), width, ordered
        )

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
                    next(concurrent.futures.as_completed(running))
        except BaseException:
            held.close()
            raise
        task.add_done_callback(release)
        return task

    def _follow_up(self, options: Mapping[str, Any], command: bytes) -> Reply:
        """Run a further command of a task that was accepted, even if the pool now takes no more."""
        once: TaskOptions = {"check": False, "retries": 0, "queue_timeout": None}
        once = {**cast(TaskOptions, _per_task(options)), **once}
        with suppress(PoolClosedError, PoolFullError):
            return self.pool.run(command, **once)
        alone: PoolOptions = {**self._options, "min_workers": 0}
        with BatchPool(self.pool.program, **alone) as spare:
            return spare.run(command, **once)

    def _outlast_worker(self, error: BaseException | None) -> None:
        """A worker that is still being stopped could make a file after we have tidied up."""
        if isinstance(error, (TaskTimeoutError, TaskAbortedError)):
            while error.pid in self.pool.pids():
                time.sleep(0.002)


def _unchecked(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a task whose parser is to get failed replies too."""
    return {**options, "check": False}


def _per_task(options: Mapping[str, Any]) -> dict[str, Any]:
    """Turn `MapOptions` into the `TaskOptions` of each task."""
    renamed = {"task_timeout": "timeout"}
    return {renamed.get(name, name): v for name, v in options.items() if name != "ordered"}


def _raising(error: Exception) -> Callable[[Reply], NoReturn]:
    def parser(reply: Reply) -> NoReturn:
        raise error

    return parser
