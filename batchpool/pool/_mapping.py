"""`BatchPool.map`: a bounded window of tasks over an input that may be endless."""

from __future__ import annotations

import queue
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Any

from batchpool.errors import PoolFullError, WorkerStartError
from batchpool.pool._call import Call
from batchpool.pool._engine import Engine
from batchpool.pool._task import Task
from batchpool.process import _system

# Enough that workers stay busy behind one slow task, and while the caller handles results.
_WINDOW_PER_PLACE = 4
# While a program cannot start, each attempt fails one window, so the window grows up to this.
_WIDEST_WINDOW = 4096


def map_commands(
    engine_for_task: Callable[[], Engine],
    encode: Callable[[str | bytes], bytes],
    commands: Iterator[Any],
    call: Call,
    *,
    ordered: bool,
    return_exceptions: bool,
    queueing: bool,
    on_start: Callable[[], object],
) -> Generator[Any, None, None]:
    """Yield each command's result. Without `queueing`, no more are submitted than can run."""
    on_start()
    engine = engine_for_task()
    per_place = _WINDOW_PER_PLACE if queueing else 1
    widened = 0
    settled: queue.SimpleQueue[Task] = queue.SimpleQueue()
    deliver = settled.put
    window: dict[Task, bool] = {}  # Each task that is not yet yielded, and whether it is ready.
    upcoming: deque[Task] = deque()  # Those to yield next, in order.
    refused: Task | None = None
    input_error: Exception | None = None
    exhausted = False
    try:
        while True:
            if not exhausted and len(window) < engine.capacity * per_place + widened:
                task, refused = refused, None
                try:
                    if task is None:
                        task = Task(next(commands), b"", call, deliver)
                except StopIteration:
                    exhausted = True
                    continue
                except Exception as error:  # It is raised in its place, after earlier results.
                    exhausted, input_error = True, error
                    continue
                window[task] = False
                try:
                    if isinstance(task.command, Exception):
                        raise task.command
                    task.data = encode(task.command)
                    if engine.closing or engine.finished:
                        engine = engine_for_task()
                    engine.submit(task)
                except Exception as error:
                    if isinstance(error, PoolFullError) and len(window) > 1:
                        del window[task]
                        refused = task  # One of ours will finish and make room.
                    else:
                        task.outcome = error
                        deliver(task)
                if ordered and not refused:
                    upcoming.append(task)
                # Keep filling the window, unless that holds back a result.
                if not refused and settled.empty() and not (upcoming and window[upcoming[0]]):
                    continue
            elif not window:
                break

            if not (upcoming and window[upcoming[0]]):
                task = _system.interruptible_get(settled)
                window[task] = True
                if not ordered:
                    upcoming.append(task)
                elif task is not upcoming[0]:
                    continue
            task = upcoming.popleft()
            del window[task]
            try:
                result = task.result(engine.parser_raised)
            except Exception as error:
                if not return_exceptions:
                    raise
                result = error
                if isinstance(error, WorkerStartError) and queueing:
                    widened = min(widened + 1, _WIDEST_WINDOW)
            yield result
    finally:
        if window:
            engine.cancel(*window)
    if input_error:
        raise input_error
