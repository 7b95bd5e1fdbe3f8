"""The client."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from typing_extensions import Unpack

from batchpool import PoolOptions, TaskFuture, TaskOptions
from batchpool.tools._client import Argument
from batchpool.tools._file_client import FileClient
from batchpool.tools._files import Path, Source
from batchpool.tools.exiftool._arguments import Arguments
from batchpool.tools.exiftool._protocol import exiftool_program
from batchpool.tools.exiftool._reading import Metadata, Query


class ExifTool(FileClient):
    """A pool of ExifTool processes. It takes the options of `BatchPool`."""

    def __init__(
        self,
        *,
        executable: Path = "exiftool",
        common_args: Iterable[Argument] = (),
        config: Path | None = None,
        **options: Unpack[PoolOptions],
    ) -> None:
        self._arguments = Arguments(common_args)
        super().__init__(exiftool_program(executable, config), options)

    def read(
        self,
        source: Source,
        tags: Iterable[str] | None = None,
        *,
        numeric: bool = True,
        groups: bool = True,
        args: Iterable[Argument] = (),
        **options: Unpack[TaskOptions],
    ) -> Metadata:
        """Return the tags of a path, of bytes or of a binary file object."""
        query = Query(self._arguments, tags, numeric, groups, args)
        return self._run(partial(query.plan, source), options)

    def submit_read(
        self,
        source: Source,
        tags: Iterable[str] | None = None,
        *,
        numeric: bool = True,
        groups: bool = True,
        args: Iterable[Argument] = (),
        **options: Unpack[TaskOptions],
    ) -> TaskFuture[Metadata]:
        """Like `read`, but return a future at once."""
        query = Query(self._arguments, tags, numeric, groups, args)
        return self._submit(partial(query.plan, source), options)
