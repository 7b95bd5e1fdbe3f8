"""Reading tags."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from typing_extensions import TypedDict

from batchpool import ProtocolError, Reply
from batchpool.tools._client import Argument, refuse_unknown
from batchpool.tools._file_client import Plan
from batchpool.tools._files import Source, local_file
from batchpool.tools.exiftool._arguments import Arguments, name_on_a_line
from batchpool.tools.exiftool._protocol import EXACT_JSON, ExifToolError, failure, warnings_in

# How a tag's key may start, depending on the family of groups that was asked for.
_FILE_GROUPS = ("File:", "System:", "File:System:", "")
_OWN_GROUPS = ("ExifTool:", "")
_SELECTS_WARNING = re.compile(rb"(?i)-(all|exiftool):(warning|all|\*)")
_ABOUT_THE_COPY = (
    "FileName",
    "Directory",
    "FileModifyDate",
    "FileAccessDate",
    "FileCreateDate",
    "FileInodeChangeDate",
    "FilePermissions",
)


class Metadata(dict[str, Any]):
    """A file's tags.

    Attributes:
        warnings: What ExifTool found amiss, though it could read the file.
    """

    warnings: list[str]


class ReadOptions(TypedDict, total=False):
    """How to read.

    Attributes:
        numeric: Give values for programs, such as `6`, rather than `"Rotate 90 CW"` (True).
        groups: Start each key with its group, as in `"EXIF:Make"` (True).
        args: More of ExifTool's options, such as `["-fast", "-struct"]`.
    """

    numeric: bool
    groups: bool
    args: Iterable[Argument]


class Input(NamedTuple):
    """A file's name as ExifTool gets it, and the path that the user gave, unless they gave data."""

    name: str
    path: str | None

    @classmethod
    def of(cls, source: Source, resources: ExitStack) -> Input:
        name = name_on_a_line(local_file(source, resources), resources)
        return cls(name, os.fsdecode(source) if isinstance(source, (str, os.PathLike)) else None)

    @property
    def subject(self) -> str:
        return "cannot read the data" if self.path is None else f"cannot read {self.path!r}"


class Query:
    """What to read from each file."""

    def __init__(
        self, arguments: Arguments, tags: Iterable[str] | None, options: dict[str, Any]
    ) -> None:
        """Takes the `ReadOptions` out of `options`."""
        groups, numeric = bool(options.pop("groups", True)), bool(options.pop("numeric", True))
        lines = [b"-j", *EXACT_JSON, *[b"-G"] * groups, *[b"-n"] * numeric]
        lines += arguments.common + arguments.lines(options.pop("args", ()))
        refuse_unknown(options, ["tags", *ReadOptions.__annotations__])
        self._warning_is_wanted = True
        if tags is not None:
            selection = arguments.selection(tags)
            self._warning_is_wanted = any(map(_SELECTS_WARNING.fullmatch, selection))
            lines += [*selection, b"-ExifTool:Error", b"-ExifTool:Warning"]
        self._options = b"\n".join(lines)

    def plan(self, source: Source, resources: ExitStack) -> Plan[Metadata]:
        file = Input.of(source, resources)
        return self.command([file]), partial(self.parse, file)

    def parse(self, file: Input, reply: Reply) -> Metadata:
        records = parse_json(reply.stdout_bytes, reply)
        if not records:
            raise failure(reply, file.name, file.subject)
        if len(records) > 1:
            raise ValueError("args names a file of its own: it may hold only options")
        return self.metadata(records[0], file, reply, warnings_in(reply, file.name))

    def command(self, files: Iterable[Input]) -> bytes:
        return b"\n".join([self._options, *[os.fsencode(file.name) for file in files]])

    def metadata(
        self, record: dict[str, Any], file: Input, reply: Reply, warnings: list[str]
    ) -> Metadata:
        tags = Metadata(record)
        tags.warnings = warnings
        for group in _OWN_GROUPS:
            if not reply.passed and (error := tags.get(group + "Error")):
                raise ExifToolError(f"{file.subject}: {error}", reply)
            if (warning := tags.get(group + "Warning")) is not None:
                if str(warning) not in warnings:
                    warnings.append(str(warning))
                if not self._warning_is_wanted:
                    del tags[group + "Warning"]
        _describe_as_given(tags, file.path)
        return tags


def plan_extract(
    arguments: Arguments, tag: str, source: Source, resources: ExitStack
) -> Plan[bytes | None]:
    # `#` changes nothing after -b, but keeps the tag from being taken for an option.
    selection = b"-%b#" % arguments.tag(tag).removesuffix(b"#")
    file = Input.of(source, resources)

    def parse(reply: Reply) -> bytes | None:
        if not reply.passed:
            raise failure(reply, file.name, file.subject)
        return reply.stdout_bytes or None

    return b"\n".join([*arguments.common, b"-b", selection, os.fsencode(file.name)]), parse


def parse_json(output: bytes, reply: Reply) -> list[dict[str, Any]]:
    try:
        records: list[dict[str, Any]] = _DECODER.decode(output.decode(errors="replace") or "[]")
    except ValueError:
        error = ProtocolError("ExifTool's reply is not JSON: does an argument change its format?")
        error.quote(output, reply.stderr_bytes, reply.encoding)
        raise error from None
    return records


def _describe_as_given(tags: Metadata, path: str | None) -> None:
    """ExifTool saw an absolute name, an alias or a copy, and garbles names that are not UTF-8."""
    tags["SourceFile"] = path or "-"
    for group in _FILE_GROUPS:
        if path is None:
            for name in _ABOUT_THE_COPY:
                tags.pop(group + name, None)
            continue
        if group + "FileName" in tags:
            tags[group + "FileName"] = os.path.basename(path)
        if group + "Directory" in tags:
            tags[group + "Directory"] = os.path.dirname(path) or "."


def _float_if_exact(text: str) -> float | str:
    number = float(text)
    return number if repr(number) == text else text


def _int_if_exact(text: str) -> int | str:
    return text if text == "-0" else int(text)


_DECODER = json.JSONDecoder(parse_float=_float_if_exact, parse_int=_int_if_exact)
