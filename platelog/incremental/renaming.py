"""Moves everything that the log stores of a participant to a new id.

Each step writes the new record before it deletes the old one, so an interrupted rename can be repeated.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from platelog.cameras.metadata import get_skip_reason
from platelog.errors import PlatelogError
from platelog.incremental.checkpoints import load_state, load_state_with_journal, save_state
from platelog.incremental.holdings import Holdings, load_holdings
from platelog.incremental.ingestion import compute_frame_id
from platelog.incremental.participant_state import ParticipantState
from platelog.incremental.purge import recompute_waves
from platelog.incremental.withdrawal import load_forgotten_ids
from platelog.schemas.enrolment import Participant
from platelog.schemas.records import FileInfo, Row
from platelog.schemas.tables import FILE_TABLES, SHARDED_TABLES
from platelog.store import serialization
from platelog.store.commit import remove_participants, replace_rows
from platelog.store.corrections import ROOTS, add_record, read_records
from platelog.store.day_samples import rename_in_samples
from platelog.store.denylist import load_denylist
from platelog.store.log import LogStore
from platelog.store.machine_rows import delete_machine_rows
from platelog.store.orderings import rename_in_orderings
from platelog.store.retractions import move_retraction
from platelog.store.shared_frames import rename_claimant, update_claims
from platelog.store.snapshots import load_snapshot, save_snapshot
from platelog.store.state import list_stored_participants
from platelog.store.withdrawals import read_withdrawals, save_withdrawal
from platelog.study.calibration_file import CALIBRATION_PATH, has_participant_factor
from platelog.study.directory import Study
from platelog.study.roster.ids import IdIndex

_INTENT_PATH = "_state/renaming.json"


@dataclass(frozen=True)
class Renaming:
    """A rename that has passed its checks. It is stored while it is in progress."""

    old_id: str
    new_id: str


class _FrameOverlap(NamedTuple):
    """How the frames of the new id compare with those of the old id."""

    has_common_frames: bool
    has_other_frames: bool


def load_unfinished_renaming(log: LogStore) -> Renaming | None:
    """Return the rename that was interrupted, or None."""
    return serialization.read_record(log.directory, _INTENT_PATH, Renaming)


def check_renaming(log: LogStore, study: Study | None, renaming: Renaming, merge: bool = False) -> None:
    """Raise PlatelogError if `renaming` would lose data or a privacy request, or, without `merge`, join two people."""
    old_id = renaming.old_id
    new_id = renaming.new_id
    if new_id == old_id or not _is_valid_id(new_id):
        raise PlatelogError(f"NEW is {new_id!r}; expected the name of a participant's directory other than {old_id!r}.")
    forgotten_ids = load_forgotten_ids(log)
    for participant_id in (old_id, new_id):
        if participant_id in forgotten_ids:
            raise PlatelogError(
                f"{participant_id!r} has withdrawn from the log, so nothing can be renamed from or to that id."
            )
    old_holdings = load_holdings(log, old_id, study)
    if old_holdings.sheet_participant not in (None, Participant()):
        raise PlatelogError(
            f"The study's sheets have lines for {old_id!r}, which would no longer apply. "
            f"Change their id to {new_id!r} first."
        )
    if has_participant_factor(study, old_id):
        raise PlatelogError(
            f"The study's {CALIBRATION_PATH} has a factor for {old_id!r}, which would no longer apply. Change that id "
            f"to {new_id!r} in the file, or run `platelog calibrate STUDY --remove` and calibrate again afterwards."
        )
    has_directory = bool(_list_images(study, old_id))
    overlap = _compare_frames(log, study, old_holdings, load_holdings(log, new_id))
    has_frames = overlap.has_common_frames or overlap.has_other_frames
    if not merge and has_frames and (has_directory or not _is_same_person(old_id, new_id, overlap)):
        evidence = "each has a directory in the study" if has_directory else f"{new_id!r} has frames of its own"
        raise PlatelogError(
            f"{old_id!r} and {new_id!r} may be different people: {evidence}. If they are one person, add --merge."
        )


def find_new_id(log: LogStore, study: Study | None, old_id: str, holder_ids: list[str]) -> str | None:
    """Return the id to which the directory of `old_id` was evidently renamed, or None.

    `holder_ids` are the other participants who hold frames of `old_id` in the log.
    """
    if _list_images(study, old_id):
        return None
    old_holdings = load_holdings(log, old_id)
    if not old_holdings.frames:
        return None
    candidate_ids = set(holder_ids)
    if study:
        with suppress(PlatelogError, OSError):
            candidate_ids |= set(study.list_participants()) - set(list_stored_participants(log.directory))
    for new_id in sorted(candidate_ids - load_forgotten_ids(log) - {old_id}):
        # If both directories are archived, only the spelling distinguishes a rename from an unwiped card.
        if _is_equivalent_id(old_id, new_id) or _list_images(study, new_id):
            overlap = _compare_frames(log, study, old_holdings, load_holdings(log, new_id))
            if _is_same_person(old_id, new_id, overlap):
                return new_id
    return None


def rename_participant(log: LogStore, study: Study | None, renaming: Renaming) -> None:
    """Move all records of `renaming.old_id` to `renaming.new_id`, which keeps its own. `log` must hold the lease."""
    old_id = renaming.old_id
    new_id = renaming.new_id
    serialization.write_record(log.directory, _INTENT_PATH, renaming)
    old_holdings = load_holdings(log, old_id)
    new_holdings = load_holdings(log, new_id)
    map_path = _create_path_mapping(study, old_holdings, new_holdings)
    for path, withdrawal in read_withdrawals(log.directory).items():
        if withdrawal.participant_id == old_id:
            save_withdrawal(log.directory, path, withdrawal.model_copy(update={"participant_id": new_id}))
    for path in old_holdings.resolver.participant.retracted:
        move_retraction(log, path, map_path(path))
    for record_type, root in ROOTS.items():
        for record in read_records(log.directory, record_type, old_id).values():
            add_record(log.directory, record.model_copy(update={"participant_id": new_id}))
        log.directory.remove_directory(f"{root}/{old_id}")
    rename_in_orderings(log, old_id, new_id)
    rename_in_samples(log, old_id, new_id)
    delete_machine_rows(log, new_id)
    if snapshot := load_snapshot(log.directory, old_id):
        save_snapshot(log.directory, new_id, snapshot)
    log.check_lease()
    _copy_state(log, renaming, map_path)
    replace_rows(log, new_id, _merge_rows(old_holdings, new_holdings, map_path))
    remove_participants(log, [old_id])
    rename_claimant(log, old_id, new_id)
    update_claims(log, study.directory if study else None)


def finish_renaming(log: LogStore) -> None:
    """Delete the record of the rename in progress."""
    log.directory.remove_file(_INTENT_PATH)


def _is_valid_id(participant_id: str) -> bool:
    """Return whether a run would take a directory named `participant_id` for a participant."""
    is_system_directory = get_skip_reason(f"{participant_id}/frame.jpg") == "litter"
    return bool(participant_id.strip()) and "/" not in participant_id and not is_system_directory


def _list_images(study: Study | None, participant_id: str) -> list[FileInfo]:
    """Return the participant's images in `study`, or an empty list if they cannot be listed."""
    try:
        files = study.list_files(participant_id) if study else []
    except (PlatelogError, OSError):
        return []
    return [file for file in files if not get_skip_reason(file.path)]


def _is_equivalent_id(old_id: str, new_id: str) -> bool:
    return bool(IdIndex([new_id]).find_equivalent(old_id))


def _is_same_person(old_id: str, new_id: str, overlap: _FrameOverlap) -> bool:
    """Return whether the ids are evidently one person. Common frames are not sufficient: an unwiped card has them."""
    return overlap.has_common_frames and (not overlap.has_other_frames or _is_equivalent_id(old_id, new_id))


def _compare_frames(
    log: LogStore, study: Study | None, old_holdings: Holdings, new_holdings: Holdings
) -> _FrameOverlap:
    """Return how the new id's frames, in the log and in `study`, overlap with those of `old_holdings`."""
    old_frame_ids = old_holdings.frame_ids
    new_frame_ids = new_holdings.frame_ids
    old_names_and_sizes = {(_get_file_name(frame.file.path), frame.file.size) for frame in old_holdings.frames}
    old_unused_rows = (*old_holdings.rows["rejects"], *old_holdings.rows["skipped"])
    old_unused_names = {_get_file_name(row["path"]) for row in old_unused_rows}
    stored_paths = {frame.file.path for frame in new_holdings.frames}
    unread_files = [file for file in _list_images(study, new_holdings.participant_id) if file.path not in stored_paths]
    unmatched_files = [
        file for file in unread_files if (_get_file_name(file.path), file.size) not in old_names_and_sizes
    ]
    denylist = load_denylist(log.directory)

    def is_other_frame(file: FileInfo) -> bool:
        if _get_file_name(file.path) in old_unused_names:
            return False
        try:
            frame_id = compute_frame_id(study.directory.read_bytes(file.path)) if study else None
        except (PlatelogError, OSError):
            return True
        return frame_id not in old_frame_ids and frame_id not in denylist

    return _FrameOverlap(
        has_common_frames=bool(old_frame_ids & new_frame_ids) or len(unmatched_files) < len(unread_files),
        has_other_frames=bool(new_frame_ids - old_frame_ids) or any(map(is_other_frame, unmatched_files)),
    )


def _get_file_name(path: str) -> str:
    return path.rpartition("/")[2]


def _create_path_mapping(study: Study | None, old_holdings: Holdings, new_holdings: Holdings) -> Callable[[str], str]:
    """Return a function from a path of the old id to that of the new id, whose directory may be under another site."""
    new_id = new_holdings.participant_id
    depth = old_holdings.resolver.settings.participant_depth or 1
    new_files = _list_images(study, new_id) or [frame.file for frame in new_holdings.frames]

    def map_path(path: str) -> str:
        site_path = new_files[0].path if new_files else path
        site_components = site_path.split("/")[: depth - 1]
        return "/".join([*site_components, new_id, *path.split("/")[depth:]])

    return map_path


def _copy_state(log: LogStore, renaming: Renaming, map_path: Callable[[str], str]) -> None:
    """Merge the old id's state and its journal's frames into the new id's state."""
    old_state = load_state_with_journal(log.directory, renaming.old_id)
    new_state = load_state(log.directory, renaming.new_id)
    moved_frames = {}
    for frame in old_state.frames.values():
        path = map_path(frame.file.path)
        moved_frames[path] = replace(frame, file=replace(frame.file, path=path))
    measured_inferences = {
        frame_id: inference for frame_id, inference in new_state.inferences.items() if inference.dishes is not None
    }
    inferences = {**new_state.inferences, **old_state.inferences, **measured_inferences}
    merged_state = ParticipantState(renaming.new_id, moved_frames, inferences).merge_results(new_state.frames.values())
    save_state(log.directory, merged_state, new_state)


def _merge_rows(old_holdings: Holdings, new_holdings: Holdings, map_path: Callable[[str], str]) -> dict[str, list[Row]]:
    """Return the old id's rows under the new id, and the new id's rows for all other files, dates and waves."""
    new_id = new_holdings.participant_id

    def move_row(row: Row) -> Row:
        moved_row = row | {"participant_id": new_id}
        if "path" in row:
            moved_row["path"] = map_path(row["path"])
        return moved_row

    rows = {table_name: list(map(move_row, table_rows)) for table_name, table_rows in old_holdings.rows.items()}
    moved_dates = {day["local_date"] for day in rows["days"]}
    moved_waves = {row["wave"] for row in rows["participants"]}
    moved_paths = {row["path"] for table in FILE_TABLES for row in rows[table.name]}
    moved_frame_ids = {row["frame_id"] for row in rows["frames"]}
    for table_name in ("meals", "items"):  # An interrupted removal of the old rows leaves some without their day.
        rows[table_name] = [row for row in rows[table_name] if row["local_date"] in moved_dates]

    def is_superseded(row: Row) -> bool:
        if "path" in row:
            return row["path"] in moved_paths or row.get("frame_id") in moved_frame_ids
        return row["local_date"] in moved_dates if "local_date" in row else row["wave"] in moved_waves

    for table in SHARDED_TABLES:
        rows[table.name] += [row for row in new_holdings.rows[table.name] if not is_superseded(row)]
    rows["days"].sort(key=lambda day: day["local_date"])
    extended_waves = {day["wave"] for day in rows["days"] if day["local_date"] not in moved_dates} & moved_waves
    return rows | recompute_waves(replace(old_holdings, participant_id=new_id), rows, extended_waves)
