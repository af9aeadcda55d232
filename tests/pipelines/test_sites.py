"""Sites' food tables and participants' columns, through `run` on a log of synthetic measurements."""

import io
from dataclasses import replace

import pandas as pd
import pytest

from benchmarks.synthetic_logs import SETTINGS
from platelog import PlatelogError, open_log
from platelog.filesystem import Directory
from platelog.serving.client import PredictClient
from platelog.store.day_samples import load_sample
from platelog.store.log import LogStore
from tests.logs import invoke_cli, make_participant
from tests.review.studies import write_study
from tests.review.support import assert_valid_log, open_client, sign_off_day, submit_verdict

MENU = {13: {"white rice": 200}}
PARTICIPANTS = """id,wave,site,sex,age,weight_kg,arm,Phone
P01,pre,Kisumu,f,30,60,A,0712
P01,post,,,31,62,,
P02,,Leeds,m,40,,B,
P03,,Leeds,m,50,,B,
"""


@pytest.fixture
def run_study(tmp_path, run, server):
    states = [make_participant(name, {0: MENU, 10: MENU}) for name in ("P01", "P02")]
    store = LogStore(Directory(write_study(tmp_path, states)))
    with PredictClient(server) as client:
        store.save_versions(replace(store.load_versions(), models=client.model_versions()))
    (tmp_path / "study/participants.csv").write_text(PARTICIPANTS)
    (tmp_path / "study/periods.csv").write_text("id,wave,start,end\nP01,pre,,2026-06-05\nP01,post,2026-06-06,\n")
    return lambda: run(tmp_path / "study", tmp_path / "log", timezone=SETTINGS.timezone)


def test_participants_have_their_columns_by_wave(run_study, tmp_path):
    run_study()
    participants = pd.read_parquet(tmp_path / "log/participants").set_index(["participant_id", "wave"])
    assert participants[["site", "sex", "age", "arm"]].T.to_dict("list") == {
        ("P01", "pre"): ["Kisumu", "female", 30, "A"],
        ("P01", "post"): ["Kisumu", "female", 31, "A"],
        ("P02", "1"): ["Leeds", "male", 40, "B"],
    }
    assert "0712" not in str(participants.to_dict())
    for table in ("meals", "items"):
        assert sorted(open_log(tmp_path / "log").pandas(table).wave) == ["1", "1", "post", "pre"]
    invoke_cli("report", tmp_path / "log", tmp_path / "report")
    assert '<th>No card yet</th><td class="n">1<' in (tmp_path / "report/index.html").read_text()
    assert_valid_log(tmp_path / "log")


def test_site_table_changes_only_its_site_and_needs_no_model(run_study, asked, tmp_path):
    def read_days():
        run_study()
        return (
            open_log(tmp_path / "log")
            .pandas("days")
            .groupby("participant_id")[["kcal", "iodine_mcg", "zinc_mg"]]
            .first()
        )

    before = read_days()
    directory = tmp_path / "study/_sites/kisumu"
    directory.mkdir(parents=True)
    (directory / "foods.csv").write_text("name,recognise,kcal,carb_g,iodine_mcg\nWali,no,140,31,4\n")
    (directory / "foods-matches.csv").write_text("food,table_food\nwhite rice,Wali\n")
    after = read_days()
    assert after.loc["P01"].tolist() == pytest.approx([280, 8, before.zinc_mg["P01"]])
    assert after.loc["P02"].equals(before.loc["P02"])
    (directory / "foods-matches.csv").write_text("food,table_food\nwhite rice,Walli\n")
    with pytest.raises(PlatelogError, match=r"line 2, table_food: .* has no 'Walli'"):
        run_study()
    (directory / "foods-matches.csv").write_text("food,table_food\nwhite rice,\n")
    assert read_days().equals(before)
    assert not asked


def test_only_sampled_days_that_are_signed_off_correct_the_mean(tmp_path):
    menu = {8: {"toast": 80}, 13: {"pizza": 200}}
    log_directory = write_study(tmp_path, [make_participant(f"P0{index}", {0: menu}) for index in range(1, 9)])

    def read_energy():
        text = invoke_cli("stats", log_directory, "--csv", "--measures", "kcal")
        return pd.read_csv(io.StringIO(text), nrows=1).iloc[0]

    machine_kcal = read_energy()["mean"]
    pizza_kcal = open_log(log_directory).pandas("meals").kcal.max()
    with open_client(log_directory) as client:
        submit_verdict(client, log_directory, 13, eaten=False)
        for index in range(1, 9):
            sign_off_day(client, f"P0{index}", "2026-06-01")
    assert pd.isna(read_energy().corrected_mean)
    corrections = {}
    for seed in range(6):
        invoke_cli("sample", log_directory, "--days", 5, "--seed", seed)
        is_sampled = "P01" in {day.participant_id for day in load_sample(Directory(log_directory)).days}
        energy = read_energy()
        assert (energy.reference, energy.reference_days, energy.machine_mean) == (
            "review",
            5,
            pytest.approx(machine_kcal),
        )
        corrections[is_sampled] = energy.corrected_mean - machine_kcal
    assert corrections == pytest.approx({True: -pizza_kcal / 5, False: 0}, abs=1e-6)
