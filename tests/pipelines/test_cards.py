"""The layouts of real camera cards and the study's sheets, through the pipeline with the real models."""

import gzip
import json
import shutil
from collections import Counter
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.store.check import check_log
from platelog.store.log import LogStore
from platelog.store.retractions import undo_retraction
from platelog.training.simulator import render_random_meal
from tests.logs import invoke_cli
from tests.support import MORNING, UNSEEN_SEED, assert_same_log, read_log, run_cli, write_frames, write_hour

pytestmark = pytest.mark.slow

MEAL = render_random_meal(UNSEEN_SEED).image


@pytest.fixture
def study_directory(tmp_path):
    return tmp_path / "study"


@pytest.fixture
def log_directory(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def reused_card(run, study_directory, log_directory):
    """A log in which B's card still holds A's 27 frames. B's directory was added after the first run."""
    write_hour(study_directory / "A", seed=0)
    run(study_directory, log_directory)
    shutil.copytree(study_directory / "A", study_directory / "B/old")
    write_hour(study_directory / "B/new", seed=2, start=MORNING + timedelta(days=7))
    assert run(study_directory, log_directory)["status"] == "succeeded"


def write_narrative_clip(directory, pixels, acceleration):
    """Write five frames in a Narrative Clip's layout, each with a sidecar that holds `acceleration` (x, y, z)."""
    day_directory = directory / "2026/06/01"
    (day_directory / "meta").mkdir(parents=True)
    for index in range(5):
        stem = f"2330{10 * index:02}"
        Image.fromarray(np.roll(pixels, index, (0, 1))).save(day_directory / f"{stem}.jpg", quality=90)
        (day_directory / f"meta/{stem}.json").write_text(json.dumps({"acc_data": {"samples": [acceleration]}}))


def read_state_text(log_directory):
    return "".join(gzip.decompress(path.read_bytes()).decode() for path in log_directory.glob("_state/**/*.gz"))


def summarize_valid_log(log_directory):
    """Return the participant id of each meal, and the number of rejected or skipped files for each reason."""
    assert check_log(LogStore(Directory(log_directory))) == []
    tables = read_log(log_directory)
    return sorted(tables["meals"].participant_id), Counter([*tables["rejects"].reason, *tables["skipped"].reason])


@pytest.mark.soak
def test_meal_gives_one_row_whatever_its_frame_count_copies_or_rotation(run, study_directory, log_directory):
    write_frames(study_directory / "few", MEAL, MORNING, 5, 20)
    write_frames(study_directory / "many", MEAL, MORNING + timedelta(days=1), 200, 4)
    write_frames(study_directory / "twice/a", MEAL, MORNING + timedelta(days=2), 20, 30)
    shutil.copytree(study_directory / "twice/a", study_directory / "twice/b")
    write_narrative_clip(study_directory / "sideways", np.rot90(MEAL), [20, 1000, 100])
    with pytest.raises(PlatelogError, match="sideways: A Narrative Clip records UTC"):
        run(study_directory, log_directory)
    run(study_directory, log_directory, timezone="Europe/Berlin")
    meals = read_log(log_directory)["meals"].set_index("participant_id")
    assert sorted(meals.index) == ["few", "many", "sideways", "twice"]
    assert meals.kcal.max() < 1.05 * meals.kcal.min()
    assert meals.local_start["sideways"] == pd.Timestamp("2026-06-02 01:30")


@pytest.mark.soak
def test_late_sidecar_gives_same_log(run, study_directory, log_directory, tmp_path):
    write_narrative_clip(study_directory / "P", np.rot90(MEAL, 2), [1000, 0, 0])
    run(study_directory, tmp_path / "expected", timezone="UTC")
    sidecar_directory = study_directory / "P/2026/06/01/meta"
    withheld_directory = sidecar_directory.rename(tmp_path / "meta")
    run(study_directory, log_directory, timezone="UTC")
    withheld_directory.rename(sidecar_directory)
    run(study_directory, log_directory, timezone="UTC")
    assert_same_log(log_directory, tmp_path / "expected")


def test_excluded_frames_reach_no_model_and_later_exclusion_purges_them(
    run, asked, study_directory, log_directory, tmp_path
):
    write_hour(study_directory / "P", seed=0)
    run(study_directory, log_directory)
    excluded_ids = set(read_log(log_directory)["frames"].frame_id[10:14])
    (study_directory / "exclusions.csv").write_text("id,start,end\nP,2026-06-01 08:19,2026-06-01 08:23:30\n")
    asked.clear()
    run(study_directory, tmp_path / "expected")
    assert (asked["screen"], asked["plate"]) == (23, 0)

    run(study_directory, log_directory)
    assert_same_log(log_directory, tmp_path / "expected")
    tables = read_log(log_directory)
    assert tables["meals"].empty
    assert list(tables["skipped"].reason) == ["excluded"] * 4
    state_text = read_state_text(log_directory)
    assert tables["frames"].frame_id[0] in state_text
    assert [frame_id for frame_id in excluded_ids if frame_id in state_text] == []


@pytest.mark.usefixtures("reused_card")
def test_shared_frames_count_for_neither_participant_until_periods_assign_them(
    run, study_directory, log_directory, tmp_path
):
    assert summarize_valid_log(log_directory) == (["B"], {"shared_frame": 54})
    (study_directory / "periods.csv").write_text("id,wave,start,end\nB,2,2026-06-08,2026-06-14\n")
    run(study_directory, log_directory)
    assert summarize_valid_log(log_directory) == (["A", "B"], {"outside_period": 27})
    assert sorted(read_log(log_directory)["participants"].wave) == ["1", "2"]
    run(study_directory, tmp_path / "expected")
    assert_same_log(log_directory, tmp_path / "expected")


@pytest.mark.usefixtures("reused_card")
def test_retract_resolves_shared_frames_and_can_be_undone(run, server, study_directory, log_directory):
    with pytest.raises(PlatelogError, match="no file in 'B/ol'"):
        invoke_cli("retract", log_directory, "B/ol")
    invoke_cli("retract", log_directory, study_directory / "B/old", "--serving", server)
    run(study_directory, log_directory)
    assert summarize_valid_log(log_directory) == (["A", "B"], {"retracted": 27})
    undo_retraction(LogStore(Directory(log_directory)), "B/old/", str(study_directory))
    run(study_directory, log_directory)
    assert summarize_valid_log(log_directory) == (["B"], {"shared_frame": 54})


def test_dry_run_lists_study_without_loading_models_or_writing(study_directory, log_directory):
    write_hour(study_directory / "A", seed=0)
    shutil.copytree(study_directory / "A", study_directory / "B")
    write_narrative_clip(study_directory / "C", MEAL, [-1000, 0, 0])
    (study_directory / "C/IMG_1.jpg").write_text("not an image")
    (study_directory / "participants.csv").write_text("id,age\nD,30\n")
    result = run_cli("run", study_directory, log_directory, "--dry-run", PYTHONPROFILEIMPORTTIME=1)
    assert result.returncode == 0, result.stderr
    output = " ".join(result.stdout.split())
    assert "A Autographer 1 (2026-06-01 to 2026-06-01) 27" in output
    for problem in ("27 frames seem to lie under A", "records UTC", "1 not_a_picture", "match no directory: 'D'"):
        assert problem in output
    assert not log_directory.exists()
    assert "tensorflow" not in result.stderr


def test_real_autographer_card_is_read(data, run, study_directory, log_directory):
    shutil.copytree(data / "autographer-card", study_directory / "P1")
    run(study_directory, log_directory)
    tables = read_log(log_directory)
    assert list(tables["frames"].camera_time[:2]) == ["2018-01-02T12:09:59+00:00", "2018-01-02T12:10:15+00:00"]
    assert len(tables["frames"]) == 5
    assert Counter(tables["skipped"].reason) == {"preview": 10, "sidecar": 1}
    assert tables["rejects"].empty


def test_real_camera_formats_are_read_and_no_gps_position_is_stored(data, run, study_directory, log_directory):
    source_directory = data / "camera-formats"
    shutil.copytree(source_directory, study_directory / "P1")
    run(study_directory, log_directory, use_file_dates=True)
    tables = read_log(log_directory)
    assert len(tables["frames"]) == len(list(source_directory.iterdir()))

    gps_tags = Image.open(source_directory / "DSCN0010.jpg").getexif().get_ifd(ExifTags.IFD.GPSInfo)
    degrees, minutes, seconds = gps_tags[ExifTags.GPS.GPSLatitude]
    latitude_prefix = f"{float(degrees + minutes / 60 + seconds / 3600):.6f}"[:-2]
    stored_text = read_state_text(log_directory) + "".join(table.to_csv() for table in tables.values())
    assert "DSCN0010" in stored_text
    assert latitude_prefix not in stored_text
    assert "GPS" not in stored_text
