"""`LOG/_corrections` and `LOG/_reveals`: one immutable file for each action of a reviewer."""

from collections.abc import Iterable
from typing import TypeVar

from platelog.errors import PlatelogError
from platelog.filesystem import Directory, is_system_path
from platelog.schemas.corrections import Correction, ReviewRecord, UnblurAuditRecord, list_private_ranges
from platelog.schemas.enrolment import TimeRange

ROOTS: dict[type[ReviewRecord], str] = {Correction: "_corrections", UnblurAuditRecord: "_reveals"}
"""The directory of each record type, relative to the log."""

_STRETCH_SUFFIX = ".private.json"
"""Marks the corrections that exclude frames, so that a roster is loaded without reading all the others."""

RecordType = TypeVar("RecordType", bound=ReviewRecord)


def add_record(log_directory: Directory, record: ReviewRecord) -> None:
    suffix = _STRETCH_SUFFIX if isinstance(record, Correction) and record.scope == "stretch" else ".json"
    path = f"{ROOTS[type(record)]}/{record.participant_id}/{record.id}{suffix}"
    log_directory.write_bytes(path, record.model_dump_json().encode())


def read_records(log_directory: Directory, record_type: type[RecordType], participant_id: str) -> dict[str, RecordType]:
    """Return the participant's records of `record_type` by path, oldest first."""
    paths = _list_record_paths(log_directory, record_type, participant_id)
    return {path: read_record_file(log_directory, record_type, path) for path in paths}


def read_record_file(log_directory: Directory, record_type: type[RecordType], path: str) -> RecordType:
    try:
        return record_type.model_validate_json(log_directory.read_bytes(path))
    except ValueError as error:
        message = f"{log_directory.get_full_path(path)} is damaged. Restore it, or remove it and review again."
        raise PlatelogError(message) from error


def is_stretch_path(path: str) -> bool:
    """Return whether the correction at `path` excludes a stretch, or undoes that."""
    return path.endswith(_STRETCH_SUFFIX)


def read_private_ranges(log_directory: Directory, correction_paths: Iterable[str]) -> tuple[TimeRange, ...]:
    """Return the stretches, on the camera's clock, that one participant's `correction_paths` exclude."""
    paths = filter(is_stretch_path, correction_paths)
    return list_private_ranges([read_record_file(log_directory, Correction, path) for path in paths])


def list_correction_paths(log_directory: Directory, participant_id: str | None = None) -> list[str]:
    """Return the paths of the corrections of `participant_id`, or of all participants if it is None."""
    if participant_id is not None:
        return _list_record_paths(log_directory, Correction, participant_id)
    return [path for path in log_directory.list_files(ROOTS[Correction], ".json") if path.count("/") > 1]


def read_corrections(log_directory: Directory, participant_id: str) -> list[Correction]:
    """Return the participant's corrections, oldest first, including undone and replaced ones."""
    return list(read_records(log_directory, Correction, participant_id).values())


def _list_record_paths(log_directory: Directory, record_type: type[ReviewRecord], participant_id: str) -> list[str]:
    if not participant_id:
        return []
    _, files = log_directory.list_entries(f"{ROOTS[record_type]}/{participant_id}")
    return [file.path for file in files if file.path.endswith(".json") and not is_system_path(file.path)]
