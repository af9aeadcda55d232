"""Measures the client CPU time, network bytes and server CPU time of a frame. CPU time is robust to other load.

    python -m benchmarks.feeding STUDY

The server is another process. It either runs the real models, or repeats their last outputs without delay, as an
infinitely fast GPU would.
"""

import multiprocessing
import os
import resource
import socket
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import trustme

from benchmarks.floor import list_jpeg_files
from platelog.cameras.decoding import decode_model_input
from platelog.models.repository import ensure_cached_repository
from platelog.schemas.signatures import INPUT_NAME, SCREEN, SIGNATURES
from platelog.serving import credentials, servable
from platelog.serving.client import PredictClient
from platelog.serving.connection import TLS_SCHEME
from platelog.serving.server import serve_repository
from platelog.serving.tensors import Arrays

_INFERENCE_IMAGE_COUNT = 16
_TRANSFER_IMAGE_COUNT = 1024
_RELAY_BUFFER_BYTES = 1 << 20

Counters = dict[str, float]
"""`client_seconds`, `server_seconds`, `sent_bytes`, `received_bytes`, and an image count for each signature's name."""


class MeteredServer:
    """The embedded server over TLS, behind a TCP relay that counts bytes."""

    def __init__(self) -> None:
        self._counters: Counters = defaultdict(float)
        self._lock = threading.Lock()
        self._skip_inference = False
        self._load_real_runtime = servable.load_runtime

    def serve_forever(self, certificate_path: Path, control: Connection) -> None:
        """Send the address on `control`. Then read `skip_inference` flags from it, and answer with the counters."""
        with (
            patch.object(servable, "load_runtime", self._load_metered_runtime),
            serve_repository(ensure_cached_repository(), 0, tls=(certificate_path, certificate_path)) as address,
            socket.create_server(("127.0.0.1", 0)) as listener,
        ):
            server_port = int(address.rpartition(":")[2])
            threading.Thread(target=self._accept_connections, args=(listener, server_port), daemon=True).start()
            control.send(f"{TLS_SCHEME}127.0.0.1:{listener.getsockname()[1]}")
            while True:
                self._skip_inference = control.recv()
                control.send({**self._counters, "server_seconds": time.process_time()})

    def _increment_counter(self, name: str, amount: int) -> None:
        with self._lock:
            self._counters[name] += amount

    def _load_metered_runtime(self, model_directory: Path, signature_name: str) -> servable.Runtime:
        real_runtime = self._load_real_runtime(model_directory, signature_name)
        last_outputs: dict[str, np.ndarray] = {}

        def run_batch(inputs: Arrays) -> Arrays:
            batch_size = len(inputs[INPUT_NAME])
            self._increment_counter(signature_name, batch_size)
            if self._skip_inference:
                return {name: array[:1].repeat(batch_size, axis=0) for name, array in last_outputs.items()}
            last_outputs.update(real_runtime(inputs))
            return dict(last_outputs)

        return run_batch

    def _accept_connections(self, listener: socket.socket, server_port: int) -> None:
        while True:
            client, _ = listener.accept()
            server = socket.create_connection(("127.0.0.1", server_port))
            for direction in ((client, server, "sent_bytes"), (server, client, "received_bytes")):
                threading.Thread(target=self._copy_bytes, args=direction, daemon=True).start()

    def _copy_bytes(self, source: socket.socket, destination: socket.socket, counter_name: str) -> None:
        with suppress(OSError):
            while data := source.recv(_RELAY_BUFFER_BYTES):
                self._increment_counter(counter_name, len(data))
                destination.sendall(data)


def _run_server(certificate_path: Path, control: Connection) -> None:
    MeteredServer().serve_forever(certificate_path, control)


def _measure_per_image(
    control: Connection, workload: Callable[[], object], image_count: int, *, skip_inference: bool
) -> Counters:
    """Return the increase in each counter during `workload`, divided by `image_count`. An absent counter is 0."""

    def read_counters() -> Counters:
        control.send(skip_inference)
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return control.recv() | {"client_seconds": time.process_time() + children.ru_utime + children.ru_stime}

    before = read_counters()
    workload()
    after = read_counters()
    return defaultdict(float, {name: (total - before.get(name, 0)) / image_count for name, total in after.items()})


def _decode_images(paths: Sequence[Path]) -> list[np.ndarray]:
    return [decode_model_input(path.read_bytes()) for path in paths]


def _report_request_costs(control: Connection, address: str, frame_paths: Sequence[Path]) -> None:
    """Print the cost of an image for each signature, and the client's cost including reading and decoding."""
    images = _decode_images(frame_paths[:_INFERENCE_IMAGE_COUNT])
    repeated_images = (images * _TRANSFER_IMAGE_COUNT)[:_TRANSFER_IMAGE_COUNT]
    with PredictClient(address) as client:
        for signature in SIGNATURES:
            client.predict(signature, images[:1])  # Loads the runtime.
        print(f"{'For each image':<16}{'client ms':>10}{'bytes out':>11}{'bytes in':>10}{'server ms':>11}")
        for signature in SIGNATURES:
            inference = _measure_per_image(
                control, partial(client.predict, signature, images), len(images), skip_inference=False
            )
            transfer = _measure_per_image(
                control, partial(client.predict, signature, repeated_images), len(repeated_images), skip_inference=True
            )
            print(
                f"{signature.name:<16}{1e3 * transfer['client_seconds']:10.2f}{transfer['sent_bytes']:11,.0f}"
                f"{transfer['received_bytes']:10,.0f}{1e3 * inference['server_seconds']:11.1f}"
            )
        sample_paths = frame_paths[:_TRANSFER_IMAGE_COUNT]
        cost = _measure_per_image(
            control,
            lambda: client.predict(SCREEN, _decode_images(sample_paths)),
            len(sample_paths),
            skip_inference=True,
        )
    seconds = cost["client_seconds"]
    print(f"Reading, decoding and sending: {1e3 * seconds:.1f} ms, {1 / seconds:.0f} frames a core-second")


def _report_run_cost(control: Connection, address: str, study_directory: Path, log_directory: Path) -> None:
    """Print the cost of a frame in a whole `platelog run` with the real models."""
    frame_paths = list_jpeg_files(study_directory)
    command = [sys.executable, "-m", "platelog", "run", str(study_directory), str(log_directory), "--serving", address]
    run_pipeline = partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
    cost = _measure_per_image(control, run_pipeline, len(frame_paths), skip_inference=False)
    mean_file_bytes = np.mean([path.stat().st_size for path in frame_paths])
    print(f"A whole run, for each of its {len(frame_paths):,} frames of {mean_file_bytes:,.0f} bytes:")
    print(
        f"  {1e3 * cost['client_seconds']:.1f} ms of worker, {1e3 * cost['server_seconds']:.1f} ms of server, "
        f"{cost['sent_bytes']:,.0f} bytes"
    )
    print("  " + ", ".join(f"{cost[signature.name]:.3f} images for {signature.name}" for signature in SIGNATURES))


def run_benchmark(study_directory: Path) -> None:
    with TemporaryDirectory() as temporary_directory:
        authority_path = Path(temporary_directory, "ca.crt")
        certificate_path = Path(temporary_directory, "server.pem")
        authority = trustme.CA()
        authority.cert_pem.write_to_path(str(authority_path))
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(str(certificate_path))
        os.environ[credentials.CA_FILE_VARIABLE] = str(authority_path)

        control, server_control = multiprocessing.Pipe()
        spawn_context = multiprocessing.get_context("spawn")
        spawn_context.Process(target=_run_server, args=(certificate_path, server_control), daemon=True).start()
        server_control.close()
        address = control.recv()
        _report_request_costs(control, address, list_jpeg_files(study_directory))
        _report_run_cost(control, address, study_directory, Path(temporary_directory, "log"))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Expected a study of JPEG frames: python -m benchmarks.feeding STUDY")
    run_benchmark(Path(sys.argv[1]))
