"""The cached model repository, converted once from the pretrained weights and the heads."""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from platelog.errors import PlatelogError
from platelog.models.directories import get_cache_directory
from platelog.models.head_files import get_head_path, get_heads_directory, list_food_heads
from platelog.models.pretrained import DINO, MOBILENET, SIGLIP, SIGLIP_IMAGES, Checkpoint
from platelog.schemas.signatures import SCENE, SCREEN

_GRAPH_VERSION = "2"
"""Increment this when a change to the networks' code changes their outputs."""


def compute_model_versions() -> dict[str, int]:
    """Return each model's version by its name. A version is a hash of weights, so equal versions give equal outputs."""
    directory = get_heads_directory()
    return {
        SCREEN.model: _compute_version([MOBILENET], ["screen"]),
        SCENE.model: _compute_version([SIGLIP, DINO], list_food_heads(directory)),
    }


def _compute_version(encoders: Iterable[Checkpoint], head_names: Iterable[str]) -> int:
    head_paths = (get_head_path(get_heads_directory(), name) for name in head_names)
    salt = _GRAPH_VERSION + "".join(encoder.sha256 for encoder in encoders)
    return int(hash_files(head_paths, salt)[:8], 16)


def ensure_cached_repository() -> Path:
    """Return the repository's path, after downloading and converting the models if they are not in the cache.

    Of several processes that start together, one converts and the others wait.
    """
    source_paths = sorted(Path(__file__).parent.rglob("*.py"))
    repository = get_cache_directory() / "models" / hash_files(source_paths, str(compute_model_versions()))[:16]
    if repository.exists():
        return repository
    repository.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(repository.parent / "lock"):
        if not repository.exists():
            _build_repository(repository)
    return repository


def _build_repository(repository: Path) -> None:
    # In this process, so that the user sees the progress bars.
    for encoder in (MOBILENET, DINO, SIGLIP_IMAGES):
        encoder.fetch_file()
    print(f"Converting the models, once, into {repository}", file=sys.stderr)
    temporary_directory = repository.with_name("partial")
    shutil.rmtree(temporary_directory, ignore_errors=True)
    # In a subprocess, because TensorFlow never releases its memory.
    command = [sys.executable, "-P", "-m", "platelog.models.export", str(temporary_directory)]
    process = subprocess.run(command, stderr=subprocess.PIPE, text=True)
    if process.returncode:
        last_line = process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
        raise PlatelogError(f"Could not convert the models: {last_line.partition('Error: ')[2] or last_line}")
    temporary_directory.rename(repository)


def hash_files(paths: Iterable[Path], salt: str) -> str:
    """Return the SHA-256 hex digest of `salt` followed by the contents of `paths`."""
    return hashlib.sha256(salt.encode() + b"".join(path.read_bytes() for path in paths)).hexdigest()
