import json
import logging
import pickle
import random
import sys
import venv
from pathlib import Path

import pytest

from batchpool import (
    BatchPool,
    CommandFailedError,
    TaskTimeoutError,
    WorkerDiedError,
    WorkerStartError,
)
from batchpool.tools.python import PythonWorker, RemoteError, python_program

FUNCTIONS = "tests.support.functions"


@pytest.fixture
def evaluator():
    with PythonWorker(f"{FUNCTIONS}:evaluate", max_workers=1) as worker:
        yield worker


@pytest.mark.parametrize("depth", [1, 16])
def test_awkward_values_round_trip(depth):
    rng = random.Random(1)
    parts = [
        "\n",
        "\r",
        "\0",
        "é🙂",
        "\udcff",
        '"',
        "\\",
        "#retire",
        '{"id":1,"ok":true}',
        "{{id}}",
    ]
    values = ["".join(rng.choices(parts, k=rng.randrange(5))) for _ in range(300)]
    values += [None, 0, 1.5, 2**80, [], {"a": [True]}, "x" * 1_000_000]
    with PythonWorker(f"{FUNCTIONS}:echo", pipeline_depth=depth) as worker:
        assert list(worker.map(values)) == values
        assert worker.call(Path("a")) == worker.submit("a").result() == "a"


def test_an_exception_arrives_with_its_traceback_and_the_worker_goes_on(evaluator):
    with pytest.raises(RemoteError, match=r"(?s)^ZeroDivisionError.*in divide") as caught:
        evaluator.call("divide(0)")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.type, error.message) == ("ZeroDivisionError", "division by zero")
    assert "return 1 / number" in error.traceback
    assert evaluator.call("os.getpid()") == error.pid


def test_a_value_that_is_not_json_fails_only_itself(evaluator):
    results = list(evaluator.map(["1", {2}, "{3}", "4"], return_exceptions=True))
    assert [type(result) for result in results] == [int, TypeError, RemoteError, int]
    assert "set cannot be sent as JSON" in str(results[2])


def test_prints_and_reads_cannot_touch_the_protocol(evaluator, caplog):
    caplog.set_level(logging.INFO, "batchpool")
    noise = "print('one'), os.write(1, b'two'), os.system('echo three; cat'), sys.stdin.read()"
    assert evaluator.call(f"[{noise}]") == [None, 3, 0, ""]
    assert evaluator.call("2") == 2
    evaluator.close()
    assert all(word in caplog.text for word in ("one", "two", "three"))


def test_a_crash_and_a_hang_fail_only_their_tasks(evaluator):
    with pytest.raises(WorkerDiedError, match=r"SIGKILL.*last words"):
        evaluator.call("print('last words'), os.kill(os.getpid(), 9)")
    with pytest.raises(TaskTimeoutError):
        evaluator.call("time.sleep(60)", timeout=0.05)
    assert evaluator.call("1") == 1


def test_a_function_can_retire_its_worker():
    with PythonWorker(f"{FUNCTIONS}:pid_then_retire", max_workers=1) as worker:
        first, second, third = worker.map([False, True, False])
        assert first == second != third
        assert worker.pool.stats()["worker_ends"] == {"retired": 1}


@pytest.mark.parametrize(
    ("target", "cause"),
    [("nonesuch:f", "No module named"), ("os:nonesuch", "nonesuch"), ("os:sep", "not a function")],
)
def test_a_function_that_cannot_be_loaded_is_named(target, cause):
    with PythonWorker(target) as worker, pytest.raises(WorkerStartError, match=cause):
        worker.call(1)


@pytest.mark.parametrize("target", ["module", "module.py", len, "__main__:f"])
def test_a_malformed_target_is_refused(target):
    with pytest.raises(ValueError, match="module"):
        PythonWorker(target)


def test_another_interpreter_needs_no_batchpool(tmp_path, monkeypatch):
    venv.create(tmp_path / "venv", symlinks=True)
    (tmp_path / "git.py").write_text("import sys\ndef prefix(_): return sys.prefix")
    monkeypatch.chdir(tmp_path)
    with PythonWorker("git:prefix", python=tmp_path / "venv/bin/python") as worker:
        assert worker.call(None) == str(tmp_path / "venv")


def test_a_script_of_ones_own_can_serve():
    script = "from batchpool.tools.python import serve; print('loading'); serve(len)"
    with PythonWorker([sys.executable, "-c", script]) as worker:
        assert worker.call("four") == 4


def test_the_program_works_in_a_plain_pool():
    with BatchPool(python_program("math:sqrt")) as pool:
        assert pool.run("16", parser=lambda reply: json.loads(reply.stdout)) == 4
        with pytest.raises(CommandFailedError, match="JSONDecodeError"):
            pool.run("not json")
