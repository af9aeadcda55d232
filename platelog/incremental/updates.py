"""An update merges one participant's journal entries into their state, and ends when their rows are committed.

A full refresh loads the whole state and lists the participant's directory. A partial update loads only the camera
days that the entries can affect.
"""

import hashlib
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from importlib.metadata import version

import pyarrow as pa
import pyarrow.compute as pc

from platelog.cameras.timestamps import TimestampResolver
from platelog.diet.catalogue import Catalogue
from platelog.diet.episodes import Episode
from platelog.diet.vessel_reuse import VesselHistory, list_pooled_dates
from platelog.errors import PlatelogError
from platelog.incremental.checkpoints import load_state, save_state
from platelog.incremental.classification import require_one_camera
from platelog.incremental.clock_changes import accept_enrolment
from platelog.incremental.derived_records import delete_excluded_records
from platelog.incremental.invalidation import (
    PUBLISHED_COLUMNS,
    find_affected_dates,
    find_camera_days,
    find_required_days,
    has_possible_clock_jump,
)
from platelog.incremental.participant_state import ParticipantState, ProcessingResult
from platelog.incremental.published_rows import PENDING_FLAG, PublishedRows
from platelog.incremental.tables import ParticipantTables
from platelog.schemas.corrections import Correction
from platelog.schemas.enrolment import Participant
from platelog.schemas.local_dates import get_day_starts_at
from platelog.schemas.records import FileInfo, FrameInference, Row, TimedFrame
from platelog.schemas.settings import Settings
from platelog.schemas.study_calibration import EstimatorVersions
from platelog.schemas.tables import DAYS, FILE_TABLES, FRAMES
from platelog.store import journal
from platelog.store.commit import ParticipantChangeSet
from platelog.store.corrections import read_corrections
from platelog.store.denylist import load_denylist
from platelog.store.journal import JournalEntry
from platelog.store.log import InputProvenance, LogStore
from platelog.store.machine_rows import save_machine_rows
from platelog.store.state import get_camera_day, list_camera_days
from platelog.study.compositions import load_composition
from platelog.study.directory import Study

_CODE_VERSION = version("platelog")
_FINGERPRINT_LENGTH = 32


@dataclass(frozen=True)
class ParticipantUpdate:
    """An update in progress. It is immutable, and passes through the stages of the pipeline."""

    state: ParticipantState
    settings: Settings
    corrections: tuple[Correction, ...]
    journal_paths: tuple[str, ...]
    """The entries that the commit deletes."""
    opened_at: int
    """In nanoseconds since the Unix epoch."""
    last_frame_received_at: float
    """In seconds since the Unix epoch."""
    is_live: bool
    """Whether the camera is still sending, so that its last meal may not have ended."""
    dates: frozenset[date] | None = None
    """The local dates to recompute. None means all, and only then is `state` complete."""
    inputs: str | None = None
    """The result of `compute_fingerprint`, if the tables will account for all of the participant's inputs."""
    published_paths: frozenset[str] = frozenset()
    """The paths in `frames` on `dates`. Their rows are replaced, even if the frames now have other paths."""
    stored_inferences: Mapping[str, FrameInference] | None = None
    """Set while `state` lacks the outdated ones among them. No checkpoint is saved then: it would lose those."""

    def select_sampled_frames(self) -> list[TimedFrame]:
        return self.state.create_episode_detector(self.settings).select_sampled_frames()

    def select_refinement_frames(self) -> list[TimedFrame]:
        return self.state.create_episode_detector(self.settings).select_refinement_frames()

    def select_meal_boundary_frames(self) -> list[TimedFrame]:
        return self.state.create_episode_detector(self.settings).select_meal_boundary_frames()

    def detect_episodes(self) -> list[Episode]:
        """Return the episodes that start on `dates`. One that later frames could extend is marked as pending."""
        episodes = self.state.create_episode_detector(self.settings).detect_episodes()
        if self.is_live and episodes:
            timed_frames, _ = self.state.get_timeline(self.settings)
            cutoff = timed_frames[-1].captured_at - timedelta(minutes=self.settings.meal_gap_minutes)
            episodes = [replace(episode, is_pending=episode.frames[-1].captured_at >= cutoff) for episode in episodes]
        if self.dates is None:
            return episodes
        return [episode for episode in episodes if episode.frames[0].local_date in self.dates]

    def checkpoint_results(self, log: LogStore, results: Sequence[ProcessingResult]) -> "ParticipantUpdate":
        """Save the state with `results` merged into it, and return the update with that state."""
        if not results:
            return self
        state = self.state.merge_results(results)
        log.check_lease()
        if self.stored_inferences is None:
            save_state(log.directory, state, self.state)
        return replace(self, state=state)

    def build_change_set(
        self,
        log: LogStore,
        catalogue: Catalogue,
        episodes: Sequence[Episode],
        published: PublishedRows | None = None,
        study: Study | None = None,
    ) -> ParticipantChangeSet:
        """Return the participant's new rows in every table, given the update's `episodes`.

        Meals and days whose inputs are unchanged keep their `published` rows. `study` has the food tables.
        """
        composition = load_composition(study, self.settings, self.state.participant) if study else None
        if composition and composition.version != catalogue.version:
            raise PlatelogError("The foods in foods.csv have changed since this job started. Start it again.")
        versions = log.load_versions()
        pinned_version = versions.model_version if versions else None
        vessels = self._load_earlier_vessels(log, catalogue, pinned_version)
        tables = ParticipantTables.from_state(self.state, self.settings, pinned_version)
        tables = tables.add_meals(catalogue, episodes, self.corrections, vessels, published, composition).add_days(
            published
        )
        if self.dates is not None:
            tables = tables.select_dates(self.dates, log)
        if self.corrections:
            save_machine_rows(log, self.state.participant_id, tables.list_machine_days(), self.dates)
        self._append_pending_entry(log, tables.rows["meals"])
        return self._create_change_set(tables.add_scores())

    def _load_earlier_vessels(self, log: LogStore, catalogue: Catalogue, pinned_version: str | None) -> VesselHistory:
        """Return the vessels of the meals outside `dates` that the meals of `dates` are pooled with."""
        vessels = VesselHistory()
        dishes = (dish for inference in self.state.inferences.values() for dish in inference.dishes or ())
        if self.dates is None or all(dish.width_log_std is None for dish in dishes):
            return vessels
        participant_id = self.state.participant_id
        dates = list_pooled_dates(self.dates) - self.dates
        published_frames = log.read_participant_rows(FRAMES, participant_id, PUBLISHED_COLUMNS)
        camera_days = find_required_days(published_frames, dates, self.settings)
        state = _load_days_with_copies(log, participant_id, published_frames, camera_days)
        state = replace(state, participant=self.state.participant).drop_frames(load_denylist(log.directory))
        episodes = state.create_episode_detector(self.settings).detect_episodes()
        earlier_episodes = [episode for episode in episodes if episode.frames[0].local_date in dates]
        tables = ParticipantTables(state, self.settings, [], {}, pinned_version=pinned_version)
        tables.add_meals(catalogue, earlier_episodes, vessels=vessels)
        return vessels

    def _append_pending_entry(self, log: LogStore, meals: Sequence[Row]) -> None:
        """Request another update for any pending `meals`, so that they are measured even if no more frames arrive."""
        pending_meals = [meal for meal in meals if PENDING_FLAG in meal["flags"]]
        if not pending_meals:
            return
        entry = JournalEntry(
            dates=tuple({meal["local_date"] for meal in pending_meals}),
            has_unmeasured_meal=any(meal["status"] != "seen_only" for meal in pending_meals),
            last_frame_received_at=self.last_frame_received_at,
        )
        journal.append_entry(log.directory, self.state.participant_id, entry)

    def _create_change_set(self, tables: ParticipantTables) -> ParticipantChangeSet:
        if self.dates is None:
            provenance = InputProvenance(self.opened_at, self.inputs, self.state.files_found)
            paths = None
        else:
            provenance = InputProvenance(self.opened_at)
            new_paths = (row["path"] for table in FILE_TABLES for row in tables.rows[table.name])
            paths = tuple(self.published_paths.union(new_paths))
        return ParticipantChangeSet(
            self.state.participant_id,
            tables.to_arrow(),
            provenance,
            paths,
            self.journal_paths,
            removes_participant=self.state.participant.is_forgotten,
        )


def compute_fingerprint(files: Iterable[FileInfo], participant: Participant, settings: Settings) -> str:
    """Return a hash of everything that a participant's rows depend on, except the models, which the log pins."""
    listing = "\n".join(f"{file.path} {file.size} {file.modified}" for file in files)
    digest = hashlib.sha256(f"{_CODE_VERSION} {settings!r} {participant!r} {listing}".encode())
    return digest.hexdigest()[:_FINGERPRINT_LENGTH]


def open_update(
    study: Study,
    log: LogStore,
    participant_id: str,
    participant: Participant,
    settings: Settings,
    idle_timeout_seconds: float = 0,
    defers_purge: bool = False,
) -> ParticipantUpdate | None:
    """Merge the participant's journal into their stored state, and return the update, or None without entries.

    A camera is live until it has sent no frame for `idle_timeout_seconds`. With `defers_purge`, the stretches that
    reviewers have excluded leave the tables but stay in the state, so that an undo needs no model.
    """
    opened_at = time.time_ns()
    entries_by_path = journal.read_entries(log.directory, participant_id)
    entries = list(entries_by_path.values())
    if not entries:
        return None
    # The calibration may have been replaced since the job started.
    if participant.calibration and not participant.is_forgotten and (versions := log.load_versions()):
        pinned_versions = EstimatorVersions.from_versions(versions.models, versions.catalogue)
        participant.calibration.versions.require_equal(pinned_versions)
    resolver = TimestampResolver(participant, settings)
    denylist = load_denylist(log.directory)
    accept_enrolment(study, log, participant_id, resolver)

    is_full_refresh = participant.is_forgotten or any(entry.requires_full_refresh for entry in entries)
    if is_full_refresh:
        stored_state = load_state(log.directory, participant_id)
        dates = None
        published_paths = frozenset[str]()
        files = [] if participant.is_forgotten else study.list_complete_files(participant_id)
    else:
        published_frames = log.read_participant_rows(FRAMES, participant_id, PUBLISHED_COLUMNS)
        stored_state, dates = _load_affected_state(log, participant_id, published_frames, entries, resolver)
        is_affected = pc.field("local_date").isin(pa.array(dates, pa.date32()))
        published_paths = frozenset(published_frames.filter(is_affected)["path"].to_pylist())
        files = _list_known_files(stored_state, entries)

    merged_state = apply_journal_entries(stored_state, entries, participant, files).drop_frames(denylist)
    if defers_purge:
        sheet_state = replace(merged_state, participant=replace(participant, private_camera_ranges=()))
        state = replace(sheet_state.purge_private_frames(settings), participant=participant)
    else:
        state = merged_state.purge_private_frames(settings)
    is_complete = is_full_refresh and state.is_fully_processed()
    log.check_lease()
    delete_excluded_records(log, merged_state, state)
    save_state(log.directory, state, stored_state)

    last_frame_received_at = max(entry.last_frame_received_at for entry in entries)
    is_live = bool(idle_timeout_seconds) and time.time() - last_frame_received_at < idle_timeout_seconds
    state = state.drop_non_frame_files() if participant.withdrawn_from else state.drop_unread_files()
    if settings.participant_depth is None:
        timed_frames, _ = state.get_timeline(settings)
        require_one_camera({timed_frame.frame.file.path: timed_frame.captured_at for timed_frame in timed_frames})
    return ParticipantUpdate(
        state=state,
        settings=settings,
        corrections=tuple(read_corrections(log.directory, participant_id)) if participant.corrections else (),
        journal_paths=tuple(entries_by_path),
        opened_at=opened_at,
        last_frame_received_at=last_frame_received_at,
        is_live=is_live,
        dates=dates,
        inputs=compute_fingerprint(files, participant, settings) if is_complete else None,
        published_paths=published_paths,
    )


def apply_journal_entries(
    state: ParticipantState, entries: Iterable[JournalEntry], participant: Participant, files: Iterable[FileInfo]
) -> ParticipantState:
    """Return `state` with `participant`, `files` and the results of `entries`. The last file of a path is used."""
    state = replace(state, files={file.path: file for file in files}, participant=participant)
    return state.merge_results(result for entry in entries for result in entry.results)


def _load_affected_state(
    log: LogStore,
    participant_id: str,
    published_frames: pa.Table,
    entries: Sequence[JournalEntry],
    resolver: TimestampResolver,
) -> tuple[ParticipantState, frozenset[date]]:
    """Return the part of the stored state that `entries` can affect, and the local dates that they can affect."""
    new_frames = [frame for entry in entries for frame in entry.frames]
    stored_days = list_camera_days(log.directory, participant_id)
    has_clock_jump = has_possible_clock_jump(published_frames, stored_days, new_frames, resolver)
    if has_clock_jump or _has_new_day_start(log, participant_id, resolver):
        state = load_state(log.directory, participant_id)
        resolved = resolver.resolve_frames([*state.frames.values(), *new_frames])
        dates = frozenset(frame.local_date for frame in resolved if isinstance(frame, TimedFrame))
        return state, dates.union(published_frames["local_date"].unique().to_pylist())

    affected = find_affected_dates(published_frames, entries, resolver)
    camera_days = affected.camera_days | {get_camera_day(frame) for frame in new_frames}
    return _load_days_with_copies(log, participant_id, published_frames, camera_days), affected.dates


def _load_days_with_copies(
    log: LogStore, participant_id: str, published_frames: pa.Table, camera_days: frozenset[str]
) -> ParticipantState:
    """Return the stored state of `camera_days`, and of the days on which copies of their frames are published."""
    state = load_state(log.directory, participant_id, camera_days)
    days_with_copies = find_camera_days(published_frames, [frame.frame_id for frame in state.frames.values()])
    if not days_with_copies <= camera_days:
        state = load_state(log.directory, participant_id, camera_days | days_with_copies)
    return state


def _has_new_day_start(log: LogStore, participant_id: str, resolver: TimestampResolver) -> bool:
    """Return whether the published days have another start, as when a review follows an edit of participants.csv."""
    day_starts = log.read_participant_rows(DAYS, participant_id, ["day_start"])["day_start"].to_pylist()
    return any(get_day_starts_at(day_start) != resolver.day_starts_at for day_start in day_starts)


def _list_known_files(state: ParticipantState, entries: Sequence[JournalEntry]) -> list[FileInfo]:
    """Return the files of `state` and then those of `entries`, in place of a directory listing."""
    return [
        *(frame.file for frame in state.frames.values()),
        *(result.file for entry in entries for result in entry.results),
        *(file for entry in entries for file in entry.others),
    ]
