"""Interrupted callers, gevent, and running out of descriptors, threads or processes."""

import threading

import pytest

from batchpool import BatchPool, WorkerStartError
from tests.support.hosts import output_of
from tests.support.programs import scripted
from tests.support.requirements import require_module


@pytest.mark.parametrize("state", ["running", "queued"])
def test_an_interrupted_run_withdraws_its_task(flag, gate, state):
    source = f"""
        def interrupt(*_):
            raise TimeoutError
        def when_it_is_{state}():
            wait_until(lambda: pool.stats()["{state}"] and pool.stats()["workers"]["busy"])
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        signal.signal(signal.SIGUSR1, interrupt)
        with BatchPool(scripted(), max_workers=1) as pool:
            if "{state}" == "queued":
                wait_until(pool.submit("until({gate});ok()").running)
            threading.Thread(target=when_it_is_{state}).start()
            try:
                pool.run("until({gate});note({flag});ok('stale\\\\n')")
            except TimeoutError:
                wait_until(lambda: not pool.stats()["{state}"])
                wait_until(lambda: not pool.stats()["workers"]["ending"])
                open({gate}, "w").close()
            print(pool.run("ok('own\\\\n')").stdout, end="")
    """
    assert (output_of(source), flag.text()) == ("own\n", "")


def test_interruptions_at_any_moment_harm_no_later_call():
    source = """
        import random
        rng, armed, interrupted = random.Random(1), False, 0
        def interrupt(*_):
            if armed:
                raise TimeoutError
        signal.signal(signal.SIGALRM, interrupt)
        with BatchPool(exact(), max_workers=2, max_queued=2) as pool:
            pool.start()
            for n in range(150):
                try:
                    try:
                        armed = True
                        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, 2e-4))
                        assert pool.run(f"ok('{n}')").stdout == str(n)
                    finally:
                        armed = False
                except TimeoutError:
                    interrupted += 1
                assert pool.run(f"ok('-{n}')").stdout == f"-{n}"
        print(interrupted > 0)
    """
    assert output_of(source) == "True\n"


@pytest.mark.parametrize("patched", ["before the import", "after the pool is made"])
def test_gevent(patched):
    require_module("gevent", "gevent")
    patch = "from gevent import monkey; monkey.patch_all()\n"
    source = f"""
        pool = BatchPool(scripted(), max_workers=2)
        {patch if "after" in patched else ""}
        import gevent
        ticks = []
        gevent.spawn(lambda: [ticks.append(gevent.sleep(.01)) for _ in range(1000)])
        def ask(n):
            return int(pool.run(f"err('{{n}}');ok()").stderr)
        calls = [gevent.spawn(ask, n) for n in range(100)]
        assert [call.get() for call in calls] == list(range(100))
        ticks.clear()
        with gevent.Timeout(.3, False):
            pool.run("hang()")
        assert len(ticks) > 1
        assert isinstance(pool.submit("hang()", timeout=.05).exception(), TaskTimeoutError)
        assert pool.submit("die()").exception().exit_status == 3
        long = "x" * 500_000 + chr(10)
        assert pool.submit(f"ok({{long!r}})", parser=lambda reply: reply.stdout).result() == long
        endings = [reply.ended_by for reply in pool.map(["ok()"] * 9)]
        print("idle" in endings, pool.stats()["tasks"]["aborted"])
    """
    assert output_of(source, patch if "before" in patched else "") == "True 1\n"


def test_running_out_of_descriptors_at_every_step_of_a_start():
    source = """
        import psutil, resource
        me, (_, hard) = psutil.Process(), resource.getrlimit(resource.RLIMIT_NOFILE)
        in_use = me.num_fds()
        for spare in range(30):
            with BatchPool(scripted(), max_workers=1) as pool:
                resource.setrlimit(resource.RLIMIT_NOFILE, (in_use + spare - 1, hard))
                error = pool.submit("ok()").exception()
                resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
                assert pool.run("ok()").passed
            assert (me.num_fds(), me.children(), threading.active_count()) == (in_use, [], 1)
            if error is None:
                break
            assert isinstance(error, WorkerStartError), error
            assert "out of file descriptors" in str(error), error
        print(10 < spare < 20)
    """
    assert output_of(source) == "True\n"


@pytest.mark.parametrize("allowed", range(6))
def test_running_out_of_threads_at_every_step_of_a_start(monkeypatch, allowed):
    start, started = threading.Thread.start, []

    def rationed(thread):
        if len(started) >= allowed:
            raise RuntimeError("can't start new thread")
        started.append(start(thread))

    with BatchPool(scripted(), max_workers=1) as pool:
        with (
            monkeypatch.context() as patch,
            pytest.raises(WorkerStartError, match="no more threads"),
        ):
            patch.setattr(threading.Thread, "start", rationed)
            pool.run("ok()")
        assert pool.submit("ok()", parser=lambda reply: reply.passed).result()


def test_running_out_of_processes():
    source = """
        import resource
        if os.getuid() == 0:  # The limit does not bind root.
            os.setuid(54321)
        limits = resource.getrlimit(resource.RLIMIT_NPROC)
        def exhaust(slot):
            if not exhausted:
                exhausted.append(resource.setrlimit(resource.RLIMIT_NPROC, (1, limits[1])))
            return ["/bin/cat"]
        exhausted = []
        program = Program(exhaust, cwd="/", version_command="PASS", pass_pattern="PASS")
        with BatchPool(program) as pool:
            print(pool.submit("PASS").exception())
            resource.setrlimit(resource.RLIMIT_NPROC, limits)
            print(pool.run("PASS").passed)
    """
    error, recovered = output_of(source).splitlines()
    assert ("no more processes" in error, recovered) == (True, "True")


def test_a_finalizer_that_runs_on_the_dispatcher_may_use_the_pool():
    source = """
        pool, asked, submitted = BatchPool(scripted(), max_workers=1), [], []
        def as_a_finalizer(phase, info):
            if submitted and not asked and threading.get_ident() == dispatcher.ident:
                asked.append(pool.pids())
                pool.shutdown()
        pool.start()
        [dispatcher] = [t for t in threading.enumerate() if "dispatcher" in t.name]
        gc.callbacks.append(as_a_finalizer)
        gc.set_threshold(1)
        submitted += [pool.submit("sleep(.005);ok()") for _ in range(50)]
        print(all(future.result().passed for future in submitted), len(asked))
        gc.callbacks.clear()
    """
    assert output_of(source) == "True 1\n"
