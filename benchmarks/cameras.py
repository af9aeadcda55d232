"""Replays many cameras to `platelog watch` in real time, and measures the latency of its rows.

    python -m benchmarks.cameras STUDY [--minutes 20] [--start 11:00]

STUDY is a directory with `study/` and `truth.csv` (participant_id, start, end). `platelog run` processes the frames
before `--start`, untimed. The others are hard-linked into the watched study at the capture times in their file names.
Exits with 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import time
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
import pyarrow.parquet as pq

from platelog.cameras.metadata import AUTOGRAPHER, DEVICE_NAME_PATTERNS
from platelog.schemas.records import Row
from platelog.store import journal

_EPISODE_GAP = timedelta(minutes=15)
"""The first frame that is this long after a meal ends its episode."""
_POLL_INTERVAL_SECONDS = 0.25
_WARM_UP_SECONDS = 180
_IDLE_SETTLE_SECONDS = 10
_IDLE_MEASUREMENT_SECONDS = 60

_ROW_TARGET_SECONDS = 10
_AMOUNTS_TARGET_SECONDS = 60
_ROW_MARGIN = timedelta(seconds=60)
_AMOUNTS_MARGIN = timedelta(seconds=90)
"""A result that is due within its margin of the end of the replay is not timed."""
_MAX_IDLE_CPU_FRACTION = 0.02
_MAX_MEMORY_GROWTH_RATIO = 1.05

_MEAL_COLUMNS = ["participant_id", "local_start", "ended_at", "status", "flags"]


class CameraReplay:
    """Hard-links the frames of `source_directory` into `study_directory` in capture order."""

    def __init__(self, source_directory: Path, study_directory: Path) -> None:
        self._source_directory = source_directory
        self.study_directory = study_directory
        frames = sorted((_parse_capture_time(path), path) for path in source_directory.rglob("*.JPG"))
        self._pending_frames = deque(frames)
        self.first_date = frames[0][0].date()
        self.capture_times_by_participant: dict[str, list[datetime]] = defaultdict(list)
        for captured_at, path in frames:
            participant_id = path.relative_to(source_directory).parts[0]
            self.capture_times_by_participant[participant_id].append(captured_at)

    def send_frames_before(self, cutoff: datetime) -> None:
        while self._pending_frames and self._pending_frames[0][0] < cutoff:
            _, source_path = self._pending_frames.popleft()
            link_path = self.study_directory / source_path.relative_to(self._source_directory)
            link_path.parent.mkdir(parents=True, exist_ok=True)
            os.link(source_path, link_path)

    def find_next_capture_time(self, participant_id: str, after: datetime) -> datetime:
        """Return the participant's first capture time later than `after`, or `datetime.max` if there is none."""
        capture_times = self.capture_times_by_participant[participant_id]
        index = bisect_right(capture_times, after)
        return capture_times[index] if index < len(capture_times) else datetime.max


class MealMonitor:
    """Polls a log's `meals` table, and records when each true meal appears in it.

    The dictionaries are keyed by the index in `true_meals`. Their seconds count from the start of the replay.
    """

    def __init__(self, log_directory: Path, true_meals: pd.DataFrame) -> None:
        self.log_directory = log_directory
        self.true_meals = true_meals
        self._mtime_ns_by_path: dict[Path, int] = {}
        self.first_row_seconds: dict[int, float] = {}
        self.final_amounts_seconds: dict[int, float] = {}
        """When the meal was first measured without becoming pending again."""
        self.logged_starts: dict[int, datetime] = {}
        self.logged_ends: dict[int, datetime] = {}

    def poll_log(self, elapsed_seconds: float) -> None:
        """Record the rows of every file that has changed since the last call."""
        for path in self.log_directory.glob("meals/*.parquet"):
            mtime_ns = path.stat().st_mtime_ns
            if self._mtime_ns_by_path.get(path) == mtime_ns:
                continue
            self._mtime_ns_by_path[path] = mtime_ns
            with path.open("rb") as file:
                rows = pq.ParquetFile(file).read(_MEAL_COLUMNS).to_pylist()
            for row in rows:
                self._record_row(row, elapsed_seconds)

    def _record_row(self, row: Row, elapsed_seconds: float) -> None:
        candidates = self.true_meals[self.true_meals.participant_id == row["participant_id"]]
        logged_start = row["local_start"]
        for index in candidates.index[(candidates.start <= logged_start) & (logged_start <= candidates.end)]:
            self.first_row_seconds.setdefault(index, elapsed_seconds)
            self.logged_starts[index] = min(logged_start, self.logged_starts.get(index, datetime.max))
            if row["status"] == "seen_only":
                continue
            self.logged_ends[index] = row["ended_at"].replace(tzinfo=None)
            if "pending" in row["flags"]:
                self.final_amounts_seconds.pop(index, None)
            elif row["status"] == "measured":
                self.final_amounts_seconds.setdefault(index, elapsed_seconds)


@dataclass(frozen=True)
class ResourceUsage:
    busy_cores: float
    idle_cpu_fraction: float
    memory_gigabytes: list[float]
    """The resident memory at each poll after `_WARM_UP_SECONDS`."""


def run_benchmark(source_directory: Path, minutes: float, start_time: str) -> bool:
    """Replay `minutes` from `start_time` (HH:MM) of the first day, and return whether every target is met."""
    true_meals = pd.read_csv(source_directory / "truth.csv", parse_dates=["start", "end"])
    with TemporaryDirectory(dir=source_directory) as temporary_directory:
        replay = CameraReplay(source_directory / "study", Path(temporary_directory, "study"))
        monitor = MealMonitor(Path(temporary_directory, "log"), true_meals)
        start = datetime.combine(replay.first_date, datetime.strptime(start_time, "%H:%M").time())
        end = start + timedelta(minutes=minutes)
        usage = _measure_watcher(replay, monitor, start, end)

    print(
        f"{len(replay.capture_times_by_participant)} cameras for {minutes:g} minutes; "
        f"the watcher used {usage.busy_cores:.2f} cores, and {usage.idle_cpu_fraction:.1%} of one idle"
    )
    # Not every frame of a meal shows food, so a meal's bounds are those of its row, or the true ones if it has no row.
    row_due_times = {}
    amounts_due_times = {}
    for index, meal in enumerate(true_meals.itertuples()):
        row_due_times[index] = monitor.logged_starts.get(index, meal.start)
        meal_end = monitor.logged_ends.get(index, meal.end)
        amounts_due_times[index] = replay.find_next_capture_time(meal.participant_id, meal_end + _EPISODE_GAP)
    row_latencies = _compute_latencies(monitor.first_row_seconds, row_due_times, start, end, _ROW_MARGIN)
    amounts_latencies = _compute_latencies(
        monitor.final_amounts_seconds, amounts_due_times, start, end, _AMOUNTS_MARGIN
    )
    outcomes = [
        usage.idle_cpu_fraction < _MAX_IDLE_CPU_FRACTION,
        _check_latencies("a row", row_latencies, _ROW_TARGET_SECONDS),
        _check_latencies("amounts", amounts_latencies, _AMOUNTS_TARGET_SECONDS),
        _check_memory_growth(usage.memory_gigabytes),
    ]
    return all(outcomes)


def _measure_watcher(replay: CameraReplay, monitor: MealMonitor, start: datetime, end: datetime) -> ResourceUsage:
    """Process the frames before `start` in a run, replay those up to `end` to a watcher, and return its usage."""
    platelog_command = [sys.executable, "-m", "platelog"]
    directories = [str(replay.study_directory), str(monitor.log_directory)]
    replay.send_frames_before(start)
    subprocess.run([*platelog_command, "run", *directories], check=True, stdout=subprocess.DEVNULL)

    memory_gigabytes = []
    with psutil.Popen([*platelog_command, "watch", *directories], stdout=subprocess.PIPE) as watcher:
        watcher.stdout.readline()  # The first status line shows that the watcher has started.
        started_at = time.monotonic()
        initial_cpu_seconds = _get_cpu_seconds(watcher)
        while (elapsed_seconds := time.monotonic() - started_at) < (end - start).total_seconds():
            replay.send_frames_before(start + timedelta(seconds=elapsed_seconds))
            monitor.poll_log(elapsed_seconds)
            if elapsed_seconds > _WARM_UP_SECONDS:
                memory_gigabytes.append(watcher.memory_info().rss / 1e9)
            time.sleep(_POLL_INTERVAL_SECONDS)
        busy_cores = (_get_cpu_seconds(watcher) - initial_cpu_seconds) / elapsed_seconds
        idle_cpu_fraction = _measure_idle_cpu_fraction(watcher, monitor.log_directory)
        watcher.terminate()
        print(watcher.stdout.read().decode(), file=sys.stderr)
    return ResourceUsage(busy_cores, idle_cpu_fraction, memory_gigabytes)


def _get_cpu_seconds(process: psutil.Process) -> float:
    cpu_times = process.cpu_times()
    return cpu_times.user + cpu_times.system


def _measure_idle_cpu_fraction(watcher: psutil.Process, log_directory: Path) -> float:
    """Return the fraction of one core that `watcher` uses once the log's journal is empty."""
    while any(log_directory.glob(f"{journal.ROOT}/*/*")):
        time.sleep(1)
    time.sleep(_IDLE_SETTLE_SECONDS)
    return watcher.cpu_percent(_IDLE_MEASUREMENT_SECONDS) / 100


def _compute_latencies(
    observed_seconds: Mapping[int, float],
    due_times: Mapping[int, datetime],
    start: datetime,
    end: datetime,
    margin: timedelta,
) -> list[float]:
    """Return the seconds from due to observed, for each meal that is due between `start` and `end - margin`.

    A meal that was never observed counts as observed at `end`.
    """
    duration_seconds = (end - start).total_seconds()
    return [
        observed_seconds.get(index, duration_seconds) - (due_at - start).total_seconds()
        for index, due_at in due_times.items()
        if start <= due_at < end - margin
    ]


def _check_latencies(label: str, latencies_seconds: Sequence[float], target_seconds: float) -> bool:
    """Print `latencies_seconds`, and return whether their 95th percentile is at most `target_seconds`."""
    median, percentile_95 = np.percentile(latencies_seconds, [50, 95])
    print(
        f"{label}: {len(latencies_seconds)} meals, median {median:.1f} s, "
        f"95th percentile {percentile_95:.1f} s (target {target_seconds})"
    )
    print("   ", np.sort(latencies_seconds).round(1))
    return bool(percentile_95 <= target_seconds)


def _check_memory_growth(memory_gigabytes: Sequence[float]) -> bool:
    """Print the mean of each third of the samples, and return whether the last is close to the first."""
    means = [third.mean() for third in np.array_split(np.array(memory_gigabytes), 3)]
    print("memory after warm-up, by thirds:", ", ".join(f"{mean:.2f} GB" for mean in means))
    return bool(means[-1] < _MAX_MEMORY_GROWTH_RATIO * means[0])


def _parse_capture_time(frame_path: Path) -> datetime:
    match = DEVICE_NAME_PATTERNS[AUTOGRAPHER].search(frame_path.as_posix())
    if not match:
        sys.exit(f"{frame_path} must have an Autographer file name, such as B00000000_21TEST_20260601_080000E.JPG")
    return datetime.fromisoformat(match[2])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--start", default="11:00")
    arguments = parser.parse_args()
    sys.exit(not run_benchmark(arguments.study, arguments.minutes, arguments.start))
