"""The command that fits a study's amounts to weighed servings: `calibrate`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from platelog.cli.display import print_table, show_progress
from platelog.cli.foods import StudyArgument
from platelog.cli.parameters import ServingOption
from platelog.errors import PlatelogError

if TYPE_CHECKING:
    from platelog.schemas.study_calibration import EstimatorVersions, ScaleCalibration
    from platelog.study.directory import Study
    from platelog.training.study_calibration.servings import Serving

_SCALE_HEADINGS = {"guessed": "Without a plate diameter", "known": "With a plate diameter"}
_RECOMMENDED_SERVING_COUNT = 10


def calibrate_study(
    study_directory: StudyArgument,
    weighed_path: Annotated[
        Path | None,
        typer.Option(
            "--weighed", metavar="SET|CSV", help="A directory of photos with a labels.csv or, with --log, records."
        ),
    ] = None,
    log_directory: Annotated[
        str | None, typer.Option("--log", metavar="LOG", help="The log whose meals the weighed records are matched to.")
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the study's calibration.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the fit as JSON.")] = False,
    serving: ServingOption = None,
) -> None:
    """Fit a study's amounts to three or more weighed servings. `run`, `watch` and `estimate --study` then use it."""
    from platelog.filesystem import Directory
    from platelog.study.calibration_file import CALIBRATION_PATH, remove_calibration, save_calibration
    from platelog.study.directory import Study

    if remove == bool(weighed_path) or (remove and log_directory):
        raise PlatelogError("Expected one of --weighed SET, --log LOG with --weighed CSV, and --remove.")
    study = Study(Directory(study_directory))
    if weighed_path is None:
        if remove_calibration(study):
            print("The calibration is removed. The next `platelog run` restores the uncalibrated amounts.")
        else:
            print(f"{study.directory.name} has no calibration.")
        return
    from platelog.training.study_calibration.fit import fit_calibration
    from platelog.training.study_calibration.servings import require_plausible_units, require_serving_count

    if log_directory:
        servings, versions = _match_records(study, log_directory, weighed_path)
    else:
        servings, versions = _measure_photos(study, weighed_path, serving)
    require_serving_count(len(servings), str(weighed_path))
    require_plausible_units(servings, str(weighed_path))
    calibration = fit_calibration(servings, "records" if log_directory else "photos", versions, _print_warning)
    save_calibration(study, calibration)
    if as_json:
        print(json.dumps(calibration.build_summary()))
        return
    for scale, scale_calibration in calibration.scales.items():
        _print_fit(_SCALE_HEADINGS[scale], scale_calibration)
    print("An error is the mean absolute error over the mean weight. After is cross-validated over the servings.")
    if "known" not in calibration.scales:
        print("Amounts that are scaled by a `plate_cm` stay uncalibrated: that needs three servings with a diameter.")
    if calibration.serving_count < _RECOMMENDED_SERVING_COUNT:
        print(f"With fewer than {_RECOMMENDED_SERVING_COUNT} servings, these figures are rough.")
    path = study.directory.get_full_path(CALIBRATION_PATH)
    print(f"Wrote {path}. The next `platelog run` applies it, without measuring any frame again.")


def _print_warning(message: str) -> None:
    print(message, file=sys.stderr)


def _match_records(study: "Study", log_directory: str, csv_path: Path) -> tuple[list["Serving"], "EstimatorVersions"]:
    """Return the servings in the records of `csv_path`, and the versions that the log pins."""
    from platelog.analysis.reader import open_log
    from platelog.analysis.weighed import read_weighed_records
    from platelog.training.study_calibration.records import build_record_servings

    if not csv_path.is_file():
        raise PlatelogError(f"{csv_path} is not a file. With --log, --weighed takes a CSV file of weighed records.")
    records = read_weighed_records(str(csv_path), csv_path.read_bytes(), required_columns=("grams", "kcal"))
    return build_record_servings(study, open_log(log_directory), records, _print_warning)


def _measure_photos(
    study: "Study", set_directory: Path, serving: str | None
) -> tuple[list["Serving"], "EstimatorVersions"]:
    """Return the servings in the photos of `set_directory`, and the versions that measured them."""
    from platelog.cli.photos import iter_with_progress, open_predict_client
    from platelog.schemas.study_calibration import EstimatorVersions
    from platelog.training.recompilation import prepare_study_artifacts
    from platelog.training.study_calibration.photos import build_photo_servings, load_weighed_photos
    from platelog.vision.photos import measure_photos

    photos = load_weighed_photos(set_directory, study, _print_warning)
    artifacts = prepare_study_artifacts(study, study.load_settings({}), serving)
    with open_predict_client(serving) as client, show_progress() as report_progress:
        versions = EstimatorVersions.from_versions(client.model_versions(), artifacts.version)
        results = measure_photos(client, [(set_directory / photo.image, photo.plate_cm) for photo in photos], artifacts)
        results = iter_with_progress(results, len(photos), report_progress)
        return build_photo_servings(set_directory, photos, results, _print_warning), versions


def _print_fit(heading: str, calibration: "ScaleCalibration") -> None:
    """Print the factors of one kind of scale, and its accuracy before and after."""
    study = calibration.study
    size_note = f" at {study.reference_grams:,.0f} g, exponent {study.exponent:.2f}" if study.exponent != 1 else ""
    print(
        f"{heading}: {calibration.serving_count:,} servings, factor {study.factor:.2f}{size_note}, "
        f"intervals {study.interval_factor:.2f} times as wide"
    )
    for level, factors in (("sites", calibration.site_factors), ("participants", calibration.participant_factors)):
        if len(factors) > 1:
            print(f"Further factors for {level}: {', '.join(f'{name} {value:.2f}' for name, value in factors.items())}")
    rows = [
        (
            quantity,
            f"{result.serving_count:,}",
            *(f"{accuracy.error:.1%}" for accuracy in (result.before, result.after)),
            *(f"{accuracy.estimated_over_weighed - 1:+z.1%}" for accuracy in (result.before, result.after)),
        )
        for quantity, result in calibration.cross_validation.items()
    ]
    headers = ("", "Servings", "Error before", "Error after", "Bias before", "Bias after")
    print_table(headers, rows, numeric_columns=range(1, len(headers)))
    print()
