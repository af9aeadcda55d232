"""Records a participant's withdrawal: the hashes of its frames, and a receipt that keeps them out of the log.

Nothing here needs the lease. The lease's holder then purges the state and the tables.
"""

import uuid
from datetime import date
from pathlib import PurePosixPath

from platelog.errors import PlatelogError
from platelog.incremental.derived_records import delete_withdrawn_records
from platelog.incremental.holdings import (
    WithdrawnFrames,
    find_holders,
    find_published_frames,
    find_withdrawn_frames,
    load_holdings,
)
from platelog.schemas.local_dates import get_calendar_date
from platelog.schemas.tables import DAYS, FRAMES, ITEMS, MEALS, PARTICIPANTS, SHARDED_TABLES
from platelog.store import denylist
from platelog.store.log import LogStore
from platelog.store.shared_frames import WITHDRAWN_CLAIMANT, load_claims, update_claims
from platelog.store.withdrawals import (
    RECEIPT_PREFIX,
    Withdrawal,
    load_withdrawal_dates,
    read_withdrawals,
    save_withdrawal,
)
from platelog.study.directory import Study

_SCANNED_SUFFIX = "-directory"
"""Ends the name of the empty denylist file which records that a withdrawal's directory has been read."""
_RANDOM_SUFFIX_LENGTH = 8


def plan_withdrawal(log: LogStore, participant_id: str, since: date | None) -> Withdrawal:
    """Return the receipt of a withdrawal from `since` on, or of all days if it is None. Nothing is written."""
    rows = {table.name: log.read_participant_rows(table, participant_id).to_pylist() for table in SHARDED_TABLES}
    if since:
        for table in (FRAMES, MEALS, DAYS):
            rows[table.name] = [row for row in rows[table.name] if get_calendar_date(row) >= since]
        meal_ids = {meal["meal_id"] for meal in rows[MEALS.name]}
        rows[ITEMS.name] = [item for item in rows[ITEMS.name] if item["meal_id"] in meal_ids]
        rows[PARTICIPANTS.name] = []
    row_counts = {table_name: len(table_rows) for table_name, table_rows in rows.items()}
    return Withdrawal(participant_id=participant_id, since=since, rows=row_counts)


def collect_frames(log: LogStore, withdrawal: Withdrawal, study: Study | None = None) -> WithdrawnFrames:
    """Return the frames that `withdrawal` covers, including those in `study` that were never stored."""
    # An earlier complete withdrawal has deleted the retractions, which identify others' frames in the directory.
    is_forgotten = withdrawal.participant_id in load_forgotten_ids(log)
    holdings = load_holdings(log, withdrawal.participant_id, study)
    return find_withdrawn_frames(holdings, withdrawal.first_date, None if is_forgotten else study)


def record_withdrawal(log: LogStore, withdrawal: Withdrawal, frames: WithdrawnFrames | None = None) -> str:
    """Store `withdrawal`, delete the reviewers' records of its `frames`, and return the receipt's path."""
    participant_id = withdrawal.participant_id
    receipt_path = _add_random_suffix(f"{RECEIPT_PREFIX}{withdrawal.when:%Y%m%dT%H%M%SZ}") + ".json"
    denylist_name = PurePosixPath(receipt_path).stem
    frames = frames or collect_frames(log, withdrawal)
    holder_ids = _add_frames_to_denylist(log, denylist_name, frames, participant_id)
    if frames.includes_directory:
        denylist.add_to_denylist(log.directory, denylist_name + _SCANNED_SUFFIX, ())
    denylist.request_purge(log.directory, participant_id, denylist_name)
    save_withdrawal(log.directory, receipt_path, withdrawal)
    # The lease's holder may have cleared the first request before the receipt existed.
    denylist.request_purge(log.directory, participant_id, denylist_name)
    delete_withdrawn_records(log, [participant_id, *holder_ids])
    return receipt_path


def load_forgotten_ids(log: LogStore) -> set[str]:
    """Return the ids of the participants who have withdrawn all their days."""
    withdrawal_dates = load_withdrawal_dates(log.directory)
    return {participant_id for participant_id, since in withdrawal_dates.items() if since == date.min}


def backfill_withdrawn_frames(study: Study, log: LogStore) -> None:
    """Hash the frames of withdrawals that release 0.1.0 stored, or whose directory was unreachable at the time."""
    existing_names = denylist.list_denylist_names(log.directory)
    holder_ids = migrate_withdrawn_claims(log)
    for receipt_path, withdrawal in read_withdrawals(log.directory).items():
        denylist_name = PurePosixPath(receipt_path).stem
        is_scanned = denylist_name + _SCANNED_SUFFIX in existing_names
        is_hashed = denylist_name in existing_names
        if not is_scanned and (not is_hashed or _has_directory(study, withdrawal.participant_id)):
            holder_ids += _backfill_withdrawal(study, log, withdrawal, denylist_name, is_hashed)
    if holder_ids:
        delete_withdrawn_records(log, holder_ids)
        update_claims(log, study.directory)


def migrate_withdrawn_claims(log: LogStore) -> list[str]:
    """Hash the withdrawn frames whose plain ids release 0.1.0 kept in the claims, and return their holders' ids."""
    withdrawn_claimants = load_forgotten_ids(log) | {WITHDRAWN_CLAIMANT}
    denied_ids = denylist.load_denylist(log.directory)
    holder_ids = set()
    frame_ids = set()
    for claimant_id, other_claimants in load_claims(log).items():
        for frame_id, other_id in other_claimants.items():
            if other_id in withdrawn_claimants and frame_id not in denied_ids:
                holder_ids.add(claimant_id)
                frame_ids.add(frame_id)
    if frame_ids:
        denylist_name = _add_random_suffix("withdrawal-claims")
        denylist.add_holders(log.directory, denylist_name, holder_ids)  # First, so that a crash cannot lose them.
        denylist.add_to_denylist(log.directory, denylist_name, frame_ids)
    return sorted(holder_ids)


def _backfill_withdrawal(
    study: Study, log: LogStore, withdrawal: Withdrawal, denylist_name: str, is_hashed: bool
) -> list[str]:
    """Add the frames of `withdrawal` that the denylist lacks, and return the ids of the participants to purge.

    `is_hashed` is whether a denylist file named `denylist_name` exists already.
    """
    participant_id = withdrawal.participant_id
    holdings = load_holdings(log, participant_id, study)
    stored_frames = find_withdrawn_frames(holdings, withdrawal.first_date)
    all_frames = find_withdrawn_frames(holdings, withdrawal.first_date, study)
    denied_ids = denylist.load_denylist(log.directory)
    frame_ids = stored_frames.frame_ids | _drop_frames_of_others(log, all_frames.frame_ids, withdrawal)
    new_ids = {frame_id for frame_id in frame_ids if frame_id not in denied_ids}
    purged_ids = []
    if new_ids or not is_hashed:
        new_name = _add_random_suffix(denylist_name) if is_hashed else denylist_name
        denylist.request_purge(log.directory, participant_id, new_name)
        new_frames = WithdrawnFrames(new_ids, all_frames.camera_days)
        purged_ids = [participant_id, *_add_frames_to_denylist(log, new_name, new_frames, participant_id)]
    if all_frames.includes_directory:
        denylist.add_to_denylist(log.directory, denylist_name + _SCANNED_SUFFIX, ())
    return purged_ids


def _add_frames_to_denylist(log: LogStore, denylist_name: str, frames: WithdrawnFrames, owner_id: str) -> list[str]:
    """Store the hashes, then record and return the other holders. In this order a concurrent job adds no holder."""
    denylist.add_to_denylist(log.directory, denylist_name, frames.frame_ids)
    holder_ids = list(find_holders(log, frames, owner_id))
    denylist.add_holders(log.directory, denylist_name, holder_ids)
    return holder_ids


def _add_random_suffix(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:_RANDOM_SUFFIX_LENGTH]}"


def _has_directory(study: Study, participant_id: str) -> bool:
    try:
        return bool(study.list_files(participant_id))
    except (PlatelogError, OSError):
        return False


def _drop_frames_of_others(log: LogStore, frame_ids: set[str], withdrawal: Withdrawal) -> set[str]:
    """Return `frame_ids` without those that others have published, if the rest account for the receipt's frames.

    The participant's retractions, and perhaps their periods, are gone, and nobody confirms a backfill. So only the
    receipt's count shows whether their directory also holds someone else's frames.
    """
    published_ids = find_published_frames(log, frame_ids)
    published_ids.pop(withdrawal.participant_id, None)
    unclaimed_ids = frame_ids.difference(*published_ids.values())
    return unclaimed_ids if len(unclaimed_ids) >= withdrawal.rows.get(FRAMES.name, 0) else frame_ids
