"""A certificate for loopback, and an OAuth token endpoint."""

import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

from tests.support.requirements import require_program

SECRET = "hunter2"


def make_certificate(directory):
    """Return the files of a self-signed certificate and its key."""
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    options = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
        " -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    )
    command = [require_program("openssl", "openssl"), *options.split()]
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


class TokenServer(HTTPServer):
    """Gives a new token for `SECRET`. `forms` lists the requests, and `valid` the tokens."""

    def __init__(self, certificate_and_key=None):
        super().__init__(("127.0.0.1", 0), _TokenHandler)
        if certificate_and_key:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate_and_key)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        scheme = "https" if certificate_and_key else "http"
        self.url = f"{scheme}://127.0.0.1:{self.server_port}/token"
        self.forms = []
        self.valid = set()
        self.expires_in = 3600

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def accepts(self, header):
        return header in {f"Bearer {token}" for token in tuple(self.valid)}


class _TokenHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        server.forms.append(form)
        if self.path != "/token":
            self._answer(307, {}, Location="/token")
        elif form["client_secret"] != SECRET:
            self._answer(401, {"error": "invalid_client", "you_sent": form})
        else:
            server.valid.add(token := f"access-{len(server.forms)}")
            self._answer(200, {"access_token": token, "expires_in": server.expires_in})

    def log_message(self, *arguments):
        pass

    def _answer(self, status, body, **headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())
