"""Host programs in fresh interpreters, and finding every process that they leave."""

import contextlib
import os
import subprocess
import sys
import textwrap
import uuid

import psutil

from tests.support.docs import ROOT
from tests.support.programs import is_running
from tests.support.waiting import wait_until

_MARK = "BATCHPOOL_TEST_HOST"
_PRELUDE = """
import concurrent.futures, gc, os, signal, sys, threading, time
from batchpool import *
from tests.support.programs import exact, is_running, scripted
from tests.support.waiting import wait_until
"""


class Host:
    """A process whose descendants carry a mark in their environment, wherever they end up."""

    def __init__(self, argv, env=None, **options):
        self._mark = uuid.uuid4().hex
        environment = os.environ | {_MARK: self._mark, "PYTHONPATH": str(ROOT)} | (env or {})
        self.process = subprocess.Popen(
            argv, env=environment, start_new_session=True, text=True, **options
        )
        self.pid = self.process.pid

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.communicate()

    def family(self):
        """The host and all that descends from it and still runs, apart from orphan guards."""
        return [
            process
            for process in psutil.process_iter()
            if process.pid == self.pid or self._has_mark(process)
            if is_running(process.pid)
        ]

    def assert_nothing_is_left(self):
        self.process.wait(30)
        wait_until(lambda: not self.family(), timeout=2, message=lambda: f"left: {self.family()}")

    def finish(self):
        """Wait for a quiet, successful exit that leaves nothing behind, and return stdout."""
        stdout, stderr = self.process.communicate(timeout=60)
        assert (self.process.returncode, stderr) == (0, ""), stderr
        self.assert_nothing_is_left()
        return stdout

    def _has_mark(self, process):
        with contextlib.suppress(psutil.Error):
            return process.environ().get(_MARK) == self._mark
        return False


def script(source, before=""):
    """Run Python source that has batchpool's names and the test programs at hand."""
    argv = [sys.executable, "-W", "ignore::DeprecationWarning", "-uc"]
    source = before + _PRELUDE + textwrap.dedent(source)
    return Host([*argv, source], stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def output_of(source, before=""):
    with script(source, before) as host:
        return host.finish()
