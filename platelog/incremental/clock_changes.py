"""Pins a log's time zone, and refuses an unconfirmed change of time settings that would move an exclusion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from platelog.cameras.timestamps import TimestampResolver
from platelog.errors import ParticipantError
from platelog.incremental.checkpoints import load_state_with_journal
from platelog.incremental.ingestion import read_camera_times
from platelog.schemas.enrolment import Participant
from platelog.schemas.records import FileInfo
from platelog.schemas.settings import Settings
from platelog.schemas.tables import SKIPPED
from platelog.store.log import LogStore
from platelog.store.serialization import read_record, write_record
from platelog.store.snapshots import EnrolmentSnapshot, load_snapshot, save_snapshot
from platelog.store.state import list_stored_participants
from platelog.study.directory import NO_PARTICIPANT, Study

_TIMEZONE_PATH = "_state/timezone.json"


class ClockChangeError(ParticipantError):
    """A new zone or clock correction would move a participant's exclusions onto other frames."""


@dataclass(frozen=True)
class _TimezoneRecord:
    timezone: str | None
    configured_timezone: str | None
    """The value in study.toml at the time, which `--timezone` may have overridden."""


def load_settings(study: Study, log: LogStore, overrides: Mapping[str, Any]) -> Settings:
    """Return the study's settings with the log's zone, unless `overrides` or an edit of study.toml gives another."""
    settings = study.load_settings(overrides)
    if overrides.get("timezone"):
        return settings
    record = read_record(log.directory, _TIMEZONE_PATH, _TimezoneRecord)
    if record is None and (last_settings := load_last_settings(log)):
        record = _TimezoneRecord(last_settings.timezone, None)
    if record and settings.timezone in (None, record.configured_timezone):
        return settings.model_copy(update={"timezone": record.timezone})
    return settings


def load_last_settings(log: LogStore) -> Settings | None:
    """Return the settings of the log's last run, or None if it has had no run."""
    last_run = log.load_last_run()
    return Settings.model_validate_json(last_run["settings"]) if last_run else None


def load_last_participant_depth(log: LogStore) -> int:
    """Return the `participant_depth` of the log's last run, or 1 if it was not set."""
    settings = load_last_settings(log)
    return (settings.participant_depth if settings else None) or 1


def pin_timezone(study: Study, log: LogStore, settings: Settings) -> None:
    """Store the zone of `settings` as the log's own."""
    record = _TimezoneRecord(settings.timezone, study.load_settings({}).timezone)
    if record != read_record(log.directory, _TIMEZONE_PATH, _TimezoneRecord):
        write_record(log.directory, _TIMEZONE_PATH, record)


def backfill_snapshots(log: LogStore, roster: Mapping[str, Participant]) -> None:
    """Give the participants of a log without a pinned zone the time settings of its last run."""
    last_settings = None if log.directory.exists(_TIMEZONE_PATH) else load_last_settings(log)
    if last_settings is None:
        return
    for participant_id in roster.keys() & list_stored_participants(log.directory):
        participant = roster[participant_id]
        if load_snapshot(log.directory, participant_id) is None and not participant.is_forgotten:
            save_snapshot(log.directory, participant_id, EnrolmentSnapshot.from_participant(participant, last_settings))


def accept_enrolment(
    study: Study, log: LogStore, participant_id: str, resolver: TimestampResolver, is_confirmed: bool = False
) -> None:
    """Store the participant's sheet values and time settings. Raise ParticipantError if they must not be applied."""
    participant = resolver.participant
    if participant_id == NO_PARTICIPANT or participant.is_forgotten:
        return
    if participant.problems:
        raise ParticipantError(" ".join(participant.problems))
    snapshot = EnrolmentSnapshot.from_participant(participant, resolver.settings)
    previous = load_snapshot(log.directory, participant_id)
    if previous == snapshot:
        return
    if previous and not is_confirmed:
        _require_same_exclusions(study, log, participant_id, previous, resolver)
    save_snapshot(log.directory, participant_id, snapshot)


def check_clock_change(study: Study, log: LogStore, participant_id: str, resolver: TimestampResolver) -> None:
    """Raise ClockChangeError if `resolver` would purge stored frames, or measure frames that are excluded now."""
    if not resolver.participant.has_private_times or resolver.participant.is_forgotten:
        return
    previous = load_snapshot(log.directory, participant_id)
    if previous is None and (last_settings := load_last_settings(log)):
        previous = EnrolmentSnapshot.from_participant(resolver.participant, last_settings)
    if previous:
        _require_same_exclusions(study, log, participant_id, previous, resolver)


def list_excluded_files(study: Study, log: LogStore, participant_id: str) -> list[FileInfo]:
    """Return the files that the log lists as `excluded` and that are still in the study."""
    rows = log.read_participant_rows(SKIPPED, participant_id, ["path", "reason"]).to_pylist()
    paths = [row["path"] for row in rows if row["reason"] == "excluded"]
    return [file for file in study.directory.map_concurrently(study.directory.get_file_info, paths) if file]


def _require_same_exclusions(
    study: Study, log: LogStore, participant_id: str, previous: EnrolmentSnapshot, resolver: TimestampResolver
) -> None:
    """Raise ClockChangeError if `previous` and `resolver` exclude different files."""
    settings = resolver.settings
    # Both resolvers have the current exclusions, so a new exclusion alone makes no difference.
    old_participant = replace(resolver.participant, periods=previous.periods)
    old_resolver = TimestampResolver(old_participant, previous.apply_to_settings(settings))
    if not resolver.participant.has_private_times or old_resolver == resolver:
        return

    frames = load_state_with_journal(log.directory, participant_id).frames
    excluded_files = list_excluded_files(study, log, participant_id)
    old_times = {path: frame.camera_time for path, frame in frames.items()}
    old_times |= read_camera_times(study, excluded_files, old_resolver.settings)
    new_times = old_times
    if previous.time_pattern != settings.time_pattern or previous.use_file_dates != settings.use_file_dates:
        files = [*excluded_files, *(frame.file for frame in frames.values())]
        new_times = old_times | read_camera_times(study, files, settings)

    old_excluded_paths = {path for path in old_times if old_resolver.is_excluded(old_times[path])}
    new_excluded_paths = {path for path in old_times if resolver.is_excluded(new_times[path])}
    purged_times = [old_times[path] for path in (new_excluded_paths - old_excluded_paths) & frames.keys()]
    exposed_times = [old_times[path] for path in old_excluded_paths - new_excluded_paths]
    effects = []
    if purged_times:
        effects.append(f"purge {len(purged_times):,} stored frames for good ({_describe_times(purged_times)})")
    if exposed_times:
        effects.append(
            f"measure {len(exposed_times):,} frames that are excluded now ({_describe_times(exposed_times)})"
        )
    if effects:
        raise ClockChangeError(
            f"The change of zone or clock moves the excluded times: it would {' and '.join(effects)}. The log has "
            f"timezone {previous.timezone} and camera_timezone {previous.camera_timezone}. Undo the change, or "
            "confirm it with `platelog run --accept-clock-change`."
        )


def _describe_times(camera_times: Sequence[datetime]) -> str:
    wall_times = [time.replace(tzinfo=None) for time in camera_times]
    return f"{min(wall_times):%F %T} to {max(wall_times):%F %T} on the camera's clock"
