"""The commands that measure single photos: `estimate` and `evaluate`."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from platelog.analysis.outputs import OutputGuard, prepare_output_file
from platelog.cli.display import print_table, show_progress
from platelog.cli.episodes import compare_with_episodes
from platelog.cli.parameters import ServingOption
from platelog.cli.weighed import compare_with_weighed
from platelog.errors import PlatelogError
from platelog.schemas.choices import PLATE_CM_RANGE, PortionMethod

if TYPE_CHECKING:
    from platelog.cameras.decoding import BadImageError
    from platelog.schemas.study_calibration import ParticipantCalibration
    from platelog.serving.client import PredictClient
    from platelog.vision.artifacts import PostprocessingArtifacts
    from platelog.vision.photos import Measurement

_MEASURING_STAGE = "Measuring photos"
_OVERLAY_JPEG_QUALITY = 90

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object per line.")]
CustomFoodsOption = Annotated[
    str | None,
    typer.Option("--study", metavar="STUDY", help="Use this study's custom foods, recogniser and calibration."),
]


def estimate_photos(
    photo_arguments: Annotated[list[str], typer.Argument(metavar="PHOTO...", show_default=False)],
    plate_cm: Annotated[float | None, typer.Option(metavar="D", help="The largest plate's diameter in cm.")] = None,
    as_json: JsonOption = False,
    mask_directory: Annotated[
        Path | None,
        typer.Option("--masks", metavar="DIR", help="Write <stem>.png, in which the nth item has pixel value n."),
    ] = None,
    overlay_directory: Annotated[
        Path | None, typer.Option("--overlay", metavar="DIR", help="Write <stem>.jpg, with the foods marked.")
    ] = None,
    energy_map: Annotated[
        bool, typer.Option("--energy-map", help="Show the distribution of energy in the overlay.")
    ] = False,
    method: Annotated[
        PortionMethod | None, typer.Option(help="Use one portion estimator instead of the fusion of all.")
    ] = None,
    study_directory: CustomFoodsOption = None,
    participant_id: Annotated[
        str | None,
        typer.Option("--participant", metavar="ID", help="With --study: use this participant's calibration."),
    ] = None,
    site: Annotated[str | None, typer.Option(metavar="NAME", help="With --study: use this site's calibration.")] = None,
    serving: ServingOption = None,
) -> None:
    """Measure the food in single photos, as `run` measures a key frame."""
    from platelog.cameras.decoding import BadImageError
    from platelog.vision.photos import make_error_row

    min_plate_cm, max_plate_cm = PLATE_CM_RANGE
    if plate_cm is not None and not min_plate_cm <= plate_cm <= max_plate_cm:
        raise PlatelogError(f"--plate-cm takes a diameter of {min_plate_cm} to {max_plate_cm} cm, not {plate_cm:g}.")
    if energy_map and not overlay_directory:
        raise PlatelogError("--energy-map is drawn in the overlay. Add --overlay DIR.")
    if (participant_id or site) and study_directory is None:
        raise PlatelogError("--participant and --site select part of a study's calibration. Add --study STUDY.")
    photo_paths = [Path(argument) for argument in photo_arguments]
    if mask_directory or overlay_directory:
        guard = OutputGuard(study=study_directory, images=photo_paths)
        if mask_directory:
            mask_directory = guard.resolve_output_path(mask_directory)
            _check_output_paths(photo_paths, mask_directory, ".png", guard)
        if overlay_directory:
            overlay_directory = guard.resolve_output_path(overlay_directory)
            _check_output_paths(photo_paths, overlay_directory, ".jpg", guard)

    artifacts = _load_artifacts(study_directory, method, serving)
    calibrations = _load_calibrations(study_directory, [(participant_id, site)]) * len(photo_paths)
    results = _iter_measurements([(path, plate_cm) for path in photo_paths], serving, artifacts, calibrations)
    failure_count = 0
    for argument, path, result in zip(photo_arguments, photo_paths, results, strict=True):
        if isinstance(result, BadImageError):
            failure_count += 1
            print(f"{argument}: {result}", file=sys.stderr)
            if as_json:
                print(json.dumps({"image": argument} | make_error_row(result)), flush=True)
            continue
        if mask_directory:
            _write_mask(path, result, mask_directory)
        if overlay_directory:
            _write_overlay(path, result, overlay_directory, energy_map)
        _print_measurement(argument, result, as_json)
    if failure_count:
        raise PlatelogError(f"{failure_count} of {len(photo_paths)} photos could not be measured.")


def evaluate_accuracy(
    directory: Annotated[
        str, typer.Argument(metavar="SET|LOG", help="A directory of photos with their labels.csv, or a log.")
    ],
    split: Annotated[str, typer.Option(help="The split to score, or `all`.")] = "dev",
    filters: Annotated[
        list[str] | None, typer.Option("--where", metavar="COLUMN=VALUE", help="Score only the matching photos.")
    ] = None,
    weighed_path: Annotated[
        Path | None, typer.Option("--weighed", metavar="CSV", help="Weighed records to compare a log's meals with.")
    ] = None,
    episodes_path: Annotated[
        Path | None, typer.Option("--episodes", metavar="CSV", help="Coded episodes to compare a log's episodes with.")
    ] = None,
    plot_path: Annotated[
        Path | None,
        typer.Option("--plot", metavar="PNG", help="The path of the Bland-Altman plot; by default beside the CSV."),
    ] = None,
    pairs_path: Annotated[
        Path | None,
        typer.Option("--pairs", metavar="CSV", help="The path of the matched pairs; by default beside the CSV."),
    ] = None,
    as_json: JsonOption = False,
    study_directory: CustomFoodsOption = None,
    serving: ServingOption = None,
) -> None:
    """Score `estimate` against a labelled set, or a log against weighed records or coded episodes."""
    if pairs_path and not weighed_path:
        raise PlatelogError("--pairs lists a log's meals beside its weighed records. Add --weighed CSV.")
    if episodes_path:
        if weighed_path or plot_path or filters or study_directory:
            raise PlatelogError("--episodes cannot be combined with --weighed, --plot, --where or --study.")
        compare_with_episodes(directory, episodes_path, as_json)
        return
    if weighed_path:
        if filters or study_directory:
            raise PlatelogError("--where and --study are for a labelled set, not for a log with --weighed.")
        compare_with_weighed(directory, weighed_path, plot_path, as_json, pairs_path)
        return
    if plot_path:
        raise PlatelogError("--plot draws a log against its weighed records. Add --weighed CSV.")
    from platelog.training.evaluation import LabelledSet, evaluate_measurements

    labelled_set = LabelledSet(Path(directory), split, filters or ())
    artifacts = _load_artifacts(study_directory, None, serving)
    photos = labelled_set.list_photos()
    owners = [(row.get("participant_id"), row.get("site")) for row in labelled_set.rows]
    calibrations = _load_calibrations(study_directory, owners)
    if calibrations and calibrations[0]:
        _warn_of_fitted_photos([path for path, _ in photos], calibrations[0])
    with show_progress() as report_progress:
        results = _iter_measurements(photos, serving, artifacts, calibrations)
        metrics = evaluate_measurements(labelled_set, iter_with_progress(results, len(photos), report_progress))
    if as_json:
        print("\n".join(json.dumps(asdict(metric)) for metric in metrics))
        return
    rows = []
    for metric in metrics:
        interval = "one group" if metric.low is None else f"{metric.low:.1%} to {metric.high:.1%}"
        rows.append((metric.subset, metric.measure, f"{metric.value:.1%}", interval, str(metric.photos)))
    print_table(("Photos", "Measure", "Value", "95% interval", "n"), rows, numeric_columns=(2, 3, 4))
    print("\nAn error is the mean absolute error over the mean truth. A failed photo counts as an estimate of nothing.")


def _load_artifacts(
    study_directory: str | None, method: PortionMethod | None, serving: str | None
) -> "PostprocessingArtifacts":
    """Return the study's artifacts, or the default ones if `study_directory` is None, with the portion `method`."""
    from platelog.filesystem import Directory
    from platelog.study.directory import Study
    from platelog.training.recompilation import prepare_study_artifacts
    from platelog.vision.artifacts import get_artifacts

    if study_directory is None:
        return get_artifacts(method or "fused")
    study = Study(Directory(study_directory))
    return prepare_study_artifacts(study, study.load_settings({"portion_method": method}), serving)


def _load_calibrations(
    study_directory: str | None, owners: Sequence[tuple[str | None, str | None]]
) -> list["ParticipantCalibration | None"]:
    """Return the study's calibration for each (participant id, site) of `owners`. A site defaults to the roster's."""
    from platelog.filesystem import Directory
    from platelog.study.calibration_file import load_calibration
    from platelog.study.directory import Study

    study = None if study_directory is None else Study(Directory(study_directory))
    if not (study and (calibration := load_calibration(study))):
        return [None] * len(owners)
    fitted_sites = {site for scale in calibration.scales.values() for site in scale.site_factors}
    if fitted_sites and (other_sites := {site for _, site in owners if site} - fitted_sites):
        print(
            f"The calibration has the sites {', '.join(sorted(fitted_sites))}, so "
            f"{', '.join(sorted(other_sites))} gets the factor of the whole study.",
            file=sys.stderr,
        )
    participant_ids = {participant_id for participant_id, site in owners if participant_id and not site}
    roster = study.load_roster(participant_ids)[0] if participant_ids else {}
    return [
        calibration.resolve_participant(
            participant_id, site or (roster[participant_id].site if participant_id else None)
        )
        for participant_id, site in owners
    ]


def _warn_of_fitted_photos(photo_paths: Sequence[Path], calibration: "ParticipantCalibration") -> None:
    from platelog.incremental.ingestion import compute_frame_id

    fitted_count = 0
    for path in photo_paths:
        with suppress(OSError):  # It is scored as a failed photo.
            fitted_count += compute_frame_id(path.read_bytes()) in calibration.fitted_frame_ids
    if fitted_count:
        print(
            f"The study's calibration was fitted to {fitted_count:,} of these {len(photo_paths):,} photos, "
            "so their scores are not an independent test.",
            file=sys.stderr,
        )


@contextmanager
def open_predict_client(serving: str | None) -> Iterator["PredictClient"]:
    """Yield a client of the server at `serving`, or of an embedded one if that is None."""
    from platelog.serving.embedded import open_model_server

    with open_model_server(serving) as address:
        from platelog.serving.client import PredictClient

        with PredictClient(address) as client:
            yield client


def iter_with_progress(
    results: Iterable["Measurement | BadImageError"], photo_count: int, report_progress: Callable[[str, int, int], None]
) -> Iterator["Measurement | BadImageError"]:
    """Yield the `photo_count` `results`, and count each with `report_progress`."""
    report_progress(_MEASURING_STAGE, photo_count, 0)
    for result in results:
        report_progress(_MEASURING_STAGE, 0, 1)
        yield result


def _iter_measurements(
    photos: Sequence[tuple[Path, float | None]],
    serving: str | None,
    artifacts: "PostprocessingArtifacts",
    calibrations: Sequence["ParticipantCalibration | None"],
) -> Iterator["Measurement | BadImageError"]:
    """Yield a result for each (path, plate diameter in cm) of `photos`, with its entry of `calibrations` applied."""
    with open_predict_client(serving) as client:
        from platelog.schemas.study_calibration import EstimatorVersions
        from platelog.vision.photos import Measurement, measure_photos

        if calibration := next(filter(None, calibrations), None):
            versions = EstimatorVersions.from_versions(client.model_versions(), artifacts.version)
            calibration.versions.require_equal(versions)
        for result, calibration in zip(measure_photos(client, photos, artifacts), calibrations, strict=True):
            yield replace(result, study_calibration=calibration) if isinstance(result, Measurement) else result


def _check_output_paths(photo_paths: Sequence[Path], output_directory: Path, suffix: str, guard: OutputGuard) -> None:
    """Raise PlatelogError if writing `<stem><suffix>` for each photo would overwrite a photo or another output."""
    input_paths = {path.resolve() for path in photo_paths}
    photo_by_output_path: dict[Path, Path] = {}
    for photo_path in photo_paths:
        output_path = guard.resolve_output_path(output_directory / f"{photo_path.stem}{suffix}")
        is_beside_photo = output_path.parent == photo_path.resolve().parent
        if output_path in input_paths or (is_beside_photo and output_path.exists()):
            raise PlatelogError(f"Writing {output_path} would replace a photo. Specify another directory.")
        other_path = photo_by_output_path.setdefault(output_path, photo_path)
        if other_path.resolve() != photo_path.resolve():
            raise PlatelogError(
                f"{other_path} and {photo_path} would both be written to {output_path}. Measure them separately."
            )


def _write_mask(photo_path: Path, measurement: "Measurement", output_directory: Path) -> None:
    from PIL import Image

    from platelog.cameras.decoding import read_upright_size
    from platelog.vision.overlay import project_masks_to_image

    labels = project_masks_to_image(measurement, read_upright_size(photo_path.read_bytes()))
    Image.fromarray(labels).save(prepare_output_file(output_directory / f"{photo_path.stem}.png"))


def _write_overlay(photo_path: Path, measurement: "Measurement", output_directory: Path, energy_map: bool) -> None:
    from platelog.cameras.decoding import decode_image
    from platelog.vision.overlay import draw_overlay

    overlay = draw_overlay(decode_image(photo_path.read_bytes()), measurement, energy_map)
    overlay.save(prepare_output_file(output_directory / f"{photo_path.stem}.jpg"), quality=_OVERLAY_JPEG_QUALITY)


def _print_measurement(photo_argument: str, measurement: "Measurement", as_json: bool) -> None:
    from platelog.vision.overlay import format_summary

    row = measurement.to_row()
    if as_json:
        print(json.dumps({"image": photo_argument} | row), flush=True)
        return
    print(f"{photo_argument}: {format_summary(row)}")
    for item in row["items"]:
        print(f"  {item['food']:<32}{item['grams']:>5.0f} g{item['kcal']:>6.0f} kcal")
