from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue
from types import GeneratorType

from batchpool.stream._coordinator import Coordinator
from batchpool.stream._job import Job
from batchpool.stream._source import ClosableJobs, JobReader, JobSource
from batchpool.stream._threads import GRACE, Threads
from batchpool.stream._user_code import run_callback

NOT_A_STREAM = (
    "open() must return an iterable of jobs with a close() that any thread may call, "
    "which a generator does not have"
)


class Connection:
    """One stream from a source, opened and read on a thread that can be abandoned.

    Attributes:
        opened_at: When `open` returned, if it has.
        waiting_since: When the current read began. Infinite while there is no room to read.
        has_delivered: Whether any job came.
        has_ended: Whether the stream is over. `error` then says why, unless it ended cleanly.
    """

    def __init__(
        self,
        source: JobSource,
        coordinator: Coordinator,
        threads: Threads,
        on_change: Callable[[], None],
    ) -> None:
        self._source = source
        self._coordinator = coordinator
        self._threads = threads
        self._on_change = on_change
        self._grants: SimpleQueue[int] = SimpleQueue()
        self._lock = threading.Lock()
        self._stream: ClosableJobs | None = None
        self._is_closed = False
        self.opened_at: float | None = None
        self.waiting_since = math.inf
        self.has_delivered = False
        self.has_ended = False
        self.error: BaseException | None = None
        self._reader = threads.start("reader", self._run)

    def close(self) -> None:
        """End the stream, and wait briefly for its last jobs."""
        with self._lock:
            self._is_closed = True
            stream = self._stream
        self._grants.put(0)
        deadline = time.monotonic() + GRACE
        if stream is not None:
            self._threads.run_briefly(lambda: self._close_stream(stream))
        # After a stop the source is closed next, which an open under way would undo.
        if stream is not None or self._coordinator.is_stop_requested:
            self._reader.join(max(deadline - time.monotonic(), 0))

    def _close_stream(self, stream: ClosableJobs) -> None:
        _close(stream)
        self._coordinator.note_call_returned()

    def _run(self) -> None:
        try:
            if (stream := self._open()) is not None:
                self._read(stream)
        except BaseException as error:
            self.error = error
        self._coordinator.note_call_returned()
        self.has_ended = True
        self._on_change()

    def _open(self) -> ClosableJobs | None:
        stream = self._source.open()
        is_closable = hasattr(stream, "close") and not isinstance(stream, GeneratorType)
        if not is_closable or not isinstance(stream, Iterable):
            raise TypeError(NOT_A_STREAM)
        with self._lock:
            if not self._is_closed:
                self._stream = stream
        if self._stream is None:
            _close(stream)
            return None
        self.opened_at = time.monotonic()
        self._coordinator.note_stream_opened()
        self._on_change()
        return stream

    def _read(self, stream: ClosableJobs) -> None:
        if isinstance(stream, JobReader):
            while (room := self._wait_for_room()) and (jobs := stream.read(room)) is not None:
                self._deliver(jobs)
        else:
            pushed = iter(stream)
            while (room := self._wait_for_room()) and self._read_pushed(pushed, room):
                pass

    def _read_pushed(self, pushed: Iterator[Job], room: int) -> bool:
        """Deliver `room` jobs, each as it comes. False if the stream ended first."""
        for count, job in enumerate(pushed, 1):
            self._deliver((job,))
            if count == room or self._is_closed:
                return True
        return False

    def _wait_for_room(self) -> int:
        """The number of jobs to read, or 0 once closed."""
        with self._lock:  # An old connection's request must not replace its successor's.
            if self._is_closed:
                return 0
            self._coordinator.ask_for_room(self._grants.put)
        self.waiting_since = math.inf
        room = self._grants.get()
        self.waiting_since = time.monotonic()
        return room

    def _deliver(self, jobs: Iterable[Job]) -> None:
        self.waiting_since = time.monotonic()
        if self._coordinator.deliver(jobs, is_pushed=True):
            self.has_delivered = True


def _close(stream: ClosableJobs) -> None:
    run_callback("Closing the stream", stream.close)
