"""`platelog check`: the suites, their agreement with direct evaluation, and the checks beyond the rows."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from datetime import date, timedelta
from random import Random

import great_expectations as gx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.synthetic_logs import FIRST_DAY, build_random_state, build_tables, write_tables
from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.incremental.withdrawal import plan_withdrawal, record_withdrawal
from platelog.schemas.constraints import validate_table
from platelog.schemas.invariants import INVARIANTS
from platelog.schemas.suite_runner import SuiteRunner
from platelog.schemas.tables import FRAMES, REJECTS, RUNS, SHARDED_TABLES, SKIPPED, TABLES
from platelog.store import check
from platelog.store.check import check_log
from platelog.store.denylist import add_to_denylist
from platelog.store.log import LogStore, get_shard
from tests.logs import invoke_cli

MARKUP = "<img src=x onerror=alert(1)>"
WITHDRAWN = "no row is of a withdrawn participant or period"


@pytest.fixture(scope="module")
def valid_log(tmp_path_factory):
    """Participants A and B, with three days each."""
    directory = tmp_path_factory.mktemp("log")
    write_tables(directory, [(name, build_tables(build_random_state(name, 3))) for name in "AB"])
    return directory


@pytest.fixture
def store(valid_log, tmp_path):
    return LogStore(Directory(shutil.copytree(valid_log, tmp_path / "log")))


def update_rows(store, table_name, participant_id, /, **values):
    """Set `values` in every row of the participant's file, or of `runs`, and return the number of rows."""
    name = f"bucket-{get_shard(participant_id):02}" if participant_id else "invented"
    path = store.directory.get_full_path(f"{table_name}/{name}.parquet")
    rows = pq.read_table(path)
    pq.write_table(pa.Table.from_pylist([row | values for row in rows.to_pylist()], rows.schema), path)
    return rows.num_rows


def count_withdrawn_rows(store):
    return {
        violation.table: violation.unexpected_count
        for violation in check_log(store)
        if violation.constraint == WITHDRAWN
    }


def corrupt_randomly(table, rows, random):
    """Return `rows` as a DataFrame, with two duplicates and up to three replaced values in each column."""
    records = rows.to_pylist()
    records += [dict(random.choice(records)) for _ in range(2)]
    for column in table.columns:
        replacements = [None, random.choice(records)[column.name]]
        if pa.types.is_floating(column.type):
            replacements += [-1e-9, 0.0, 1.0, 100.0, 1e6, float("inf"), float("nan")]
        elif pa.types.is_integer(column.type):
            replacements += [-1, 0, 1]
        elif pa.types.is_string(column.type):
            replacements += ["", "undeclared"]
        for record in random.choices(records, k=random.randint(0, 3)):
            record[column.name] = random.choice(replacements)
    return table.build_arrow(records).to_pandas()


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))])
def test_suites_and_direct_evaluation_report_equal_violations(store, seed):
    tables = {table.name: store.read_table(table) for table in TABLES}
    for table, reason in ((REJECTS, "damaged"), (SKIPPED, "other")):
        tables[table.name] = table.build_arrow(
            {"path": f"A/{index}", "reason": reason, "detail": ""} for index in range(5)
        )
    random = Random(seed)
    dataframes = {table.name: corrupt_randomly(table, tables[table.name], random) for table in TABLES}
    runner = SuiteRunner()
    for table in TABLES:
        expected = validate_table(table, dataframes)
        assert expected
        assert Counter(runner.validate_table(table, dataframes)) == Counter(expected)


@pytest.mark.slow
def test_check_writes_suites_and_data_docs_of_an_invalid_log(store, tmp_path):
    meal_count = update_rows(store, "meals", "A", kind=MARKUP)
    update_rows(store, "frames", "A", participant_id=MARKUP, frame_id=MARKUP)
    stale_page = tmp_path / "docs/validations/earlier.html"
    stale_page.parent.mkdir(parents=True)
    stale_page.touch()
    (tmp_path / "docs/.platelog-data-docs").touch()
    with pytest.raises(PlatelogError, match=f"meals: expected that kind is a known value; {meal_count} unexpected"):
        invoke_cli("check", store.directory.name, "--suites", tmp_path / "suites", "--data-docs", tmp_path / "docs")

    suites = [gx.ExpectationSuite(**json.loads(path.read_text())) for path in (tmp_path / "suites").iterdir()]
    assert {suite.name for suite in suites} == {f"platelog.{table.name}" for table in TABLES}
    expectations = [expectation for suite in suites for expectation in suite.expectations]
    types = {expectation.expectation_type for expectation in expectations}
    assert {"expect_meals_to_have_day", "expect_compound_columns_to_be_unique"} <= types
    invariant_types = {expectation.expectation_type for expectation in expectations if expectation.description}
    assert len(invariant_types) == len(INVARIANTS)

    assert not stale_page.exists()
    assert "platelog.meals" in (tmp_path / "docs/index.html").read_text()
    pages = "".join(path.read_text() for path in (tmp_path / "docs/validations").rglob("*.html"))
    assert "kcal lies within its interval" in pages
    assert "&lt;img src=x" in pages
    assert MARKUP not in pages


@pytest.mark.slow
def test_check_reports_skipped_file_accounting_only_while_a_writer_is_live(store):
    assert "every expectation holds" in invoke_cli("check", store.directory.name)
    update_rows(store, RUNS.name, None, files_found=1)
    store.directory.write_bytes("_state/empty", b"")
    with store.open_for_writing():
        output = invoke_cli("check", store.directory.name)
    assert "Not checked: the file accounting" in output
    assert "holds" not in output
    assert [violation.table for violation in check_log(store)] == ["files"]


@pytest.mark.parametrize("option", ["--suites", "--data-docs"])
@pytest.mark.parametrize(("path", "message"), [("log/days/x", "log"), ("study", "study"), ("link/x", "study")])
def test_check_refuses_output_in_the_log_or_the_study(store, tmp_path, option, path, message):
    (tmp_path / "study").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "study")
    update_rows(store, RUNS.name, None, study=str(tmp_path / "study"))
    paths_before = set(tmp_path.rglob("*"))
    with pytest.raises(PlatelogError, match=f"{option} is .* outside the {message}"):
        invoke_cli("check", store.directory.name, option, tmp_path / path)
    assert set(tmp_path.rglob("*")) == paths_before


def test_data_docs_refuse_a_directory_with_other_files(store, tmp_path):
    with pytest.raises(PlatelogError, match="holds other files"):
        invoke_cli("check", store.directory.name, "--data-docs", tmp_path)


def test_rows_of_a_withdrawn_participant_fail(store):
    row_counts = {table.name: store.read_participant_rows(table, "A").num_rows for table in SHARDED_TABLES}
    record_withdrawal(store, plan_withdrawal(store, "A", None))
    assert count_withdrawn_rows(store) == {name: count for name, count in row_counts.items() if count}


def test_rows_of_a_withdrawn_period_fail(store):
    record_withdrawal(store, plan_withdrawal(store, "A", date(2030, 1, 1)))
    assert check_log(store) == []
    record_withdrawal(store, plan_withdrawal(store, "A", FIRST_DAY.date() + timedelta(days=1)))
    counts = count_withdrawn_rows(store)
    assert counts.keys() == {"frames", "meals", "items", "days"}
    assert counts["days"] == 2


def test_withdrawn_frames_under_another_participant_fail(store):
    add_to_denylist(store.directory, "withdrawal", store.read_participant_rows(FRAMES, "B")["frame_id"].to_pylist()[:3])
    assert count_withdrawn_rows(store) == {"frames": 3}


def test_counts_are_summed_over_batches(store, monkeypatch):
    meal_count = sum(update_rows(store, "meals", name, frames=-1) for name in "AB")
    monkeypatch.setattr(check, "CELLS_PER_BATCH", 1)
    (violation,) = check_log(store)
    assert (violation.table, violation.constraint) == ("meals", "frames is in range")
    assert violation.unexpected_count == meal_count


def test_validation_before_a_commit_does_not_import_great_expectations():
    script = "import sys, platelog.store.commit; assert 'great_expectations' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
