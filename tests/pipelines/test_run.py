"""The batch pipeline with the real models, gRPC and Parquet."""

import os
import shutil
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.incremental import scan
from platelog.incremental.tables import ParticipantTables
from platelog.models.repository import compute_model_versions
from platelog.pipelines.run import IncompleteRunError
from platelog.schemas.nutrients import CONSTITUENT_NAMES, CONSTITUENTS
from platelog.schemas.tables import TABLES
from platelog.serving.client import Refusal
from platelog.store.check import check_log
from platelog.store.log import LogStore, Versions
from platelog.training.simulator import render_random_meal
from platelog.transforms import meals
from tests.logs import invoke_cli
from tests.support import (
    MORNING,
    UNSEEN_SEED,
    assert_same_log,
    encode_jpeg,
    read_log,
    run_cli,
    write_frames,
    write_hour,
)

SEED_BY_PARTICIPANT = {"007": 0, "7": 2}


@dataclass(frozen=True)
class CompletedRun:
    study_directory: Path
    log_directory: Path
    output: str


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    """A run of the command line with the embedded server, on a study with every kind of file that real cards have."""
    root_directory = tmp_path_factory.mktemp("baseline")
    study_directory = root_directory / "study"
    card_directory = study_directory / "007/DATA"
    write_hour(card_directory, seed=SEED_BY_PARTICIPANT["007"])
    write_hour(study_directory / "7", seed=SEED_BY_PARTICIPANT["7"])
    (study_directory / "study.toml").write_text("valid_day_hours = 0.5\n")
    first_frame = min(card_directory.iterdir())
    shutil.copytree(card_directory, card_directory / "640_480")
    shutil.copy(first_frame, card_directory / "copy.jpg")
    (card_directory / "truncated.jpg").write_bytes(first_frame.read_bytes()[:3000])
    (card_directory / "empty.jpg").touch()
    (card_directory / "no_time.jpg").write_bytes(encode_jpeg(np.zeros((9, 9, 3), np.uint8)))
    (card_directory / "image_table.txt").write_text("#")
    shutil.copy(first_frame, study_directory / "no_participant.jpg")
    result = run_cli("run", study_directory, root_directory / "log")
    assert result.returncode == 0, result.stderr
    return CompletedRun(study_directory, root_directory / "log", result.stdout)


@pytest.fixture
def study_directory(baseline, tmp_path):
    """A copy of the baseline's study that the test may modify."""
    return shutil.copytree(baseline.study_directory, tmp_path / "study")


@pytest.fixture
def log_directory(baseline, tmp_path):
    """A copy of the baseline's log that the test may modify."""
    return shutil.copytree(baseline.log_directory, tmp_path / "log")


def assert_log_is_valid(log_directory):
    assert check_log(LogStore(Directory(log_directory))) == []


def read_shard_files(log_directory):
    return {path: path.read_bytes() for path in log_directory.glob("*/bucket-*")}


def read_shard_mtimes(log_directory):
    return {path: path.stat().st_mtime_ns for path in log_directory.glob("*/bucket-*")}


def compute_true_kcal(seed):
    catalogue = load_shipped_catalogue()
    kcal_per_ml = catalogue.density * catalogue.per_gram[:, 0]
    foods = render_random_meal(UNSEEN_SEED + seed).foods
    return sum(food.volume_ml * kcal_per_ml[catalogue.get_index(food.name)] for food in foods)


def test_every_meal_is_detected_and_measured(baseline):
    logged_meals = read_log(baseline.log_directory)["meals"].set_index("participant_id")
    assert sorted(logged_meals.index) == ["007", "7"]
    assert set(logged_meals.status) == {"measured"}
    assert set(logged_meals.local_start) == {MORNING + timedelta(minutes=20)}
    for participant_id, seed in SEED_BY_PARTICIPANT.items():
        assert logged_meals.kcal[participant_id] == pytest.approx(compute_true_kcal(seed), rel=0.35)
    assert logged_meals.healthiness.between(10, 90).all()
    assert_log_is_valid(baseline.log_directory)


def test_hei_equals_published_standards_applied_to_items(baseline, data):
    tables = read_log(baseline.log_directory)
    totals = tables["items"].groupby("participant_id")[list(CONSTITUENT_NAMES)].sum()
    totals = totals.rename(columns={constituent.name: constituent.asa24 for constituent in CONSTITUENTS})
    expected = 0
    for standard in pd.read_csv(data / "hei/hei_standards.csv").itertuples():
        divisor = {"ratio": 1, "% of energy": totals.KCAL / 100}.get(standard.unit, totals.KCAL / 1000)
        density = totals.eval(standard.amount) / divisor
        fraction = (density - standard.zero_score_at) / (standard.max_score_at - standard.zero_score_at)
        expected += standard.max_points * fraction.clip(0, 1)
    for table in (tables["days"], tables["participants"]):
        assert table.set_index("participant_id").hei_total.to_dict() == pytest.approx(expected.to_dict())
        assert set(table.hei_standard) == {"HEI-2020"}


def test_item_nutrients_equal_grams_times_candidate_mixture(baseline):
    catalogue = load_shipped_catalogue()
    items = read_log(baseline.log_directory)["items"]
    assert not items.empty
    for _, item in items.iterrows():
        mixture_per_gram = sum(
            candidate["weight"] * catalogue.per_gram[catalogue.get_index(candidate["food"])]
            for candidate in item.candidates
        )
        is_mixed = [not name.startswith("gdqs_") for name in CONSTITUENT_NAMES]
        expected = np.where(is_mixed, mixture_per_gram, catalogue.per_gram[catalogue.get_index(item.food)])
        np.testing.assert_allclose(item[list(CONSTITUENT_NAMES)].astype(float), item.grams * expected)


def test_every_file_is_in_one_table_and_counted_in_summary(baseline):
    tables = read_log(baseline.log_directory)
    assert sorted(tables["rejects"].reason) == ["damaged", "empty_file", "no_participant", "no_time"]
    assert Counter(tables["skipped"].reason) == {"preview": 27, "duplicate": 1, "sidecar": 1}
    study_paths = {str(path.relative_to(baseline.study_directory)) for path in baseline.study_directory.rglob("*.*")}
    logged_paths = [*tables["frames"].path, *tables["rejects"].path, *tables["skipped"].path]
    assert sorted(logged_paths) == sorted(study_paths - {"study.toml"})
    for phrase in ("54 (54 new)", "2 measured", "1 damaged", "platelog check", "007"):
        assert phrase in baseline.output


def test_duckdb_and_pandas_read_same_rows(baseline):
    for table in TABLES:
        table_directory = baseline.log_directory / table.name
        rows = duckdb.sql(f"select count(*) from '{table_directory}/**/*.parquet'").fetchall()
        assert rows == [(len(pd.read_parquet(table_directory)),)]
    query = f"select participant_id, count(*) from '{baseline.log_directory}/frames/**/*.parquet' group by 1 order by 1"
    assert duckdb.sql(query).fetchall() == [("007", 27), ("7", 27)]


def test_run_records_served_model_versions(baseline):
    (run_row,) = pd.read_parquet(baseline.log_directory / "runs").itertuples()
    assert {"screen": run_row.screen_version, "food": run_row.food_version} == compute_model_versions()


@pytest.mark.slow
def test_remote_server_and_several_batches_give_same_log(baseline, run, tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "_MAX_BATCH_IMAGES", 35)
    run(baseline.study_directory, tmp_path, "--direct_num_workers=2")
    assert_same_log(tmp_path, baseline.log_directory)


def test_second_run_calls_no_model_and_rewrites_no_shard(study_directory, log_directory, run, asked):
    run(study_directory, log_directory)
    expected_mtimes = read_shard_mtimes(log_directory)
    assert run(study_directory, log_directory)["new_frames"] == 0
    assert read_shard_mtimes(log_directory) == expected_mtimes
    assert not asked


def test_second_run_imports_neither_beam_nor_model_runtime(study_directory, log_directory, server):
    invoke_cli("run", study_directory, log_directory, "--serving", server)
    result = run_cli("run", study_directory, log_directory, PYTHONPROFILEIMPORTTIME=1)
    assert result.returncode == 0, result.stderr
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported_modules & {"pyarrow", "apache_beam", "tensorflow", "openvino"} == {"pyarrow"}


@pytest.mark.slow
def test_late_frames_give_same_log_and_only_they_are_screened(baseline, study_directory, tmp_path, run, asked):
    late_paths = sorted((study_directory / "7").iterdir())[::2]
    for path in late_paths:
        path.rename(tmp_path / path.name)
    run(study_directory, tmp_path / "late")
    for path in late_paths:
        (tmp_path / path.name).rename(path)
    asked.clear()
    assert run(study_directory, tmp_path / "late")["new_frames"] == len(late_paths)
    assert asked["screen"] == len(late_paths)
    assert_same_log(tmp_path / "late", baseline.log_directory)


def test_changed_mtimes_and_settings_need_no_inference(study_directory, log_directory, run, asked):
    for path in study_directory.rglob("*"):
        os.utime(path, (1e9, 1e9))
    run(study_directory, log_directory, timezone="Asia/Tokyo", valid_day_hours=12.0)
    tables = read_log(log_directory)
    assert not asked
    assert set(tables["meals"].started_at) == {pd.Timestamp("2026-05-31T23:20Z")}
    assert tables["participants"].mean_kcal.isna().all()


def test_removed_card_and_deleted_table_lose_no_rows(baseline, study_directory, log_directory, run):
    shutil.rmtree(study_directory / "7")
    shutil.rmtree(log_directory / "meals")
    run(study_directory, log_directory)
    assert_same_log(log_directory, baseline.log_directory)
    assert_log_is_valid(log_directory)


@pytest.mark.slow
def test_violated_constraint_fails_participant_and_keeps_their_rows(study_directory, log_directory, run, monkeypatch):
    real_to_arrow = ParticipantTables.to_arrow

    def to_arrow_with_wrong_days(tables):
        tables.rows["days"] = [day | {"kcal_measured": 1.0} for day in tables.rows["days"]]
        return real_to_arrow(tables)

    run(study_directory, log_directory)  # Records the copy's location, so that only `7` has changes below.
    expected_files = read_shard_files(log_directory)
    write_hour(study_directory / "7", seed=4, start=MORNING + timedelta(days=1))
    with monkeypatch.context() as patch:
        patch.setattr(ParticipantTables, "to_arrow", to_arrow_with_wrong_days)
        with pytest.raises(IncompleteRunError, match=r"\b7: .*kcal_measured is the sum of the meals") as failure:
            run(study_directory, log_directory)
    assert "while running" not in str(failure.value)
    assert (failure.value.run["status"], failure.value.run["meals"]) == ("failed", 2)
    assert read_shard_files(log_directory) == expected_files
    assert run(study_directory, log_directory)["meals"] == 3


def test_run_rejects_models_other_than_pinned_versions(study_directory, log_directory, run):
    LogStore(Directory(log_directory)).save_versions(Versions({"screen": 1, "food": 2}, "old"))
    write_hour(study_directory / "8", seed=4)
    with pytest.raises(PlatelogError, match="must not mix"):
        run(study_directory, log_directory)


def test_second_writer_is_rejected(study_directory, log_directory, run):
    with LogStore(Directory(log_directory)).open_for_writing(), pytest.raises(PlatelogError, match="Another run"):
        run(study_directory, log_directory)


@pytest.mark.slow
def test_plate_diameter_rescales_one_participant_without_inference(study_directory, log_directory, run, asked):
    def compute_volumes(plate_cm):
        (study_directory / "participants.csv").write_text(f"id,plate_cm\n007,{plate_cm}\n")
        run(study_directory, log_directory)
        return read_log(log_directory)["items"].groupby(["participant_id", "scale"]).volume_ml.sum()

    volume_ratios = compute_volumes(30) / compute_volumes(20)
    assert volume_ratios.to_dict() == pytest.approx({("007", "known"): 1.5**3, ("7", "guessed"): 1})
    assert not asked
    assert_log_is_valid(log_directory)


@pytest.mark.slow
def test_portion_method_applies_to_new_log_only(study_directory, log_directory, run, tmp_path):
    run(study_directory, tmp_path / "typical", portion_method="typical")
    assert set(read_log(tmp_path / "typical")["meals"].kcal).isdisjoint(read_log(log_directory)["meals"].kcal)
    with pytest.raises(PlatelogError, match="must not mix"):
        run(study_directory, log_directory, portion_method="typical")


@pytest.mark.slow
def test_frame_with_one_refused_dish_is_unmeasured(run, tmp_path, monkeypatch):
    real_parse_reply = meals._PlateHandler.parse_reply

    def parse_only_first_dish(handler, key, pixels, reply):
        _, crop = key
        return real_parse_reply(handler, key, pixels, Refusal("too small") if crop.dish_index else reply)

    two_plates = np.hstack([render_random_meal(UNSEEN_SEED).image, render_random_meal(UNSEEN_SEED + 2).image])
    write_frames(tmp_path / "study/P", two_plates, MORNING, 4)
    monkeypatch.setattr(meals._PlateHandler, "parse_reply", parse_only_first_dish)
    run(tmp_path / "study", tmp_path / "log")
    assert list(read_log(tmp_path / "log")["meals"].status) == ["unmeasured"]
