"""The watcher on one machine, with the real models."""

import json
import os
import shutil
import signal
import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import pytest
from PIL import Image

from platelog.filesystem import Directory
from platelog.schemas.tables import DAYS, FRAMES, REJECTS
from platelog.store.check import check_log
from platelog.store.log import LogStore
from tests.support import MORNING, assert_same_log, make_rng, run_cli_expecting_error, wait_until, write_frames
from tests.watching.support import (
    copy_files,
    has_caught_up,
    poll_log,
    read_rows,
    render_plate,
    run_watcher,
    write_breakfast,
)


def test_meal_is_pending_until_later_frames_close_it(
    source_directory, expected_log, study_directory, log_directory, server, asked
):
    paths = sorted(source_directory.glob("*/*"))
    with run_watcher(study_directory, log_directory, server, idle_timeout_seconds=1000) as watcher:
        copy_files(paths[:4], source_directory, study_directory)
        (meal,) = watcher.wait_until(lambda: [meal for meal in read_rows(log_directory) if meal["frames"] == 4])
        assert (meal["flags"], meal["status"], meal["kcal"]) == (["pending"], "unmeasured", None)
        assert asked["plate"] == 0
        assert watcher.wait_until(lambda: read_rows(log_directory, DAYS))[0]["kcal"] is None
        copy_files(paths[4:], source_directory, study_directory)
        watcher.wait_until(lambda: has_caught_up(log_directory, 12))
    assert_same_log(log_directory, expected_log)
    assert check_log(LogStore(Directory(log_directory))) == []


def test_last_meal_is_measured_after_idle_timeout(study_directory, log_directory, server):
    write_frames(study_directory / "A", render_plate(), MORNING, 4)
    with run_watcher(study_directory, log_directory, server) as watcher:
        (meal,) = watcher.wait_until(lambda: [meal for meal in read_rows(log_directory) if meal["kcal"]])
    assert meal["frames"] == 4
    assert "pending" not in meal["flags"]


def test_partially_copied_file_is_read_once_complete(
    source_directory, expected_log, study_directory, log_directory, server
):
    first_path, *other_paths = sorted(source_directory.glob("*/*"))
    data = first_path.read_bytes()
    temporary_path = study_directory / "A/.draft.Xa81"
    temporary_path.parent.mkdir()
    with (
        (study_directory / "A" / first_path.name).open("wb", buffering=0) as partial_file,
        run_watcher(study_directory, log_directory, server) as watcher,
    ):
        partial_file.write(data[:2000])
        temporary_path.write_bytes(b"half")
        copy_files(other_paths, source_directory, study_directory)
        watcher.wait_until(lambda: has_caught_up(log_directory, 11))
        assert read_rows(log_directory, REJECTS) == []
        partial_file.write(data[2000:])
        temporary_path.unlink()
        watcher.wait_until(lambda: has_caught_up(log_directory, 12))
    assert_same_log(log_directory, expected_log)


@pytest.mark.slow
def test_late_shuffled_and_duplicate_frames_merge_two_meals(study_directory, log_directory, tmp_path, server, run):
    source_directory = tmp_path / "source"
    for seed, minutes in enumerate((0, 12, 24)):  # Different plates, since one that returns continues its meal.
        write_frames(source_directory / "A", render_plate(seed), MORNING + timedelta(minutes=minutes), 4)
    write_breakfast(source_directory / "A", start=MORNING + timedelta(days=7))
    (source_directory / "A/notes.txt").write_text("x")
    corrupt_path = source_directory / "A/B00000000_21TEST_20260601_090000E.JPG"
    corrupt_path.write_bytes(b"not an image")
    paths = sorted(source_directory.glob("A/*"))
    rng = make_rng("order")
    with poll_log(log_directory), run_watcher(study_directory, log_directory, server) as watcher:
        copy_files(paths[13:], source_directory, study_directory)  # The second week arrives first.
        watcher.wait_until(lambda: has_caught_up(log_directory, 7))
        copy_files(rng.permutation(paths[:4] + paths[8:12]), source_directory, study_directory)
        watcher.wait_until(lambda: has_caught_up(log_directory, 15))
        assert len(read_rows(log_directory)) == 3
        copy_files(rng.permutation(paths[4:8] + paths[:6]), source_directory, study_directory)
        # An old modification time shows that the corrupt file is not still being copied.
        staged_path = shutil.copy(corrupt_path, tmp_path / "staged")
        modified_at = datetime(2026, 1, 1).timestamp()
        os.utime(staged_path, (modified_at, modified_at))
        staged_path.rename(study_directory / "A" / corrupt_path.name)
        watcher.wait_until(lambda: has_caught_up(log_directory, 20))
    assert len(read_rows(log_directory)) == 2
    run(source_directory, tmp_path / "expected")
    assert_same_log(log_directory, tmp_path / "expected")


@pytest.mark.slow
def test_late_sheets_sidecars_and_shared_frames_are_applied(source_directory, log_directory, tmp_path, server, run):
    study_directory = shutil.copytree(source_directory, tmp_path / "study")
    sidecar_directory = study_directory / "C/2026/06/01/meta"
    sidecar_directory.mkdir(parents=True)
    for minute in range(4):
        pixels = np.roll(np.rot90(render_plate(), 2), minute, 0)
        Image.fromarray(pixels).save(sidecar_directory.parent / f"12{minute:02}00.jpg")
    with run_watcher(study_directory, log_directory, server, timezone="UTC") as watcher:
        watcher.wait_until(lambda: has_caught_up(log_directory, 16))
        (study_directory / "exclusions.csv").write_text("id,start,end\nB,yesterday,\n")
        watcher.wait_for_message("exclusions.csv")
        for minute in range(4):
            sidecar = {"acc_data": {"samples": [[1000, 0, 0]]}}
            (sidecar_directory / f"12{minute:02}00.json").write_text(json.dumps(sidecar))
        shutil.copy(max(study_directory.glob("A/*")), study_directory / "C")
        (study_directory / "exclusions.csv").write_text("id,start,end\nB,2026-06-01 08:00,2026-06-01 08:05\n")
        watcher.wait_until(lambda: len(read_rows(log_directory, FRAMES)) == 11 and has_caught_up(log_directory, 21))
    run(study_directory, tmp_path / "expected", timezone="UTC")
    assert_same_log(log_directory, tmp_path / "expected")


@pytest.mark.slow
def test_command_reports_status_holds_lease_and_drains_on_sigterm(
    source_directory, study_directory, log_directory, tmp_path, server, run
):
    copy_files(sorted(source_directory.glob("A/*"))[:4], source_directory, study_directory)
    arguments = [study_directory, log_directory, "--serving", server]
    command = [sys.executable, "-m", "platelog", "watch", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: read_rows(log_directory))
            assert "Another run is writing" in run_cli_expecting_error("run", *arguments)
        finally:
            process.send_signal(signal.SIGTERM)
        stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    assert "Traceback" not in stderr
    assert "frames 4  backlog 0 files, 0 participants  delay" in stdout
    run(study_directory, tmp_path / "expected")
    assert_same_log(log_directory, tmp_path / "expected")
    assert check_log(LogStore(Directory(log_directory))) == []
