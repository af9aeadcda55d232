"""`LOG/_state/participants`: the screened frames and their inferences, in one file per participant and day."""

from dataclasses import dataclass, field

from platelog.filesystem import Directory
from platelog.schemas.records import FileInfo, Frame, FrameInference, rename_stored_keys
from platelog.store import serialization
from platelog.study.directory import NO_PARTICIPANT

ROOT = "_state/participants"


@rename_stored_keys(inferences="looks")
@dataclass
class StoredDay:
    frames: list[Frame] = field(default_factory=list)
    inferences: list[FrameInference] = field(default_factory=list)


def list_stored_participants(log_directory: Directory) -> list[str]:
    """Return the ids of the participants who have stored frames."""
    directories, _ = log_directory.list_entries(ROOT)
    return [directory.rpartition("/")[2] for directory in directories]


def get_camera_day(frame: Frame) -> str:
    """Return the ISO date of `frame` on the camera's clock, which no time zone or clock correction changes."""
    return frame.camera_time.date().isoformat()


def list_camera_days(log_directory: Directory, participant_id: str) -> list[str]:
    """Return the ISO dates for which the participant has stored frames, in order."""
    if participant_id == NO_PARTICIPANT:
        return []
    paths = serialization.list_compressed_files(log_directory, f"{ROOT}/{participant_id}")
    return [path.rpartition("/")[2].partition(".")[0] for path in paths]


def read_day(log_directory: Directory, participant_id: str, camera_day: str) -> StoredDay:
    return serialization.read_compressed_record(log_directory, _get_day_path(participant_id, camera_day), StoredDay)


def get_day_file(log_directory: Directory, participant_id: str, camera_day: str) -> FileInfo | None:
    """Return the size and modification time of the day's file, or None if there is none."""
    return log_directory.get_file_info(_get_day_path(participant_id, camera_day))


def write_day(log_directory: Directory, participant_id: str, camera_day: str, day: StoredDay) -> None:
    log_directory.write_bytes(_get_day_path(participant_id, camera_day), serialization.compress_record(day))


def delete_day(log_directory: Directory, participant_id: str, camera_day: str) -> None:
    log_directory.remove_file(_get_day_path(participant_id, camera_day))


def delete_state(log_directory: Directory, participant_id: str) -> None:
    if participant_id != NO_PARTICIPANT:
        log_directory.remove_directory(f"{ROOT}/{participant_id}")


def _get_day_path(participant_id: str, camera_day: str) -> str:
    return f"{ROOT}/{participant_id}/{camera_day}.json.gz"
