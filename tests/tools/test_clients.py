"""What holds for every client."""

import functools
import io
import threading
from pathlib import Path

import psutil
import pytest

from batchpool import PoolClosedError, WorkerStartError
from batchpool.tools.exiftool import ExifTool, ExifToolError
from batchpool.tools.git import GitObjects
from batchpool.tools.graphicsmagick import GraphicsMagick
from batchpool.tools.powershell import PowerShell
from batchpool.tools.shell import Shell
from tests.support.hosts import output_of
from tests.support.requirements import require_module

CLIENTS = [ExifTool, GraphicsMagick, Shell, PowerShell, functools.partial(GitObjects, ".")]


@pytest.mark.parametrize("make", CLIENTS)
def test_a_client_starts_nothing_until_used_and_says_how_to_install_its_program(make):
    before = threading.active_count(), psutil.Process().children()
    with make(executable="batchpool-nonesuch", max_workers=3) as client:
        assert (threading.active_count(), psutil.Process().children()) == before
        assert client.pool.stats()["max_workers"] == 3
        with pytest.raises(WorkerStartError, match=r"not found.*install"):
            client.pool.start()
    with pytest.raises(PoolClosedError):
        client.pool.start()
    with pytest.raises(TypeError, match="did you mean max_workers"):
        make(max_worker=3)


def test_a_fork_in_mid_write_harms_neither_side(stalling_config, photo):
    source = f"""
        from batchpool.tools.exiftool import ExifTool
        exiftool = ExifTool(config={str(stalling_config)!r}, max_workers=1)
        stalled = exiftool.submit_write("photo.jpg", {{"Stall": "x"}})
        wait_until(lambda: len(os.listdir()) == 2)
        if not os.fork():
            exiftool.write("photo.jpg", {{"Artist": "child"}}, backup=False)
            sys.exit()
        assert os.wait()[1] == 0 and len(os.listdir()) == 2 and stalled.abort()
        exiftool.submit_write("photo.jpg", {{"Model": "parent"}})
        exiftool.close()
    """
    output_of(source)
    with ExifTool() as exiftool:
        tags = exiftool.read(photo)
    assert (tags["EXIF:Artist"], tags["EXIF:Model"]) == ("child", "parent")


def test_gevent_may_patch_after_a_client_is_made(has_exiftool, photo):
    require_module("gevent", "gevent")
    source = """
        from batchpool.tools.exiftool import ExifTool
        exiftool = ExifTool(max_workers=1)
        import gevent.monkey
        gevent.monkey.patch_all()
        writes = [gevent.spawn(exiftool.write, "photo.jpg", {t: "x"}) for t in ("Artist", "Model")]
        gevent.joinall(writes, raise_error=True)
        print([len(tags) for tags in exiftool.read_many(["photo.jpg"] * 3, ["Artist", "Model"])])
        exiftool.close()
    """
    assert output_of(source) == "[3, 3, 3]\n"


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda tool: tool.read("photo.jpg", group=False), "groups"),
        (lambda tool: tool.write("photo.jpg", {"Artist": "a"}, backups=False), "backup$"),
        (lambda tool: tool.write("photo.jpg", Artist="a"), "no option Artist.*a dict"),
        (lambda tool: tool.write("photo.jpg", {"Orientation": "Rotate 90 CW"}), "numeric=False"),
        (lambda tool: tool.write("photo.jpg", {"Keywords+": "a"}), r"-Keywords\+="),
        (lambda tool: tool.write("empty.jpg", {"Artist": "a"}), "empty.jpg': [^;]*$"),
        (lambda tool: tool.read(["photo.jpg"]), "_many"),
        (lambda tool: tool.read(io.StringIO()), "'rb'"),
    ],
)
def test_a_mistake_is_told_its_fix(exiftool, photo, mistake, advice):
    Path("empty.jpg").touch()
    with pytest.raises((TypeError, ValueError, ExifToolError), match=advice):
        mistake(exiftool)


def test_a_bulk_call_that_nobody_iterates_warns(exiftool, photo, recwarn):
    assert len(list(exiftool.read_many([photo]))) == 1
    assert not recwarn
    exiftool.write_many([(photo, {"Artist": "a"})])
    exiftool.pool.map(["-ver"])
    assert [(w.filename, str(w.message)[:11]) for w in recwarn] == [(__file__, "nothing ran")] * 2
