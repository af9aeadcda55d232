"""`LOG/_state/withdrawn`: salted hashes of the ids of withdrawn frames, which are refused under any participant.

A file is written once and never changed, so `forget` needs no lease to add one.
"""

import base64
import hashlib
import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from platelog.filesystem import Directory, is_system_path
from platelog.schemas.records import FileInfo
from platelog.store.serialization import read_record, write_record

ROOT = "_state/withdrawn"
_HOLDERS_PATH = f"{ROOT}/holders"
_PENDING_PURGES_PATH = f"{ROOT}/pending"
_DIGEST_DTYPE = np.dtype("<u8")
_SALT_BYTES = 16


@dataclass(frozen=True)
class _DigestFile:
    salt: str
    digests: str
    """Sorted 8-byte digests, concatenated, in Base64."""


@dataclass(frozen=True, eq=False)
class Denylist:
    """A container of frame ids. It has one salt, unless the log's first two withdrawals were concurrent."""

    digests_by_salt: Mapping[str, np.ndarray]

    def __bool__(self) -> bool:
        return any(map(len, self.digests_by_salt.values()))

    def __contains__(self, frame_id: object) -> bool:
        for salt, digests in self.digests_by_salt.items():
            digest = np.frombuffer(_hash_frame_id(salt, str(frame_id)), _DIGEST_DTYPE)[0]
            index = digests.searchsorted(digest)
            if index < len(digests) and digests[index] == digest:
                return True
        return False


def load_denylist(log_directory: Directory) -> Denylist:
    """Return the withdrawn frames of the log; falsy if there is none. A repeated call costs one directory listing."""
    return _merge_files(log_directory.location, _list_files(log_directory))


def add_to_denylist(log_directory: Directory, name: str, frame_ids: Iterable[str]) -> None:
    """Store the digests of `frame_ids` in a new file `name`."""
    salt = min(load_denylist(log_directory).digests_by_salt, default=secrets.token_hex(_SALT_BYTES))
    digest_bytes = b"".join(_hash_frame_id(salt, frame_id) for frame_id in frame_ids)
    digests = np.unique(np.frombuffer(digest_bytes, _DIGEST_DTYPE))
    write_record(log_directory, f"{ROOT}/{name}.json", _DigestFile(salt, base64.b64encode(digests.tobytes()).decode()))


def list_denylist_names(log_directory: Directory) -> set[str]:
    """Return every `name` that `add_to_denylist` has stored."""
    return {file.path.removeprefix(f"{ROOT}/").removesuffix(".json") for file in _list_files(log_directory)}


def add_holders(log_directory: Directory, name: str, participant_ids: Iterable[str]) -> None:
    """Record that `participant_ids` held frames of the denylist file `name`, and request their purge."""
    for participant_id in participant_ids:
        log_directory.write_bytes(f"{_HOLDERS_PATH}/{participant_id}/{name}", b"")
        request_purge(log_directory, participant_id, name)


def list_withdrawals_by_holder(log_directory: Directory) -> dict[str, tuple[str, ...]]:
    """Return, by participant id, the names of the withdrawals of others whose frames that participant held."""
    return _list_markers(log_directory, _HOLDERS_PATH)


def request_purge(log_directory: Directory, participant_id: str, name: str) -> None:
    """Record that the frames of the denylist file `name` must be purged from `participant_id`."""
    log_directory.write_bytes(f"{_PENDING_PURGES_PATH}/{participant_id}/{name}", b"")


def list_pending_purges(log_directory: Directory) -> dict[str, tuple[str, ...]]:
    """Return, by participant id, the names of the withdrawals that their state and rows may not reflect yet."""
    return _list_markers(log_directory, _PENDING_PURGES_PATH)


def clear_pending_purges(log_directory: Directory, participant_id: str, names: Iterable[str]) -> None:
    for name in names:
        log_directory.remove_file(f"{_PENDING_PURGES_PATH}/{participant_id}/{name}")


def delete_markers(log_directory: Directory, participant_id: str) -> None:
    """Delete the holder and purge markers of a participant who leaves the log."""
    if not participant_id:
        return
    for root in (_HOLDERS_PATH, _PENDING_PURGES_PATH):
        log_directory.remove_directory(f"{root}/{participant_id}")


def _list_markers(log_directory: Directory, root: str) -> dict[str, tuple[str, ...]]:
    names_by_participant = defaultdict(list)
    for file in log_directory.walk_files(root):
        if not is_system_path(file.path):
            participant_id, _, name = file.path.removeprefix(f"{root}/").partition("/")
            names_by_participant[participant_id].append(name)
    return {participant_id: tuple(sorted(names)) for participant_id, names in names_by_participant.items()}


def _hash_frame_id(salt: str, frame_id: str) -> bytes:
    return hashlib.sha256(f"{salt}{frame_id}".encode()).digest()[: _DIGEST_DTYPE.itemsize]


def _list_files(log_directory: Directory) -> tuple[FileInfo, ...]:
    _, files = log_directory.list_entries(ROOT)
    return tuple(file for file in files if file.path.endswith(".json") and not is_system_path(file.path))


@lru_cache(maxsize=4)
def _merge_files(location: str, files: tuple[FileInfo, ...]) -> Denylist:
    parts = defaultdict(list)
    for record in filter(None, (_read_file(location, file) for file in files)):
        parts[record.salt].append(np.frombuffer(base64.b64decode(record.digests), _DIGEST_DTYPE))
    return Denylist({salt: np.sort(np.concatenate(arrays)) for salt, arrays in parts.items()})


@cache
def _read_file(location: str, file: FileInfo) -> _DigestFile | None:
    advice = "Restore it: without it, withdrawn frames would be accepted again."
    return read_record(Directory(location), file.path, _DigestFile, advice)
