"""On Apache Flink at parallelism 2, with the model server in another process."""

import subprocess
import sys
from datetime import timedelta

import pytest

from platelog.filesystem import Directory
from platelog.store.check import check_log
from platelog.store.log import LogStore
from tests.support import MORNING, assert_same_log, run_cli, write_frames
from tests.watching.support import (
    copy_files,
    has_caught_up,
    poll_log,
    read_rows,
    render_plate,
    run_watcher,
    write_breakfast,
)

TIMEOUT_SECONDS = 300


@pytest.fixture(scope="module")
def server():
    with subprocess.Popen(
        [sys.executable, "-m", "platelog", "serve", "--port", "0"], stdout=subprocess.PIPE
    ) as process:
        yield process.stdout.readline().split()[-1].decode()
        process.terminate()


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    """A study of 17 files. No later frame closes the meal of participant C."""
    source_directory = tmp_path_factory.mktemp("source")
    write_breakfast(source_directory / "A", start=MORNING + timedelta(days=7))
    write_breakfast(source_directory / "B", 2)
    write_frames(source_directory / "C", render_plate(4), MORNING, 4)
    (source_directory / "C/notes.txt").write_text("x")
    return source_directory


@pytest.fixture(scope="module")
def expected_log(source_directory, tmp_path_factory):
    """The directory of the study's log from the embedded server and the local runner."""
    log_directory = tmp_path_factory.mktemp("expected")
    result = run_cli("run", source_directory, log_directory)
    assert result.returncode == 0, result.stderr
    return log_directory


def test_batch_job_matches_local_run(flink, server, source_directory, expected_log, tmp_path):
    result = run_cli("run", source_directory, tmp_path, "--serving", server, *flink)
    assert result.returncode == 0, result.stderr
    assert_same_log(tmp_path, expected_log)


@pytest.mark.soak
def test_batch_lists_failed_participant_and_commits_others(flink, server, source_directory, tmp_path):
    state_path = tmp_path / "_state/participants/B/2026-06-01.json.gz"
    state_path.parent.mkdir(parents=True)
    state_path.write_bytes(b"not gzip")
    result = run_cli("run", source_directory, tmp_path, "--serving", server, *flink)
    assert result.returncode != 0
    assert state_path.name in result.stderr
    assert {meal["participant_id"] for meal in read_rows(tmp_path)} == {"A", "C"}
    assert not list(tmp_path.glob("_state/failures/*"))


@pytest.mark.soak
def test_unbounded_job_handles_late_frames_and_restart_without_checkpoint(
    flink, server, source_directory, expected_log, tmp_path
):
    study_directory = tmp_path / "study"
    log_directory = tmp_path / "log"
    paths_of_b = sorted(source_directory.glob("B/*"))
    copy_files([*source_directory.glob("A/*"), *paths_of_b[3:]], source_directory, study_directory)
    with poll_log(log_directory):
        with run_watcher(study_directory, log_directory, server, *flink, idle_timeout_seconds=1000) as watcher:
            copy_files(source_directory.glob("C/*"), source_directory, study_directory)
            watcher.wait_until(
                lambda: any(meal["flags"] == ["pending"] and meal["frames"] == 4 for meal in read_rows(log_directory)),
                TIMEOUT_SECONDS,
            )
        with run_watcher(study_directory, log_directory, server, *flink, idle_timeout_seconds=2) as watcher:
            watcher.wait_until(lambda: has_caught_up(log_directory, 14), TIMEOUT_SECONDS)
            copy_files(paths_of_b[2::-1], source_directory, study_directory)
            watcher.wait_until(lambda: has_caught_up(log_directory, 17), TIMEOUT_SECONDS)
    assert_same_log(log_directory, expected_log)
    assert check_log(LogStore(Directory(log_directory))) == []
