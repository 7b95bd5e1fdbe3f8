"""The bundled tools beside their peers."""

import concurrent.futures
import json
import os
import shutil
import subprocess
import tempfile
from functools import partial

from batchpool.tools.exiftool import ExifTool
from batchpool.tools.git import GitObjects
from benchmarks.files import LARGE
from benchmarks.measure import Row, Side, in_node, rate


def timed_reads(files, read):
    """Time `read`, which returns each photo's tags. Start-up and shutdown count."""
    photos = files.photos
    sizes = [os.path.getsize(photo) for photo in photos]
    return rate(len(photos), lambda: [tags["File:FileSize"] for tags in read(photos)], sizes)


def read_many(photos):
    with ExifTool(max_workers=2) as exiftool:
        return list(exiftool.read_many(photos))


def two_bare_exiftools(photos):
    def read(share):
        return json.loads(subprocess.check_output(["exiftool", "-q", "-j", "-G", "-n", *share]))

    middle = len(photos) // 2
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        first, second = threads.map(read, [photos[:middle], photos[middle:]])
    return first + second


def pyexiftool(photos):
    from exiftool import ExifToolHelper

    with ExifToolHelper() as exiftool:
        return [exiftool.get_metadata(photo)[0] for photo in photos]


def timed_writes(files, write):
    """Time `write`, which sets each photo's artist. Start-up and shutdown count."""
    with tempfile.TemporaryDirectory() as folder:
        photos = [shutil.copy(photo, folder) for photo in files.photos]
        speed = rate(len(photos), lambda: write(photos), None)
        artists = subprocess.check_output(["exiftool", "-q", "-q", "-s3", "-Artist", *photos])
        assert artists.split() == [b"Ann"] * len(photos)
    return speed


def write_many(photos):
    with ExifTool(max_workers=2) as exiftool:
        list(exiftool.write_many((photo, {"Artist": "Ann"}) for photo in photos))


def write_by_execute(photos):
    with ExifTool(max_workers=2) as exiftool:
        for photo in photos:
            exiftool.submit_execute("-Artist=Ann", photo)


def write_in_pyexiftool(photos):
    from exiftool import ExifToolHelper

    with ExifToolHelper() as exiftool:
        for photo in photos:
            exiftool.set_tags(photo, {"Artist": "Ann"})


def large_reply(files):
    path = files.photo_with_large_trailer
    with ExifTool() as exiftool:
        exiftool.pool.start()
        return rate(LARGE / 1e6, lambda: exiftool.extract(path, "Trailer"), b"x" * LARGE)


def large_reply_in_pyexiftool(files):
    import exiftool

    with exiftool.ExifTool() as tool:
        extract = partial(tool.execute, "-b", "-Trailer", files.photo_with_large_trailer)
        return rate(LARGE / 1e6, lambda: extract(raw_bytes=True), b"x" * LARGE)


def version_calls(calls=3000):
    with ExifTool() as exiftool:
        version = exiftool.execute("-ver").stdout
        return rate(
            calls, lambda: {exiftool.execute("-ver").stdout for _ in range(calls)}, {version}
        )


def version_calls_in_pyexiftool(calls=3000):
    import exiftool

    with exiftool.ExifTool() as tool:
        return rate(
            calls, lambda: {tool.execute("-ver") for _ in range(calls)}, {tool.execute("-ver")}
        )


def timed_objects(files, read):
    path, objects = files.repository
    return rate(len(objects), lambda: read(path, list(objects)), list(objects.values()))


def git_objects(path, names):
    with GitObjects(path) as git:
        return [found.data for found in git.read_many(names)]


def gitpython(path, names):
    import git

    with git.Repo(path) as repository:
        return [repository.git.get_object_data(name)[3] for name in names]


def git_fed_at_once(path, names):
    argv = ["git", "-C", path, "cat-file", "--batch=%(objectsize)", "--buffer"]
    output, contents, start = subprocess.check_output(argv, input="\n".join(names).encode()), [], 0
    for _ in names:
        body = output.index(b"\n", start) + 1
        end = body + int(output[start:body])
        contents.append(output[body:end])
        start = end + 1
    return contents


def rows(files):
    reads, objects = partial(partial, timed_reads, files), partial(partial, timed_objects, files)
    writes = partial(partial, timed_writes, files)
    return [
        Row(
            "`ExifTool.read_many`",
            reads(read_many),
            [
                Side("two bare ExifTools (the limit)", reads(two_bare_exiftools), 0.95),
                Side("PyExifTool, a call a file", reads(pyexiftool), 1.7),
                Side(
                    "exiftool-vendored",
                    lambda: in_node("exiftoolVendored", paths=files.photos, workers=2),
                    2.8,
                ),
            ],
        ),
        Row(
            "`ExifTool.write_many`",
            writes(write_many),
            [
                Side("PyExifTool, a call a file", writes(write_in_pyexiftool)),
                Side("our `execute`, unverified", writes(write_by_execute)),
            ],
        ),
        Row(
            "`GitObjects.read_many`",
            objects(git_objects),
            [
                Side("GitPython", objects(gitpython), 2),
                Side("git, fed at once", objects(git_fed_at_once)),
            ],
        ),
        Row(
            "A 50 MB reply, in MB",
            partial(large_reply, files),
            [Side("PyExifTool", partial(large_reply_in_pyexiftool, files), 1)],
        ),
        Row(
            "Blocking `-ver` calls",
            version_calls,
            [Side("PyExifTool", version_calls_in_pyexiftool)],
        ),
    ]
