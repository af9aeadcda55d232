"""Compiles a study's custom foods again after a change of heads. Keras is imported only when that is due."""

import hashlib
import os
import sys

from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.models.directories import get_cache_directory
from platelog.schemas.settings import Settings
from platelog.study.directory import Study
from platelog.vision.artifacts import PostprocessingArtifacts, load_study_artifacts
from platelog.vision.custom_foods import OutdatedFoodsError, get_recompiled_directory


def prepare_study_artifacts(
    study: Study, settings: Settings, serving: str | None, log_directory: Directory | None = None
) -> PostprocessingArtifacts:
    """Return the study's artifacts, after compiling its custom foods again if only the heads have changed.

    The study is not modified. The new weights are stored in `log_directory`, where workers find them, or without one
    in the cache. `serving` is the address of a model server, or None to start one if there are photos.
    """
    study_hash = hashlib.sha256(os.fsencode(study.directory.location)).hexdigest()[:16]
    cache_path = get_cache_directory() / "foods" / study_hash
    recompiled_directory = get_recompiled_directory(log_directory) if log_directory else Directory(cache_path)
    try:
        return load_study_artifacts(study, settings, recompiled_directory=recompiled_directory)
    except OutdatedFoodsError as outdated_error:
        from platelog.training.custom_foods import compile_foods

        print("Compiling foods.csv for the current heads, once", file=sys.stderr)
        try:
            compile_foods(study, serving, recompiled_directory)
        except (PlatelogError, OSError) as error:
            raise PlatelogError(f"{outdated_error} The attempt to compile it now failed: {error}") from error
    return load_study_artifacts(study, settings, recompiled_directory=recompiled_directory)
