"""The client: each of ExifTool's jobs in a blocking, a future and a bulk form."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal, overload

from typing_extensions import Unpack

from batchpool import MapOptions, PoolOptions, Reply, TaskFuture, TaskOptions
from batchpool.tools._client import Argument, each, pair
from batchpool.tools._file_client import FileClient, Plan, Planner
from batchpool.tools._files import Path, Source
from batchpool.tools.exiftool._arguments import Arguments, may_name_relative_paths
from batchpool.tools.exiftool._batches import read_in_batches
from batchpool.tools.exiftool._protocol import PLAIN_JSON, enter_current_directory, exiftool_program
from batchpool.tools.exiftool._reading import Metadata, Query, ReadOptions, plan_extract
from batchpool.tools.exiftool._values import Kind, Tags
from batchpool.tools.exiftool._writing import Edit, Method, WriteOptions, WriteResult


class _ReadOne(ReadOptions, TaskOptions): ...


class _ReadMany(ReadOptions, MapOptions): ...


class _WriteOne(WriteOptions, TaskOptions): ...


class _WriteMany(WriteOptions, MapOptions): ...


class ExifTool(FileClient):
    """A pool of ExifTool processes. It takes the options of `BatchPool`.

    A source is a path, the bytes of a file, or a binary file object. A path that cannot be opened
    gives the usual `OSError`; what ExifTool cannot do gives an `ExifToolError`.

    Args:
        executable: The program's name or path.
        common_args: Options for every command, such as `["-api", "LargeFileSupport=1"]`.
        config: A file of user-defined tags, in place of `~/.ExifTool_config`.
    """

    def __init__(
        self,
        *,
        executable: Path = "exiftool",
        common_args: Iterable[Argument] = (),
        config: Path | None = None,
        **options: Unpack[PoolOptions],
    ) -> None:
        self._arguments = Arguments(common_args)
        self._familiar: set[Kind] = set()
        super().__init__(exiftool_program(executable, config), options)

    def read(
        self, source: Source, tags: Iterable[str] | None = None, **options: Unpack[_ReadOne]
    ) -> Metadata:
        """Return all of a file's tags, or those named. See `ReadOptions` and `TaskOptions`."""
        query = Query(self._arguments, tags, rest := dict(options))
        return self._run(partial(query.plan, source), rest)

    def submit_read(
        self, source: Source, tags: Iterable[str] | None = None, **options: Unpack[_ReadOne]
    ) -> TaskFuture[Metadata]:
        """Like `read`, but return a future at once."""
        query = Query(self._arguments, tags, rest := dict(options))
        return self._submit(partial(query.plan, source), rest)

    @overload
    def read_many(
        self,
        sources: Iterable[Source],
        tags: Iterable[str] | None = None,
        *,
        return_exceptions: Literal[False] = False,
        **options: Unpack[_ReadMany],
    ) -> Generator[Metadata, None, None]: ...
    @overload
    def read_many(
        self,
        sources: Iterable[Source],
        tags: Iterable[str] | None = None,
        *,
        return_exceptions: bool,
        **options: Unpack[_ReadMany],
    ) -> Generator[Metadata | Exception, None, None]: ...
    def read_many(
        self,
        sources: Iterable[Source],
        tags: Iterable[str] | None = None,
        *,
        return_exceptions: bool = False,
        **options: Unpack[_ReadMany],
    ) -> Generator[Metadata | Exception, None, None]:
        """Yield each file's tags, as `BatchPool.map` does. A bad file fails only itself."""
        query = Query(self._arguments, tags, rest := dict(options))
        return self._bulk(partial(read_in_batches, query, each(sources)), return_exceptions, rest)

    def extract(self, source: Source, tag: str, **options: Unpack[TaskOptions]) -> bytes | None:
        """Return the exact bytes of a tag such as `ThumbnailImage`, or `None` if it has none."""
        return self._run(partial(plan_extract, self._arguments, tag, source), options)

    def submit_extract(
        self, source: Source, tag: str, **options: Unpack[TaskOptions]
    ) -> TaskFuture[bytes | None]:
        """Like `extract`, but return a future at once."""
        return self._submit(partial(plan_extract, self._arguments, tag, source), options)

    @overload
    def extract_many(
        self,
        sources: Iterable[Source],
        tag: str,
        *,
        return_exceptions: Literal[False] = False,
        **options: Unpack[MapOptions],
    ) -> Generator[bytes | None, None, None]: ...
    @overload
    def extract_many(
        self,
        sources: Iterable[Source],
        tag: str,
        *,
        return_exceptions: bool,
        **options: Unpack[MapOptions],
    ) -> Generator[bytes | Exception | None, None, None]: ...
    def extract_many(
        self,
        sources: Iterable[Source],
        tag: str,
        *,
        return_exceptions: bool = False,
        **options: Unpack[MapOptions],
    ) -> Generator[bytes | Exception | None, None, None]:
        """Yield one tag's bytes from each file, as `BatchPool.map` does."""
        planners = (partial(plan_extract, self._arguments, tag, one) for one in each(sources))
        return self._map(planners, return_exceptions, options)

    def write(
        self, path: Path, tags: Tags | None = None, **options: Unpack[_WriteOne]
    ) -> WriteResult:
        """Set tags, all of them or none. A value of `None` deletes its tag. See `WriteOptions`."""
        method = Method(self._arguments, self._familiar, rest := dict(options))
        return self._run(self._editor(method, (path, tags or {}), rest), rest)

    def submit_write(
        self, path: Path, tags: Tags | None = None, **options: Unpack[_WriteOne]
    ) -> TaskFuture[WriteResult]:
        """Like `write`, but return a future, once any earlier write to the file has ended."""
        method = Method(self._arguments, self._familiar, rest := dict(options))
        return self._submit(self._editor(method, (path, tags or {}), rest), rest)

    @overload
    def write_many(
        self,
        edits: Iterable[tuple[Path, Tags]],
        *,
        return_exceptions: Literal[False] = False,
        **options: Unpack[_WriteMany],
    ) -> Generator[WriteResult, None, None]: ...
    @overload
    def write_many(
        self,
        edits: Iterable[tuple[Path, Tags]],
        *,
        return_exceptions: bool,
        **options: Unpack[_WriteMany],
    ) -> Generator[WriteResult | Exception, None, None]: ...
    def write_many(
        self,
        edits: Iterable[tuple[Path, Tags]],
        *,
        return_exceptions: bool = False,
        **options: Unpack[_WriteMany],
    ) -> Generator[WriteResult | Exception, None, None]:
        """Write each `(path, tags)`, as `BatchPool.map` does: only as the results are taken."""
        method = Method(self._arguments, self._familiar, rest := dict(options))
        planners = (self._editor(method, edit, rest) for edit in each(edits))
        return self._map(planners, return_exceptions, rest)

    def execute(self, *args: Argument, **options: Unpack[TaskOptions]) -> Reply:
        """Run any command line. `reply.groups["status"]` is ExifTool's exit status for it."""
        return self.pool.run(self._command_line(args), **options)

    def submit_execute(self, *args: Argument, **options: Unpack[TaskOptions]) -> TaskFuture[Reply]:
        """Like `execute`, but return a future at once."""
        return self.pool.submit(self._command_line(args), **options)

    def _command_line(self, args: Iterable[Argument]) -> bytes:
        if not args:
            raise ValueError("execute needs at least one argument")
        lines = self._arguments.common + self._arguments.lines(args)
        # Changing directory takes ExifTool a millisecond.
        opening = [enter_current_directory()] if may_name_relative_paths(lines) else []
        return b"\n".join([*opening, *PLAIN_JSON, *lines])

    def _editor(
        self, method: Method, edit: tuple[Path, Tags], options: dict[str, Any]
    ) -> Planner[WriteResult]:
        rerun = partial(self._follow_up, options)
        queue_timeout = options.get("queue_timeout", self._queue_timeout)

        def plan(resources: ExitStack) -> Plan[WriteResult]:
            return Edit(method, *pair(edit, "(path, tags)")).plan(rerun, queue_timeout, resources)

        return plan
