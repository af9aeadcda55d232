"""The embedded server: a TF-Serving model repository, served from threads of this process."""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import grpc

from platelog.errors import PlatelogError
from platelog.serving import credentials
from platelog.serving.batching import MAX_QUEUED_IMAGES
from platelog.serving.configs import find_served_versions
from platelog.serving.connection import TLS_SCHEME
from platelog.serving.services import ModelServicer, ServedModel

_GRPC_OPTIONS = [
    ("grpc.max_receive_message_length", 256 << 20),
    # By default gRPC shares a port that is in use, and each of the two servers would get some of the calls.
    ("grpc.so_reuseport", 0),
]
_MAX_PORT = 65535
# On macOS a socket's path has at most 103 bytes, of which the private directory and the socket's name take 25.
_MAX_TEMP_PATH_BYTES = 75


@contextmanager
def serve_repository(
    repository: Path, port: int, host: str = "127.0.0.1", tls: tuple[Path, Path] | None = None, token: str | None = None
) -> Iterator[str]:
    """Serve `repository` over TCP until the context exits, and yield the address.

    A `port` of 0 selects a free one. `tls` has the paths of a certificate and its key.
    If there is a `token`, callers must send it.
    """
    if not 0 <= port <= _MAX_PORT:
        raise PlatelogError(f"The port must be from 0 to {_MAX_PORT}, not {port}")
    if not host:
        raise PlatelogError("The host to listen on is empty: expected a name or an IP address")
    if token and not tls:
        raise PlatelogError("A token is set, and clients send one only over TLS. Give --tls-cert and --tls-key")
    if ":" in host:  # An IPv6 address.
        host = f"[{host.strip('[]')}]"
    tls_credentials = credentials.load_server_credentials(*tls) if tls else None
    with _run_server(repository, f"{host}:{port}", tls_credentials, token) as bound_port:
        yield f"{TLS_SCHEME if tls else ''}{host}:{bound_port}"


@contextmanager
def start_private_server(repository: Path) -> Iterator[str]:
    """Serve `repository` on a Unix socket in a directory that only this user can access, and yield the address."""
    parent = None if len(os.fsencode(tempfile.gettempdir())) <= _MAX_TEMP_PATH_BYTES else "/tmp"
    with tempfile.TemporaryDirectory(prefix="platelog-", dir=parent) as directory:
        address = f"unix:{quote(directory)}/socket"
        with _run_server(repository, address):
            yield address


@contextmanager
def _run_server(
    repository: Path, address: str, tls_credentials: grpc.ServerCredentials | None = None, token: str | None = None
) -> Iterator[int]:
    """Serve on `address` until the context exits, and yield the bound port."""
    with ExitStack() as stack:
        models = []
        for (name, version), directory in find_served_versions(repository).items():
            model = ServedModel(name, version, directory)
            stack.callback(model.close)
            models.append(model)
        # A queued call occupies a thread. With more threads than the queues can fill, status calls never wait.
        # The threads are created on demand.
        queue_count = sum(len(model.batchers) for model in models)
        executor = ThreadPoolExecutor(2 * MAX_QUEUED_IMAGES * queue_count, thread_name_prefix="serving")
        stack.callback(executor.shutdown, wait=False)

        interceptors = [credentials.TokenInterceptor(token)] if token else []
        server = grpc.server(executor, ModelServicer(models).build_handlers(), interceptors, _GRPC_OPTIONS)
        try:
            if tls_credentials:
                port = server.add_secure_port(address, tls_credentials)
            else:
                port = server.add_insecure_port(address)
        except RuntimeError:
            raise PlatelogError(f"Cannot listen on {address}: it is in use, or this process may not bind it") from None
        server.start()
        stack.callback(server.stop, grace=None)
        yield port
