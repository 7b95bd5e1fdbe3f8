"""What the sources for real brokers share."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Iterator
from typing import Any, NoReturn

from batchpool.stream import Job, JobSource, Report

_ERROR_CHARACTERS = 4000


class BatchingSource(JobSource):
    """A source that says everything through its own `report`."""

    lease: float

    def complete(self, job: Job, result: Any) -> None:
        """Record that the job is done."""
        self._report_or_raise(Report("complete", job, result))

    def fail(self, job: Job, error: BaseException) -> None:
        """Record that an attempt at the job failed."""
        self._report_or_raise(Report("fail", job, error))

    def release(self, job: Job) -> None:
        """Offer the job to any consumer, with its attempts as they were."""
        self._report_or_raise(Report("release", job))

    def extend(self, job: Job) -> None:
        """Keep the job for `lease` seconds from now."""
        self._report_or_raise(Report("extend", job))

    def _report_or_raise(self, report: Report) -> None:
        if (error := self.report([report])[0]) is not None:
            raise error


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Make a failed import say what to install."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{error}: pip install 'batchpool[{extra}]'") from error


def check_name(option: str, value: object) -> str:
    """Accept a string that is not blank. The message never quotes it, as it may be a secret."""
    if not isinstance(value, str):
        raise TypeError(f"{option} must be a string, not {type(value).__name__}")
    if not value.strip():
        raise ValueError(f"{option} must not be blank")
    return value


def milliseconds(seconds: float) -> int:
    """Round up, so that a short time does not become none."""
    return math.ceil(seconds * 1000)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


_decode = json.JSONDecoder(parse_constant=_refuse_constant).decode
_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


def from_json(what: str, text: str | bytes) -> Any:
    """Decode strict JSON, or raise a `ValueError` that names `what` it was."""
    try:
        return _decode(text if isinstance(text, str) else text.decode())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"invalid JSON in {what}: {error}") from None


def to_json(what: str, value: object) -> str:
    """Encode as JSON that any language can read, or raise an error that names `what` it was."""
    try:
        return _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{what} cannot be written as JSON: {error}") from None


def storable(message: str) -> str:
    """Shorten a message, and escape what UTF-8 cannot hold."""
    return message[:_ERROR_CHARACTERS].encode(errors="backslashreplace").decode()
