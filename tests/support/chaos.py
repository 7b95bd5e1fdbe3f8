"""Self-checking tasks from many threads, while workers and callers misbehave."""

import collections
import concurrent.futures
import contextlib
import gc
import logging
import mmap
import random
import sys
import tempfile
import threading

import psutil

from batchpool import (
    BatchPool,
    OutputLimitError,
    ProtocolError,
    TaskAbortedError,
    TaskTimeoutError,
    WorkerDiedError,
)
from tests.support.leaks import resources
from tests.support.programs import exact, scripted

THREADS = 16
PROTOCOLS = {
    "fixed tokens": (scripted, {}),
    "exact": (exact, {}),
    "pipelined": (exact, {"pipeline_depth": 8}),
}

# What a task does besides answering, how often, and the error that this may earn it.
_MISCHIEF = [
    ("0", 0.97, None),
    ("sleep(.002)", 0.012, None),
    ("fail('{n}\\n');ok=id", 0.01, None),
    ("out('BYE\\n')", 0.002, None),
    ("out('half');die()", 0.002, WorkerDiedError),
    ("hang()", 0.001, TaskTimeoutError),
    ("[out('x' * 9999) for _ in range(9999)]", 0.001, OutputLimitError),
    ("ok=then_stray", 0.002, None),
]
# Counting each run in shared memory, one byte for each task, survives any death.
_STARTUP = """
import mmap
ran = mmap.mmap(os.open({path!r}, os.O_RDWR), 0)
answer = ok
def then_stray(data):
    answer(data)
    out(f"stray\\nPASS {{ID}}\\n" if ID else "stray\\nPASS\\n")
"""


class Chaos:
    """One run. `outcomes` counts results by kind. After each tenth, the host's resident bytes go in
    `memory`, and the number of Python's live allocations in `objects`.
    """

    def __init__(self, protocol, tasks, seed):
        self._make_program, self._options = PROTOCOLS[protocol]
        self._tasks = tasks
        self._seed = seed
        self._lock = threading.Lock()
        self._checked = 0
        self.outcomes = collections.Counter()
        self.memory = []
        self.objects = []

    def run(self):
        before = resources()
        with tempfile.NamedTemporaryFile() as file, _quiet_log():
            file.write(bytes(self._tasks))
            file.flush()
            program = self._make_program(
                _STARTUP.format(path=file.name),
                is_retirement_request=lambda line, stream: line == "BYE",
                health_check_command="answer()",
                **self._options,
            )
            with (
                mmap.mmap(file.fileno(), 0) as self._ran,
                BatchPool(program, max_workers=3, max_output_bytes=200_000) as self._pool,
                concurrent.futures.ThreadPoolExecutor(THREADS) as callers,
            ):
                list(callers.map(self._call, range(THREADS)))
                self._pool.shutdown()
                assert max(self._ran[:]) == 1, "a task ran twice"
        self.stats = self._pool.stats()
        assert sum(self.stats["tasks"].values()) == self._checked == self._tasks
        leaked = resources() - before
        assert not leaked, leaked
        return self

    def _call(self, caller):
        rng, pool = random.Random(f"{self._seed} {caller}"), self._pool
        numbers = range(caller, self._tasks, THREADS)
        for start in range(0, len(numbers), 10):
            tasks = [self._make_task(n, rng) for n in numbers[start : start + 10]]
            style = rng.random()
            if style < 0.3:
                for task in tasks:
                    self._check(task, _outcome(pool.run, task.command, **task.options))
            elif style < 0.5 and all(task.error is not TaskTimeoutError for task in tasks):
                commands = [task.command for task in tasks]
                replies = pool.map(commands, check=False, return_exceptions=True)
                for task, reply in zip(tasks, replies, strict=True):
                    self._check(task, reply)
            else:
                self._submit_and_meddle(tasks, rng)
            if rng.random() < 0.005:
                pool.resize(rng.randint(1, 4))
            if rng.random() < 0.003:
                pool.recycle()

    def _submit_and_meddle(self, tasks, rng):
        futures = [self._pool.submit(task.command, **task.options) for task in tasks]
        victim = rng.randrange(len(futures))
        if (meddling := rng.random()) < 0.1:
            futures[victim].cancel()
        elif meddling < 0.13:
            concurrent.futures.wait(futures[:victim])
            futures[victim].abort()
        assert not concurrent.futures.wait(futures, timeout=100).not_done, "an unsettled future"
        for index, (task, future) in enumerate(zip(tasks, futures, strict=True)):
            self._check(task, _outcome(future.result), index == victim and meddling < 0.13)

    def _make_task(self, n, rng):
        action, _, error = rng.choices(_MISCHIEF, [weight for _, weight, _ in _MISCHIEF])[0]
        command = f"ran[{n}]+=1;ok=answer;err('{n}\\n');{action.format(n=n)};ok('{n}\\n')"
        if "stray" in action and self._make_program is scripted:
            error = ProtocolError  # Without ids, it is a second pass token in this reply.
        options = {"check": False, "timeout": 0.03 if error is TaskTimeoutError else 60}
        return _Task(n, command, options, error, "fail" in action, "stray" in action)

    def _check(self, task, outcome, meddled=False):
        if isinstance(outcome, BaseException):
            allowed = [task.error]
            if meddled:
                allowed += [concurrent.futures.CancelledError, TaskAbortedError]
            # A worker that is ended for another's fault may already have been given this task.
            if "was ended" in str(outcome):
                allowed.append(WorkerDiedError)
            if task.strays:
                allowed.append(ProtocolError)
            assert type(outcome) in allowed, (task, outcome)
            if isinstance(outcome, concurrent.futures.CancelledError):
                assert not self._ran[task.n], "a cancelled task ran"
        else:
            own = f"{task.n}\n"
            assert task.error is None, (task, outcome)
            assert outcome.stdout in ((own, own + "stray\n") if task.strays else (own,)), task
            assert (outcome.stderr, outcome.passed) == (own, not task.fails), (task, outcome)
        with self._lock:
            self.outcomes[type(outcome).__name__] += 1
            self._checked += 1
            if self._checked % (self._tasks // 10) == 0:
                gc.collect()
                self.objects.append(sys.getallocatedblocks())
                self.memory.append(psutil.Process().memory_info().rss)


_Task = collections.namedtuple("_Task", "n command options error fails strays")


def _outcome(call, *args, **options):
    try:
        return call(*args, **options)
    except Exception as error:
        return error


@contextlib.contextmanager
def _quiet_log():
    logger = logging.getLogger("batchpool")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
