"""Trivial tasks, where the pool's own cost is all there is to measure."""

import concurrent.futures
import contextlib
import multiprocessing
import os
import subprocess
import sys
from functools import partial

from batchpool import BatchPool, Program
from batchpool.tools.python import PythonWorker
from benchmarks.measure import HERE, Row, Side, in_node, rate
from tests.support.waiting import wait_until

ARGV = [sys.executable, "-S", str(HERE / "trivial_worker.py")]
PIPELINED = {"trust_tokens": True, "stderr": "log", "pipeline_depth": 256}


def trivial(**options):
    tokens = {"pass_pattern": "PASS", "fail_pattern": "FAIL"}
    return Program(ARGV, version_command="version", **tokens | options)


@contextlib.contextmanager
def warm_pool(workers, **options):
    with BatchPool(trivial(**options), max_workers=workers, min_workers=workers) as pool:
        pool.start()
        wait_until(lambda: pool.stats()["workers"]["idle"] == workers)
        yield pool


def numbered(tasks, work):
    """Time `work`, which answers each of some commands with its number."""
    numbers = list(range(tasks))
    return rate(tasks, lambda: work(map(str, numbers)), numbers)


def blocking_run(tasks=10_000):
    with warm_pool(1) as pool:
        return numbered(tasks, lambda commands: [int(pool.run(c).stdout) for c in commands])


def bulk_submit(tasks=20_000, workers=2, **options):
    def work(commands):
        futures = [pool.submit(command) for command in commands]
        return [int(future.result().stdout) for future in futures]

    with warm_pool(workers, **options) as pool:
        return numbered(tasks, work)


def pipelined_map(tasks=200_000):
    with warm_pool(2, **PIPELINED) as pool:
        return numbered(tasks, lambda commands: [int(r.stdout) for r in pool.map(commands)])


def batch_cluster(tasks, *, bulk, tuned=True):
    workers = 2 if bulk else 1
    return in_node("batchCluster", argv=ARGV, tasks=tasks, workers=workers, bulk=bulk, tuned=tuned)


def bare_pipe(tasks=20_000):
    def round_trip(command):
        os.write(worker.stdin.fileno(), f"{command}\n".encode())
        return int(os.read(worker.stdout.fileno(), 4096).removesuffix(b"PASS\n"))

    with subprocess.Popen(ARGV, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        round_trip(0)
        return numbered(tasks, lambda commands: [round_trip(command) for command in commands])


def python_worker(tasks=100_000):
    with PythonWorker("builtins:int", pipeline_depth=256, max_workers=2, min_workers=2) as worker:
        list(worker.map(["0"] * 5000))
        return numbered(tasks, lambda items: list(worker.map(items)))


def process_pool_executor(tasks=10_000):
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(2, context) as pool:
        list(pool.map(int, ["0"] * 2000))
        return numbered(tasks, lambda items: list(pool.map(int, items)))


def pebble(tasks=10_000):
    from pebble import ProcessPool

    with ProcessPool(2, context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(int, ["0"] * 2000).result())
        return numbered(tasks, lambda items: list(pool.map(int, items).result()))


_TUNED_BULK = partial(batch_cluster, 3000, bulk=True)
ROWS = [
    Row(
        "Blocking `run`",
        blocking_run,
        [
            Side("batch-cluster, tuned", partial(batch_cluster, 1000, bulk=False), 6),
            Side("batch-cluster, defaults", partial(batch_cluster, 20, bulk=False, tuned=False)),
            Side("a bare pipe", bare_pipe),
        ],
    ),
    Row("`submit` in bulk", bulk_submit, [Side("batch-cluster, tuned", _TUNED_BULK, 10)]),
    Row(
        "`submit` in bulk, pipelined",
        partial(bulk_submit, 50_000, **PIPELINED),
        [Side("batch-cluster, tuned", _TUNED_BULK)],
    ),
    Row("Pipelined `map`", pipelined_map, [Side("batch-cluster, tuned", _TUNED_BULK, 50)]),
    Row(
        "Python worker, pipelined",
        python_worker,
        [Side("Pebble", pebble, 1.5), Side("ProcessPoolExecutor", process_pool_executor, 1.5)],
    ),
]
