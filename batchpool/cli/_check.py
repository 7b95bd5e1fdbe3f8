"""`batchpool check`: try a tool's description, and say how the tool behaves."""

from __future__ import annotations

import argparse
import queue
import signal
import statistics
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from batchpool import (
    BatchPool,
    BatchPoolError,
    Program,
    Reply,
    StrayOutput,
    WorkerEnded,
    WorkerStarted,
)
from batchpool.cli._arguments import UsageError, described_program, pool_options

_DEFAULT_TIMEOUT = 10.0
_MOST_RUNS, _TIMING_SECONDS = 100, 0.5
_WATCH_SECONDS = 0.5
_LONGEST_FLUSH = 4.0
_MAKE_EXACT = "put {{id}} in --template and the tokens and give --stderr-end, or --trust-tokens"
_ENDINGS = {
    "token": "exact: a reply ends with its token",
    "idle": "idle: a reply ends when the tool is seen waiting for input. That needs Linux; to be "
    f"exact anywhere, {_MAKE_EXACT}",
    "silence": "silence: a reply ends after --stream-flush of quiet, which is slow and a guess. "
    f"To be exact, {_MAKE_EXACT}",
}


class _Finding(NamedTuple):
    topic: str
    text: str
    fine: bool = True


def check(arguments: argparse.Namespace) -> int:
    fine = True
    for finding in _Trial(arguments).findings():
        verdict = "ok" if finding.fine else "PROBLEM"
        print(f"{verdict:8}{finding.topic:13}{finding.text}", flush=True)
        fine &= finding.fine
    return 0 if fine else 1


class _Trial:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._program: Program = described_program(arguments)
        self._command: str = arguments.command or arguments.version_command
        self._failing_command: str | None = arguments.failing_command
        self._options = {"task_timeout": _DEFAULT_TIMEOUT, **pool_options(arguments)}
        self._options.update(max_workers=1, spawn_timeout=self._options["task_timeout"])

    def findings(self) -> Iterator[_Finding]:
        topic = "start-up"
        try:
            yield from self._start_and_exit()
            topic = "tokens"
            with self._pool() as pool:
                reply = pool.run(self._command, check=False)
                yield self._token("pass", reply)
                if self._failing_command is not None:
                    yield self._token("fail", pool.run(self._failing_command, check=False))
                topic = "speed"
                yield from self._ending_and_speed(pool)
            topic = "late output"
            yield self._late_output()
        except BatchPoolError as error:
            yield _Finding(topic, str(error), fine=False)
            if "\\n" in (self._program.command_template or ""):
                yield _Finding("template", r"\n is sent as it is; bash makes line breaks in $'...'")
        except ValueError as error:
            raise UsageError(error) from None

    def _pool(self, **changes: Any) -> BatchPool:
        return BatchPool(self._program, **{**self._options, **changes})

    def _start_and_exit(self) -> Iterator[_Finding]:
        starts: list[WorkerStarted] = []
        ends: list[WorkerEnded] = []
        with self._pool() as pool:
            pool.on(WorkerStarted, starts.append)
            pool.on(WorkerEnded, ends.append)
            began = time.monotonic()
            pool.start()
            ready = time.monotonic()
        stopping = _duration(time.monotonic() - ready)
        answer = _excerpt(starts[0].version.stdout_bytes)
        yield _Finding("start-up", f"{_duration(ready - began)}; the version command says {answer}")

        if ends[0].signal is None:
            yield _Finding("exit", f"with status {ends[0].exit_status}, in {stopping}")
            return
        asked = "--exit-command and " * (self._program.exit_command is not None)
        name = signal.Signals(ends[0].signal).name
        text = f"it ignores {asked}the end of its input, and {name} ends it after {stopping}"
        yield _Finding("exit", text)

    def _token(self, expected: str, reply: Reply) -> _Finding:
        got = "pass" if reply.passed else "fail"
        output = _excerpt(reply.stdout_bytes or reply.stderr_bytes)
        text = f"{reply.command!r} gets the {got} token, after {output}"
        if got != expected and self._program.fail_pattern is None and reply.stderr_bytes:
            return _Finding("tokens", f"{text}; with no --fail, only stderr shows a failure")
        return _Finding("tokens", text, fine=got == expected)

    def _ending_and_speed(self, pool: BatchPool) -> Iterator[_Finding]:
        seconds: list[float] = []
        endings = []
        while len(seconds) < _MOST_RUNS and sum(seconds) < _TIMING_SECONDS:
            began = time.monotonic()
            endings.append(pool.run(self._command, check=False).ended_by)
            seconds.append(time.monotonic() - began)
        yield _Finding("reply end", _ENDINGS[statistics.mode(endings)])
        median = _duration(statistics.median(seconds))
        yield _Finding("speed", f"{median} a task, the median of {len(seconds)} on one worker")

    def _late_output(self) -> _Finding:
        """Lengthen the silence that ends a reply, until no output comes after the reply."""
        late = self._watch()
        if late is None:
            return _Finding("late output", f"none within {_WATCH_SECONDS} s of a reply")
        text = f"{_excerpt(late.stray.data)} came on {late.stray.stream} after the reply had ended"
        flush = 0.0
        while late and late.reply.ended_by == "silence" and flush < _LONGEST_FLUSH:
            flush = round(2 * max(flush, late.since_command), 2) + 0.01
            late = self._watch(stream_flush=flush)
        remedy = "no --stream-flush covers it" if late else f"--stream-flush {flush:.2f} covers it"
        return _Finding("late output", f"{text}; {remedy}", fine=False)

    def _watch(self, **changes: float) -> _Late | None:
        strays: queue.SimpleQueue[tuple[StrayOutput, float]] = queue.SimpleQueue()
        with self._pool(**changes) as pool:
            pool.on(StrayOutput, lambda event: strays.put((event, time.monotonic())))
            reply = pool.run(self._command, check=False)
            began = time.monotonic() - reply.duration
            try:
                stray, when = strays.get(timeout=_WATCH_SECONDS)
            except queue.Empty:
                return None
        return _Late(reply, stray, when - began)


class _Late(NamedTuple):
    reply: Reply
    stray: StrayOutput
    since_command: float


def _excerpt(output: bytes) -> str:
    text = output.decode(errors="replace").strip().partition("\n")[0]
    return repr(text if len(text) <= 60 else text[:57] + "...") if text else "nothing"


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
