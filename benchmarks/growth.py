"""Measures the time that a watcher needs to commit one more frame, as a participant's state grows.

    python -m benchmarks.growth

Exits with 1 if that time has doubled after three months.
"""

import sys
import time
from datetime import datetime, timedelta
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.filesystem import Directory
from platelog.incremental.updates import open_update
from platelog.schemas.enrolment import Participant
from platelog.schemas.records import CaptureMetadata, FileInfo, Frame, ImageStatistics
from platelog.schemas.settings import Settings
from platelog.store import journal
from platelog.store.commit import commit_changes, validate_changes
from platelog.store.journal import JournalEntry
from platelog.store.log import LogStore
from platelog.study.directory import Study

_PARTICIPANT_ID = "P"
_FIRST_CAPTURE_TIME = datetime(2026, 6, 1, 8)
_FRAME_INTERVAL = timedelta(seconds=20)
_FRAMES_PER_DAY = 2_000
_DAY_COUNTS = (1, 8, 29, 92)
"""Each ends on a Monday, so that the last week's file has the same size."""
_REPEAT_COUNT = 5
_MAX_SLOWDOWN_RATIO = 2


def make_frame(day_index: int, frame_index: int, rng: np.random.Generator) -> Frame:
    """Return a frame without food, with random image statistics."""
    captured_at = _FIRST_CAPTURE_TIME + timedelta(days=day_index) + frame_index * _FRAME_INTERVAL
    layout = tuple(rng.integers(-300, 300, 16).tolist())
    color_quantiles = tuple(rng.integers(30, 255, 15).tolist())
    statistics = ImageStatistics(layout, color_quantiles, 5)
    file = FileInfo(f"{_PARTICIPANT_ID}/{captured_at:%Y%m%d_%H%M%S}.jpg", 1, "0")
    return Frame(file, rng.bytes(16).hex(), captured_at, "exif", 0, statistics, CaptureMetadata())


def time_update(store: LogStore, frames: list[Frame]) -> float:
    """Return the seconds that an update with the new `frames` takes, from opening to commit, without inference."""
    journal.append_entry(store.directory, _PARTICIPANT_ID, JournalEntry.from_results(frames))
    started_at = time.perf_counter()
    update = open_update(Study(store.directory), store, _PARTICIPANT_ID, Participant(), Settings())
    assert update is not None
    change_set = update.build_change_set(store, load_shipped_catalogue(), update.detect_episodes())
    commit_changes(store, validate_changes([change_set]))
    return time.perf_counter() - started_at


def run_benchmark() -> bool:
    """Print the median time of an update after each of `_DAY_COUNTS`, and return whether the target is met."""
    rng = np.random.default_rng(0)
    median_seconds = []
    with TemporaryDirectory() as log_directory:
        store = LogStore(Directory(log_directory))
        stored_day_count = 0
        for day_count in _DAY_COUNTS:
            new_days = range(stored_day_count, day_count)
            time_update(store, [make_frame(day, index, rng) for day in new_days for index in range(_FRAMES_PER_DAY)])
            stored_day_count = day_count
            extra_frames = [make_frame(day_count - 1, _FRAMES_PER_DAY + index, rng) for index in range(_REPEAT_COUNT)]
            median_seconds.append(median(time_update(store, [frame]) for frame in extra_frames))
            print(f"One more frame after {day_count} days of {_FRAMES_PER_DAY:,}: {median_seconds[-1]:.2f} s")
    return median_seconds[-1] < _MAX_SLOWDOWN_RATIO * median_seconds[0]


if __name__ == "__main__":
    sys.exit(not run_benchmark())
