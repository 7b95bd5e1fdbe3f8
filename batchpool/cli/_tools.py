"""For each tool: what a line of input asks of it, and what of its answer goes into the output."""

from __future__ import annotations

import argparse
import base64
import os
import shlex
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from batchpool import BatchPool, Reply
from batchpool.cli._arguments import UsageError, described_program, pool_options
from batchpool.tools.exiftool import ExifTool, Metadata
from batchpool.tools.git import GitObject, GitObjects
from batchpool.tools.graphicsmagick import GraphicsMagick
from batchpool.tools.powershell import PowerShell
from batchpool.tools.shell import ScriptResult, Shell

Fields = dict[str, Any]


class Tool(NamedTuple):
    pool: BatchPool
    submit: Callable[[str], Future[Any]]
    fields: Callable[[Any], Fields]


def chosen_tool(arguments: argparse.Namespace) -> Tool:
    options = pool_options(arguments)
    if arguments.tool == "exiftool":
        exif = ExifTool(**options)
        try:
            list(exif.read_many([], arguments.tag))
        except ValueError as error:
            raise UsageError(f"{error}; repeat --tag for each") from None
        return Tool(exif.pool, lambda path: exif.submit_read(_raw(path), arguments.tag), _metadata)
    if arguments.tool == "gm":
        gm = GraphicsMagick(**options)
        return Tool(gm.pool, lambda line: gm.submit_execute(*_words(line), check=False), _reply)
    if arguments.tool == "git":
        git = GitObjects(arguments.repo or ".", **options)
        return Tool(git.pool, git.submit_read, _object)
    if arguments.tool == "bash":
        bash = Shell(**options)
        return Tool(bash.pool, lambda script: bash.submit(_raw(script), check=False), _script)
    if arguments.tool == "pwsh":
        pwsh = PowerShell(**options)
        return Tool(pwsh.pool, lambda script: pwsh.submit(script, check=False), _script)
    pool = BatchPool(described_program(arguments), **options)
    return Tool(pool, lambda command: pool.submit(command, check=False), _reply)


def _raw(line: str) -> str:
    """The line's own bytes as a name, even where the system's encoding is not UTF-8."""
    return os.fsdecode(line.encode(errors="surrogateescape"))


def _words(line: str) -> list[str]:
    words = shlex.split(_raw(line))
    return words[1:] if words[:1] == ["gm"] else words


def _metadata(tags: Metadata) -> Fields:
    return {"ok": True, "tags": tags, "warnings": tags.warnings}


def _object(found: GitObject) -> Fields:
    return {"ok": True, "oid": found.oid, "type": found.type, **_exactly("data", found.data)}


def _reply(reply: Reply) -> Fields:
    return {"ok": reply.passed, **_streams(reply)}


def _script(result: ScriptResult) -> Fields:
    return {"ok": not result.status, "status": result.status, **_streams(result)}


def _streams(output: Reply | ScriptResult) -> Fields:
    return {**_exactly("stdout", output.stdout_bytes), "stderr": output.stderr}


def _exactly(name: str, data: bytes) -> Fields:
    """JSON holds only text, so other data goes under another name."""
    try:
        return {name: data.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": base64.b64encode(data).decode()}
