"""The demo, through the executable that PLATELOG_INSTALLED names if that variable is set."""

import os
import subprocess
import sys

import pandas as pd
import pytest

from tests.logs import invoke_cli


@pytest.mark.slow
def test_demo_measures_its_meals_and_has_one_invalid_day(tmp_path):
    installed_executable = os.environ.get("PLATELOG_INSTALLED")
    command = [installed_executable] if installed_executable else [sys.executable, "-m", "platelog"]
    result = subprocess.run([*command, "demo", "."], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Simulated" in result.stdout
    assert "not measured" not in result.stdout

    meals = pd.read_parquet(tmp_path / "log/meals")
    assert list(meals.status[meals.status != "seen_only"]) == ["measured"] * 11
    assert sorted(pd.read_parquet(tmp_path / "log/days").valid) == [False, True, True, True]
    hei_totals = pd.read_parquet(tmp_path / "log/participants").set_index("participant_id").hei_total
    assert hei_totals["P01"] > hei_totals["P02"]
    assert "participants/P01.html" in (tmp_path / "report/index.html").read_text()
    assert "is valid" in invoke_cli("check", tmp_path / "log")
