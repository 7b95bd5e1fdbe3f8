"""Where the gateway is and who we are: from arguments, or else from the environment."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from batchpool._options import check_choice
from batchpool.stream.sources._common import check_name

_SAAS_DOMAIN = "zeebe.camunda.io"
_SAAS_TOKEN_URL = "https://login.cloud.camunda.io/oauth/token"
_SCHEME_USES_TLS = {"grpc": False, "http": False, "grpcs": True, "https": True}
_STRATEGIES = ("NONE", "BASIC", "OAUTH")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_TENANT_ID = r"<default>|[A-Za-z0-9._-]{1,31}"


@dataclass(frozen=True)
class BasicAuth:
    """A user name and password for the gateway."""

    username: str
    password: str = field(repr=False)

    def __post_init__(self) -> None:
        check_name("username", self.username)
        check_name("password", self.password)


@dataclass(frozen=True)
class OAuth:
    """OAuth client credentials, which are exchanged for tokens at `token_url`.

    An `http://` URL sends the secret in plaintext. The audience for SaaS is `zeebe.camunda.io`.
    """

    client_id: str
    client_secret: str = field(repr=False)
    _: KW_ONLY
    token_url: str
    audience: str = "zeebe-api"
    scope: str | None = None

    def __post_init__(self) -> None:
        check_name("client_id", self.client_id)
        check_name("client_secret", self.client_secret)
        url = urlsplit(check_name("token_url", self.token_url))
        if url.scheme not in ("http", "https") or not url.hostname or "@" in url.netloc:
            raise ValueError("token_url must be an http(s):// URL with no password in it")


@dataclass(frozen=True, kw_only=True)
class Tls:
    """PEM files for TLS.

    Attributes:
        ca_file: The authorities to trust for the gateway and the token URL, not the usual ones.
        cert_file: Our certificate chain, if the gateway asks for one.
        key_file: Its private key.
    """

    ca_file: str | os.PathLike[str] | None = None
    cert_file: str | os.PathLike[str] | None = None
    key_file: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("cert_file and key_file must be given together")
        for name, path in vars(self).items():
            if path is not None and not Path(path).is_file():
                raise ValueError(f"{name} must be a file, and {os.fspath(path)!r} is not")


@dataclass(frozen=True)
class Endpoint:
    target: str
    tls: Tls | None
    credentials: BasicAuth | OAuth | None


def find_endpoint(
    address: str | None, tls: bool | Tls | None, credentials: BasicAuth | OAuth | None
) -> Endpoint:
    if not isinstance(tls, (bool, Tls, type(None))):
        raise TypeError(f"tls must be True, False or a Tls, not {type(tls).__name__}")
    if not isinstance(credentials, (BasicAuth, OAuth, type(None))):
        raise TypeError(f"credentials must be BasicAuth or OAuth, not {type(credentials).__name__}")
    host, port, scheme_uses_tls = _parse_address(_address() if address is None else address)
    credentials = credentials or _credentials(is_saas=host.endswith(f".{_SAAS_DOMAIN}"))
    if tls is not None and scheme_uses_tls not in (None, bool(tls)):
        raise ValueError("tls contradicts the scheme of the address")
    if tls is None:
        tls = _tls_choice() if scheme_uses_tls is None else scheme_uses_tls
    if tls is None:
        tls = credentials is not None or host not in _LOOPBACK
    if port is None:
        port = 443 if scheme_uses_tls else 26500
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return Endpoint(target, _tls_files() if tls is True else tls or None, credentials)


def find_tenants(tenant_ids: Iterable[str] | None) -> list[str]:
    if tenant_ids is None:
        listed = _variable("CAMUNDA_TENANT_IDS", "CAMUNDA_TENANT_ID")
        tenant_ids = [tenant.strip() for tenant in listed.split(",")] if listed else []
    tenants = check_names("tenant_ids", tenant_ids)
    for tenant in tenants:
        if not re.fullmatch(_TENANT_ID, tenant):
            raise ValueError(
                f"tenant_ids may hold up to 31 letters, digits and '._-' each, not {tenant!r}"
            )
    return tenants


def check_names(option: str, names: Iterable[str]) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TypeError(f"{option} must be a list of strings, not {names!r}")
    return [check_name(f"each of {option}", name) for name in names]


def _parse_address(address: str) -> tuple[str, int | None, bool | None]:
    # The message does not quote the address, in case a password is what is wrong with it.
    problem = ValueError("address must be host:port, or that after grpc://, grpcs:// or http(s)://")
    check_name("address", address)
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        port = url.port
    except ValueError:
        raise problem from None
    has_extras = "@" in url.netloc or url.path.strip("/") or url.query
    if not url.hostname or has_extras or url.scheme not in ("", *_SCHEME_USES_TLS):
        raise problem
    return url.hostname, port, _SCHEME_USES_TLS.get(url.scheme)


def _address() -> str:
    if address := _variable("ZEEBE_GRPC_ADDRESS", "CAMUNDA_GRPC_ADDRESS", "ZEEBE_ADDRESS"):
        return address
    if cluster := _variable("CAMUNDA_CLUSTER_ID"):
        return f"grpcs://{cluster}.{_required('CAMUNDA_CLUSTER_REGION')}.{_SAAS_DOMAIN}"
    return "localhost:26500"


def _credentials(*, is_saas: bool) -> BasicAuth | OAuth | None:
    client_id_names = ("CAMUNDA_CLIENT_ID", "ZEEBE_CLIENT_ID")
    if strategy := _variable("CAMUNDA_AUTH_STRATEGY"):
        strategy = check_choice("CAMUNDA_AUTH_STRATEGY", strategy.upper(), _STRATEGIES)
    elif _variable(*client_id_names):
        strategy = "OAUTH"
    elif _variable("CAMUNDA_BASIC_AUTH_USERNAME"):
        strategy = "BASIC"
    if strategy == "BASIC":
        return BasicAuth(
            _required("CAMUNDA_BASIC_AUTH_USERNAME"), _required("CAMUNDA_BASIC_AUTH_PASSWORD")
        )
    if strategy != "OAUTH":
        return None
    url_names = (
        "CAMUNDA_OAUTH_URL",
        "CAMUNDA_AUTHORIZATION_SERVER_URL",
        "ZEEBE_AUTHORIZATION_SERVER_URL",
    )
    audience = _variable("CAMUNDA_TOKEN_AUDIENCE", "ZEEBE_TOKEN_AUDIENCE")
    return OAuth(
        _required(*client_id_names),
        _required("CAMUNDA_CLIENT_SECRET", "ZEEBE_CLIENT_SECRET"),
        token_url=(_variable(*url_names) or _SAAS_TOKEN_URL) if is_saas else _required(*url_names),
        audience=audience or (_SAAS_DOMAIN if is_saas else OAuth.audience),
        scope=_variable("CAMUNDA_TOKEN_SCOPE"),
    )


def _tls_choice() -> bool | None:
    if (is_secure := _flag("CAMUNDA_SECURE_CONNECTION")) is not None:
        return is_secure
    is_insecure = _flag("ZEEBE_INSECURE_CONNECTION")
    return None if is_insecure is None else not is_insecure


def _tls_files() -> Tls:
    return Tls(
        ca_file=_variable("CAMUNDA_MTLS_CA_PATH", "CAMUNDA_CUSTOM_ROOT_CERT_PATH"),
        cert_file=_variable("CAMUNDA_MTLS_CERT_PATH"),
        key_file=_variable("CAMUNDA_MTLS_KEY_PATH"),
    )


def _flag(name: str) -> bool | None:
    value = _variable(name)
    return None if value is None else check_choice(name, value.lower(), ("true", "false")) == "true"


def _required(*names: str) -> str:
    if (value := _variable(*names)) is None:
        raise ValueError(f"the Camunda settings in the environment lack {' or '.join(names)}")
    return value


def _variable(*names: str) -> str | None:
    return next((os.environ[name] for name in names if os.environ.get(name)), None)
