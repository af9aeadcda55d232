"""What a run and a watcher check and prepare before any frame is read, and what a run reports on the sheets."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from platelog.cameras.metadata import get_skip_reason
from platelog.cameras.timestamps import TimestampResolver
from platelog.errors import ParticipantError, PlatelogError
from platelog.incremental.checkpoints import list_logged_participants, load_state_with_journal
from platelog.incremental.clock_changes import (
    accept_enrolment,
    backfill_snapshots,
    check_clock_change,
    list_excluded_files,
    load_last_participant_depth,
    pin_timezone,
)
from platelog.incremental.ingestion import compute_frame_id, read_camera_times
from platelog.incremental.purge import purge_withdrawn_frames
from platelog.incremental.reprocessing import list_missing_frames
from platelog.incremental.versions import finish_interrupted_reset
from platelog.incremental.withdrawal import backfill_withdrawn_frames
from platelog.schemas.enrolment import TimeRange
from platelog.schemas.settings import Settings
from platelog.schemas.tables import FILE_TABLES, FRAMES
from platelog.store.commit import remove_participants
from platelog.store.log import LogStore
from platelog.store.snapshots import load_snapshot
from platelog.store.state import list_stored_participants
from platelog.study.directory import NO_PARTICIPANT, Study
from platelog.study.roster import Roster
from platelog.study.roster.participants import list_attribute_names

_RENAME_SAMPLE_COUNT = 5
"""How many images of a new directory are hashed to find the participant whom it may be a rename of."""


def format_failures(failures: Mapping[str, str]) -> str:
    """Return one indented line for each participant id and cause, with non-Unicode file names escaped."""
    lines = (f"  {participant_id or 'The study'}: {cause}" for participant_id, cause in sorted(failures.items()))
    return "\n".join(lines).encode(errors="backslashreplace").decode()


def prepare_log(
    study: Study, log: LogStore, roster: Roster, settings: Settings, accept_clock_change: bool = False
) -> None:
    """Pin the zone of `settings` and the study's own columns in the leased `log`, and apply the pending withdrawals.

    Raises PlatelogError if `settings` would move an exclusion, unless `accept_clock_change` is true.
    """
    finish_interrupted_reset(log)
    sheet = study.read_enrolment_sheet()
    log.set_attribute_columns(list_attribute_names(sheet) if sheet else [])
    backfill_snapshots(log, roster)
    failures = {}
    for participant_id, participant in roster.items():
        snapshot = load_snapshot(log.directory, participant_id) if participant.has_private_times else None
        if not snapshot:
            continue
        resolver = TimestampResolver(participant, settings)
        if accept_clock_change and not participant.problems:
            accept_enrolment(study, log, participant_id, resolver, is_confirmed=True)
        elif snapshot.apply_to_settings(settings) != settings:
            try:
                check_clock_change(study, log, participant_id, resolver)
            except ParticipantError as error:
                failures[participant_id] = str(error)
    if failures:
        raise PlatelogError(
            f"The time settings differ from the log's. Nothing was changed.\n{format_failures(failures)}"
        )
    pin_timezone(study, log, settings)
    backfill_withdrawn_frames(study, log)
    purge_withdrawn_frames(log, study)


def remove_site_participants(study: Study, log: LogStore) -> set[str]:
    """Remove the sites that the leased `log` stored as participants at a lower depth, and return their names."""
    depth = study.participant_depth
    previous_depth = load_last_participant_depth(log)
    if depth < previous_depth and list_stored_participants(log.directory):
        raise PlatelogError(
            f"{log.directory.name} has participant_depth = {previous_depth}, but study.toml gives {depth}. "
            "Restore the setting, or name a new log."
        )
    if depth == 1:
        return set()
    site_names = {component for path in study.list_site_directories() for component in path.split("/")}
    logged_ids = list_logged_participants(log.directory)
    site_ids = (site_names - set(study.list_participants())) & logged_ids
    for site_id in site_ids:
        frames = load_state_with_journal(log.directory, site_id).frames.values()
        if missing_paths := [frame.file.path for frame in list_missing_frames(study, frames)]:
            raise PlatelogError(
                f"participant_depth = {depth} would lose {len(missing_paths):,} frames of {site_id} that are no longer "
                f"in the study, such as {missing_paths[0]!r}. Put their card back, or name a new log."
            )
    remove_participants(log, site_ids)
    return site_ids


def find_renamed_directories(study: Study, log: LogStore, roster: Roster, due_ids: Collection[str]) -> dict[str, str]:
    """Return the former id of each new directory that holds only what the log has under a removed directory.

    `due_ids` are the participants whose rows are out of date.
    """
    stored_ids = set(list_stored_participants(log.directory))
    new_ids = set(due_ids) - stored_ids - {NO_PARTICIPANT}
    former_ids = stored_ids - set(study.list_participants()) if new_ids else set()
    if not former_ids:
        return {}

    sample_owner_ids = {frame_id: new_id for new_id in new_ids for frame_id in _sample_frame_ids(study, new_id)}
    is_sampled = pc.field("frame_id").isin(pa.array(list(sample_owner_ids), pa.string()))
    candidate_pairs = set()
    for part in log.iter_table_parts(FRAMES, ["participant_id", "frame_id", "path"]):
        for row in part.filter(is_sampled).to_pylist():
            former_id = row["participant_id"]
            if former_id in former_ids and not roster[former_id].has_retracted(row["path"]):
                candidate_pairs.add((sample_owner_ids[row["frame_id"]], former_id))
    return {
        new_id: former_id
        for new_id, former_id in candidate_pairs
        if _has_only_logged_paths(study, log, new_id, former_id)
    }


def describe_unmatched_ranges(resolver: TimestampResolver, camera_times: Collection[datetime]) -> Iterator[str]:
    """Yield a message for each of the participant's exclusions and periods that holds none of `camera_times`."""
    exclusions = resolver.participant.exclusions
    local_times = list(filter(None, map(resolver.to_local_time, camera_times))) if exclusions else []
    for exclusion in exclusions:
        if not any(map(exclusion.contains_time, local_times)):
            yield f"the exclusion {_format_range(exclusion)} matches no frame. Check its date and the zone."
    for period in resolver.participant.periods:
        if period.time != TimeRange() and not any(resolver.find_period(time) == period for time in camera_times):
            yield f"the period {_format_range(period.time)} matches no frame."


def check_ranges(study: Study, log: LogStore, participant_id: str, resolver: TimestampResolver) -> Iterator[str]:
    """Yield a message for each range that matches none of the participant's published or excluded frames."""
    participant = resolver.participant
    has_ranges = participant.exclusions or any(period.time != TimeRange() for period in participant.periods)
    if not has_ranges or participant.withdrawn_from:
        return
    published_times = log.read_participant_rows(FRAMES, participant_id, ["camera_time"])["camera_time"].to_pylist()
    excluded_times = read_camera_times(study, list_excluded_files(study, log, participant_id), resolver.settings)
    camera_times = [*excluded_times.values(), *map(datetime.fromisoformat, published_times)]
    yield from describe_unmatched_ranges(resolver, camera_times)


def _format_range(time_range: TimeRange) -> str:
    start, end = (f"{time:%F %H:%M}" if time else "any time" for time in (time_range.start, time_range.end))
    return f"from {start} to {end}"


def _list_image_paths(study: Study, participant_id: str) -> list[str]:
    return [file.path for file in study.list_complete_files(participant_id) if not get_skip_reason(file.path)]


def _sample_frame_ids(study: Study, participant_id: str) -> Iterator[str]:
    paths = _list_image_paths(study, participant_id)
    step = len(paths) // _RENAME_SAMPLE_COUNT + 1
    for path in paths[::step]:
        try:
            yield compute_frame_id(study.directory.read_bytes(path))
        except OSError:
            continue  # The pipeline rejects this file.


def _has_only_logged_paths(study: Study, log: LogStore, new_id: str, former_id: str) -> bool:
    """Return whether the log has the relative path of every image of `new_id` under `former_id`."""
    logged_paths = []
    for table in FILE_TABLES:
        logged_paths += log.read_participant_rows(table, former_id, ["path"])["path"].to_pylist()
    return _to_relative_paths(study, _list_image_paths(study, new_id)) <= _to_relative_paths(study, logged_paths)


def _to_relative_paths(study: Study, paths: Iterable[str]) -> set[str]:
    """Return `paths` relative to their participant's directory."""
    return {path.split("/", study.participant_depth)[-1] for path in paths}
