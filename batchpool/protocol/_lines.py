"""Line assembly for the callbacks that spot retirement requests and ignorable stderr."""

from __future__ import annotations

from typing import NamedTuple

from batchpool.protocol._exchange import Stream
from batchpool.protocol._program import Program

_REQUEST_UTF16_UNITS = 65536
_IGNORE_BYTES = 65536
# A longer fragment is beyond both limits in any encoding, so there is no point in holding it.
_HELD_BYTES = 4 * _REQUEST_UTF16_UNITS + 1


class Filtered(NamedTuple):
    """What is left of some output after the callbacks, and what they said of it."""

    data: bytes
    retire: bool = False
    request_error: BaseException | None = None
    error_offset: int = 0  # Of the line for which `request_error` was raised.
    ignore_error: BaseException | None = None


class LineFilter:
    """Offers each whole line of one stream to the program's callbacks, and holds back the rest."""

    def __init__(self, program: Program, stream: Stream) -> None:
        self._stream = stream
        self._encoding = program.encoding
        self._is_request = program.is_retirement_request
        self._should_ignore = program.should_ignore_stderr_line if stream == "stderr" else None
        self.active = bool(self._is_request or self._should_ignore)
        self.fragment = bytearray()
        self._in_long_line = False

    def feed(self, data: bytes) -> Filtered:
        if not self.active:
            return Filtered(data)
        *lines, rest = data.split(b"\n")
        kept: list[bytes] = []
        if lines and self._in_long_line:
            kept.append(lines.pop(0))
            self._in_long_line = False
        elif lines and self.fragment:
            lines[0] = bytes(self.fragment) + lines[0]
            self.fragment.clear()
        verdicts = self._judge(lines, kept, terminated=True)

        self.fragment += rest
        if self._in_long_line or len(self.fragment) > _HELD_BYTES:
            kept.append(bytes(self.fragment))
            self.fragment.clear()
            self._in_long_line = True
        else:
            kept.append(b"")
        return Filtered(b"\n".join(kept), *verdicts)

    def flush(self) -> Filtered:
        """Give up the fragment. It can be ignored, but it is never a request."""
        lines = [bytes(self.fragment)] if self.fragment else []
        kept: list[bytes] = []
        verdicts = self._judge(lines, kept, terminated=False)
        self.fragment.clear()
        self._in_long_line = False
        return Filtered(b"".join(kept), *verdicts)

    @property
    def mid_line(self) -> bool:
        return bool(self.fragment) or self._in_long_line

    def _judge(
        self, lines: list[bytes], kept: list[bytes], *, terminated: bool
    ) -> tuple[bool, BaseException | None, int, BaseException | None]:
        is_request = self._is_request if terminated else None
        should_ignore = self._should_ignore
        encoding, stream = self._encoding, self._stream
        retire, error_offset = False, 0
        request_error = ignore_error = None
        for line in lines:
            bare = line.removesuffix(b"\r") if terminated else line
            text = bare.decode(encoding, "replace")
            short = len(bare) <= _IGNORE_BYTES
            try:
                if is_request and (short or _fits_request(text)) and is_request(text, stream):
                    retire = True
                    continue
            except BaseException as error:
                if request_error is None:
                    request_error, error_offset = error, sum(map(len, kept)) + len(kept)
            try:
                if should_ignore and short and should_ignore(text):
                    continue
            except BaseException as error:
                ignore_error = ignore_error or error
            kept.append(line)
        return retire, request_error, error_offset, ignore_error


def _fits_request(text: str) -> bool:
    return len(text.encode("utf-16-le")) <= 2 * _REQUEST_UTF16_UNITS
