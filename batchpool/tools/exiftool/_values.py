"""Tag values: how they are sent, and whether what is read back is what was sent."""

from __future__ import annotations

import base64
import datetime
import decimal
import fractions
import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import TypeAlias

from batchpool.tools.exiftool._arguments import Arguments

# Not a union of the types that a value may have: checkers infer `object` for a mixed dict.
Tags: TypeAlias = Mapping[str, object]
Kind: TypeAlias = tuple[str, bool]  # A tag, and whether it is given several items.

MISSING = "batchpool-missing"

_ACTIONS = re.compile(
    r"filename|directory|testname|(hard|sym)link|file(permissions|userid|groupid)"
    r"|geo(tag|sync|time|locate)|(all|add)?tagsfromfile|j|json|csv"
)
_DATE_TAG = re.compile(r"(?:(?<!up)dates?|datetime(?:original|digitized|created)?)\Z")
_ESCAPED = re.compile(rb"[\x00-\x20\\]")
_NOT_PLAIN_TEXT = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\udc80-\udcff]")
_NEGATIVE = re.compile(rb"-0*(\.0*)?[1-9][\d.]*")


class Assignment:
    """One tag and its new items: none, to delete it.

    Attributes:
        tag: The name as given, without a final `#`.
        name: Without its groups, in lower case.
        lines: The arguments that make the assignment, under `-ec`.
    """

    def __init__(self, arguments: Arguments, tag: str, value: object, numeric: bool) -> None:
        spelled = arguments.tag(tag)
        self.tag = tag.removesuffix("#")
        self.name = self.tag.rpartition(":")[2].lower().removesuffix("-x-default")
        if _ACTIONS.fullmatch(self.name) or self.name.endswith("-"):
            raise ValueError(f"{tag} is an action, not a tag in the file: use execute() for it")
        given = [] if value is None else value if isinstance(value, (list, tuple)) else [value]
        self.items = [self._encode(item) for item in given]
        # Only its conversion checks a date, and fits it to the tag.
        dated = _DATE_TAG.search(self.name) or any(isinstance(i, datetime.date) for i in given)
        if numeric and not dated:
            spelled = self.tag.encode() + b"#"
        self.lines = [
            b"-%b=%b" % (spelled, _ESCAPED.sub(_escape, item)) if item else b"-%b^=" % spelled
            for item in self.items
        ] or [b"-%b=" % self.tag.encode()]

    @property
    def is_owed(self) -> bool:
        """Whether the tag must be there afterwards. A wildcard stands for whichever tags fit."""
        return any(self.items) and not re.search(r"[*?]|^all$", self.name)

    @property
    def needs_utf8_iptc(self) -> bool:
        if not re.fullmatch(r"(?i)iptc:.*|keywords", self.tag):
            return False
        text = b"".join(self.items).decode(errors="ignore")
        return len(text.encode("cp1252", "ignore")) < len(text)

    @property
    def kind(self) -> Kind | None:
        """`None` if only reading can show that these very items were stored."""
        for item in self.items:
            if not _is_plain_text(item) or self._may_lose_sign(item):
                return None
        return self.tag, len(self.items) > 1

    def is_placed_by(self, log: bytes) -> bool:
        """Whether the log of a write shows every item going into one group."""
        groups = re.findall(rb"(?mi)^    \+ ([-\w]+):%b = " % re.escape(self.name.encode()), log)
        return max(Counter(groups).values(), default=0) >= len(self.items)

    def shortfall(self, record: Mapping[str, object], names: set[str]) -> str | None:
        """How the tags read back fall short. Numbers and dates may rightly change their form."""
        found = [
            [str(item) for item in (value if isinstance(value, list) else [value])]
            for key, value in record.items()
            if key.rpartition(":")[2].lower() == self.name
        ]
        if not found:  # A shortcut, such as AllDates.
            return None
        if [MISSING] in found:
            return "has no place in this type of file"
        if all(len(items) < len(self.items) for items in found):
            return "does not hold a list"
        stored = {item.encode() for items in found for item in items}
        for item in self.items:
            if not _is_plain_text(item):
                if stored.isdisjoint([item, b"base64:" + base64.b64encode(item)]):
                    return "cannot hold control characters, or bytes that are not UTF-8"
            elif self._may_lose_sign(item):
                unsigned = not any(value.startswith(b"-") for value in stored)
                if unsigned and not self.name.endswith("ref") and self.name + "ref" not in names:
                    return f"has no sign: write {self.tag}Ref as well"
        return None

    def _may_lose_sign(self, item: bytes) -> bool:
        return self.name.startswith("gps") and bool(_NEGATIVE.fullmatch(item))

    def _encode(self, item: object) -> bytes:
        if isinstance(item, bytes):
            return item
        if isinstance(item, datetime.date):
            item = item.isoformat().replace("-", ":", 2).replace("T", " ")
        elif isinstance(item, (int, float, decimal.Decimal, fractions.Fraction)):
            if not math.isfinite(item):
                raise ValueError(f"the value of {self.tag} must be finite, not {item}")
        elif not isinstance(item, str):
            raise TypeError(
                f"the value of {self.tag} must be text, bytes, a number, a date, a list of those "
                f"or None, not {type(item).__name__}"
            )
        return str(item).encode(errors="surrogateescape")


def _is_plain_text(item: bytes) -> bool:
    return not _NOT_PLAIN_TEXT.search(item.decode(errors="surrogateescape"))


def _escape(match: re.Match[bytes]) -> bytes:
    return b"\\x%02x" % match[0][0]
