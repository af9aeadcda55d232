"""After each fault, the log equals that of a run without faults."""

import errno
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial, partialmethod
from itertools import count

import pytest
from grpc import StatusCode

from platelog.errors import PlatelogError
from platelog.filesystem import Directory, StorageError
from platelog.pipelines import batch
from platelog.pipelines.run import IncompleteRunError
from platelog.schemas.tables import FRAMES, PARTICIPANTS, REJECTS, SHARDED_TABLES
from platelog.serving import client
from platelog.serving.batching import Batcher
from platelog.serving.errors import StatusError
from platelog.store.check import check_log
from platelog.store.log import SHARD_COUNT, LogStore, Versions
from tests.support import MORNING, assert_same_log, make_rng, wait_until, write_frames
from tests.watching.proxy import run_proxy
from tests.watching.support import (
    copy_files,
    has_caught_up,
    poll_log,
    read_rows,
    render_plate,
    run_watcher,
    write_breakfast,
)

WRITE_METHODS = ("write_bytes", "remove_file")
READ_METHODS = ("read_bytes", "list_entries", "list_with_prefix", "exists", "get_file_info")


@pytest.mark.parametrize(
    ("method_names", "stride"),
    [
        pytest.param(WRITE_METHODS, 3, id="every third write", marks=pytest.mark.slow),
        pytest.param(READ_METHODS, 47, id="every 47th read", marks=pytest.mark.slow),
        pytest.param(WRITE_METHODS, 1, id="every write", marks=pytest.mark.soak),
        pytest.param(READ_METHODS, 1, id="every read", marks=pytest.mark.soak),
    ],
)
def test_run_recovers_from_failure_of_any_store_operation(
    method_names, stride, study_directory, log_directory, tmp_path, run, monkeypatch
):
    write_frames(study_directory / "A", render_plate(), MORNING, 2)
    run(study_directory, tmp_path / "initial")
    write_frames(study_directory / "A", render_plate(), MORNING + timedelta(minutes=2), 2)
    (study_directory / "A/empty.jpg").touch()
    run(study_directory, tmp_path / "expected")

    def call_or_fail(directory, original_method, *arguments):
        if next(call_indices) == failing_index:
            raise OSError(errno.EIO, "Input/output error")
        return original_method(directory, *arguments)

    for failing_index in count(0, stride):
        shutil.rmtree(log_directory, ignore_errors=True)
        shutil.copytree(tmp_path / "initial", log_directory)
        call_indices = count()
        with monkeypatch.context() as patch, suppress(OSError, RuntimeError, IncompleteRunError, StorageError):
            for method_name in method_names:
                patch.setattr(Directory, method_name, partialmethod(call_or_fail, getattr(Directory, method_name)))
            run(study_directory, log_directory)
        if next(call_indices) <= failing_index:  # The run ended before that call.
            break
        for lease_path in log_directory.glob("_state/leases/*"):  # The exit of this process would release them.
            lease_path.unlink()
        run(study_directory, log_directory)
        assert_same_log(log_directory, tmp_path / "expected")
    assert failing_index > 12


def list_journal_files(log_directory):
    return set(log_directory.glob("_state/inbox/*/*"))


def kill_after_first_write(arguments, log_directory, delay_seconds):
    """Start `platelog` with `arguments`, and send SIGKILL `delay_seconds` after its first journal entry.

    A delay from the start of the process would mostly interrupt its imports.
    """
    initial_files = list_journal_files(log_directory)
    with subprocess.Popen([sys.executable, "-m", "platelog", *arguments]) as process:
        try:
            wait_until(lambda: process.poll() is not None or list_journal_files(log_directory) - initial_files)
            time.sleep(delay_seconds)
        finally:
            process.kill()


@pytest.mark.parametrize(
    "kill_count", [pytest.param(2, marks=pytest.mark.slow), pytest.param(50, marks=pytest.mark.soak)]
)
@pytest.mark.parametrize("command", ["run", "watch"])
def test_command_recovers_from_sigkill_at_random_times(
    command, kill_count, study_directory, log_directory, tmp_path, run, server
):
    source_directory = tmp_path / "source"
    for day in range(kill_count):
        write_breakfast(source_directory / f"P{day % 5}", start=MORNING + timedelta(days=day))
    run(source_directory, tmp_path / "expected")
    rng = make_rng(command)
    paths = rng.permutation(sorted(source_directory.glob("*/*")))
    arguments = [command, study_directory, log_directory, "--serving", server]
    interruption_count = 0
    with poll_log(log_directory):
        for new_paths in paths.reshape(kill_count, -1):
            copy_files(new_paths, source_directory, study_directory)
            kill_after_first_write(arguments, log_directory, delay_seconds=rng.uniform(0, 1.5))
            interruption_count += bool(list_journal_files(log_directory))
        if command == "run":
            run(study_directory, log_directory)
        else:
            with run_watcher(study_directory, log_directory, server) as watcher:
                watcher.wait_until(lambda: has_caught_up(log_directory, len(paths)))
    assert interruption_count > 0
    assert_same_log(log_directory, tmp_path / "expected")
    assert check_log(LogStore(Directory(log_directory))) == []


@pytest.fixture
def short_retry_policy(monkeypatch):
    create_policy = partial(
        client.RetryPolicy,
        health_check_interval_seconds=0.3,
        health_check_timeout_seconds=2,
        initial_backoff_seconds=0.01,
        max_backoff_seconds=0.05,
        full_queue_attempts=3,
    )
    monkeypatch.setattr(client, "RetryPolicy", create_policy)


@pytest.mark.slow
@pytest.mark.usefixtures("short_retry_policy")
@pytest.mark.parametrize("fault", ["disconnected", "stalled", "queue full"])
def test_frames_are_retried_after_server_outage(
    fault, source_directory, expected_log, study_directory, log_directory, tmp_path, server, run, monkeypatch
):
    def raise_queue_full(*_):
        raise StatusError(StatusCode.UNAVAILABLE, "The batch queue is full")

    batch_log_directory = tmp_path / "batch"
    with run_proxy(server) as proxy, run_watcher(study_directory, log_directory, proxy.address) as watcher:
        watcher.wait_until(lambda: has_caught_up(log_directory, 0))
        with monkeypatch.context() as patch:
            if fault == "disconnected":
                proxy.drop_connections()
            elif fault == "stalled":
                proxy.stall_connections()
            else:
                patch.setattr(Batcher, "submit", raise_queue_full)
            copy_files(source_directory.glob("*/*"), source_directory, study_directory)
            watcher.wait_for_message("The model server")
            with pytest.raises(PlatelogError, match="The model server"):
                run(source_directory, batch_log_directory, serving=proxy.address)
            assert read_rows(log_directory, REJECTS) == read_rows(batch_log_directory, REJECTS) == []
        proxy.restore_connections()
        watcher.wait_until(lambda: has_caught_up(log_directory, 12))
    run(source_directory, batch_log_directory)
    assert_same_log(log_directory, expected_log)
    assert_same_log(batch_log_directory, expected_log)


@pytest.mark.slow
def test_log_recovers_from_full_disk_during_write(
    source_directory, expected_log, log_directory, server, run, monkeypatch
):
    write_indices = count()

    def truncate_and_fail(descriptor):
        if next(write_indices) > 8:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            raise OSError(errno.ENOSPC, "No space left on device")

    with poll_log(log_directory):
        with monkeypatch.context() as patch, pytest.raises(PlatelogError, match=r"Cannot write .*No space left"):
            patch.setattr(os, "fsync", truncate_and_fail)
            run(source_directory, log_directory)
        with run_watcher(source_directory, log_directory, server) as watcher:
            with monkeypatch.context() as patch:
                patch.setattr(os, "fsync", truncate_and_fail)
                watcher.wait_for_message("No space left")
            watcher.wait_until(lambda: has_caught_up(log_directory, 12))
    assert_same_log(log_directory, expected_log)
    assert not list(log_directory.glob("_state/drafts/*"))


def test_repeated_bundles_are_idempotent(source_directory, expected_log, log_directory, run):
    run(source_directory, log_directory, "--direct_runner_bundle_repeat=1", "--direct_num_workers=1")
    assert_same_log(log_directory, expected_log)


@pytest.mark.slow
def test_file_count_is_bounded_by_shard_count(study_directory, log_directory, run):
    participant_count = 150
    dark_thumbnail = render_plate()[::8, ::8] // 16
    for index in range(participant_count):
        write_frames(study_directory / f"P{index}", dark_thumbnail, MORNING + timedelta(seconds=index), 2, 600)
    run(study_directory, log_directory)
    assert len(read_rows(log_directory, FRAMES)) == 2 * participant_count
    assert len(read_rows(log_directory, PARTICIPANTS)) == participant_count
    for table in SHARDED_TABLES:
        assert len(list((log_directory / table.name).iterdir())) <= SHARD_COUNT


@pytest.mark.slow
def test_versions_stay_pinned_until_reprocess(
    source_directory, expected_log, log_directory, tmp_path, run, monkeypatch
):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    study_directory = shutil.copytree(source_directory, tmp_path / "study")
    run(study_directory, log_directory, portion_method="typical")
    LogStore(Directory(log_directory)).save_versions(Versions({"screen": 1, "food": 2}, "old"))
    with pytest.raises(PlatelogError, match="--reprocess"):
        run(study_directory, log_directory)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(batch, "run_batch", raise_interrupt)
        run(study_directory, log_directory, reprocess=True)
    assert len(read_rows(log_directory)) == 2
    run(study_directory, log_directory)
    assert_same_log(log_directory, expected_log)
