"""Cutting one stream's bytes into the parts that belong to successive commands."""

from __future__ import annotations

import re
from collections.abc import Sequence

from batchpool.protocol._exchange import Exchange
from batchpool.protocol._tokens import ID_DIGITS, Token

# How much of a line is decoded before an id, and at the end of a line that has no ending yet.
# Without these bounds, a huge line would be decoded whole, and again after every read.
_BEFORE_ID = 65536
_UNTERMINATED = 4096
_NEAR_MISS_CONTEXT = 60
_NEARBY = 4096

# A token, where it starts, what follows it on its line, and its named groups.
_Found = tuple[Token, int, bytes, "dict[str, str] | None"]


class Scanner:
    """The bytes of a stream that no finished exchange has taken. This base finds no end in them.

    Attributes:
        buffer: Starts with the first byte of the current exchange's output.
        position: The index of the current exchange among the unfinished ones.
        answered: The current exchange has had a token on this stream.
        closed: That token is certainly its last output here.
        near_miss: A line of the current exchange that held a token in the wrong place.
        overdue: Output that proved to be the previous exchange's, for the conversation to collect.
    """

    def __init__(self) -> None:
        self.buffer = bytearray()
        self.position = 0
        self.answered = False
        self.closed = False
        self.near_miss: str | None = None
        self.overdue = b""
        self.shown = 0

    def feed(self, data: bytes) -> None:
        self.buffer += data

    def find(self, exchange: Exchange) -> bool:
        """Record the next token in `exchange` and cut it out. False if there is none yet."""
        return False

    def has_unterminated_token(self, exchange: Exchange) -> bool:
        return False

    def accept_unterminated_token(self, exchange: Exchange) -> None:
        """Count a token that no line ending follows, now that the worker has finished."""

    def certain_output(self) -> int:
        """How many bytes of the buffer cannot turn out to be part of a token."""
        return 0

    def take(self, everything: bool) -> bytes:
        """Give up the current exchange's output: up to its token, or with all that trails it."""
        return self._remove(0, len(self.buffer), len(self.buffer))

    def _remove(self, start: int, end: int, size: int) -> bytes:
        # A view costs more to make than a small copy, but a reply may be hundreds of megabytes.
        output = bytes((self.buffer if size < _NEARBY else memoryview(self.buffer))[start:end])
        del self.buffer[:size]
        self.answered = self.closed = False
        self.near_miss = None
        self.shown = 0
        return output


class TokenScanner(Scanner):
    """Finds tokens line by line. Each byte is searched once, however the reads are split."""

    def __init__(self, tokens: Sequence[Token], closing: Sequence[Token], encoding: str) -> None:
        super().__init__()
        self._tokens = tokens
        self._closing = closing
        self._encoding = encoding
        self._by_id = all(token.has_id for token in tokens)
        self._prefixes = tuple(token.prefix for token in tokens)
        any_id = b"[0-9]{%d}" % ID_DIGITS
        self._candidates = re.compile(
            b"|".join(re.escape(t.prefix) or (any_id if t.has_id else b"") for t in tokens)
        )
        self._scanned = 0  # The start of the first line that has not been examined.
        self._complete = 0  # The end of the last whole line.
        self._owed_ending = b""
        self._last_id = b""
        self._previous_id = b""

    def feed(self, data: bytes) -> None:
        if self._owed_ending and data:
            data = self._without_late_ending(data)
        newline = data.rfind(b"\n")
        if newline >= 0:
            self._complete = len(self.buffer) + newline + 1
        self.buffer += data

    def find(self, exchange: Exchange) -> bool:
        buffer = self.buffer
        while self._scanned < self._complete:
            hit = self._next_candidate(exchange.id, self._scanned, self._complete)
            if hit < 0:
                self._scanned = self._complete
                break
            start = buffer.rfind(b"\n", self._scanned, hit) + 1 or self._scanned
            self._scanned = end = buffer.find(b"\n", hit) + 1
            found = self._match(exchange.id, start, start, hit, end - 1)
            if found:
                self._cut(exchange, found, end)
                return True
        return False

    def has_unterminated_token(self, exchange: Exchange) -> bool:
        return self._match_unterminated(exchange) is not None

    def accept_unterminated_token(self, exchange: Exchange) -> None:
        if found := self._match_unterminated(exchange):
            self._owed_ending = b"\n" if self.buffer.endswith(b"\r") else b"\r\n"
            self._scanned = self._complete = len(self.buffer)
            self._cut(exchange, found, len(self.buffer))

    def certain_output(self) -> int:
        start = max(self._complete, self.shown)
        if self.buffer.startswith(self._prefixes, start):
            return start  # Still held at the same place, so do not search the line again.
        return min(self._possible_start(prefix, start) for prefix in self._prefixes)

    def take(self, everything: bool) -> bytes:
        start = 0
        size = len(self.buffer) if everything else self._scanned
        if self._previous_id and (hit := self.buffer.find(self._previous_id, 0, size)) >= 0:
            start = self._skip_overdue(hit, size)
        self._previous_id = self._last_id
        self._scanned = 0
        self._complete = 0 if everything else self._complete - size
        return self._remove(start, size, size)

    def _next_candidate(self, task_id: bytes, start: int, end: int) -> int:
        buffer = self.buffer
        if self._by_id:
            return buffer.find(task_id, start, end)
        candidate = self._candidates.search(buffer, start, min(end, start + _NEARBY))
        # On a long stretch, a plain search is several times faster than a regular expression.
        if not candidate and any(buffer.find(prefix, start, end) >= 0 for prefix in self._prefixes):
            candidate = self._candidates.search(buffer, start, end)
        return candidate.start() if candidate else -1

    def _match(self, task_id: bytes, line: int, floor: int, hit: int, end: int) -> _Found | None:
        """Try each token on the line from `line` to `end`, decoding nothing before `floor`."""
        buffer = self.buffer
        if end > line and buffer[end - 1] == 13:  # CR
            end -= 1
        for token in self._tokens:
            if token.literal:
                text = task_id.join(token.literal)
                if buffer.endswith(text, line, end) and (token.has_id or end - line == len(text)):
                    return token, end - len(text), b"", None
            elif found := self._match_regex(token, task_id, line, floor, hit, end):
                return found
        if self.near_miss is None:
            self._note_near_miss(line, hit, end)
        return None

    def _match_regex(
        self, token: Token, task_id: bytes, line: int, floor: int, hit: int, end: int
    ) -> _Found | None:
        buffer, encoding = self.buffer, self._encoding
        if token.whole_line and (floor > line or not buffer.startswith(token.prefix, line)):
            return None
        if token.has_id:
            floor = max(floor, hit - _BEFORE_ID)
        if buffer.find(token.prefix, floor, end) < 0:
            return None
        text = buffer[floor:end].decode(encoding, "surrogateescape")
        match = token.match(text, task_id)
        if match is None:
            return None
        start = end - len(text[match.start() :].encode(encoding, "surrogateescape"))
        groups = {name: match[name] for name in token.group_names if match[name] is not None}
        return token, start, text[match.end() :].encode(encoding, "surrogateescape"), groups

    def _match_unterminated(self, exchange: Exchange) -> _Found | None:
        end = len(self.buffer)
        if end == self._complete:
            return None
        floor = max(self._complete, end - _UNTERMINATED)
        hit = self._next_candidate(exchange.id, floor, end)
        return None if hit < 0 else self._match(exchange.id, self._complete, floor, hit, end)

    def _cut(self, exchange: Exchange, found: _Found, line_end: int) -> None:
        """Record a token, and remove it and its line ending from the buffer."""
        token, start, rest, groups = found
        if token.meaning == "pass":
            exchange.passes += 1
        elif token.meaning == "fail":
            exchange.failed = True
        if groups:
            exchange.groups.update(groups)
        self.answered = True
        if token in self._closing:
            self.closed = True
            self._last_id = exchange.id if token.has_id else b""
        self.buffer[start:line_end] = rest
        removed = line_end - start - len(rest)
        self._scanned -= removed
        self._complete -= removed

    def _skip_overdue(self, hit: int, size: int) -> int:
        """Where the output starts if the id at `hit` is one more token of the previous command."""
        line = self.buffer.rfind(b"\n", 0, hit) + 1
        end = self.buffer.find(b"\n", hit, size)
        if end < 0 or not self._match(self._previous_id, line, line, hit, end):
            return 0
        self.overdue = bytes(self.buffer[: end + 1])
        return end + 1

    def _note_near_miss(self, line: int, hit: int, end: int) -> None:
        around = slice(max(line, hit - _NEAR_MISS_CONTEXT), min(end, hit + _NEAR_MISS_CONTEXT))
        text = self.buffer[around].decode(self._encoding, "replace")
        if any(token.anywhere.search(text) for token in self._tokens):
            self.near_miss = text

    def _possible_start(self, prefix: bytes, start: int) -> int:
        buffer = self.buffer
        whole = buffer.find(prefix, start)
        if whole >= 0:
            return whole
        ends = range(max(start, len(buffer) - len(prefix)), len(buffer) + 1)
        return next(index for index in ends if prefix.startswith(buffer[index:]))

    def _without_late_ending(self, data: bytes) -> bytes:
        owed, self._owed_ending = self._owed_ending, b""
        if data == owed[:-1]:
            self._owed_ending = b"\n"
            return b""
        return data.removeprefix(owed if data.startswith(owed) else b"\n")
