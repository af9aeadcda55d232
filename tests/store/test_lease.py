"""The writer lease, and the fencing of writers that have lost it, on a disk and on Cloud Storage."""

import json
import pickle
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Barrier, Event

import fsspec
import pytest

from platelog.filesystem import Directory
from platelog.store import lease
from platelog.store.lease import Lease, LeaseHeldError, LeaseLostError, acquire_lease, has_writer
from platelog.store.log import LogStore
from tests.watching import emulators

HOLD_LEASE_SCRIPT = """
import sys
from platelog.filesystem import Directory
from platelog.store.lease import acquire_lease

with acquire_lease(Directory(sys.argv[1])):
    print(flush=True)
    input()
"""
PATH = "meals/data"


@pytest.fixture(autouse=True)
def short_renewal(monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.05)


@pytest.fixture
def log_directory(tmp_path):
    return Directory(tmp_path)


@pytest.fixture
def bucket(monkeypatch):
    with emulators.run_storage_emulator("cohort") as storage:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", storage.address)
        yield storage
    fsspec.get_filesystem_class("gs").clear_instance_cache()


@pytest.fixture(params=["disk", "bucket"])
def any_directory(request, tmp_path):
    if request.param == "disk":
        return Directory(tmp_path)
    request.getfixturevalue("bucket")
    return Directory("gs://cohort/log")


@pytest.fixture
def no_renewal(monkeypatch):
    """Writers send no heartbeat by themselves, as if stalled, and their leases expire at once."""
    monkeypatch.setattr(lease, "_renew_periodically", lambda *_: None)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0)


def write_foreign_lease(log_directory, renewed_at, host="elsewhere", pid=1):
    foreign = Lease(log_directory, "foreign")
    log_directory.write_bytes(foreign.path, json.dumps({"host": host, "pid": pid, "at": renewed_at}).encode())
    return foreign


@contextmanager
def call_periodically(function):
    stopped = Event()

    def repeat_calls():
        while not stopped.wait(0.01):
            function()

    with ThreadPoolExecutor(1) as threads:
        future = threads.submit(repeat_calls)
        try:
            yield
        finally:
            stopped.set()
        future.result()


class Stall:
    """Blocks one thread in `block_first_call` until `resume` is set."""

    def __init__(self):
        self.reached, self.resume = Event(), Event()

    def block_first_call(self):
        if not self.reached.is_set():
            self.reached.set()
            assert self.resume.wait(60)

    @contextmanager
    def run_in_background(self, function):
        """Yield the future of `function` once it has stalled."""
        with ThreadPoolExecutor(1) as threads:
            future = threads.submit(function)
            try:
                assert self.reached.wait(30)
                yield future
            finally:
                self.resume.set()


def test_live_writer_blocks_others_and_killed_writer_does_not(log_directory, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 1000)
    with subprocess.Popen(
        [sys.executable, "-c", HOLD_LEASE_SCRIPT, log_directory.root], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        assert has_writer(log_directory)
        with pytest.raises(LeaseHeldError, match=f"process {other.pid}"), acquire_lease(log_directory):
            pass
        other.kill()
        other.wait()
        assert not has_writer(log_directory)
        with acquire_lease(log_directory) as own:
            assert [file.path for file in log_directory.list_entries("_state/leases")[1]] == [own.path]
    assert not list(log_directory.walk_files(""))


def test_lease_of_another_host_expires(log_directory, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.3)
    foreign = write_foreign_lease(log_directory, time.time())
    with acquire_lease(log_directory), pytest.raises(LeaseLostError):
        foreign.write_heartbeat()


def test_corrupt_lease_expires_and_system_file_is_ignored(log_directory, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.1)
    for name in ("corrupt", ".DS_Store"):
        log_directory.write_bytes(f"_state/leases/{name}", b'{"host"')
    with acquire_lease(log_directory):
        assert not log_directory.exists("_state/leases/corrupt")
        assert log_directory.exists("_state/leases/.DS_Store")


def test_concurrent_contenders_never_overlap(log_directory):
    start = Barrier(4)
    holders, holder_counts = [], []

    def try_lease(index):
        start.wait()
        with suppress(LeaseHeldError), acquire_lease(log_directory):
            holders.append(index)
            Event().wait(0.1)
            holder_counts.append(len(holders))
            holders.remove(index)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(try_lease, range(12)))
    assert set(holder_counts) == {1}


def test_worker_keeps_the_lease_of_an_exited_submitter(log_directory):
    with subprocess.Popen([sys.executable, "-c", ""]) as submitter:
        pass
    worker_lease = write_foreign_lease(log_directory, 0, socket.gethostname(), submitter.pid)
    worker_lease.write_heartbeat()
    with call_periodically(worker_lease.write_heartbeat), pytest.raises(LeaseHeldError), acquire_lease(log_directory):
        pass
    worker_lease.require_held()


@pytest.mark.usefixtures("no_renewal")
def test_stalled_renewal_does_not_recreate_the_lease(any_directory, monkeypatch):
    stall = Stall()
    write = Directory.write_bytes
    with acquire_lease(any_directory) as first:
        monkeypatch.setattr(Directory, "write_bytes", lambda *arguments: stall.block_first_call() or write(*arguments))
        with stall.run_in_background(first.write_heartbeat) as renewal, acquire_lease(any_directory) as second:
            stall.resume.set()
            renewal.result()
            second.require_held()
            with pytest.raises(LeaseLostError):
                first.require_held()
    assert not list(any_directory.walk_files(""))


CHANGES = {
    "write": lambda directory: directory.write_bytes(PATH, b"stale"),
    "remove": lambda directory: directory.remove_file(PATH),
    "remove_directory": lambda directory: directory.remove_directory("meals"),
}


def assert_stalled_change_is_rejected(directory, stall, change):
    with stall.run_in_background(change) as stale_change, LogStore(directory).open_for_writing() as second:
        second.directory.write_bytes(PATH, b"new")
        stall.resume.set()
        with pytest.raises(LeaseLostError):
            stale_change.result()
    assert directory.read_bytes(PATH) == b"new"


@pytest.mark.usefixtures("no_renewal")
@pytest.mark.parametrize("change", CHANGES)
def test_change_that_stalls_before_its_rename_is_rejected(log_directory, monkeypatch, change):
    stall = Stall()
    replace = Path.replace

    def replace_after_stall(source, target):
        if "meals" in f"{source.relative_to(log_directory.root)} {Path(target).relative_to(log_directory.root)}":
            stall.block_first_call()
        return replace(source, target)

    with LogStore(log_directory).open_for_writing() as first:
        first.directory.write_bytes(PATH, b"old")
        monkeypatch.setattr(Path, "replace", replace_after_stall)
        assert_stalled_change_is_rejected(log_directory, stall, lambda: CHANGES[change](first.directory))
    assert [file.path for file in log_directory.walk_files("")] == [PATH]


@pytest.mark.usefixtures("no_renewal")
@pytest.mark.parametrize(("change", "exists"), [*((change, True) for change in CHANGES), ("write", False)])
def test_request_that_arrives_after_takeover_is_rejected(bucket, change, exists):
    stall = Stall()
    directory = Directory("gs://cohort/log")
    with LogStore(directory).open_for_writing() as first:
        if exists:
            first.directory.write_bytes(PATH, b"old")
        bucket.before_request = lambda method, path, body: method != "GET" and stall.block_first_call()
        assert_stalled_change_is_rejected(directory, stall, lambda: CHANGES[change](first.directory))


def test_write_is_repeated_after_a_failed_precondition(bucket):
    stall = Stall()
    directory = Directory("gs://cohort/log")
    with LogStore(directory).open_for_writing() as writer:
        bucket.before_request = lambda method, path, body: b"last" in body and stall.block_first_call()
        with stall.run_in_background(lambda: writer.directory.write_bytes(PATH, b"last")) as write:
            writer.directory.write_bytes(PATH, b"first")
        write.result()
    assert directory.read_bytes(PATH) == b"last"


def test_worker_writes_only_while_the_lease_is_held(any_directory):
    with LogStore(any_directory).open_for_writing() as writer:
        worker = pickle.loads(pickle.dumps(writer))
        worker.renew_lease()
        for path in (PATH, "meals/other", "items/data"):
            worker.directory.write_bytes(path, b"old")
        for _ in range(2):  # The second removal finds nothing.
            worker.directory.remove_file("meals/other")
            worker.directory.remove_directory("items")
    for change in CHANGES.values():
        with pytest.raises(LeaseLostError):
            change(worker.directory)
    assert {file.path: any_directory.read_bytes(file.path) for file in any_directory.walk_files("")} == {PATH: b"old"}


@pytest.mark.parametrize(("age_seconds", "expected"), [(0, True), (3600, False), (-3600, False)])
def test_has_writer_ignores_a_stale_lease_of_another_host(log_directory, age_seconds, expected):
    foreign = write_foreign_lease(log_directory, time.time() - age_seconds)
    assert has_writer(log_directory) is expected
    foreign.require_held()


def test_has_writer_detects_renewals_from_a_host_with_a_wrong_clock(log_directory, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.5)
    write_foreign_lease(log_directory, 0)
    with call_periodically(lambda: write_foreign_lease(log_directory, time.time() - 3600)):
        assert has_writer(log_directory)
