"""Common faults in real studies, through the pipeline with the real models: none leaks, loses or distorts a meal."""

import re
import shutil
from collections import Counter
from datetime import datetime, timedelta

import numpy as np
import pytest
from PIL import Image

from platelog.cli.runs import run_and_summarize
from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.incremental.checkpoints import load_state
from platelog.pipelines.run import IncompleteRunError
from platelog.store.check import check_log
from platelog.store.log import LogStore
from platelog.training.simulator import render_random_meal, render_random_room
from tests.logs import invoke_cli
from tests.support import MORNING, UNSEEN_SEED, assert_same_log, encode_jpeg, read_log, write_frames, write_hour

pytestmark = pytest.mark.slow

MEAL = render_random_meal(UNSEEN_SEED).image
ROOM = render_random_room(UNSEEN_SEED, (320, 240))
EXCLUSION = "id,start,end\nP,2026-06-01 10:00,2026-06-01 10:30\n"


@pytest.fixture
def study_directory(tmp_path):
    return tmp_path / "study"


@pytest.fixture
def log_directory(tmp_path):
    return tmp_path / "log"


def write_exif_frames(directory, pixels, start, count, first_index=0, **tags):
    """Write frames a minute apart, whose names have a counter and no time."""
    directory.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        crop_pixels = index % 3 * len(pixels) // 100  # Simulates camera motion.
        captured_at = start + timedelta(minutes=index)
        data = encode_jpeg(
            pixels[crop_pixels:, crop_pixels:], DateTimeOriginal=f"{captured_at:%Y:%m:%d %H:%M:%S}", **tags
        )
        (directory / f"IMG_{first_index + index:04}.JPG").write_bytes(data)


def read_valid_log(log_directory):
    assert check_log(LogStore(Directory(log_directory))) == []
    return read_log(log_directory)


def test_log_keeps_its_timezone_until_a_change_is_accepted(study_directory, log_directory, run, server, asked):
    write_exif_frames(
        study_directory / "P", MEAL, MORNING, 4, OffsetTimeOriginal="+00:00"
    )  # 10:00 in Berlin: excluded.
    write_exif_frames(study_directory / "P", ROOM, MORNING + timedelta(hours=2), 3, 4, OffsetTimeOriginal="+00:00")
    (study_directory / "exclusions.csv").write_text(EXCLUSION)
    run(study_directory, log_directory, timezone="Europe/Berlin")
    snapshot_directory = shutil.copytree(log_directory, log_directory.with_name("before"))
    asked.clear()
    run(study_directory, log_directory)
    with pytest.raises(PlatelogError, match=r"purge 3 stored frames.*measure 4 frames.*--accept-clock-change"):
        run(study_directory, log_directory, timezone="UTC")
    (study_directory / "periods.csv").write_text("id,clock_correction\nP,-2 h\n")
    with pytest.raises(IncompleteRunError, match=r"P: .*purge 3 stored frames"):
        run(study_directory, log_directory)
    assert not asked
    assert_same_log(log_directory, snapshot_directory)

    invoke_cli("run", study_directory, log_directory, "--accept-clock-change", "--serving", server)
    assert len(read_valid_log(log_directory)["frames"]) == 4


def test_log_without_pinned_timezone_uses_that_of_its_last_run(study_directory, log_directory, run):
    write_exif_frames(study_directory / "P", ROOM, MORNING + timedelta(hours=2), 3, OffsetTimeOriginal="+00:00")
    (study_directory / "exclusions.csv").write_text(EXCLUSION)
    run(study_directory, log_directory, timezone="Europe/Berlin")
    (log_directory / "_state/timezone.json").unlink()
    shutil.rmtree(log_directory / "_state/enrolment")
    with pytest.raises(PlatelogError, match="purge 3 stored frames"):
        run(study_directory, log_directory, timezone="UTC")
    assert run(study_directory, log_directory)["frames"] == 3


def test_exclusion_covers_copies_on_the_next_participants_card(study_directory, log_directory, run):
    write_frames(study_directory / "P", ROOM, MORNING + timedelta(minutes=110), 3)
    write_frames(study_directory / "P", MEAL, MORNING + timedelta(minutes=120), 4)
    shutil.copytree(study_directory / "P", study_directory / "Q")
    write_frames(study_directory / "Q", ROOM, MORNING + timedelta(days=7), 2)
    (study_directory / "exclusions.csv").write_text(EXCLUSION)
    run(study_directory, log_directory)
    tables = read_valid_log(log_directory)
    assert (len(tables["meals"]), len(tables["frames"]), list(tables["skipped"].reason)) == (0, 2, ["excluded"] * 8)
    assert len(load_state(Directory(log_directory), "Q").frames) == 5


def test_exclusion_that_matches_no_frame_is_reported(study_directory, log_directory, server, capsys):
    write_frames(study_directory / "P", ROOM, MORNING, 3)
    (study_directory / "exclusions.csv").write_text(f"{EXCLUSION}P,2026-06-01 08:00,2026-06-01 08:01\n")
    assert invoke_cli("run", study_directory, log_directory, "--dry-run").count("matches no frame") == 1
    run_and_summarize(str(study_directory), str(log_directory), {}, server, [])
    reported_starts = re.findall("P: the exclusion from (.*) to .* matches no frame", capsys.readouterr().err)
    assert reported_starts == ["2026-06-01 10:00"]


@pytest.mark.parametrize(
    ("path", "listed_id", "stopped_ids"),
    [("exclusions (1).csv", "P", "PQ"), ("P/exclusions.csv", "P", "P"), ("Q/exclusions.csv", "P", "PQ")],
)
def test_misplaced_sheet_stops_the_participants_it_could_apply_to(
    study_directory, log_directory, run, asked, path, listed_id, stopped_ids
):
    write_frames(study_directory / "P", ROOM, MORNING, 2)
    write_frames(study_directory / "Q", ROOM, MORNING + timedelta(days=1), 3)
    (study_directory / path).write_text(EXCLUSION.replace("\nP,", f"\n{listed_id},"))
    with pytest.raises(PlatelogError, match=re.escape(path)):
        run(study_directory, log_directory)
    assert asked["screen"] == (0 if "Q" in stopped_ids else 3)


def test_dangling_links_and_reused_file_names_delete_no_frames(study_directory, log_directory, run, tmp_path):
    card_directory = tmp_path / "card"
    write_exif_frames(card_directory, MEAL, MORNING, 5)
    (study_directory / "P").mkdir(parents=True)
    for path in card_directory.iterdir():
        (study_directory / "P" / path.name).symlink_to(path)
    run(study_directory, log_directory)
    snapshot_directory = shutil.copytree(log_directory, log_directory.with_name("before"))
    shutil.rmtree(card_directory)
    run(study_directory, log_directory)
    assert_same_log(log_directory, snapshot_directory)
    run(study_directory, log_directory, reprocess=True)
    assert_same_log(log_directory, snapshot_directory)

    write_exif_frames(card_directory, MEAL, MORNING + timedelta(days=2), 4)
    run(study_directory, log_directory)
    tables = read_valid_log(log_directory)
    assert list(tables["meals"].frames) == [5, 4]
    assert tables["meals"].kcal[0] == read_log(snapshot_directory)["meals"].kcal[0]


def test_removed_sidecar_changes_no_capture_time(study_directory, log_directory, run):
    write_frames(study_directory / "P", ROOM, MORNING, 1)
    (study_directory / "P/image_table.txt").write_text("2026-06-01T08:00:00+0000,B00000000_21TEST_20260601_080000,x\n")
    run(study_directory, log_directory, timezone="Europe/Berlin")
    (study_directory / "P/image_table.txt").unlink()
    run(study_directory, log_directory)
    assert list(read_log(log_directory)["frames"].camera_time) == ["2026-06-01T08:00:00+00:00"]


def test_renamed_directory_keeps_its_meals_without_inference(
    study_directory, log_directory, run, server, asked, capsys
):
    write_frames(study_directory / "P1", MEAL, MORNING, 4)
    run(study_directory, log_directory)
    (study_directory / "P1").rename(study_directory / "KE-001")
    asked.clear()
    run(study_directory, log_directory)
    assert f"platelog rename {log_directory} P1 KE-001" in capsys.readouterr().out
    assert (list(read_valid_log(log_directory)["meals"].participant_id), asked) == (["P1"], {})


def test_participant_failures_do_not_stop_other_participants(study_directory, log_directory, run):
    for day, participant_id in enumerate(["healthy", "latin", "loop", "sidecar"]):
        write_frames(study_directory / participant_id, ROOM, MORNING + timedelta(days=day), 2)
    (study_directory / "latin" / b"caf\xe9.jpg".decode(errors="surrogateescape")).touch()
    (study_directory / "loop/self").symlink_to("self")
    (study_directory / "sidecar/image_table.txt").symlink_to("missing")
    (study_directory / "clip/2026/06/01").mkdir(parents=True)
    (study_directory / "clip/2026/06/01/120000.jpg").write_bytes(encode_jpeg(ROOM))
    Image.new("1", (14_000, 14_000)).save(study_directory / "healthy/B00000000_21TEST_20260601_090000E.png")
    with pytest.raises(IncompleteRunError) as failure:
        run(study_directory, log_directory)
    causes = dict(line.strip().split(": ", 1) for line in str(failure.value).splitlines()[1:])
    expected = {"latin": "Unicode", "loop": "loop/self", "sidecar": "image_table.txt", "clip": "records UTC"}
    assert causes.keys() == expected.keys()
    for participant_id, phrase in expected.items():
        assert phrase in causes[participant_id]
    tables = read_valid_log(log_directory)
    assert (list(tables["frames"].participant_id), list(tables["rejects"].reason)) == (["healthy"] * 2, ["too_large"])
    assert failure.value.run["status"] == "failed"


def test_frames_after_clock_reset_are_rejected_until_the_suggested_correction_is_applied(
    study_directory, log_directory, run
):
    write_exif_frames(study_directory / "P", ROOM, MORNING, 6)
    write_exif_frames(study_directory / "P", MEAL, datetime(2016, 1, 1), 5, first_index=6)
    run(study_directory, log_directory)
    tables = read_valid_log(log_directory)
    assert (list(tables["days"].local_date), len(tables["meals"])) == ([MORNING.date()], 0)
    assert list(tables["rejects"].reason) == ["clock_jump"] * 5
    detail = tables["rejects"].detail[0]
    assert detail in " ".join(invoke_cli("run", study_directory, log_directory, "--dry-run").split())

    start, end, correction = re.search(r"period from (.*) to (.*) with clock_correction (.*? s)", detail).groups()
    periods = f"id,start,end,clock_correction\nP,2026-06-01,2026-06-01 08:05:01,\nP,{start},{end},{correction}\n"
    (study_directory / "periods.csv").write_text(periods)
    run(study_directory, log_directory)
    assert list(read_valid_log(log_directory)["meals"].local_start) == [MORNING + timedelta(minutes=5.5)]


def test_frames_after_clock_reset_reach_no_model_if_they_may_be_excluded(study_directory, log_directory, run, asked):
    write_exif_frames(study_directory / "P", ROOM, MORNING + timedelta(minutes=114), 6)
    write_exif_frames(study_directory / "P", MEAL, datetime(2016, 1, 1), 5, first_index=6)
    (study_directory / "exclusions.csv").write_text(EXCLUSION)
    run(study_directory, log_directory)
    assert (asked["screen"], list(read_valid_log(log_directory)["rejects"].reason)) == (6, ["clock_jump"] * 5)


def test_resized_copies_are_skipped(study_directory, log_directory, run):
    write_frames(study_directory / "P/full", MEAL, MORNING, 1)
    write_exif_frames(study_directory / "P/full", ROOM, MORNING + timedelta(minutes=1), 2)
    for directory, size in (("medium", (216, 162)), ("100px", (100, 75))):
        (study_directory / "P" / directory).mkdir()
        for path in (study_directory / "P/full").iterdir():
            Image.open(path).resize(size).save(study_directory / "P" / directory / path.name)
    run(study_directory, log_directory)
    tables = read_valid_log(log_directory)
    assert {path.split("/")[1] for path in tables["frames"].path} == {"full"}
    assert (len(tables["frames"]), Counter(tables["skipped"].reason)) == (3, {"preview": 6})


def test_site_directory_is_rejected_until_participant_depth_is_set(study_directory, log_directory, run):
    write_hour(study_directory / "UK/UK05/DATA", seed=0)
    write_frames(study_directory / "UK/UK06/DATA", np.flip(ROOM, 1), MORNING + timedelta(seconds=20), 5, 120)
    with pytest.raises(PlatelogError, match="participant_depth = 2"):
        invoke_cli("run", study_directory, log_directory, "--dry-run")
    with pytest.raises(IncompleteRunError, match=r"UK: .*participant_depth = 2"):
        run(study_directory, log_directory)
    (study_directory / "study.toml").write_text("participant_depth = 2\n")
    run(study_directory, log_directory)
    tables = read_valid_log(log_directory)
    assert Counter(tables["frames"].participant_id) == {"UK05": 27, "UK06": 5}
    assert list(tables["meals"].participant_id) == ["UK05"]
    (study_directory / "study.toml").unlink()
    with pytest.raises(PlatelogError, match="has participant_depth = 2"):
        run(study_directory, log_directory)


def test_run_rejects_study_inside_a_table_and_log_inside_another_log(study_directory, log_directory, run):
    write_frames(log_directory / "frames/P", ROOM, MORNING, 1)
    with pytest.raises(PlatelogError, match="would overwrite"):
        run(log_directory / "frames", log_directory)
    (log_directory / "_state/published").mkdir(parents=True)
    with pytest.raises(PlatelogError, match="outside the log"):
        run(log_directory / "frames", log_directory / "days/inner")


def test_dry_run_rejects_mistyped_option(study_directory, log_directory):
    write_frames(study_directory / "P", ROOM, MORNING, 1)
    with pytest.raises(PlatelogError, match="Did you mean --timezone"):
        invoke_cli("run", study_directory, log_directory, "--dry-run", "--timzone", "UTC")
