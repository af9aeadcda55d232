"""Reads and writes the files of a log or a report directly."""

import pyarrow as pa
import pyarrow.parquet as pq

from platelog.store.withdrawals import Withdrawal


def read_tree(directory):
    """Return the bytes of each file under `directory` by path, and False for each subdirectory."""
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def update_rows(table_directory, update_row):
    """Replace each row of the Parquet files in `table_directory` by `update_row(row)`."""
    for path in table_directory.iterdir():
        rows = [update_row(row) for row in pq.read_table(path).to_pylist()]
        pq.write_table(pa.Table.from_pylist(rows, pq.read_schema(path)), path)


def write_withdrawal(log_directory, participant_id):
    (log_directory / "_corrections").mkdir(exist_ok=True)
    withdrawal = Withdrawal(participant_id=participant_id, since=None, rows={})
    (log_directory / f"_corrections/withdrawal-{participant_id}.json").write_text(withdrawal.model_dump_json())
