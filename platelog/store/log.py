"""Reads and writes a log's table files, pinned versions and shard manifests."""

import io
import time
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from platelog.errors import PlatelogError
from platelog.filesystem import TEMPORARY_FILES_PATH, Directory
from platelog.schemas.records import Row
from platelog.schemas.signatures import SCENE
from platelog.schemas.tables import LOG_FORMAT, PARTICIPANTS, RUNS, TABLES, Table
from platelog.store.fencing import fence_writes
from platelog.store.lease import Lease, acquire_lease
from platelog.store.serialization import read_record, write_record

SHARD_COUNT = 64
FAILURES_PATH = "_state/failures"
MANIFESTS_PATH = "_state/published"
SCHEMA_CHECKSUM = zlib.crc32(repr([table.schema.names for table in TABLES]).encode())
_ATTRIBUTE_COLUMNS_PATH = "_state/attribute_columns.json"
_VERSIONS_PATH = "_state/versions.json"
_MAX_TEMPORARY_FILE_AGE_SECONDS = 600  # No writer still uses an older temporary file.


class CorruptFileError(PlatelogError):
    """A table file is not readable Parquet of the declared types."""


@dataclass(frozen=True)
class Versions:
    """The versions of the models and the catalogue that made a log's measurements."""

    models: dict[str, int]
    catalogue: str
    log_format: int = LOG_FORMAT

    @property
    def model_version(self) -> str:
        """The value of `meals.model_version` for a measurement with these versions."""
        return f"{self.models.get(SCENE.model)}-{self.catalogue}"


@dataclass(frozen=True)
class InputProvenance:
    """The inputs from which a participant's rows were derived."""

    opened_at: int
    """The Unix time, in nanoseconds, at which the update started."""
    inputs: str | None = None
    """A fingerprint of the participant's files and settings, or None if the next run must process them again."""
    files_found: int | None = None
    """The number of files in the participant's directory, or None if it was not listed."""


@dataclass(frozen=True)
class ShardManifest:
    """The record of a shard's last commit. It is written after the shard's table files."""

    sources: dict[str, InputProvenance] = field(default_factory=dict)
    """The provenance by participant id."""
    files: tuple[str, ...] = ()
    columns: int = 0
    """The SCHEMA_CHECKSUM of the release that wrote or migrated `files`."""


@dataclass(frozen=True)
class _AttributeColumns:
    names: tuple[str, ...] = ()
    is_complete: bool = True
    """False until every file has them."""


def get_shard(participant_id: str) -> int:
    """Return the index of the shard that stores the rows of `participant_id`."""
    return zlib.crc32(participant_id.encode(errors="replace")) % SHARD_COUNT


@dataclass(frozen=True)
class LogStore:
    """A log's directory, with the writer's lease if it comes from `open_for_writing`."""

    directory: Directory
    lease: Lease | None = None

    @contextmanager
    def open_for_writing(self) -> Iterator["LogStore"]:
        """Yield the log with its lease, and with writes that fail once that is lost.

        Table files of an earlier release first get the current columns. Raises LeaseHeldError for a second writer.
        """
        if not self.directory.exists("_state") and any(self.list_table_files(table) for table in TABLES):
            raise PlatelogError(
                f"{self.directory.name} has tables but no _state, so a run would replace them. Name a new log."
            )
        with acquire_lease(self.directory) as lease, fence_writes(lease) as fenced_directory:
            for file in self.directory.list_entries(TEMPORARY_FILES_PATH)[1]:
                if float(file.modified) < time.time() - _MAX_TEMPORARY_FILE_AGE_SECONDS:
                    self.directory.remove_file(file.path)
            leased_store = replace(self, directory=fenced_directory, lease=lease)
            leased_store._migrate_schemas()
            yield leased_store

    def _migrate_schemas(self) -> None:
        """Add each newer column, as nulls, to every table file, so that a glob finds one schema."""
        manifests = self.load_manifests()
        if manifests and all(manifest.columns == SCHEMA_CHECKSUM for manifest in manifests):
            return
        self.load_versions()  # Raises for a newer log format, whose columns would be dropped.
        for table in TABLES:
            # A glob takes its columns from the first file, so it works throughout if that file is migrated last.
            paths = sorted(self.list_table_files(table))
            for batch_paths in (paths[1:], paths[:1]):
                list(self.directory.map_concurrently(partial(self._migrate_file, table), batch_paths))
        for shard in self._list_committed_shards():
            self.save_manifest(shard, replace(self.load_manifest(shard), columns=SCHEMA_CHECKSUM))

    def _migrate_file(self, table: Table, path: str) -> None:
        """Rewrite `path` if it lacks a column of `table`. A corrupt file is left for the commit that needs it."""
        with self.directory.open_file(path) as file:
            try:
                stored_names = pq.read_schema(file).names
            except (OSError, pa.ArrowException):
                stored_names = []
        if not set(table.schema.names) <= set(stored_names):
            with suppress(CorruptFileError):
                self.write_table_file(path, self.read_table_file(path, table))

    def set_attribute_columns(self, names: Sequence[str]) -> None:
        """Make `names` the study's own columns in every file of `participants`, so that a glob finds one schema."""
        if self._load_attribute_columns() == _AttributeColumns(tuple(names)):
            return
        write_record(self.directory, _ATTRIBUTE_COLUMNS_PATH, _AttributeColumns(tuple(names), is_complete=False))
        for path in sorted(self.list_table_files(PARTICIPANTS), reverse=True):
            with suppress(CorruptFileError):
                self.write_table_file(path, self.read_table_file(path, PARTICIPANTS))
        write_record(self.directory, _ATTRIBUTE_COLUMNS_PATH, _AttributeColumns(tuple(names)))

    def _load_attribute_columns(self) -> _AttributeColumns:
        return (
            read_record(self.directory, _ATTRIBUTE_COLUMNS_PATH, _AttributeColumns, "Remove it.") or _AttributeColumns()
        )

    def check_lease(self) -> None:
        """Raise LeaseLostError if this store has a lease that is no longer held."""
        if self.lease:
            self.lease.require_held()

    def renew_lease(self) -> None:
        if self.lease:
            self.lease.write_heartbeat()

    def load_versions(self) -> Versions | None:
        """Return the pinned versions, or None for a new log. Raises PlatelogError for a newer log format."""
        versions = read_record(self.directory, _VERSIONS_PATH, Versions)
        if versions and versions.log_format > LOG_FORMAT:
            raise PlatelogError(
                f"{self.directory.name} has format {versions.log_format}, which needs a newer Platelog. "
                f"This version reads formats up to {LOG_FORMAT}."
            )
        return versions

    def save_versions(self, versions: Versions) -> None:
        write_record(self.directory, _VERSIONS_PATH, versions)

    def load_manifest(self, shard: int) -> ShardManifest:
        """Return the manifest of `shard`, which is empty before its first commit."""
        return read_record(self.directory, _get_manifest_path(shard), ShardManifest) or ShardManifest()

    def load_manifests(self) -> list[ShardManifest]:
        """Return the manifests of the shards that have one."""
        return list(self.directory.map_concurrently(self.load_manifest, self._list_committed_shards()))

    def _list_committed_shards(self) -> list[int]:
        _, files = self.directory.list_entries(MANIFESTS_PATH)
        paths = {file.path for file in files}
        return [shard for shard in range(SHARD_COUNT) if _get_manifest_path(shard) in paths]

    def save_manifest(self, shard: int, manifest: ShardManifest) -> None:
        write_record(self.directory, _get_manifest_path(shard), manifest)

    def add_run(self, run: Row) -> None:
        self.write_table_file(f"{RUNS.name}/{run['run_id']}.parquet", RUNS.build_arrow([run]))

    def load_last_run(self) -> Row | None:
        """Return the latest row of `runs`, or None if there is none."""
        return max(self.read_table(RUNS).to_pylist(), key=lambda run: run["run_id"] or "", default=None)

    def list_table_files(self, table: Table) -> list[str]:
        return self.directory.list_files(table.name, ".parquet")

    def read_table(self, table: Table, columns: Sequence[str] | None = None) -> pa.Table:
        """Return all rows of `table`, with `columns` or else all columns."""
        empty_table = _select_schema(table, columns).empty_table()
        return pa.concat_tables([empty_table, *self.iter_table_parts(table, columns)])

    def iter_table_parts(self, table: Table, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Yield the rows of each file of `table`."""
        return self.directory.map_concurrently(
            lambda path: self.read_table_file(path, table, columns), self.list_table_files(table)
        )

    def count_rows(self, table: Table) -> int:
        return sum(part.num_rows for part in self.iter_table_parts(table, table.schema.names[:1]))

    def read_participant_rows(
        self, table: Table, participant_id: str, columns: Sequence[str] | None = None
    ) -> pa.Table:
        """Return the rows of `participant_id` in `table`. Only the files of their shard are read."""
        paths = self.list_shard_files(get_shard(participant_id), table)
        read_columns = columns and [*columns, "participant_id"]
        parts = []
        for path in paths:
            rows = self.read_table_file(path, table, read_columns)
            parts.append(rows.filter(match_participants(rows, [participant_id])))
        return pa.concat_tables(parts or [table.build_arrow([])]).select(columns or table.schema.names)

    def list_shard_files(self, shard: int, table: Table) -> list[str]:
        return self.directory.list_with_prefix(get_shard_stem(table, shard), ".parquet")

    def read_table_file(self, path: str, table: Table, columns: Sequence[str] | None = None) -> pa.Table:
        """Return the rows in `path` with the current schema of `table`, or no rows if the file is absent.

        A column that the file lacks is null. If the file is being replaced, all rows come from one version of it.
        """
        schema = _select_schema(table, columns)
        try:
            if self.directory.is_local:
                source = self.directory.open_file(path)
            else:
                source = io.BytesIO(self.directory.read_bytes(path))
        except FileNotFoundError:
            return schema.empty_table()
        try:
            # No Arrow threads: one that holds a Python object aborts the process at exit.
            with source:
                rows = pq.ParquetFile(source, pre_buffer=False).read(schema.names, use_threads=False)
            stored_columns = dict(zip(rows.column_names, rows.columns, strict=True))
            nulls = pa.nulls(rows.num_rows)
            arrays = [stored_columns.get(column.name, nulls).cast(column.type) for column in schema]
            return pa.table(arrays, schema=schema)
        except (OSError, pa.ArrowException) as error:
            message = f"{self.directory.get_full_path(path)} is damaged. Remove it, and run again."
            raise CorruptFileError(message) from error

    def write_table_file(self, path: str, rows: pa.Table) -> None:
        if path.startswith(f"{PARTICIPANTS.name}/"):
            rows = _append_attribute_columns(rows, self._load_attribute_columns().names)
        buffer = io.BytesIO()
        pq.write_table(rows, buffer, compression="zstd")
        self.directory.write_bytes(path, buffer.getvalue())


def match_participants(rows: pa.Table, participant_ids: Collection[str]) -> pa.ChunkedArray:
    """Return a mask of the `rows` that belong to `participant_ids`. A null id matches the empty string."""
    return pc.is_in(rows["participant_id"].fill_null(""), pa.array(participant_ids, pa.string()))


def get_shard_stem(table: Table, shard: int) -> str:
    """Return the common prefix of the paths of the files of `table` in `shard`."""
    return f"{table.name}/bucket-{shard:02}"


def _append_attribute_columns(participants: pa.Table, names: Sequence[str]) -> pa.Table:
    """Return `participants` with a text column for each of `names`, filled from `attributes`."""
    attributes = [
        {cell["name"]: cell["value"] for cell in cells or ()} for cells in participants["attributes"].to_pylist()
    ]
    for name in names:
        participants = participants.append_column(name, pa.array([row.get(name) for row in attributes], pa.string()))
    return participants


def _select_schema(table: Table, columns: Sequence[str] | None) -> pa.Schema:
    return pa.schema(map(table.schema.field, columns)) if columns else table.schema


def _get_manifest_path(shard: int) -> str:
    return f"{MANIFESTS_PATH}/bucket-{shard:02}.json"
