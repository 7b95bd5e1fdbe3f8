import base64
import contextlib

import pytest

from batchpool.stream.sources.zeebe import BasicAuth, OAuth, Tls, ZeebeSource
from tests.stream.support.identity import SECRET, TokenServer, make_certificate
from tests.stream.support.scripted import Callbacks, Stall
from tests.support.waiting import wait_until

BASIC_HEADER = f"Basic {base64.b64encode(f'demo:{SECRET}'.encode()).decode()}"


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("pem"))


@pytest.fixture
def tls_gateway(grpc_runtime, pem):
    import grpc

    from tests.stream.support.gateway import Gateway

    def tls_gateway(require_client_auth=False):
        certificate, key = (path.read_bytes() for path in pem)
        pairs = [(key, certificate)]
        return Gateway(grpc.ssl_server_credentials(pairs, certificate, require_client_auth))

    return tls_gateway


@pytest.fixture
def tokens(gateway):
    with TokenServer() as tokens:
        gateway.is_authorized = tokens.accepts
        yield tokens


@pytest.fixture
def complete_a_job(start):
    def complete_a_job(gateway, source, **job):
        key = gateway.engine.add({}, **job)
        with start(source):
            wait_until(lambda: key in gateway.engine.in_state("completed"))

    return complete_a_job


def test_oauth_over_tls_leaves_no_secret_in_a_log_or_repr(tls_gateway, pem, complete_a_job, caplog):
    caplog.set_level("DEBUG")
    with tls_gateway() as gateway, TokenServer(pem) as tokens:
        gateway.is_authorized = tokens.accepts
        oauth = OAuth("id", SECRET, token_url=tokens.url, scope="jobs")
        tls = Tls(ca_file=pem[0])
        source = ZeebeSource(gateway.address, job_type="work", tls=tls, credentials=oauth)
        complete_a_job(gateway, source)
    assert tokens.forms == [
        {
            "grant_type": "client_credentials",
            "client_id": "id",
            "client_secret": SECRET,
            "audience": "zeebe-api",
            "scope": "jobs",
        }
    ]
    shown = f"{source!r} {vars(source)} {oauth!r} {BasicAuth('demo', SECRET)!r} {caplog.text}"
    assert SECRET not in shown
    assert "access-1" not in shown


def test_everything_from_the_environment(tls_gateway, pem, complete_a_job, monkeypatch):
    with tls_gateway(require_client_auth=True) as gateway, TokenServer(pem) as tokens:
        gateway.is_authorized = tokens.accepts
        for name, value in {
            "ZEEBE_ADDRESS": gateway.address,
            "CAMUNDA_CLIENT_ID": "id",
            "CAMUNDA_CLIENT_SECRET": SECRET,
            "CAMUNDA_OAUTH_URL": tokens.url,
            "CAMUNDA_TOKEN_AUDIENCE": "cluster",
            "CAMUNDA_CUSTOM_ROOT_CERT_PATH": pem[0],
            "CAMUNDA_MTLS_CERT_PATH": pem[0],
            "CAMUNDA_MTLS_KEY_PATH": pem[1],
            "CAMUNDA_TENANT_IDS": "other, acme",
        }.items():
            monkeypatch.setenv(name, str(value))
        complete_a_job(gateway, ZeebeSource(job_type="work"), tenant="acme")
    assert tokens.forms[0]["audience"] == "cluster"


def test_an_unknown_certificate_is_refused(tls_gateway, start):
    with tls_gateway() as gateway:
        source = ZeebeSource(f"grpcs://{gateway.address}", job_type="work")
        with pytest.raises(Exception, match="UNAVAILABLE"):
            start(source, reconnect=False).wait(20)
    assert not gateway.calls


def test_credentials_go_over_plaintext_only_by_choice(gateway, start, complete_a_job, monkeypatch):
    monkeypatch.setenv("CAMUNDA_BASIC_AUTH_USERNAME", "demo")
    monkeypatch.setenv("CAMUNDA_BASIC_AUTH_PASSWORD", SECRET)
    gateway.is_authorized = lambda header: header == BASIC_HEADER
    with pytest.raises(Exception, match="UNAVAILABLE"):
        start(ZeebeSource(gateway.address, job_type="work"), reconnect=False).wait(20)
    assert not gateway.calls
    complete_a_job(gateway, ZeebeSource(f"grpc://{gateway.address}", job_type="work"))


def test_a_token_is_renewed_before_it_expires(broker, tokens):
    tokens.expires_in = 0.05
    oauth = OAuth("id", SECRET, token_url=tokens.url)
    with contextlib.closing(broker.source(credentials=oauth)) as source:
        wait_until(lambda: source.poll(1) == [] and len(tokens.forms) >= 2)


def test_a_revoked_token_is_replaced_without_costing_the_job(broker, tokens, start):
    broker.add([{}] * 5)
    with Stall() as stall:
        start(broker.source(credentials=OAuth("id", SECRET, token_url=tokens.url)), stall)
        stall.wait_for(5)
        tokens.valid.clear()
    wait_until(lambda: broker.count_done() == 5)
    assert (len(stall.jobs), len(tokens.forms)) == (5, 2)


@pytest.mark.parametrize("refused_by", ["token server", "gateway"])
def test_bad_credentials_cause_no_storm(broker, gateway, tokens, start, caplog, refused_by):
    caplog.set_level("DEBUG")
    secret = SECRET if refused_by == "gateway" else f"not-{SECRET}"
    gateway.is_authorized = lambda header: False
    callbacks = Callbacks()
    source = broker.source(credentials=OAuth("id", secret, token_url=tokens.url))
    with start(source, **callbacks.options):
        wait_until(lambda: callbacks.attempts[:5] == [1, 2, 3, 4, 5])
    assert len(tokens.forms) <= 3
    assert ("UNAUTHENTICATED" if refused_by == "gateway" else "401") in str(callbacks.events[0])
    assert SECRET not in f"{callbacks.events} {caplog.text}"


def test_the_secret_follows_no_redirect(broker, tokens):
    source = broker.source(credentials=OAuth("id", SECRET, token_url=f"{tokens.url}/moved"))
    with pytest.raises(ConnectionError, match="307"):
        source.open()
    assert len(tokens.forms) == 1
