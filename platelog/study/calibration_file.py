"""Reads and writes `_models/calibration.json`, a study's calibration."""

import json
from contextlib import suppress

from pydantic import ValidationError

from platelog.errors import PlatelogError
from platelog.schemas.study_calibration import CALIBRATION_FORMAT, StudyCalibration
from platelog.study.custom_foods import get_models_directory
from platelog.study.directory import Study

_FILE_NAME = "calibration.json"
CALIBRATION_PATH = f"_models/{_FILE_NAME}"


def load_calibration(study: Study) -> StudyCalibration | None:
    """Return the study's calibration, or None if it has none. Raise PlatelogError if it cannot be read."""
    if not study.directory.get_file_info(CALIBRATION_PATH):
        return None
    path = study.directory.get_full_path(CALIBRATION_PATH)
    try:
        content = json.loads(study.directory.read_bytes(CALIBRATION_PATH))
        stored_format = content.get("format") if isinstance(content, dict) else None
        if isinstance(stored_format, int) and stored_format > CALIBRATION_FORMAT:
            raise PlatelogError(
                f"{path} has format {stored_format}, which needs a newer Platelog. "
                f"This version reads formats up to {CALIBRATION_FORMAT}."
            )
        return StudyCalibration.model_validate(content)
    except FileNotFoundError:
        return None
    except ValueError as error:
        cause = str(error)
        if isinstance(error, ValidationError):
            first_error = error.errors()[0]
            cause = f"{'.'.join(map(str, first_error['loc'])) or 'content'}: {first_error['msg']}"
        raise PlatelogError(f"{path} is damaged ({cause}). Run `platelog calibrate` again, or delete it.") from error


def has_participant_factor(study: Study | None, participant_id: str) -> bool:
    """Return whether `study` has a readable calibration with a factor for `participant_id`."""
    with suppress(PlatelogError, OSError):
        if study and (calibration := load_calibration(study)):
            return any(participant_id in scale.participant_factors for scale in calibration.scales.values())
    return False


def save_calibration(study: Study, calibration: StudyCalibration) -> None:
    """Replace the study's calibration atomically."""
    get_models_directory(study).write_bytes(_FILE_NAME, f"{calibration.model_dump_json(indent=2)}\n".encode())


def remove_calibration(study: Study) -> bool:
    """Delete the study's calibration, and return whether it had one."""
    exists = study.directory.get_file_info(CALIBRATION_PATH) is not None
    if exists:
        study.directory.remove_file(CALIBRATION_PATH)
    return exists
