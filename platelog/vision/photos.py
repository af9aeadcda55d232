"""Measures single photos, with the same functions that the pipeline's transforms call."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from platelog.cameras.decoding import BadImageError, check_size, decode_image, to_model_input
from platelog.diet.alcohol import UNIDENTIFIED_FLAG, apply_alcohol_threshold
from platelog.diet.meals import compute_meal_totals
from platelog.diet.mixtures import build_item_columns
from platelog.diet.prediction_intervals import collect_item_flags, pool_interval_half_width, scale_to_vessel
from platelog.diet.study_calibration import calibrate_items
from platelog.schemas.records import Item, Row
from platelog.schemas.signatures import INPUT_SIZE, PLATE, SCENE, Signature
from platelog.schemas.study_calibration import ParticipantCalibration
from platelog.serving.client import PredictClient, Refusal
from platelog.vision.artifacts import PostprocessingArtifacts, get_artifacts
from platelog.vision.crops import crop_dishes
from platelog.vision.detection import postprocess_scene
from platelog.vision.portions import ItemKey, estimate_calories
from platelog.vision.scale import ScaledDish, estimate_scales
from platelog.vision.segmentation import FoodInstance, Outputs, PlatePrediction, postprocess_plate

_THREAD_COUNT = 8
_PHOTOS_PER_CHUNK = 4 * _THREAD_COUNT  # Bounds the results that wait in memory.


@dataclass(frozen=True)
class Measurement:
    """The plate model's predictions for one image, and the items that follow from them."""

    predictions: tuple[PlatePrediction, ...] = ()
    plate_outputs: tuple[Outputs, ...] = ()
    """The raw outputs for each prediction, which only overlays need."""
    plate_cm: float | None = None
    """The plate's diameter, if it is known."""
    artifacts: PostprocessingArtifacts = field(default_factory=get_artifacts)
    study_calibration: ParticipantCalibration | None = None
    """It applies only with its own portion method, so a copy that compares another method is uncalibrated."""

    @cached_property
    def dishes(self) -> list[ScaledDish]:
        return estimate_scales(self.predictions, self.artifacts.calibration.model_log_std_ratio)

    @cached_property
    def _estimated_items(self) -> dict[ItemKey, Item]:
        """The items as a log stores them, before the alcohol threshold."""
        return estimate_calories(self.dishes, self.artifacts)

    @cached_property
    def items_by_slots(self) -> dict[ItemKey, Item]:
        """The items, with solid foods before drinks, and each group in order of decreasing grams."""
        catalogue = self.artifacts.catalogue
        items = {key: apply_alcohol_threshold(item, catalogue) for key, item in self._estimated_items.items()}
        rescaled = {key: scale_to_vessel(item, self.plate_cm) for key, item in items.items()}
        if (calibration := self.study_calibration) and calibration.versions.portion_method == self.artifacts.method:
            calibrated = calibrate_items(
                list(rescaled.values()), [item.dish for item in rescaled.values()], calibration
            )
            rescaled = dict(zip(rescaled, calibrated, strict=True))
        order = sorted(rescaled, key=lambda key: (rescaled[key].is_assumed_drink, -rescaled[key].grams))
        return {key: rescaled[key] for key in order}

    @property
    def items(self) -> list[Item]:
        return list(self.items_by_slots.values())

    @property
    def instances(self) -> list[FoodInstance]:
        """The instance behind each of `items`."""
        instances_by_key = {
            (prediction.crop.dish_index, instance.slots): instance
            for prediction in self.predictions
            for instance in prediction.instances
        }
        return [instances_by_key[key] for key in self.items_by_slots]

    def to_row(self) -> Row:
        """Return the totals, dishes and items, with the keys of `estimate --json`."""
        catalogue = self.artifacts.catalogue
        item_rows = [build_item_columns(item, item.grams, catalogue) | {"dish": item.dish} for item in self.items]
        is_renamed = any(item.food != self._estimated_items[key].food for key, item in self.items_by_slots.items())
        return compute_meal_totals(item_rows, pool_interval_half_width(self.items, catalogue)) | {
            "volume_ml": float(sum(item.volume_ml for item in self.items)),
            "flags": collect_item_flags(self.items, catalogue) + ([UNIDENTIFIED_FLAG] if is_renamed else []),
            "dishes": [self._make_dish_row(dish) for dish in self.dishes],
            "items": item_rows,
        }

    def _make_dish_row(self, dish: ScaledDish) -> Row:
        width_cm = dish.width_cm
        if self.plate_cm and dish.reference_kind:
            width_cm *= dish.relative_crop_width * self.plate_cm / dish.crop_width_cm
        return {
            "kind": dish.prediction.crop.kind,
            "box": list(dish.prediction.crop.box),
            "width_cm": width_cm,
            "tilt": dish.prediction.rim.tilt_degrees,
            "out_of_reach": dish.is_out_of_reach,
        }


def make_error_row(error: BadImageError) -> Row:
    """Return a row with None for each key of `Measurement.to_row`, and the message under "error"."""
    return dict.fromkeys(Measurement().to_row()) | {"error": str(error)}


def measure_photos(
    client: PredictClient, photos: Iterable[tuple[Path, float | None]], artifacts: PostprocessingArtifacts
) -> Iterator[Measurement | BadImageError]:
    """Yield a result for each of `photos`, in order. Each is a path and the plate's diameter in cm, or None."""

    def measure_file(photo: tuple[Path, float | None]) -> Measurement | BadImageError:
        path, plate_cm = photo
        try:
            check_size(path.stat().st_size)
            return measure_photo(client, path.read_bytes(), artifacts, plate_cm)
        except OSError as error:
            return BadImageError.from_os_error(error)
        except BadImageError as error:
            return error

    remaining = iter(photos)
    with ThreadPoolExecutor(_THREAD_COUNT) as executor:  # The server batches the threads' requests.
        while chunk := list(islice(remaining, _PHOTOS_PER_CHUNK)):
            yield from executor.map(measure_file, chunk)


def measure_photo(
    client: PredictClient,
    data: bytes,
    artifacts: PostprocessingArtifacts,
    plate_cm: float | None = None,
    turns: int = 0,
) -> Measurement:
    """Return the measurement of the encoded image `data`, rotated by `turns` anticlockwise quarter turns.

    Raises BadImageError if `data` cannot be decoded or a model refuses it.
    """
    (scene_outputs,) = _predict_outputs(client, SCENE, [to_model_input(decode_image(data, INPUT_SIZE, turns))])
    pixels_by_crop = crop_dishes(decode_image(data, quarter_turns=turns), postprocess_scene(scene_outputs).dishes)
    plate_outputs = _predict_outputs(client, PLATE, list(pixels_by_crop.values()))
    predictions = tuple(
        postprocess_plate(crop, outputs, artifacts.classifier, pixels)
        for (crop, pixels), outputs in zip(pixels_by_crop.items(), plate_outputs, strict=True)
    )
    return Measurement(predictions, tuple(plate_outputs), plate_cm, artifacts)


def _predict_outputs(client: PredictClient, signature: Signature, images: Sequence[np.ndarray]) -> list[Outputs]:
    outputs: list[Outputs] = []
    for result in client.predict(signature, images):
        if isinstance(result, Refusal):
            raise BadImageError("refused_by_model", f"The model refused the picture: {result.reason}")
        outputs.append(result.outputs)
    return outputs
