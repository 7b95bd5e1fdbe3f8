"""`batchpool run`: lines in, JSON lines out, in the same order."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple, TextIO

from batchpool.cli._arguments import UsageError
from batchpool.cli._tools import Fields, Tool, chosen_tool

# Enough that workers stay busy behind one slow command.
_AHEAD_PER_WORKER = 8


class _Job(NamedTuple):
    line: int
    text: str
    outcome: Future[Any] | Exception


def run(arguments: argparse.Namespace) -> int:
    tool = chosen_tool(arguments)
    all_passed = True
    try:
        tool.pool.start()
        source = _open(arguments.file)
        with _output(source) as write:
            for job in _submitted(source, tool):
                fields = _fields(job, tool)
                all_passed &= fields["ok"]
                write(json.dumps({"line": job.line, "input": job.text, **fields}))
    except BaseException:
        tool.pool.shutdown(timeout=0)
        raise
    tool.pool.shutdown()
    return 0 if all_passed else 1


def _open(name: str) -> TextIO:
    """The reading thread closes it: any other would wait for a read that may never end."""
    if os.path.isdir(name):
        raise UsageError(f"FILE holds the lines to run. For a folder: find {name} -type f | ...")
    file = 0 if name == "-" else name
    return open(file, encoding="utf-8-sig", errors="surrogateescape", closefd=file != 0)


def _commands(source: TextIO) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(source, 1):
        if "\0" in line:
            raise UsageError(
                f"line {number} has a NUL character: the input must be UTF-8 text, "
                "with a command or a path on each line"
            )
        if line.strip():
            yield number, line.removesuffix("\n")


def _submitted(source: TextIO, tool: Tool) -> Iterator[_Job]:
    """A thread reads and submits, so that results are not held up by input that is slow."""
    places = tool.pool.stats()["max_workers"] * tool.pool.program.pipeline_depth
    jobs: queue.Queue[_Job | Exception | None] = queue.Queue(places * _AHEAD_PER_WORKER)

    def submit_all() -> None:
        try:
            with source:
                for line, text in _commands(source):
                    try:
                        jobs.put(_Job(line, text, tool.submit(text)))
                    except ValueError as refusal:
                        jobs.put(_Job(line, text, refusal))
        except Exception as error:
            jobs.put(error)
        jobs.put(None)

    threading.Thread(target=submit_all, name="batchpool input", daemon=True).start()
    while job := jobs.get():
        if isinstance(job, Exception):
            raise job
        yield job


def _fields(job: _Job, tool: Tool) -> Fields:
    if isinstance(job.outcome, Exception):
        error: BaseException = job.outcome
    elif failure := job.outcome.exception():
        error = failure
    else:
        return tool.fields(job.outcome.result())
    return {"ok": False, "error": str(error), "error_type": type(error).__name__}


@contextlib.contextmanager
def _output(source: TextIO) -> Iterator[Callable[[str], None]]:
    """A function that writes a line and, on a terminal, moves a progress bar."""

    def write(line: str) -> None:
        sys.stdout.write(line + "\n")
        sys.stdout.flush()

    bar = _progress_bar(source) if sys.stderr.isatty() else None
    if bar is None:
        yield write
        return
    clear_of_bar = bar.external_write_mode if sys.stdout.isatty() else contextlib.nullcontext

    def write_and_count(line: str) -> None:
        with clear_of_bar():
            write(line)
        bar.update()

    with bar:
        yield write_and_count


def _progress_bar(source: TextIO) -> Any:
    try:
        from tqdm import tqdm
    except ImportError:
        print("batchpool: for a progress bar, pip install 'batchpool[cli]'", file=sys.stderr)
        return None
    total = None
    if source.seekable() and not source.isatty():
        start = source.tell()
        total = sum(1 for _ in _commands(source))
        source.seek(start)
    return tqdm(total=total, unit=" lines")
