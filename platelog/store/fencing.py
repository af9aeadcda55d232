"""Rejects the writes of a writer that has lost its lease, even if it stalled between checking the lease and writing.

On a disk, every change is a rename through the lease's staging directory, which the next writer deletes.
On Cloud Storage, every change has a precondition on the generation that was read before the lease was checked. So a
late request can neither overwrite nor delete an object that the next writer has written.
"""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platelog.errors import PlatelogError
from platelog.filesystem import (
    TEMPORARY_FILES_PATH,
    Directory,
    StorageError,
    compare_and_swap,
    get_generation,
    is_cloud_storage,
    translate_storage_errors,
)
from platelog.store.lease import Lease


class FencedDirectory(Directory):
    """The directory of a log, whose writes and removals raise LeaseLostError once `lease` is lost."""

    def __init__(self, lease: Lease) -> None:
        vars(self).update(vars(lease.log_directory))
        self._lease = lease
        self._unfenced = lease.log_directory

    def __reduce__(self) -> tuple:
        return FencedDirectory, (self._lease,)

    def write_bytes(self, path: str, data: bytes) -> None:
        if not self.is_local:
            self._write_object(path, data)
            return
        temporary_path = f"{TEMPORARY_FILES_PATH}/{uuid.uuid4().hex}"
        target = Path(self.get_full_path(path))
        try:
            # A direct write to the staging directory would recreate it after a takeover.
            self._unfenced.write_bytes(temporary_path, data)
            temporary_path = self._move_to_staging(temporary_path)
            target.parent.mkdir(parents=True, exist_ok=True)
            Path(self.get_full_path(temporary_path)).replace(target)
        except (StorageError, OSError) as error:
            self._lease.require_held()
            cause = error.__cause__ or error
            raise StorageError(f"Cannot write {target}: {getattr(cause, 'strerror', cause)}.") from error
        finally:
            with suppress(OSError):
                Path(self.get_full_path(temporary_path)).unlink()

    def remove_file(self, path: str) -> None:
        if not self.is_local:
            self._write_object(path, None)
            return
        self._remove_staged(path, self._unfenced.remove_file)

    def remove_directory(self, path: str) -> None:
        if not self.is_local:
            super().remove_directory(path)
            return
        self._remove_staged(path, self._unfenced.remove_directory)

    def _move_to_staging(self, path: str) -> str:
        """Move `path` into the staging directory, and return its new path."""
        self._lease.require_held()
        staged_path = f"{_get_staging_directory(self._lease)}/{uuid.uuid4().hex}"
        Path(self.get_full_path(path)).replace(self.get_full_path(staged_path))
        return staged_path

    def _remove_staged(self, path: str, remove: Callable[[str], None]) -> None:
        try:
            remove(self._move_to_staging(path))
        except FileNotFoundError:  # Either `path` or the staging directory is absent.
            self._lease.require_held()
            if not self.exists(_get_staging_directory(self._lease)):
                raise

    def _write_object(self, path: str, data: bytes | None) -> None:
        """Write `data` to `path`, or delete it for None."""
        if not is_cloud_storage(self.fs):  # fsspec has no preconditions for other stores.
            self._lease.require_held()
            if data is None:
                self._unfenced.remove_file(path)
            else:
                self._unfenced.write_bytes(path, data)
            return
        url = f"{self.name.rstrip('/')}/{path}"
        while True:  # A precondition also fails if gcsfs repeats a request whose reply was lost.
            with translate_storage_errors(url):
                generation = get_generation(self.fs, self.get_full_path(path))
            self._lease.require_held()
            with translate_storage_errors(url):
                if compare_and_swap(self.fs, self.get_full_path(path), generation, data):
                    return


@contextmanager
def fence_writes(lease: Lease) -> Iterator[FencedDirectory]:
    """Delete the staging directories of earlier writers, and yield the log's directory as fenced by `lease`."""
    log_directory = lease.log_directory
    staging_directory = _get_staging_directory(lease)
    if not log_directory.is_local:
        yield FencedDirectory(lease)
        return
    for directory in log_directory.list_entries(TEMPORARY_FILES_PATH)[0]:
        if not Lease(log_directory, directory.rpartition("/")[2]).exists():
            log_directory.remove_directory(directory)
    try:
        Path(log_directory.get_full_path(staging_directory)).mkdir(parents=True)
        yield FencedDirectory(lease)
    finally:
        with suppress(PlatelogError, OSError):  # The next writer deletes it.
            log_directory.remove_directory(staging_directory)


def _get_staging_directory(lease: Lease) -> str:
    return f"{TEMPORARY_FILES_PATH}/{lease.lease_id}"
