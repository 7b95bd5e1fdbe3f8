"""The `authorization` header of calls to the gateway.

It travels as plain metadata, since gRPC drops call credentials on a plaintext channel, and
self-managed clusters often authenticate over one.
"""

from __future__ import annotations

import base64
import os
import threading
import time
from functools import partial
from typing import Any

import requests
from pyzeebe.credentials.oauth import OAuth2MetadataPlugin
from requests_oauthlib import OAuth2Session  # type: ignore[import-untyped]

from batchpool.stream import Backoff
from batchpool.stream.sources.zeebe._settings import BasicAuth, Endpoint, OAuth

Metadata = tuple[tuple[str, str], ...]

_ASSUMED_TOKEN_LIFE = 300.0
_TOKEN_RETRY = Backoff(0.5, 30.0)  # Camunda SaaS locks out a client that keeps asking.


class Authorization:
    """A header that never changes, or none."""

    def __init__(self, metadata: Metadata = ()) -> None:
        self._metadata = metadata

    def metadata(self) -> Metadata:
        return self._metadata

    def replace(self, refused: Metadata) -> bool:
        """Give up what the gateway refused. Return whether there is something else to try."""
        return False


def authorization_for(endpoint: Endpoint, timeout: float) -> Authorization:
    credentials = endpoint.credentials
    if isinstance(credentials, OAuth):
        ca_file = endpoint.tls and endpoint.tls.ca_file
        return _Tokens(credentials, os.fspath(ca_file) if ca_file else True, timeout)
    if isinstance(credentials, BasicAuth):
        pair = base64.b64encode(f"{credentials.username}:{credentials.password}".encode())
        return Authorization((("authorization", f"Basic {pair.decode()}"),))
    return Authorization()


class _Tokens(Authorization):
    """pyzeebe's plug-in keeps the token; the request for one is ours.

    Its own request has no timeout, and logs the secret and the token at debug level.
    """

    def __init__(self, oauth: OAuth, verify: str | bool, timeout: float) -> None:
        self._oauth = oauth
        self._session = OAuth2Session()
        fetch = partial(self._fetch, verify, timeout)
        self._plugin = OAuth2MetadataPlugin(self._session, fetch, leeway=0)
        self._lock = threading.Lock()
        self._failures = 0
        self._failure = ""
        self._next_request = 0.0
        self._next_replacement = 0.0

    def metadata(self) -> Metadata:
        with self._lock:
            if self._plugin.is_token_expired():
                self._renew()
            return self._current()

    def replace(self, refused: Metadata) -> bool:
        with self._lock:
            if refused != self._current():
                return True
            if time.monotonic() < self._next_replacement:
                return False  # A new token did not help last time.
            self._next_replacement = time.monotonic() + _TOKEN_RETRY.max_delay
            self._session.token = {**self._session.token, "expires_at": 0}
            return True

    def _current(self) -> Metadata:
        return (("authorization", f"Bearer {self._session.access_token}"),)

    def _renew(self) -> None:
        if time.monotonic() >= self._next_request:
            try:
                self._plugin.retrieve_token()
            except (OSError, ValueError) as error:
                self._failures += 1
                self._failure = f"could not get a token from {self._oauth.token_url}: {error}"
                self._next_request = time.monotonic() + _TOKEN_RETRY.delay(self._failures)
            else:
                self._failures = 0
                return
        # Raised out here, so that it holds no reference to the request and its secret.
        raise ConnectionError(self._failure)

    def _fetch(self, verify: str | bool, timeout: float) -> dict[str, Any]:
        oauth = self._oauth
        form = {
            "grant_type": "client_credentials",
            "client_id": oauth.client_id,
            "client_secret": oauth.client_secret,
            "audience": oauth.audience,
            "scope": oauth.scope,
        }
        # A redirect could take the secret to another host, or off TLS.
        response = requests.post(
            oauth.token_url, form, verify=verify, timeout=timeout, allow_redirects=False
        )
        if response.status_code != 200:
            raise ConnectionError(f"HTTP status {response.status_code}")
        answer = response.json()
        if not isinstance(answer, dict) or not answer.get("access_token"):
            raise ValueError("the answer has no access_token")
        life = float(answer.get("expires_in") or _ASSUMED_TOKEN_LIFE)
        token = {"access_token": answer["access_token"], "expires_at": time.time() + 0.9 * life}
        self._session.token = token
        return token
