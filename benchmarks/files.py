"""The files that the benchmarks read, made in a temporary folder."""

import itertools
import shutil
import subprocess
from functools import cached_property
from pathlib import Path

PHOTOS = 600
OBJECTS = 20_000
LARGE = 50_000_000


class Files:
    def __init__(self, folder, originals=None):
        self.folder = Path(folder)
        self._originals = originals

    @cached_property
    def photos(self):
        originals = sorted(Path(self._originals).glob("*.jpg")) if self._originals else [self._made]
        return [
            str(shutil.copy(original, self.folder / f"{number}.jpg"))
            for number, original in zip(range(PHOTOS), itertools.cycle(originals))
        ]

    @cached_property
    def photo_with_large_trailer(self):
        path = self.folder / "large.jpg"
        path.write_bytes(self._made.read_bytes() + b"x" * LARGE)
        return str(path)

    @cached_property
    def repository(self):
        """A packed repository, and its small objects by id."""
        path = self.folder / "repository"
        contents = [b"object %d\n" % number * 5 for number in range(OBJECTS)]
        blobs = b"".join(
            b"blob\nmark :%d\ndata %d\n%b\n" % (mark, len(data), data)
            for mark, data in enumerate(contents, 1)
        )
        subprocess.run(["git", "init", "-q", "--bare", path], check=True)
        subprocess.run(
            ["git", "fast-import", "--quiet", "--depth=0", f"--export-marks={path}/marks"],
            input=blobs,
            cwd=path,
            check=True,
        )
        marks = dict(line.split() for line in (path / "marks").read_text().splitlines())
        return str(path), {marks[f":{mark}"]: data for mark, data in enumerate(contents, 1)}

    @cached_property
    def _made(self):
        path = self.folder / "made.jpg"
        subprocess.run(["gm", "convert", "-size", "100x75", "plasma:", path], check=True)
        return path
