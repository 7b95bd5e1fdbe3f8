"""A loopback TCP proxy whose connections can go silent, as they do when a NAT forgets them."""

import contextlib
import select
import socket
import threading
import time


class Proxy:
    def __init__(self, target_port, delay=0):
        self._delay = delay
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        self._servers = set()
        self._muted = set()
        self._pumps = []
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        _hang_up(self._listener)
        self._acceptor.join()
        for end in self._sockets:
            _hang_up(end)
        for pump in self._pumps:
            pump.join()
        for end in (self._listener, *self._sockets):
            end.close()

    def go_silent(self):
        """Lose all that is sent on the present connections, without closing them."""
        self._muted.update(self._sockets)

    def lose_replies(self):
        """The same, but only for what the server sends."""
        self._muted.update(self._servers)

    def _accept(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            try:
                server = socket.create_connection(self._target)
            except OSError:
                client.close()
                continue
            self._sockets += [client, server]
            self._servers.add(server)
            self._pumps.append(threading.Thread(target=self._pump, args=(client, server)))
            self._pumps[-1].start()

    def _pump(self, client, server):
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            while True:
                end = select.select([client, server], [], [])[0][0]
                if not (data := end.recv(65536)):
                    break
                time.sleep(self._delay)
                if end not in self._muted:
                    (server if end is client else client).sendall(data)
        if server not in self._muted:
            _hang_up(client)
            _hang_up(server)


def _hang_up(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
