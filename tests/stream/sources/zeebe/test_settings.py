"""Sources are only made here, never opened, so the hosts that they name are not contacted."""

import pytest

from batchpool.stream.sources.zeebe import BasicAuth, OAuth, Tls, ZeebeSource
from batchpool.stream.sources.zeebe._settings import find_endpoint

pytestmark = pytest.mark.usefixtures("grpc_runtime")

BASIC = BasicAuth("demo", "hunter2")


@pytest.fixture
def set_variables(monkeypatch):
    return lambda variables: [monkeypatch.setenv(*item) for item in variables.items()]


@pytest.mark.parametrize(
    ("options", "variables", "expected"),
    [
        ({}, {}, "grpc://localhost:26500"),
        ({"credentials": BASIC}, {}, "grpcs://localhost:26500"),
        ({"address": "[::1]:1"}, {}, "grpc://[::1]:1"),
        ({"address": "z.invalid"}, {}, "grpcs://z.invalid:26500"),
        ({"address": "z.invalid:1", "tls": False}, {}, "grpc://z.invalid:1"),
        ({"address": "http://z.invalid:1/", "credentials": BASIC}, {}, "grpc://z.invalid:1"),
        ({"address": "https://z.invalid"}, {}, "grpcs://z.invalid:443"),
        ({"address": "localhost:1"}, {"ZEEBE_ADDRESS": "z.invalid:2"}, "grpc://localhost:1"),
        ({}, {"ZEEBE_ADDRESS": "z.invalid:2"}, "grpcs://z.invalid:2"),
        ({}, {"ZEEBE_GRPC_ADDRESS": "grpc://z.invalid:3"}, "grpc://z.invalid:3"),
        ({}, {"CAMUNDA_GRPC_ADDRESS": "https://z.invalid:4"}, "grpcs://z.invalid:4"),
        ({}, {"CAMUNDA_SECURE_CONNECTION": "True"}, "grpcs://localhost:26500"),
        ({"credentials": BASIC}, {"ZEEBE_INSECURE_CONNECTION": "true"}, "grpc://localhost:26500"),
        ({"tls": True}, {"ZEEBE_INSECURE_CONNECTION": "true"}, "grpcs://localhost:26500"),
    ],
)
def test_the_address_and_the_choice_of_tls(set_variables, options, variables, expected):
    set_variables(variables)
    assert f" {expected} " in repr(ZeebeSource(job_type="t", **options))


def test_a_saas_cluster_needs_four_variables(set_variables):
    set_variables({"CAMUNDA_CLUSTER_ID": "c1", "CAMUNDA_CLUSTER_REGION": "bru-2"})
    set_variables({"ZEEBE_CLIENT_ID": "id", "ZEEBE_CLIENT_SECRET": "secret"})
    endpoint = find_endpoint(None, None, None)
    assert (endpoint.target, endpoint.tls) == ("c1.bru-2.zeebe.camunda.io:443", Tls())
    assert endpoint.credentials == OAuth(
        "id",
        "secret",
        token_url="https://login.cloud.camunda.io/oauth/token",
        audience="zeebe.camunda.io",
    )


def test_the_strategy_none_turns_credentials_off(set_variables):
    set_variables({"CAMUNDA_AUTH_STRATEGY": "none", "CAMUNDA_CLIENT_ID": "id"})
    assert find_endpoint(None, None, None).credentials is None


@pytest.mark.parametrize(
    ("options", "variables", "complaint"),
    [
        ({"job_type": ""}, {}, "job_type"),
        ({"worker": " "}, {}, "worker"),
        ({"address": "ftp://z.invalid"}, {}, "address"),
        ({"address": "z.invalid:port"}, {}, "address"),
        ({"address": "grpcs://demo:hunter2@z.invalid"}, {}, "address"),
        ({"address": "grpc://z.invalid", "tls": True}, {}, "contradicts"),
        ({"tls": "yes"}, {}, "tls"),
        ({"credentials": ("demo", "hunter2")}, {}, "credentials"),
        ({"tenant_ids": "acme"}, {}, "tenant_ids"),
        ({"tenant_ids": ["a b"]}, {}, "tenant_ids"),
        ({"fetch_variables": "a"}, {}, "fetch_variables"),
        ({"lease": 0}, {}, "lease"),
        ({"retry_delay": -1}, {}, "retry_delay"),
        ({"timeout": 0}, {}, "timeout"),
        ({}, {"CAMUNDA_AUTH_STRATEGY": "cookie"}, "CAMUNDA_AUTH_STRATEGY"),
        ({}, {"CAMUNDA_CLIENT_ID": "id"}, "CAMUNDA_CLIENT_SECRET"),
        ({}, {"ZEEBE_CLIENT_ID": "id", "ZEEBE_CLIENT_SECRET": "hunter2"}, "CAMUNDA_OAUTH_URL"),
        ({}, {"CAMUNDA_CLUSTER_ID": "c1"}, "CAMUNDA_CLUSTER_REGION"),
        ({}, {"CAMUNDA_SECURE_CONNECTION": "maybe"}, "CAMUNDA_SECURE_CONNECTION"),
        ({"tls": True}, {"CAMUNDA_MTLS_CA_PATH": "missing.pem"}, "missing.pem"),
        ({"tls": True}, {"CAMUNDA_MTLS_CERT_PATH": __file__}, "together"),
    ],
)
def test_a_bad_setting_is_refused(set_variables, options, variables, complaint):
    set_variables(variables)
    with pytest.raises((TypeError, ValueError), match=complaint) as raised:
        ZeebeSource(**{"job_type": "t", **options})
    assert "hunter2" not in str(raised.value)


def test_a_token_url_needs_a_scheme():
    with pytest.raises(ValueError, match="token_url"):
        OAuth("id", "secret", token_url="login.invalid/token")
