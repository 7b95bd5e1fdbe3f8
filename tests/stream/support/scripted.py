"""Sources, handlers and callbacks that do what a test says, and record what happens to them."""

import threading
import time
from collections import defaultdict, deque
from concurrent.futures import Future
from queue import SimpleQueue

from batchpool.stream import Backoff, Job, JobSource
from tests.support.waiting import wait_until

QUICK = Backoff(0.005, 5)
END = object()


def jobs(*keys, **fields):
    return [Job(key, None, **fields) for key in keys]


class Feed:
    """A stream of what is pushed to it: jobs, an exception to raise, or END."""

    def __init__(self, *items):
        self._items = SimpleQueue()
        self.is_closed = False
        self.push(*items)

    def push(self, *items):
        for item in items:
            self._items.put(item)

    def __iter__(self):
        while (item := self._items.get()) is not END:
            if isinstance(item, BaseException):
                raise item
            yield item

    def close(self):
        self.is_closed = True
        self.push(END)


class ScriptedSource(JobSource):
    """`script[method]` holds what its next calls do: raise an error, or call a function.

    `calls[method]` lists the calls that were made, and `accepted[method]` those that returned.
    """

    def __init__(self):
        self.script = defaultdict(deque)
        self.calls = defaultdict(list)
        self.accepted = defaultdict(list)
        self.feeds = []
        self.backlog = deque()
        self.unblock = threading.Event()

    def block(self):
        self.unblock.wait()

    def feed(self, number=1):
        """The stream of that number, once it has been opened."""
        wait_until(lambda: len(self.feeds) >= number)
        return self.feeds[number - 1]

    def wait_for(self, method, count=1):
        wait_until(lambda: len(self.accepted[method]) >= count)
        return self.accepted[method]

    def open(self):
        self.feeds.append(feed := self._act("open", time.monotonic()) or Feed())
        return feed

    def poll(self, limit):
        polled = self._act("poll", limit)
        return polled or [self.backlog.popleft() for _ in range(min(limit, len(self.backlog)))]

    def complete(self, job, result):
        self._act("complete", (job.key, result))

    def fail(self, job, error):
        self._act("fail", (job.key, error))

    def release(self, job):
        self._act("release", job.key)

    def extend(self, job):
        self._act("extend", job.key)

    def close(self):
        self._act("close", None)

    def _act(self, method, call):
        self.calls[method].append(call)
        try:
            step = self.script[method].popleft()
        except IndexError:
            step = None
        if isinstance(step, BaseException):
            raise step
        answer = step and step()
        self.accepted[method].append(call)
        return answer


class Callbacks:
    """Pass `**options` to a stream. `events` then lists errors, "end", and attempt numbers."""

    def __init__(self):
        self.events = []
        self.options = {
            "on_stream_error": self.events.append,
            "on_stream_end": lambda: self.events.append("end"),
            "on_stream_reconnect": self.events.append,
        }

    @property
    def attempts(self):
        return [event for event in self.events if isinstance(event, int)]


class Stall:
    """A handler whose jobs run until `finish`, or the end of the `with` block."""

    def __init__(self):
        self.jobs = []
        self.futures = []
        self._lock = threading.Lock()
        self._is_finished = False

    def __call__(self, job):
        with self._lock:
            future = None if self._is_finished else Future()
            self.futures.append(future)
            self.jobs.append(job)
            return future

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.finish()

    def wait_for(self, count):
        wait_until(lambda: len(self.jobs) >= count)

    def finish(self):
        with self._lock:
            self._is_finished = True
        for future in self.futures:
            if future and not future.done():
                future.set_result(None)


def raising(error):
    def function(*arguments):
        raise error

    return function
