"""The flags, and the `Program` and pool options that they describe."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from batchpool import Program

TOOLS = ("exiftool", "gm", "bash", "pwsh", "git")

# Each of these is an option of `Program`: its flag, and the flag's other settings.
_DESCRIPTION: dict[str, tuple[str, dict[str, Any]]] = {
    "version_command": (
        "--version-command",
        {"metavar": "TEXT", "help": "a quick command that passes; sent to each new worker"},
    ),
    "pass_pattern": ("--pass", {"metavar": "REGEX", "help": "the line that ends a good reply"}),
    "fail_pattern": ("--fail", {"metavar": "REGEX", "help": "the line that ends a bad one"}),
    "stderr_end_pattern": (
        "--stderr-end",
        {"metavar": "REGEX", "help": "the line that ends each reply's stderr"},
    ),
    "command_template": (
        "--template",
        {"metavar": "TEXT", "help": "wraps each {{command}}, and may send an {{id}} for tokens"},
    ),
    "exit_command": ("--exit-command", {"metavar": "TEXT", "help": "asks a worker to exit"}),
    "stderr": (
        "--stderr",
        {"choices": ("attach", "merge", "log"), "help": "what to do with stderr (attach)"},
    ),
    "trust_tokens": (
        "--trust-tokens",
        {"action": "store_const", "const": True, "help": "nothing is ever written after a token"},
    ),
}
_POOL_OPTIONS = ("max_workers", "task_timeout", "stream_flush")


class UsageError(Exception):
    """The flags or the input cannot be used."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.endswith("expected one argument"):
            message += "; write a value that starts with a dash as --flag=-value"
        super().error(message)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """What follows `--` becomes `argv`."""
    split = argv.index("--") if "--" in argv else len(argv)
    parser = _Parser(
        prog="batchpool", description="Run commands through warm batch-mode processes."
    )
    actions = parser.add_subparsers(dest="action", required=True)

    summary = "run one command per line, and write a JSON line for each"
    usage = "%(prog)s --tool NAME [options] [FILE]\n       %(prog)s [options] [FILE] -- PROGRAM ..."
    run = actions.add_parser("run", help=summary, description=summary, usage=usage)
    run.add_argument(
        "file", metavar="FILE", nargs="?", default="-", help="the lines to run; by default, stdin"
    )
    run.add_argument("--tool", choices=TOOLS, help="a bundled tool; exiftool takes paths")
    run.add_argument("--tag", action="append", help="for exiftool: read only this tag; repeatable")
    run.add_argument("--repo", metavar="DIR", help="for git: the repository (the current one)")
    run.add_argument(
        "-j", "--workers", dest="max_workers", metavar="N", type=_count, help="(one per CPU)"
    )

    summary = "try a tool's description, and report how the tool behaves"
    usage = "%(prog)s [options] -- PROGRAM ..."
    check = actions.add_parser("check", help=summary, description=summary, usage=usage)
    check.add_argument("--command", metavar="TEXT", help="one to try (the version command)")
    check.add_argument("--failing-command", metavar="TEXT", help="one that should fail")

    for action in (run, check):
        action.add_argument(
            "--timeout", dest="task_timeout", metavar="SECONDS", type=_seconds, help="for a command"
        )
        group = action.add_argument_group("describing a tool")
        for option, (flag, settings) in _DESCRIPTION.items():
            group.add_argument(flag, dest=option, **settings)
        group.add_argument(
            "--stream-flush",
            metavar="SECONDS",
            type=_seconds,
            help="the silence that ends a reply, when nothing better shows its end",
        )

    program = argparse.Namespace(argv=list(argv[split + 1 :]))
    arguments, unknown = parser.parse_known_args(argv[:split], program)
    if problem := _mismatch(arguments, unknown):
        (run if arguments.action == "run" else check).error(problem)
    return arguments


def described_program(arguments: argparse.Namespace) -> Program:
    try:
        return Program(arguments.argv, **_given(arguments, list(_DESCRIPTION)))
    except ValueError as error:
        names = "|".join(name for name in _DESCRIPTION if "_" in name)
        raise UsageError(re.sub(names, lambda name: _DESCRIPTION[name[0]][0], str(error))) from None


def pool_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return _given(arguments, _POOL_OPTIONS)


def _given(arguments: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def _mismatch(arguments: argparse.Namespace, unknown: list[str]) -> str | None:
    tool = getattr(arguments, "tool", None)
    if unknown and (tool or arguments.argv):
        advice = (
            "" if unknown[0].startswith("-") else ": there is one FILE, and one value to a flag"
        )
        return f"unrecognized arguments: {' '.join(unknown)}{advice}"
    for flag, owner in (("tag", "exiftool"), ("repo", "git")):
        if getattr(arguments, flag, None) and tool != owner:
            return f"--{flag} is for --tool {owner}"
    if tool:
        if arguments.argv or _given(arguments, list(_DESCRIPTION)):
            return "give either --tool or a description of a tool, not both"
    elif not arguments.argv:
        return f"give {'--tool, or ' if arguments.action == 'run' else ''}a program after --"
    elif arguments.version_command is None:
        return "give --version-command: a quick command that the program passes"
    elif arguments.pass_pattern is None and arguments.stderr_end_pattern is None:
        return "give --pass: the line that ends each of the program's replies"
    return None


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number of seconds above 0, not {text!r}")
