"""Each expectation fails on a log that is corrupted to break it."""

import shutil
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.diet.mixtures import build_item_columns
from platelog.filesystem import Directory
from platelog.incremental.participant_state import ParticipantState
from platelog.incremental.tables import ParticipantTables
from platelog.schemas.constraints import list_ungrouped_columns
from platelog.schemas.invariants import INVARIANTS
from platelog.schemas.records import FileInfo, UnusedFile
from platelog.schemas.settings import Settings
from platelog.schemas.tables import ITEMS, TABLES
from platelog.store.check import check_log
from platelog.store.commit import ParticipantChangeSet, commit_changes
from platelog.store.log import InputProvenance, LogStore, Versions, get_shard
from platelog.store.runs import Run
from tests.support import make_frame, make_inference, make_item, make_observation

DATE_WITHOUT_DAY = date(2030, 1, 1)


@pytest.fixture(scope="module")
def valid_log(tmp_path_factory):
    """A valid day with a meal, then a day with an unmeasured one."""
    eating_minutes = [0, 1, 2, 3, 1440, 1441, 1442]
    results = [make_frame(minute, float(minute in eating_minutes)) for minute in [*eating_minutes, *range(4, 64, 4)]]
    results.append(UnusedFile(FileInfo("P/bad.jpg", 0, "0"), True, "empty_file", "The file is empty."))
    files = {result.file.path: result.file for result in results} | {"P/a.txt": FileInfo("P/a.txt", 1, "0")}
    plate = [make_observation(make_item("steak", 200), make_item("broccoli", 100))]
    inferences = [
        make_inference(0, observations=plate),
        make_inference(2, observations=plate),
        make_inference(1440, observations=()),
    ]
    state = ParticipantState("P", {}, {}, files).merge_results([*results, *inferences])
    settings = Settings(valid_day_hours=1)
    tables = ParticipantTables.from_state(state, settings).add_meals(load_shipped_catalogue()).add_days().add_scores()

    directory = tmp_path_factory.mktemp("log")
    store = LogStore(Directory(directory))
    commit_changes(store, [ParticipantChangeSet("P", tables.to_arrow(), InputProvenance(0, "", state.files_found))])
    store.save_versions(Versions({"screen": 1, "food": 1}, "catalogue"))
    Run.start_now(store.directory, store, settings).write_row(store)
    return directory


@pytest.fixture
def log_directory(valid_log, tmp_path):
    return shutil.copytree(valid_log, tmp_path / "log")


def corrupt_table(log_directory, table, transform_rows):
    """Replace the rows in the single file of `table` by `transform_rows(rows)`."""
    (file,) = (log_directory / table).iterdir()
    before = pq.read_table(file)
    pq.write_table(pa.Table.from_pylist(transform_rows(before.to_pylist()), before.schema), file)


def update_first_row(**values):
    return lambda rows: [rows[0] | values, *rows[1:]]


def format_violations(log_directory):
    return "\n".join(map(str, check_log(LogStore(Directory(log_directory)))))


def test_valid_log_passes_before_and_after_pandas_rewrite(log_directory):
    assert format_violations(log_directory) == ""
    for file in log_directory.glob("*/*.parquet"):
        pq.read_table(file).to_pandas().to_parquet(file)
    assert format_violations(log_directory) == ""


# (table of the invariant, start of its description, table to corrupt, values for that table's first row)
CORRUPTIONS = [
    ("items", "no nutrient", "items", {"sodium_mg": -1.0}),
    ("days", "no nutrient", "days", {"iron_mg": float("inf")}),
    ("meals", "carb_g lies within", "meals", {"carb_g_high": 0.0}),
    ("meals", "healthiness is the mean", "meals", {"healthiness": 50.0}),
    ("participants", "none is screened", "participants", {"needs_review": True}),
    ("items", "energy agrees", "items", {"kcal": 5.0}),
    ("items", "grams are served less left", "items", {"grams_left": 50.0}),
    ("items", "candidates' weights", "items", {"food_code": "11111111"}),
    ("items", "each belongs", "items", {"meal_id": "another"}),
    ("meals", "a measured meal is the sum", "meals", {"carb_g": 900.0}),
    ("meals", "kcal lies within", "meals", {"kcal_high": 1.0}),
    ("meals", "none ends before", "meals", {"ended_at": datetime(2020, 1, 1, tzinfo=UTC)}),
    ("meals", "each has its day", "meals", {"local_date": DATE_WITHOUT_DAY}),
    ("frames", "each has its day", "frames", {"local_date": DATE_WITHOUT_DAY}),
    ("frames", "no file is also", "frames", {"path": "P/bad.jpg"}),
    ("days", "kcal_measured is the sum", "days", {"kcal_measured": 1.0}),
    ("days", "complete means", "days", {"complete": False}),
    ("days", "a valid day, or a complete one", "days", {"iron_mg": 1000.0}),
    ("days", "a valid day is complete", "days", {"invalid_reason": "short_wear"}),
    ("days", "each has its participant", "participants", {"participant_id": "Q"}),
    ("days", "HEI is the sum", "days", {"hei_total": 1.0}),
    ("participants", "valid_days and mean_kcal", "participants", {"mean_kcal": 1.0}),
    ("participants", "HEI is the sum", "participants", {"hei_dairy": 9.0}),
]


@pytest.mark.parametrize("invariant", INVARIANTS, ids=lambda invariant: f"{invariant.table}: {invariant.description}")
def test_each_invariant_can_fail(log_directory, invariant):
    ((table, values),) = (
        (changed, values)
        for checked, description, changed, values in CORRUPTIONS
        if checked == invariant.table and invariant.description.startswith(description)
    )
    corrupt_table(log_directory, table, update_first_row(**values))
    assert f"{invariant.table}: expected that {invariant.description}" in format_violations(log_directory)


@pytest.mark.parametrize(
    ("description", "is_applicable", "value"),
    [
        ("is not null", lambda column: column.required, None),
        ("is in range", lambda column: column.bounds, -1),
        ("is in range", lambda column: column.bounds and column.bounds[1], 1000),
        ("is in range", lambda column: column.bounds and pa.types.is_floating(column.type), float("inf")),
        ("is a known value", lambda column: column.values, "unheard of"),
    ],
)
def test_each_declared_limit_can_fail(log_directory, description, is_applicable, value):
    expected = []
    for table in TABLES:
        names = [column.name for column in list_ungrouped_columns(table) if is_applicable(column)]
        corrupt_table(log_directory, table.name, update_first_row(**dict.fromkeys(names, value)))
        expected += [f"{table.name}: expected that {name} {description}" for name in names]
    report = format_violations(log_directory)
    assert len(expected) > 5
    assert [line for line in expected if line not in report] == []


def test_duplicated_file_violates_each_key(log_directory):
    for file in list(log_directory.glob("*/*.parquet")):
        shutil.copy(file, file.with_name("copy.parquet"))
    report = format_violations(log_directory)
    assert all(f"{table.name}: expected that {', '.join(table.key)} is unique" in report for table in TABLES)


def test_zero_in_place_of_unknown_fails(log_directory):
    corrupt_table(log_directory, "meals", lambda rows: [row | {"kcal": row["kcal"] or 0.0} for row in rows])
    corrupt_table(log_directory, "days", lambda rows: [row | {"kcal": row["kcal"] or 0.0} for row in rows])
    violations = check_log(LogStore(Directory(log_directory)))
    assert {violation.table for violation in violations if " null " in violation.constraint} == {"meals", "days"}


@pytest.mark.parametrize("table", ["frames", "rejects", "skipped"])
def test_missing_file_row_fails_accounting(log_directory, table):
    corrupt_table(log_directory, table, lambda rows: rows[1:])
    assert "files found = frames + rejects + skipped" in format_violations(log_directory)


def test_wrong_type_corrupt_file_and_missing_table_fail(log_directory):
    (file,) = (log_directory / "meals").iterdir()
    meals = pq.read_table(file)
    pq.write_table(meals.drop_columns("kcal").append_column("kcal", meals["kcal"].cast(pa.string())), file)
    next((log_directory / "days").iterdir()).write_bytes(b"PAR1")
    shutil.rmtree(log_directory / "items")
    report = format_violations(log_directory)
    assert "column kcal, type string, declared double" in report
    assert f"days/bucket-{get_shard('P'):02}.parquet cannot be read" in report
    assert "items: expected that the table has a file" in report


def test_energy_agrees_with_macronutrients_for_every_food():
    catalogue = load_shipped_catalogue()
    items = ITEMS.build_arrow(
        build_item_columns(make_item(name, 100), 100, catalogue) for name in catalogue.names
    ).to_pandas()
    (invariant,) = (invariant for invariant in INVARIANTS if invariant.description.startswith("energy"))
    assert list(items.food[~invariant.evaluate_rows(items, {})]) == []


def test_log_without_newer_optional_column_passes(log_directory):
    (file,) = (log_directory / "meals").iterdir()
    pq.write_table(pq.read_table(file).drop_columns("reviewed_by"), file)
    assert format_violations(log_directory) == ""
