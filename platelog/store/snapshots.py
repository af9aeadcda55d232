"""`LOG/_state/enrolment`: the settings and sheet values under which a participant's frames were accepted."""

from dataclasses import dataclass

from platelog.filesystem import Directory
from platelog.schemas.enrolment import Participant, Period
from platelog.schemas.settings import Settings
from platelog.store.serialization import read_record, write_record

_ROOT = "_state/enrolment"


@dataclass(frozen=True)
class EnrolmentSnapshot:
    """Detects a change of clock settings, and replaces the sheets of an archived study. It has no exclusions."""

    timezone: str | None
    camera_timezone: str | None
    time_pattern: str | None
    use_file_dates: bool
    periods: tuple[Period, ...]
    sex: str | None
    age: float | None
    weight_kg: float | None

    @classmethod
    def from_participant(cls, participant: Participant, settings: Settings) -> "EnrolmentSnapshot":
        return cls(
            settings.timezone,
            settings.camera_timezone,
            settings.time_pattern,
            settings.use_file_dates,
            participant.periods,
            participant.sex,
            participant.age,
            participant.weight_kg,
        )

    def to_participant(self) -> Participant:
        return Participant(sex=self.sex, age=self.age, weight_kg=self.weight_kg, periods=self.periods)

    def apply_to_settings(self, settings: Settings) -> Settings:
        """Return `settings` with the snapshot's time settings."""
        names = ("timezone", "camera_timezone", "time_pattern", "use_file_dates")
        return settings.model_copy(update={name: getattr(self, name) for name in names})


def load_snapshot(log_directory: Directory, participant_id: str) -> EnrolmentSnapshot | None:
    """Return the stored snapshot, or None for a new participant and for one last updated by release 0.1.0."""
    return read_record(log_directory, _get_path(participant_id), EnrolmentSnapshot)


def save_snapshot(log_directory: Directory, participant_id: str, snapshot: EnrolmentSnapshot) -> None:
    write_record(log_directory, _get_path(participant_id), snapshot)


def delete_snapshot(log_directory: Directory, participant_id: str) -> None:
    log_directory.remove_file(_get_path(participant_id))


def _get_path(participant_id: str) -> str:
    return f"{_ROOT}/{participant_id}.json"
