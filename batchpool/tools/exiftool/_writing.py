"""Writing tags, all or none.

Left to itself, ExifTool skips a tag that it cannot write, writes the rest, and reports success. So
it writes to a draft and reads that back, and the draft replaces the file only if nothing is amiss.

Reading back takes as long as writing. Once it has agreed with ExifTool's log of a tag, the log is
enough for later plain values of that tag.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from typing_extensions import TypedDict

from batchpool import Reply
from batchpool.tools._client import refuse_unknown
from batchpool.tools._file_client import Plan
from batchpool.tools._files import Path, Source, alias, discard, plain_suffix
from batchpool.tools.exiftool._arguments import Arguments, name_on_a_line
from batchpool.tools.exiftool._draft import Draft
from batchpool.tools.exiftool._protocol import (
    BETWEEN_REPLIES,
    THEN,
    ExifToolError,
    failure,
    log_the_write,
    messages,
    warnings_in,
)
from batchpool.tools.exiftool._reading import Input, parse_json
from batchpool.tools.exiftool._values import MISSING, Assignment, Kind, Tags

_MOST_ATTEMPTS = 100
_FILE_DATES = ("filemodifydate", "filecreatedate")
_READ_BACK = b"-q -q -j -b -n -G1:4 -api NoPDFList= -f -api MissingTagValue=%b" % MISSING.encode()
_NOTHING_TO_COPY = "No writable tags set from"
_NAMES_A_FILE = re.compile(rf"(?: -|{_NOTHING_TO_COPY}) (?:/|\w:)")
_DRAFT_EXISTS = re.compile(r"(?m)^Error: '.*' already exists")
# Some versions only warn that there was no reading the file to copy from.
_UNREADABLE = re.compile("Unknown file type|File is empty|File format error")
_NOT_A_NUMBER = re.compile("Not an integer|Not a floating point")
_VALUE_CHANGED = re.compile(r"\(truncated\)|could not be encoded|Malformed UTF-8")


class TagRejectedError(ExifToolError):
    """A tag or a value could not be written as given, so the file was left as it was."""


class WriteResult(NamedTuple):
    """What a write did.

    Attributes:
        path: The file, as it was given.
        changed: False if there was nothing to change.
        warnings: What ExifTool found amiss in the file, though it could write it.
    """

    path: str
    changed: bool
    warnings: list[str]


class WriteOptions(TypedDict, total=False):
    """How to write. Stripping comes first, then copying, then the tags that were given.

    Attributes:
        strip: Remove all metadata (False).
        copy_from: A path, bytes or a binary file object to copy tags from.
        copy_tags: Which tags to copy, if not all. Each stays in its group.
        numeric: Take values as `read` gives them, such as `6` for `"Rotate 90 CW"` (True).
        backup: Keep the file's first version as `NAME_original` (True).
    """

    strip: bool
    copy_from: Source | None
    copy_tags: Iterable[str] | None
    numeric: bool
    backup: bool


class Method:
    """What the writes of one call share. Making it takes the `WriteOptions` out of `options`.

    Attributes:
        familiar: The client's kinds of assignment whose log a read has confirmed.
    """

    def __init__(self, arguments: Arguments, familiar: set[Kind], options: dict[str, Any]) -> None:
        self.arguments = arguments
        self.familiar = familiar
        self.strip = bool(options.pop("strip", False))
        self.backup = bool(options.pop("backup", True))
        self.numeric = bool(options.pop("numeric", True))
        self.copy_from: Source | None = options.pop("copy_from", None)
        copy_tags = options.pop("copy_tags", None)
        refuse_unknown(options, ["tags (a dict)", *WriteOptions.__annotations__])
        if self.copy_from is None and copy_tags is not None:
            raise ValueError("copy_tags needs copy_from")
        self.copied = arguments.selection(["all"] if copy_tags is None else copy_tags)


class Edit:
    """One write to one file. Making it checks the tags and values."""

    def __init__(self, method: Method, path: Path, tags: Tags) -> None:
        if not isinstance(tags, Mapping):
            raise TypeError(f"tags must map names to values, not be a {type(tags).__name__}")
        if not (tags or method.strip or method.copy_from is not None):
            raise ValueError("there is nothing to write: give tags, strip or copy_from")
        self._method, self._path = method, path
        self._assignments = [
            Assignment(method.arguments, tag, value, method.numeric) for tag, value in tags.items()
        ]
        self._names = {assignment.name for assignment in self._assignments}
        self._owed = [assignment for assignment in self._assignments if assignment.is_owed]

    def plan(
        self, rerun: Callable[[bytes], Reply], queue_timeout: float | None, resources: ExitStack
    ) -> Plan[WriteResult]:
        common = self._method.arguments.common
        changes = self._changes(resources)
        draft = Draft(self._path, resources, queue_timeout)
        original = name_on_a_line(draft.original, resources)
        directory, name = os.path.split(draft.name)
        output = os.fsencode(os.path.join(_unexpanded(directory, resources), name))
        is_logged = b"-tagsFromFile" not in changes  # The log of a copy is long and slow.
        lines = [*common, b"-a", b"-ec", *[log_the_write()] * is_logged, *changes, b"-o", output]
        command = b"\n".join([*lines, os.fsencode(original)])
        owed = self._method.arguments.selection(
            assignment.tag.removesuffix("-x-default") for assignment in self._owed
        )
        read_back = b"\n".join([*common, *_READ_BACK.split(), *owed, output])
        familiar = self._method.familiar
        is_read_back = any(not is_logged or each.kind not in familiar for each in self._owed)
        if is_read_back:
            command = b"\n".join([command, THEN, read_back])

        def parse(reply: Reply) -> WriteResult:
            if _DRAFT_EXISTS.search(reply.stderr):  # A retry has met what the first try left.
                discard(draft.name)
                reply = rerun(command)
            for _ in range(_MOST_ATTEMPTS):
                log, passed, tags = _parts(reply, is_read_back)
                warnings = self._judge(reply, passed, original)
                logged = [each for each in self._owed if each.is_placed_by(log)]
                if is_read_back:
                    self._judge_read_back(tags, reply, original)
                    familiar.update(each.kind for each in logged if each.kind)
                elif len(logged) < len(self._owed):
                    second = rerun(read_back)
                    self._judge_read_back(second.stdout_bytes, second, original)
                changed = draft.differs() or not self._names.isdisjoint(_FILE_DATES)
                if not changed or draft.commit(self._method.backup):
                    return WriteResult(os.fspath(self._path), changed, warnings)
                reply = rerun(command)
            raise ExifToolError(f"{self._subject}: another process keeps changing it", reply)

        return command, parse

    @property
    def _subject(self) -> str:
        return f"cannot write {os.fspath(self._path)!r}"

    def _changes(self, resources: ExitStack) -> list[bytes]:
        method = self._method
        # A list that is both copied and assigned would get the items of both.
        assigned = method.arguments.selection(assignment.tag for assignment in self._assignments)
        not_copied = [b"-" + line for line in assigned]
        lines = [b"-all="] * method.strip
        if any(assignment.needs_utf8_iptc for assignment in self._assignments):
            if not method.strip:  # Copying IPTC onto itself recodes the values that it has.
                lines += [b"-tagsFromFile", b"@", b"-IPTC:all", *not_copied]
            lines.append(b"-IPTC:CodedCharacterSet=UTF8")
        if method.copy_from is not None and method.copied:
            source = _unexpanded(Input.of(method.copy_from, resources).name, resources)
            lines += [b"-tagsFromFile", os.fsencode(source), *method.copied, *not_copied]
        return lines + [line for assignment in self._assignments for line in assignment.lines]

    def _judge(self, reply: Reply, passed: bool, original: str) -> list[str]:
        """Raise if ExifTool complained of the write. Returns the warnings."""
        warnings = [line for line in warnings_in(reply, original) if _NOTHING_TO_COPY not in line]
        # A warning about a file ends with its name. Any other is about a tag or a value.
        rejections = [
            line.removeprefix("Warning: ")
            for line in messages(reply)
            if line.startswith("Warning: ") and not _NAMES_A_FILE.search(line)
        ] or [line for line in warnings if _VALUE_CHANGED.search(line)]
        if self._method.numeric and any(map(_NOT_A_NUMBER.match, rejections)):
            rejections.append("to give values as ExifTool prints them, use numeric=False")
        self._reject_if_any(rejections, reply)
        if not passed or any(map(_UNREADABLE.match, warnings)):
            raise failure(reply, original, self._subject)
        return warnings

    def _judge_read_back(self, output: bytes, reply: Reply, original: str) -> None:
        records = parse_json(output, reply)
        if not records:
            raise failure(reply, original, self._subject)
        shortfalls = [(each.tag, each.shortfall(records[0], self._names)) for each in self._owed]
        self._reject_if_any([f"{tag} {lack}" for tag, lack in shortfalls if lack], reply)

    def _reject_if_any(self, reasons: list[str], reply: Reply) -> None:
        if reasons:
            raise TagRejectedError(f"{self._subject}: {'; '.join(reasons)}", reply)


def _parts(reply: Reply, is_read_back: bool) -> tuple[bytes, bool, bytes]:
    """The write's log, whether it passed, and what was read back."""
    output = reply.stdout_bytes
    if not is_read_back:
        return output, reply.passed, b""
    *_, between = BETWEEN_REPLIES.finditer(output)  # The last, since JSON cannot imitate it.
    return output[: between.start()], between["status"] == b"0", output[between.end() :]


def _unexpanded(name: str, resources: ExitStack) -> str:
    """A name for an option in which ExifTool expands codes such as %d, and has no escape."""
    return alias(name, resources, plain_suffix(name)) if re.search("[%\r\n]", name) else name
