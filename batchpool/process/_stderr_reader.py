"""The thread that reads a worker's stderr."""

from __future__ import annotations

import os
import threading
import time
from collections import deque

from batchpool.process import _system
from batchpool.process._descriptors import Bell, Descriptor
from batchpool.protocol._lines import Filtered, LineFilter

READ_SIZE = 65536
_QUEUED_READS = 64


def read_rest(pipe: Descriptor) -> bytes:
    """What a pipe holds now. EOF may never come: a descendant can keep the pipe open."""
    size = _system.bytes_in_pipe(pipe.number)
    return os.read(pipe.number, size) if size else b""


class StderrReader:
    """Reads stderr, filters its lines, and queues them for the stdout reader, whose bell it rings.

    Attributes:
        busy: It has, or is about to have, output in its hands. Set before each read and cleared
            once the output is queued, so a look at the pipe, then this, then `queue` misses none.
        last_read: When output last came.
    """

    def __init__(self, pipe: Descriptor, lines: LineFilter, bell: Bell, consumer: Bell) -> None:
        self.pipe = pipe
        self.lines = lines
        self._bell = bell
        self._consumer = consumer
        self._room = threading.Semaphore(_QUEUED_READS)
        self._stopping = False
        self.queue: deque[Filtered] = deque()
        self.busy = False
        self.done = False
        self.last_read = 0.0

    def take(self) -> Filtered:
        filtered = self.queue.popleft()
        self._room.release()
        return filtered

    def flush_fragment(self) -> None:
        """Have the unterminated line judged and queued, unless more of it comes first."""
        self._bell.ring()

    def stop(self) -> None:
        """Have it queue what is left and end, without waiting for EOF."""
        self._stopping = True
        self._room.release(_QUEUED_READS)
        self._bell.ring()

    def run(self) -> None:
        try:
            self._read_until_ended()
            self._hand_on(self.lines.flush())
        finally:
            self.done = True
            self.busy = False
            self._consumer.ring()

    def _read_until_ended(self) -> None:
        poller = _system.new_poller()
        poller.register(self.pipe.number, _system.READABLE)
        poller.register(self._bell.heard.number, _system.READABLE)
        while True:
            ready = dict(poller.poll())
            self.busy = True
            if self._bell.heard.number in ready:
                self._bell.clear()
            if self._stopping:
                self._hand_on(self.lines.feed(read_rest(self.pipe)))
                return
            if self.pipe.number in ready:
                data = os.read(self.pipe.number, READ_SIZE)
                if not data:
                    return
                self.last_read = time.monotonic()
                self._hand_on(self.lines.feed(data))
            else:
                self._hand_on(self.lines.flush())
            self.busy = False
            self._consumer.ring()

    def _hand_on(self, filtered: Filtered) -> None:
        if any(filtered):
            self._room.acquire()
            self.queue.append(filtered)
