"""Replaces a log's model results, and keeps those that cannot be computed again.

A reprocess deletes nothing in advance. It marks every stored inference with its `former_version`, and pins the new
versions. From then on, each full refresh of a participant replaces the marked inferences whose files can be read.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

from platelog.diet.catalogue import Catalogue
from platelog.errors import ParticipantError, PlatelogError
from platelog.incremental.checkpoints import list_logged_participants, load_state, save_state
from platelog.incremental.derived_records import VALIDATION_DIRECTORY
from platelog.incremental.ingestion import compute_frame_id
from platelog.incremental.participant_state import ParticipantState
from platelog.incremental.updates import ParticipantUpdate
from platelog.incremental.versions import load_pinned_versions
from platelog.schemas.records import Frame, FrameInference
from platelog.schemas.settings import Settings
from platelog.schemas.signatures import SCREEN
from platelog.store import journal, serialization
from platelog.store.log import LogStore, Versions
from platelog.study.directory import Study
from platelog.study.roster import Roster

_IN_PROGRESS_PATH = "_state/reprocessing"


def start_reprocess(
    study: Study, log: LogStore, roster: Roster, settings: Settings, versions: Versions, catalogue: Catalogue
) -> None:
    """Mark all model results in `log` as outdated and pin `versions`, unless that reprocess is already in progress.

    Raises PlatelogError, before any change, if a measurement that must be kept names a food that `catalogue` lacks.
    """
    pinned = load_pinned_versions(log)
    if not pinned or (pinned == versions and log.directory.exists(_IN_PROGRESS_PATH)):
        return
    participant_ids = sorted(list_logged_participants(log.directory) & roster.keys())
    for participant_id in participant_ids:
        state = replace(load_state(log.directory, participant_id), participant=roster[participant_id])
        _require_known_foods(study, _mark_inferences(state, pinned).purge_private_frames(settings), settings, catalogue)

    has_new_classifier = pinned.models.get(SCREEN.model) != versions.models[SCREEN.model]
    for participant_id in participant_ids:
        journal.append_entry(log.directory, participant_id, journal.JournalEntry(requires_full_refresh=True))
        stored_state = load_state(log.directory, participant_id)
        state = _mark_inferences(stored_state, pinned)
        if has_new_classifier:
            state = replace(state, frames=dict(zip(state.frames, _mark_scores(state.frames.values()), strict=True)))
            for path, entry in journal.read_entries(log.directory, participant_id).items():
                marked_entry = replace(entry, frames=_mark_scores(entry.frames))
                log.directory.write_bytes(path, serialization.compress_record(marked_entry))
        save_state(log.directory, state, stored_state)
    log.directory.remove_directory(VALIDATION_DIRECTORY)
    log.save_versions(versions)  # Last, because an inference without a mark has the pinned version.
    log.directory.write_bytes(_IN_PROGRESS_PATH, b"")


def finish_reprocess(log: LogStore) -> None:
    """Record that no reprocess is in progress, so that the next one starts over instead of resuming."""
    if log.directory.exists(_IN_PROGRESS_PATH):
        log.directory.remove_file(_IN_PROGRESS_PATH)


def drop_outdated_inferences(study: Study, update: ParticipantUpdate) -> ParticipantUpdate:
    """Return `update` without the outdated inferences that can be computed again, if it is a full refresh.

    The stored state keeps them until `save_replaced_inferences`.
    """
    state = update.state
    outdated_ids = _list_outdated_ids(state)
    if update.dates is not None or not outdated_ids:
        return update
    missing_frames = _find_missing_frames(study, state, outdated_ids)
    if any(frame.file.path in state.files for frame in missing_frames):
        update = replace(update, inputs=None)  # The next run tries the unreadable files again.
    dropped_ids = outdated_ids - _select_kept_ids(state, missing_frames, update.settings)
    if not dropped_ids:
        return update
    inferences = {frame_id: result for frame_id, result in state.inferences.items() if frame_id not in dropped_ids}
    return replace(update, state=replace(state, inferences=inferences), stored_inferences=state.inferences)


def save_replaced_inferences(study: Study, log: LogStore, update: ParticipantUpdate) -> ParticipantUpdate:
    """Save the state of an `update` that has dropped inferences and has run all models, and return the update.

    Raises ParticipantError, and saves nothing, if the file of a dropped inference has meanwhile left the study.
    """
    if update.stored_inferences is None:
        return update
    state = update.state
    stored_state = replace(state, inferences=update.stored_inferences)
    replaced_ids = _list_outdated_ids(stored_state) - _list_outdated_ids(state)
    if missing_frames := _find_missing_frames(study, state, replaced_ids):
        raise ParticipantError(
            f"{missing_frames[0].file.path!r} left the study while it was reprocessed. Nothing is lost: run again."
        )
    log.check_lease()
    save_state(log.directory, state, stored_state)
    return replace(update, stored_inferences=None)


def list_missing_frames(study: Study, frames: Iterable[Frame]) -> list[Frame]:
    """Return the `frames` whose files are gone, unreadable or hold another image, in path order."""

    def is_missing(frame: Frame) -> bool:
        try:
            return compute_frame_id(study.directory.read_bytes(frame.file.path)) != frame.frame_id
        except OSError:
            return True

    sorted_frames = sorted(frames, key=lambda frame: frame.file.path)
    return list(compress(sorted_frames, study.directory.map_concurrently(is_missing, sorted_frames)))


def _mark_inferences(state: ParticipantState, pinned: Versions) -> ParticipantState:
    inferences = {
        frame_id: replace(inference, former_version=inference.former_version or pinned.model_version)
        for frame_id, inference in state.inferences.items()
    }
    return replace(state, inferences=inferences)


def _mark_scores(frames: Iterable[Frame]) -> tuple[Frame, ...]:
    return tuple(replace(frame, has_outdated_score=True) for frame in frames)


def _list_outdated_ids(state: ParticipantState) -> set[str]:
    return {frame_id for frame_id, inference in state.inferences.items() if inference.former_version}


def _find_missing_frames(study: Study, state: ParticipantState, frame_ids: set[str]) -> list[Frame]:
    """Return the frames with `frame_ids` that cannot be read. A file that `state` does not list is not requested."""
    frames = [frame for frame in state.frames.values() if frame.frame_id in frame_ids]
    unlisted_frames = [frame for frame in frames if frame.file.path not in state.files]
    return unlisted_frames + list_missing_frames(study, (frame for frame in frames if frame.file.path in state.files))


def _select_kept_ids(state: ParticipantState, missing_frames: Iterable[Frame], settings: Settings) -> set[str]:
    """Return the ids of `missing_frames`, and of all frames of each episode in which one of them was measured.

    Such an episode is kept whole, because its remaining frames may show only the leftovers.
    """
    missing_ids = {frame.frame_id for frame in missing_frames}
    measured_ids = {frame_id for frame_id in missing_ids if state.inferences[frame_id].dishes is not None}
    episodes = state.create_episode_detector(settings).detect_episodes() if measured_ids else []
    kept_episodes = (episode for episode in episodes if any(frame.frame_id in measured_ids for frame in episode.frames))
    return missing_ids | {frame.frame_id for episode in kept_episodes for frame in episode.frames}


def _require_known_foods(study: Study, state: ParticipantState, settings: Settings, catalogue: Catalogue) -> None:
    """Raise PlatelogError if an inference of `state` that cannot be replaced has a food outside `catalogue`."""
    known_names = set(catalogue.names)

    def list_unknown_foods(inference: FrameInference) -> list[str]:
        items = (item for dish in inference.dishes or () for item in dish.items)
        return [candidate.food for item in items for candidate in item.candidates if candidate.food not in known_names]

    if not any(map(list_unknown_foods, state.inferences.values())):
        return
    state = replace(state, files={file.path: file for file in study.list_complete_files(state.participant_id)})
    missing_frames = _find_missing_frames(study, state, set(state.inferences))
    kept_ids = _select_kept_ids(state, missing_frames, settings) & state.inferences.keys()
    if foods := sorted({food for frame_id in kept_ids for food in list_unknown_foods(state.inferences[frame_id])}):
        raise PlatelogError(
            f"Measurements of {state.participant_id} whose frames have left the study name foods that the catalogue "
            f"no longer has: {', '.join(map(repr, foods))}. List them in foods.csv, put the card back, or retract it."
        )
