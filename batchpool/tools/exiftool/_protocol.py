"""How to start ExifTool, and how its commands and replies are framed.

A task is one or more of ExifTool's commands, each a run of lines with one argument on each. The
status of the last command is the task's.
"""

from __future__ import annotations

import os
import re
import signal

from batchpool import CommandFailedError, Frame, Program, Reply
from batchpool.tools._files import PREFIX, Path, absolute, readable_file
from batchpool.tools._framing import frame_between

# The echoes come first, because ExifTool skips whatever follows an option that it rejects.
_TEMPLATE = "-echo\n{{id}}\n-echo3\n${status}\n{{command}}\n-execute{{id}}"
THEN = b"-execute0\n-echo3\n${status}"
_AFTER_A_COMMAND = rb"(?P<status>\d)\r?\n\{ready0\}\r?\n"
BETWEEN_REPLIES = re.compile(_AFTER_A_COMMAND)

_OPENING = re.compile(rb"(?P<id>\d+)\r?\n")
_OPENING_AFTER_PERL = re.compile(_OPENING.pattern + rb"(?s:.*?)" + _AFTER_A_COMMAND)
_ENDING = re.compile(rb"(?P<status>\d)\r?\n\{ready(?P<id>\d+)\}\r?\n\Z")
# A filter is Perl, run here once, on a tag of an empty file. A condition would do too, but loads
# ExifTool's writer, which nearly doubles a worker's start. Asking for Error keeps it off stderr.
_PERL = b"-q\n-fast5\n-FileName\n-Error\n-api\nPrintConv=1\n-api\nFilter="
_NO_DRAFT = re.compile(rf"Error: File not found - .*[/\\]\.{PREFIX}")

PLAIN_JSON = (b"-userParam", b"ExactJSON=")  # Some versions keep a parameter for later commands.
EXACT_JSON = (b"-userParam", b"ExactJSON")
# ExifTool's JSON prints "TRUE" as `true`, and "12\n" as `12`. No option of older versions stops
# that, so commands with the parameter above have such values quoted. The first two
# returns give ExifTool's own answer for plain numbers and text, and so pay for the detour.
_QUOTE_WHAT_JSON_WOULD_CHANGE = r"""
    my ($escape, $read, $exact) = (\&main::EscapeJSON, \&main::GetImageInfo);
    no warnings;
    *main::GetImageInfo = sub { $exact = $_[0]->Options(UserParam => 'ExactJSON'); &$read };
    *main::EscapeJSON = sub {
        return $_[0] if !$_[1] and $_[0] =~ /^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{1,16})?\z/;
        return qq("$_[0]") if $_[0] =~ /^(?:[A-EG-SU-Za-eg-su-z(\/]|[-\d.]+[ :])[-\w :;,.()\/]*\z/a;
        return &$escape unless $_[0] =~ /^(?:true|false|[-+.e\d]+\n)$/i;
        return &$escape if $_[0] =~ /^(?:True|False)\z/ or !$exact;
        return $escape->($_[0], 1);
    };
"""
# ExifTool itself only warns, and then runs without the tags that the file defines.
_EXIT_IF_NOT_COMPILED = "exit 1 if exists $INC{%s} and not $INC{%s};"


class ExifToolError(CommandFailedError):
    """ExifTool could not do what was asked. The message gives its reason."""

    def __str__(self) -> str:
        return str(self.args[0])


def exiftool_program(executable: Path, config: Path | None) -> Program:
    # Workers change directory, and ExifTool finds its modules relative to its own name.
    argv = [absolute(executable) if os.path.dirname(executable) else executable]
    preparation = _QUOTE_WHAT_JSON_WOULD_CHANGE
    if config is not None:
        config = readable_file(config)
        argv += ["-config", config]
        preparation = _EXIT_IF_NOT_COMPILED % ((_perl_string(config),) * 2) + preparation
    return Program(
        [*argv, "-stay_open", "True", "-@", "-"],
        version_command=_run_perl(preparation) + b"\n-ver",
        command_template=_TEMPLATE,
        framing=_frame,
        multiline=True,
        trust_tokens=True,  # It flushes stderr before it prints {ready}.
        exit_command="-stay_open\nFalse",
        stop_signal=signal.SIGINT,  # On no other does it remove a half-written file.
        install_hint="install it with `apt install libimage-exiftool-perl`, `brew install "
        "exiftool`, or from https://exiftool.org",
    )


def enter_current_directory() -> bytes:
    """The start of a task whose relative paths are to follow the caller."""
    return _run_perl(f"chdir {_perl_string(os.getcwd())} or chdir '/'")


def log_the_write() -> bytes:
    """`-v2`, but only once the values are set: before that, it adds warnings that mean nothing."""
    return b"-if5\n%b; 1" % _evaluation("$mt->Options(Verbose => 2)")


def messages(reply: Reply) -> list[str]:
    """The lines of stderr, without the indented counts of files."""
    return [line for line in reply.stderr.splitlines() if line and not line.startswith(" ")]


def warnings_in(reply: Reply, name: str) -> list[str]:
    return [_bare(line, name) for line in messages(reply) if not line.startswith("Error")]


def failure(reply: Reply, name: str, subject: str) -> ExifToolError:
    """The error for a failed command on the file that ExifTool knows as `name`."""
    # A write that fails is followed by a read of its draft, which can only fail too.
    lines = [line for line in messages(reply) if not _NO_DRAFT.match(line)]
    errors = [line for line in lines if line.startswith("Error")] or lines
    reason = "; ".join(_bare(line, name) for line in errors)
    if not reason:
        reason = "the -if condition failed" if reply.groups["status"] == "2" else "ExifTool failed"
    return ExifToolError(f"{subject}: {reason}", reply)


def _bare(line: str, name: str) -> str:
    ending = " - " + os.fsencode(name).decode(errors="replace")
    return line.removeprefix("Warning: ").removeprefix("Error: ").removesuffix(ending)


def _run_perl(code: str) -> bytes:
    """A command of its own."""
    once = _evaluation("$self->Options(Filter => undef);" + code)
    return b"\n".join([_PERL + once, os.fsencode(os.devnull), THEN])


def _evaluation(code: str) -> bytes:
    """In hex, the code fits on a line, and none of it is taken for a tag's name."""
    return b"eval pack('H*', '%b')" % code.encode().hex().encode()


def _perl_string(path: str) -> str:
    return f"pack('H*', '{os.fsencode(path).hex()}')"


def _frame(stdout: bytearray, command: bytes) -> Frame | None:
    opening = _OPENING_AFTER_PERL if command.startswith(_PERL) else _OPENING
    return frame_between(opening, _ENDING, stdout)
