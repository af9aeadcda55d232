"""The config files of a TF-Serving model repository, and the versions that they select."""

import uuid
from collections.abc import Mapping
from pathlib import Path

from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from platelog.errors import PlatelogError
from platelog.schemas.signatures import MAX_BATCH_SIZE

MODELS_CONFIG = "models.config"
BATCHING_CONFIG = "batching.config"

BATCH_SIZES = (1, 2, 4, 8, 16, MAX_BATCH_SIZE)
"""TF-Serving pads each batch to one of these, because a GPU tunes its kernels again for every new size."""

# Fields of BatchingParameters, a message that tensorflow-serving-api does not ship.
_BATCHING_PARAMETERS = {
    "max_batch_size": MAX_BATCH_SIZE,
    "batch_timeout_micros": 2000,
    "max_enqueued_batches": 16,
    "num_batch_threads": 2,
}


def write_configs(repository: Path, versions: Mapping[str, int]) -> None:
    """Write the configs that pin `versions`, for a TF-Serving that has `repository` mounted at /models."""
    config = ModelServerConfig()
    for name, version in versions.items():
        model = config.model_config_list.config.add(name=name, base_path=f"/models/{name}", model_platform="tensorflow")
        model.model_version_policy.specific.versions.append(version)
    batching = "".join(f"{field} {{ value: {value} }}\n" for field, value in _BATCHING_PARAMETERS.items())
    batching += f"allowed_batch_sizes: {list(BATCH_SIZES)}\n"
    repository.mkdir(parents=True, exist_ok=True)
    _write_atomically(repository / BATCHING_CONFIG, batching)
    _write_atomically(repository / MODELS_CONFIG, text_format.MessageToString(config))


def find_served_versions(repository: Path) -> dict[tuple[str, int], Path]:
    """Return the directory of each (model, version) that models.config pins, or else of each model's highest."""
    directories_by_model: dict[str, dict[int, Path]] = {}
    for graph_path in sorted(repository.glob("*/*/saved_model.pb")):
        directory = graph_path.parent
        if directory.name.isdecimal():
            directories_by_model.setdefault(directory.parent.name, {})[int(directory.name)] = directory
    config_path = repository / MODELS_CONFIG
    pins = _read_pinned_versions(config_path) if config_path.exists() else {name: [] for name in directories_by_model}
    if not pins:
        raise PlatelogError(f"{repository} has no model to serve: expected <model>/<version>/saved_model.pb")

    served = {}
    for name, pinned_versions in pins.items():
        directories = directories_by_model.get(name, {})
        for version in pinned_versions or [max(directories, default=1)]:
            if version not in directories:
                raise PlatelogError(f"{config_path} requires {name}/{version}/saved_model.pb, which does not exist")
            served[name, version] = directories[version]
    return served


def _read_pinned_versions(path: Path) -> dict[str, list[int]]:
    try:
        models = text_format.Parse(path.read_text("utf-8"), ModelServerConfig()).model_config_list.config
    except (OSError, UnicodeDecodeError, text_format.ParseError) as error:
        raise PlatelogError(f"Cannot read {path}: {error}") from error
    return {model.name: list(model.model_version_policy.specific.versions) for model in models}


def _write_atomically(path: Path, text: str) -> None:
    """Replace `path` in one step, because a server may be starting from the same repository."""
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    temporary_path.write_text(text, "utf-8")
    temporary_path.replace(path)
