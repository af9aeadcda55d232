"""Builds weighed servings from a directory of photos with a labels.csv."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from platelog.analysis.weighed import WeighedPhoto, read_weighed_photos
from platelog.cameras.decoding import BadImageError
from platelog.diet.mixtures import sum_kcal
from platelog.diet.prediction_intervals import pool_interval_half_width
from platelog.errors import PlatelogError
from platelog.incremental.ingestion import compute_frame_id
from platelog.study.directory import Study
from platelog.training.study_calibration.servings import (
    Estimate,
    Serving,
    require_serving_count,
    select_comparable_amounts,
)
from platelog.vision.photos import Measurement

LABELS_FILE_NAME = "labels.csv"


def load_weighed_photos(set_directory: Path, study: Study, warn: Callable[[str], None]) -> list[WeighedPhoto]:
    """Return the photos of `set_directory` to fit to. One without a `site` gets that of its participant in `study`."""
    labels_path = set_directory / LABELS_FILE_NAME
    if not labels_path.is_file():
        raise PlatelogError(
            f"{labels_path} does not exist. --weighed takes a directory of photos with a {LABELS_FILE_NAME}, "
            "or with --log a CSV file of weighed records."
        )
    photos = []
    for photo in read_weighed_photos(str(labels_path), labels_path.read_bytes()):
        if not any(photo.amounts.values()):
            warn(f"{photo.source_location} is left out: its grams and kcal are blank or 0.")
        elif not (set_directory / photo.image).is_file():
            raise PlatelogError(f"{photo.source_location}: the photo {set_directory / photo.image} does not exist.")
        else:
            photos.append(photo)
    require_serving_count(len(set(map(_get_serving_key, photos))), str(labels_path))
    return _assign_sites(photos, study, warn)


def build_photo_servings(
    set_directory: Path,
    photos: Sequence[WeighedPhoto],
    results: Iterable[Measurement | BadImageError],
    warn: Callable[[str], None],
) -> list[Serving]:
    """Return the servings that `photos` show. `results` has the uncalibrated measurement of each."""
    photos_by_serving = defaultdict(list)
    for photo, result in zip(photos, results, strict=True):
        if isinstance(result, BadImageError):
            raise PlatelogError(f"{photo.source_location}: {photo.image} cannot be measured. {result}")
        estimates = _build_estimates(result)
        if estimates and select_comparable_amounts(photo.amounts, estimates):
            photos_by_serving[_get_serving_key(photo)].append((photo, estimates))
        else:
            warn(f"{photo.source_location} is left out: no food was found in {photo.image}.")

    servings = []
    for pairs in photos_by_serving.values():
        first_photo = pairs[0][0]
        estimates = [estimate for _, photo_estimates in pairs for estimate in photo_estimates]
        serving = Serving(
            first_photo.source_location,
            select_comparable_amounts(first_photo.amounts, estimates),
            tuple(estimates),
            first_photo.participant_id,
            first_photo.site,
            tuple(compute_frame_id((set_directory / photo.image).read_bytes()) for photo, _ in pairs),
        )
        servings.append(serving)
    return servings


def _get_serving_key(photo: WeighedPhoto) -> tuple:
    """Return a key that the photos of one serving share. A `group` may also hold servings with other weights."""
    return photo.group or photo.image, photo.participant_id, photo.site, *photo.amounts.values()


def _assign_sites(photos: Sequence[WeighedPhoto], study: Study, warn: Callable[[str], None]) -> list[WeighedPhoto]:
    """Return `photos` with the default sites, and warn of each id and site that would apply to nobody in `study`."""
    participant_ids = {photo.participant_id for photo in photos if photo.participant_id}
    sites = {photo.site for photo in photos if photo.site}
    if not participant_ids and not sites:
        return list(photos)
    roster, _ = study.load_roster(participant_ids)
    if unknown_ids := participant_ids.difference(study.list_participants()):
        warn(f"These participant ids have no directory in the study yet: {', '.join(sorted(unknown_ids))}")
    if unknown_sites := sites - {participant.site for participant in roster.values()}:
        warn(f"No participant has these sites in participants.csv yet: {', '.join(sorted(unknown_sites))}")
    return [
        replace(photo, site=roster[photo.participant_id].site) if photo.participant_id and not photo.site else photo
        for photo in photos
    ]


def _build_estimates(measurement: Measurement) -> list[Estimate]:
    """Return the estimates of the solid foods: with a guessed scale, and with the plate's diameter if that applies."""
    catalogue = measurement.artifacts.catalogue
    estimates = {}
    for variant in (measurement, replace(measurement, plate_cm=None)):
        if foods := [item for item in variant.items if not item.is_assumed_drink]:
            rows = [
                {"dish": item.dish, "scale": item.scale, "grams_served": item.grams, "grams": item.grams}
                | {"kcal": sum_kcal([item], catalogue)}
                for item in foods
            ]
            estimate = Estimate.from_item_rows(rows, pool_interval_half_width(foods, catalogue))
            estimates[estimate.scale] = estimate
    return list(estimates.values())
