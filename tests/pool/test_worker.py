"""The dispatcher's parts, alone: no thread, process or clock."""

import math
import random

from batchpool.pool._call import checked_call
from batchpool.pool._policy import SpawnBackoff, Wear
from batchpool.pool._settings import Settings
from batchpool.pool._task import Task
from batchpool.pool._task_queue import TaskQueue
from batchpool.pool._worker import State, Worker
from batchpool.process._child import Stop
from batchpool.protocol._tokens import fresh_ids
from tests.support.programs import exact


class PaperChild:
    def __init__(self):
        self.sent, self.stops = [], []

    def send(self, exchanges):
        assert not self.stops
        self.sent += [exchange.command for exchange in exchanges]

    def stop(self, how):
        self.stops.append(how)

    def doomed(self):
        return False

    half_written = holds_output = doomed


def make_task(**options):
    return Task("t", b"t", checked_call(Settings(), None, options), id)


def make_worker(depth=1, **settings):
    program = exact(setup_commands=["setup"], health_check_command="check", pipeline_depth=depth)
    return Worker(program, Settings(**settings), 0, PaperChild(), fresh_ids(), 0.0)


def answer(worker, now):
    worker.in_flight.popleft()
    worker.review(now)
    return worker.state


def test_a_workers_life():
    worker = make_worker(max_worker_age=None)
    assert (worker.state, worker.deadline) == (State.STARTING, 15)
    assert (answer(worker, 1), worker.deadline) == (State.STARTING, 16)
    assert (answer(worker, 2), worker.room, worker.deadline) == (State.IDLE, 1, 602)
    worker.assign([make_task(timeout=5)], 10)
    assert (worker.state, worker.room, worker.deadline) == (State.BUSY, 0, 15)
    worker.note_failure()
    assert answer(worker, 11) is State.CHECKING
    worker.retire("recycled")
    worker.retire("retired")
    assert (answer(worker, 12), worker.end_reason) == (State.ENDING, "recycled")
    assert (worker.child.sent, worker.child.stops) == ([b"setup", b"t", b"check"], [Stop.ASK])


def test_random_histories_keep_the_invariants():
    rng = random.Random(1)
    for _ in range(500):
        depth = rng.choice([1, 4])
        worker = make_worker(depth, max_tasks_per_worker=9, health_check_interval=7)
        for now in range(40):
            step = rng.random()
            if step < 0.4 and worker.room:
                worker.assign([make_task() for _ in range(rng.randint(1, worker.room))], now)
            elif step < 0.9 and worker.in_flight:
                worker.in_flight.popleft()
            elif step > 0.99:
                unanswered = bool(worker.in_flight) and worker.state is not State.ENDING
                worker.end("timeout")
                assert not unanswered or worker.child.stops == [Stop.SIGNAL]
            elif step > 0.98:
                worker.retire("recycled")
            worker.review(now)
            assert len(worker.in_flight) + worker.room <= depth
            assert worker.wear.tasks + worker.room <= 9
            assert len(worker.child.stops) == (worker.state is State.ENDING)
            assert not worker.room or (not worker.end_reason and worker.serving)
            assert all(e.task for e in worker.in_flight) or len(worker.in_flight) == 1


def test_ages_are_jittered_below_the_limit():
    ages = {Wear(Settings(), 0).expires_at for _ in range(50)}
    assert len(ages) == 50
    assert all(3240 <= age <= 3600 for age in ages)


def test_spawn_delays_double_to_a_cap_and_reset_after_service():
    backoff, delays = SpawnBackoff(), []
    for _ in range(5000):
        backoff.setback(0)
        delays.append(backoff.not_before)
    assert delays[:3] + delays[-1:] == [0.05, 0.1, 0.2, 1]
    assert [backoff.allowance(4, *state) for state in ((0, 0.5), (0, 1), (1, 1))] == [0, 1, 0]
    backoff.started()
    backoff.served()
    assert (backoff.allowance(4, 1, 0), backoff.setbacks) == (4, 0)


def test_the_task_queue_agrees_with_a_plain_list():
    rng, queue, model = random.Random(1), TaskQueue(), {}
    for now in range(5000):
        step = rng.random()
        if step < 0.5:
            task = make_task(queue_timeout=(timeout := rng.choice([None, 0, 3, 9999])))
            task.submitted_at = now
            queue.add(task)
            model[task] = math.inf if timeout is None else now + timeout
        elif step < 0.7 and model:
            queue.remove(task := rng.choice(list(model)))
            del model[task]
        elif step < 0.9:
            taken = queue.take(2)
            assert taken == list(model)[:2]
            model = dict(list(model.items())[2:])
            if rng.random() < 0.3:
                queue.put_back(taken)
                model = dict.fromkeys(taken, math.inf) | model
        else:
            assert set(queue.take_expired(now)) == {t for t, due in model.items() if due <= now}
            model = {task: due for task, due in model.items() if due > now}
        assert queue.next_deadline() == min(model.values(), default=math.inf)
