"""Loads a SavedModel for serving: its signature definitions, and for each a function from arrays to arrays."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import openvino
from filelock import FileLock
from google.protobuf.message import DecodeError

from platelog.errors import PlatelogError
from platelog.schemas.signatures import GOLDEN_OUTPUTS_PATH, INPUT_NAME
from platelog.serving import compilation
from platelog.serving.protocol import Message, SavedModel
from platelog.serving.tensors import Arrays

Runtime = Callable[[Arrays], Arrays]
"""Runs one signature on a batch. It must be called from one thread at a time."""

_GOLDEN_TOLERANCE = 0.01  # As a fraction of an output's largest magnitude.


def read_signatures(model_directory: Path) -> dict[str, Message]:
    """Return the SignatureDef of each served signature, by name. This is fast, because it reads no weights."""
    try:
        graphs = SavedModel.FromString((model_directory / "saved_model.pb").read_bytes()).meta_graphs
    except (OSError, DecodeError) as error:
        raise PlatelogError(f"Cannot read the model in {model_directory}: {error}") from error
    for graph in graphs:
        if list(graph.meta_info_def.tags) == ["serve"]:
            # Names such as __saved_model_init_op are internal.
            return {name: signature for name, signature in graph.signature_def.items() if not name.startswith("__")}
    raise PlatelogError(f"The model in {model_directory} has no graph with the tag 'serve'")


def load_runtime(model_directory: Path, signature: str) -> Runtime:
    """Return `signature` as an OpenVINO runtime, from the cache if possible.

    On a CPU, OpenVINO runs the frame classifier three times as fast as TensorFlow.
    """
    compiled_path = compilation.get_compiled_path(model_directory, signature)
    golden_path = model_directory / GOLDEN_OUTPUTS_PATH.format(signature)

    def load_from_cache() -> Runtime | None:
        """Return None if the cache file is missing or corrupt, or gives wrong outputs."""
        try:
            return _make_verified_runtime(compilation.load_compiled_model(model_directory, compiled_path), golden_path)
        except (OSError, ValueError, RuntimeError, PlatelogError):
            return None

    if runtime := load_from_cache():
        return runtime
    # With a full or read-only disk, the only consequence is that the next start compiles again.
    with contextlib.suppress(OSError):
        compiled_path.parent.mkdir(parents=True, exist_ok=True)
        # One signature of a model at a time, across processes: compiling takes four times its size in memory.
        with FileLock(compiled_path.with_name("lock")):
            if runtime := load_from_cache():
                return runtime
            compilation.save_compiled_model(compilation.compile_signature(model_directory, signature), compiled_path)
        if runtime := load_from_cache():
            return runtime
    return _make_verified_runtime(compilation.compile_signature(model_directory, signature), golden_path)


def _make_verified_runtime(model: openvino.CompiledModel, golden_path: Path) -> Runtime:
    """Return a runtime for `model`, after checking that it reproduces TensorFlow's outputs in `golden_path`, if any.

    A faulty compilation raises no error, but gives wrong outputs.
    """
    if golden_path.exists():
        golden = dict(np.load(golden_path))
        outputs = _run_model(model, {INPUT_NAME: golden.pop(INPUT_NAME)})
        for name, expected in golden.items():
            if not np.allclose(outputs[name].astype(float), expected, atol=_GOLDEN_TOLERANCE * np.abs(expected).max()):
                raise PlatelogError(
                    f"OpenVINO's output {golden_path.stem}/{name} differs from TensorFlow's in {golden_path} "
                    f"by more than {_GOLDEN_TOLERANCE:.0%}. Run the command again."
                )
    return functools.partial(_run_model, model)


def _run_model(model: openvino.CompiledModel, inputs: Arrays) -> Arrays:
    # One request for each image: as fast as a batch, in far less memory, and no output depends on the batch.
    row_count = len(next(iter(inputs.values())))
    requests = [model.create_infer_request() for _ in range(row_count)]
    for row, request in enumerate(requests):
        request.start_async({name: array[row : row + 1] for name, array in inputs.items()})
    for request in requests:
        request.wait()
    results = [request.results for request in requests]
    rows_by_name = {port.any_name: [result[port] for result in results] for port in model.outputs}
    return {name: np.concatenate(rows) if rows[0].ndim else rows[0] for name, rows in rows_by_name.items()}
