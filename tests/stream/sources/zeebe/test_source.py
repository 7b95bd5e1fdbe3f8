import contextlib
import json
import pickle
import threading
import time

import pytest

from batchpool.stream.sources.zeebe import BpmnError
from tests.stream.support.proxy import Proxy
from tests.stream.support.scripted import Callbacks, Stall, raising
from tests.support.waiting import wait_until


def refuse(gateway, method, *codes):
    from grpc import StatusCode

    gateway.refusals[method] += [StatusCode[code] for code in codes]


def wait_until_subscribed(gateway):
    wait_until(lambda: gateway.engine.subscriptions and gateway.calls["ActivateJobs"])


def test_a_job_has_what_was_asked_for(broker, gateway, start):
    gateway.engine.add({}, tenant="other")
    gateway.engine.add({}, job_type="other", tenant="acme")
    key = gateway.engine.add({"a": 1, "b": 2}, headers={"size": "s"}, tenant="acme")
    seen = []
    source = broker.source(tenant_ids=["acme"], fetch_variables=["a"], worker="w1", lease=50)
    start(source, seen.append)
    assert wait_until(broker.results) == {key: {}}
    [job] = seen
    assert (job.key, job.payload, job.headers) == (key, {"a": 1}, {"size": "s"})
    assert time.time() < job.deadline <= time.time() + 50
    assert job.metadata == {
        "retries": 3,
        "tenant_id": "acme",
        "bpmn_process_id": "order",
        "process_definition_key": 7,
        "process_definition_version": 1,
        "process_instance_key": key - 2,
        "element_id": "task",
        "element_instance_key": key - 1,
    }
    request = wait_until(lambda: gateway.engine.subscriptions)[0].request
    assert (request.worker, request.timeout, request.tenantIds) == ("w1", 50_000, ["acme"])


def test_a_failure_uses_a_retry_and_asks_for_a_delay(broker, gateway, start):
    key = gateway.engine.add({}, retries=3)
    start(broker.source(retry_delay=90), raising(KeyError("x" * 10**7)))
    request = wait_until(lambda: gateway.engine.in_state("backing off"))[key].last_request
    assert (request.retries, request.retryBackOff) == (2, 90_000)
    assert request.errorMessage.startswith("KeyError: 'xxx")


def test_a_bpmn_error_is_thrown(broker, gateway, start):
    key = gateway.engine.add({})
    error = pickle.loads(pickle.dumps(BpmnError("too-big", "over 5 MB", {"size": 7})))
    start(broker.source(), raising(error))
    request = wait_until(lambda: gateway.engine.in_state("thrown"))[key].last_request
    assert (request.errorCode, request.errorMessage) == ("too-big", "over 5 MB")
    assert json.loads(request.variables) == {"size": 7}


@pytest.mark.parametrize("arguments", [("",), ("code", "", [1]), ("code", "", {"a": {1}})])
def test_a_bpmn_error_that_cannot_be_sent_is_refused(arguments):
    with pytest.raises((TypeError, ValueError), match=r"code|variables"):
        BpmnError(*arguments)


def test_malformed_jobs_become_incidents_at_once(broker, gateway, start):
    garbled, listed, good = broker.add(["{", "[1]", {}])
    start(broker.source())
    wait_until(lambda: len(broker.errors()) == 2 and good in broker.results())
    assert "invalid JSON in the variables" in broker.errors()[garbled]
    assert "must be a JSON object" in broker.errors()[listed]
    assert gateway.engine.records[garbled].activations == 1


@pytest.mark.parametrize(
    ("result", "cause"), [([1], "must be a mapping"), ({"a": "x" * 5 * 2**20}, "larger than max")]
)
def test_a_result_that_zeebe_cannot_take_fails_the_job(broker, gateway, start, result, cause):
    key = gateway.engine.add({}, retries=1)
    start(broker.source(), lambda job: result)
    assert cause in wait_until(broker.errors)[key]


def test_a_job_above_grpcs_default_size_limit_arrives(broker, gateway, start):
    start(broker.source(), lambda job: {"size": len(job.payload["a"])})
    wait_until_subscribed(gateway)
    [key] = broker.add([{"a": "x" * 5 * 2**20}])
    assert wait_until(broker.results) == {key: {"size": 5 * 2**20}}


@pytest.mark.parametrize(
    "code", ["RESOURCE_EXHAUSTED", "UNAVAILABLE", "DEADLINE_EXCEEDED", "INTERNAL"]
)
def test_a_transient_status_is_retried(broker, gateway, start, code):
    refuse(gateway, "CompleteJob", code)
    [key] = broker.add([{}])
    start(broker.source())
    wait_until(broker.results)
    assert gateway.engine.records[key].activations == 1


@pytest.mark.parametrize("code", ["NOT_FOUND", "FAILED_PRECONDITION"])
def test_a_job_that_is_gone_is_left_alone(broker, gateway, start, code):
    refuse(gateway, "CompleteJob", code)
    broker.add([{}])
    stream = start(broker.source())
    wait_until(lambda: stream.stats().unreported)
    assert (gateway.calls["CompleteJob"], gateway.calls["FailJob"]) == (1, 0)


@pytest.mark.parametrize("code", ["INVALID_ARGUMENT", "PERMISSION_DENIED"])
def test_a_refused_completion_fails_the_job(broker, gateway, start, code):
    refuse(gateway, "CompleteJob", code)
    key = gateway.engine.add({}, retries=1)
    start(broker.source())
    assert code in wait_until(broker.errors)[key]


def test_a_refused_stream_is_an_error_and_a_finished_one_an_end(broker, gateway, start):
    refuse(gateway, "StreamActivatedJobs", "INVALID_ARGUMENT")
    callbacks = Callbacks()
    start(broker.source(), **callbacks.options)
    wait_until_subscribed(gateway)
    gateway.end_streams()
    wait_until(lambda: len(callbacks.events) == 4)
    assert callbacks.events[0].code().name == "INVALID_ARGUMENT"
    assert callbacks.events[1:] == [1, "end", 2]


def test_a_gateway_that_is_down_is_a_failed_open(broker, gateway, start):
    gateway.stop()
    with pytest.raises(Exception, match="UNAVAILABLE"):
        start(broker.source(), reconnect=False).wait(20)
    gateway.start()


def test_backpressure_reaches_the_gateway_and_yielded_jobs_are_polled(broker, gateway, start):
    with Stall() as stall:
        start(broker.source(), stall, max_active=4)
        wait_until_subscribed(gateway)
        for _ in range(30):
            broker.add([{"text": "x" * 1000}] * 10)
            time.sleep(0.005)  # Slowly enough for the gateway to send all that it may.
        assert broker.count_out() < 130  # With gRPC's defaults it is all 300.
    wait_until(lambda: broker.count_done() == 300)
    assert gateway.engine.counts["yielded"] > 170


@pytest.mark.parametrize("clock_lead", [-3600, 3600])
def test_a_broker_whose_clock_is_off(broker, gateway, start, clock_lead):
    gateway.engine.clock_lead = clock_lead
    seen = []
    start(broker.source(), seen.append)
    wait_until_subscribed(gateway)
    broker.add([{}] * 5)
    wait_until(lambda: broker.count_done() == 5)
    assert all(0 < job.deadline - time.time() <= 60.01 for job in seen)


def test_a_job_whose_lease_ran_out_unread_is_dropped(broker, gateway, start):
    with Stall() as stall:
        broker.add([{}])
        stream = start(broker.source(lease=0.45), stall, max_active=1)
        wait_until_subscribed(gateway)
        keys = broker.add([{}] * 4)
        wait_until(lambda: gateway.engine.counts["timed out"] >= 3)
    wait_until(lambda: broker.count_done() == 5)
    assert stream.stats().expired >= 2
    assert {job.key for job in stall.jobs} >= set(keys)


def test_a_distant_gateways_stale_jobs_do_not_pass_for_fresh(broker, gateway):
    with Proxy(gateway.port, delay=0.04) as proxy:
        source = broker.source_at(proxy.port, lease=0.5)
        with contextlib.closing(source), contextlib.closing(source.open()) as stream:
            wait_until(lambda: gateway.engine.subscriptions)
            pushed = iter(stream)
            broker.add([{"text": "x" * 2000}] * 4)
            next(pushed)
            wait_until(lambda: gateway.engine.counts["timed out"] >= 4)
            time.sleep(0.5)
            assert all(next(pushed).deadline < time.time() for _ in range(3))


def test_a_bpmn_error_that_the_gateway_rejects_fails_the_job(broker, gateway, start):
    key = gateway.engine.add({}, retries=3)
    start(broker.source(retry_delay=90), raising(BpmnError("code", variables={"x": "x" * 10**7})))
    request = wait_until(lambda: gateway.engine.in_state("backing off"))[key].last_request
    assert (request.retries, "RESOURCE_EXHAUSTED" in request.errorMessage) == (2, True)


def test_commands_recover_after_grpc_could_not_start_its_thread(broker, gateway, monkeypatch):
    source, caller, start_thread = (
        broker.source(),
        threading.current_thread(),
        threading.Thread.start,
    )

    def refuse_the_caller(thread):
        if threading.current_thread() is caller:
            raise RuntimeError("can't start new thread")
        start_thread(thread)

    key = gateway.engine.add({})
    with contextlib.closing(source):
        [job] = source.poll(1)
        wait_until(lambda: not source._gateway._commands[0]._call_state.managed_calls)
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse_the_caller)
            for _ in range(2):
                with pytest.raises(ConnectionError, match="no thread"):
                    source.extend(job)
        source.complete(job, None)
    assert broker.results() == {key: {}}
