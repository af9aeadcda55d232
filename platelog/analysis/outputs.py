"""Keeps the outputs of commands out of logs and studies."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from platelog.errors import PlatelogError

if TYPE_CHECKING:
    from platelog.analysis.reader import LogReader

_MAX_SCANNED_ENTRIES = 100_000
_SAMPLED_FRAME_COUNT = 1000
_LOG_MARKERS = ("_state/versions.json", "_state/published", "days/bucket-*.parquet")
_STUDY_MARKERS = ("study.toml", "_models")
# A project's directory or a CSV export may hold these too, so they mark a study only above an input image.
_STUDY_SHEETS = ("participants.csv", "periods.csv", "exclusions.csv", "foods.csv")


class ProtectedPathError(PlatelogError):
    """An output path lies in a log or a study."""


class OutputGuard:
    """Rejects output paths in any log or study that it recognises, and in those that the command reads."""

    def __init__(
        self, reader: "LogReader | None" = None, study: str | None = None, images: Iterable[Path] = ()
    ) -> None:
        """`reader`, `study` and `images` are the command's inputs. The studies of the log's runs are protected too."""
        self._reader = reader
        self._description_by_inode: dict[tuple[int, int], str] = {}
        self._checked_paths: set[Path] = set()
        self._participant_ids: set[str] = set()
        studies = {study}
        if reader:
            self._participant_ids.update(reader.arrow("participants", ["participant_id"])[0].to_pylist())
            self._register_protected_directory("log", reader.directory.location)
            studies.update(reader.arrow("runs", ["study"])[0].to_pylist())
        image_directories = {image.parent for image in images}
        for directory in set(chain.from_iterable(map(list_ancestors, image_directories))):
            if _has_marker(directory, _STUDY_SHEETS):
                studies.add(str(directory))
            studies.update(_list_studies_of_logs(directory))
        for location in filter(None, studies):
            self._register_protected_directory("study", location)

    def resolve_output_path(self, path: Path) -> Path:
        """Return `path` as an absolute path without links. Raise ProtectedPathError if it is in a log or a study."""
        if not path.is_absolute() and path.parts and path.parts[0] == "gs:":
            raise PlatelogError(f"The output {path} is a URL; expected a local path.")
        for ancestor in list_ancestors(path):
            description = None if ancestor in self._checked_paths else self._describe_protected_directory(ancestor)
            if description:
                raise ProtectedPathError(
                    f"The output {path} lies in {description}; expected a path outside every log and study."
                )
            self._checked_paths.add(ancestor)
        return Path(os.path.realpath(path))

    def _register_protected_directory(self, kind: str, location: str) -> None:
        """Protect the directory at `location` and those that it links to, such as the cards of a study."""
        if not _is_directory(location):  # A URL, or moved, or not accessible.
            return
        root = Path(location).resolve()
        links = (Path(entry) for entry in scan_tree(root) if entry.is_symlink() and _is_directory(entry))
        linked_directories = [link for link in links if link.resolve() not in root.parents]
        for directory in (root, *linked_directories):
            self._description_by_inode.setdefault(_get_inode(directory), f"the {kind} {root}")

    def _describe_protected_directory(self, directory: Path) -> str | None:
        """Return which log or study `directory` is, or None if it is neither."""
        if not _is_directory(directory):
            return None
        if description := self._description_by_inode.get(_get_inode(directory)):
            return description
        if _has_marker(directory, _LOG_MARKERS):
            return f"the log {directory}"
        if _has_marker(directory, _STUDY_MARKERS) or self._has_logged_frames(directory):
            return f"the study {directory}"
        return None

    def _has_logged_frames(self, directory: Path) -> bool:
        """Return whether `directory` is the log's study, moved or copied since its last run."""
        if not self._reader:
            return False
        present_ids = [
            participant_id
            for participant_id in self._participant_ids
            if participant_id and _is_directory(directory / participant_id)
        ]
        if not present_ids:
            return False
        sql = f"select path from frames where participant_id in ? order by frame_id limit {_SAMPLED_FRAME_COUNT}"
        frame_paths = self._reader.query(sql, [present_ids])[0].to_pylist()
        return any(os.path.lexists(directory / path) for path in frame_paths)


def prepare_output_file(path: Path) -> Path:
    """Return `path`, with its directory created and any old file unlinked, since that may be a link to an input."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    return path


def list_ancestors(path: Path) -> list[Path]:
    """Return `path` and every directory that contains it, both as written and after its links are followed."""
    parts = path.absolute().parts
    # What precedes a `..` does not contain the path.
    split_index = max((index + 1 for index, part in enumerate(parts) if part == ".."), default=1)
    as_written = Path(os.path.realpath(Path(*parts[:split_index])), *parts[split_index:])
    targets = [Path(os.path.realpath(prefix)) for prefix in (as_written, *as_written.parents)]
    return list(dict.fromkeys(ancestor for target in targets for ancestor in (target, *target.parents)))


def scan_tree(root: Path) -> Iterator[os.DirEntry]:
    """Yield up to `_MAX_SCANNED_ENTRIES` entries under `root`, breadth first, without following links."""

    def iter_entries() -> Iterator[os.DirEntry]:
        directories = deque([str(root)])
        while directories:
            with suppress(OSError), os.scandir(directories.popleft()) as entries:
                for entry in entries:
                    yield entry
                    if entry.is_dir(follow_symlinks=False):
                        directories.append(entry.path)

    return islice(iter_entries(), _MAX_SCANNED_ENTRIES)


def _list_studies_of_logs(directory: Path) -> Iterator[str]:
    """Yield the study of each log directly in `directory`. Nothing else identifies a study that has no sheets."""
    from platelog.filesystem import Directory
    from platelog.store.log import LogStore

    with suppress(OSError):
        for marker in directory.glob("*/_state/versions.json"):
            with suppress(PlatelogError, OSError):  # An unrelated log may be damaged.
                if last_run := LogStore(Directory(marker.parents[1])).load_last_run():
                    yield last_run["study"]


def _has_marker(directory: Path, patterns: Iterable[str]) -> bool:
    with suppress(PermissionError):
        return any(any(directory.glob(pattern)) for pattern in patterns)
    return False


def _get_inode(path: Path) -> tuple[int, int]:
    """Return an identity that also holds across bind mounts and on a file system that ignores case."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _is_directory(path: str | os.PathLike[str]) -> bool:
    return os.path.isdir(path)  # noqa: PTH112  # Unlike `Path.is_dir`, it is false for a path without permission.
