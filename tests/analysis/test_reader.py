import csv
import io
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from gcp_storage_emulator.server import create_server
from tenacity import stop_after_attempt

from platelog import PlatelogError, open_log
from platelog.analysis.cohort import open_consistent_snapshot
from platelog.analysis.snapshot import SnapshotFileSystem
from platelog.filesystem import Directory
from platelog.incremental.withdrawal import plan_withdrawal, record_withdrawal
from platelog.schemas.tables import MEALS, TABLES
from platelog.store.log import LogStore
from tests.logs import UNSAFE_ID, invoke_cli, write_log


def test_reader_returns_same_tables_as_pandas(log_directory):
    for table in TABLES:
        expected = pd.read_parquet(log_directory / table.name).sort_values(list(table.key), ignore_index=True)
        pd.testing.assert_frame_equal(open_log(log_directory).pandas(table.name), expected)


def test_reader_keeps_ids_as_text_and_units_as_metadata(log_directory):
    meals = open_log(log_directory).arrow("meals", ["participant_id", "kcal"], participant="7")
    assert meals.to_pylist() == [{"participant_id": "7", "kcal": None}]
    assert meals.schema.field("kcal").metadata[b"unit"] == b"kcal"
    assert len(open_log(log_directory).arrow("meals", participant=UNSAFE_ID)) == 3


def test_documented_program_runs(log_directory):
    (program,) = re.findall(r"```python\n(.+?)```", (Path(__file__).parents[2] / "docs/analysis.md").read_text(), re.S)
    variables = {}
    exec(program.replace('"LOG"', repr(str(log_directory))), variables)
    assert (variables["unit"], len(variables["days"]), len(variables["meals"]), len(variables["people"])) == (
        b"kcal",
        10,
        12,
        4,
    )


def test_reader_sees_complete_files_during_replacement(log_directory, tmp_path):
    log_copy = shutil.copytree(log_directory, tmp_path / "log")
    shard_path = max((log_copy / "meals").iterdir(), key=lambda path: len(pq.read_table(path)))
    stop_event = threading.Event()
    shard_rows = pq.read_table(shard_path)
    meal_count = len(open_log(log_copy).arrow("meals"))
    earlier_connection = open_log(log_copy).duckdb("meals")

    def replace_file_repeatedly():
        while not stop_event.wait(0.002):
            for rows in (shard_rows, shard_rows[:1]):
                pq.write_table(rows, tmp_path / "temporary")
                (tmp_path / "temporary").replace(shard_path)

    writer = threading.Thread(target=replace_file_repeatedly)
    writer.start()
    try:
        row_counts = {len(open_log(log_copy).query("from meals")) for _ in range(25)}
    finally:
        stop_event.set()
        writer.join()
    assert row_counts <= {meal_count, meal_count - len(shard_rows) + 1}
    assert len(earlier_connection.sql("from meals").to_arrow_table()) == meal_count


def test_snapshot_handle_has_one_position_per_thread(tmp_path):
    (tmp_path / "file").write_bytes(b"0123456789")
    snapshot = SnapshotFileSystem(Directory(tmp_path))
    handle = snapshot.open(snapshot.pin_file("file"))
    handle.seek(2)

    def read_tail():
        handle.seek(7)
        return handle.read(5)

    with ThreadPoolExecutor() as executor:
        assert executor.submit(read_tail).result() == b"789"
    assert handle.read(2) == b"23"


def test_columns_missing_from_older_log_are_null(log_directory, tmp_path):
    log_copy = shutil.copytree(log_directory, tmp_path / "log [1]")
    for index, path in enumerate((log_copy / "meals").iterdir()):
        missing_columns = ["review", "kind"] if index == 0 else ["review"]
        pq.write_table(pq.read_table(path).drop_columns(missing_columns), path)
    meals = open_log(log_copy).arrow("meals")
    assert meals.schema == MEALS.schema
    assert 0 < meals["kind"].null_count < meals["review"].null_count == len(meals)


def test_reader_hides_withdrawn_rows_before_purge(log_directory, tmp_path):
    log_copy = shutil.copytree(log_directory, tmp_path / "log")
    store = LogStore(Directory(log_copy))
    record_withdrawal(store, plan_withdrawal(store, UNSAFE_ID, None))
    invoke_cli("export", log_copy, tmp_path / "out", "--format", "csv")
    assert not any("onerror" in path.read_text() for path in (tmp_path / "out").iterdir())
    record_withdrawal(store, plan_withdrawal(store, "P01", date(2026, 6, 3)))
    assert list(open_log(log_copy).pandas("days").participant_id) == ["007"] * 3 + ["7"] + ["P01"] * 2
    with pytest.raises(PlatelogError, match="disagree"):
        open_consistent_snapshot.retry_with(stop=stop_after_attempt(1))(open_log(log_copy))


def test_read_errors_name_their_cause(log_directory, tmp_path):
    with pytest.raises(PlatelogError, match="holds no log"):
        open_log(tmp_path / "nothing")
    with pytest.raises(PlatelogError, match="no table 'meal'"):
        open_log(log_directory).arrow("meal")
    with pytest.raises(PlatelogError, match="no column 'kj'"):
        open_log(log_directory).arrow("meals", ["kj"])
    with pytest.raises(PlatelogError, match="kcall"):
        invoke_cli("query", log_directory, "select kcall from meals")
    log_copy = shutil.copytree(log_directory, tmp_path / "log")
    (log_copy / "meals/bucket-99.parquet").write_bytes(b"half a file")
    with pytest.raises(PlatelogError, match="bucket-99"):
        open_log(log_copy).arrow("meals")
    for path in (log_copy / "days").iterdir():
        pq.write_table(pq.read_table(path).replace_schema_metadata({"platelog_format": "99"}), path)
    with pytest.raises(PlatelogError, match="newer Platelog"):
        open_log(log_copy).arrow("days")


def test_empty_log_has_every_table(tmp_path):
    assert invoke_cli("query", write_log(tmp_path, []), "select count(*) as n from items", "--csv") == "n\n0\n"
    assert set(invoke_cli("query", tmp_path, "show tables", "--csv").split()[1:]) == {table.name for table in TABLES}


def test_query_csv_leaves_unknowns_blank_and_escapes_formulas(log_directory):
    sql = "select participant_id, mean_kcal, -1 as '=x', ['a'] as l from participants where participant_id in ('7', $$"
    header, *rows = csv.reader(
        io.StringIO(invoke_cli("query", log_directory, "-", "--csv", stdin=f"{sql}{UNSAFE_ID}$$) order by 1"))
    )
    assert header == ["participant_id", "mean_kcal", "'=x", "l"]
    assert rows[0] == ["7", "", "-1", '["a"]']
    assert rows[1][0] == f"'{UNSAFE_ID}"


def test_query_table_shows_null_and_reports_truncation(log_directory):
    output = invoke_cli("query", log_directory, "select kcal, kcal, chr(27) as c from meals where kcal is null")
    assert output.split()[-3:] == ["null", "null", r"\x1b"]
    assert "first 200 rows" in invoke_cli("query", log_directory, "from frames")


def test_query_imports_no_heavy_library(log_directory):
    arguments = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "platelog",
        "query",
        log_directory,
        "from meals where kcal > 9",
    ]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported_modules = set(re.findall(r"\| +(\w+)", result.stderr))
    assert "duckdb" in imported_modules
    assert not imported_modules & {"pandas", "apache_beam", "tensorflow", "great_expectations", "matplotlib"}


def test_reader_queries_log_in_bucket(log_directory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    server = create_server("127.0.0.1", port, in_memory=True, default_bucket="study")
    server.start()
    try:
        emulator_environment = {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}", "FSSPEC_GS_TOKEN": "anon"}
        program = (
            "import fsspec, platelog, sys; fsspec.filesystem('gs').put(sys.argv[1], 'study/log/days', recursive=True);"
            "print(platelog.open_log('gs://study/log').query('select count(kcal) from days')[0][0])"
        )
        arguments = [sys.executable, "-c", program, log_directory / "days"]
        result = subprocess.run(
            arguments, env=os.environ | emulator_environment, capture_output=True, text=True, timeout=120
        )
    finally:
        server.stop()
    assert result.stdout == "8\n", result.stderr
