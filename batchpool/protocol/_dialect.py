"""A program's protocol options, checked against each other and compiled once."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from batchpool.protocol._framing import FrameScanner
from batchpool.protocol._scanner import Scanner, TokenScanner
from batchpool.protocol._tokens import ID_MARK, Meaning, Token, fresh_ids

if TYPE_CHECKING:
    from batchpool.protocol._program import Program

_COMMAND_MARK = "{{command}}"


class Dialect:
    """Turns commands into bytes, and makes the scanners that find their replies.

    Attributes:
        attached: Stderr belongs to tasks.
        fenced: A token ends each reply's stderr.
        ends_on_stdout: A good reply has a token or a frame on stdout.
        exact: A good reply's end is known from its bytes alone.
    """

    def __init__(self, program: Program) -> None:
        self.encoding = _check_encoding(program.encoding)
        self._multiline = program.multiline
        self._framing = program.framing

        passing = self._token(program, "pass_pattern", "pass")
        failing = self._token(program, "fail_pattern", "fail")
        self._fence = self._token(program, "stderr_end_pattern", "fence")
        # A failure is tried first, so that it wins on a line that matches both.
        same = program.pass_pattern == program.fail_pattern
        self._on_stdout = passing if same else failing + passing
        self._on_stderr = self._fence + failing
        self._closing = [t for t in self._on_stdout if t.has_id or program.trust_tokens]

        self.attached = program.stderr == "attach"
        self.fenced = bool(self._fence)
        self.ends_on_stdout = bool(passing or program.framing)
        self.trusted = program.trust_tokens
        self.stderr_is_delimited = self.fenced or not self.attached
        unique = bool(program.framing) or any(token.has_id for token in passing)
        self.exact = self.ends_on_stdout and (self.trusted or (unique and self.stderr_is_delimited))
        self._check_fit(program)

        if not isinstance(program.line_ending, str):
            raise TypeError(f"line_ending must be a str, not {program.line_ending!r}")
        self._ending = program.line_ending.encode(self.encoding)
        self._template = self._compile_template(program.command_template)
        self.version_command = self._own("version_command", program.version_command)
        self.setup_commands = [self._own("setup_commands", c) for c in program.setup_commands]
        self.health_check_command = self.exit_line = None
        if program.health_check_command is not None:
            self.health_check_command = self._own(
                "health_check_command", program.health_check_command
            )
        if program.exit_command is not None:
            self.exit_line = self._own("exit_command", program.exit_command) + self._ending

    def encode(self, command: str | bytes) -> bytes:
        """A task's command as bytes, without its final newline."""
        if isinstance(command, str):
            data = command.encode(self.encoding, "surrogateescape")
        elif isinstance(command, bytes):
            data = command
        else:
            raise TypeError(f"a command must be str or bytes, not {type(command).__name__}")
        if self._multiline:
            return data.removesuffix(b"\n")
        if 10 in data or 13 in data:  # LF or CR; a test for a number is the quickest there is.
            data = data[:-2] if data.endswith(b"\r\n") else data.removesuffix(b"\n")
            if 10 in data or 13 in data:
                raise ValueError(
                    "the command holds a line break, so the tool would read it as two commands; "
                    "set multiline=True on the Program if its commands span lines"
                )
        return data

    def ids(self) -> Iterator[bytes]:
        """An id for each command. Drawing them takes time, so they are blank if unused."""
        return fresh_ids() if b"%(id)b" in self._template else itertools.repeat(b"")

    def wrap(self, command: bytes, task_id: bytes) -> bytes:
        """What to write to the worker. One pass, so that marks inside the command stay text."""
        return self._template % {b"command": command, b"id": task_id}

    def stdout_scanner(self) -> Scanner:
        if self._framing:
            return FrameScanner(self._framing)
        return self._scanner(self._on_stdout, self._closing)

    def stderr_scanner(self) -> Scanner:
        return self._scanner(self._on_stderr, self._fence)

    def _scanner(self, tokens: list[Token], closing: list[Token]) -> Scanner:
        return TokenScanner(tokens, closing, self.encoding) if tokens else Scanner()

    def _token(self, program: Program, option: str, meaning: Meaning) -> list[Token]:
        pattern = getattr(program, option)
        if pattern is None:
            return []
        token = Token(option, pattern, meaning, self.encoding)
        if token.has_id and ID_MARK not in str(program.command_template):
            raise ValueError(f"{option} has {ID_MARK}, so command_template must send it")
        return [token]

    def _check_fit(self, program: Program) -> None:
        if not self.ends_on_stdout and not self.fenced:
            raise ValueError("give a pass_pattern, or framing, to tell where a reply ends")
        if program.framing and self._on_stdout:
            raise ValueError("framing replaces pass_pattern and fail_pattern: give one or other")
        if program.framing and program.is_retirement_request:
            raise ValueError("is_retirement_request reads stdout as lines, so framing cannot")
        if self.fenced and not self.attached:
            raise ValueError("stderr_end_pattern needs stderr='attach'")
        if program.should_ignore_stderr_line and program.stderr == "merge":
            raise ValueError("should_ignore_stderr_line would see nothing with stderr='merge'")
        if program.pipeline_depth > 1:
            if not self.exact or self._closing != self._on_stdout:
                raise ValueError(
                    f"pipeline_depth above 1 needs an exact protocol: {ID_MARK} in the tokens, "
                    "or framing, with stderr fenced or not attached; or trust_tokens=True"
                )
            if not self.stderr_is_delimited:
                raise ValueError(
                    "pipeline_depth above 1 needs a stderr_end_pattern, or stderr='log' or 'merge'"
                )
            if self.attached and not all(t.has_id for t in self._on_stderr if t.meaning == "fail"):
                raise ValueError(
                    f"pipeline_depth above 1 needs {ID_MARK} in fail_pattern while stderr is "
                    "attached: a failure on stderr alone would shift every later reply"
                )

    def _compile_template(self, template: str | None) -> bytes:
        if template is None:
            template = _COMMAND_MARK
        if not isinstance(template, str):
            raise TypeError(f"command_template must be a str, not {template!r}")
        if _COMMAND_MARK not in template:
            raise ValueError(
                f"command_template must hold {_COMMAND_MARK} (an f-string halves the braces)"
            )
        line = template.encode(self.encoding).removesuffix(self._ending) + self._ending
        return (
            line.replace(b"%", b"%%")
            .replace(_COMMAND_MARK.encode(), b"%(command)b")
            .replace(ID_MARK.encode(), b"%(id)b")
        )

    def _own(self, option: str, command: object) -> bytes:
        """One of the program's own commands, which may span lines."""
        if isinstance(command, str):
            command = command.encode(self.encoding, "surrogateescape")
        if not isinstance(command, bytes):
            raise TypeError(f"{option} must be str or bytes, not {type(command).__name__}")
        return command.removesuffix(b"\n")


def _check_encoding(encoding: str) -> str:
    try:
        compatible = "a0\r\n".encode(encoding) == b"a0\r\n"
    except (LookupError, TypeError):
        raise ValueError(f"encoding must name a text encoding, not {encoding!r}") from None
    if not compatible:
        raise ValueError(f"encoding must agree with ASCII, which {encoding!r} does not")
    return encoding
