from __future__ import annotations

import math
import socket
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from batchpool._options import check_seconds
from batchpool.stream import Job, JobLostError, Report
from batchpool.stream._log import describe
from batchpool.stream._source import ClosableJobs
from batchpool.stream.sources._common import (
    BatchingSource,
    check_name,
    from_json,
    milliseconds,
    needs_extra,
    storable,
    to_json,
)
from batchpool.stream.sources.zeebe._settings import (
    BasicAuth,
    OAuth,
    Tls,
    check_names,
    find_endpoint,
    find_tenants,
)

if TYPE_CHECKING:
    from batchpool.stream.sources.zeebe._gateway import Command, PushedJobs

# A job that we had to wait this long for, beyond the network's delay, was not lying in a buffer.
_FRESH_AFTER = 0.05


class BpmnError(Exception):
    """Raised by a handler to throw a business error, which the process model can catch.

    Attributes:
        code: The error code that the model's catch event names.
        message: For people.
        variables: Set in the scope of the catch event.
    """

    def __init__(
        self, code: str, message: str = "", variables: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(code, message, variables)
        self.code = check_name("code", code)
        self.message = message
        self.variables = variables
        _variables_as_json("variables", variables)  # Fail now, where the mistake was made.

    def __str__(self) -> str:
        return f"{self.code}: {self.message}" if self.message else self.code


class ZeebeSource(BatchingSource):
    """The jobs of one type from Camunda 8.

    A job's payload is its variables, and a handler returns the variables to set: a mapping, or
    `None`. What is left out of `address`, `tls`, `credentials` and `tenant_ids` is read from the
    usual `CAMUNDA_*` and `ZEEBE_*` variables. Making a source connects to nothing, and it can be
    used again after `close`.

    Args:
        address: The gateway, as `host:port` or a `grpc://` or `grpcs://` URL.
        job_type: The type in the service task's definition.
        worker: The name that the broker records for us. By default the host's.
        tls: `True`, a `Tls`, or `False` for plaintext. Unless it is chosen somewhere, plaintext
            is used only on loopback and without credentials.
        credentials: `BasicAuth` or `OAuth`.
        tenant_ids: Whose jobs to take, if the cluster has tenants.
        fetch_variables: The variables to put in the payload. By default all.
        lease: Seconds after which the jobs of a silent worker go to others: the job timeout.
        retry_delay: Seconds until a failed job is tried again, if it has retries left.
        timeout: Seconds to wait for the gateway or the token URL to answer.
    """

    batch_size = 32
    poll_after_push = 0.5

    def __init__(
        self,
        address: str | None = None,
        *,
        job_type: str,
        worker: str | None = None,
        tls: bool | Tls | None = None,
        credentials: BasicAuth | OAuth | None = None,
        tenant_ids: Iterable[str] | None = None,
        fetch_variables: Iterable[str] = (),
        lease: float = 60.0,
        retry_delay: float = 1.0,
        timeout: float = 10.0,
    ) -> None:
        with needs_extra("zeebe"):
            from batchpool.stream.sources.zeebe._gateway import Gateway
        self.lease = check_seconds("lease", lease)
        self._retry_delay = check_seconds("retry_delay", retry_delay, zero=True)
        self._wanted = {
            "type": check_name("job_type", job_type),
            "worker": check_name("worker", socket.gethostname() if worker is None else worker),
            "timeout": milliseconds(lease),
            "fetchVariable": check_names("fetch_variables", fetch_variables),
            "tenantIds": find_tenants(tenant_ids),
        }
        self._endpoint = find_endpoint(address, tls, credentials)
        self._gateway = Gateway(self._endpoint, check_seconds("timeout", timeout))
        self._clock_lead = -math.inf  # How far the broker's clock is ahead of ours, at least.

    def __repr__(self) -> str:
        scheme = "grpcs" if self._endpoint.tls else "grpc"
        return f"<ZeebeSource {scheme}://{self._endpoint.target} job_type={self._wanted['type']!r}>"

    def open(self) -> ClosableJobs:
        """Have the gateway push jobs, on a new connection."""
        began = time.monotonic()
        pushed = self._gateway.open_stream(**self._wanted)
        # Flow control makes even a buffered job take a round trip. Opening took at least two.
        return _Stream(self, pushed, fresh_after=_FRESH_AFTER + 2 * (time.monotonic() - began))

    def poll(self, limit: int) -> list[Job]:
        """Activate up to `limit` jobs, without long polling."""
        activated = self._gateway.activate_jobs(
            **self._wanted, maxJobsToActivate=limit, requestTimeout=-1
        )
        return [self._decode(message, is_fresh=True) for message in activated]

    def report(self, reports: Sequence[Report]) -> list[Exception | None]:
        """Send a command for each report, all before waiting for the first answer."""
        errors: dict[int, Exception | None] = {}
        commands: dict[int, Command] = {}
        for index, report in enumerate(reports):
            try:
                commands[index] = self._command_for(report)
            except Exception as problem:
                errors[index] = problem
        errors.update(self._gateway.tell(commands))
        # Given up, a BPMN error that the gateway rejects would have its job run again for ever.
        rejected = {
            index: self._command_for(Report("fail", reports[index].job, error))
            for index, (method, _) in commands.items()
            if method == "ThrowError"
            and (error := errors[index]) is not None
            and not (isinstance(error, JobLostError) or self.is_transient(error))
        }
        if rejected:
            errors.update(self._gateway.tell(rejected))
        return [errors[index] for index in range(len(reports))]

    def is_transient(self, error: BaseException) -> bool:
        """Backpressure and trouble with the network, the gateway or the token URL are."""
        return self._gateway.is_transient(error)

    def close(self) -> None:
        """Disconnect."""
        self._gateway.close()

    def _command_for(self, report: Report) -> Command:
        action, job, value = report
        if action == "complete":
            variables = _variables_as_json("the result", value)
            return "CompleteJob", {"jobKey": job.key, "variables": variables}
        if action == "extend":
            return "UpdateJobTimeout", {"jobKey": job.key, "timeout": milliseconds(self.lease)}
        if action == "release":
            # Zeebe has no command for this, but a failure costs only the retries that we say.
            return "FailJob", {
                "jobKey": job.key,
                "retries": job.metadata["retries"],
                "errorMessage": "handed back by a worker that did not start it",
            }
        if isinstance(value, BpmnError):
            return "ThrowError", {
                "jobKey": job.key,
                "errorCode": value.code,
                "errorMessage": storable(str(value.message)),
                "variables": _variables_as_json("variables", value.variables),
            }
        return "FailJob", {
            "jobKey": job.key,
            "retries": 0 if job.error else max(job.metadata["retries"] - 1, 0),
            "errorMessage": storable(describe(value)),
            "retryBackOff": milliseconds(self._retry_delay),
        }

    def _decode(self, message: Any, *, is_fresh: bool) -> Job:
        variables, headers, error = None, {}, None
        try:
            headers = _object_from_json("the custom headers", message.customHeaders)
            variables = _object_from_json("the variables", message.variables)
        except ValueError as problem:
            error = problem
        return Job(
            message.key,
            variables,
            headers=headers,
            deadline=self._on_our_clock(message.deadline / 1000, is_fresh),
            error=error,
            metadata={
                "retries": message.retries,
                "tenant_id": message.tenantId,
                "bpmn_process_id": message.bpmnProcessId,
                "process_definition_key": message.processDefinitionKey,
                "process_definition_version": message.processDefinitionVersion,
                "process_instance_key": message.processInstanceKey,
                "element_id": message.elementId,
                "element_instance_key": message.elementInstanceKey,
            },
        )

    def _on_our_clock(self, deadline: float, is_fresh: bool) -> float:
        # Taken as it is, a deadline from a broker whose clock is behind would make us drop every
        # job as expired. A fresh job has a whole lease left, which shows how the clocks differ.
        lead = deadline - self.lease - time.time()
        self._clock_lead = lead if is_fresh else max(self._clock_lead, lead)
        return deadline - self._clock_lead


class _Stream:
    def __init__(self, source: ZeebeSource, pushed: PushedJobs, fresh_after: float) -> None:
        self._source = source
        self._fresh_after = fresh_after
        self._pushed = pushed

    def __iter__(self) -> Iterator[Job]:
        asked_at = time.monotonic()
        for message in self._pushed:
            is_fresh = time.monotonic() > asked_at + self._fresh_after
            yield self._source._decode(message, is_fresh=is_fresh)
            asked_at = time.monotonic()

    def close(self) -> None:
        unread = [self._source._decode(message, is_fresh=False) for message in self._pushed.close()]
        # Past its deadline, a job may be another worker's.
        ours = [job for job in unread if job.deadline and job.deadline > time.time()]
        if ours:
            self._source.report([Report("release", job) for job in ours])


def _object_from_json(what: str, text: str) -> dict[str, Any]:
    value = from_json(what, text or "{}")
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be a JSON object, not a {type(value).__name__}")
    return value


def _variables_as_json(what: str, variables: object) -> str:
    if variables is None:
        return "{}"
    if not isinstance(variables, Mapping):
        raise TypeError(f"{what} must be a mapping or None, not {type(variables).__name__}")
    return to_json(what, dict(variables))
