"""What a job stream needs from a broker."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from batchpool.errors import BatchPoolError
from batchpool.stream._job import Job


class JobLostError(BatchPoolError):
    """Raised by a source for a job that is no longer ours: it is gone, or someone else has it."""


class Report(NamedTuple):
    """One thing to tell a source about a job.

    Attributes:
        action: The name of the `JobSource` method that would say it.
        job: The job, as the source delivered it.
        value: The result for `"complete"`, the error for `"fail"`, and otherwise `None`.
    """

    action: Literal["complete", "fail", "release", "extend"]
    job: Job
    value: Any = None


class ClosableJobs(Protocol):
    """What `JobSource.open` returns."""

    def __iter__(self) -> Iterator[Job]: ...

    def close(self) -> object: ...


class JobReader(ABC):
    """What `JobSource.open` may return if its broker can be asked for a number of jobs.

    The stream then asks for as many jobs as it has room for, where it would otherwise iterate.
    """

    @abstractmethod
    def read(self, limit: int) -> Sequence[Job] | None:
        """Wait for up to `limit` jobs. Return `None` if the stream has ended.

        An empty list says that the connection is alive and has nothing yet.
        """

    @abstractmethod
    def close(self) -> None:
        """End the stream, and any `read` that is waiting. Called from another thread."""

    def __iter__(self) -> Iterator[Job]:
        while (jobs := self.read(1)) is not None:
            yield from jobs


class JobSource(ABC):
    """A broker of jobs. Subclasses define `open`, `poll`, `complete` and `fail`.

    Methods are called from several threads at once, and may block.

    Attributes:
        lease: For how many seconds `extend` keeps a job, or `None` if leases cannot be extended.
        batch_size: The most reports that one call of `report` is given. The larger it is, the
            fewer calls run side by side.
        poll_after_push: For a broker that pushes a job only if we have room at that moment: a
            poll follows each pushed job within this many seconds, to fetch those it held back.
    """

    lease: float | None = None
    batch_size: int = 1
    poll_after_push: float | None = None

    @abstractmethod
    def open(self) -> ClosableJobs:
        """Connect, and return an iterable of jobs whose `close()` any thread may call.

        A generator will not do, since it cannot be closed while it waits.
        """

    @abstractmethod
    def poll(self, limit: int) -> Iterable[Job]:
        """Return up to `limit` waiting jobs, without waiting for more."""

    @abstractmethod
    def complete(self, job: Job, result: Any) -> None:
        """Record that the job is done. An error that is not transient fails the job."""

    @abstractmethod
    def fail(self, job: Job, error: BaseException) -> None:
        """Record that an attempt at the job failed."""

    def release(self, job: Job) -> None:  # noqa: B027
        """Hand back a job that did not run, at no cost to its attempts.

        By default nothing is sent, and the broker is left to offer the job again, as it must
        after a consumer's crash.
        """

    def extend(self, job: Job) -> None:
        """Keep the job for `lease` seconds from now, or raise `JobLostError`."""
        raise NotImplementedError(f"{type(self).__name__} sets lease, so it must define extend()")

    def report(self, reports: Sequence[Report]) -> Sequence[Exception | None]:
        """Send the reports, and return for each its error or `None`. Raising fails them all.

        Override this, and raise `batch_size`, if the broker takes many in one request.
        """
        return [self._report_one(report) for report in reports]

    def is_transient(self, error: BaseException) -> bool:
        """Whether a report that raised `error` is worth repeating. By default, any `OSError`."""
        return isinstance(error, OSError)

    def close(self) -> None:  # noqa: B027
        """Let go of connections. The stream calls this once it has reported its last job.

        It is called again whenever a call that was abandoned returns after that.
        """

    def _report_one(self, report: Report) -> Exception | None:
        action, job, value = report
        arguments = (job, value) if action in ("complete", "fail") else (job,)
        try:
            getattr(self, action)(*arguments)
        except Exception as error:
            return error
        return None
