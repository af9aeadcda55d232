"""Finds the participants whose rows are out of date, without opening a frame."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from platelog.cameras.metadata import get_skip_reason
from platelog.cameras.timestamps import TimestampResolver
from platelog.errors import ParticipantError, PlatelogError
from platelog.incremental.checkpoints import list_logged_participants, load_state
from platelog.incremental.events import describe_missing_zone
from platelog.incremental.updates import compute_fingerprint
from platelog.schemas.enrolment import Participant, TimeRange
from platelog.schemas.settings import Settings
from platelog.schemas.tables import SHARDED_TABLES
from platelog.store import journal
from platelog.store.corrections import list_correction_paths, read_private_ranges
from platelog.store.denylist import list_withdrawals_by_holder
from platelog.store.log import LogStore, get_shard
from platelog.store.retractions import list_retracted_paths
from platelog.store.shared_frames import load_claims
from platelog.store.state import list_stored_participants
from platelog.store.withdrawals import load_withdrawal_dates
from platelog.study.calibration_file import load_calibration
from platelog.study.compositions import FoodTables
from platelog.study.directory import NO_PARTICIPANT, SITES_DIRECTORY, Study
from platelog.study.roster import Roster

ABSENT = "absent"
"""The fingerprint of a participant who is not in the log, or must not be."""

_MAX_BATCH_IMAGES = 50_000
_MAX_BATCH_PARTICIPANTS = 500  # A participant's tables take nearly a megabyte, however few frames they have.
_SHARED_CARD_MARGIN = timedelta(hours=14)  # The largest offset between a camera's clock and its wearer's.


class ScanResult(NamedTuple):
    image_count: int
    inputs: str
    """The result of `compute_fingerprint`, or `ABSENT`."""
    failure: str | None = None
    """Why the participant cannot be processed."""


def load_roster(study: Study, log: LogStore) -> tuple[Roster, list[str]]:
    """Return every participant, with their values from the sheets and their records in `log`, and the warnings.

    A participant whose directory has been removed from the study stays in the roster.
    """
    logged_ids = list_logged_participants(log.directory)
    sheet_roster, warnings = study.load_roster(logged_ids - {NO_PARTICIPANT})
    id_index = study.participant_depth - 1
    retracted_paths = list_retracted_paths(log)
    retractions = _group_by_path_component(retracted_paths, id_index)
    retracted_sites = [path for path in retracted_paths if path.count("/") < id_index]
    correction_paths = _group_by_path_component(list_correction_paths(log.directory), 1)
    withdrawals_of_others = list_withdrawals_by_holder(log.directory)
    claims = load_claims(log)
    withdrawal_dates = load_withdrawal_dates(log.directory)
    calibration = load_calibration(study)
    food_tables = FoodTables.from_study(study)
    sites = {(participant.site or "").casefold() for participant in sheet_roster.values()}
    if unused_sites := sorted(food_tables.site_tables.keys() - sites):
        warnings.append(f"No participant is at the site of the food table in {SITES_DIRECTORY}/{unused_sites[0]}.")

    sheet_roster = {
        participant_id: _add_private_ranges(log, participant, correction_paths[participant_id])
        for participant_id, participant in sheet_roster.items()
    }
    roster = {NO_PARTICIPANT: Participant()}
    for participant_id, participant in sheet_roster.items():
        shared = claims.get(participant_id, {})
        roster[participant_id] = replace(
            _inherit_exclusions(log, participant_id, shared, sheet_roster),
            retracted=(*retractions[participant_id], *retracted_sites),
            calibration=calibration.resolve_participant(participant_id, participant.site) if calibration else None,
            composition_version=food_tables.get_version(participant.site),
            shared=shared,
            corrections=tuple(correction_paths[participant_id]),
            withdrawn_from=withdrawal_dates.get(participant_id),
            withdrawals_of_others=withdrawals_of_others.get(participant_id, ()),
        )
    return roster, warnings


def scan_study(study: Study, roster: Roster, settings: Settings) -> dict[str, ScanResult]:
    """Return the scan result of each participant in `roster`, by id."""

    def scan_participant(participant_id: str) -> ScanResult:
        participant = roster[participant_id]
        if participant.is_forgotten:
            return ScanResult(0, ABSENT)
        try:
            files = study.list_complete_files(participant_id)
        except ParticipantError as error:
            return ScanResult(0, ABSENT, str(error))
        resolver = TimestampResolver(participant, settings)
        if problem := " ".join(participant.problems) or describe_missing_zone(files, resolver):
            return ScanResult(0, ABSENT, problem)
        image_count = sum(not get_skip_reason(file.path) for file in files)
        return ScanResult(image_count, compute_fingerprint(files, participant, settings))

    return dict(zip(roster, study.directory.map_concurrently(scan_participant, roster), strict=True))


def load_committed_inputs(log: LogStore) -> dict[str, str | None]:
    """Return the fingerprint of the committed rows of every participant in `log`, by id.

    It is None for a participant with no rows, with pending journal entries, or with a table file missing.
    """
    table_paths = {path for table in SHARDED_TABLES for path in log.list_table_files(table)}
    committed: dict[str, str | None] = {}
    for manifest in log.load_manifests():
        is_intact = table_paths.issuperset(manifest.files)
        for participant_id, provenance in manifest.sources.items():
            committed[participant_id] = provenance.inputs if is_intact else None
    stored = dict.fromkeys(list_stored_participants(log.directory))
    dirty = dict.fromkeys(journal.list_dirty_participants(log.directory))
    return stored | committed | dirty


def split_batches(participant_ids: Sequence[str], scan_results: Mapping[str, ScanResult]) -> Iterator[list[str]]:
    """Yield `participant_ids` in bounded batches, because the local runner holds its shuffles in memory.

    The ids are ordered by shard, so that few table files are written twice.
    """
    batch: list[str] = []
    batch_image_count = 0
    for participant_id in sorted(participant_ids, key=get_shard):
        image_count = scan_results[participant_id].image_count
        if len(batch) == _MAX_BATCH_PARTICIPANTS or (batch and batch_image_count + image_count > _MAX_BATCH_IMAGES):
            yield batch
            batch = []
            batch_image_count = 0
        batch.append(participant_id)
        batch_image_count += image_count
    yield batch


def _add_private_ranges(log: LogStore, participant: Participant, correction_paths: Sequence[str]) -> Participant:
    """Return `participant` with the stretches that reviewers have excluded. An unreadable one stops them."""
    try:
        return replace(participant, private_camera_ranges=read_private_ranges(log.directory, correction_paths))
    except PlatelogError as error:
        return replace(participant, problems=(*participant.problems, str(error)))


def _inherit_exclusions(log: LogStore, participant_id: str, shared: Mapping[str, str], roster: Roster) -> Participant:
    """Return the participant with the exclusions of other wearers around the frames that an unwiped card shares.

    Their excluded frames are on that card too. No other participant stores those, so they never count as shared.
    `shared` maps each shared frame id to the other wearer's id.
    """
    participant = roster[participant_id]
    other_ids = sorted(
        other_id
        for other_id in roster.keys() & shared.values()
        if roster[other_id].exclusions or roster[other_id].private_camera_ranges
    )
    frames = load_state(log.directory, participant_id).frames.values() if other_ids else ()

    def select_near(ranges: Sequence[TimeRange], times: Sequence[datetime]) -> tuple[TimeRange, ...]:
        span = min(times) - _SHARED_CARD_MARGIN, max(times) + _SHARED_CARD_MARGIN
        return tuple(time_range for time_range in ranges if time_range.intersects_span(*span))

    for other_id in other_ids:
        times = [frame.camera_time.replace(tzinfo=UTC) for frame in frames if shared.get(frame.frame_id) == other_id]
        if times:
            other = roster[other_id]
            camera_ranges = participant.private_camera_ranges + select_near(other.private_camera_ranges, times)
            exclusions = participant.exclusions + select_near(other.exclusions, times)
            participant = replace(participant, exclusions=exclusions, private_camera_ranges=camera_ranges)
    return participant


def _group_by_path_component(paths: Iterable[str], index: int) -> defaultdict[str, list[str]]:
    """Return `paths` grouped by their component at `index`. Shorter paths are omitted."""
    groups = defaultdict(list)
    for path in paths:
        components = path.split("/")
        if index < len(components):
            groups[components[index]].append(path)
    return groups
