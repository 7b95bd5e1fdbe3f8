"""The client: each of GraphicsMagick's jobs in a blocking, a future and a bulk form."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Literal, TypeAlias, overload

from typing_extensions import Unpack

from batchpool import MapOptions, PoolOptions, Reply, TaskFuture, TaskOptions
from batchpool.tools._client import Argument, each, pair
from batchpool.tools._file_client import FileClient, Plan
from batchpool.tools._files import Path, Source
from batchpool.tools.graphicsmagick._images import (
    Conversion,
    ConvertResult,
    ImageInfo,
    Size,
    plan_identify,
)
from batchpool.tools.graphicsmagick._protocol import command_line, gm_program

Pairs: TypeAlias = Iterable[tuple[Source, Path]]


class GraphicsMagick(FileClient):
    """A pool of `gm batch` processes. It takes the options of `BatchPool`.

    A source is a path, the bytes of an image, or a binary file object. A destination's extension
    sets its format, and it is replaced whole or not at all. A path that cannot be opened gives the
    usual `OSError`; what gm cannot do gives a `GraphicsMagickError`.
    """

    def __init__(self, *, executable: Path = "gm", **options: Unpack[PoolOptions]) -> None:
        self._started_in: set[str] = set()
        super().__init__(gm_program(executable, partial(_note_cwd, self._started_in)), options)

    def identify(self, source: Source, **options: Unpack[TaskOptions]) -> ImageInfo:
        """Return an image's format and size, without decoding its pixels."""
        return self._run(partial(plan_identify, source), options)

    def submit_identify(
        self, source: Source, **options: Unpack[TaskOptions]
    ) -> TaskFuture[ImageInfo]:
        """Like `identify`, but return a future at once."""
        return self._submit(partial(plan_identify, source), options)

    @overload
    def identify_many(
        self,
        sources: Iterable[Source],
        *,
        return_exceptions: Literal[False] = False,
        **options: Unpack[MapOptions],
    ) -> Generator[ImageInfo, None, None]: ...
    @overload
    def identify_many(
        self, sources: Iterable[Source], *, return_exceptions: bool, **options: Unpack[MapOptions]
    ) -> Generator[ImageInfo | Exception, None, None]: ...
    def identify_many(
        self,
        sources: Iterable[Source],
        *,
        return_exceptions: bool = False,
        **options: Unpack[MapOptions],
    ) -> Generator[ImageInfo | Exception, None, None]:
        """Identify each image, as `BatchPool.map` does. A bad one fails only itself."""
        planners = (partial(plan_identify, source) for source in each(sources))
        return self._map(planners, return_exceptions, options)

    def convert(
        self,
        source: Source,
        destination: Path,
        args: Iterable[Argument] = (),
        *,
        frame: int | None = None,
        **options: Unpack[TaskOptions],
    ) -> ConvertResult:
        """Apply `args`, such as `["-resize", "50%"]`, to an image or to one of its frames."""
        return self._run(partial(self._conversion(args, frame).plan, source, destination), options)

    def submit_convert(
        self,
        source: Source,
        destination: Path,
        args: Iterable[Argument] = (),
        *,
        frame: int | None = None,
        **options: Unpack[TaskOptions],
    ) -> TaskFuture[ConvertResult]:
        """Like `convert`, but return a future at once."""
        conversion = self._conversion(args, frame)
        return self._submit(partial(conversion.plan, source, destination), options)

    @overload
    def convert_many(
        self,
        pairs: Pairs,
        args: Iterable[Argument] = (),
        *,
        frame: int | None = None,
        return_exceptions: Literal[False] = False,
        **options: Unpack[MapOptions],
    ) -> Generator[ConvertResult, None, None]: ...
    @overload
    def convert_many(
        self,
        pairs: Pairs,
        args: Iterable[Argument] = (),
        *,
        frame: int | None = None,
        return_exceptions: bool,
        **options: Unpack[MapOptions],
    ) -> Generator[ConvertResult | Exception, None, None]: ...
    def convert_many(
        self,
        pairs: Pairs,
        args: Iterable[Argument] = (),
        *,
        frame: int | None = None,
        return_exceptions: bool = False,
        **options: Unpack[MapOptions],
    ) -> Generator[ConvertResult | Exception, None, None]:
        """Convert each `(source, destination)`, as `BatchPool.map` does."""
        return self._convert_each(self._conversion(args, frame), pairs, return_exceptions, options)

    def thumbnail(
        self, source: Source, destination: Path, size: Size, **options: Unpack[TaskOptions]
    ) -> ConvertResult:
        """Write the first frame upright, shrunk to fit `size`, with only its colour profile."""
        return self._run(partial(Conversion.thumbnail(size).plan, source, destination), options)

    def submit_thumbnail(
        self, source: Source, destination: Path, size: Size, **options: Unpack[TaskOptions]
    ) -> TaskFuture[ConvertResult]:
        """Like `thumbnail`, but return a future at once."""
        return self._submit(partial(Conversion.thumbnail(size).plan, source, destination), options)

    @overload
    def thumbnail_many(
        self,
        pairs: Pairs,
        size: Size,
        *,
        return_exceptions: Literal[False] = False,
        **options: Unpack[MapOptions],
    ) -> Generator[ConvertResult, None, None]: ...
    @overload
    def thumbnail_many(
        self, pairs: Pairs, size: Size, *, return_exceptions: bool, **options: Unpack[MapOptions]
    ) -> Generator[ConvertResult | Exception, None, None]: ...
    def thumbnail_many(
        self,
        pairs: Pairs,
        size: Size,
        *,
        return_exceptions: bool = False,
        **options: Unpack[MapOptions],
    ) -> Generator[ConvertResult | Exception, None, None]:
        """Make a thumbnail for each `(source, destination)`, as `BatchPool.map` does."""
        return self._convert_each(Conversion.thumbnail(size), pairs, return_exceptions, options)

    def execute(self, *args: Argument, **options: Unpack[TaskOptions]) -> Reply:
        """Run any command, such as `montage`. Gm reads its own meanings into these file names."""
        self._follow_cwd()
        return self.pool.run(command_line(args), **options)

    def submit_execute(self, *args: Argument, **options: Unpack[TaskOptions]) -> TaskFuture[Reply]:
        """Like `execute`, but return a future at once."""
        self._follow_cwd()
        return self.pool.submit(command_line(args), **options)

    def _conversion(self, args: Iterable[Argument], frame: int | None) -> Conversion:
        self._follow_cwd()  # An argument may name a font or a profile.
        return Conversion(args, frame)

    def _convert_each(
        self, conversion: Conversion, pairs: Pairs, return_exceptions: bool, options: MapOptions
    ) -> Generator[ConvertResult | Exception, None, None]:
        def plan(item: tuple[Source, Path], resources: ExitStack) -> Plan[ConvertResult]:
            return conversion.plan(*pair(item, "(source, destination)"), resources)

        planners = (partial(plan, item) for item in each(pairs))
        return self._map(planners, return_exceptions, options)

    def _follow_cwd(self) -> None:
        """Gm cannot change directory, so workers that started in another are replaced."""
        if elsewhere := self._started_in - {os.getcwd()}:
            self.pool.recycle()
            self._started_in -= elsewhere


def _note_cwd(directories: set[str], slot: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        directories.add(os.getcwd())
