"""The pool, as its users see it."""

from __future__ import annotations

import os
import queue
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Generator, Iterable, Mapping
from types import TracebackType
from typing import Any, Literal, TypeVar, overload

from typing_extensions import Self, Unpack

from batchpool._options import check_count, check_function, check_names, check_seconds
from batchpool.errors import PoolClosedError, PoolFullError
from batchpool.pool import _host
from batchpool.pool._call import Call, MapOptions, TaskOptions, checked_call
from batchpool.pool._engine import Engine
from batchpool.pool._events import Event
from batchpool.pool._future import TaskFuture
from batchpool.pool._ledger import Listeners
from batchpool.pool._mapping import map_commands
from batchpool.pool._settings import PoolOptions, Settings
from batchpool.pool._stats import Counters, PoolStats
from batchpool.pool._task import Task
from batchpool.process import _system
from batchpool.protocol._program import Command, Program
from batchpool.protocol._reply import Reply

T = TypeVar("T")
E = TypeVar("E", bound=Event)

_NEVER_ITERATED = "nothing ran, because the results were never asked for: iterate, or use list()"


class BatchPool:
    """Warm processes of one program, shared safely by any number of threads.

    Making a pool starts no thread and no process, and after a fork it starts its own, so one at
    module level is fine. `PoolOptions` lists the options.
    """

    def __init__(self, program: Program, **options: Unpack[PoolOptions]) -> None:
        if not isinstance(program, Program):
            raise TypeError(f"program must be a Program, not {program!r}")
        check_names("BatchPool", options, PoolOptions.__annotations__)
        self.program = program
        self._settings = Settings(**options)
        self._max_workers = self._settings.max_workers
        self._encode = program._dialect.encode
        self._plain_call = checked_call(self._settings, None, {})
        self._listeners = Listeners()
        self._engine: Engine | None = None
        self._locks: dict[int, threading.RLock] = {}
        self._closed = False

    @overload
    def run(
        self, command: Command, *, parser: None = None, **options: Unpack[TaskOptions]
    ) -> Reply: ...
    @overload
    def run(
        self, command: Command, *, parser: Callable[[Reply], T], **options: Unpack[TaskOptions]
    ) -> T: ...
    def run(
        self,
        command: Command,
        *,
        parser: Callable[[Reply], Any] | None = None,
        **options: Unpack[TaskOptions],
    ) -> Any:
        """Run a command, and return its `Reply`, or `parser(reply)`. See `TaskOptions`.

        If the wait is interrupted, the task is withdrawn, and stopped if it is running.
        """
        settled: queue.SimpleQueue[Task] = queue.SimpleQueue()
        task = Task(command, self._encode(command), self._call(parser, options), settled.put)
        engine = self._running()
        try:
            engine.submit(task)
            _system.interruptible_get(settled)
        except PoolFullError:
            raise
        except BaseException:
            engine.abort(task)
            raise
        return task.result(engine.parser_raised)

    @overload
    def submit(
        self, command: Command, *, parser: None = None, **options: Unpack[TaskOptions]
    ) -> TaskFuture[Reply]: ...
    @overload
    def submit(
        self, command: Command, *, parser: Callable[[Reply], T], **options: Unpack[TaskOptions]
    ) -> TaskFuture[T]: ...
    def submit(
        self,
        command: Command,
        *,
        parser: Callable[[Reply], Any] | None = None,
        **options: Unpack[TaskOptions],
    ) -> TaskFuture[Any]:
        """Like `run`, but return a future at once. A full or closed pool raises here."""
        data, call = self._encode(command), self._call(parser, options)
        engine = self._running()
        future: TaskFuture[Any] = TaskFuture(engine)
        future._task = task = Task(command, data, call, future._deliver)
        task.future = future
        engine.submit(task)
        return future

    @overload
    def map(
        self,
        commands: Iterable[Command | Exception],
        *,
        parser: None = None,
        return_exceptions: Literal[False] = False,
        **options: Unpack[MapOptions],
    ) -> Generator[Reply, None, None]: ...
    @overload
    def map(
        self,
        commands: Iterable[Command | Exception],
        *,
        parser: Callable[[Reply], T],
        return_exceptions: Literal[False] = False,
        **options: Unpack[MapOptions],
    ) -> Generator[T, None, None]: ...
    @overload
    def map(
        self,
        commands: Iterable[Command | Exception],
        *,
        parser: None = None,
        return_exceptions: bool,
        **options: Unpack[MapOptions],
    ) -> Generator[Reply | Exception, None, None]: ...
    @overload
    def map(
        self,
        commands: Iterable[Command | Exception],
        *,
        parser: Callable[[Reply], T],
        return_exceptions: bool,
        **options: Unpack[MapOptions],
    ) -> Generator[T | Exception, None, None]: ...
    def map(
        self,
        commands: Iterable[Command | Exception],
        *,
        parser: Callable[[Reply], Any] | None = None,
        return_exceptions: bool = False,
        **options: Unpack[MapOptions],
    ) -> Generator[Any, None, None]:
        """Yield each command's result, reading the input only a little ahead. See `MapOptions`.

        With `return_exceptions`, an error is yielded in place of its result. Leaving early cancels
        the tasks that have not started. An exception in the input stands for that item's outcome.
        """
        if isinstance(commands, (str, bytes)):
            raise TypeError("map takes an iterable of commands; use run for a single one")
        check_names("map", options, MapOptions.__annotations__)
        renamed = {"timeout" if k == "task_timeout" else k: v for k, v in options.items()}
        ordered = bool(renamed.pop("ordered", True))
        call = self._call(parser, renamed)
        self._refuse_if_closed()
        results = map_commands(
            self._running,
            self._encode,
            iter(commands),
            call,
            ordered=ordered,
            return_exceptions=return_exceptions,
            queueing=call.queue_timeout is None and self._settings.max_queued is None,
            on_start=lambda: unused.detach(),
        )
        # An executor's `map` is eager, so people expect a bare call to do the work.
        unused: Any = weakref.finalize(results, warnings.warn, _NEVER_ITERATED, RuntimeWarning, 2)
        return results

    def start(self) -> None:
        """Start a worker now, and raise `WorkerStartError` if it cannot. This is optional."""
        self._running().start_worker()

    def resize(self, max_workers: int) -> None:
        """Change `max_workers`. Surplus workers finish their tasks first."""
        check_count("max_workers", max_workers)
        with self._lock():
            self._max_workers = max_workers
            if engine := self._current():
                engine.resize(max_workers)

    def recycle(self) -> None:
        """Replace every worker, each once it is idle. Later tasks run on new ones."""
        if engine := self._current():
            engine.recycle()

    def pids(self) -> list[int]:
        """The process ids of the workers."""
        engine = self._current()
        return engine.pids() if engine else []

    def stats(self) -> PoolStats:
        """A snapshot of the pool, ready to be served as JSON."""
        if engine := self._current():
            return engine.stats()
        return Counters().snapshot(closed=self._closed, max_workers=self._max_workers)

    def on(self, event_type: type[E], listener: Callable[[E], object]) -> Callable[[], None]:
        """Call `listener` with each such event, in order. Returns a function that stops this."""
        if not (isinstance(event_type, type) and issubclass(event_type, Event)):
            raise TypeError(f"event_type must be a class such as WorkerEnded, not {event_type!r}")
        return self._listeners.add(event_type, check_function("listener", listener))

    def shutdown(
        self, wait: bool = True, *, cancel_futures: bool = False, timeout: float | None = None
    ) -> None:
        """Take no more tasks, finish those submitted, and end the workers.

        Args:
            wait: Return only when every future is settled and every child is reaped.
            cancel_futures: Cancel the tasks that have not started.
            timeout: After this long, cancel what is waiting and abort what is running.
        """
        check_seconds("timeout", timeout, optional=True, zero=True)
        deadline = None if timeout is None else time.monotonic() + timeout
        with self._lock():
            self._closed = True
            engine = self._current()
        if engine:
            engine.shutdown(cancel_waiting=cancel_futures, deadline=deadline)
            if wait:
                engine.wait(deadline)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.shutdown(timeout=0 if isinstance(exc, KeyboardInterrupt) else None)

    def __reduce__(self) -> str:
        raise TypeError("a BatchPool cannot be pickled: keep it at module level in each process")

    def _call(self, parser: Callable[[Reply], Any] | None, options: Mapping[str, Any]) -> Call:
        if parser is None and not options:
            return self._plain_call
        return checked_call(self._settings, parser, options)

    def _lock(self) -> threading.RLock:
        """One for each process: a lock that a fork copied may be held for ever."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _current(self) -> Engine | None:
        engine = self._engine
        return engine if engine and engine.pid == os.getpid() else None

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise PoolClosedError("the pool has been shut down")

    def _running(self) -> Engine:
        """This process's engine, launched if there is none yet or its dispatcher has crashed."""
        engine = self._engine
        if engine and engine.pid == os.getpid() and not self._closed and not engine.finished:
            return engine
        with self._lock():
            self._refuse_if_closed()
            engine = self._current()
            if engine is None or engine.crashed:
                engine = Engine(self.program, self._settings, self._listeners)
                engine.resize(self._max_workers)
                _host.register(engine)
                engine.launch()
                weakref.finalize(self, _forgotten, engine).atexit = False
                self._engine = engine
            return engine


def _forgotten(engine: Engine) -> None:
    if engine.pid == os.getpid() and not engine.closing:
        engine.shutdown()
        warnings.warn("a BatchPool was never shut down", ResourceWarning, stacklevel=1)
