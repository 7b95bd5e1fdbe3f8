"""Read objects from a git repository, through `git cat-file --batch`."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable
from typing import Literal, NamedTuple, TypeAlias, overload

from typing_extensions import Unpack

from batchpool import (
    BatchPool,
    CommandFailedError,
    Frame,
    MapOptions,
    PoolOptions,
    Program,
    Reply,
    TaskFuture,
    TaskOptions,
)
from batchpool.tools._client import Client, commands_for
from batchpool.tools._files import Path, absolute

__all__ = ["GitObject", "GitObjects", "ObjectNotFoundError"]

Name: TypeAlias = str | bytes

_PIPELINE_DEPTH = 64
_NO_NAME = b"\0"  # There is no version command, but a working git calls this missing.
_VERDICTS = (b" missing\n", b" ambiguous\n")
# Git sets these for its hooks, and they would beat the repository that was asked for.
_REPOSITORY_VARIABLES = {
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
}


class GitObject(NamedTuple):
    """One object.

    Attributes:
        oid: Its full id, in hex.
        type: `"blob"`, `"tree"`, `"commit"` or `"tag"`.
        data: Its exact content.
    """

    oid: str
    type: str
    data: bytes


class ObjectNotFoundError(CommandFailedError, LookupError):
    """The name stands for no object in the repository, or for more than one."""

    def __str__(self) -> str:
        return str(self.args[0])


class GitObjects(Client):
    """The objects of the repository at `repo`. It takes the options of `BatchPool`.

    A name is anything that `git rev-parse` takes for one object, such as an id or `"HEAD:a.txt"`.
    It needs git 2.38 or later.
    """

    def __init__(
        self, repo: Path, *, executable: Path = "git", **options: Unpack[PoolOptions]
    ) -> None:
        directory = absolute(repo)
        program = Program(
            [executable, "-C", directory, "cat-file", "--batch", "-z"],
            env=lambda slot: _environment(directory),
            version_command=_NO_NAME,
            framing=_frame,
            line_ending="",
            multiline=True,
            stderr="log",
            pipeline_depth=_PIPELINE_DEPTH,
            install_hint="install git 2.38 or later, with `apt install git`, `brew install git`, "
            "or from https://git-scm.com",
        )
        super().__init__(BatchPool(program, **options))

    def read(self, name: Name, **options: Unpack[TaskOptions]) -> GitObject:
        """Return the object, or raise `ObjectNotFoundError`."""
        options["check"] = False
        return self.pool.run(_request(name), parser=_object, **options)

    def submit_read(self, name: Name, **options: Unpack[TaskOptions]) -> TaskFuture[GitObject]:
        """Like `read`, but return a future at once."""
        options["check"] = False
        return self.pool.submit(_request(name), parser=_object, **options)

    @overload
    def read_many(
        self,
        names: Iterable[Name],
        *,
        return_exceptions: Literal[False] = False,
        **options: Unpack[MapOptions],
    ) -> Generator[GitObject, None, None]: ...
    @overload
    def read_many(
        self, names: Iterable[Name], *, return_exceptions: bool, **options: Unpack[MapOptions]
    ) -> Generator[GitObject | Exception, None, None]: ...
    def read_many(
        self,
        names: Iterable[Name],
        *,
        return_exceptions: bool = False,
        **options: Unpack[MapOptions],
    ) -> Generator[GitObject | Exception, None, None]:
        """Yield each object, as `BatchPool.map` does. A bad name fails only itself."""
        options["check"] = False
        requests = commands_for(names, _request)
        return self.pool.map(
            requests, parser=_object, return_exceptions=return_exceptions, **options
        )


def _environment(directory: str) -> dict[str, str]:
    """Ours, without what points elsewhere. A hook that reads its own repository needs it all."""
    own = os.environ.get("GIT_DIR")
    if own and os.path.realpath(own) == os.path.realpath(directory):
        return {**os.environ, "GIT_DIR": directory}
    return {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}


def _request(name: Name) -> bytes:
    if not isinstance(name, (str, bytes)):
        raise TypeError(f"an object's name must be str or bytes, not {type(name).__name__}")
    data = name.encode(errors="surrogateescape") if isinstance(name, str) else name
    if not data or 0 in data:
        raise ValueError(f"an object's name cannot be empty or hold a NUL character: {name!r}")
    if data[0] == 58 and not data.startswith(b":/"):  # A colon.
        raise ValueError(
            f"{name!r} names a file in the index, of which a worker keeps a stale copy: "
            "give the id that `git ls-files --stage` shows"
        )
    return data + b"\0"


def _frame(stdout: bytearray, request: bytes) -> Frame | None:
    if 10 in request:  # A failure echoes the name, so a line of it could pass for a header.
        for verdict in _VERDICTS:
            echo = request[:-1] + verdict
            if echo.startswith(stdout[: len(echo)]):
                return Frame(len(echo), passed=False) if len(stdout) >= len(echo) else None
    start = stdout.find(10) + 1
    if not start:
        return None
    if not 48 <= stdout[start - 2] <= 57:  # Only a header ends with a digit.
        return Frame(start, passed=request == _NO_NAME)
    oid, kind, size = stdout[:start].decode().split()
    end = start + int(size)
    return Frame(end + 1, start, end, True, {"oid": oid, "type": kind})


def _object(reply: Reply) -> GitObject:
    if reply.passed:
        return GitObject(reply.groups["oid"], reply.groups["type"], reply.stdout_bytes)
    name = os.fsdecode(reply.command)[:-1]
    ambiguous = reply.stdout_bytes.endswith(_VERDICTS[1])
    raise ObjectNotFoundError(
        f"{name!r} is ambiguous" if ambiguous else f"the repository has no object {name!r}", reply
    )
