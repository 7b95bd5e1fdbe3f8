"""How a stream dies, and how it comes back."""

import itertools
import threading
import time
from concurrent.futures import Future

import pytest

from batchpool.stream import Backoff, Job, stream_jobs
from tests.stream.support.scripted import END, Callbacks, Feed, Stall, jobs, raising
from tests.support.waiting import wait_until


class Unfamiliar(BaseException):
    pass


@pytest.fixture
def callbacks():
    return Callbacks()


def test_each_kind_of_death_gets_one_callback_and_then_a_reconnect(start, source, callbacks):
    refused, reset = OSError("refused"), OSError("reset")
    source.script["open"] += [refused, lambda: Feed(reset, END), lambda: Feed(END, reset)]
    stream = start(source, **callbacks.options)
    source.feed(3)
    wait_until(lambda: stream.state == "open")
    stream.close()
    assert callbacks.events == [refused, 1, reset, 2, "end", 3]
    assert all(feed.is_closed for feed in source.feeds)
    assert stream.stats().reconnects == 3


def test_reconnect_is_announced_after_the_delay_and_just_before_the_opening(start, source):
    seen = []
    source.script["open"].append(OSError())
    start(
        source,
        reconnect=Backoff(0.05, 1),
        on_stream_reconnect=lambda _: seen.append((time.monotonic(), len(source.calls["open"]))),
    )
    source.feed()
    [(when, opens)] = seen
    assert opens == 1
    assert when - source.calls["open"][0] >= 0.05


def test_by_default_the_first_delay_is_a_second(source):
    source.script["open"].append(OSError())
    with stream_jobs(source, print):
        source.feed()
    first, second = source.calls["open"]
    assert second - first >= 1


@pytest.mark.parametrize("step", [PermissionError("bad credentials"), lambda: Feed(END)])
def test_backoff_keeps_growing_while_streams_fail_or_end_at_once(start, source, callbacks, step):
    source.script["open"] += [step] * 5
    start(source, **callbacks.options)
    opens = wait_until(lambda: len(source.calls["open"]) == 6 and source.calls["open"])
    assert callbacks.attempts == [1, 2, 3, 4, 5]
    for doublings, (earlier, later) in enumerate(itertools.pairwise(opens)):
        assert later - earlier >= 0.005 * 2**doublings


@pytest.mark.parametrize("delay", [4e-6, 1e-5])  # Where a timed wait is most likely to go wrong.
def test_it_never_gives_up(start, source, callbacks, delay):
    source.script["open"] += [OSError()] * 200
    start(source, reconnect=Backoff(delay, delay), **callbacks.options)
    source.feed()
    assert callbacks.attempts == list(range(1, 201))


def test_a_delivered_job_resets_the_attempt(start, source, callbacks):
    source.script["open"] += [OSError(), OSError(), lambda: Feed(*jobs("a"), END), OSError()]
    start(source, **callbacks.options)
    source.feed(2)
    assert callbacks.attempts == [1, 2, 1, 2]


def test_a_polled_job_does_not_reset_the_attempt(start, source, callbacks):
    source.script["open"].append(OSError())
    source.backlog += jobs("a")
    start(source, **callbacks.options)
    source.wait_for("complete")
    source.feed().push(END)
    source.feed(2)
    assert callbacks.attempts == [1, 2]


@pytest.mark.parametrize("max_stream_age", [None, 0.02])
def test_staying_up_resets_the_attempt_also_across_renewals(
    start, source, callbacks, max_stream_age
):
    source.script["open"] += [OSError(), OSError()]
    backoff = Backoff(0.005, 0.15)
    stream = start(source, reconnect=backoff, max_stream_age=max_stream_age, **callbacks.options)
    wait_until(lambda: stream.state == "open")
    time.sleep(backoff.max_delay)
    wait_until(lambda: source.feeds[-1].push(END) or len(callbacks.attempts) >= 3)
    assert callbacks.attempts[:3] == [1, 2, 1]


@pytest.mark.parametrize("fails_to_open", [True, False])
def test_without_reconnect_wait_raises_the_error(start, source, callbacks, fails_to_open):
    error = OSError("gone")
    source.script["open"].append(error if fails_to_open else lambda: Feed(error))
    stream = start(source, reconnect=False, **callbacks.options)
    with pytest.raises(OSError, match="gone"):
        stream.wait(20)
    assert callbacks.events == [error]
    assert (stream.state, len(source.calls["open"])) == ("closed", 1)


def test_without_reconnect_a_clean_end_finishes_what_was_delivered(start, source, callbacks):
    source.script["open"].append(lambda: Feed(*jobs("a", "b"), END))
    source.backlog += jobs("c")
    assert start(source, reconnect=False, **callbacks.options).wait(20)
    assert callbacks.events == ["end"]
    assert sorted(source.accepted["complete"]) == [("a", None), ("b", None), ("c", None)]


def test_each_open_is_followed_by_one_backfill(start, source):
    source.script["open"].append(OSError())
    source.backlog += jobs("before")
    stream = start(source, on_stream_end=lambda: source.backlog.extend(jobs("in the gap")))
    source.wait_for("complete")
    source.feed().push(END)
    assert source.wait_for("complete", 2) == [("before", None), ("in the gap", None)]
    stream.close()
    assert source.calls["poll"] == [32, 32]


def test_a_poll_from_before_the_open_does_not_count_as_its_backfill(start, source):
    source.script["poll"].append(source.block)
    stream = start(source)
    wait_until(lambda: source.calls["poll"])
    source.feed().push(END)
    source.feed(2).push(*jobs("shows that it is open"))
    wait_until(lambda: stream.stats().completed)
    source.unblock.set()
    assert len(source.wait_for("poll", 2)) == 2


def test_a_full_backfill_is_followed_by_another_when_there_is_room(start, source):
    source.backlog += jobs(*range(10))
    with Stall() as stall:
        start(source, stall, max_active=4)
        stall.wait_for(4)
        assert source.calls["poll"] == [4]
    assert len(source.wait_for("complete", 10)) == 10


def test_a_failed_backfill_is_retried_with_backoff_and_leaves_the_attempt(start, source, callbacks):
    source.script["poll"] += [OSError(), Unfamiliar(), lambda: ["not a job"], OSError()]
    source.backlog += jobs("a")
    began = time.monotonic()
    start(source, **callbacks.options)
    source.wait_for("complete")
    assert time.monotonic() - began >= 0.005 * (1 + 2 + 4 + 8)
    source.feed().push(END)
    source.feed(2)
    assert callbacks.events == ["end", 1]


def test_unfamiliar_errors_and_failing_callbacks_do_not_end_recovery(start, source, caplog):
    source.script["open"] += [Unfamiliar(), lambda: Feed(SystemExit()), lambda: Feed(END)]
    names = ("on_stream_error", "on_stream_end", "on_stream_reconnect")
    start(source, **dict.fromkeys(names, raising(Unfamiliar())))
    source.feed(3).push(*jobs("a"))
    source.wait_for("complete")
    assert all(f"{name} failed" in caplog.text for name in names)


def test_a_callbacks_future_is_not_awaited_but_its_failure_is_logged(start, source, caplog):
    future = Future()
    source.script["open"].append(OSError())
    start(source, on_stream_error=lambda error: future)
    source.feed()
    future.set_exception(RuntimeError("the alert was not sent"))
    assert "the alert was not sent" in caplog.text


def test_an_awaitable_from_a_callback_is_logged_as_an_error(start, source, caplog):
    async def alert():
        pass

    source.script["open"].append(OSError())
    start(source, on_stream_error=lambda error: alert())
    source.feed()
    assert "runs no coroutines" in caplog.text


@pytest.mark.parametrize(
    "opened",
    [
        lambda: (job for job in jobs("a")),
        lambda: jobs("a"),
        lambda: Feed({"key": 1}),
        lambda: Feed(Job([], None)),
        lambda: Feed(Job(1, None, deadline="soon")),
    ],
)
def test_a_faulty_stream_is_an_error(start, source, opened):
    source.script["open"].append(opened)
    with pytest.raises(TypeError):
        start(source, reconnect=False).wait(20)
    assert not source.calls["complete"]


def test_an_open_that_blocks_is_abandoned_and_closed_when_it_returns(start, source, callbacks):
    late = Feed()
    source.script["open"].append(lambda: source.block() or late)
    start(source, call_timeout=0.1, **callbacks.options)
    source.feed().push(*jobs("a"))
    source.wait_for("complete")
    assert isinstance(callbacks.events[0], TimeoutError)
    source.unblock.set()
    wait_until(lambda: late.is_closed)


def test_a_poll_that_blocks_is_abandoned_and_its_late_jobs_still_run(start, source):
    source.script["poll"].append(lambda: source.block() or jobs("late"))
    source.backlog += jobs("a")
    start(source, call_timeout=0.1)
    source.wait_for("complete")
    source.unblock.set()
    wait_until(lambda: ("late", None) in source.accepted["complete"])


@pytest.mark.parametrize("limit", ["idle_timeout", "max_stream_age"])
@pytest.mark.parametrize("reconnect", [False, Backoff(600, 600)])
def test_planned_renewals_are_no_failures(start, source, callbacks, limit, reconnect):
    stream = start(source, reconnect=reconnect, **{limit: 0.001}, **callbacks.options)
    source.feed(51)
    assert stream.state == "open"
    assert callbacks.events == []
    assert all(feed.is_closed for feed in source.feeds[:50])
    assert stream.stats().renewals >= 50
    assert stream.stats().reconnects == 0
    source.wait_for("poll", 2)


def test_a_stream_that_we_do_not_read_is_not_idle(start, source):
    source.script["open"].append(lambda: Feed(*jobs("a")))
    with Stall() as stall:
        stream = start(source, stall, max_active=1, idle_timeout=0.25)
        stall.wait_for(1)
        time.sleep(0.35)
        assert stream.stats().renewals == 0


def test_the_state_follows_the_stream(start, source):
    may_reopen = threading.Event()
    source.script["open"] += [source.block, lambda: may_reopen.wait() and None]
    with Stall() as stall:
        stream = start(source, stall)
        assert stream.state == "connecting"
        source.unblock.set()
        source.feed().push(*jobs("a"), END)
        wait_until(lambda: stream.state == "reconnecting")
        may_reopen.set()
        wait_until(lambda: stream.state == "open")
        stall.wait_for(1)
        stream.stop()
        assert stream.state == "stopping"
    assert stream.wait(20)
    assert repr(stream) == "<JobStream closed>"
