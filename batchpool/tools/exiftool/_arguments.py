"""Turning arguments, file names and tag names into lines that ExifTool reads back unchanged."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import ExitStack

from batchpool.tools._client import Argument, argument_bytes, each
from batchpool.tools._files import alias, plain_suffix

# What ExifTool would split, drop or trim, if it stood on a line as it is.
_NEEDS_ESCAPES = re.compile(rb"\A(?:\Z|[#\s]|-[-:\w]+#?(?:\s+[-+<]?=|[-+<]?= ))|\n|\r\Z")
_TAKES_A_VALUE = re.compile(
    rb"[dpx]|(?i:[@ciow]|api|charset|coordformat|csvdelim|dateformat|echo\d?|efile\d*!?|exclude"
    rb"|-?ext(ension)?\+?|fileorder\d*|file\d+|geotag|globaltimeshift|if\d*|ignore|lang|listitem"
    rb"|out|password|printformat|require|sep(arator)?|srcfile|(all|add)?tagsfromfile|use|userparam"
    rb"|(w|textout|tagout)[!+]*|-?(wext|tagoutext)|wm|writemode|diff)"
)
_OPENS_ITS_VALUE = re.compile(rb"(?i)@|geotag|srcfile|(all|add)?tagsfromfile|file\d+|diff")
_READS_STDIN = "it would read the worker's stdin; give a file"
_OUTLASTS_THE_TASK = "it would change the worker for later tasks"
_REFUSED = [
    (re.compile(pattern, re.IGNORECASE), reason)
    for pattern, reason in [
        (rb"|[^=]*<=-|(j|json|csv|(all|add)?tagsfromfile|geotag)\+?=-", _READS_STDIN),
        (rb"-", "it would end the options for good; start a file's name with ./ instead"),
        (rb"execute\d*|stay_open|common_args|echo3", "the client frames commands itself"),
        (rb"config", "give it as ExifTool(config=...)"),
        (rb"delete_original", "it would wait for an answer; use -delete_original!"),
        (rb"k|pause|list_dir", _OUTLASTS_THE_TASK),
    ]
]
_DASH = re.compile(rb"-|\xe2\x88\x92")  # ExifTool takes a minus sign for a hyphen.
_MWG_TAG = re.compile(rb"(?i)(?:\A-*|[<>]\s*|\$\{?)mwg:")
_ASSIGNMENT = re.compile(rb"[^<>]*=")
_BARE_FLAG = re.compile(rb"-[-\w:*#]+")
_TAG = re.compile(r"(?:[\w*][-\w*]*:)*[\w*?][-\w*?]*#?", re.ASCII)


class Arguments:
    """A client's common arguments, and the checks that depend on them."""

    def __init__(self, common_args: Iterable[Argument]) -> None:
        given = [argument_bytes(argument) for argument in each(common_args, "common_args")]
        self._modules = {value.lower() for name, value in _options(given) if name.lower() == b"use"}
        if any(name.lower().startswith(b"overwrite_original") for name, _ in _options(given)):
            raise ValueError("-overwrite_original cannot be common: use write(..., backup=False)")
        self.common = self.lines(given)
        if os.name == "nt":
            self.common += [b"-charset", b"filename=utf8"]

    def lines(self, arguments: Iterable[Argument]) -> list[bytes]:
        """Refuse what would hang the task or harm the next, and put the rest on lines."""
        given = [argument_bytes(argument) for argument in each(arguments, "args")]
        for name, value in _options(given):
            if name.lower() == b"use":
                self._require_module(value)
            assignment = _ASSIGNMENT.match(name)
            if _MWG_TAG.search(assignment[0] if assignment else name) or _MWG_TAG.search(value):
                self._require_module(b"MWG")
        return [_line(argument) for argument in given]

    def tag(self, name: str) -> bytes:
        """A tag's name, perhaps with groups and wildcards."""
        if not isinstance(name, str):
            raise TypeError(f"a tag's name must be a str, not {name!r}")
        if name.endswith("+"):
            raise ValueError(f"to add to a list, write all of it, or use execute('-{name}=...')")
        if not _TAG.fullmatch(name):
            raise ValueError(f"{name!r} is not a tag's name, such as 'Artist' or 'EXIF:Artist'")
        if name.lower().startswith("mwg:"):
            self._require_module(b"MWG")
        return name.encode()

    def selection(self, tags: Iterable[str]) -> list[bytes]:
        """Lines that select tags. With a group, one such as `Lang` is not taken for an option."""
        names = map(self.tag, each(tags, "tags"))
        return [b"-" + name if b":" in name else b"-all:" + name for name in names]

    def _require_module(self, module: bytes) -> None:
        if module.lower() not in self._modules:
            name = os.fsdecode(module)
            raise ValueError(
                f"loading {name} would change a worker's later results: give every worker the "
                f"module, with ExifTool(common_args=['-use', {name!r}])"
            )


def may_name_relative_paths(lines: Iterable[bytes]) -> bool:
    """False only if each line is a bare flag or an absolute name."""
    return not all(
        (_BARE_FLAG.fullmatch(line) and not _TAKES_A_VALUE.fullmatch(line[1:]))
        or os.path.isabs(line)
        for line in lines
    )


def name_on_a_line(name: str, resources: ExitStack) -> str:
    """An absolute name, or an alias if no line can hold it."""
    if "\n" in name or "\r" in name:
        return alias(name, resources, plain_suffix(name))
    return name


def _options(arguments: list[bytes]) -> list[tuple[bytes, bytes]]:
    """Each option's name and value, which may be empty."""
    options = []
    remaining = iter(arguments)
    for argument in remaining:
        if not (dash := _DASH.match(argument)):
            continue
        name, value = argument[dash.end() :], b""
        reason = next((reason for refused, reason in _REFUSED if refused.fullmatch(name)), None)
        if not reason and _TAKES_A_VALUE.fullmatch(name):
            following = next(remaining, None)
            if following is None:
                reason = "it needs a value after it"
            elif following == b"-" and _OPENS_ITS_VALUE.fullmatch(name):
                reason = _READS_STDIN
            value = following or b""
        if reason:
            raise ValueError(f"cannot send {os.fsdecode(argument)!r} to ExifTool: {reason}")
        options.append((name, value))
    return options


def _line(argument: bytes) -> bytes:
    if not _NEEDS_ESCAPES.search(argument):
        return argument
    if b"$" in argument or b"@" in argument:
        raise ValueError(
            "ExifTool cannot be sent an argument that has $ or @ as well as a line break, or a "
            "leading # or blank; read() and write() take such names and values"
        )
    escaped = argument.replace(b"\\", b"\\\\").replace(b"\n", b"\\n").replace(b"\r", b"\\r")
    return b"#[CSTR]" + escaped
