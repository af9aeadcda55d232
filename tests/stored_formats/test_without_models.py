"""Every command but `run` and `watch` works on a log of format 1 with no model, and changes no figure unasked."""

import re
import threading
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from platelog import open_log
from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.incremental import republish
from platelog.incremental.versions import VersionMismatchError
from platelog.pipelines.watching.watch import watch_study
from platelog.review.forms import FormLine
from platelog.review.meal_review import convert_item
from platelog.schemas.tables import RUNS
from platelog.store import journal
from platelog.store.log import LogStore
from platelog.study.custom_foods import load_study_catalogue
from platelog.study.directory import Study
from tests.logs import invoke_cli
from tests.review.support import open_client, read_meals_by_hour, read_table, submit_verdict

REVIEW_COLUMNS = re.compile(r"review.*|machine_.*|model_version|wave")  # Format 1 has no wave in meals.


@pytest.fixture(autouse=True)
def new_release(tmp_path, retrained_heads, monkeypatch):
    """Other heads, a catalogue in which every figure differs, and no pretrained weights."""

    def load_changed_catalogue(study, settings):
        catalogue = load_study_catalogue(study, settings)
        return replace(catalogue, per_gram=0.8 * catalogue.per_gram)

    monkeypatch.setattr(republish, "load_study_catalogue", load_changed_catalogue)
    monkeypatch.setenv("PLATELOG_HEADS", str(retrained_heads))
    monkeypatch.setenv("PLATELOG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PLATELOG_WEIGHTS", str(tmp_path / "no-weights"))


@pytest.fixture
def log_directory(stored):
    """The stored log, with the present location of its study, and without the frames that P01 has pending."""
    for path in (stored / "log/runs").iterdir():
        runs = pq.read_table(path)
        study_column = pa.array([str(stored / "study")])
        pq.write_table(
            runs.set_column(runs.column_names.index("study"), RUNS.schema.field("study"), study_column), path
        )
    journal.delete_journal(Directory(stored / "log"), "P01")
    return stored / "log"


def read_figures(log_directory, participant_id="P01"):
    """Return the participant's meals, items and days, without the columns that describe a review."""
    tables = {
        name: open_log(log_directory).arrow(name, participant=participant_id) for name in ("meals", "items", "days")
    }
    return {
        name: rows.drop_columns(list(filter(REVIEW_COLUMNS.fullmatch, rows.column_names))).to_pylist()
        for name, rows in tables.items()
    }


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_reading_commands_change_no_file(log_directory, tmp_path):
    before = read_files(log_directory)
    (tmp_path / "weighed.csv").write_text("participant_id,time,grams,kcal\nP01,2026-06-01 16:00,300,400\n")
    assert "1504" in invoke_cli(
        "query", log_directory, "select sum(kcal)::int from meals where participant_id = 'P01'"
    ).replace(",", "")
    invoke_cli("check", log_directory)
    for file_format in ("asa24", "csv", "parquet"):
        invoke_cli("export", log_directory, tmp_path / file_format, "--format", file_format)
    invoke_cli("report", log_directory, tmp_path / "report")
    assert "Each participant counts once" in invoke_cli("stats", log_directory, "--by", "site,wave")
    assert read_files(log_directory) == before
    figures = read_figures(log_directory)
    invoke_cli("evaluate", log_directory, "--weighed", tmp_path / "weighed.csv")
    assert read_figures(log_directory) == figures


def test_accepting_a_meal_changes_no_figure(log_directory):
    before = read_figures(log_directory)
    meal_id = read_meals_by_hour(log_directory).meal_id[16]
    items = [item for item in read_table(log_directory, "items") if item["meal_id"] == meal_id]
    lines = [FormLine.from_food(index, convert_item(item, True)).model_dump() for index, item in enumerate(items)]
    with open_client(log_directory) as client:
        assert submit_verdict(client, log_directory, 16, lines=lines).status_code == 200
    meals = read_meals_by_hour(log_directory)
    assert meals.review.dropna().to_dict() == {8: "accepted", 11: "corrected", 13: "not_eaten", 16: "accepted"}
    assert set(meals.model_version) == {"2181070587-f02a5e0950e2-fused-0eeb2ad0cd34"}
    assert read_figures(log_directory) == before
    invoke_cli("check", log_directory)


def test_a_verdict_leaves_the_open_page_of_another_meal_valid(log_directory):
    def read_page_version():
        with open_client(log_directory) as client:
            page = client.get(f"/meal?token=secret&id=P01&meal={read_meals_by_hour(log_directory).meal_id[19]}")
        return re.search(r'data-version="(\w+)"', page.text)[1]

    version = read_page_version()
    with open_client(log_directory) as client:
        assert submit_verdict(client, log_directory, 16, eaten=False).status_code == 200
    assert read_page_version() == version


def test_a_correction_changes_only_its_meal_and_day(log_directory):
    before = read_figures(log_directory)
    meal = read_meals_by_hour(log_directory).loc[16]
    with open_client(log_directory) as client:
        assert submit_verdict(client, log_directory, 16, eaten=False).status_code == 200
    after = read_figures(log_directory)
    assert [row for row in after["meals"] if row not in before["meals"]] == [
        row for row in after["meals"] if row["meal_id"] == meal.meal_id
    ]
    assert after["items"] == [item for item in before["items"] if item["meal_id"] != meal.meal_id]
    assert after["days"][0]["kcal_measured"] == pytest.approx(before["days"][0]["kcal_measured"] - meal.kcal)
    invoke_cli("check", log_directory)


def test_forget_changes_no_figure_of_the_days_that_remain(log_directory):
    before = read_figures(log_directory)
    invoke_cli("forget", log_directory, "P01", "--from", "2026-06-02", "--yes")
    invoke_cli("forget", log_directory, "P03", "--yes")
    assert read_figures(log_directory) == before
    assert read_figures(log_directory, "P03") == {"meals": [], "items": [], "days": []}
    invoke_cli("check", log_directory)


@pytest.mark.parametrize("has_former_heads", [False, True])
def test_run_and_watch_name_the_upgrade_step_and_change_no_file(stored, log_directory, request, has_former_heads):
    """The former heads do not continue the log either, because the catalogue has changed too."""
    if has_former_heads:
        request.getfixturevalue("release_food_heads")
    before = read_files(stored)
    message = "Upgrade the log with `platelog run STUDY LOG --reprocess`"
    for flags in ([], ["--dry-run"]):
        with pytest.raises(VersionMismatchError, match=message):
            invoke_cli("run", stored / "study", log_directory, *flags)
    study = Study(Directory(stored / "study"))
    with pytest.raises(VersionMismatchError, match=message):
        watch_study(study, LogStore(Directory(log_directory)), study.load_settings({}), threading.Event())
    invoke_cli("run", stored / "study", log_directory, "--dry-run", "--reprocess")
    assert read_files(stored) == before


@pytest.mark.slow
def test_foods_that_cannot_be_compiled_again_stop_a_reprocess_before_any_change(stored, log_directory, server):
    before = read_figures(log_directory), (log_directory / "_state/versions.json").read_bytes()
    with pytest.raises(PlatelogError, match=r"(?s)compiled for other heads.*compile-foods.*PLATELOG_WEIGHTS"):
        invoke_cli("run", stored / "study", log_directory, "--reprocess", "--serving", server)
    assert (read_figures(log_directory), (log_directory / "_state/versions.json").read_bytes()) == before
