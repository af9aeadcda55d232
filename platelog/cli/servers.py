"""The commands for the models and their servers: `fetch-models`, `serve` and `export-models`."""

import shlex
import shutil
import signal
import threading
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from platelog.analysis.outputs import OutputGuard
from platelog.errors import PlatelogError


def fetch_models() -> None:
    """Download, convert and compile the models now, instead of on first use."""
    from platelog.models.repository import ensure_cached_repository
    from platelog.serving.configs import find_served_versions
    from platelog.serving.servable import load_runtime, read_signatures

    repository = ensure_cached_repository()
    for model_directory in find_served_versions(repository).values():
        for signature in read_signatures(model_directory):
            load_runtime(model_directory, signature)
    print(f"The models are in {repository}")


def serve_models(
    port: Annotated[int, typer.Option(help="The port to listen on; 0 selects a free port.")] = 8500,
    host: Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 is every interface.")] = "127.0.0.1",
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate chain, for TLS.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="The PEM private key of that certificate.")] = None,
) -> None:
    """Serve the models over TF-Serving's gRPC protocol. If PLATELOG_SERVING_TOKEN is set, clients need that token."""
    from platelog.models.repository import ensure_cached_repository
    from platelog.serving import credentials, server

    if bool(tls_cert) != bool(tls_key):
        raise PlatelogError("TLS needs both --tls-cert and --tls-key, but only one was given.")
    tls_paths = (tls_cert, tls_key) if tls_cert and tls_key else None
    repository = ensure_cached_repository()
    with server.serve_repository(repository, port, host, tls_paths, credentials.read_token()) as address:
        stop_event = threading.Event()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: stop_event.set())
        print(f"Serving on {address}", flush=True)
        stop_event.wait()


def export_models(
    destination: Annotated[str, typer.Argument(metavar="DIR", help="A directory, or a gs:// URL.")],
) -> None:
    """Write a model repository and its configuration files for stock TF-Serving."""
    if "://" in destination:
        _upload_repository(destination)
        print(f"Wrote the models and their configs to {destination}. They expect it to be mounted at /models.")
        return
    output_directory = Path(destination)
    OutputGuard().resolve_output_path(output_directory)
    _write_repository(output_directory)
    volume = shlex.quote(f"{output_directory.resolve()}:/models:ro")
    print(f"Wrote the models and their configs to {output_directory}. To serve them:")
    print(
        f"  docker run --rm -p 127.0.0.1:8500:8500 -v {volume} "
        "tensorflow/serving:2.20.0 --model_config_file=/models/models.config "
        "--enable_batching --batching_parameters_file=/models/batching.config"
    )


def _write_repository(output_directory: Path) -> None:
    """Write the SavedModels, their warm-up requests and TF-Serving's configuration files to `output_directory`."""
    from platelog.models.repository import compute_model_versions, ensure_cached_repository
    from platelog.serving.configs import write_configs
    from platelog.serving.warm_up import write_warmup_requests

    shutil.copytree(ensure_cached_repository(), output_directory, dirs_exist_ok=True)
    versions = compute_model_versions()
    write_configs(output_directory, versions)
    write_warmup_requests(output_directory, versions)


def _upload_repository(url: str) -> None:
    """Upload a repository to `url`, deepest files first, so that the configs appear after the models that they name."""
    from platelog.filesystem import Directory

    with TemporaryDirectory() as temporary_name:
        staging_directory = Path(temporary_name)
        _write_repository(staging_directory)
        remote_directory = Directory(url)
        paths = [path for path in staging_directory.rglob("*") if path.is_file()]
        for path in sorted(paths, key=lambda path: len(path.parts), reverse=True):
            remote_directory.write_bytes(path.relative_to(staging_directory).as_posix(), path.read_bytes())
