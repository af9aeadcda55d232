"""The calls that the benchmarks make into the package, on inputs small enough for a test."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from benchmarks import commands
from benchmarks.cameras import CameraReplay, MealMonitor
from benchmarks.growth import make_frame, time_update
from benchmarks.large_log import open_review_queue
from platelog.filesystem import Directory
from platelog.store.log import LogStore
from tests.logs import get_time, invoke_cli, make_participant, write_log
from tests.support import MORNING, write_frames

pytestmark = pytest.mark.slow


@pytest.fixture
def log_directory(tmp_path):
    """A log with one measured meal, from 13:00."""
    return write_log(tmp_path / "log", [make_participant("P", {0: {13: {"pizza": 300}}})])


def test_camera_replay_links_frames_in_capture_order(tmp_path):
    write_frames(tmp_path / "source/P", np.zeros((48, 64, 3), np.uint8), MORNING, 3)
    replay = CameraReplay(tmp_path / "source", tmp_path / "study")
    replay.send_frames_before(MORNING + timedelta(minutes=2))
    assert sorted(path.name[-11:-5] for path in (tmp_path / "study/P").iterdir()) == ["080000", "080100"]
    assert replay.find_next_capture_time("P", MORNING) == MORNING + timedelta(minutes=1)


def test_meal_monitor_records_when_a_true_meal_first_appears(log_directory):
    true_meals = pd.DataFrame(
        [("P", get_time(0, 8), get_time(0, 9)), ("P", get_time(0, 13), get_time(0, 14))],
        columns=["participant_id", "start", "end"],
    )
    monitor = MealMonitor(log_directory, true_meals)
    monitor.poll_log(5)
    monitor.poll_log(6)
    assert monitor.first_row_seconds == monitor.final_amounts_seconds == {1: 5}
    assert monitor.logged_starts == {1: get_time(0, 13)}


def test_review_queue_opens(log_directory):
    open_review_queue(log_directory)  # It exits if it gets another page.


def test_timed_update_commits_its_frames(tmp_path):
    rng = np.random.default_rng(0)
    time_update(LogStore(Directory(tmp_path)), [make_frame(0, index, rng) for index in range(3)])
    assert len(pd.read_parquet(tmp_path / "frames")) == 3


@pytest.mark.soak
@pytest.mark.parametrize("command", ["forget", "retract"])
def test_removal_benchmark_names_a_participant_of_its_study(data, server, tmp_path, monkeypatch, command):
    def invoke_in_process(name, *arguments):
        return invoke_cli(name, *arguments, *([] if name == "forget" else ["--serving", server]))

    monkeypatch.setattr(commands, "measure_platelog", invoke_in_process)
    commands.BENCHMARKS[command](commands.Inputs(data, tmp_path, 0, tmp_path / "output"))
    assert set(pd.read_parquet(tmp_path / "output/log/frames").participant_id) == {"P02", "P03", "P04", "P05"}
