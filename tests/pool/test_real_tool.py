"""A plain `Program`, with no bundled client, gets from ExifTool what its command line gives."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from batchpool import BatchPool, Program
from tests.support.photos import jpeg
from tests.support.requirements import require_program

FLAGS = ["-j", "-G", "-n", "--FileAccessDate"]
PROGRAM = Program(
    ["exiftool", "-stay_open", "True", "-@", "-"],
    version_command="-ver",
    command_template="-echo4\n{end{{id}}:${status}}\n{{command}}\n-execute{{id}}",
    pass_pattern=r"\{ready{{id}}\}",
    stderr_end_pattern=r"\{end{{id}}:(?P<status>\d)\}",
    multiline=True,
    exit_command="-stay_open\nFalse",
)


def parse(reply):
    assert (reply.groups, reply.stderr, reply.ended_by) == ({"status": "0"}, "", "token")
    [record] = json.loads(reply.stdout)
    return record


@pytest.fixture
def pool():
    require_program("exiftool", "libimage-exiftool-perl")
    with BatchPool(PROGRAM, max_workers=3) as pool:
        yield pool


def test_every_way_to_call_agrees_with_the_command_line(pool, tmp_path):
    paths = [tmp_path / f"{number}.jpg" for number in range(32)]
    for path in paths:
        path.write_bytes(jpeg(make=f"{{ready{path.stem}}}"))
    if more := os.environ.get("BATCHPOOL_TEST_PHOTOS"):
        paths += Path(more).glob("*.jpg")
    expected = json.loads(subprocess.check_output(["exiftool", "-q", *FLAGS, *paths]))
    commands = ["\n".join([*FLAGS, str(path)]) for path in paths]

    def run(command):
        return pool.run(command, parser=parse)

    assert list(map(run, commands)) == expected
    futures = [pool.submit(command, parser=parse) for command in commands]
    assert [future.result() for future in futures] == expected
    assert list(pool.map(commands, parser=parse)) == expected
    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(run, commands)) == expected


def test_an_error_stays_with_its_own_task(pool):
    replies = list(pool.map(f"missing-{number}.jpg" for number in range(50)))
    assert [(reply.groups["status"], reply.stderr) for reply in replies] == [
        ("1", f"Error: File not found - missing-{number}.jpg\n") for number in range(50)
    ]
