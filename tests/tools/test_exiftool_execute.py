import os
from pathlib import Path

import pytest

from batchpool import CommandFailedError
from batchpool.tools.exiftool import ExifTool
from tests.support.photos import awkward_texts, jpeg


def test_an_argument_arrives_exactly_or_is_refused(exiftool):
    for text in ["", "-a= b", "-a =b", *awkward_texts(2, 150)]:
        try:
            reply = exiftool.execute("-echo", text)
        except ValueError:
            assert "$" in text or "@" in text
        else:
            assert reply.stdout_bytes == os.fsencode(text) + b"\n"


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ([], "at least one"),
        (["--"], "end the options"),
        (["-"], "stdin"),
        (["-tagsFromFile", "-", "a.jpg"], "stdin"),
        (["-Comment<=-", "a.jpg"], "stdin"),
        (["-@", "-"], "stdin"),
        (["a.jpg", "-o"], "needs a value"),
        (["a.jpg", "−IF"], "needs a value"),
        (["-delete_original", "a.jpg"], "wait for an answer"),
        (["-ver", "-execute", "-ver"], "frames commands"),
        (["-stay_open", "False"], "frames commands"),
        (["-config", "a"], "config="),
        (["-use", "MWG"], "common_args"),
        (["-MWG:Creator", "a.jpg"], "common_args"),
        (["-Artist<mwg:Creator", "a.jpg"], "common_args"),
        (["-if", "$MWG:Creator", "a.jpg"], "common_args"),
        (["a\0b"], "NUL"),
    ],
)
def test_what_would_hang_or_harm_a_worker_is_refused(args, reason):
    with ExifTool() as exiftool, pytest.raises(ValueError, match=reason):
        exiftool.execute(*args)


def test_status_and_state_belong_to_one_task(exiftool, photo):
    def status(*args):
        return exiftool.submit_execute(*args, check=False).result().groups["status"]

    assert status("-lang", "zz", photo) == "1"
    assert status("-if", "0", photo) == "2"
    assert status("-q", "-q", "-n", "-lang", "de", photo) == "0"
    with pytest.raises(CommandFailedError, match="File not found") as caught:
        exiftool.execute("-s3", "-Make", photo, "missing.jpg")
    assert "Acme" in caught.value.reply.stdout
    reply = exiftool.execute("-s3", "-Orientation", photo)
    assert (reply.stdout, reply.stderr) == ("Rotate 90 CW\n", "")
    assert (
        exiftool.execute("-Comment=mwg: is text", "-o", "-", photo).stdout_bytes[:2] == b"\xff\xd8"
    )
    assert float(exiftool.pool.run("-ver").stdout) >= 12
    assert not exiftool.pool.stats()["worker_ends"]


def test_much_stderr_does_not_block_a_reply(exiftool):
    Path("a.jpg").write_bytes(jpeg())
    missing = [f"{'missing' * 10}{number}.jpg" for number in range(2500)]
    reply = exiftool.execute(*missing, "a.jpg", check=False)
    assert reply.stderr.count("File not found") == 2500
    assert exiftool.execute("-ver").stderr == ""
