"""Trained weights on disk: one safetensors file for each head. Reading them needs no Keras."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from platelog.errors import PlatelogError
from platelog.models.directories import resolve_local_directory

HEADS_VARIABLE = "PLATELOG_HEADS"
SHIPPED_HEADS_DIRECTORY = Path(__file__).with_name("weights")
FOOD_HEADS = (
    *("eating", "dishes", "tokens", "masks", "names"),
    *("direct", "reference", "depth", "energy_map", "energy_sum", "strangeness"),
)
"""The heads that are exported in the food model."""
OPTIONAL_FOOD_HEADS = ("vessel", "activity", "owners")
"""Further heads of the food model, which a directory of format 1 lacks."""
CLIENT_HEADS = ("foods", "calibration")
"""The heads that are applied in postprocessing, outside the model server."""
HEADS = ("screen", *FOOD_HEADS, *CLIENT_HEADS)
_FORMAT_VERSION = "1"

HeadSizes = Mapping[str, float]
"""The arguments of a head's builder. A file of format 1 stores none, and has the builder's defaults."""


def get_heads_directory() -> Path:
    """Return the local directory of the heads in PLATELOG_HEADS, or of the shipped heads if it is not set."""
    return resolve_local_directory(os.environ.get(HEADS_VARIABLE) or str(SHIPPED_HEADS_DIRECTORY))


def get_head_path(directory: Path, head_name: str) -> Path:
    """Return the file of `head_name` in `directory`, or raise PlatelogError if it does not exist."""
    path = directory / f"{head_name}.safetensors"
    if not path.is_file():
        raise PlatelogError(
            f"{path} does not exist. {HEADS_VARIABLE} must name a directory that `platelog train` wrote."
        )
    return path


def list_food_heads(directory: Path) -> list[str]:
    """Return FOOD_HEADS, followed by those of OPTIONAL_FOOD_HEADS that `directory` has."""
    return [*FOOD_HEADS, *(name for name in OPTIONAL_FOOD_HEADS if (directory / f"{name}.safetensors").is_file())]


def copy_heads(output_directory: Path) -> None:
    """Copy the current heads that `output_directory` lacks into it."""
    output_directory.mkdir(parents=True, exist_ok=True)
    # The optional heads belong to the token head that they were trained with.
    has_own_tokens = (output_directory / "tokens.safetensors").exists()
    for head_name in HEADS if has_own_tokens else {*HEADS, *list_food_heads(get_heads_directory())}:
        output_path = output_directory / f"{head_name}.safetensors"
        if not output_path.exists():
            shutil.copyfile(get_head_path(get_heads_directory(), head_name), output_path)


def read_head(directory: Path, head_name: str) -> dict[str, np.ndarray]:
    """Return the arrays of `head_name` in `directory` as float32, by key."""
    return {key: array.astype(np.float32) for key, array in load_file(get_head_path(directory, head_name)).items()}


def read_head_sizes(directory: Path, head_name: str) -> HeadSizes:
    path = get_head_path(directory, head_name)
    try:
        with safe_open(path, "numpy") as file:
            return json.loads((file.metadata() or {}).get("sizes", "{}"))
    except SafetensorError as error:
        raise PlatelogError(f"{path} is not a safetensors file: {error}") from error


def write_head(
    directory: Path, head_name: str, arrays: Mapping[str, np.ndarray], sizes: HeadSizes | None = None
) -> None:
    """Write `arrays` as float16 to the file of `head_name` in `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    float16_arrays = {key: np.ascontiguousarray(array, np.float16) for key, array in arrays.items()}
    # One key, because safetensors writes several in random order, and a model's version is a hash of its files.
    # A file with the key `sizes` is of format 2.
    metadata = {"sizes": json.dumps(dict(sizes))} if sizes else {"format": _FORMAT_VERSION}
    save_file(float16_arrays, directory / f"{head_name}.safetensors", metadata)
