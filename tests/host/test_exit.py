"""However the host ends, no process outlives it."""

import gc
import os
import signal

import psutil
import pytest

from batchpool import BatchPool
from tests.support.hosts import output_of, script
from tests.support.programs import is_running, scripted
from tests.support.requirements import needs_threads_at_exit, require_program
from tests.support.waiting import wait_until

STUBBORN = "scripted('ignore(signal.SIGHUP, signal.SIGINT)', 'at_eof=hang')"


def test_a_script_that_never_closes_its_pool_exits_quietly():
    assert (
        output_of(f"pool = BatchPool({STUBBORN}, end_grace=.05); print(pool.run('ok()').passed)")
        == "True\n"
    )


def test_queued_work_is_finished_at_exit():
    source = """
        pool = BatchPool(scripted(), max_workers=1)
        pool.start()
        for n in range(20):
            pool.submit("sleep(.01);ok()", parser=lambda reply: sys.stdout.write("."))
    """
    assert output_of(source) == "." * 20


@needs_threads_at_exit
def test_workers_are_started_at_exit_for_work_that_needs_them(flag):
    output_of(f"""
        pool = BatchPool(scripted(), max_tasks_per_worker=1)
        futures = [pool.submit("note({flag});ok()") for _ in range(5)]
    """)
    assert flag.text() == "xxxxx"


def test_work_that_cannot_start_at_exit_is_logged():
    with script("pool = BatchPool(scripted('sleep(.3);die()')); pool.submit('ok()')") as host:
        assert "a task failed at interpreter exit" in host.process.communicate()[1]
        host.assert_nothing_is_left()


def test_the_hosts_threads_and_exit_hooks_can_still_use_the_pool():
    source = """
        import atexit
        pool = BatchPool(scripted(), max_workers=1)
        pool.start()
        atexit.register(lambda: print(pool.run("ok()").passed))
        def late():
            threading.main_thread().join()
            print(pool.run("ok()").passed)
        threading.Thread(target=late).start()
    """
    assert output_of(source) == "True\nTrue\n"


@pytest.mark.parametrize(
    "waiting",
    [
        "with pool: futures[-1].result()",
        "with pool: pass",
        "futures[-1].result()",
        "pool.run('ok()')",
        "list(pool.map(['hang()'] * 100))",
        "pass",
    ],
)
def test_one_ctrl_c_ends_a_backlog_of_slow_tasks(flag, waiting):
    source = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pool = BatchPool({STUBBORN}, max_workers=2, end_grace=.05)
        pool.start()
        futures = [pool.submit("sleep(.2);note({flag});hang()") for _ in range(100)]
        {waiting}
    """
    with script(source) as host:
        flag.wait()
        os.killpg(host.pid, signal.SIGINT)
        assert "KeyboardInterrupt" in host.process.communicate(timeout=20)[1]
        host.assert_nothing_is_left()
    assert len(flag.text()) <= 2


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_host_leaves_no_worker_or_grandchild(flag, ending):
    require_program("exiftool", "libimage-exiftool-perl")
    source = f"""
        sys.executable = ""
        argv = ["exiftool", "-stay_open", "True", "-@", "-"]
        exiftool = Program(argv, version_command="-ver\\n-execute", pass_pattern="{{ready}}")
        photos = BatchPool(exiftool)
        starter = threading.Thread(target=photos.start)
        starter.start()
        starter.join()
        pool = BatchPool({STUBBORN}, max_workers=2, min_workers=2)
        pool.run("spawn(hang);note({flag});hang()")
    """
    with script(source) as host:
        flag.wait()
        wait_until(lambda: len(host.family()) == 5)
        guards = [
            c.pid for c in psutil.Process(host.pid).children() if "batchpool-guard" in c.cmdline()
        ]
        os.killpg(host.pid, ending)
        host.assert_nothing_is_left()
    assert len(guards) == 2
    wait_until(lambda: not any(map(is_running, guards)))


def test_a_host_killed_before_it_knows_a_workers_pid_leaves_no_worker():
    source = """
        from batchpool.process._guard import Guard
        Guard.watch = lambda guard, pid: os.kill(os.getpid(), signal.SIGKILL)
        BatchPool(Program(["sleep", "100"], version_command="", pass_pattern="PASS")).start()
    """
    with script(source) as host:
        host.assert_nothing_is_left()
        assert host.process.returncode == -signal.SIGKILL


def test_a_guard_that_was_killed_is_replaced_with_the_next_worker(flag):
    source = f"""
        import psutil
        pool = BatchPool({STUBBORN}, max_workers=2)
        pool.submit("hang()")
        wait_until(lambda: pool.stats()["running"])
        [guard] = [c for c in psutil.Process().children() if c.pid not in pool.pids()]
        guard.kill()
        wait_until(lambda: not is_running(guard.pid))
        pool.run("ok()")
        os.kill(os.getpid(), signal.SIGKILL)
    """
    with script(source) as host:
        host.assert_nothing_is_left()
        assert host.process.returncode == -signal.SIGKILL


def test_a_forgotten_pool_finishes_its_work_and_ends_its_workers(gate):
    pool = BatchPool(scripted(), max_workers=1)
    futures = [pool.submit(f"until({gate});ok()", parser=lambda reply: reply.pid) for _ in range(3)]
    with pytest.warns(ResourceWarning, match="never shut down"):
        del pool
        gc.collect()
    gate.set()
    [pid] = {future.result() for future in futures}
    wait_until(lambda: not is_running(pid))


def test_a_host_that_ignores_sigchld():
    source = """
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        with BatchPool(scripted()) as pool:
            print(type(pool.submit("die()").exception()).__name__, pool.run("ok()").passed)
    """
    assert output_of(source) == "WorkerDiedError True\n"


def test_a_host_whose_standard_streams_are_closed(flag):
    output_of(f"""
        for number in (0, 1, 2):
            os.close(number)
        with BatchPool(scripted()) as pool:
            assert pool.run("err('e');ok()").stderr == "e"
            pool.run("note({flag});ok()")
    """)
    assert flag.text() == "x"


def test_batchpool_installs_no_signal_handler_and_loads_no_extra():
    source = """
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        with BatchPool(scripted()) as pool:
            pool.run("ok()")
            print(handlers == [signal.getsignal(number) for number in signal.valid_signals()])
        print({"asyncio", "grpc", "pyzeebe", "redis", "tqdm"} & set(sys.modules))
    """
    assert output_of(source) == "True\nset()\n"
