"""A real Redis server on a free loopback port."""

import socket
import subprocess
import tempfile

from tests.support.requirements import require_program
from tests.support.waiting import wait_until


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RedisServer:
    """Use it in a `with` block. A `durable` one keeps every write across `kill` and `start`."""

    def __init__(self, *options, durable=False):
        self._program = require_program("redis-server", "redis-server")
        self._options = [*options, "--bind", "127.0.0.1", "--save", "", "--loglevel", "warning"]
        if durable:
            self._options += ["--appendonly", "yes", "--appendfsync", "always"]
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"

    def __enter__(self):
        self._directory = tempfile.TemporaryDirectory()
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()
        self._directory.cleanup()

    def start(self):
        self._process = subprocess.Popen(
            [self._program, "--port", str(self.port), *self._options],
            cwd=self._directory.name,
            stdout=subprocess.DEVNULL,
        )
        wait_until(self._is_ready)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _is_ready(self):
        assert self._process.poll() is None, "redis-server could not start"
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(100).startswith((b"+PONG", b"-NOAUTH"))
        except OSError:
            return False
