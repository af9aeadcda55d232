"""`platelog hei` on a real ASA24 Totals file."""

import io

import pandas as pd
import pytest

from platelog.errors import PlatelogError
from tests.logs import invoke_cli

EUROPEAN_CSV_OPTIONS = {"sep": ";", "decimal": ",", "encoding": "utf-8-sig", "float_format": "%.3f"}


@pytest.fixture
def totals(data):
    return pd.read_csv(data / "hei/THR_2022-09-13_86071_Totals.csv", dtype={"UserName": str})


@pytest.fixture
def score_totals(tmp_path):
    def score_rows(rows, *options, **csv_options):
        rows.to_csv(tmp_path / "Totals.csv", index=False, **csv_options)
        output = invoke_cli("hei", tmp_path / "Totals.csv", *options)
        return pd.read_csv(io.StringIO(output), dtype={"UserName": str})

    return score_rows


@pytest.mark.parametrize("csv_options", [{}, EUROPEAN_CSV_OPTIONS])
def test_scores_equal_those_of_the_nci_macro(data, totals, score_totals, csv_options):
    scores = score_totals(totals, **csv_options)
    expected = pd.read_csv(data / "hei/HEI2015_ASA24_NCI_SAS.csv")
    assert list(scores.UserID) == list(expected.UserID)
    assert list(scores.hei_total) == pytest.approx(list(expected.HEI2015_TOTAL_SCORE), abs=0.02)
    assert list(scores.hei_sodium) == pytest.approx(list(expected.HEI2015C10_SODIUM), abs=0.01)


def test_blank_amount_gives_null_scores_and_user_names_stay_text(totals, score_totals):
    totals.loc[0, "SODI"] = None
    totals.loc[[0, 1], "UserName"] = ["007", "=1+1"]
    scores = score_totals(totals)
    assert list(scores.columns[scores.loc[0].isna()]) == ["hei_total", "hei_sodium"]
    assert list(scores.UserName[:2]) == ["007", "'=1+1"]


def test_population_score_equals_score_of_mean_intake(totals, score_totals):
    mean_intake = totals.groupby("UserName").mean(numeric_only=True).mean().to_frame().T
    expected_total = score_totals(mean_intake).hei_total[0]
    assert score_totals(totals, "--population").hei_total[0] == pytest.approx(expected_total)


@pytest.mark.parametrize(
    ("corrupt_rows", "expected_message"),
    [
        (lambda rows: rows.drop(columns="G_WHOLE"), "HEI needs: G_WHOLE"),
        (lambda rows: rows.drop(columns="KCAL"), "with 'KCAL' in it"),
        (lambda rows: rows.rename(columns={"Lang": "FoodCode"}), "is an Items file"),
        (lambda rows: rows.assign(SODI=-1), "line 2, SODI: it must be 0 to"),
        (lambda rows: rows.assign(KCAL="2,019"), "line 2, KCAL: '2,019' may be 2019"),
        (lambda rows: rows[:0], "has no rows"),
    ],
)
def test_invalid_totals_file_is_rejected(totals, score_totals, corrupt_rows, expected_message):
    with pytest.raises(PlatelogError, match=expected_message):
        score_totals(corrupt_rows(totals))
