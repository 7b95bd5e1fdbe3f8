import pytest

from tests.support.hosts import output_of, script
from tests.support.requirements import require_module

# A server that embeds Python may fork without running hooks. Here, only batchpool's are lost.
WITHOUT_HOOKS = """
import os, threading, logging, random, concurrent.futures
os.register_at_fork = lambda **hooks: None
"""
GEVENT = "from gevent import monkey; monkey.patch_all()\n"


@pytest.fixture(params=["", WITHOUT_HOOKS, GEVENT], ids=["hooks", "no hooks", "gevent"])
def setting(request):
    if request.param is GEVENT:
        require_module("gevent", "gevent")
    return request.param


@pytest.mark.parametrize("leave", ["sys.exit()", "os._exit(0)", "pool.shutdown(); sys.exit()"])
def test_both_sides_work_after_a_fork_in_mid_task(setting, gate, leave):
    source = f"""
        pool = BatchPool(scripted(), max_workers=1)
        heard = []
        pool.on(WorkerStarted, heard.append)
        running = pool.submit("until({gate});ok('parent\\\\n')")
        queued = pool.submit("ok('queued\\\\n')")
        wait_until(lambda: heard and pool.stats()["running"])
        [worker] = pool.pids()
        if (child := os.fork()) == 0:
            running.abort()
            assert pool.pids() == []
            try:
                running.result()
            except BatchPoolError as error:
                assert "fork" in str(error)
            used = {{pool.run("sleep(.01);ok()").pid for _ in range(5)}}
            assert used == set(pool.pids()) != {{worker}}
            wait_until(lambda: len(heard) == 2)
            print("child")
            {leave}
        assert os.waitpid(child, 0)[1] == 0
        open({gate}, "w").close()
        print(running.result().stdout + queued.result().stdout, end="")
        assert pool.pids() == [worker]
    """
    assert output_of(source, setting) == "child\nparent\nqueued\n"


def test_a_child_that_never_uses_the_pool_leaves_it_alone(setting):
    source = """
        pool = BatchPool(scripted(), max_workers=1)
        worker = pool.run("ok()").pid
        if (child := os.fork()) == 0:
            del pool
            gc.collect()
            time.sleep(.05)
            sys.exit()
        os.waitpid(child, 0)
        print(pool.run("ok()").pid == worker)
    """
    assert output_of(source, setting) == "True\n"


@pytest.mark.parametrize(("setting", "child_does"), [("", "pass"), (WITHOUT_HOOKS, "pool.start()")])
def test_a_living_child_keeps_neither_eof_from_workers_nor_from_the_guard(
    setting, child_does, flag
):
    source = f"""
        pool, other = BatchPool(scripted(), end_grace=30), BatchPool(scripted("at_eof=hang"))
        ends = []
        pool.on(WorkerEnded, ends.append)
        pool.start()
        worker = other.run("ok()").pid
        if os.fork() == 0:
            {child_does}
            open({flag}, "w").close()
            wait_until(lambda: not is_running(worker))
            print("gone")
            sys.exit()
        wait_until(lambda: os.path.exists({flag}))
        pool.shutdown()
        print(ends[0].exit_status)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    with script(source, setting) as host:
        assert host.process.communicate() == ("0\ngone\n", "")
        host.assert_nothing_is_left()


def test_a_fork_from_c_leaves_the_child_able_to_wait_and_wake():
    source = """
        import ctypes, queue
        pool = BatchPool(scripted(), max_workers=4)
        list(pool.map(["sleep(.05);ok()"] * 4))
        if (child := ctypes.PyDLL(None).fork()) == 0:  # As uWSGI forks: Python never hears of it.
            signal.alarm(20)
            # Enough to meet every thread that was waiting in the parent, in CPython's table.
            boxes = [queue.SimpleQueue() for _ in range(600)]
            threads = [threading.Thread(target=box.get) for box in boxes]
            for thread in threads:
                thread.start()
            for box, thread in zip(boxes, threads):
                box.put(None)
                thread.join()
            print(pool.run("ok('child\\\\n')").stdout, end="")
            pool.shutdown()
            os._exit(0)
        print(os.waitpid(child, 0)[1])
    """
    assert output_of(source) == "child\n0\n"


def test_forks_while_other_threads_use_the_pool():
    source = """
        import multiprocessing
        pool, done = BatchPool(exact(), max_workers=2, max_tasks_per_worker=20), threading.Event()
        def ask(n):
            assert pool.submit(f"ok('{n}')", parser=lambda reply: int(reply.stdout)).result() == n
        def hammer():
            while not done.is_set():
                ask(0)
        threads = [threading.Thread(target=hammer) for _ in range(3)]
        for thread in threads:
            thread.start()
        for n in range(10):
            child = multiprocessing.get_context("fork").Process(target=ask, args=[n])
            child.start()
            child.join()
            print(child.exitcode, end="")
        done.set()
        for thread in threads:
            thread.join()
    """
    assert output_of(source) == "0" * 10


def test_a_fork_during_a_spawn_does_not_hold_it_up():
    source = """
        for n in range(25):
            alive, keep_alive = os.pipe()
            with BatchPool(scripted()) as pool:
                future = pool.submit("ok()")
                time.sleep(n / 8000)
                if (child := os.fork()) == 0:
                    os.close(keep_alive)
                    os.read(alive, 1)
                    os._exit(0)
                print(int(future.result().passed), end="")
            os.close(keep_alive)
            os.waitpid(child, 0)
    """
    assert output_of(source) == "1" * 25
