"""A TCP proxy on loopback that can drop or stall its connections."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

BUFFER_BYTES = 1 << 16


class FaultyProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _ConnectionHandler)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self._upstream_port = upstream_port
        self._sockets = []
        self._is_forwarding = threading.Event()
        self.restore_connections()

    def drop_connections(self):
        """Close all connections, and each new one until `restore_connections`."""
        self._is_accepting = False
        for connection in self._sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def stall_connections(self):
        """Keep connections open, but forward no data until `restore_connections`."""
        self._is_forwarding.clear()

    def restore_connections(self):
        self._is_accepting = True
        self._is_forwarding.set()

    def forward_connection(self, client):
        if self._is_accepting:
            with socket.create_connection(("127.0.0.1", self._upstream_port)) as upstream:
                self._sockets.extend([client, upstream])
                threading.Thread(target=self._copy_stream, args=(upstream, client), daemon=True).start()
                self._copy_stream(client, upstream)

    def _copy_stream(self, source, target):
        with suppress(OSError):
            while data := source.recv(BUFFER_BYTES):
                self._is_forwarding.wait()
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)


class _ConnectionHandler(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.forward_connection(self.request)


@contextmanager
def run_proxy(upstream_address):
    """Yield a FaultyProxy to the loopback server at `upstream_address`."""
    with FaultyProxy(int(upstream_address.rpartition(":")[2])) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.restore_connections()  # Releases stalled threads.
            proxy.drop_connections()
            proxy.shutdown()
