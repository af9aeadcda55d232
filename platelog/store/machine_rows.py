"""`LOG/_state/machine`: the models' meals and items of each reviewed day, before its corrections.

The review app applies the corrections to these rows itself, so it shows an edit or an undo before the tables do. The
files are a cache: an update of the participant writes them again.
"""

from collections.abc import Container, Sequence
from datetime import date
from typing import NamedTuple

import pyarrow as pa

from platelog.schemas.records import Row
from platelog.schemas.tables import ITEMS, MEALS
from platelog.store.log import LogStore

_ROOT = "_state/machine"
_SCHEMA = pa.schema(
    [("local_date", pa.date32()), *((table.name, pa.list_(pa.struct(list(table.schema)))) for table in (MEALS, ITEMS))]
)


class MachineDay(NamedTuple):
    local_date: date
    meals: list[Row]
    items: list[Row]


def load_machine_rows(store: LogStore, participant_id: str) -> list[MachineDay]:
    """Return the participant's stored days, or none if the file is absent, damaged or of another release."""
    try:
        rows = pa.ipc.open_stream(store.directory.read_bytes(_get_path(participant_id))).read_all()
    except (OSError, pa.ArrowException):
        return []
    return [MachineDay(**row) for row in rows.to_pylist()] if rows.schema == _SCHEMA else []


def save_machine_rows(
    store: LogStore, participant_id: str, days: Sequence[MachineDay], replaced_dates: Container[date] | None
) -> None:
    """Store `days` in place of those of `replaced_dates`, or of all dates if that is None."""
    if replaced_dates is not None:
        stored_days = load_machine_rows(store, participant_id)
        days = [*(day for day in stored_days if day.local_date not in replaced_dates), *days]
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(
        sink, _SCHEMA, options=pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    ) as writer:
        writer.write_table(pa.Table.from_pylist([day._asdict() for day in days], _SCHEMA))
    store.directory.write_bytes(_get_path(participant_id), sink.getvalue().to_pybytes())


def delete_machine_rows(store: LogStore, participant_id: str) -> None:
    store.directory.remove_file(_get_path(participant_id))


def _get_path(participant_id: str) -> str:
    return f"{_ROOT}/@{participant_id}.arrows"
