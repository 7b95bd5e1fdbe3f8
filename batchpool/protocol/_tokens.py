"""The patterns that end a reply, and the ids that make them unique."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterator
from typing import Literal

ID_MARK = "{{id}}"
ID_DIGITS = 18  # Fits a signed 64-bit number, for tools that take it as one.
_ID_GROUP = "batchpool_id"

Meaning = Literal["pass", "fail", "fence"]

_LEADING_FLAGS = re.compile(r"(?:\(\?[aiLmsux]+\))*")
# Plain characters, up to one that a quantifier could make optional.
_PLAIN = re.compile(r"(?:(?:\\\W|[^\\.^$*+?()\[|{]|\{(?![\d,]))(?![*?]|\{[\d,]))*")


def fresh_ids() -> Iterator[bytes]:
    """Yield unpredictable runs of digits, all of one length and none with a leading zero."""
    lowest = 10 ** (ID_DIGITS - 1)
    span = 9 * lowest
    while True:
        numbers = struct.unpack("256Q", os.urandom(256 * 8))
        yield from [b"%d" % (lowest + number % span) for number in numbers]


class Token:
    """One of a program's patterns, compiled once.

    Attributes:
        prefix: Bytes that every match starts with, perhaps none. They find candidate lines at the
            speed of a memory search, so that most output is never decoded.
        literal: If the pattern is plain text, its pieces around the id. It then needs no decoding.
        whole_line: Whether a match must span its line.
    """

    def __init__(
        self, option: str, pattern: str | re.Pattern[str], meaning: Meaning, encoding: str
    ) -> None:
        source, flags = (
            (pattern.pattern, pattern.flags) if isinstance(pattern, re.Pattern) else (pattern, 0)
        )
        if not isinstance(source, str):
            raise TypeError(f"{option} must be a str or a compiled str pattern, not {pattern!r}")
        if not source.strip():
            raise ValueError(f"{option} may not be blank")
        if isinstance(pattern, str) and re.search(r"[\r\n]", source):
            raise ValueError(f"{option} is matched within a line: leave out the line ending")
        if "{id}" in source and ID_MARK not in source:
            raise ValueError(f"{option} must spell it {ID_MARK} (an f-string halves the braces)")

        self.meaning = meaning
        self.has_id = ID_MARK in source
        self.whole_line = isinstance(pattern, str) and not self.has_id
        pieces = source.split(ID_MARK)
        self.literal: list[bytes] = []
        if isinstance(pattern, str) and all(map(_PLAIN.fullmatch, pieces)):
            self.literal = [_unescape(piece, encoding) for piece in pieces]
        source = source.replace(ID_MARK, f"(?P<{_ID_GROUP}>[0-9]{{{ID_DIGITS}}})", 1)
        source = source.replace(ID_MARK, f"(?P={_ID_GROUP})")
        try:
            self.anywhere = re.compile(source, flags)
        except re.error as error:
            raise ValueError(f"{option} is not a valid regular expression: {error}") from None

        if self.whole_line:
            self._find = self.anywhere.fullmatch
        elif isinstance(pattern, str):
            fragment = _LEADING_FLAGS.sub("", source, count=1)
            self._find = re.compile(f"(?:{fragment})\\Z", self.anywhere.flags).search
        else:
            self._find = self.anywhere.search
        self.group_names = [name for name in self.anywhere.groupindex if name != _ID_GROUP]
        self.prefix = _unescape(_plain_prefix(self.anywhere), encoding)

    def match(self, line: str, task_id: bytes) -> re.Match[str] | None:
        """Find this token, with the task's own id, in a line that has lost its ending."""
        match = self._find(line)
        if self.has_id:
            while match and match[_ID_GROUP] != task_id.decode():
                match = self._find(line, match.start() + 1)
        return match


def _plain_prefix(regex: re.Pattern[str]) -> str:
    plain = _PLAIN.match(regex.pattern.removeprefix("^"))
    if not plain or "|" in regex.pattern or regex.flags & (re.IGNORECASE | re.VERBOSE):
        return ""
    return plain[0]


def _unescape(plain: str, encoding: str) -> bytes:
    return re.sub(r"\\(.)", r"\1", plain).encode(encoding, "surrogateescape")
