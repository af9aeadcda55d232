"""`platelog stats` and `evaluate --weighed` on a log of two sites and two waves."""

import io
import json
import shutil

import pandas as pd
import pytest
from scipy import stats

from platelog import PlatelogError, open_log
from tests.logs import invoke_cli, make_cohort, make_two_site_cohort, make_two_wave_participant, write_log


@pytest.fixture(scope="module")
def log_directory(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("log"), make_two_site_cohort())


def read_stats(log_directory, *options):
    return pd.read_csv(io.StringIO(invoke_cli("stats", log_directory, "--csv", *options).partition("\n\n")[0]))


def write_weighed_days(log_directory, path):
    """Write the first day's meals of each participant, with 25% more energy and 10 mg more iron than the log."""
    sql = "select *, (select sum(iron_mg) from items where meal_id = m.meal_id) as iron_mg from meals m"
    meals = open_log(log_directory).query(sql).to_pandas()
    meals = meals[meals.local_date == meals.local_date.min()]
    records = {
        "id": meals.participant_id,
        "time": meals.local_start,
        "kcal": 1.25 * meals.kcal,
        "iron_mg": meals.iron_mg + 10,
    }
    pd.DataFrame(records).to_csv(path, index=False, float_format="%.4f")
    return path


def test_means_and_changes_agree_with_scipy(log_directory):
    table = read_stats(log_directory, "--by", "site,wave").query("measure == 'kcal'").set_index(["site", "wave"])
    assert list(table.index) == [("Kisumu", "pre"), ("Kisumu", "post"), ("Leeds", "pre"), ("Leeds", "post")]
    participants = open_log(log_directory).pandas("participants").query("site == 'Leeds'")
    kcal = participants.pivot(index="participant_id", columns="wave", values="mean_kcal")
    row = table.loc["Leeds", "post"]
    assert (row.n, row.days, row.change_n, row.change_from) == (6, 12, 6, "pre")
    assert (row["mean"], row.sd) == pytest.approx((kcal.post.mean(), kcal.post.std()))
    assert (row.ci_low, row.ci_high) == pytest.approx(stats.ttest_1samp(kcal.post, 0).confidence_interval())
    assert (row.change_low, row.change_high) == pytest.approx(
        stats.ttest_rel(kcal.post, kcal.pre).confidence_interval()
    )
    assert (row.imputed_mean, row.imputed_ci_low) == pytest.approx((row["mean"], row.ci_low))
    assert pd.isna(table.loc["Leeds", "pre"].change)


def test_participant_of_two_waves_counts_once_and_unknown_is_null(log_directory):
    table = open_log(log_directory).stats().set_index("measure")
    days = open_log(log_directory).pandas("days")
    assert (table.n["kcal"], table.days["kcal"], table.n["mddw"]) == (12, 48, 4)
    assert table.per_1000_kcal["protein_g"] == pytest.approx(1000 * days.protein_g.sum() / days.kcal.sum())
    assert table["mean"]["gdqs"] == pytest.approx(days.gdqs.mean())
    assert (
        days.kcal.min() < table.usual_p5["kcal"] < table.usual_p50["kcal"] < table.usual_p95["kcal"] <= days.kcal.max()
    )
    assert table.loc["iodine_mcg", ["mean", "imputed_mean", "usual_p50"]].isna().all()
    assert table.corrected_mean.isna().all()


def test_groups_by_own_column_and_refuses_unknown_one(log_directory):
    text = invoke_cli("stats", log_directory, "--by", "arm, Sex")
    assert "arm A, sex female: 2 participants with 8 valid days" in text
    assert "Not corrected for the models' bias" in text
    with pytest.raises(PlatelogError, match=r"no column 'sites'.*'site'"):
        invoke_cli("stats", log_directory, "--by", "sites")


def test_sampling_weights_apply_to_every_estimate(log_directory, tmp_path):
    weighed_path = write_weighed_days(log_directory, tmp_path / "weighed.csv")
    post = (
        open_log(log_directory)
        .stats("wave", weights="survey_weight")
        .set_index(["wave", "measure"])
        .loc["post", "kcal"]
    )
    pre = open_log(log_directory).stats("wave", weighed_path, "survey_weight").iloc[0]
    kcal = (
        open_log(log_directory).pandas("participants").pivot(index="participant_id", columns="wave", values="mean_kcal")
    )
    expected = kcal.mul(range(1, 13), axis=0).sum() / 78
    assert (post["mean"], post.imputed_mean, pre.machine_mean) == pytest.approx(
        (expected.post, expected.post, expected.pre)
    )
    assert post.change == pytest.approx(expected.post - expected.pre)
    with pytest.raises(PlatelogError, match="The arm of 'S00' is 'A'"):
        invoke_cli("stats", log_directory, "--weights", "arm")


def test_imputation_recovers_mean_when_large_eaters_have_unmeasured_meals(tmp_path):
    grams = [[150, 160, 170]] * 8 + [[500, 510, 520]] * 2 + [[0]] * 6
    states = [make_two_wave_participant(f"P{i}", "AB"[i >= 8], dict(enumerate(row))) for i, row in enumerate(grams)]
    reader = open_log(write_log(tmp_path, states))
    truth, row = reader.pandas("participants").groupby("site").mean_kcal.mean().mean(), reader.stats().iloc[0]
    assert (row["n"], row["imputed_n"], row["imputed_days"]) == (10, 16, 36)
    assert row["mean"] < 0.8 * truth
    assert row["imputed_mean"] == pytest.approx(truth, rel=0.05)


def test_imputed_change_includes_participants_without_a_valid_day(tmp_path):
    states = [make_two_wave_participant(f"P{index}", None, {0: 200, 10: 300 * (index > 1)}) for index in range(12)]
    row = open_log(write_log(tmp_path, states)).stats().iloc[0]
    assert (row.change_n, row.imputed_change_n, row.imputed_change_to) == (10, 12, "post")
    assert row.imputed_change == pytest.approx(row.change, rel=0.1)
    assert (row.imputed_per_1000_kcal, row.imputed_days) == (pytest.approx(1000), 24)


@pytest.mark.parametrize("states", [[], make_cohort()[2:3], make_cohort()], ids=["empty", "no valid day", "four"])
def test_small_log_gives_no_error(tmp_path, states):
    assert "Each participant counts once" in invoke_cli("stats", write_log(tmp_path, states), "--by", "site,wave,sex")


def test_weighed_days_correct_the_nutrients_that_they_have(log_directory, tmp_path):
    weighed_path = write_weighed_days(log_directory, tmp_path / "weighed.csv")
    table = open_log(log_directory).stats(["wave"], weighed_path).set_index(["wave", "measure"])
    iron = table.loc["pre", "iron_mg"]
    assert (iron.reference, iron.reference_days) == ("weighed", 12)
    assert iron.corrected_mean == pytest.approx(iron["mean"] + 20, abs=0.001)
    assert table.loc["pre", "kcal"].corrected_mean == pytest.approx(1.25 * table.loc["pre", "kcal"]["mean"], rel=0.01)
    assert pd.isna(table.loc["pre", "protein_g"].corrected_mean)
    assert pd.isna(table.loc["post", "kcal"].corrected_mean)
    assert "rests on 12 weighed days" in invoke_cli("stats", log_directory, "--weighed", weighed_path)


def test_evaluation_writes_pairs_and_agreement_by_day_site_and_age(log_directory, tmp_path):
    log_copy = shutil.copytree(log_directory, tmp_path / "log")
    result = json.loads(
        invoke_cli("evaluate", log_copy, "--weighed", write_weighed_days(log_copy, tmp_path / "w.csv"), "--json")
    )
    assert (result["agreement"]["iron_mg"]["bias"], result["day_agreement"]["iron_mg"]["bias"]) == pytest.approx(
        (-10, -20), abs=0.001
    )
    assert result["day_agreement"]["kcal"]["attenuation"] == pytest.approx(1.25)
    day_counts = {group["value"]: group["day_agreement"]["kcal"]["meals"] for group in result["subgroups"]}
    assert day_counts == {"Kisumu": 6, "Leeds": 6, "18-39": 5, "40-64": 7}
    pairs = pd.read_csv(tmp_path / "w-pairs.csv")
    assert list(pairs.weighed_kcal) == pytest.approx(list(1.25 * pairs.logged_kcal))
    assert (len(pairs), set(pairs.site), set(pairs.wave)) == (24, {"Kisumu", "Leeds"}, {"pre"})
    invoke_cli("report", log_copy, tmp_path / "report")
    assert "kcal, site Kisumu" in (tmp_path / "report/index.html").read_text()
