"""A pool's workers, indexed so that finding one for a task takes constant time."""

from __future__ import annotations

import math
from collections.abc import Iterator

from batchpool.pool._worker import ENDING, IDLE, STARTING, Worker


class Roster:
    """Every worker that is not yet reaped. One that is ending keeps its slot until then.

    Attributes:
        starting: With those that are going without having been of use. If a successor could start
            before their failure is known, tasks would wait for one after another, for ever.
        failed_at: When each slot's last worker failed to start, if it did.
        idle: Those that can take a task at once. The last one in is used first, so that a pool
            with too many lets the others reach `max_idle`.
        open: Busy ones that can have more written ahead.
    """

    def __init__(self) -> None:
        self.workers: dict[int, Worker] = {}
        self.starting: set[Worker] = set()
        self.failed_at: dict[int, float] = {}
        self.idle: dict[Worker, None] = {}
        self.open: dict[Worker, None] = {}

    def free_slot(self, slots: int) -> int:
        """The lowest, but those that failed to start come last: each may run its own program."""
        free = (slot for slot in range(slots) if slot not in self.workers)
        return min(free, key=lambda slot: self.failed_at.get(slot, -math.inf))

    def add(self, worker: Worker) -> None:
        self.workers[worker.slot] = worker
        self.starting.add(worker)

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.slot]
        self.starting.discard(worker)

    def refile(self, worker: Worker) -> None:
        """Call whenever a worker's state or room may have changed."""
        if worker.room and worker.state is IDLE:
            self.idle[worker] = None
        else:
            self.idle.pop(worker, None)
        if worker.room and worker.state is not IDLE:
            self.open[worker] = None
        elif self.open:
            self.open.pop(worker, None)
        if worker.state is ENDING and worker.was_no_use:
            self.starting.add(worker)
        elif self.starting and worker.state is not STARTING:
            self.starting.discard(worker)

    def staying(self) -> list[Worker]:
        """Those that can still be given tasks, now or once they have started."""
        return [w for w in self.workers.values() if w.state is not ENDING and not w.end_reason]

    def shares(self, waiting: int) -> Iterator[tuple[Worker, int]]:
        """Who should get how many of the waiting tasks, the emptiest first."""
        idle = self.idle
        if waiting <= len(idle):
            for _ in range(waiting):
                yield idle.popitem()[0], 1
            return
        takers = [*idle, *sorted(self.open, key=lambda worker: len(worker.in_flight))]
        # Fill them to one level. Workers that are starting count too, so some is left for them.
        total = waiting + sum(len(worker.in_flight) for worker in self.open)
        level = -(-total // (len(takers) + len(self.starting)))
        for worker in takers:
            if (count := min(worker.room, level - len(worker.in_flight))) > 0:
                yield worker, count
