"""Commands that touch no file but those named.

Gm reads patterns, frame numbers and formats into a name however it is quoted, and follows the links
in a drawing. So it gets only plain names, no drawings, and writes in a directory of its own.
"""

from __future__ import annotations

import errno
import os
import re
import shutil
import struct
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from typing import NamedTuple, NoReturn, TypeAlias

from batchpool import CommandFailedError, Reply
from batchpool.tools._client import Argument, argument_bytes, each
from batchpool.tools._file_client import Plan
from batchpool.tools._files import (
    PREFIX,
    Path,
    Source,
    absolute,
    alias,
    local_file,
    os_error,
    plain_suffix,
    replace,
)
from batchpool.tools.graphicsmagick._protocol import command_line

Size: TypeAlias = int | tuple[int, int]

_PLAIN_NAME = re.compile(r"(?:[A-Za-z]:)?[-\w ./\\]{1,1000}")
# Gm goes by the extension when content tells it nothing, and some extensions stand for scripts.
_IMAGE_SUFFIX = re.compile(
    r"(?i)(\.(jpe?g|png|gif|tiff?|webp|bmp|avif|hei[cf]|jxl|jp2|pdf|p[abgnp]m|tga|ico|cur|pcx"
    r"|wbmp|pict|pct|3fr|arw|cr[2w]|dcr|dng|erf|k25|kdc|mef|mrw|nef|orf|pef|raf|sr[2f]|x3f))?"
)
_DRAWING = re.compile(
    rb"(?is).(\?xml|html)|\s*(<svg|push graphic-context|digraph|#fig|id=magickcache)"
)
# These formats are a screen, a printer, or more than one file.
_NOT_A_FILE = re.compile(r"(?i)x|win|show|print|null|mpri?|mpc|s?html?|msl")
_HEAD_BYTES = 256
_SEGMENT = struct.Struct(">HHxHH")
_START_OF_FRAME = (0xFFC0, 0xFFC1, 0xFFC2)
_MOST_SEGMENTS = 200


class GraphicsMagickError(CommandFailedError):
    """GraphicsMagick could not do what was asked. The message gives its reason."""

    def __str__(self) -> str:
        return str(self.args[0])


class ImageInfo(NamedTuple):
    """What an image is.

    Attributes:
        format: Such as `"JPEG"`, going by the content.
        width: Of the first frame, in pixels as they are stored, before any EXIF rotation.
        height: Likewise.
        frames: How many frames or pages there are.
    """

    format: str
    width: int
    height: int
    frames: int


class ConvertResult(NamedTuple):
    """A file that was written.

    Attributes:
        path: The destination, as it was given.
        warnings: What gm found amiss, such as a source that was cut short.
    """

    path: str
    warnings: list[str]


def plan_identify(source: Source, resources: ExitStack) -> Plan[ImageInfo]:
    name = _plain_input(source, resources)
    if _is_drawing(name):
        return _refusal_of_drawing(source)

    def parse(reply: Reply) -> ImageInfo:
        frames = re.findall(r"(\w+) (\d+) (\d+);", reply.stdout)
        if not reply.passed or not frames:
            raise _failure(reply, "identify", source, name)
        kind, width, height = frames[0]
        return ImageInfo(kind, int(width), int(height), len(frames))

    return command_line(["identify", "-ping", "-format", "%m %w %h;", name]), parse


class Conversion:
    """What to do to each image."""

    def __init__(self, args: Iterable[Argument], frame: int | None, enough: int = 0) -> None:
        """A JPEG may be decoded at a fraction of its size, if its sides keep `enough` pixels."""
        self._enough = enough
        self._args = [argument_bytes(argument) for argument in each(args, "args")]
        if any(word.lstrip().startswith(b"@") for word in self._args):
            raise ValueError("gm would read an argument that starts with @ from a file")
        if frame is not None and not _is_count(frame, 0):
            raise ValueError(f"frame must be a whole number from 0, or None, not {frame!r}")
        self._frame = "" if frame is None else f"[{frame}]"

    @classmethod
    def thumbnail(cls, size: Size) -> Conversion:
        sides = size if isinstance(size, tuple) else (size, size)
        if len(sides) != 2 or not all(_is_count(side, 1) for side in sides):
            raise ValueError(f"size must be a number of pixels, or (width, height), not {size!r}")
        steps = ["-auto-orient", "-thumbnail", "{}x{}>".format(*sides), "+profile", "!icm,*"]
        return cls([*steps, "+comment"], 0, enough=2 * max(sides))

    def plan(self, source: Source, destination: Path, resources: ExitStack) -> Plan[ConvertResult]:
        name = _plain_input(source, resources)
        if _is_drawing(name):
            return _refusal_of_drawing(source)
        target = os.path.realpath(absolute(destination))
        if os.path.isdir(target):
            raise os_error(errno.EISDIR, destination)
        suffix = plain_suffix(os.fspath(destination))
        if not suffix or _NOT_A_FILE.fullmatch(suffix[1:]):
            raise ValueError(f"{os.fspath(destination)!r} must end with a format, such as .jpg")
        directory = _scratch_beside(target, destination, resources)
        plain = directory if _PLAIN_NAME.fullmatch(directory) else alias(directory, resources)
        draft = f"image{suffix}"
        # Without the prefix, an extension that gm does not know would get the source's format.
        output = f"{suffix[1:]}:{os.path.join(plain, draft)}"

        def parse(reply: Reply) -> ConvertResult:
            if not reply.passed:
                raise _failure(reply, "convert", source, name)
            if os.listdir(directory) != [draft]:
                message = f"cannot write {os.fspath(destination)!r}: gm made no file, or several"
                raise GraphicsMagickError(message, reply)
            replace(target, os.path.join(directory, draft))
            return ConvertResult(os.fspath(destination), _messages(reply, name))

        # Given this hint, gm would enlarge a JPEG that is smaller.
        shrink = self._enough and _shorter_side_of_jpeg(name) >= self._enough
        hint = ["-size", f"{self._enough}x{self._enough}"] if shrink else []
        words: list[Argument] = ["convert", *hint, name + self._frame, *self._args, output]
        return command_line(words), parse


def _plain_input(source: Source, resources: ExitStack) -> str:
    name = local_file(source, resources)
    suffix = os.path.splitext(name)[1]
    if not _IMAGE_SUFFIX.fullmatch(suffix):
        return alias(name, resources)
    return name if _PLAIN_NAME.fullmatch(name) else alias(name, resources, suffix)


def _is_drawing(name: str) -> bool:
    with open(name, "rb") as file:
        return bool(_DRAWING.match(file.read(_HEAD_BYTES)))


def _refusal_of_drawing(source: Source) -> Plan[NoReturn]:
    """It fails as any other bad image does, with an error that has a reply. Gm never sees it."""

    def parse(reply: Reply) -> NoReturn:
        raise GraphicsMagickError(
            f"{_describe(source)} is a drawing, such as SVG, which can make gm read other files: "
            "use execute() if you trust it",
            reply,
        )

    return command_line(["version"]), parse


def _shorter_side_of_jpeg(name: str) -> int:
    """0 for anything else."""
    with open(name, "rb") as file:
        if file.read(2) != b"\xff\xd8":
            return 0
        for _ in range(_MOST_SEGMENTS):
            if len(segment := file.read(_SEGMENT.size)) < _SEGMENT.size:
                break
            marker, length, height, width = _SEGMENT.unpack(segment)
            if marker in _START_OF_FRAME:
                return int(min(height, width))
            file.seek(2 + length - _SEGMENT.size, os.SEEK_CUR)
    return 0


def _scratch_beside(target: str, destination: Path, resources: ExitStack) -> str:
    try:
        scratch = tempfile.mkdtemp(prefix="." + PREFIX, dir=os.path.dirname(target))
    except OSError as error:
        error.filename = os.fspath(destination)
        raise
    resources.callback(shutil.rmtree, scratch)
    return scratch


def _is_count(value: object, minimum: int) -> bool:
    return type(value) is int and value >= minimum


def _describe(source: Source) -> str:
    return repr(os.fspath(source)) if isinstance(source, (str, os.PathLike)) else "the data"


def _messages(reply: Reply, name: str) -> list[str]:
    lines = reply.stderr.replace(f" ({name})", "").splitlines()
    return [line.partition(": ")[2] or line for line in lines if line]


def _failure(reply: Reply, verb: str, source: Source, name: str) -> GraphicsMagickError:
    reason = " ".join(_messages(reply, name)) or "gm gave no reason"
    return GraphicsMagickError(f"cannot {verb} {_describe(source)}: {reason}", reply)
