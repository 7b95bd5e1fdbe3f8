"""Programs for the scriptable worker, and ways to watch a pool."""

import contextlib
import sys
from pathlib import Path

import psutil

from batchpool import BatchPool, Event, Program, WorkerEnded
from tests.support.waiting import wait_until

WORKER = [sys.executable, "-S", "-E", str(Path(__file__).with_name("scriptable_worker.py"))]
EXACT = {
    "command_template": "ID={{id}};{{command}}",
    "pass_pattern": "PASS {{id}}",
    "fail_pattern": "FAIL {{id}}",
    "stderr_end_pattern": "END {{id}}",
}
BLIND = "BLIND=True"


def scripted(*startup, **options):
    defaults = {"version_command": "ok()", "pass_pattern": "PASS", "fail_pattern": "FAIL"}
    return Program([*WORKER, *startup], **defaults | options)


def exact(*startup, **options):
    return scripted(*startup, **EXACT | options)


class WatchedPool(BatchPool):
    """A pool of one worker, unless told otherwise, that keeps its events."""

    def __init__(self, program, **options):
        super().__init__(program, **{"max_workers": 1, "task_timeout": 30} | options)
        self.events = []
        self.on(Event, self.events.append)

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def await_event(self, kind):
        return wait_until(lambda: self.seen(kind), message=lambda: f"only {self.events}")[0]

    def await_end(self):
        return self.await_event(WorkerEnded)


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class Flag:
    """A file by which a test and a worker wait for each other. In a command, it is its path."""

    def __init__(self, path):
        self.path = path

    def __str__(self):
        return repr(str(self.path))

    def set(self):
        self.path.touch()

    def text(self):
        return self.path.read_text() if self.path.exists() else ""

    def wait(self):
        return wait_until(self.text)
