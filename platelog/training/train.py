"""Fits the heads in order, each on the outputs of those before it."""

from collections.abc import Sequence
from pathlib import Path

import keras

from platelog.errors import PlatelogError
from platelog.models.directories import get_cache_directory
from platelog.training.datasets import TrainingDatasets
from platelog.training.fitting.activity_classifier import fit_activity_head
from platelog.training.fitting.cross_validation import fit_calibration
from platelog.training.fitting.dish_detector import fit_dish_heads
from platelog.training.fitting.frame_classifiers import fit_eating_head, fit_screen_head
from platelog.training.fitting.healthiness import fit_healthiness_ranker
from platelog.training.fitting.labels import REAL_SOURCES
from platelog.training.fitting.plate.heads import fit_plate_heads
from platelog.training.fitting.plate.masks import fit_mask_heads
from platelog.training.fitting.training_data import TrainingData
from platelog.vision.artifacts import copy_current_heads

STEPS = {
    "dishes": fit_dish_heads,
    "eating": fit_eating_head,
    "activity": fit_activity_head,
    "screen": fit_screen_head,
    "masks": fit_mask_heads,
    "plate": fit_plate_heads,
    "calibration": fit_calibration,
    "healthiness": fit_healthiness_ranker,
}


def train_heads(
    datasets: TrainingDatasets,
    output_directory: Path,
    step_names: Sequence[str],
    excluded_source: str | None,
    use_teacher: bool,
) -> None:
    """Run the `STEPS` in `step_names`, or all if it is empty, and leave a full set of heads in `output_directory`.

    A head that is not fitted stays as it is in `output_directory`, or else is copied from the current heads.
    """
    _validate_options(step_names, excluded_source)
    copy_current_heads(output_directory)
    data = TrainingData(datasets, get_cache_directory(), output_directory, use_teacher, excluded_source)
    for name, run_step in STEPS.items():
        if name in step_names or not step_names:
            keras.utils.set_random_seed(0)
            run_step(data)


def _validate_options(step_names: Sequence[str], excluded_source: str | None) -> None:
    if unknown_names := set(step_names) - set(STEPS):
        raise PlatelogError(f"--only: there is no step named {min(unknown_names)!r}. There are {', '.join(STEPS)}.")
    for step_name, dependent_name in (("masks", "plate"), ("plate", "healthiness")):
        if step_name in step_names and dependent_name not in step_names:
            raise PlatelogError(
                f"--only: the step `{step_name}` needs `{dependent_name}` too, which reads its outputs."
            )
    if excluded_source not in (None, *REAL_SOURCES):
        raise PlatelogError(
            f"--without: there is no source named {excluded_source!r}. There are {', '.join(REAL_SOURCES)}."
        )
