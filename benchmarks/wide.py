"""Every interface, at small and large sizes: where a cost grows that should not, it shows here."""

import concurrent.futures
import io
import itertools
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from batchpool import BatchPool
from batchpool.tools.exiftool import ExifTool
from batchpool.tools.git import GitObjects
from batchpool.tools.graphicsmagick import GraphicsMagick
from batchpool.tools.powershell import PowerShell
from batchpool.tools.python import PythonWorker
from batchpool.tools.shell import Shell
from benchmarks.measure import Row, Side, rate
from benchmarks.pools import ARGV, PIPELINED, bulk_submit, numbered, trivial, warm_pool
from tests.support.docs import examples

_SPAWNED = "`subprocess.run` for each"
_QUIET_POWERSHELL = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}


def output_of(*argv):
    return subprocess.check_output(argv, env=os.environ | _QUIET_POWERSHELL)


def beside_spawning(work, make_client, call, spawn, cases, counts):
    """A row of blocking calls on a warm client. `cases()` gives each input with its result."""

    def timed(function, count):
        items, results = zip(*itertools.islice(itertools.cycle(cases()), count), strict=True)
        return rate(count, lambda: tuple(map(function, items)), results)

    def ours():
        with make_client() as client:
            timed(partial(call, client), 1)
            return timed(partial(call, client), counts[0])

    return Row(work, ours, [Side(_SPAWNED, partial(timed, spawn, counts[1]))])


def tool_rows(files):
    def sizes():
        return [(photo, os.path.getsize(photo)) for photo in files.photos]

    def size_by_spawning(photo):
        return json.loads(output_of("exiftool", "-j", "-G", "-n", photo))[0]["File:FileSize"]

    def is_jpeg(path):
        return Path(path).read_bytes().startswith(b"\xff\xd8")

    def flask_client():
        exec(examples("deployment")[0], module := {"__name__": "flask_app"})
        module["exiftool"].browser = module["app"].test_client()
        return module["exiftool"]

    def upload(exiftool, photo):
        form = {"photo": (io.BytesIO(Path(photo).read_bytes()), "photo.jpg")}
        return exiftool.browser.post("/metadata", data=form).json["File:FileSize"]

    def command_line():
        argv = [sys.executable, "-m", "batchpool", "run", "--tool", "exiftool"]
        run = partial(subprocess.check_output, argv, input="\n".join(files.photos), text=True)
        return rate(len(files.photos), lambda: run().count('"File:FileSize"'), len(files.photos))

    words = partial(list, [("a", b"a"), ("b", b"b")])
    small = str(files.folder / "small.jpg")
    rows = [
        beside_spawning(
            "`ExifTool.read`",
            ExifTool,
            lambda exiftool, photo: exiftool.read(photo)["File:FileSize"],
            size_by_spawning,
            sizes,
            (170, 17),
        ),
        beside_spawning("A Flask upload", flask_client, upload, size_by_spawning, sizes, (170, 17)),
        beside_spawning(
            "`GraphicsMagick.thumbnail`",
            GraphicsMagick,
            lambda gm, photo: (gm.thumbnail(photo, small, 50), is_jpeg(small))[1],
            lambda photo: (
                output_of("gm", "convert", photo, "-thumbnail", "50x50", small),
                is_jpeg(small),
            )[1],
            lambda: [(photo, True) for photo in files.photos],
            (170, 51),
        ),
        beside_spawning(
            "`Shell.run`",
            Shell,
            lambda shell, word: shell.run('printf %s "$1"', word).stdout_bytes,
            lambda word: output_of("bash", "-c", 'printf %s "$1"', "bash", word),
            words,
            (500, 200),
        ),
        beside_spawning(
            "`PowerShell.run`",
            PowerShell,
            lambda shell, word: shell.run("$args[0]", word).stdout_bytes.strip(),
            lambda word: output_of("pwsh", "-NoProfile", "-Command", f"'{word}'").strip(),
            words,
            (300, 3),
        ),
        beside_spawning(
            "`GitObjects.read`",
            lambda: GitObjects(files.repository[0]),
            lambda git, name: git.read(name).data,
            lambda name: output_of("git", "-C", files.repository[0], "cat-file", "blob", name),
            lambda: files.repository[1].items(),
            (3000, 200),
        ),
        beside_spawning(
            "`PythonWorker.call`",
            partial(PythonWorker, "builtins:str"),
            lambda worker, word: worker.call(word).encode(),
            lambda word: output_of(sys.executable, "-c", f"print(end={word!r})"),
            words,
            (3000, 20),
        ),
    ]
    return [*rows, Row("`batchpool run`, 600 photos", command_line, rows[0].others)]


def from_threads(threads, tasks=6400):
    def work(commands):
        commands, share = list(commands), tasks // threads
        shares = [commands[start : start + share] for start in range(0, tasks, share)]
        answers = callers.map(lambda own: [int(pool.run(c).stdout) for c in own], shares)
        return list(itertools.chain.from_iterable(answers))

    with warm_pool(2) as pool, concurrent.futures.ThreadPoolExecutor(threads) as callers:
        return numbered(tasks, work)


def million_lines(stream, **callback):
    with warm_pool(1, **callback) as pool:
        reply = partial(pool.run, f"lines {stream} 1000000")
        return rate(1e6, lambda: getattr(reply(), f"{stream}_bytes").count(b"\n"), 1e6)


def first_call():
    with BatchPool(trivial()) as pool:
        return rate(1, lambda: pool.run("1").stdout, "1\n")


def first_call_by_hand():
    return rate(1, lambda: subprocess.check_output(ARGV, input=b"1\n"), b"1\nPASS\n")


def importing(modules):
    return rate(1, lambda: output_of(sys.executable, "-c", f"import {modules}"), b"")


def never(*line):
    return False


def rows(files):
    def beside(work, function, size, baseline, name):
        return Row(work, partial(function, size), [Side(name, partial(function, baseline))])

    workers, queue_of = partial(bulk_submit, 10_000), partial(bulk_submit, **PIPELINED)
    return [
        *tool_rows(files),
        *(beside(f"`run` from {n} threads", from_threads, n, 1, "1 thread") for n in (8, 64)),
        *(beside(f"`submit` to {n} workers", workers, n, 1, "1 worker") for n in (8, 64)),
        beside("A queue of a million, pipelined", queue_of, 1_000_000, 1000, "a queue of 1,000"),
        *(
            Row(
                f"Lines through `{option}`",
                partial(million_lines, stream, **{option: never}),
                [Side("no callback", partial(million_lines, stream))],
            )
            for option, stream in (
                ("is_retirement_request", "stdout"),
                ("should_ignore_stderr_line", "stderr"),
            )
        ),
        Row("A new pool's first call", first_call, [Side(_SPAWNED, first_call_by_hand)]),
        beside("Python, with `import batchpool`", importing, "batchpool", "sys", "Python alone"),
    ]
