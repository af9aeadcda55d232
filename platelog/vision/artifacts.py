"""The postprocessing artifacts that turn the models' outputs into foods and amounts."""

import hashlib
import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from platelog.diet.catalogue import Catalogue, load_shipped_catalogue
from platelog.errors import PlatelogError
from platelog.filesystem import Directory, StorageError
from platelog.models.directories import resolve_local_directory
from platelog.models.head_files import CLIENT_HEADS, HEADS_VARIABLE, copy_heads, get_head_path, get_heads_directory
from platelog.models.repository import hash_files
from platelog.schemas.choices import PortionMethod
from platelog.schemas.settings import Settings
from platelog.study.custom_foods import get_models_directory, load_custom_foods, load_study_catalogue
from platelog.study.directory import Study
from platelog.vision.bag_of_features import BagOfFeaturesClassifier
from platelog.vision.calibration import Calibration
from platelog.vision.custom_foods import load_custom_food_weights
from platelog.vision.food_classifier import FoodClassifier
from platelog.vision.ranker import RANKER_HEAD, Ranker, find_ranker_directory

BAG_OF_FEATURES_FILENAME = "bag-of-features.safetensors"
_VERSION_HASH_LENGTH = 12


class ArtifactMismatchError(PlatelogError):
    """A worker's heads, foods.csv or _models differ from those that its job was started with."""


@dataclass(frozen=True)
class PostprocessingArtifacts:
    catalogue: Catalogue
    classifier: FoodClassifier
    calibration: Calibration
    method: PortionMethod
    version: str
    """Identifies the heads, catalogue and portion method. A log pins it."""
    ranker: Ranker | None
    shipped_classifier: FoodClassifier
    """The ranker's classifier, which the study's custom foods do not change."""


def get_artifacts(method: PortionMethod = "fused") -> PostprocessingArtifacts:
    """Return the cached artifacts of the current heads, without any study's custom foods."""
    return _load_cached_artifacts(get_heads_directory(), method)


def get_heads_location() -> str | None:
    """Return PLATELOG_HEADS as a URL or an absolute path, or None if it is not set."""
    location = os.environ.get(HEADS_VARIABLE) or None
    return str(Path(location).absolute()) if location and "://" not in location else location


def load_pinned_artifacts(
    study: Study,
    settings: Settings,
    expected_version: str,
    default_heads_location: str | None,
    recompiled_directory: Directory,
) -> PostprocessingArtifacts:
    """Return the study's artifacts, or raise ArtifactMismatchError unless their version is `expected_version`.

    The heads are those of PLATELOG_HEADS, else those at `default_heads_location`, else the shipped ones.
    """
    location = get_heads_location() or default_heads_location
    heads = f"the heads in {location}" if location else "the shipped heads"
    sources = f"{heads} and the study's foods.csv and _models"
    advice = (
        f"Give every worker the same Platelog and {HEADS_VARIABLE} as the command, leave foods.csv and _models "
        "unchanged while a job runs, and start the job again."
    )
    try:
        heads_directory = resolve_local_directory(location) if location else None
        artifacts = load_study_artifacts(study, settings, heads_directory, recompiled_directory)
    except StorageError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())
        raise ArtifactMismatchError(f"A worker cannot load {sources} ({cause}). {advice}") from error
    if artifacts.version != expected_version:
        raise ArtifactMismatchError(
            f"A worker loaded version {artifacts.version} from {sources}, "
            f"but the job expects {expected_version}. {advice}"
        )
    return artifacts


def load_study_artifacts(
    study: Study, settings: Settings, heads_directory: Path | None = None, recompiled_directory: Directory | None = None
) -> PostprocessingArtifacts:
    """Return the artifacts with the study's custom foods and recogniser.

    `heads_directory` overrides PLATELOG_HEADS. `recompiled_directory` may hold the foods' weights for those heads.
    """
    shipped = _load_cached_artifacts(heads_directory or get_heads_directory(), settings.portion_method)
    catalogue = load_study_catalogue(study, settings)
    classifier = shipped.classifier
    hashed_parts: list[bytes] = []
    if catalogue is not shipped.catalogue:
        custom_weights = load_custom_food_weights(
            study, load_custom_foods(study), heads_directory, recompiled_directory
        )
        classifier = classifier.extend_to_catalogue(shipped.catalogue, catalogue, custom_weights)
        hashed_parts += [catalogue.version.encode(), classifier.weights.tobytes(), classifier.dish_biases.tobytes()]
    if settings.recogniser == "bag-of-features":
        serialized = _read_bag_of_features(study)
        bag_of_features = BagOfFeaturesClassifier.from_bytes(serialized, BAG_OF_FEATURES_FILENAME)
        classifier = classifier.attach_bag_of_features(bag_of_features, catalogue)
        hashed_parts.append(serialized)
    version = shipped.version
    if hashed_parts:
        version += "-" + hashlib.sha256(b"".join(hashed_parts)).hexdigest()[:_VERSION_HASH_LENGTH]
    return replace(shipped, catalogue=catalogue, classifier=classifier, version=version)


def _read_bag_of_features(study: Study) -> bytes:
    try:
        return get_models_directory(study).read_bytes(BAG_OF_FEATURES_FILENAME)
    except FileNotFoundError as error:
        raise PlatelogError(
            f"The study has no _models/{BAG_OF_FEATURES_FILENAME}. Run `platelog train-recogniser`."
        ) from error


def require_no_heads(output_directory: Path) -> None:
    if any(output_directory.glob("*.safetensors")):
        raise PlatelogError(f"{output_directory} already holds heads. Name a new directory with --out.")


def copy_current_heads(output_directory: Path) -> None:
    """Copy the current heads and their ranker into `output_directory`, except for files that it has."""
    copy_heads(output_directory)
    if find_ranker_directory(output_directory) != output_directory and (ranker := get_artifacts().ranker):
        ranker.save(output_directory)


def load_artifacts(heads_directory: Path, method: PortionMethod) -> PostprocessingArtifacts:
    """Return the artifacts of the heads in `heads_directory` with the shipped catalogue, without caching."""
    catalogue = load_shipped_catalogue()
    ranker_directory = find_ranker_directory(heads_directory)
    head_paths = [get_head_path(heads_directory, head_name) for head_name in CLIENT_HEADS]
    if ranker_directory:
        head_paths.append(get_head_path(ranker_directory, RANKER_HEAD))
    content_hash = hash_files(head_paths, catalogue.version)[:_VERSION_HASH_LENGTH]
    classifier = FoodClassifier.load(heads_directory, catalogue)
    return PostprocessingArtifacts(
        catalogue=catalogue,
        classifier=classifier,
        calibration=Calibration.load(heads_directory),
        method=method,
        version=f"{content_hash}-{method}",
        ranker=Ranker.load(ranker_directory) if ranker_directory else None,
        shipped_classifier=classifier,
    )


_load_cached_artifacts = cache(load_artifacts)
