"""Replaces participants' rows in the Parquet files of their shard.

`frames` and `skipped`, which can have a row for every file, are also partitioned by week, so that a new frame does
not rewrite older weeks.
"""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from platelog.errors import PlatelogError
from platelog.schemas.constraints import validate_file_accounting, validate_tables
from platelog.schemas.records import Row
from platelog.schemas.tables import FILE_TABLES, FRAMES, SHARDED_TABLES, SKIPPED, Table, Tables
from platelog.store import journal, state
from platelog.store.denylist import delete_markers
from platelog.store.log import (
    SCHEMA_CHECKSUM,
    SHARD_COUNT,
    InputProvenance,
    LogStore,
    ShardManifest,
    get_shard,
    get_shard_stem,
    match_participants,
)
from platelog.store.machine_rows import delete_machine_rows
from platelog.store.snapshots import delete_snapshot

_DATE_PATTERN = r"(?P<day>20\d\d[-_/]?[01]\d[-_/]?[0-3]\d)"
_PARTITION_COLUMNS = {FRAMES.name: "camera_time", SKIPPED.name: "path"}
_SORT_COLUMNS = ("participant_id", "local_date", "captured_at", "started_at", "path")
# These serialize a watcher's threads. Across processes, Beam sends each shard to one worker.
_SHARD_LOCKS = [threading.Lock() for _ in range(SHARD_COUNT)]


@dataclass(frozen=True)
class ParticipantChangeSet:
    """One participant's rows after an update."""

    participant_id: str
    tables: Tables
    provenance: InputProvenance
    paths: tuple[str, ...] | None = None
    """The study files whose rows in the file tables are replaced, or None for all. Other tables are replaced whole."""
    journal_paths: tuple[str, ...] = ()
    """The journal entries that the rows reflect. The commit deletes them."""
    removes_participant: bool = False
    """Whether the commit also deletes the participant's state, journal and markers."""


def commit_changes(store: LogStore, change_sets: Iterable[ParticipantChangeSet]) -> None:
    """Write `change_sets` to the tables and manifests of `store`, and delete their journal entries."""
    changes_by_shard = defaultdict(list)
    for changes in sorted(change_sets, key=lambda changes: changes.provenance.opened_at):
        changes_by_shard[get_shard(changes.participant_id)].append(changes)

    def commit_with_lock(shard: int) -> None:
        with _SHARD_LOCKS[shard]:
            _commit_shard(store, shard, changes_by_shard[shard])

    list(store.directory.map_concurrently(commit_with_lock, changes_by_shard))


def replace_rows(store: LogStore, participant_id: str, rows: Mapping[str, Sequence[Row]]) -> None:
    """Commit `rows`, by table name, as all rows of `participant_id`. The next run derives them again."""
    tables = {table.name: table.build_arrow(rows[table.name]) for table in SHARDED_TABLES}
    provenance = InputProvenance(time.time_ns(), files_found=sum(len(rows[table.name]) for table in FILE_TABLES))
    commit_changes(store, [ParticipantChangeSet(participant_id, tables, provenance)])


def remove_participants(store: LogStore, participant_ids: Collection[str]) -> None:
    """Delete the rows and the state of `participant_ids`."""
    empty_tables = {table.name: table.build_arrow([]) for table in SHARDED_TABLES}
    change_sets = [
        ParticipantChangeSet(participant_id, empty_tables, InputProvenance(time.time_ns()), removes_participant=True)
        for participant_id in participant_ids
    ]
    commit_changes(store, change_sets)


def validate_changes(updates: Sequence[ParticipantChangeSet]) -> list[ParticipantChangeSet]:
    """Return each participant's latest element of `updates`, which supersedes their earlier ones.

    Raises PlatelogError, with a line for each violation, if the rows of those updates fail a constraint.
    """
    in_time_order = sorted(updates, key=lambda update: update.provenance.opened_at)
    latest_updates = list({update.participant_id: update for update in in_time_order}.values())
    if not latest_updates:
        return []
    tables = {
        table.name: pa.concat_tables(update.tables[table.name] for update in latest_updates) for table in SHARDED_TABLES
    }
    # Only an update that listed the participant's directory has a file count.
    listed = [update for update in latest_updates if update.provenance.files_found is not None]
    files_found = sum(update.provenance.files_found or 0 for update in listed)
    row_counts = {table.name: sum(update.tables[table.name].num_rows for update in listed) for table in FILE_TABLES}
    if violations := validate_tables(tables) + validate_file_accounting(files_found, row_counts):
        heading = "The new rows are not valid, so the log's files stay as they were:"
        raise PlatelogError("\n  ".join([heading, *map(str, violations)]))
    return latest_updates


def _commit_shard(store: LogStore, shard: int, change_sets: Sequence[ParticipantChangeSet]) -> None:
    """Commit each participant's last element of `change_sets`, which includes all of their uncommitted changes."""
    manifest = store.load_manifest(shard)
    latest_by_participant = {changes.participant_id: changes for changes in change_sets}
    pending = [
        changes
        for participant_id, changes in latest_by_participant.items()
        if not _is_stale(store, changes, manifest.sources.get(participant_id))
    ]
    if not pending:
        return
    existing_paths = {table.name: store.list_shard_files(shard, table) for table in SHARDED_TABLES}
    has_lost_files = bool(set(manifest.files).difference(*existing_paths.values()))
    provenances = _merge_provenances(manifest, pending, has_lost_files)
    store.check_lease()
    table_paths = []
    # `frames` is written last, because a retry reads from it which dates the changed files used to belong to.
    for table in reversed(SHARDED_TABLES):
        table_paths += _merge_table(store, table, shard, existing_paths[table.name], pending)
    for changes in pending:
        if changes.removes_participant:
            _delete_participant_files(store, changes.participant_id)
            del provenances[changes.participant_id]
    store.save_manifest(shard, ShardManifest(provenances, tuple(table_paths), SCHEMA_CHECKSUM))
    journal.delete_entries(store.directory, (path for changes in pending for path in changes.journal_paths))


def _is_stale(store: LogStore, changes: ParticipantChangeSet, committed: InputProvenance | None) -> bool:
    """Return whether a later update has already committed the journal entries of `changes`.

    Timestamps alone are not sufficient, because the system clock can move backwards.
    """
    is_older = committed is not None and committed.opened_at > changes.provenance.opened_at
    return is_older and bool(changes.journal_paths) and not any(map(store.directory.exists, changes.journal_paths))


def _merge_provenances(
    manifest: ShardManifest, change_sets: Sequence[ParticipantChangeSet], has_lost_files: bool
) -> dict[str, InputProvenance]:
    """Return the provenance of each participant in a shard after `change_sets`.

    If the shard `has_lost_files`, every participant whose rows are not replaced whole is marked for the next run.
    """
    provenances = manifest.sources | {changes.participant_id: changes.provenance for changes in change_sets}
    if has_lost_files:
        replaced_ids = {changes.participant_id for changes in change_sets if changes.paths is None}
        for participant_id in provenances.keys() - replaced_ids:
            provenances[participant_id] = InputProvenance(provenances[participant_id].opened_at)
    return provenances


def _delete_participant_files(store: LogStore, participant_id: str) -> None:
    state.delete_state(store.directory, participant_id)
    journal.delete_journal(store.directory, participant_id)
    delete_snapshot(store.directory, participant_id)
    delete_machine_rows(store, participant_id)
    delete_markers(store.directory, participant_id)


def _merge_table(
    store: LogStore,
    table: Table,
    shard: int,
    existing_paths: Sequence[str],
    change_sets: Sequence[ParticipantChangeSet],
) -> list[str]:
    """Rewrite the files of `table` in `shard` that `change_sets` affect, and return the paths of all its files."""
    new_rows = pa.concat_tables(changes.tables[table.name] for changes in change_sets)
    new_rows_by_path = _partition_rows(table, shard, new_rows)
    is_file_table = table in FILE_TABLES
    replaced_ids = [changes.participant_id for changes in change_sets if changes.paths is None or not is_file_table]
    study_paths = pa.array([path for changes in change_sets for path in changes.paths or ()], pa.string())

    rewrites: dict[str, pa.Table] = {}
    row_count_changes: dict[str, int] = defaultdict(int)
    for path in {*existing_paths, *new_rows_by_path}:
        if not (replaced_ids or path in new_rows_by_path or _has_study_path(store, table, path, study_paths)):
            continue
        old_rows = store.read_table_file(path, table) if path in existing_paths else table.build_arrow([])
        is_replaced = match_participants(old_rows, replaced_ids)
        if is_file_table:
            is_replaced = pc.or_(is_replaced, pc.is_in(old_rows["path"], study_paths))
        rows = pa.concat_tables([old_rows.filter(pc.invert(is_replaced)), new_rows_by_path.get(path, old_rows[:0])])
        rows = rows.sort_by([(column, "ascending") for column in _SORT_COLUMNS if column in rows.column_names])
        if not rows.equals(old_rows):
            rewrites[path] = rows
            row_count_changes[path] = rows.num_rows - old_rows.num_rows
    if not existing_paths and not rewrites:  # A glob needs at least one file to find the columns.
        rewrites[_get_partition_path(table, shard)] = table.build_arrow([])
    # Files that shrink are written first, so that a moved row is never in two files. An empty file is kept, because a
    # reader may have listed it.
    for path in sorted(rewrites, key=lambda path: row_count_changes[path]):
        store.write_table_file(path, rewrites[path])
    return sorted({*existing_paths, *rewrites})


def _has_study_path(store: LogStore, table: Table, table_path: str, study_paths: pa.Array) -> bool:
    """Return whether the file `table_path` has a row for any of `study_paths`."""
    rows = store.read_table_file(table_path, table, ["path"])
    return pc.any(pc.is_in(rows["path"], study_paths), min_count=0).as_py()


def _partition_rows(table: Table, shard: int, rows: pa.Table) -> dict[str, pa.Table]:
    """Return `rows` by the path of the file that stores them.

    The week is that of the camera's clock or of the date in the file's path, so that no setting moves a row.
    """
    if table.name not in _PARTITION_COLUMNS:
        return {_get_partition_path(table, shard): rows} if rows.num_rows else {}
    matches = pc.extract_regex(rows[_PARTITION_COLUMNS[table.name]], _DATE_PATTERN)
    row_dates = pc.struct_field(matches, "day").fill_null("")
    dates_by_path = defaultdict(list)
    for date_text in row_dates.unique().to_pylist():
        dates_by_path[_get_partition_path(table, shard, _format_week_suffix(date_text))].append(date_text)
    return {path: rows.filter(pc.is_in(row_dates, pa.array(dates))) for path, dates in dates_by_path.items()}


@cache
def _format_week_suffix(date_text: str) -> str:
    """Return the ISO week of `date_text`, such as `-2026-W23`, or an empty string if it is not a date."""
    with suppress(ValueError):
        return f"{date.fromisoformat(re.sub('[-_/]', '', date_text)):-%G-W%V}"
    return ""


def _get_partition_path(table: Table, shard: int, week_suffix: str = "") -> str:
    return f"{get_shard_stem(table, shard)}{week_suffix}.parquet"
