import base64
import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from batchpool.cli import main
from tests.cli.support import BATCHPOOL, TOKENS, batchpool, records
from tests.support.hosts import Host
from tests.support.photos import jpeg
from tests.support.programs import WORKER
from tests.support.requirements import require_module, require_program
from tests.support.waiting import wait_until

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs `batchpool run` on a file of lines, in this process."""
    monkeypatch.chdir(tmp_path)

    def run(lines, *args):
        Path("input").write_bytes(lines)
        status = main(["run", "input", *args])
        return status, records(capsys.readouterr().out)

    return run


def test_a_described_tool_gives_a_line_for_each_command_in_order():
    lines = b"sleep(0.05); ok('slow\\n')\nerr('why'); fail()\nok(b'\\xff\\n')\ndie()\nok()"
    done = batchpool("run", "-j", "2", *TOKENS, "--trust-tokens", "--", *WORKER, stdin=lines)
    slow, failed, binary, died, last = records(done.stdout)
    assert (slow["ok"], slow["stdout"]) == (True, "slow\n")
    assert (failed["ok"], failed["stderr"]) == (False, "why")
    assert base64.b64decode(binary["stdout_base64"]) == b"\xff\n"
    assert (died["ok"], died["error_type"]) == (False, "WorkerDiedError")
    assert last == {"line": 5, "input": "ok()", "ok": True, "stdout": "", "stderr": ""}
    assert done.returncode == 1


@pytest.mark.parametrize(
    "lines",
    [
        "echo é\necho b\n",
        "\ufeffecho é\r\necho b\r\n",
        "\n \t\necho é\n\n\necho b",
        "echo é\recho b\r",
    ],
)
def test_a_file_runs_the_same_however_it_was_saved(run, lines):
    status, output = run(lines.encode(), "--tool", "bash")
    assert [(one["input"], one["stdout"]) for one in output] == [
        ("echo é", "é\n"),
        ("echo b", "b\n"),
    ]
    assert status == 0


def test_exiftool_takes_paths(run):
    require_program("exiftool", "libimage-exiftool-perl")
    name = b" #-\xff.jpg "
    Path(os.fsdecode(name)).write_bytes(jpeg(make="Acme"))
    status, (found, missing) = run(name + b"\nmissing\n", "--tool", "exiftool", "--tag", "Make")
    assert found["tags"] == {"SourceFile": os.fsdecode(name), "EXIF:Make": "Acme"}
    assert (status, missing["error_type"]) == (1, "FileNotFoundError")


def test_a_name_is_passed_as_its_bytes_in_any_locale(tmp_path, monkeypatch):
    (tmp_path / "é").write_text("found")
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    done = batchpool("run", "--tool", "bash", stdin=f"cat '{tmp_path}/é'".encode())
    assert records(done.stdout)[0]["stdout"] == "found"


def test_gm_takes_commands(run):
    require_program("gm", "graphicsmagick")
    Path("a b.jpg").write_bytes(jpeg())
    lines = b"identify -format %w 'a b.jpg'\ngm version\nidentify 'open\n"
    _, (width, version, unclosed) = run(lines, "--tool", "gm")
    assert (width["stdout"], version["ok"]) == ("16\n", True)
    assert "closing quotation" in unclosed["error"]


def test_git_takes_names(run):
    require_program("git", "git")
    subprocess.run(["git", "init", "--quiet", "repo"], check=True)
    oid = subprocess.check_output(["git", "-C", "repo", "hash-object", "-w", "--stdin"], input=b"x")
    _, (found, missing) = run(oid + b"nonesuch", "--tool", "git", "--repo", "repo")
    assert (found["type"], found["data"]) == ("blob", "x")
    assert missing["error_type"] == "ObjectNotFoundError"


def test_pwsh_takes_scripts(run):
    require_program("pwsh", "powershell")
    status, [result] = run(b"1 + 1; exit 3", "--tool", "pwsh", "-j", "1")
    assert (status, result["stdout"], result["status"]) == (1, "2\n", 3)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("run", "give --tool, or a program"),
        ("run --tool bash --pass OK", "not both"),
        ("run --tool bash --tag Make", "--tag is for --tool exiftool"),
        ("run --tool bash -j 0", "whole number from 1"),
        ("run --tool bash --timeout soon", "number of seconds"),
        ("run --tool bash missing.txt", "missing.txt"),
        ("run --tool bash utf16.txt", "must be UTF-8 text"),
        ("run --tool bash .", "find . -type f"),
        ("run --tool exiftool --tag Make Model list", "one value to a flag"),
        ("run --tool exiftool --tag Make,Model", "repeat --tag"),
        ("run exiftool list", "give --tool"),
        ("check --version-command v --pass OK gm batch -", "a program after --"),
        ("check --version-command -ver", "--flag=-value"),
        ("run utf16.txt --version-command v --pass OK -- batchpool-nonesuch", "not found"),
        ("check -- cat", "give --version-command"),
        ("check --version-command v -- cat", "give --pass"),
        ("check --version-command v --pass OK{{id}} -- cat", "--template must send it"),
    ],
)
def test_what_cannot_run_says_why(args, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("utf16.txt").write_text("echo a\n", "utf-16")
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main(args.split()))
    output = capsys.readouterr()
    assert (output.out, message in output.err) == ("", True)


def test_it_answers_while_input_is_still_open_and_ends_on_ctrl_c(tmp_path):
    # A job in the background, as this test may be, starts with Ctrl-C ignored.
    argv = ["env", "--default-signal=INT", *BATCHPOOL, "run", "--tool", "bash"]
    with Host(argv, cwd=tmp_path, **PIPES) as host:
        process = host.process
        print("echo first", file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["stdout"] == "first\n"
        print("touch started; sleep 100\n" * 100, file=process.stdin, flush=True)
        wait_until((tmp_path / "started").exists)
        process.send_signal(signal.SIGINT)
        host.assert_nothing_is_left()
        assert (process.returncode, process.stdout.read(), process.stderr.read()) == (130, "", "")


def test_endless_input_ends_quietly_when_the_reader_leaves():
    script = 'yes true | "$@" run --tool bash | head -n 3; exit "${PIPESTATUS[1]}"'
    with Host(["bash", "-c", script, "bash", *BATCHPOOL], **PIPES) as host:
        stdout, stderr = host.process.communicate(timeout=60)
        host.assert_nothing_is_left()
    assert (host.process.returncode, len(records(stdout)), stderr) == (141, 3, "")


def test_a_terminal_gets_a_progress_bar(tmp_path):
    require_module("tqdm", "tqdm")
    (tmp_path / "input").write_text("\ufefftrue\n\ntrue\ntrue\n", "utf-8")
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        argv = [*BATCHPOOL, "run", "--tool", "bash", tmp_path / "input"]
        assert len(records(subprocess.check_output(argv, stderr=stderr))) == 3
        seen = bytearray()
        wait_until(lambda: seen.extend(shown.read(4096)) or b"\n" in seen)
    assert b"3/3" in seen
