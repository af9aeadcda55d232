"""Emulators of Cloud Storage and Pub/Sub, on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, urlsplit

from gcp_storage_emulator.server import create_server

from tests.support import wait_until

PAGE_SIZE = 4
REQUESTS_PER_FAILURE = 60
MAX_FAILURE_COUNT = 4


class StorageProxy(ThreadingHTTPServer):
    """Adds what the storage emulator lacks: pagination, generation preconditions and occasional 503 responses.

    It calls `before_request(method, path, body)`, which a test can replace to delay a request.
    """

    def __init__(self, emulator_port, bucket):
        super().__init__(("127.0.0.1", 0), _StorageRequestHandler)
        self.address = f"http://127.0.0.1:{self.server_address[1]}"
        self.before_request = lambda method, path, body: None
        self.failure_count = 0
        self.page_token_count = 0
        self._request_count = 0
        self._emulator_port = emulator_port
        self._bucket = bucket
        self._lock = threading.Lock()

    def get_response(self, method, path, headers, body):
        """Return the status, headers and body of the response to a request."""
        self.before_request(method, path, body)
        url = urlsplit(path)
        with self._lock:
            self._request_count += 1
            if self._request_count % REQUESTS_PER_FAILURE == 0 and self.failure_count < MAX_FAILURE_COUNT:
                self.failure_count += 1
                return HTTPStatus.SERVICE_UNAVAILABLE, {}, b"{}"
            if not self._is_precondition_met(url, body):
                return HTTPStatus.PRECONDITION_FAILED, {}, b"{}"
            response = self._send_request(method, path, body, headers)
            response_body = response.read()
        if method == "GET" and url.path.rstrip("/").endswith("/o") and response.status == HTTPStatus.OK:
            page_token = parse_qs(url.query).get("pageToken", [""])[0]
            self.page_token_count += bool(page_token)
            response_body = json.dumps(_select_page(json.loads(response_body), page_token)).encode()
        return response.status, dict(response.getheaders()), response_body

    def _send_request(self, method, path, body=None, headers=None):
        connection = HTTPConnection("127.0.0.1", self._emulator_port)
        connection.request(method, path, body, headers or {})
        return connection.getresponse()

    def _is_precondition_met(self, url, body):
        """Evaluate `ifGenerationMatch` for a deletion or a multipart upload. An absent object has generation 0."""
        expected_generations = parse_qs(url.query).get("ifGenerationMatch")
        if not expected_generations:
            return True
        object_path = url.path
        if url.path.startswith("/upload/"):
            metadata = json.loads(next(line for line in body.splitlines() if line.startswith(b"{")))
            object_path = f"/storage/v1/b/{self._bucket}/o/{quote(metadata['name'], safe='')}"
        response = self._send_request("GET", object_path)
        generation = json.load(response)["generation"] if response.status == HTTPStatus.OK else "0"
        return expected_generations == [generation]


class _StorageRequestHandler(BaseHTTPRequestHandler):
    def forward_request(self):
        request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, body = self.server.get_response(self.command, self.path, self.headers, request_body)
        headers = {name.title(): value for name, value in headers.items()} | {"Content-Length": len(body)}
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        with suppress(BrokenPipeError):  # gcsfs sends two requests concurrently, and cancels the slower one.
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = forward_request


def _select_page(listing, page_token):
    """Return `listing` with only the first PAGE_SIZE objects and prefixes whose names sort after `page_token`."""
    objects = {item["name"]: item for item in listing["items"]}
    prefixes = set(listing["prefixes"])
    remaining_names = sorted(name for name in objects.keys() | prefixes if name > page_token)
    names = remaining_names[:PAGE_SIZE]
    page = listing | {
        "items": [objects[name] for name in names if name not in prefixes],
        "prefixes": [name for name in names if name in prefixes],
    }
    if len(remaining_names) > PAGE_SIZE:
        page["nextPageToken"] = names[-1]
    return page


@contextmanager
def run_storage_emulator(bucket):
    """Yield a StorageProxy to an in-memory emulator that has the empty `bucket`."""
    port = _find_free_port()
    emulator = create_server("127.0.0.1", port, in_memory=True, default_bucket=bucket)
    emulator.start()
    with StorageProxy(port, bucket) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
            emulator.stop()


@contextmanager
def run_pubsub_emulator(executable):
    """Yield the address of a Pub/Sub emulator."""
    port = _find_free_port()
    with subprocess.Popen([executable, "--host=127.0.0.1", f"--port={port}"], start_new_session=True) as emulator:
        try:
            wait_until(lambda: _is_listening(port))
            yield f"127.0.0.1:{port}"
        finally:
            os.killpg(emulator.pid, signal.SIGKILL)


def find_pubsub_executable():
    """Return the path of the emulator in the installation of the Google Cloud CLI, or None."""
    sdk_directory = os.path.realpath(shutil.which("gcloud") or "/").rpartition("/bin/")[0]
    return shutil.which(f"{sdk_directory}/platform/pubsub-emulator/bin/cloud-pubsub-emulator")


def _find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
