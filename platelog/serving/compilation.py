"""Compiles a SavedModel's signature with OpenVINO, and caches the result on disk for the next start."""

import io
import mmap
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import openvino
from joblib import cpu_count

from platelog.models.repository import hash_files
from platelog.schemas.signatures import FOOD_MODEL_BATCH_SIZE, MAX_BATCH_SIZE, SCREEN
from platelog.serving.protocol import SavedModel

_BASE_CONFIG = {
    "INFERENCE_PRECISION_HINT": "f32",  # So that the log is the same as from TF-Serving, and on every CPU.
    "ENABLE_CPU_PINNING": False,
}
_CORE = openvino.Core()


def compile_signature(model_directory: Path, signature: str) -> openvino.CompiledModel:
    """Return `signature` of the SavedModel in `model_directory`, compiled for a batch size of 1."""
    # OpenVINO would merge the signatures and confuse their names, so it reads a copy that has only this one.
    saved_model = SavedModel.FromString((model_directory / "saved_model.pb").read_bytes())
    for graph in saved_model.meta_graphs:
        for name in set(graph.signature_def) - {signature}:
            del graph.signature_def[name]
    with TemporaryDirectory() as directory:
        Path(directory, "saved_model.pb").write_bytes(saved_model.SerializeToString())
        Path(directory, "variables").symlink_to((model_directory / "variables").resolve())
        model = _CORE.read_model(directory)
    row_shapes = {port: [dimension.get_length() for dimension in list(port.partial_shape)[1:]] for port in model.inputs}
    model.reshape({port: [1, *shape] for port, shape in row_shapes.items()})
    return _CORE.compile_model(model, "CPU", _make_config(model_directory))


def get_compiled_path(model_directory: Path, signature: str) -> Path:
    """Return the cache file of `signature`: beside the repository, named by a hash of all the compiler's inputs."""
    processor = [_CORE.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    # The index has a checksum of each weight.
    sources = [model_directory / "saved_model.pb", model_directory / "variables" / "variables.index"]
    key = hash_files(sources, repr([signature, openvino.get_version(), processor, _make_config(model_directory)]))
    repository = model_directory.resolve().parents[1]
    return Path(f"{repository}.compiled", model_directory.parent.name, key[:32])


def save_compiled_model(model: openvino.CompiledModel, path: Path) -> None:
    """Write `model` to `path` atomically. The caller must hold the lock of its directory."""
    blob = io.BytesIO()
    model.export_model(blob)
    temporary_path = path.with_name("draft")
    try:
        with temporary_path.open("wb") as file:
            file.write(blob.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def load_compiled_model(model_directory: Path, path: Path) -> openvino.CompiledModel:
    """Return the model in the cache file `path`, which was compiled from `model_directory`."""
    with path.open("rb") as file:
        blob = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    tensor = openvino.Tensor(np.frombuffer(blob, np.uint8), shared_memory=True)
    model = _CORE.import_model(tensor, "CPU", _make_config(model_directory))
    model.blob = blob  # OpenVINO reads small weights in place, so the mapping must stay open.
    # It has copied the large weights, so releasing the file's pages halves the resident memory.
    blob.madvise(mmap.MADV_DONTNEED)
    return model


def _make_config(model_directory: Path) -> dict[str, object]:
    """Return OpenVINO's settings, with as many streams as a typical request can use.

    A stream runs one image. Cores that share an image wait for each other, so they share only if images are few.
    """
    batch_size = MAX_BATCH_SIZE if model_directory.parent.name == SCREEN.model else FOOD_MODEL_BATCH_SIZE
    return _BASE_CONFIG | {"NUM_STREAMS": min(cpu_count(), batch_size), "INFERENCE_NUM_THREADS": cpu_count()}
