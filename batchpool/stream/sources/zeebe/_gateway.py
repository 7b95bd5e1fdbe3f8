"""A Zeebe gateway, spoken to through grpcio and pyzeebe's generated stubs."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import grpc
from pyzeebe.proto import gateway_pb2 as messages
from pyzeebe.proto.gateway_pb2_grpc import GatewayStub

from batchpool.stream import JobLostError
from batchpool.stream.sources.zeebe._auth import Metadata, authorization_for
from batchpool.stream.sources.zeebe._settings import Endpoint

T = TypeVar("T")

Command = tuple[str, dict[str, object]]  # The method, and the fields of its request.

_CHANNEL_OPTIONS = (
    # The gateway hangs up on pings less than 30 s apart, and by default gRPC stops after two.
    ("grpc.keepalive_time_ms", 45_000),
    ("grpc.keepalive_timeout_ms", 15_000),
    ("grpc.http2.ping_timeout_ms", 15_000),  # Recent releases heed this and not the one above.
    ("grpc.http2.max_pings_without_data", 0),
    # By default gRPC waits up to two minutes before it tries a restarted gateway.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    # The default of 4 MiB is also the gateway's, whose limit may have been raised.
    ("grpc.max_receive_message_length", -1),
    # We repeat calls ourselves, knowing which are still worth it.
    ("grpc.enable_retries", 0),
    # A new channel must mean a new connection, not a share in one that has died silently.
    ("grpc.use_local_subchannel_pool", 1),
)
# Without these, gRPC takes in 4 MiB of jobs after we stop reading, and their leases run out unseen.
_BACKPRESSURE_OPTIONS = (("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024))

_DRAIN_SECONDS = 0.1

_Code = grpc.StatusCode
_JOB_IS_GONE = (_Code.NOT_FOUND, _Code.FAILED_PRECONDITION)
_TRANSIENT = (
    _Code.UNAVAILABLE,
    _Code.DEADLINE_EXCEEDED,
    _Code.INTERNAL,
    _Code.RESOURCE_EXHAUSTED,
    _Code.CANCELLED,
)
# How gRPC's C and Java libraries word it. The code is the same as for backpressure.
_OVERSIZE = ("larger than max", "exceeds maximum size")


class Gateway:
    """Commands share one channel, which is made when it is needed. Each stream has its own."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._target = endpoint.target
        self._timeout = timeout
        self._authorization = authorization_for(endpoint, timeout)
        self._tls = None
        if tls := endpoint.tls:
            files = (tls.ca_file, tls.key_file, tls.cert_file)
            self._tls = grpc.ssl_channel_credentials(
                *(None if file is None else Path(file).read_bytes() for file in files)
            )
        self._lock = threading.Lock()
        self._commands: tuple[grpc.Channel, Any] | None = None
        self._threadless: grpc.Channel | None = None

    @staticmethod
    def is_transient(error: BaseException) -> bool:
        if not isinstance(error, grpc.Call):
            return isinstance(error, OSError)
        details = error.details() or ""
        return error.code() in _TRANSIENT and not any(words in details for words in _OVERSIZE)

    def open_stream(self, **fields: object) -> PushedJobs:
        channel = self._new_channel(_BACKPRESSURE_OPTIONS)
        stub: Any = GatewayStub(channel)

        def open_with(metadata: Metadata) -> PushedJobs:
            request = _request("StreamActivatedJobs", fields)
            call = stub.StreamActivatedJobs(request, metadata=metadata)
            # Nothing confirms a stream. An answer to a later call on the same connection at
            # least shows that the gateway is there, accepts us and has seen the request.
            try:
                stub.Topology(messages.TopologyRequest(), metadata=metadata, timeout=self._timeout)
            except grpc.RpcError:
                call.cancel()
                raise
            return PushedJobs(channel, call)

        try:
            return self._authorized(open_with)
        except BaseException:
            channel.close()
            raise

    def activate_jobs(self, **fields: object) -> list[Any]:
        request = _request("ActivateJobs", fields)

        def activate(stub: Any, metadata: Metadata) -> list[Any]:
            jobs: list[Any] = []
            try:
                for response in stub.ActivateJobs(request, self._timeout, metadata):
                    jobs.extend(response.jobs)
            except grpc.RpcError:
                if not jobs:  # Those that came are ours, and would wait out their leases.
                    raise
            return jobs

        return self._command(activate)

    def tell(self, commands: Mapping[int, Command]) -> dict[int, Exception | None]:
        """Send commands about jobs side by side, and return the error of each or `None`."""
        errors: dict[int, Exception | None] = {}
        unsent = dict(commands)

        def send(stub: Any, metadata: Metadata) -> None:
            calls = {
                index: getattr(stub, name).future(_request(name, fields), self._timeout, metadata)
                for index, (name, fields) in unsent.items()
            }
            codes = {index: call.code() for index, call in calls.items()}
            for index, code in codes.items():
                errors[index] = _error_of(calls[index])
                if code != _Code.UNAUTHENTICATED:
                    del unsent[index]
            for index, code in codes.items():
                if code in (_Code.UNAUTHENTICATED, _Code.DEADLINE_EXCEEDED):
                    raise calls[index]  # For a new token or a new channel.

        with contextlib.suppress(grpc.RpcError):
            self._command(send)
        return errors

    def close(self) -> None:
        if commands := self._commands:
            self._discard(commands)

    def _command(self, send: Callable[[Any, Metadata], T]) -> T:
        with self._lock:
            if self._commands is None:
                channel = self._new_channel(())
                self._commands = channel, GatewayStub(channel)
            commands = self._commands
            if self._threadless is not None:
                _start_collector(self._threadless)
                self._threadless = None
        try:
            return self._authorized(lambda metadata: send(commands[1], metadata))
        except RuntimeError as error:
            if "thread" not in str(error):
                raise
            self._threadless = commands[0]
            raise ConnectionError(f"gRPC has no thread: {error}") from error
        except grpc.RpcError as error:
            if error.code() == _Code.DEADLINE_EXCEEDED:
                self._discard(commands)  # Keepalive would take a minute to find it dead.
            raise
        except ValueError as error:
            if commands is self._commands:
                raise
            raise ConnectionError("the channel was closed just before the call") from error

    def _discard(self, commands: tuple[grpc.Channel, Any]) -> None:
        with self._lock:
            if self._commands is not commands:
                return
            self._commands = None
        commands[0].close()

    def _authorized(self, send: Callable[[Metadata], T]) -> T:
        metadata = self._authorization.metadata()
        try:
            return send(metadata)
        except grpc.RpcError as error:
            if error.code() != _Code.UNAUTHENTICATED or not self._authorization.replace(metadata):
                raise
        return send(self._authorization.metadata())

    def _new_channel(self, options: tuple[tuple[str, int], ...]) -> grpc.Channel:
        if self._tls is None:
            return grpc.insecure_channel(self._target, _CHANNEL_OPTIONS + options)
        return grpc.secure_channel(self._target, self._tls, _CHANNEL_OPTIONS + options)


class PushedJobs:
    """The messages of one stream. It owns its channel."""

    def __init__(self, channel: grpc.Channel, call: Any) -> None:
        self._channel = channel
        self._call = call
        self._read_lock = threading.Lock()
        self._is_closed = False

    def __iter__(self) -> Iterator[Any]:
        while True:
            try:
                with self._read_lock:
                    message = None if self._is_closed else next(self._call, None)
            except grpc.RpcError:
                if not self._is_closed:
                    raise
                return
            if message is None:
                return
            yield message

    def close(self) -> list[Any]:
        """End the stream, and return the messages that were on their way.

        Cancelling at once would discard them, and their jobs would wait out their leases.
        """
        self._is_closed = True
        cancel = threading.Timer(_DRAIN_SECONDS, self._call.cancel)
        unread = []
        with contextlib.closing(self._channel):
            cancel.start()
            with self._read_lock, contextlib.suppress(grpc.RpcError):
                while (message := next(self._call, None)) is not None:
                    unread.append(message)
            cancel.cancel()
        return unread


def _start_collector(channel: Any) -> None:
    """If the thread that collects a channel's answers fails to start, grpcio never tries again.

    No call on that channel would ever end, and closing it would block. No public call helps.
    """
    try:
        grpc._channel._run_channel_spin_thread(channel._call_state)  # type: ignore[attr-defined]
    except RuntimeError as error:
        raise ConnectionError(f"gRPC has no thread: {error}") from error


def _error_of(call: Any) -> Exception | None:
    if call.code() in _JOB_IS_GONE:
        return JobLostError(f"{call.code().name}: {call.details()}")
    return None if call.code() == _Code.OK else call


def _request(method: str, fields: dict[str, object]) -> Any:
    return getattr(messages, f"{method}Request")(**fields)
