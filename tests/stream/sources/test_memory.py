import pytest

from batchpool.stream.sources.memory import MemorySource
from tests.stream.support.scripted import Callbacks
from tests.support.waiting import wait_until


def test_outcomes_can_be_waited_for_and_read(start):
    source = MemorySource()
    good, bad = source.put(2), source.put(0)
    assert not source.join(0)
    start(source, lambda job: 1 / job.payload)
    assert source.join(20)
    assert source.completed == {good: 0.5}
    assert isinstance(source.failed[bad], ZeroDivisionError)


def test_the_stream_can_be_broken_and_ended(start):
    source, callbacks, error = MemorySource(), Callbacks(), OSError("on purpose")
    stream = start(source, **callbacks.options)
    wait_until(lambda: stream.state == "open")
    source.break_stream(error)
    wait_until(lambda: callbacks.attempts and stream.state == "open")
    source.end_stream()
    wait_until(lambda: callbacks.events == [error, 1, "end", 2])


def test_a_bad_option_is_refused():
    with pytest.raises(ValueError, match="max_attempts"):
        MemorySource(max_attempts=0)
