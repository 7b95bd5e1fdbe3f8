"""The tasks that are waiting for a worker."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import OrderedDict

from batchpool.pool._task import Task


class TaskQueue:
    """First in, first out, with deadlines. No operation costs more for a longer queue.

    Attributes:
        waiting: The tasks in order, each with its deadline. Others may read it.
    """

    def __init__(self) -> None:
        self.waiting: OrderedDict[Task, float] = OrderedDict()
        self._deadlines: list[tuple[float, int, Task]] = []
        self._tiebreak = itertools.count()

    def add(self, task: Task) -> None:
        if task.call.queue_timeout is None:
            self.waiting[task] = math.inf
            return
        self.waiting[task] = deadline = task.submitted_at + task.call.queue_timeout
        # Entries outlive their tasks' wait, so sweep them out once they are the majority.
        if len(self._deadlines) > 2 * len(self.waiting) + 64:
            self._deadlines = [entry for entry in self._deadlines if self._stands(entry)]
            heapq.heapify(self._deadlines)
        heapq.heappush(self._deadlines, (deadline, next(self._tiebreak), task))

    def put_back(self, tasks: list[Task]) -> None:
        """Return tasks to the front. They had reached a worker, so they have no deadline now."""
        for task in reversed(tasks):
            self.waiting[task] = math.inf
            self.waiting.move_to_end(task, last=False)

    def take(self, count: int) -> list[Task]:
        waiting = self.waiting
        return [waiting.popitem(False)[0] for _ in range(min(count, len(waiting)))]

    def remove(self, task: Task) -> None:
        self.waiting.pop(task, None)

    def take_expired(self, now: float) -> list[Task]:
        expired = []
        while self.next_deadline() <= now:
            expired.append(task := heapq.heappop(self._deadlines)[2])
            del self.waiting[task]
        return expired

    def next_deadline(self) -> float:
        deadlines = self._deadlines
        while deadlines:
            if self._stands(deadlines[0]):
                return deadlines[0][0]
            heapq.heappop(deadlines)
        return math.inf

    def _stands(self, entry: tuple[float, int, Task]) -> bool:
        return self.waiting.get(entry[2]) == entry[0]
