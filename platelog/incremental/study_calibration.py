"""Keeps a log's rows and its `runs` consistent with the study's calibration."""

import json
from contextlib import suppress
from dataclasses import replace

from platelog.errors import PlatelogError
from platelog.schemas.study_calibration import EstimatorVersions, StudyCalibration
from platelog.store.log import LogStore, Versions
from platelog.store.runs import Run
from platelog.study.calibration_file import load_calibration
from platelog.study.directory import Study


def load_applicable_calibration(study: Study, versions: Versions) -> StudyCalibration | None:
    """Return the study's calibration or None. Raise CalibrationMismatchError unless it was fitted with `versions`."""
    calibration = load_calibration(study)
    if calibration:
        calibration.versions.require_equal(EstimatorVersions.from_versions(versions.models, versions.catalogue))
    return calibration


def attach_calibration(run: Run, study: Study, log: LogStore) -> Run:
    """Return `run` with the study's current calibration, or unchanged if that is refused and so changed no row."""
    with suppress(PlatelogError):
        if versions := log.load_versions():
            calibration = load_applicable_calibration(study, versions)
            return replace(run, calibration=json.dumps(calibration.build_summary()) if calibration else None)
    return run


def require_recorded_calibration(study: Study, log: LogStore) -> None:
    """Raise PlatelogError unless the study's calibration is that of the last run. Some rows alone must not change."""
    calibration = load_calibration(study)
    recorded_summary = json.loads((log.load_last_run() or {}).get("calibration") or "{}")
    if (calibration.compute_id() if calibration else None) != recorded_summary.get("id"):
        raise PlatelogError(
            f"The study's calibration has changed since the last run of {log.directory.name}. "
            "Corrections are stored in the log, and `platelog run` applies them together with it."
        )
