import subprocess
import sys

import pytest

from batchpool.stream import stream_jobs
from tests.stream.support.scripted import ScriptedSource


async def coroutine_function(*arguments):
    pass


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("source", "redis://localhost"),
        ("handler", None),
        ("handler", coroutine_function),
        ("on_stream_error", coroutine_function),
        ("on_stream_end", coroutine_function),
        ("on_stream_reconnect", coroutine_function),
        ("max_active", 0),
        ("reconnect", 5),
        ("poll_interval", 0),
        ("call_timeout", None),
        ("idle_timeout", -1),
        ("max_stream_age", "1h"),
    ],
)
def test_a_bad_option_is_refused_at_the_call(source, option, value):
    with pytest.raises((TypeError, ValueError), match=option):
        stream_jobs(**{"source": source, "handler": print, option: value})
    assert not source.calls


@pytest.mark.parametrize(
    ("attribute", "value", "complaint"),
    [
        ("open", lambda self: (yield), "generator"),
        ("complete", coroutine_function, "source.complete"),
        ("lease", 0, "source.lease"),
        ("batch_size", 0, "source.batch_size"),
    ],
)
def test_a_source_that_cannot_work_is_refused_at_the_call(attribute, value, complaint):
    source = type("Unfit", (ScriptedSource,), {attribute: value})()
    with pytest.raises((TypeError, ValueError), match=complaint):
        stream_jobs(source, print)


def test_no_extra_is_imported_until_its_source_is_made_and_a_missing_one_is_named():
    script = """if True:
        import sys
        from batchpool.stream.sources.redis import RedisSource
        from batchpool.stream.sources.zeebe import ZeebeSource
        assert not {"redis", "grpc", "pyzeebe", "asyncio"} & set(sys.modules)
        sys.modules.update(redis=None, grpc=None)
        for make in (
            lambda: RedisSource("redis://127.0.0.1", stream="s", group="g"),
            lambda: ZeebeSource(job_type="t"),
        ):
            try:
                make()
            except ImportError as error:
                print(error)
    """
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "pip install 'batchpool[redis]'" in output
    assert "pip install 'batchpool[zeebe]'" in output
