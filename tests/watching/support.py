"""Small studies, a watcher in a thread, and readers of its log."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from functools import cache

import pyarrow.parquet as pq

from platelog.filesystem import Directory
from platelog.incremental.scan import load_committed_inputs
from platelog.pipelines.watching.watch import watch_study
from platelog.schemas.tables import FILE_TABLES, MEALS, SHARDED_TABLES
from platelog.store import journal
from platelog.store.log import LogStore
from platelog.study.directory import NO_PARTICIPANT, Study
from platelog.training.simulator import render_random_meal, render_random_room
from tests.support import MORNING, UNSEEN_SEED, wait_until, write_frames

POLL_INTERVAL_SECONDS = 0.05


@cache
def render_plate(seed=0):
    return render_random_meal(UNSEEN_SEED + seed).image


def write_breakfast(output_directory, seed=0, start=MORNING):
    """Write four frames of a meal, and two later frames without food that close it."""
    write_frames(output_directory, render_plate(seed), start, 4)
    room = render_random_room(UNSEEN_SEED + seed, (320, 240))
    write_frames(output_directory, room, start + timedelta(minutes=10), 2, 600)


def write_two_participants(study_directory):
    """Write a different breakfast for participants A and B, and return `study_directory`."""
    write_breakfast(study_directory / "A", seed=0)
    write_breakfast(study_directory / "B", seed=2)
    return study_directory


def copy_files(paths, source_directory, target_directory):
    """Copy `paths`, which are under `source_directory`, to the same relative paths under `target_directory`."""
    for path in paths:
        target_path = target_directory / path.relative_to(source_directory)
        target_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target_path)


def read_rows(log_directory, table=MEALS):
    log = LogStore(Directory(log_directory))
    return [row for path in log.list_table_files(table) for row in log.read_table_file(path, table).to_pylist()]


def has_caught_up(log_directory, expected_file_count):
    """Return whether the log has rows for exactly `expected_file_count` files, and its journal is empty."""
    log = LogStore(Directory(log_directory))
    file_count = sum(len(read_rows(log_directory, table)) for table in FILE_TABLES)
    return (
        file_count == expected_file_count
        and not journal.list_dirty_participants(log.directory)
        and NO_PARTICIPANT in load_committed_inputs(log)
    )


class WatcherHandle:
    """The output of a running watcher: `messages` has the lines that it printed, and `reported` its statuses."""

    def __init__(self):
        self.messages = []
        self.statuses = []
        self.future = None

    def wait_until(self, condition, timeout_seconds=120):
        """Return the first true result of `condition`. Raise the watcher's error if it fails before that."""
        return wait_until(lambda: self.future.result() if self.future.done() else condition(), timeout_seconds)

    def wait_for_message(self, *phrases):
        """Block until the watcher has printed a message that contains all `phrases`."""
        self.wait_until(lambda: any(all(phrase in message for phrase in phrases) for message in self.messages))


@contextmanager
def run_watcher(
    study_directory, log_directory, server, *beam_flags, idle_timeout_seconds=1.0, subscription=None, **settings
):
    """Run a watcher in a thread for the duration of the block, and yield its WatcherHandle once it has started."""
    study = Study(Directory(study_directory))
    stop = threading.Event()
    watcher = WatcherHandle()
    with ThreadPoolExecutor(1) as executor:
        watcher.future = executor.submit(
            watch_study,
            study,
            LogStore(Directory(log_directory)),
            study.load_settings(settings),
            stop,
            server,
            beam_flags,
            subscription,
            print_message=watcher.messages.append,
            report_status=watcher.statuses.append,
            idle_timeout_seconds=idle_timeout_seconds,
        )
        try:
            watcher.wait_until(lambda: watcher.messages)
            yield watcher
        finally:
            stop.set()
        watcher.future.result()


@contextmanager
def poll_log(log_directory):
    """Read the tables repeatedly during the block, and fail on a partial file or a duplicate key."""
    stop = threading.Event()

    def read_until_stopped():
        row_count = 0
        while not stop.wait(POLL_INTERVAL_SECONDS):
            for table in SHARDED_TABLES:
                keys = _read_keys(log_directory, table)
                assert len(keys) == len(set(keys)), f"{table.name} has duplicate keys"
                row_count += len(keys)
        return row_count

    with ThreadPoolExecutor(1) as executor:
        reader = executor.submit(read_until_stopped)
        try:
            yield
        finally:
            stop.set()
        assert reader.result() > 0, f"no row of {log_directory} was read"


def _read_keys(log_directory, table):
    keys = []
    for path in log_directory.glob(f"{table.name}/**/*.parquet"):
        with path.open("rb") as file:
            columns = pq.ParquetFile(file).read(table.key).to_pydict()
        keys += zip(*columns.values(), strict=True)
    return keys
