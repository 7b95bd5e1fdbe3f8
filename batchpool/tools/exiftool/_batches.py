"""Reading many files, several to a command.

Each command costs ExifTool and the pool a little, and leaves the worker waiting for the next, so
quick files are read in batches. If anything goes wrong with a batch, its files are read one by one.
"""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

from batchpool import ProtocolError, Reply
from batchpool.tools._file_client import Plan
from batchpool.tools._files import Source
from batchpool.tools._mapper import Mapper
from batchpool.tools.exiftool._protocol import ExifToolError, messages
from batchpool.tools.exiftool._reading import Input, Metadata, Query, parse_json

# A longer batch would save little more, and would keep other callers and the last results waiting.
_BATCH_SECONDS = 0.05
_LARGEST_BATCH = 16


def read_in_batches(
    query: Query, sources: Iterable[Source], mapper: Mapper
) -> Generator[Metadata | Exception, None, None]:
    pace = _Pace()
    batches = (_Batch(query, group, pace) for group in _groups(sources, pace))
    with closing(mapper(batches)) as outcomes:
        for batch, outcome in outcomes:
            if isinstance(outcome, list):
                yield from outcome
            elif len(batch.sources) == 1:
                yield outcome
            else:
                singly = mapper([partial(query.plan, source) for source in batch.sources])
                yield from (outcome for _, outcome in singly)


class _Pace:
    """The size of the next batch. It starts at one, so that slow files are spread over workers."""

    size = 1

    def note(self, files: int, seconds: float) -> None:
        fitting = int(files * _BATCH_SECONDS / max(seconds, 1e-6))
        self.size = max(1, min(fitting, _LARGEST_BATCH))


@dataclass
class _Batch:
    query: Query
    sources: list[Source]
    pace: _Pace

    def __call__(self, resources: ExitStack) -> Plan[list[Metadata | Exception]]:
        files = [Input.of(source, resources) for source in self.sources]

        def parse(reply: Reply) -> list[Metadata | Exception]:
            self.pace.note(len(files), reply.duration)
            if len(files) == 1:
                return [self.query.parse(files[0], reply)]
            records = parse_json(reply.stdout_bytes, reply)
            names = [record.get("SourceFile") for record in records]
            if names != [file.name for file in files] or messages(reply):
                raise ProtocolError("the reply cannot be shared out among its files")
            return [self._outcome(*pair, reply) for pair in zip(records, files, strict=True)]

        return self.query.command(files), parse

    def _outcome(
        self, record: dict[str, object], file: Input, reply: Reply
    ) -> Metadata | Exception:
        try:
            return self.query.metadata(record, file, reply, [])
        except ExifToolError as error:
            return error


def _groups(sources: Iterable[Source], pace: _Pace) -> Iterator[list[Source]]:
    """Runs of paths. Anything else goes alone, since a stream cannot be read a second time."""
    paths: list[Source] = []
    try:
        for source in sources:
            is_path = isinstance(source, (str, os.PathLike))
            if is_path:
                paths.append(source)
            if paths and (len(paths) >= pace.size or not is_path):
                yield paths
                paths = []
            if not is_path:
                yield [source]
    except Exception:
        if paths:
            yield paths
        raise
    if paths:
        yield paths
