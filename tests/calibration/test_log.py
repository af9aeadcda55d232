"""`calibrate --log`, and its effect on a log of synthetic measurements. The server runs, but measures nothing."""

import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest

from benchmarks.synthetic_logs import SETTINGS
from platelog.analysis.reader import open_log
from platelog.analysis.validation import load_validation
from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.incremental.republish import Republisher
from platelog.schemas.records import UnitScaleAmounts
from platelog.serving.client import PredictClient
from platelog.store.log import LogStore
from tests.logs import get_time, invoke_cli, make_participant
from tests.review.studies import write_study
from tests.review.support import open_client, submit_verdict
from tests.support import assert_same_log
from tests.watching.support import read_rows, run_watcher

RICE_GRAMS_BY_HOUR = {8: 150, 11: 200, 14: 250, 18: 300}
MENU = {hour: {"brown rice": grams} for hour, grams in RICE_GRAMS_BY_HOUR.items()}
GUESSED_PLATE_CM = 25


def edit_inferences(state, edit_inference):
    inferences = {frame_id: edit_inference(inference) for frame_id, inference in state.inferences.items()}
    return replace(state, inferences=inferences)


def add_plate_reference(inference):
    """Return `inference` with items that a `plate_cm` rescales."""

    def add_to_item(item):
        amounts = UnitScaleAmounts("plate", item.volume_ml / GUESSED_PLATE_CM**3, item.grams / GUESSED_PLATE_CM**3, 0.3)
        return replace(item, unit_scale_amounts=amounts)

    dishes = inference.dishes and tuple(replace(d, items=tuple(map(add_to_item, d.items))) for d in inference.dishes)
    return replace(inference, dishes=dishes)


class Workspace:
    def __init__(self, root, run):
        self.study, self.log, self.csv = root / "study", root / "log", root / "weighed.csv"
        self.calibration_path = self.study / "_models/calibration.json"
        self._run = run

    def run_study(self, **options):
        return self._run(self.study, self.log, timezone=SETTINGS.timezone, **options)

    def write_records(self, factor, participant_id="P01", hours=RICE_GRAMS_BY_HOUR):
        lines = ["participant_id,time,grams,kcal"]
        for hour in hours:
            grams = factor * RICE_GRAMS_BY_HOUR[hour]
            lines.append(f"{participant_id},{get_time(0, hour)},{grams:.1f},{1.23 * grams:.1f}")
        self.csv.write_text("\n".join(lines))

    def calibrate_study(self, *options):
        return invoke_cli("calibrate", self.study, "--log", self.log, "--weighed", self.csv, *options)

    def read_meals(self, participant_id):
        return open_log(self.log).pandas("meals", participant=participant_id).sort_values("started_at")

    def compute_factor(self, participant_id):
        return self.read_meals(participant_id).grams.sum() / sum(RICE_GRAMS_BY_HOUR.values())


@pytest.fixture
def create_workspace(tmp_path, run, server):
    def write_workspace(*extra_states):
        states = [edit_inferences(make_participant(name, {0: MENU}), add_plate_reference) for name in ("P01", "P02")]
        store = LogStore(Directory(write_study(tmp_path, [*states, *extra_states])))
        with PredictClient(server) as client:
            store.save_versions(replace(store.load_versions(), models=client.model_versions()))
        workspace = Workspace(tmp_path, run)
        workspace.write_records(1.5)
        return workspace

    return write_workspace


@pytest.fixture
def workspace(create_workspace):
    return create_workspace()


@pytest.mark.slow
def test_calibration_is_applied_refitted_and_removed_without_a_model(workspace, asked, tmp_path):
    shutil.rmtree(workspace.study / "P02")
    assert workspace.run_study()["calibration"] is None
    original_log = shutil.copytree(workspace.log, tmp_path / "original")
    summary = json.loads(workspace.calibrate_study("--json"))
    stored_text = workspace.calibration_path.read_text()

    assert json.loads(workspace.run_study()["calibration"]) == summary
    assert "P01" not in json.dumps(summary)
    assert [workspace.compute_factor(name) for name in ("P01", "P02")] == pytest.approx([1.5, 1.5], rel=0.04)
    assert workspace.read_meals("P01").kcal.sum() == pytest.approx(
        workspace.compute_factor("P01") * pd.read_parquet(original_log / "meals").kcal.sum() / 2
    )
    workspace.calibrate_study()
    assert workspace.calibration_path.read_text() == stored_text

    invoke_cli("calibrate", workspace.study, "--remove")
    assert workspace.run_study()["calibration"] is None
    assert_same_log(original_log, workspace.log)
    assert not asked


def test_site_and_plate_diameter_select_the_factor(create_workspace):
    workspace = create_workspace(make_participant("P03", {0: MENU}), make_participant("P04", {0: MENU}))
    (workspace.study / "participants.csv").write_text(
        "id,site,plate_cm\nP01,north,30\nP02,north,\nP03,south\nP04,south"
    )
    plate_factor = (30 / GUESSED_PLATE_CM) ** 3
    workspace.write_records(plate_factor)
    south_records = workspace.csv.read_text()
    workspace.write_records(0.8, "P03")
    workspace.csv.write_text(f"{south_records}\n{workspace.csv.read_text()}")
    workspace.calibrate_study()
    workspace.run_study()
    assert workspace.compute_factor("P01") == pytest.approx(plate_factor, rel=0.02)
    assert workspace.compute_factor("P02") == pytest.approx(plate_factor, rel=0.15)
    assert workspace.compute_factor("P04") == pytest.approx(0.8, rel=0.2)


def test_rename_does_not_lose_the_factor_of_a_participant(workspace):
    workspace.calibrate_study()
    workspace.run_study()
    factor = workspace.compute_factor("P01")
    (workspace.study / "P01").rename(workspace.study / "Q01")
    with pytest.raises(PlatelogError, match="has a factor for 'P01'"):
        invoke_cli("rename", workspace.log, "P01", "Q01")

    workspace.calibration_path.write_text(workspace.calibration_path.read_text().replace('"P01"', '"Q01"'))
    invoke_cli("rename", workspace.log, "P01", "Q01")
    workspace.run_study()
    assert workspace.compute_factor("Q01") == pytest.approx(factor)
    assert "calibration.json was fitted to their servings" in invoke_cli("forget", workspace.log, "Q01", "--yes")


def test_leftovers_keep_their_fraction(create_workspace):
    state = make_participant("leaver", {0: {8: {"brown rice": 300}}})
    inferences = dict(state.inferences)
    for frame in state.frames.values():
        if frame.food_score and frame.camera_time > get_time(0, 8.1):
            (dish,) = inferences[frame.frame_id].dishes
            items = tuple(replace(item, grams=item.grams / 3, volume_ml=item.volume_ml / 3) for item in dish.items)
            dish = replace(dish, items=items, food_area_fraction=dish.food_area_fraction / 3)
            inferences[frame.frame_id] = replace(inferences[frame.frame_id], dishes=(dish,))
    workspace = create_workspace(replace(state, inferences=inferences))
    before = open_log(workspace.log).pandas("items", participant="leaver").iloc[0]
    workspace.calibrate_study()
    workspace.run_study()
    after = open_log(workspace.log).pandas("items", participant="leaver").iloc[0]
    assert before.grams_left > 50
    for column in ("grams_served", "grams_left", "grams", "volume_ml", "kcal"):
        assert after[column] / before[column] == pytest.approx(after.grams / before.grams)
    assert after.grams / before.grams == pytest.approx(1.5, rel=0.04)


def test_reviewer_amounts_are_neither_fitted_to_nor_calibrated(workspace):
    with open_client(workspace.log) as client:
        line = {"item": 0, "food": "brown rice", "grams": 90, "percent": 100}
        assert submit_verdict(client, workspace.log, 8, lines=[line]).status_code == 200
    workspace.calibrate_study()
    with pytest.raises(PlatelogError, match="calibration has changed since the last run"):
        Republisher(LogStore(Directory(workspace.log)))(["P01"])
    workspace.run_study()
    meals = workspace.read_meals("P01")
    assert meals.grams.iloc[0] == 90
    assert list(meals.grams.iloc[1:]) == pytest.approx([300, 375, 450], rel=0.04)
    assert Republisher(LogStore(Directory(workspace.log)))(["P01"])


def test_fitted_meals_do_not_validate_and_the_report_states_the_calibration(workspace, tmp_path):
    def evaluate_log():
        return json.loads(invoke_cli("evaluate", workspace.log, "--weighed", workspace.csv, "--json"))

    assert evaluate_log()["fitted"] == 0
    summary = json.loads(workspace.calibrate_study("--json"))
    workspace.run_study()
    assert load_validation(open_log(workspace.log)) is None
    workspace.write_records(1.5, "P02")
    assert evaluate_log()["fitted"] == 0
    workspace.write_records(1.5)
    assert evaluate_log()["fitted"] == 4

    invoke_cli("report", workspace.log, tmp_path / "report")
    page = (tmp_path / "report/index.html").read_text()
    assert "calibrated to 4 weighed servings" in page
    assert "not independent" in page
    invoke_cli("export", workspace.log, tmp_path / "frozen", "--format", "parquet")
    assert json.loads((tmp_path / "frozen/manifest.json").read_text())["calibration"] == summary


def test_calibration_of_other_models_is_refused_before_anything_changes(workspace):
    workspace.calibrate_study()
    content = json.loads(workspace.calibration_path.read_text())
    content["versions"]["food_model"] = 7
    workspace.calibration_path.write_text(json.dumps(content))
    for reprocess in (False, True):
        with pytest.raises(PlatelogError, match=r"fitted with food model 7.*--remove"):
            workspace.run_study(reprocess=reprocess)
    assert workspace.compute_factor("P01") == pytest.approx(1)


def test_meals_of_former_models_are_neither_fitted_to_nor_calibrated(create_workspace):
    state = make_participant("old", {0: MENU})
    workspace = create_workspace(
        edit_inferences(state, lambda inference: replace(inference, former_version="1-a-fused"))
    )
    shutil.rmtree(workspace.study / "old")  # A run would measure the frames again if they were still there.
    workspace.calibrate_study()
    workspace.run_study()
    assert workspace.compute_factor("old") == pytest.approx(1)
    assert all("not_calibrated" in flags for flags in workspace.read_meals("old")["flags"])
    workspace.write_records(1.5, "old")
    with pytest.raises(PlatelogError, match="has 0 usable"):
        workspace.calibrate_study()


@pytest.mark.slow
def test_watcher_applies_and_removes_a_calibration(workspace, server):
    def sum_grams():
        return sum(meal["grams"] for meal in read_rows(workspace.log))

    original_grams = sum_grams()
    with run_watcher(workspace.study, workspace.log, server, timezone=SETTINGS.timezone) as watcher:
        workspace.calibrate_study()
        watcher.wait_until(lambda: sum_grams() > 1.4 * original_grams)
        watcher.wait_until(lambda: LogStore(Directory(workspace.log)).load_last_run()["calibration"])
        workspace.calibration_path.unlink()
        watcher.wait_until(lambda: sum_grams() == pytest.approx(original_grams))
    assert LogStore(Directory(workspace.log)).load_last_run()["calibration"] is None


def test_bad_records_keep_the_former_calibration(workspace):
    workspace.calibrate_study()
    stored_text = workspace.calibration_path.read_text()
    records = workspace.csv.read_text()
    for text, expected_message in [
        ("\n".join(records.splitlines()[:3]), "has 2 usable weighed serving"),
        (records.replace("2026-06-01", "2026-07-01"), "None of the 4 weighed meals"),
        (records.replace("P01", "P1"), "no participant 'P1'"),
        (records.replace("225.0", "-225"), "line 2, grams: it must be a number"),
        (records.replace("225.0", "0.225"), "line 2 gives 0.225 grams"),
    ]:
        workspace.csv.write_text(text)
        with pytest.raises(PlatelogError, match=expected_message):
            workspace.calibrate_study()
    assert workspace.calibration_path.read_text() == stored_text
