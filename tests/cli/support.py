import json
import subprocess
import sys

BATCHPOOL = [sys.executable, "-m", "batchpool"]
# These describe the scriptable worker, to which each command is a line of Python.
TOKENS = ["--version-command", "ok('1.0\\n')", "--pass", "PASS", "--fail", "FAIL"]


def batchpool(*args, stdin=b""):
    return subprocess.run([*BATCHPOOL, *args], input=stdin, capture_output=True)


def records(output):
    return [json.loads(line) for line in output.splitlines()]
