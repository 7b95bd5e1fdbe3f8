import io
import itertools
import json
import os
import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from batchpool import ProtocolError, TaskTimeoutError, WorkerDiedError, WorkerStartError
from batchpool.tools.exiftool import ExifTool, ExifToolError
from tests.support.photos import awkward_texts, gif, jpeg, png


def make_photos(makes):
    paths = [f"{number}.jpg" for number in range(len(makes))]
    for path, make in zip(paths, makes, strict=True):
        Path(path).write_bytes(jpeg(make=make))
    return paths


def as_text(value):
    """A value with each scalar spelled as in ExifTool's own JSON."""
    if isinstance(value, dict):
        return {key: as_text(item) for key, item in value.items() if "AccessDate" not in key}
    if isinstance(value, list):
        return list(map(as_text, value))
    return str(value).lower() if str(value).lower() in ("true", "false") else str(value)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("-G -n", {}),
        ("", {"groups": False, "numeric": False}),
        ("-G1 -n -Make -File:all", {"tags": ["Make", "File:all"], "args": ["-G1"]}),
    ],
)
def test_files_read_as_on_the_command_line(exiftool, photo, flags, options):
    os.mkdir("sub")
    Path("sub/a.png").write_bytes(png())
    Path("b.gif").write_bytes(gif())
    paths = [str(photo), "sub/a.png", "b.gif"]
    if more := os.environ.get("BATCHPOOL_TEST_PHOTOS"):
        paths += map(str, Path(more).glob("*.jpg"))
    output = subprocess.check_output(["exiftool", "-q", "-j", *flags.split(), *paths])
    expected = as_text(json.loads(output, parse_float=str, parse_int=str))
    assert as_text(list(exiftool.read_many(paths, **options))) == expected
    assert as_text([exiftool.read(path, **options) for path in paths]) == expected


def test_a_value_changes_type_only_if_str_gives_it_back(exiftool, photo):
    text = ["1.10", "1e5", "1e999", "-0", "007", "true", "TRUE", "12\n", "True\n", "9" * 30]
    typed = [2024, -3, 1.5, 1e-05, True, False]
    exiftool.write(photo, {"XMP:Subject": text + typed})
    found = exiftool.read(photo)["XMP:Subject"]
    assert [(type(item), item) for item in found] == [(type(item), item) for item in text + typed]
    assert '"007",true,true' in exiftool.execute("-j", "-Subject", photo).stdout


def test_awkward_names_read_their_own_files(exiftool):
    names = [*awkward_texts(1, 40), "-Artist=x.jpg", "--", "\n$a.jpg", " a.jpg "]
    for number, name in enumerate(names):
        Path(name).write_bytes(jpeg(make=f"make {number}"))
    for number, (name, tags) in enumerate(zip(names, exiftool.read_many(names), strict=True)):
        assert tags["EXIF:Make"] == f"make {number}"
        assert (tags["SourceFile"], tags["File:FileName"], tags["File:Directory"]) == (
            name,
            name,
            ".",
        )
    assert sorted(os.listdir()) == sorted(names)


def test_a_tag_named_like_an_option_is_only_a_tag(exiftool, photo):
    names = ["b", "o", "ver", "execute", "Lang", "delete_original", "Make"]
    assert exiftool.read(photo, names) == {"SourceFile": str(photo), "EXIF:Make": "Acme"}
    assert exiftool.extract(photo, "ver") is None
    for name in ["Artist=x", "-Make", "a\nb", "", "a<b"]:
        with pytest.raises(ValueError, match="not a tag's name"):
            exiftool.read(photo, [name])
    with pytest.raises(TypeError, match="tags must be a list"):
        exiftool.read(photo, "Make")


def test_uploads(exiftool):
    data = jpeg(make="Upload")
    stream = io.BytesIO(b"skipped" + data)
    stream.seek(7)
    reading, writing = os.pipe()
    os.write(writing, data)
    os.close(writing)
    with open(reading, "rb") as pipe:
        results = list(exiftool.read_many([data, bytearray(data), stream, pipe]))
    results += [exiftool.read(data), exiftool.submit_read(stream).result()]
    assert stream.read() == data
    for tags in results:
        assert (tags["SourceFile"], tags["EXIF:Make"]) == ("-", "Upload")
        assert "batchpool" not in str(tags)
    with pytest.raises(ExifToolError, match="cannot read the data: File is empty"):
        exiftool.read(b"")
    with pytest.raises(TypeError, match="open as text"):
        exiftool.read(io.StringIO("text"))


def test_each_kind_of_bad_file_fails_only_itself(exiftool, photo):
    Path("empty.jpg").touch()
    Path("noise").write_bytes(b"\x01\x02\x03")
    os.mkfifo("pipe")
    bad = {
        "missing.jpg": FileNotFoundError,
        "empty.jpg": ExifToolError,
        "noise": ExifToolError,
        ".": IsADirectoryError,
        "pipe": OSError,
        "a\0b": ValueError,
        None: TypeError,
    }
    sources = [source for name in bad for source in (*[photo] * 12, name)]
    results = list(exiftool.read_many(sources, ["Make"], return_exceptions=True))
    assert [type(result) for result in results[12::13]] == list(bad.values())
    del results[12::13]
    assert results == [{"SourceFile": str(photo), "EXIF:Make": "Acme"}] * 12 * len(bad)

    results = exiftool.read_many([photo, "noise", photo])
    assert next(results)["EXIF:Make"] == "Acme"
    with pytest.raises(ExifToolError, match="cannot read 'noise': Unknown file type") as caught:
        next(results)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert exiftool.submit_read("missing.jpg").exception().filename == "missing.jpg"


@pytest.mark.skipif(os.geteuid() == 0, reason="root can read anything")
def test_an_unreadable_file_is_told_from_a_missing_one(exiftool, photo):
    photo.chmod(0)
    with pytest.raises(PermissionError):
        exiftool.read(photo)


def test_a_file_that_kills_its_worker_spares_those_around_it(stalling_config, folder):
    makes = [*["ok"] * 30, "Crash", *["ok"] * 10]
    with ExifTool(config=stalling_config, max_workers=1) as exiftool:
        results = list(exiftool.read_many(make_photos(makes), return_exceptions=True))
        assert isinstance(results.pop(30), WorkerDiedError)
        assert [tags["Composite:Shout"] for tags in results] == ["OK"] * 40
        assert exiftool.pool.stats()["tasks"]["passed"] < 60
        with pytest.raises(TaskTimeoutError):
            exiftool.read(jpeg(make="Hang"), timeout=0.1)


def test_warnings_are_not_errors(exiftool, photo):
    damaged = photo.read_bytes().replace(b"\x00\x00\x00\x26", b"\x00\x00\x7f\x26")
    everything, chosen = exiftool.read(damaged), exiftool.read(damaged, ["Orientation"])
    assert everything.warnings == chosen.warnings == [everything["ExifTool:Warning"]]
    assert chosen == {"SourceFile": "-", "EXIF:Orientation": 6}
    assert pickle.loads(pickle.dumps(chosen)).warnings == chosen.warnings
    assert exiftool.read(photo.read_bytes()[:-3]).warnings == []


def test_extract_gives_exact_bytes(exiftool, photo):
    thumbnail = jpeg() + bytes(range(256)) + b"0\n{ready0}\n0\n{ready123456789012345678}\n"
    exiftool.write(photo, {"ThumbnailImage": thumbnail, "Comment": " \n{ready}\r\n"})
    assert exiftool.extract(photo, "ThumbnailImage") == thumbnail
    assert exiftool.submit_extract(photo, "Comment").result() == b" \n{ready}\r\n"
    sources = [photo, jpeg(), b""]
    found, absent, error = exiftool.extract_many(sources, "ThumbnailImage", return_exceptions=True)
    assert (found, absent, type(error)) == (thumbnail, None, ExifToolError)


def test_relative_paths_follow_the_caller(exiftool, folder):
    for make in ("first", "sec'ond $x\n"):
        (folder / make).mkdir()
        os.chdir(folder / make)
        Path("a.jpg").write_bytes(jpeg(make=make[:3]))
        assert exiftool.read("a.jpg")["EXIF:Make"] == make[:3]
        assert exiftool.execute("-b", "-Make", "a.jpg").stdout == make[:3]
        exiftool.execute("-o", "copy.jpg", "a.jpg")
        assert (folder / make / "copy.jpg").exists()
    assert not exiftool.pool.stats()["worker_ends"]


def test_common_arguments_and_the_config_hold_on_every_worker(stalling_config, photo):
    options = {"config": stalling_config, "common_args": ["-use", "MWG", "-G1"]}
    with ExifTool(max_workers=1, max_tasks_per_worker=2, **options) as exiftool:
        for _ in range(2):
            tags = exiftool.read(photo, ["Shout", "MWG:Orientation"])
            assert (tags["Composite:Shout"], tags["MWG:Orientation"]) == ("ACME", 6)
            assert "[IFD0]" in exiftool.execute("-Make", photo).stdout


@pytest.mark.parametrize("option", ["PrintConv => 0", "IgnoreTags => 'all, FileName'"])
def test_a_config_that_sets_options_leaves_values_and_replies_exact(has_exiftool, folder, option):
    Path("options.config").write_text(f"%Image::ExifTool::UserDefined::Options = ({option});")
    Path("a.jpg").write_bytes(jpeg(make="TRUE"))
    with ExifTool(config="options.config") as exiftool:
        assert exiftool.read("a.jpg", ["Make"])["EXIF:Make"] == "TRUE"
        reply = exiftool.execute("-s3", "-Make", "a.jpg")
        assert (reply.stdout, reply.stderr) == ("TRUE\n", "")


def test_a_bad_config_or_common_argument_is_an_error(has_exiftool, photo):
    with pytest.raises(FileNotFoundError):
        ExifTool(config="missing.config")
    Path("bad.config").write_text("%Image::ExifTool::UserDefined = (;")
    with ExifTool(config="bad.config") as exiftool, pytest.raises(WorkerStartError, match="syntax"):
        exiftool.read(photo)
    with ExifTool(common_args=["-X"]) as exiftool, pytest.raises(ProtocolError, match="not JSON"):
        exiftool.read(photo)
    with pytest.raises(ValueError, match="backup=False"):
        ExifTool(common_args=["-overwrite_original"])


def test_a_locale_notice_at_start_up_does_no_harm(exiftool, photo, monkeypatch):
    monkeypatch.setenv("LC_ALL", "no_SUCH.locale")
    assert exiftool.read(photo).warnings == []


def test_threads_share_a_client(has_exiftool, folder):
    makes = [f"make {number}" for number in range(40)]
    with ExifTool(max_workers=2) as exiftool, ThreadPoolExecutor(8) as threads:
        results = threads.map(exiftool.read, make_photos(makes))
        assert [tags["EXIF:Make"] for tags in results] == makes


def test_a_batch_that_is_read_again_waits_for_room_in_a_full_pool(has_exiftool, photo):
    paths = ([photo] * 20 + ["missing.jpg"]) * 5
    with ExifTool(max_workers=2, max_queued=0) as exiftool:
        outcomes = list(exiftool.read_many(paths, ["Make"], return_exceptions=True))
    assert [type(o) for o in outcomes if isinstance(o, Exception)] == [FileNotFoundError] * 5


def test_read_many_is_lazy_and_keeps_to_the_pools_limits(has_exiftool, photo):
    def failing_input():
        yield from [photo] * 45
        raise KeyError("the input broke")

    with ExifTool(max_workers=1, max_queued=0) as exiftool:
        endless = exiftool.read_many(itertools.cycle([photo, jpeg()]), ordered=False)
        assert len(list(itertools.islice(endless, 10))) == 10
        endless.close()
    with ExifTool(max_workers=1) as exiftool:
        results = []
        with pytest.raises(KeyError):
            results.extend(exiftool.read_many(failing_input()))
        assert len(results) == 45
        with pytest.raises(TypeError, match="no option"):
            exiftool.read_many([photo], timeot=1)
        with pytest.raises(TypeError, match="not one"):
            exiftool.read_many(photo)
