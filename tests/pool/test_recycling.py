import pytest

from batchpool import WorkerEnded
from tests.support.programs import exact, scripted
from tests.support.waiting import wait_until


def workers_used(replies):
    """Each reply's worker, numbered in order of appearance."""
    numbers = {}
    return [numbers.setdefault(reply.pid, len(numbers)) for reply in replies]


@pytest.mark.parametrize("program", [scripted(), exact(pipeline_depth=8)])
def test_max_tasks_per_worker(make_pool, program):
    pool = make_pool(program, max_tasks_per_worker=3)
    assert workers_used(pool.map(["ok()"] * 7)) == [0, 0, 0, 1, 1, 1, 2]
    assert (pool.await_end().reason, pool.await_end().tasks) == ("max_tasks", 3)


def test_max_failed_tasks_per_worker(make_pool):
    pool = make_pool(max_failed_tasks_per_worker=2)
    replies = pool.map(["fail()", "ok()", "fail()", "ok()"], check=False)
    assert (workers_used(replies), pool.await_end().reason) == ([0, 0, 0, 1], "max_failed_tasks")


@pytest.mark.parametrize("holder", ["pass", "spawn(hang);del hoard"])
def test_max_worker_memory_counts_descendants(make_pool, holder):
    pool = make_pool(max_worker_memory=60_000_000)
    assert workers_used(pool.map(["ok()"] * 2)) == [0, 0]
    pool.run(f"hoard = b'x' * 70_000_000;{holder};ok()")
    wait_until(lambda: pool.run("ok()") and pool.seen(WorkerEnded))
    assert pool.await_end().reason == "max_memory"


@pytest.mark.parametrize("limit", [{"max_worker_memory": 1}, {"max_worker_age": 1e-6}])
def test_a_limit_below_a_new_workers_needs_still_lets_each_run_a_task(make_pool, limit):
    assert workers_used(make_pool(**limit).map(["ok()"] * 3)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("option", "reason"), [("max_worker_age", "max_age"), ("max_idle", "idle")]
)
def test_age_and_idleness_end_a_worker_but_never_a_task(make_pool, option, reason):
    pool = make_pool(**{option: 0.05})
    assert pool.run("sleep(.2);ok()").passed
    assert (pool.await_end().reason, pool.await_end().exit_status) == (reason, 0)
    assert pool.pids() == []


def test_idleness_leaves_min_workers(make_pool, gate):
    pool = make_pool(max_workers=3, min_workers=1, max_idle=0.02)
    for _ in range(3):
        pool.submit(f"until({gate});ok()")
    wait_until(lambda: pool.stats()["running"] == 3)
    gate.set()
    wait_until(lambda: len(pool.pids()) == 1)
    assert pool.run("sleep(.1);ok()").pid in pool.pids()
    assert pool.stats()["worker_ends"] == {"idle": 2}


def test_workers_start_only_on_demand(make_pool):
    pool = make_pool(max_workers=8)
    assert {pool.run("ok()").pid for _ in range(50)} == set(pool.pids())
    assert len(pool.pids()) == 1


def test_resize_grows_and_shrinks_without_harm(make_pool, gate):
    pool = make_pool()
    futures = [pool.submit(f"until({gate});ok()") for _ in range(4)]
    pool.resize(3)
    wait_until(lambda: pool.stats()["running"] == 3)
    pool.resize(1)
    gate.set()
    assert all(future.result().passed for future in futures)
    wait_until(lambda: pool.stats()["worker_ends"] == {"resized": 2})
    assert len(pool.pids()) == 1
    with pytest.raises(ValueError, match="max_workers"):
        pool.resize(0)


def test_recycle_gives_later_tasks_new_workers(make_pool, gate):
    pool = make_pool()
    running = pool.submit(f"until({gate});ok()")
    wait_until(running.running)
    pool.recycle()
    later = pool.submit("ok()")
    gate.set()
    assert later.result().pid != running.result().pid
    assert pool.await_end().reason == "recycled"
