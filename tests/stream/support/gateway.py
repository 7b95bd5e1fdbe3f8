"""A stand-in for a Zeebe gateway: a real gRPC server on loopback, in front of an `Engine`."""

import contextlib
import json
import threading
import time
from collections import Counter, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor

import grpc
from grpc import StatusCode
from pyzeebe.proto import gateway_pb2 as messages
from pyzeebe.proto.gateway_pb2_grpc import GatewayServicer, add_GatewayServicer_to_server

from tests.stream.support.engine import Engine, Refusal

_LONG_POLL_SECONDS = 10
_OPTIONS = [("grpc.http2.min_ping_interval_without_data_ms", 30_000)]


class Gateway(GatewayServicer):
    """Use it in a `with` block. Jobs survive `stop` and `start`, as they do in a broker.

    Attributes:
        calls: How often each method was called.
        refusals: For each method, status codes to answer its next calls with.
        is_authorized: Judges the `authorization` header, which may be `None`.
    """

    def __init__(self, server_credentials=None):
        self.engine = Engine()
        self.calls = Counter()
        self.refusals = defaultdict(deque)
        self.is_authorized = None
        self.port = 0
        self._credentials = server_credentials
        self._is_closed = threading.Event()
        self._clock = threading.Thread(target=self._run_timers)

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def __enter__(self):
        self.start()
        self._clock.start()
        return self

    def __exit__(self, *exception):
        self._is_closed.set()
        self._clock.join()
        self.stop()

    def start(self):
        self._threads = ThreadPoolExecutor(16)
        self._server = grpc.server(self._threads, options=_OPTIONS)
        add_GatewayServicer_to_server(self, self._server)
        if self._credentials:
            self.port = self._server.add_secure_port(self.address, self._credentials)
        else:
            self.port = self._server.add_insecure_port(self.address)
        self._server.start()

    def stop(self):
        self._server.stop(None).wait()
        self.end_streams()
        self._threads.shutdown()

    def end_streams(self):
        for subscription in list(self.engine.subscriptions):
            self.engine.unsubscribe(subscription)

    def Topology(self, request, context):
        with self._serving("Topology", context):
            return messages.TopologyResponse(clusterSize=1, gatewayVersion="8.8.0")

    def StreamActivatedJobs(self, request, context):
        with self._serving("StreamActivatedJobs", context):
            _require(request.type.strip() and request.timeout >= 1, "bad type or timeout")
        subscription = self.engine.subscribe(request)
        if not context.add_callback(lambda: self.engine.unsubscribe(subscription)):
            self.engine.unsubscribe(subscription)
        # Each yield blocks while the client's window is full, and the buffer then fills.
        while (job := self.engine.next_pushed(subscription)) is not None:
            yield job

    def ActivateJobs(self, request, context):
        with self._serving("ActivateJobs", context):
            _require(request.type.strip() and request.worker.strip(), "blank type or worker")
            _require(request.timeout >= 1 and request.maxJobsToActivate >= 1, "below 1")
        deadline = time.monotonic() + (request.requestTimeout / 1000 or _LONG_POLL_SECONDS)
        while context.is_active():
            if jobs := self.engine.activate(request):
                yield messages.ActivateJobsResponse(jobs=jobs)
            if jobs or time.monotonic() > deadline:
                return
            time.sleep(0.005)

    def CompleteJob(self, request, context):
        with self._serving("CompleteJob", context):
            _require_object(request.variables)
            self.engine.complete(request)
        return messages.CompleteJobResponse()

    def FailJob(self, request, context):
        with self._serving("FailJob", context):
            _require_object(request.variables)
            self.engine.fail(request)
        return messages.FailJobResponse()

    def ThrowError(self, request, context):
        with self._serving("ThrowError", context):
            _require_object(request.variables)
            self.engine.throw(request)
        return messages.ThrowErrorResponse()

    def UpdateJobTimeout(self, request, context):
        with self._serving("UpdateJobTimeout", context):
            self.engine.update_timeout(request)
        return messages.UpdateJobTimeoutResponse()

    @contextlib.contextmanager
    def _serving(self, method, context):
        self.calls[method] += 1
        try:
            if self.is_authorized:
                header = dict(context.invocation_metadata()).get("authorization")
                if not self.is_authorized(header):
                    raise Refusal(StatusCode.UNAUTHENTICATED, "bad credentials")
            if self.refusals[method]:
                raise Refusal(self.refusals[method].popleft(), "refused on purpose")
            yield
        except Refusal as refusal:
            context.abort(*refusal.args)

    def _run_timers(self):
        while not self._is_closed.wait(0.02):
            self.engine.run_timers()


def _require(condition, complaint):
    if not condition:
        raise Refusal(StatusCode.INVALID_ARGUMENT, complaint)


def _require_object(variables):
    _require(isinstance(json.loads(variables or "{}"), dict), "variables must be an object")
