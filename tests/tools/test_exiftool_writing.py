import datetime
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import pytest

from batchpool import QueueTimeoutError, TaskAbortedError, TaskDone, TaskTimeoutError
from batchpool.tools.exiftool import ExifTool, ExifToolError, TagRejectedError
from tests.support.hosts import output_of
from tests.support.photos import awkward_texts, gif, jpeg
from tests.support.requirements import needs_threads_at_exit
from tests.support.waiting import wait_until


def values(exiftool, path, *tags):
    found = exiftool.read(path, tags)
    del found["SourceFile"]
    return found


def test_setting_replacing_and_deleting(exiftool, photo):
    taken = datetime.datetime(2020, 1, 2, 3, 4, 5, 6, datetime.timezone.utc)
    tags = {"Artist": "Ann", "XMP:Subject": ["a", "b"], "ExposureTime": Fraction(1, 250)}
    tags |= {"DateTimeOriginal": taken, "XMP:Title": "", "Orientation": 3}
    assert exiftool.write(photo, tags) == (str(photo), True, [])
    assert values(exiftool, photo, *tags) == {
        "EXIF:Artist": "Ann",
        "XMP:Subject": ["a", "b"],
        "EXIF:ExposureTime": 0.004,
        "EXIF:DateTimeOriginal": "2020:01:02 03:04:05",
        "XMP:Title": "",
        "EXIF:Orientation": 3,
    }
    assert not exiftool.write(photo, {"Artist": "Ann"}).changed
    change = {"Artist": None, "XMP:Subject": ["c", "d"], "Orientation": "Rotate 270 CW"}
    exiftool.submit_write(photo, change, numeric=False).result()
    assert values(exiftool, photo, *change) == {"XMP:Subject": ["c", "d"], "EXIF:Orientation": 8}


def test_awkward_values_come_back_exactly(exiftool, photo):
    texts = ["a\n-XMP:Label=oops", *awkward_texts(3, 200, unicode_only=True)]
    exiftool.write(photo, {"XMP:Subject": texts})
    found = values(exiftool, photo, "XMP:Subject", "XMP:Label")
    assert {key: list(map(str, items)) for key, items in found.items()} == {"XMP:Subject": texts}
    raw = " " + "".join(awkward_texts(3, 20)) + "\x01"
    exiftool.write(photo, {"Comment": raw})
    assert exiftool.extract(photo, "Comment") == os.fsencode(raw)


def test_awkward_names_write_their_own_files(exiftool):
    names = awkward_texts(4, 15)
    paths = [Path(name, name + ".jpg") for name in names]
    for path in paths:
        path.parent.mkdir()
        path.write_bytes(jpeg())
    edits = [(path, {"Artist": f"artist {number}"}) for number, path in enumerate(paths)]
    assert all(result.changed for result in exiftool.write_many(edits, backup=False))
    found = [tags["EXIF:Artist"] for tags in exiftool.read_many(paths, ["Artist"])]
    assert found == [tags["Artist"] for _, tags in edits]
    assert [os.listdir(name) for name in names] == [[path.name] for path in paths]
    assert sorted(os.listdir()) == sorted(names)


@pytest.mark.parametrize("familiar", [False, True])
def test_a_rejected_tag_leaves_the_file_as_it_was(exiftool, photo, familiar):
    if familiar:
        tags = dict.fromkeys(["Artist", "IPTC:Keywords", "City", "Model", "XMP:Title"], "a")
        exiftool.write(photo, tags | {"Orientation": 1, "GPSLatitude": 1}, backup=False)
    before = photo.read_bytes()
    for tag, value, reason in [
        ("Nonesuch", 1, "not defined"),
        ("Orientation", "sideways", "Not an integer"),
        ("DateTimeOriginal", "yesterday", "Invalid date"),
        ("IPTC:Keywords", "x" * 100, "truncated"),
        ("City", "中", "could not be encoded"),
        ("Model", ["a", "b"], "does not hold a list"),
        ("XMP:Title", "a\x01b", "control characters"),
        ("XMP:Title", b"\xff", "not UTF-8"),
        ("GPSLatitude", -33.5, "write GPSLatitudeRef as well"),
        ("PDF:Author", "Ann", "no place in this type of file"),
    ]:
        with pytest.raises(TagRejectedError, match=reason):
            exiftool.write(photo, {"Artist": "Ann", tag: value})
    assert photo.read_bytes() == before
    assert os.listdir() == [photo.name]
    exiftool.write(photo, {"GPSLatitude": -33.5, "GPSLatitudeRef": "S", "XMP:GPSLongitude": -70})
    assert exiftool.read(photo)["Composite:GPSLatitude"] == -33.5


def test_a_familiar_tag_is_read_back_only_if_the_log_does_not_show_it(exiftool, photo):
    done = []
    exiftool.pool.on(TaskDone, done.append)
    for artist in ("Ann", "Bob"):
        exiftool.write(photo, {"EXIF:Artist": artist, "XMP:Subject": ["a", artist]})
    assert values(exiftool, photo, "Artist") == {"EXIF:Artist": "Bob"}
    Path("a.gif").write_bytes(gif())
    with pytest.raises(TagRejectedError, match="EXIF:Artist has no place"):
        exiftool.write("a.gif", {"EXIF:Artist": "Ann", "XMP:Subject": ["a", "b"]})
    assert Path("a.gif").read_bytes() == gif()
    exiftool.close()
    reads = [b"MissingTagValue" in event.reply.command for event in done]
    assert reads == [True, False, False, False, True]


def test_what_cannot_be_written_is_refused(exiftool, photo):
    Path("text.txt").write_text("words")
    for path, tags, error in [
        (".", {"Artist": "Ann"}, IsADirectoryError),
        ("missing.xmp", {"Title": "x"}, FileNotFoundError),
        ("text.txt", {"Artist": "Ann"}, ExifToolError),
        (photo, {}, ValueError),
        (photo, {"Artist=x\n-Model": "y"}, ValueError),
        (photo, {"FileName": "other.jpg"}, ValueError),
        (photo, {"Keywords-": "a"}, ValueError),
        (photo, {"FNumber": float("nan")}, ValueError),
        (photo, {"Artist": object()}, TypeError),
        (photo, {"Keywords": [None]}, TypeError),
        (jpeg(), {"Artist": "Ann"}, TypeError),
    ]:
        with pytest.raises(error):
            exiftool.write(path, tags)
    assert sorted(os.listdir()) == [photo.name, "text.txt"]


def test_iptc_takes_any_script_and_keeps_what_it_had(exiftool, photo):
    exiftool.write(photo, {"IPTC:City": "Zürich", "Keywords": ["old", "é"]})
    exiftool.write(photo, {"Keywords": ["中", "new"]})
    found = values(exiftool, photo, "City", "Keywords")
    assert found == {"IPTC:City": "Zürich", "IPTC:Keywords": ["中", "new"]}


def test_copying_and_stripping(exiftool, photo):
    source = Path("100%d 50%20c.jpg")
    source.write_bytes(jpeg(make="Other"))
    exiftool.write(source, {"XMP:Subject": ["a", "b"], "Artist": "Ann"})
    exiftool.write(photo, copy_from=source.read_bytes(), copy_tags=["Artist"])
    assert values(exiftool, photo, "Make", "Artist") == {"EXIF:Make": "Acme", "EXIF:Artist": "Ann"}
    exiftool.write(photo, {"XMP:Subject": ["c", "d"], "Orientation": 6}, copy_from=source)
    found = values(exiftool, photo, "Make", "Subject")
    assert found == {"EXIF:Make": "Other", "XMP:Subject": ["c", "d"]}
    exiftool.write(photo, strip=True, copy_from=photo, copy_tags=["Orientation"])
    assert values(exiftool, photo, "Make", "XMP:all", "Orientation") == {"EXIF:Orientation": 6}
    exiftool.write(photo, strip=True)
    assert photo.read_bytes() == jpeg()
    assert not exiftool.write(photo, copy_from=gif(), copy_tags=["Make"]).changed
    with pytest.raises(ExifToolError, match="Unknown file type"):
        exiftool.write(photo, {"Artist": "Ann"}, copy_from=b"\x01\x02")


def test_the_first_version_is_kept_and_so_are_links_and_permissions(exiftool, photo):
    first, backup = photo.read_bytes(), Path("photo.jpg_original")
    photo.chmod(0o640)
    os.utime(photo, (0, 0))
    os.symlink(photo, "link.jpg")
    exiftool.write("link.jpg", {"Artist": "none kept"}, backup=False)
    assert not backup.exists()
    assert photo.stat().st_mtime > 0
    photo.write_bytes(first)
    for artist in ("Ann", "Bob"):
        exiftool.write("link.jpg", {"Artist": artist})
    assert backup.read_bytes() == first
    assert os.path.islink("link.jpg")
    assert values(exiftool, photo, "Artist") == {"EXIF:Artist": "Bob"}
    assert stat.S_IMODE(photo.stat().st_mode) == 0o640
    exiftool.write(photo, {"FileModifyDate": "2001:09:09 01:46:40Z"})
    assert photo.stat().st_mtime == 1_000_000_000


SEPARATE_TAGS = ["Artist", "Model", "Software", "Copyright", "ImageDescription", "HostComputer"]


def test_no_write_to_a_file_is_lost(has_exiftool, photo):
    os.symlink(photo, "link.jpg")
    with ExifTool(max_workers=2) as exiftool, ThreadPoolExecutor(6) as threads:
        names = [photo, "photo.jpg", "link.jpg"] * 2
        list(threads.map(lambda n, tag: exiftool.write(n, {tag: "x"}), names, SEPARATE_TAGS))
        assert len(values(exiftool, photo, *SEPARATE_TAGS)) == 6
        list(exiftool.write_many([(photo, {"ISO": number}) for number in range(6)]))
        assert values(exiftool, photo, "ISO") == {"EXIF:ISO": 5}
        assert exiftool.pool.stats()["tasks"]["passed"] == 14  # None had to be done again.


def test_a_write_that_another_process_overtakes_is_done_again(has_exiftool, photo):
    other = "from batchpool.tools.exiftool import ExifTool\nwith ExifTool() as exiftool:\n"
    other += "    exiftool.write('photo.jpg', {'Model': 'theirs'})"
    os.mkfifo("gate")
    Path("gated.config").write_text("""
        %Image::ExifTool::UserDefined = ('Image::ExifTool::Exif::Main' => { 0xd000 => {
            Name => 'Gated', Writable => 'string', WriteGroup => 'IFD0',
            RawConvInv => 'if (open my $gate, "<", "gate") { unlink "gate"; <$gate> } $val',
        }}); 1;
    """)
    with ExifTool(config="gated.config", max_workers=1) as exiftool:
        ours = exiftool.submit_write(photo, {"Gated": "ours"})
        with open("gate", "w"):
            subprocess.run([sys.executable, "-c", other], check=True)
        assert ours.result().changed
        found = values(exiftool, photo, "Gated", "Model")
    assert found == {"EXIF:Gated": "ours", "EXIF:Model": "theirs"}


@pytest.mark.parametrize("manner", ["obliging", "deaf"])
def test_a_stopped_write_leaves_nothing_behind(stalling_config, photo, manner):
    before = photo.read_bytes()
    with ExifTool(config=stalling_config, max_workers=1, end_grace=0.1) as exiftool:
        with pytest.raises(TaskTimeoutError):
            exiftool.write(photo, {"Stall": manner}, timeout=0.3)
        assert (os.listdir(), photo.read_bytes()) == ([photo.name], before)

        stalled = exiftool.submit_write(photo, {"Stall": manner})
        wait_until(lambda: len(os.listdir()) == 2)
        with pytest.raises(QueueTimeoutError):
            exiftool.write(photo, {"Artist": "Ann"}, queue_timeout=0.01)
        stalled.abort()
        assert exiftool.write(photo, {"Artist": "Ann"}, backup=False).changed
        assert isinstance(stalled.exception(), TaskAbortedError)
    assert os.listdir() == [photo.name]


@pytest.mark.parametrize(
    "ending", ["exiftool.close()", pytest.param("pass", marks=needs_threads_at_exit)]
)
def test_a_write_that_must_be_done_again_outlives_the_pool(has_exiftool, photo, ending):
    source = f"""
        from batchpool.tools.exiftool import ExifTool
        exiftool = ExifTool(max_workers=1)
        exiftool.submit_write("photo.jpg", {{"Artist": "the writer"}})
        os.utime("photo.jpg", (1, 1))
        {ending}
    """
    assert output_of(source) == ""
    assert b"the writer" in photo.read_bytes()


def test_a_retry_is_not_blocked_by_the_first_trys_draft(has_exiftool, photo, tmp_path):
    (config := tmp_path / "config").write_text(r"""
        %Image::ExifTool::UserDefined = ('Image::ExifTool::Exif::Main' => {0xd000 => {
            Name => 'Once', Writable => 'string', WriteGroup => 'IFD0',
            RawConvInv => 'kill 9, $$ if mkdir "$val"; $val',
        }});
    """)
    with ExifTool(config=config, max_workers=1) as exiftool:
        assert exiftool.write(photo, {"Once": str(tmp_path / "died")}, retries=1).changed
        assert exiftool.pool.stats()["worker_ends"] == {"died": 1}
        assert exiftool.pool.stats()["run_time"]["count"] == 2


def test_a_leftover_of_exiftools_own_blocks_nothing(exiftool, photo):
    Path("photo.jpg_exiftool_tmp").touch()
    assert exiftool.write(photo, {"Artist": "Ann"}).changed


def test_a_bad_edit_fails_only_itself(exiftool, photo):
    edits = [(photo, {"Nonesuch": 1}), "photo.jpg", ("missing", {"ISO": 1}), (photo, {"ISO": 1})]
    *errors, result = exiftool.write_many(edits, return_exceptions=True)
    assert list(map(type, errors)) == [TagRejectedError, TypeError, FileNotFoundError]
    assert result.changed
