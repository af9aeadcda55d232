"""The pretrained checkpoints, read from Hugging Face at a pinned revision or from the user's directory."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors import safe_open

from platelog.errors import PlatelogError
from platelog.models.directories import resolve_local_directory

Weights = dict[str, np.ndarray]

WEIGHTS_VARIABLE = "PLATELOG_WEIGHTS"
WEIGHTS_FILENAME = "model.safetensors"
_HASH_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Checkpoint:
    repository: str
    revision: str
    sha256: str
    """Of the weights file, or of its `byte_ranges` if there are any."""
    byte_ranges: tuple[range, ...] = ()
    """The only bytes of the weights file that are downloaded and read. Empty means the whole file."""

    def fetch_file(self, filename: str = WEIGHTS_FILENAME) -> Path:
        """Return the local path of `filename`: under WEIGHTS_VARIABLE if that is set, else downloaded once."""
        if location := os.environ.get(WEIGHTS_VARIABLE):
            path = resolve_local_directory(location, self.repository) / filename
            if not path.is_file():
                raise PlatelogError(f"{WEIGHTS_VARIABLE} is set to {location}, but {path} does not exist.")
            return path
        from platelog.models.downloads import download_file  # The hub's client is slow to import.

        byte_ranges = self.byte_ranges if filename == WEIGHTS_FILENAME else ()
        try:
            return download_file(self.repository, self.revision, filename, byte_ranges)
        except Exception as error:  # The hub raises its HTTP client's errors as well as its own.
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise PlatelogError(
                f"Could not download {self.repository} from Hugging Face: {cause}\n"
                f"Try again, or set {WEIGHTS_VARIABLE} to a directory that contains {self.repository}/{filename}."
            ) from error

    def load_weights(self, prefix: str = "", rows: Mapping[str, Sequence[int]] | None = None) -> Weights:
        """Return the tensors whose names start with `prefix`, keyed by the rest of their names.

        `rows` maps some of those keys to row indices. Of such a tensor, only those rows are read.
        """
        path = self.fetch_file()
        # The heads were fitted to exactly these weights. Others would give wrong results without any error.
        if (sha256 := _compute_sha256(path, self.byte_ranges)) != self.sha256:
            raise PlatelogError(
                f"{path} is not revision {self.revision} of {self.repository}: its SHA-256 is {sha256}, "
                f"expected {self.sha256}. Delete or replace it."
            )
        with safe_open(path, "numpy") as file:
            names = [name.removeprefix(prefix) for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            sliced = {
                name: np.stack([file.get_slice(prefix + name)[index] for index in indices])
                for name, indices in (rows or {}).items()
            }
            return {name: file.get_tensor(prefix + name) for name in names if name not in sliced} | sliced


def _compute_sha256(path: Path, byte_ranges: Sequence[range]) -> str:
    """Return the hex digest of the concatenated `byte_ranges` of `path`, or of the whole file if there are none."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for byte_range in byte_ranges or [range(path.stat().st_size)]:
            file.seek(byte_range.start)
            for offset in byte_range[::_HASH_CHUNK_BYTES]:
                digest.update(file.read(min(_HASH_CHUNK_BYTES, byte_range.stop - offset)))
    return digest.hexdigest()


SIGLIP = Checkpoint(
    "google/siglip2-base-patch16-224",
    "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
)
SIGLIP_IMAGES = replace(
    SIGLIP,
    sha256="6fe38e4e77df5f63da0f0ab0b38bacd10f13122921b8c28c7d2926ad9701c3d9",
    # The safetensors header, and the tensors of `vision_model`.
    byte_ranges=(range(49_024), range(1_129_264_008, 1_500_800_904)),
)
DINO = Checkpoint(
    "facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
)
MOBILENET = Checkpoint(
    "timm/mobilenetv3_large_100.ra_in1k",
    "96f46a1c52932f27492dff66c72378eb99b443a7",
    "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
)
