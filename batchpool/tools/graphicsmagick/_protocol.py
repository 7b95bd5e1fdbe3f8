"""How to start `gm batch`, and how its commands and replies are framed."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable

from batchpool import Frame, Program
from batchpool.tools._client import Argument, argument_bytes
from batchpool.tools._files import Path
from batchpool.tools._framing import frame_between

# Setting the tokens is itself answered with the new pass token, which shows the id.
_TEMPLATE = "set -pass <{{id}}:0> -fail <{{id}}:1>\n{{command}}"
_OPENING = re.compile(rb"<(?P<id>\d+):0>\r?\n")
_ENDING = re.compile(rb"<(?P<id>\d+):(?P<status>[01])>\r?\n\Z")

_MOST_WORDS, _MOST_BYTES = 250, 4000
_OUTLASTS_THE_TASK = re.compile(rb"(?i)[-+](limit|monitor|debug|log)|mpri?:.*")
_STANDARD_STREAM = re.compile(rb"(\w+:|@)?-(\[.*\])?")


def gm_program(executable: Path, cwd: Callable[[int], None]) -> Program:
    options = ["-escape", "unix", "-feedback", "on", "-prompt", "off", "-echo", "off"]
    return Program(
        [executable, "batch", *options, "-"],
        cwd=cwd,
        # The pool already keeps every core busy, and gm's own threads would fight over them.
        env=lambda slot: {"OMP_NUM_THREADS": "1", **os.environ},
        version_command="version",
        command_template=_TEMPLATE,
        framing=_frame,
        multiline=True,
        trust_tokens=True,  # Its stderr is not buffered.
        install_hint="install it with `apt install graphicsmagick`, `brew install graphicsmagick`, "
        "or from http://www.graphicsmagick.org",
    )


def command_line(arguments: Iterable[Argument]) -> bytes:
    """Quote each word. Refuses what would hang the task or harm the next."""
    words = [argument_bytes(argument) for argument in arguments]
    if not words or not words[0].isalpha() or words[0].lower() in (b"set", b"batch"):
        raise ValueError("the first argument must be one of gm's commands, such as 'convert'")
    writes_last = words[0].lower() in (b"convert", b"composite", b"montage")
    for word in words[:-1] if writes_last else words:
        if _STANDARD_STREAM.fullmatch(word):
            raise ValueError(f"{os.fsdecode(word)!r} would read the worker's stdin; give a file")
    for word in words:
        if _OUTLASTS_THE_TASK.fullmatch(word):
            raise ValueError(
                f"{os.fsdecode(word)!r} would change the worker for later tasks; "
                "set limits in the environment, as with MAGICK_LIMIT_PIXELS"
            )
    # Past its limits, gm would take what follows the next line break for another command.
    if len(words) > _MOST_WORDS or sum(len(word) + 1 for word in words) > _MOST_BYTES:
        raise ValueError(f"gm takes at most {_MOST_WORDS} arguments, of {_MOST_BYTES} bytes in all")
    return b" ".join(b'"%b"' % re.sub(rb'["\\]', rb"\\\g<0>", word) for word in words)


def _frame(stdout: bytearray, command: bytes) -> Frame | None:
    return frame_between(_OPENING, _ENDING, stdout)
