"""Runs the commands of docs/walkthrough.md, with the real models and the published food tables."""

import re
import shlex
from datetime import datetime
from pathlib import Path

import pandas as pd
import pytest

from platelog import open_log
from platelog.filesystem import Directory
from platelog.store.day_samples import load_sample
from platelog.training.simulator import render_random_meal, render_random_room
from tests.logs import invoke_cli
from tests.review.support import open_client, sign_off_day
from tests.support import UNSEEN_SEED, write_frames

PAGE = (Path(__file__).parents[1] / "docs/walkthrough.md").read_text()
PARTICIPANTS_PER_SITE = 5
WEIGHED_FACTOR = 1.4


def list_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def write_study(study_directory):
    """Write the page's sheets with five participants for each of its two, and a ten-minute day in each wave."""
    room, meals = (
        render_random_room(UNSEEN_SEED, (320, 240)),
        [render_random_meal(UNSEEN_SEED + seed).image for seed in (0, 1)],
    )
    for index in range(PARTICIPANTS_PER_SITE):
        for site_index, prefix in enumerate("KL"):
            for month in (6, 12):
                start = datetime(2026, month, 1 + index, 12 + site_index)
                write_frames(study_directory / f"{prefix}0{index}", room, start, count=3, seconds=120)
                write_frames(study_directory / f"{prefix}0{index}", meals[index % 2], start.replace(minute=6), count=4)
    for name, block in zip(("participants.csv", "periods.csv"), list_blocks("csv"), strict=True):
        header, *lines = block.splitlines()
        copies = [line.replace("01,", f"0{index},", 1) for index in range(PARTICIPANTS_PER_SITE) for line in lines]
        (study_directory / name).write_text("\n".join([header, *copies]))
    (study_directory / "study.toml").write_text("valid_day_hours = 0.1\n")


@pytest.mark.slow
def test_walkthrough_reaches_table_1(data, server, asked, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_study(tmp_path / "STUDY")
    for path in (data / "food-tables").iterdir():
        (tmp_path / path.name).symlink_to(path)
    outputs = {}
    for _, command, *arguments in map(shlex.split, "".join(list_blocks("sh")).splitlines()):
        if command == "calibrate":
            meals = open_log("LOG").pandas("meals")
            records = {"id": meals.participant_id, "time": meals.local_start, "grams": WEIGHED_FACTOR * meals.grams}
            pd.DataFrame(records).to_csv("weighed.csv", index=False, float_format="%.1f")
            asked.clear()
        if command == "review":
            with open_client(tmp_path / "LOG") as client:
                for day in load_sample(Directory("LOG")).days:
                    sign_off_day(client, day.participant_id, day.local_date)
        else:
            outputs[command] = invoke_cli(command, *arguments, *(["--serving", server] if command == "run" else []))

    assert not asked
    assert open_log("LOG").pandas("meals").grams.sum() == pytest.approx(WEIGHED_FACTOR * meals.grams.sum(), rel=0.1)
    assert re.search(r"Kisumu +5 +34", outputs["query"])
    assert outputs["stats"].count("rests on 5 randomly drawn days") == 4
    assert "Corrected means are prediction-powered" in (tmp_path / "report/index.html").read_text()
    namespace = {}
    exec(list_blocks("python")[0], namespace)
    expected = open_log("LOG").pandas("participants").groupby(["site", "wave"]).mean_kcal.mean()
    assert namespace["table_1"].corrected_mean.loc["kcal"].to_dict() == pytest.approx(expected.to_dict())
    assert namespace["table_1"].notna().all(axis=None)
    invoke_cli("check", "LOG")
