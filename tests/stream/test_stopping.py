import signal
import subprocess
import sys
import textwrap
import threading
import time

import pytest

from batchpool.stream import Backoff
from tests.stream.support.scripted import Callbacks, Feed, Stall, jobs
from tests.support.waiting import wait_until


def test_an_idle_stream_closes_without_a_callback(start, source):
    callbacks = Callbacks()
    with start(source, **callbacks.options) as stream:
        wait_until(lambda: stream.state == "open")
        assert not stream.wait(0)
    assert stream.state == "closed"
    assert stream.close(0)
    assert source.feed().is_closed
    assert len(source.calls["close"]) == 1
    assert callbacks.events == []


def test_an_error_caused_by_our_own_close_is_not_announced(start, source):
    callbacks, feed = Callbacks(), Feed()
    feed.close = lambda: feed.push(OSError("cancelled"))
    source.script["open"].append(lambda: feed)
    stream = start(source, reconnect=False, **callbacks.options)
    wait_until(lambda: stream.state == "open")
    stream.stop()
    assert stream.wait(20)
    assert callbacks.events == []


def test_closing_interrupts_the_backoff(start, source):
    callbacks, error = Callbacks(), OSError()
    source.script["open"].append(error)
    threads = set(threading.enumerate())
    stream = start(source, reconnect=Backoff(600, 600), **callbacks.options)
    wait_until(lambda: callbacks.events)
    assert stream.close(20)
    wait_until(lambda: set(threading.enumerate()) <= threads)
    assert callbacks.events == [error]
    assert len(source.calls["open"]) == 1


def test_running_jobs_finish_and_unstarted_ones_are_handed_back(start, source):
    source.script["poll"].append(lambda: jobs("running", "b", "c"))
    with Stall() as stall:
        stream = start(source, stall, max_active=1)
        stall.wait_for(1)
        assert not stream.close(0.01)
        assert sorted(source.wait_for("release", 2)) == ["b", "c"]
        assert not source.calls["close"]
    assert stream.wait(20)
    assert source.accepted["complete"] == [("running", None)]


def test_jobs_are_handed_back_only_when_they_cannot_be_pushed_to_us_again(start, source):
    feed, was_closed = Feed(), []
    feed.close = lambda: source.unblock.wait(0.1) or Feed.close(feed)
    source.script["open"].append(lambda: feed)
    source.script["poll"].append(lambda: jobs("running", "unstarted"))
    source.script["release"].append(lambda: was_closed.append(feed.is_closed))
    with Stall() as stall:
        stream = start(source, stall, max_active=1)
        stall.wait_for(1)
        stream.stop()
        source.wait_for("release")
    assert was_closed == [True]


def test_leases_are_still_extended_while_stopping(start, source):
    source.lease = 0.3
    source.backlog += jobs("a")
    with Stall() as stall:
        stream = start(source, stall)
        stall.wait_for(1)
        stream.stop()
        source.wait_for("extend", len(source.calls["extend"]) + 2)
        assert stream.state == "stopping"


@pytest.mark.parametrize("method", ["stop", "close"])
def test_a_handler_may_stop_its_stream(start, source, method):
    stream = start(source, lambda job: getattr(stream, method)(), max_active=1)
    source.feed().push(*jobs("a", "b"))
    assert stream.wait(20)
    assert [key for key, _ in source.accepted["complete"]] == ["a"]


def test_jobs_that_are_only_waiting_for_a_thread_do_not_start_after_a_stop(start, source):
    source.script["poll"].append(lambda: source.block() or jobs(*range(32)))
    stream = start(source, lambda job: stream.stop())
    source.unblock.set()
    assert stream.wait(20)
    assert len(source.accepted["release"]) == 32 - len(source.accepted["complete"]) > 0


def test_a_handler_cannot_wait_for_its_stream(start, source):
    stream = start(source, lambda job: stream.wait())
    source.feed().push(*jobs("a"))
    [(_, error)] = source.wait_for("fail")
    assert isinstance(error, RuntimeError)


def test_a_callback_may_close_its_stream(start, source):
    stream = start(source, on_stream_reconnect=lambda attempt: stream.close())
    source.feed().push(OSError())
    assert stream.wait(20)
    assert len(source.calls["open"]) == 1


def test_jobs_that_arrive_while_stopping_are_handed_back(start, source):
    feed = Feed()
    feed.close = lambda: feed.push(*jobs("pushed"))
    source.script["open"].append(lambda: feed)
    source.script["poll"].append(lambda: source.block() or jobs("polled"))
    stream = start(source)
    feed.push(*jobs("early"))
    wait_until(lambda: stream.stats().completed)
    stream.stop()
    assert source.wait_for("release") == ["pushed"]
    source.unblock.set()
    assert source.wait_for("release", 2) == ["pushed", "polled"]
    assert len(source.calls["complete"]) == 1


def test_calls_that_stay_blocked_are_abandoned_and_what_they_bring_is_handed_back(start, source):
    feed = Feed()
    feed.close = source.block
    source.script["open"].append(lambda: feed)
    source.script["poll"].append(lambda: source.block() or jobs("polled"))
    stream = start(source)
    feed.push(*jobs("early"))
    wait_until(lambda: stream.stats().completed)
    assert stream.close(20)
    feed.push(*jobs("pushed"))
    source.unblock.set()
    assert sorted(source.wait_for("release", 2)) == ["polled", "pushed"]


def test_closing_does_not_wait_for_a_blocked_open(start, source):
    source.script["open"].append(source.block)
    stream = start(source)
    wait_until(lambda: source.calls["open"])
    assert stream.close(20)
    source.unblock.set()
    wait_until(lambda: source.feed().is_closed)


def test_the_source_is_closed_only_after_an_open_that_is_under_way(start, source):
    feeds_at_close = []
    source.script["open"].append(lambda: source.block() or time.sleep(0.1))
    source.script["close"].append(lambda: feeds_at_close.extend(source.feeds))
    stream = start(source)
    wait_until(lambda: source.calls["open"])
    stream.stop()
    source.unblock.set()
    assert stream.wait(20)
    assert feeds_at_close


@pytest.mark.parametrize("method", ["open", "poll", "complete"])
def test_the_source_is_closed_again_when_an_abandoned_call_returns(start, source, method):
    source.script[method].append(source.block)
    source.backlog += jobs("a")
    stream = start(source, call_timeout=0.2)
    wait_until(lambda: source.calls[method])
    assert stream.close(20)
    closings = len(source.wait_for("close"))
    source.unblock.set()
    source.wait_for("close", closings + 1)


def test_closing_gives_up_a_report_that_keeps_failing(start, source):
    source.script["complete"] += [ConnectionError()] * 1000
    source.backlog += jobs("a")
    stream = start(source, call_timeout=0.2)
    wait_until(lambda: source.calls["complete"])
    assert stream.close(20)
    assert stream.stats().unreported == 1


def run_script(body):
    preamble = """
        import atexit, os, signal, threading, time
        from batchpool.stream import stream_jobs
        from batchpool.stream.sources.memory import MemorySource
        source = MemorySource()
        source.put("job")
        started = threading.Event()
        def handler(job):
            started.set()
            time.sleep(0.1)
            return "done"
        atexit.register(lambda: print(source.completed))
        stream = stream_jobs(source, handler)
        started.wait()
    """
    script = textwrap.dedent(preamble) + textwrap.dedent(body)
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    return done.returncode, done.stdout, done.stderr


def test_stop_is_safe_in_a_signal_handler():
    body = f"""
        signal.signal({signal.SIGALRM}, lambda *_: stream.stop())
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        while not stream.wait(0):
            stream.stats()
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    assert run_script(body) == (0, "{1: 'done'}\n", "")


def test_a_signal_that_lands_on_another_thread_still_ends_the_wait():
    body = """
        signal.signal(signal.SIGTERM, lambda *_: stream.stop())
        threading.Timer(0.05, signal.raise_signal, [signal.SIGTERM]).start()
        stream.wait()
    """
    assert run_script(body) == (0, "{1: 'done'}\n", "")


def test_a_script_that_ends_without_closing_reports_its_running_job():
    assert run_script("") == (0, "{1: 'done'}\n", "")


def test_a_forked_child_leaves_the_parents_stream_alone():
    body = """
        if os.fork() == 0:
            os._exit(int(stream.close()))
        assert os.wait()[1] == 0
        source.put("job")
        source.join()
    """
    assert run_script(body) == (0, "{1: 'done', 2: 'done'}\n", "")
