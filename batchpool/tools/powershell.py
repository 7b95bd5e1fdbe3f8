"""Run scripts in warm PowerShell processes."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from typing_extensions import Unpack

from batchpool import BatchPool, PoolOptions, Program
from batchpool.tools import _scripts
from batchpool.tools._files import Path
from batchpool.tools._scripts import ScriptClient, ScriptError, ScriptResult

__all__ = ["PowerShell", "ScriptError", "ScriptResult"]

Value: TypeAlias = "Path | bytes | float | Sequence[Value] | Mapping[str, Value] | None"

_WORKER_SCRIPT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_powershell_worker.ps1")
_OPTIONS = ["-NoLogo", "-NoProfile", "-NonInteractive", "-ExecutionPolicy", "Bypass"]
_ENVIRONMENT = {
    "POWERSHELL_TELEMETRY_OPTOUT": "1",
    "POWERSHELL_UPDATECHECK": "Off",
    "NO_COLOR": "1",
    "TERM": "dumb",
}
_QUOTES = re.compile("['\u2018-\u201b]")  # Typographic ones end a string too.


class PowerShell(ScriptClient[Value]):
    """A pool of PowerShell 7 processes. It takes the options of `BatchPool`.

    A script gets its arguments in `$args` or by `param(...)`: text, numbers, bytes, `None`, lists
    and dicts. It starts in the caller's current directory, with an empty stdin. An error stops it,
    with status 1. Otherwise its status is that of `exit`, or of the last program that it ran.
    """

    def __init__(self, *, executable: Path = "pwsh", **options: Unpack[PoolOptions]) -> None:
        program = Program(
            [executable, *_OPTIONS, "-File", _WORKER_SCRIPT],
            env=lambda slot: {**os.environ, **_ENVIRONMENT},
            version_command=_request("", "$PSVersionTable.PSVersion.ToString()", []),
            command_template="{{id}} {{command}}",
            pass_pattern=_scripts.PASS_PATTERN,
            fail_pattern=_scripts.FAIL_PATTERN,
            stderr_end_pattern=_scripts.STDERR_END_PATTERN,
            install_hint="install PowerShell 7.4 or later, as at https://aka.ms/powershell",
        )
        super().__init__(BatchPool(program, **options))

    def _command(self, script: str, args: Sequence[Value]) -> bytes:
        return _request(os.getcwd(), script, args)


def _request(directory: str, script: str, args: Sequence[Value]) -> bytes:
    try:
        fields = [field.encode() for field in (directory, script, _literal(list(args)))]
    except UnicodeEncodeError:
        raise ValueError("PowerShell takes only Unicode text: pass other data as bytes") from None
    return b" ".join(map(base64.b64encode, fields))


def _literal(value: object) -> str:
    """Not JSON, which PowerShell would search for text that looks like a date."""
    if isinstance(value, (str, os.PathLike)):
        return "'" + _QUOTES.sub(r"\g<0>\g<0>", os.fsdecode(value)) + "'"
    if value is None or isinstance(value, bool):
        return {None: "$null", True: "$true", False: "$false"}[value]
    if isinstance(value, int):
        return f"({value:d})" if abs(value) < 2**63 else f"([bigint] '{value:d}')"
    if isinstance(value, float):
        return f"([double] '{json.dumps(value)}')"  # .NET spells NaN and Infinity as JSON does.
    if isinstance(value, bytes):
        return f"([Convert]::FromBase64String('{base64.b64encode(value).decode()}'))"
    if isinstance(value, (list, tuple)):
        return "@(" + "; ".join(f", {_literal(item)}" for item in value) + ")"
    if isinstance(value, Mapping):
        return "@{" + "; ".join(f"{_literal(k)} = {_literal(v)}" for k, v in value.items()) + "}"
    raise TypeError(f"PowerShell cannot be given a {type(value).__name__}")
