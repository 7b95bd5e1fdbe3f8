import os
import pickle
import sys
from pathlib import Path

import pytest

from batchpool import TaskTimeoutError, WorkerDiedError
from batchpool.tools.shell import ScriptError, Shell
from tests.support.photos import awkward_texts
from tests.support.programs import is_running
from tests.support.requirements import require_program
from tests.support.waiting import wait_until

# As ssh does, this greets the user, and has a shell elsewhere split its joined arguments.
SSH = """
import subprocess, sys
print("Welcome to", sys.argv[1], flush=True)
print("Warning: a new host", file=sys.stderr, flush=True)
sys.exit(subprocess.call(["sh", "-c", " ".join(sys.argv[2:])], cwd="/"))
"""


@pytest.fixture(params=[[], [sys.executable, "-c", SSH, "host"]], ids=["local", "ssh"])
def shell(request, folder):
    require_program("bash", "bash")
    with Shell(request.param, max_workers=1, task_timeout=30) as client:
        yield client


def test_arguments_are_data_and_output_is_exact(shell):
    args = ["", bytes(range(1, 256)), *awkward_texts(6, 200)]
    result = shell.run(r"""printf '%s\0' "$@"; printf %s "$2" >&2""", *args)
    assert result.stdout_bytes.split(b"\0")[:-1] == list(map(os.fsencode, args))
    assert result.stderr_bytes == args[1]
    results = shell.map(
        'echo "$#:$1"', ["a b", (1.5, Path("c")), "a\0", None], return_exceptions=True
    )
    one, two, *refused = results
    assert (one.stdout, two.stdout) == ("1:a b\n", "2:1.5\n")
    assert list(map(type, refused)) == [ValueError, TypeError]


def test_no_script_hangs_or_harms_the_next(shell):
    for script, status in [
        ("", 0),
        ("cat; read -r line", 1),
        ("echo 'open", 2),
        ("fi", 2),
        ("echo $(", 2),
        ("cat <<END", 0),
        ("exit 3", 3),
        ("set -e; false; true", 1),
        ("exec >/dev/null 2>&1", 0),
        ("exec true", 0),
        ("set -xv; : traced", 0),
        ("kill -9 $BASHPID", 137),
        ("cd /proc; export LEFT=1; printf() { :; }; trap 'echo bye' EXIT; umask 777", 0),
        ("head -c 300000 /dev/zero >&2", 0),
    ]:
        assert shell.submit(script, check=False).result().status == status, script
        following = shell.run('[[ $PWD != /proc ]] && printf %s "next$LEFT"')
        assert (following.stdout, following.stderr) == ("next", ""), script
    assert not shell.pool.stats()["worker_ends"]


def test_a_failure_carries_its_status_and_output(shell):
    with pytest.raises(ScriptError, match=r"status 127.*line 2: nonesuch") as caught:
        shell.run("echo before\nnonesuch")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.exit_status, error.result.status, error.result.stdout) == (127, 127, "before\n")


def test_a_background_job_keeps_its_output_to_its_own_task(shell):
    result = shell.run("( (sleep 0.1; echo late; echo later >&2) & ); echo early")
    assert (sorted(result.stdout.split()), result.stderr) == (["early", "late"], "later\n")
    detached = int(shell.run("sleep 100 >/dev/null 2>&1 & echo $!").stdout)
    assert is_running(detached)
    shell.close()
    wait_until(lambda: not is_running(detached))


def test_a_timeout_ends_the_scripts_children(shell, folder):
    shell.pool.start()
    with pytest.raises(TaskTimeoutError):
        shell.run('sleep 100 & echo $! >"$1"; wait', folder / "pid", timeout=0.3)
    if (folder / "pid").exists() and (pid := (folder / "pid").read_text()):
        wait_until(lambda: not is_running(int(pid)))
    with pytest.raises(WorkerDiedError):
        shell.run("kill -9 $$")
    assert shell.run("echo fine").stdout == "fine\n"


def test_a_local_script_starts_where_the_caller_is(folder):
    with Shell(max_workers=1) as shell:
        for name in ("first", "-it's\n"):
            (folder / name).mkdir()
            os.chdir(folder / name)
            assert shell.run("pwd -P").stdout == f"{os.getcwd()}\n"
