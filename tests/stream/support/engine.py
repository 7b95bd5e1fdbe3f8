"""The jobs behind the test gateway, with the life cycle that Zeebe documents for them.

A new, timed-out or retried job is pushed to a random stream that has room. If there is no
stream, or none has room, the job waits, and then only a poll can reach it.
"""

import heapq
import itertools
import json
import random
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass, field

from grpc import StatusCode
from pyzeebe.proto.gateway_pb2 import ActivatedJob

STREAM_BUFFER = 32


class Refusal(Exception):
    """Its arguments are a status code and the details."""


@dataclass(slots=True)
class Record:
    key: int
    type: str
    variables: str
    headers: str
    retries: int
    tenant: str
    state: str = "waiting"  # Or active, backing off, completed, incident, thrown.
    due: float = 0.0
    activations: int = 0
    last_request: object = None


@dataclass(eq=False)
class Subscription:
    request: object
    changed: threading.Condition
    buffer: deque = field(default_factory=deque)
    is_open: bool = True


class Engine:
    def __init__(self):
        self.records = {}
        self.subscriptions = []
        self.counts = Counter()
        self.clock_lead = 0.0
        self._lock = threading.Lock()
        self._keys = itertools.count(2**51)
        self._waiting = deque()
        self._timers = []

    def add(self, variables, *, job_type="work", headers=None, retries=3, tenant="<default>"):
        """Create a job. Variables that are a string are sent as they are, JSON or not."""
        text = variables if isinstance(variables, str) else json.dumps(variables)
        with self._lock:
            key = next(self._keys)
            record = Record(key, job_type, text, json.dumps(headers or {}), retries, tenant)
            self.records[key] = record
            self._offer(record)
        return key

    def in_state(self, state):
        with self._lock:
            return {key: record for key, record in self.records.items() if record.state == state}

    def subscribe(self, request):
        with self._lock:
            self.subscriptions.append(Subscription(request, threading.Condition(self._lock)))
            return self.subscriptions[-1]

    def next_pushed(self, subscription):
        with self._lock:
            subscription.changed.wait_for(lambda: subscription.buffer or not subscription.is_open)
            return subscription.buffer.popleft() if subscription.is_open else None

    def unsubscribe(self, subscription):
        """What was pushed to it stays active until it times out."""
        with self._lock:
            if subscription.is_open:
                subscription.is_open = False
                subscription.changed.notify()
                self.subscriptions.remove(subscription)

    def activate(self, request):
        with self._lock:
            jobs, others = [], []
            while self._waiting and len(jobs) < request.maxJobsToActivate:
                record = self._waiting.popleft()
                if record.state != "waiting":
                    continue
                if _is_wanted(record, request):
                    jobs.append(self._activate(record, request))
                else:
                    others.append(record)
            self._waiting.extendleft(reversed(others))
            return jobs

    def complete(self, request):
        with self._lock:
            self._find(request, "waiting", "active").state = "completed"
            self.counts["completed"] += 1

    def fail(self, request):
        with self._lock:
            record = self._find(request, "waiting", "active")
            record.retries = request.retries
            if request.retries <= 0:
                record.state = "incident"
            elif request.retryBackOff > 0:
                self._set_timer(record, "backing off", request.retryBackOff)
            else:
                self._offer(record)

    def throw(self, request):
        with self._lock:
            self._find(request, "waiting", "active").state = "thrown"

    def update_timeout(self, request):
        with self._lock:
            self._set_timer(self._find(request, "active"), "active", request.timeout)

    def run_timers(self):
        with self._lock:
            while self._timers and self._timers[0][0] <= time.monotonic():
                due, key = heapq.heappop(self._timers)
                record = self.records[key]
                if record.due == due and record.state in ("active", "backing off"):
                    self.counts["timed out"] += record.state == "active"
                    self._offer(record)

    def _find(self, request, *states):
        record = self.records.get(request.jobKey)
        if record is None or record.state in ("completed", "thrown"):
            raise Refusal(StatusCode.NOT_FOUND, f"no job {request.jobKey}")
        if record.state not in states:
            raise Refusal(StatusCode.FAILED_PRECONDITION, f"the job is {record.state}")
        record.last_request = request
        return record

    def _offer(self, record):
        streams = [s for s in self.subscriptions if _is_wanted(record, s.request)]
        if ready := [stream for stream in streams if len(stream.buffer) < STREAM_BUFFER]:
            stream = random.choice(ready)
            stream.buffer.append(self._activate(record, stream.request))
            stream.changed.notify()
            self.counts["pushed"] += 1
        else:
            record.state = "waiting"
            self._waiting.append(record)
            self.counts["yielded"] += bool(streams)

    def _activate(self, record, request):
        record.activations += 1
        self._set_timer(record, "active", request.timeout)
        variables = record.variables
        if request.fetchVariable:
            everything = json.loads(variables).items()
            variables = json.dumps({k: v for k, v in everything if k in request.fetchVariable})
        return ActivatedJob(
            key=record.key,
            type=record.type,
            processInstanceKey=record.key - 2,
            bpmnProcessId="order",
            processDefinitionVersion=1,
            processDefinitionKey=7,
            elementId="task",
            elementInstanceKey=record.key - 1,
            customHeaders=record.headers,
            worker=request.worker,
            retries=record.retries,
            deadline=round((time.time() + self.clock_lead) * 1000) + request.timeout,
            variables=variables,
            tenantId=record.tenant,
        )

    def _set_timer(self, record, state, milliseconds):
        record.state = state
        record.due = time.monotonic() + milliseconds / 1000
        heapq.heappush(self._timers, (record.due, record.key))


def _is_wanted(record, request):
    return record.type == request.type and record.tenant in (request.tenantIds or ["<default>"])
