"""One writer at a time, on a disk or in a bucket: each holds a lease, and renews it while it lives.

A lease file is written once. Renewals go to a separate heartbeat file, so that a late one cannot recreate a removed
lease. A contender writes its own lease and then waits until no other is left, so at most one acquires it.
Acquisition compares no clocks: a lease has expired once the contender has seen it unrenewed for `EXPIRY_SECONDS`.
"""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from platelog.errors import PlatelogError
from platelog.filesystem import Directory, is_system_path
from platelog.schemas.records import rename_stored_keys
from platelog.store.serialization import write_record

RENEWAL_SECONDS = 2.0
"""Cloud Storage allows at most one write per second to an object."""
EXPIRY_SECONDS = 20.0

_LEASES_PATH = "_state/leases"
_HEARTBEATS_PATH = "_state/heartbeats"
_POLLS_PER_RENEWAL = 8
_PROBE_RENEWAL_COUNT = 3


class LeaseHeldError(PlatelogError):
    """Another writer holds the lease."""


class LeaseLostError(PlatelogError):
    """This writer's lease was released, or was taken over while the writer stalled."""


@rename_stored_keys(written_at="at")
@dataclass(frozen=True)
class _LeaseRecord:
    """The process that wrote a lease or a heartbeat, and the Unix time on its clock."""

    host: str
    pid: int
    written_at: float

    @classmethod
    def from_current_process(cls) -> "_LeaseRecord":
        return cls(socket.gethostname(), os.getpid(), time.time())

    def has_exited(self) -> bool:
        """Return whether the process has exited. False for one on another host, whose state is unknown."""
        try:
            return self.host == socket.gethostname() and psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


@dataclass(frozen=True)
class _LeaseState:
    owner: _LeaseRecord
    renewer: _LeaseRecord
    """The last process to renew the lease: its owner, or a cluster worker."""

    def is_orphaned(self) -> bool:
        return self.owner.has_exited() and self.renewer.has_exited()


@dataclass(frozen=True)
class Lease:
    log_directory: Directory
    lease_id: str

    @property
    def path(self) -> str:
        return f"{_LEASES_PATH}/{self.lease_id}"

    @property
    def heartbeat_path(self) -> str:
        return f"{_HEARTBEATS_PATH}/{self.lease_id}"

    def exists(self) -> bool:
        """Return whether the lease file exists. Once this is False, it stays False."""
        return self.log_directory.exists(self.path)

    def require_held(self) -> None:
        """Raise LeaseLostError if the lease has been released or taken over."""
        if not self.exists():
            name = self.log_directory.name
            raise LeaseLostError(f"This job no longer holds the lease on {name}, so it stops writing.")

    def write_heartbeat(self) -> None:
        """Write a heartbeat. Any number of processes may renew one lease."""
        self.require_held()
        write_record(self.log_directory, self.heartbeat_path, _LeaseRecord.from_current_process())


@contextmanager
def acquire_lease(log_directory: Directory) -> Iterator[Lease]:
    """Hold the lease on `log_directory`. Raise LeaseHeldError if another writer is renewing one."""
    lease = Lease(log_directory, uuid.uuid4().hex)
    released = threading.Event()
    renewer = threading.Thread(target=_renew_periodically, args=(lease, released), name="lease", daemon=True)
    write_record(log_directory, lease.path, _LeaseRecord.from_current_process())
    renewer.start()
    try:
        _wait_for_other_leases(lease)
        _delete_orphaned_heartbeats(log_directory)
        lease.require_held()
        yield lease
    finally:
        released.set()
        with suppress(PlatelogError, OSError):  # It will expire.
            log_directory.remove_file(lease.path)
        renewer.join()
        with suppress(PlatelogError, OSError):  # The next writer deletes it.
            log_directory.remove_file(lease.heartbeat_path)


def has_writer(log_directory: Directory) -> bool:
    """Return whether a lease on the log in `log_directory` is being renewed. This writes nothing.

    An old heartbeat may come from a host whose clock is off, so that lease is watched for a few renewal intervals.
    """
    states = {lease_id: state for lease_id, state in _read_states(log_directory).items() if not state.is_orphaned()}
    if any(abs(time.time() - state.renewer.written_at) < EXPIRY_SECONDS for state in states.values()):
        return True
    for _ in range(_PROBE_RENEWAL_COUNT if states else 0):
        time.sleep(RENEWAL_SECONDS)
        for lease_id, state in _read_states(log_directory).items():
            if state != states.get(lease_id) and not state.is_orphaned():
                return True
    return False


def _renew_periodically(lease: Lease, released: threading.Event) -> None:
    while not released.wait(RENEWAL_SECONDS):
        with suppress(PlatelogError, OSError):  # The failure may be transient, and the writer reports it too.
            lease.write_heartbeat()


def _wait_for_other_leases(lease: Lease) -> None:
    """Return when `lease` is the only one, after removing those that have expired."""
    initial_states = _read_states(lease.log_directory)
    deadline = time.monotonic() + EXPIRY_SECONDS
    while True:
        has_expired = time.monotonic() > deadline  # Before the read: a stall after it says nothing about the others.
        others = _read_states(lease.log_directory)
        others.pop(lease.lease_id, None)
        if not others:
            return
        for lease_id, state in others.items():
            if state != initial_states.get(lease_id):
                raise LeaseHeldError(
                    f"Another run is writing to {lease.log_directory.name}: "
                    f"process {state.owner.pid} on {state.owner.host}. Wait for it to end, or stop it."
                )
            if has_expired or state.is_orphaned():
                lease.log_directory.remove_file(Lease(lease.log_directory, lease_id).path)
        time.sleep(RENEWAL_SECONDS / _POLLS_PER_RENEWAL)


def _delete_orphaned_heartbeats(log_directory: Directory) -> None:
    for lease in _list_leases(log_directory, _HEARTBEATS_PATH):
        if not lease.exists():
            log_directory.remove_file(lease.heartbeat_path)


def _read_states(log_directory: Directory) -> dict[str, _LeaseState]:
    """Return the state of each lease by its id."""
    states = {}
    for lease in _list_leases(log_directory, _LEASES_PATH):
        if owner := _read_lease_record(log_directory, lease.path):
            renewer = _read_lease_record(log_directory, lease.heartbeat_path) or owner
            states[lease.lease_id] = _LeaseState(owner, renewer)
    return states


def _read_lease_record(log_directory: Directory, path: str) -> _LeaseRecord | None:
    """Return the record in `path`, or None if the file is absent.

    Invalid content gives a placeholder, because gcsfs can truncate a read that overlaps a write.
    """
    try:
        fields = json.loads(log_directory.read_bytes(path))
        return _LeaseRecord(fields["host"], fields["pid"], fields["at"])
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError):
        return _LeaseRecord("an unknown host", 0, 0)


def _list_leases(log_directory: Directory, directory: str) -> list[Lease]:
    names = (file.path.rpartition("/")[2] for file in log_directory.list_entries(directory)[1])
    return [Lease(log_directory, name) for name in names if not is_system_path(name)]
