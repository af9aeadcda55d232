"""The classifier weights that `compile-foods` learns for a study's custom foods: `STUDY/_models/foods.safetensors`."""

import hashlib
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from platelog.cameras.metadata import get_skip_reason
from platelog.diet.catalogue import load_shipped_catalogue, normalize_food_name
from platelog.errors import PlatelogError
from platelog.filesystem import Directory, is_system_path
from platelog.models.head_files import get_head_path, get_heads_directory
from platelog.models.repository import hash_files
from platelog.schemas.records import FileInfo, Row
from platelog.study.custom_foods import get_models_directory
from platelog.study.directory import Study

PHOTOS_DIRECTORY = "_foods"
_COMPILED_FILENAME = "foods.safetensors"
_DIGESTS_KEY = "heads_digests"
_FORMAT_1_HEADS_DIGEST = "f8e5fb3669f776bb012eb6716b5dd50452cc897b0b68e3e79385f58295606efe"
"""That of the heads shipped in 0.1.0 and 0.2.0, whose compiled files do not record it."""


class OutdatedFoodsError(PlatelogError):
    """Custom foods are unchanged, but were compiled for other heads than the current ones."""


@dataclass(frozen=True)
class CustomFoodSample:
    """The inputs from which one custom food's weights are learned."""

    name: str
    is_drink: bool
    prompts: tuple[str, ...] | None
    """None if they equal those of the shipped food, whose trained weights are then the starting point."""
    photos: tuple[FileInfo, ...]
    heads_digest: str

    @property
    def cache_key(self) -> str:
        """The key of the compiled weights. It omits nutrient values, so that correcting them needs no compilation."""
        photos = [(photo.path.rpartition("/")[2], photo.size) for photo in self.photos]
        inputs = (normalize_food_name(self.name), self.is_drink, self.prompts, photos, self.heads_digest)
        return hashlib.sha256(repr(inputs).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class CompiledFoods:
    """The contents of a compiled file, which may serve several heads."""

    weights: dict[str, np.ndarray]
    """By `cache_key`, each sample's row of the classifier's weights followed by a bias."""
    heads_digests: frozenset[str] = frozenset([_FORMAT_1_HEADS_DIGEST])

    @classmethod
    def from_directories(cls, *directories: Directory | None) -> "CompiledFoods":
        """Return the entries of the files in `directories`, of which a later one takes precedence."""
        weights: dict[str, np.ndarray] = {}
        digests = {_FORMAT_1_HEADS_DIGEST}
        for directory in filter(None, directories):
            with suppress(FileNotFoundError, SafetensorError):  # In both cases, compiling writes a valid file.
                weights |= load(directory.read_bytes(_COMPILED_FILENAME))
                digests.update(row.tobytes().hex() for row in weights.pop(_DIGESTS_KEY, ()))
        return cls(weights, frozenset(digests))

    def list_keys(self, sample: CustomFoodSample) -> list[str]:
        """Return the keys under which `sample` is compiled for any heads."""
        keys = (replace(sample, heads_digest=digest).cache_key for digest in self.heads_digests | {sample.heads_digest})
        return [key for key in keys if key in self.weights]

    def save(self, directory: Directory, samples: Sequence[CustomFoodSample]) -> None:
        """Write the entries of `samples` for all heads to `directory`, so that the former heads still work."""
        arrays = {key: self.weights[key].astype(np.float32) for sample in samples for key in self.list_keys(sample)}
        digests = sorted(self.heads_digests | {sample.heads_digest for sample in samples})
        digest_rows = np.array([list(bytes.fromhex(digest)) for digest in digests], np.uint8)
        directory.write_bytes(_COMPILED_FILENAME, save(arrays | {_DIGESTS_KEY: digest_rows}))


def get_recompiled_directory(log_directory: Directory) -> Directory:
    """Return where a run stores the foods that it compiles for new heads. Unlike the study, the log is writable."""
    return Directory(f"{log_directory.location.rstrip('/')}/_state/foods")


def collect_samples(study: Study, foods: Sequence[Row], heads_directory: Path | None = None) -> list[CustomFoodSample]:
    """Return a sample for each of `foods` that is not shipped, or that has its own prompts or photos.

    `heads_directory` overrides PLATELOG_HEADS.
    """
    shipped = load_shipped_catalogue()
    shipped_prompts = dict(zip(shipped.names, shipped.prompts, strict=True))
    photos = _list_photos(study, [food["names"] for food in foods])
    heads_directory = heads_directory or get_heads_directory()
    heads_digest = hash_files((get_head_path(heads_directory, name) for name in ("names", "foods")), "")
    samples = []
    for food in foods:
        name = food["names"]
        prompts = None if food["prompts"] == shipped_prompts.get(name) else food["prompts"]
        samples.append(CustomFoodSample(name, food["is_drink"], prompts, photos.get(name, ()), heads_digest))
    return [sample for sample in samples if sample.prompts or sample.photos]


def load_custom_food_weights(
    study: Study,
    foods: Sequence[Row],
    heads_directory: Path | None = None,
    recompiled_directory: Directory | None = None,
) -> dict[str, np.ndarray | None]:
    """Return the compiled weights of each of `foods` by name, or None for one that keeps the shipped weights.

    Those in `recompiled_directory` take precedence over the study's, so that `compile-foods` changes no log's version.
    Raises PlatelogError if a food needs to be compiled, and OutdatedFoodsError if that is only for new heads.
    """
    samples = collect_samples(study, foods, heads_directory)
    compiled = CompiledFoods.from_directories(get_models_directory(study), recompiled_directory)
    stale_samples = [sample for sample in samples if sample.cache_key not in compiled.weights]
    advice = f"Run `platelog compile-foods {shlex.quote(study.directory.name)}`."
    for sample in stale_samples:
        if not compiled.list_keys(sample):
            raise PlatelogError(
                f"{sample.name!r} in foods.csv is new, or its prompts, photos or heads changed. {advice}"
            )
    if stale_samples:
        raise OutdatedFoodsError(f"{stale_samples[0].name!r} in foods.csv was compiled for other heads. {advice}")
    weights_by_name = {sample.name: compiled.weights[sample.cache_key] for sample in samples}
    return {food["names"]: weights_by_name.get(food["names"]) for food in foods}


def _list_photos(study: Study, food_names: Sequence[str]) -> dict[str, tuple[FileInfo, ...]]:
    """Return the photos in each food's subdirectory of PHOTOS_DIRECTORY, by the food's name."""
    names_by_key = {_normalize_name(name): name for name in food_names}
    directories, files = study.directory.list_entries(PHOTOS_DIRECTORY)
    if misplaced := [file.path for file in files if not get_skip_reason(file.path)]:
        raise PlatelogError(f"{misplaced[0]} belongs in a directory with its food's name: {PHOTOS_DIRECTORY}/<name>/.")
    photos = {}
    for directory in directories:
        basename = directory.rpartition("/")[2]
        if name := names_by_key.get(_normalize_name(basename)):
            photos[name] = tuple(
                file for file in study.directory.walk_files(directory) if not get_skip_reason(file.path)
            )
        elif not is_system_path(basename):
            raise PlatelogError(f"{directory} is named after no food in foods.csv.")
    return photos


def _normalize_name(name: str) -> str:
    """Return only the letters and digits of `name`, because a directory's name cannot contain every character."""
    return "".join(filter(str.isalnum, normalize_food_name(name)))
