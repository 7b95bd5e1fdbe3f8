"""Writing tags, all or none.

Left to itself, ExifTool skips a tag that it cannot write, writes the rest, and reports success. So
it writes to a draft and reads that back, and the draft replaces the file only if nothing is amiss.
"""

from __future__ import annotations

import datetime
import decimal
import fractions
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple, TypeAlias

from batchpool import Reply
from batchpool.tools._file_client import Plan
from batchpool.tools._files import Path, Source, alias, plain_suffix
from batchpool.tools.exiftool._arguments import Arguments, name_on_a_line
from batchpool.tools.exiftool._draft import Draft
from batchpool.tools.exiftool._protocol import (
    BETWEEN_REPLIES,
    THEN,
    ExifToolError,
    failure,
    messages,
    warnings_in,
)
from batchpool.tools.exiftool._reading import Input, parse_json

Item: TypeAlias = str | bytes | float | decimal.Decimal | fractions.Fraction | datetime.date
Tags: TypeAlias = Mapping[str, Item | Sequence[Item] | None]

_MOST_ATTEMPTS = 100
_NOT_METADATA = re.compile(
    r"(?i)(.*:)?(filename|directory|testname|(hard|sym)link|file(permissions|userid|groupid)"
    r"|geo(tag|sync|time|locate)|(all|add)?tagsfromfile|j|json|csv)#?"
)
_ESCAPED = re.compile(rb"[\x00-\x20\\]")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_IPTC_TAG = re.compile(r"(?i)iptc:.*|keywords")
# Copying IPTC onto itself recodes the values that are there already.
_IPTC_TO_UTF8 = [b"-tagsFromFile", b"@", b"-IPTC:all", rb"-IPTC:CodedCharacterSet#=\x1b%G"]
_NOTHING_TO_COPY = "No writable tags set from"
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


class Edit:
    """One write to one file. Making it checks the tags and values."""

    def __init__(
        self,
        arguments: Arguments,
        path: Path,
        tags: Tags,
        *,
        strip: bool,
        copy_from: Source | None,
        copy_tags: Iterable[str] | None,
        numeric: bool,
        backup: bool,
    ) -> None:
        if not isinstance(tags, Mapping):
            raise TypeError(f"tags must map names to values, not be a {type(tags).__name__}")
        if copy_from is None and copy_tags is not None:
            raise ValueError("copy_tags needs copy_from")
        self._path, self._strip, self._copy_from, self._backup = path, strip, copy_from, backup
        self._options = [*[b"-n"] * numeric, *arguments.common]
        self._copied = arguments.selection(["all"] if copy_tags is None else copy_tags)
        self._values = {name: _items(name, value) for name, value in tags.items()}
        self._assignments = [
            line
            for name, items in self._values.items()
            for line in _assignments(arguments.tag(name), items)
        ]
        # A wildcard stands for whichever tags fit, so none of them is owed.
        self._owed = {
            name: items
            for name, items in self._values.items()
            if any(items) and not re.search(r"(?i)[*?]|\ball\b", name)
        }

    def plan(
        self, rerun: Callable[[bytes], Reply], queue_timeout: float | None, resources: ExitStack
    ) -> Plan[WriteResult]:
        changes = self._changes(resources)
        draft = Draft(self._path, resources, queue_timeout)
        original = name_on_a_line(draft.original, resources)
        directory, name = os.path.split(draft.name)
        output = os.fsencode(os.path.join(_unexpanded(directory, resources), name))
        lines = [*self._options, b"-a", b"-ec", *changes, b"-o", output, os.fsencode(original)]
        for name in self._owed:
            lines += [THEN, *self._options, b"-q", b"-q", b"-j", b"-G4"]
            lines += [b"-%b#" % name.removesuffix("#").encode(), output]
        command = b"\n".join(lines)

        def parse(reply: Reply) -> WriteResult:
            for _ in range(_MOST_ATTEMPTS):
                result = self._judge(reply, original)
                if not result.changed or draft.commit(self._backup):
                    return result
                reply = rerun(command)
            raise ExifToolError(f"{self._subject}: another process keeps changing it", reply)

        return command, parse

    @property
    def _subject(self) -> str:
        return f"cannot write {os.fspath(self._path)!r}"

    def _changes(self, resources: ExitStack) -> list[bytes]:
        lines = [b"-all="] * self._strip
        if self._needs_utf8_iptc():
            lines += _IPTC_TO_UTF8[-1:] if self._strip else _IPTC_TO_UTF8
        if self._copy_from is not None and self._copied:
            source = _unexpanded(Input.of(self._copy_from, resources).name, resources)
            lines += [b"-tagsFromFile", os.fsencode(source), *self._copied]
        if not (lines := lines + self._assignments):
            raise ValueError("there is nothing to write: give tags, strip or copy_from")
        return lines

    def _needs_utf8_iptc(self) -> bool:
        return any(
            isinstance(item, str) and item.encode("cp1252", "ignore").decode("cp1252") != item
            for name, items in self._values.items()
            if _IPTC_TAG.fullmatch(name)
            for item in items
        )

    def _judge(self, reply: Reply, original: str) -> WriteResult:
        summary, *rest = BETWEEN_REPLIES.split(reply.stdout_bytes)
        status, read_back = (rest[0].decode() if rest else reply.groups["status"]), rest[1::2]
        warnings = [line for line in warnings_in(reply, original) if _NOTHING_TO_COPY not in line]
        # A warning about a file ends with its name. Any other is about a tag or a value.
        rejections = [
            line.removeprefix("Warning: ")
            for line in messages(reply)
            if line.startswith("Warning: ") and not re.search(r" - (/|\w:)", line)
            if _NOTHING_TO_COPY not in line
        ] or [line for line in warnings if _VALUE_CHANGED.search(line)]
        if not rejections and status != "0":
            raise failure(reply, original, self._subject)
        if not rejections:
            for (name, items), output in zip(self._owed.items(), read_back, strict=True):
                records = parse_json(output, reply)
                found = [v for record in records for k, v in record.items() if k != "SourceFile"]
                if problem := _shortfall(items, found):
                    rejections.append(f"{name} {problem}")
        if rejections:
            raise TagRejectedError(f"{self._subject}: {'; '.join(rejections)}", reply)
        return WriteResult(os.fspath(self._path), b"files copied" not in summary, warnings)


def _items(name: str, value: object) -> list[str | bytes]:
    """A value as the items to write: none to delete the tag."""
    if isinstance(name, str) and _NOT_METADATA.fullmatch(name):
        raise ValueError(f"{name} is an action, not a tag in the file: use execute() for it")
    if value is None:
        return []
    return [_text(name, item) for item in (value if isinstance(value, (list, tuple)) else [value])]


def _text(name: str, item: object) -> str | bytes:
    if isinstance(item, (str, bytes)):
        return item
    if isinstance(item, datetime.date):
        return item.isoformat().replace("-", ":", 2).replace("T", " ")
    if not isinstance(item, (int, float, decimal.Decimal, fractions.Fraction)):
        raise TypeError(
            f"the value of {name} must be text, bytes, a number, a date, a list of those or None, "
            f"not {type(item).__name__}"
        )
    if not math.isfinite(item):
        raise ValueError(f"the value of {name} must be finite, not {item}")
    return str(item)


def _assignments(tag: bytes, items: list[str | bytes]) -> list[bytes]:
    if tag.endswith(b"-"):
        raise ValueError(f"{tag.decode()!r} is not a tag's name: use execute() to remove an item")
    lines = []
    for item in items:
        data = item.encode(errors="surrogateescape") if isinstance(item, str) else item
        escaped = _ESCAPED.sub(lambda match: b"\\x%02x" % match[0][0], data)
        lines.append(b"-%b=%b" % (tag, escaped) if data else b"-%b^=" % tag)
    return lines or [b"-%b=" % tag]


def _shortfall(items: list[str | bytes], found: list[object]) -> str | None:
    """How what was read back falls short. Numbers and dates may rightly change their form."""
    if not found:
        return "has no place in this type of file"
    lists = [value if isinstance(value, list) else [value] for value in found]
    if all(len(stored) < len(items) for stored in lists):
        return "does not hold a list"
    for item in items:
        if isinstance(item, str) and _CONTROL.search(item) and all(item not in s for s in lists):
            return "cannot hold a control character"
    return None


def _unexpanded(name: str, resources: ExitStack) -> str:
    """A name for an option in which ExifTool expands codes such as %d, and has no escape."""
    return alias(name, resources, plain_suffix(name)) if re.search("[%\r\n]", name) else name
