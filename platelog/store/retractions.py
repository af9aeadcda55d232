"""`LOG/_state/retracted`: the study's files and directories that were filed under the wrong participant."""

import hashlib
from pathlib import Path

import pyarrow.compute as pc

from platelog.errors import PlatelogError
from platelog.filesystem import is_system_path
from platelog.schemas.tables import FILE_TABLES
from platelog.store.log import LogStore
from platelog.study.directory import get_owner_id

ROOT = "_state/retracted"
_RECORD_NAME_LENGTH = 16


def list_retracted_paths(store: LogStore) -> list[str]:
    """Return the sorted retracted paths, relative to the study."""
    _, files = store.directory.list_entries(ROOT)
    return sorted(store.directory.read_bytes(file.path).decode() for file in files if not is_system_path(file.path))


def retract_path(store: LogStore, path: str, study_location: str) -> int:
    """Record the file or directory `path` as retracted, and return how many of the log's files it covers."""
    path = _make_relative_to_study(path, study_location)
    file_count = _count_files(store, path)
    if not file_count:
        raise PlatelogError(f"The log has no file in {path!r}. Give a path as the log has it, such as P01/card2.")
    store.directory.write_bytes(_get_record_path(path), path.encode())
    return file_count


def undo_retraction(store: LogStore, path: str, study_location: str) -> None:
    """Delete the retraction of `path`. Raises PlatelogError if there is none."""
    path = _make_relative_to_study(path, study_location)
    retracted_paths = list_retracted_paths(store)
    if path not in retracted_paths:
        raise PlatelogError(f"{path!r} is not retracted. These are: {', '.join(retracted_paths) or 'none'}.")
    store.directory.remove_file(_get_record_path(path))


def list_retractions(store: LogStore, participant_id: str, participant_depth: int) -> list[str]:
    """Return the retracted paths that are the directory of `participant_id` or lie in it."""
    paths = list_retracted_paths(store)
    return [path for path in paths if get_owner_id(f"{path}/", participant_depth) == participant_id]


def forget_retractions(store: LogStore, participant_id: str, participant_depth: int) -> None:
    """Delete the retractions of `participant_id`, whose paths would identify them."""
    for path in list_retractions(store, participant_id, participant_depth):
        store.directory.remove_file(_get_record_path(path))


def move_retraction(store: LogStore, old_path: str, new_path: str) -> None:
    store.directory.write_bytes(_get_record_path(new_path), new_path.encode())
    store.directory.remove_file(_get_record_path(old_path))


def _count_files(store: LogStore, path: str) -> int:
    """Return the number of rows in the file tables whose path is `path` or lies under it."""
    file_count = 0
    for table in FILE_TABLES:
        for part in store.iter_table_parts(table, ["path"]):
            paths = part["path"]
            file_count += len(paths.filter(pc.or_(pc.equal(paths, path), pc.starts_with(paths, f"{path}/"))))
    return file_count


def _make_relative_to_study(path: str, study_location: str) -> str:
    """Return `path` relative to the study. It may be absolute or relative to the working directory, as from a shell."""
    absolute_path = Path(path).absolute()
    for parent in absolute_path.parents:
        if parent.resolve() == Path(study_location):
            return absolute_path.relative_to(parent).as_posix()
    return Path(path.removeprefix(f"{study_location}/")).as_posix()


def _get_record_path(retracted_path: str) -> str:
    return f"{ROOT}/{hashlib.sha256(retracted_path.encode()).hexdigest()[:_RECORD_NAME_LENGTH]}"
