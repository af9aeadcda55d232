"""Access to a directory on a local disk or in object storage. All files of a study and of a log go through it."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from platelog.errors import PlatelogError
from platelog.schemas.records import FileInfo

# gcsfs reads this at import. Its experimental client queries an additional service for the type of each bucket.
os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")

TEMPORARY_FILES_PATH = "_state/drafts"

_OBJECT_ENDPOINT = "b/{}/o/{}"
_READ_AHEAD_BYTES = 1 << 16
_MAX_CONCURRENT_REQUESTS = 4  # Per worker. More gain little, and overflow the emulator's connection backlog.
_SYSTEM_FILE_NAMES = {
    "__macosx",
    "@eadir",
    "$recycle.bin",
    "system volume information",
    "lost+found",
    "thumbs.db",
    "desktop.ini",
}

Item = TypeVar("Item")
Result = TypeVar("Result")


class StorageError(PlatelogError):
    """A disk is not writable, or a bucket still fails after its client's retries. No single file is the cause."""


class Directory:
    """A local directory or a prefix in a bucket. Every `path` parameter is relative to it, with forward slashes."""

    def __init__(self, location: str | Path) -> None:
        self.name = str(location)
        self.fs: fsspec.AbstractFileSystem = LocalFileSystem()
        root = Path(location).resolve().as_posix()  # fsspec would parse a colon in a local path as a protocol.
        if "://" in self.name:
            self.fs, root = open_url(self.name)
        self.root: str = root.rstrip("/")
        self.is_local = isinstance(self.fs, LocalFileSystem)

    def __reduce__(self) -> tuple:
        """Pickle only the location, so that a worker uses its own credentials and never receives the submitter's."""
        return Directory, (self.location,)

    @property
    def location(self) -> str:
        """The absolute path or the URL."""
        return self.root if self.is_local else self.name

    def get_full_path(self, path: str) -> str:
        """Return `path` in the form that `self.fs` takes."""
        return f"{self.root}/{path}".rstrip("/")

    def contains_directory(self, other: "Directory") -> bool:
        """Return whether `other` is this directory or one of its descendants."""
        return self.fs == other.fs and f"{other.root}/".startswith(f"{self.root}/")

    def map_concurrently(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield `function(item)` in the order of `items`. For a bucket, threads overlap the network latency."""
        if self.is_local:
            yield from map(function, items)
            return
        with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS, "bucket") as executor:
            yield from executor.map(function, items)

    def exists(self, path: str = "") -> bool:
        with self._translate_errors(path):
            return self.fs.exists(self.get_full_path(path))

    def get_file_info(self, path: str) -> FileInfo | None:
        """Return the size and modification time of `path`, or None if it is absent or is a directory."""
        full_path = self.get_full_path(path)
        with self._translate_errors(path), suppress(FileNotFoundError, NotADirectoryError):
            details = _read_local_details(Path(full_path)) if self.is_local else self.fs.info(full_path)
            return None if details["type"] == "directory" else _build_file_info(path, details)
        return None

    def open_file(self, path: str) -> IO[bytes]:
        """Return `path` opened for binary reading."""
        with self._translate_errors(path):
            # By default gcsfs prefetches megabytes, in tasks that outlive the file object.
            return self.fs.open(self.get_full_path(path), "rb", block_size=_READ_AHEAD_BYTES, cache_type="readahead")

    def read_bytes(self, path: str) -> bytes:
        with self._translate_errors(path):
            return self.fs.cat_file(self.get_full_path(path))

    def write_bytes(self, path: str, data: bytes) -> None:
        """Replace `path` with `data` atomically: a reader sees the old content or the new, never a partial file."""
        if not self.is_local:  # An object becomes visible only when its upload is complete.
            with self._translate_errors(path):
                self.fs.pipe_file(self.get_full_path(path), data)
            return
        temporary_path = Path(self.get_full_path(f"{TEMPORARY_FILES_PATH}/{uuid.uuid4().hex}"))
        target_path = Path(self.get_full_path(path))
        try:
            temporary_path.parent.mkdir(parents=True, exist_ok=True)
            with temporary_path.open("wb") as output:
                output.write(data)
                output.flush()
                os.fsync(output.fileno())
            target_path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.replace(target_path)
        except OSError as error:
            raise StorageError(f"Cannot write {target_path}: {error.strerror}.") from error
        finally:
            with suppress(OSError):
                temporary_path.unlink()

    def remove_file(self, path: str) -> None:
        """Delete the file `path`, if it exists."""
        with suppress(FileNotFoundError), self._translate_errors(path):
            self.fs.rm_file(self.get_full_path(path))

    def remove_directory(self, path: str) -> None:
        """Delete the directory `path` recursively, if it exists."""
        for file in list(self.walk_files(path)):
            self.remove_file(file.path)
        if self.is_local and self.exists(path):
            shutil.rmtree(self.get_full_path(path))

    def list_entries(self, path: str = "") -> tuple[list[str], list[FileInfo]]:
        """Return the sorted subdirectory paths and files directly in `path`. Both are empty if it does not exist."""
        subdirectories = []
        files = []
        for entry_path, details in sorted(self._list_details(path).items()):
            if details["type"] == "directory":
                subdirectories.append(entry_path)
            else:
                files.append(_build_file_info(entry_path, details))
        return subdirectories, files

    def list_with_prefix(self, path_prefix: str, suffix: str) -> list[str]:
        """Return the sorted paths in one directory that start with `path_prefix` and end with `suffix`.

        The metadata of the directory's other files is not read.
        """
        parent, _, name_prefix = path_prefix.rpartition("/")
        full_path = self.get_full_path(parent)
        names: Iterable[str] = ()
        with self._translate_errors(parent), suppress(FileNotFoundError):
            names = os.listdir(full_path) if self.is_local else self.fs.find(full_path, prefix=name_prefix)  # noqa: PTH208
        paths = (f"{parent}/{name.rpartition('/')[2]}" for name in names)
        return sorted(path for path in paths if path.startswith(path_prefix) and path.endswith(suffix))

    def list_files(self, path: str, suffix: str) -> list[str]:
        """Return the paths of all files under `path` that end in `suffix`, except system files."""
        return [
            file.path for file in self.walk_files(path) if file.path.endswith(suffix) and not is_system_path(file.path)
        ]

    def walk_files(self, path: str) -> Iterator[FileInfo]:
        """Yield every file under `path`. Unlike fsspec's `walk`, raise if a directory cannot be listed."""
        if self.is_local:
            subdirectories, files = self.list_entries(path)
            yield from files
            for subdirectory in subdirectories:
                yield from self.walk_files(subdirectory)
            return
        full_path = self.get_full_path(path)
        listing = {}
        with self._translate_errors(path), suppress(FileNotFoundError):
            listing = self.fs.find(full_path, detail=True)  # One listing covers all subdirectories.
        for object_name, details in sorted(listing.items()):
            is_directory_marker = object_name.endswith("/") or object_name == full_path
            if not is_directory_marker:
                yield _build_file_info(object_name.removeprefix(f"{self.root}/"), details)

    def _list_details(self, path: str) -> dict[str, Mapping[str, Any]]:
        """Return the fsspec details of each entry directly in `path`, by relative path."""
        full_path = self.get_full_path(path)
        listing: dict[str, Mapping[str, Any]] = {}
        with self._translate_errors(path), suppress(FileNotFoundError):
            if self.is_local:
                for entry in os.scandir(full_path):
                    with suppress(FileNotFoundError):  # The entry was renamed during the scan.
                        listing[entry.path] = _read_local_details(entry)
            else:
                listing = {details["name"]: details for details in self.fs.ls(full_path, detail=True)}
        details_by_path = {name.removeprefix(self.root).strip("/"): details for name, details in listing.items()}
        details_by_path.pop(path, None)  # A bucket can have a marker object for the directory itself.
        return details_by_path

    def _translate_errors(self, path: str) -> AbstractContextManager:
        return nullcontext() if self.is_local else translate_storage_errors(f"{self.name.rstrip('/')}/{path}")


def is_system_path(path: str) -> bool:
    """Return whether any component of `path` is hidden, or was created by an operating system."""
    return any(name.startswith(".") or name in _SYSTEM_FILE_NAMES for name in path.lower().split("/"))


def open_url(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the filesystem of `url` and the path within it.

    Listings are not cached, because other processes write to the bucket. An emulator is accessed anonymously.
    """
    is_emulated = url.startswith(("gs:", "gcs:")) and os.environ.get("STORAGE_EMULATOR_HOST")
    credential_options = {"token": "anon"} if is_emulated else {}
    try:
        return fsspec.url_to_fs(url, use_listings_cache=False, **credential_options)
    except (ValueError, ImportError) as error:
        raise PlatelogError(f"Cannot open {url}: {error}") from error


@contextmanager
def translate_storage_errors(url: str) -> Iterator[None]:
    """Raise every exception except FileNotFoundError as a StorageError that names `url`.

    A bucket's client raises the exceptions of three HTTP libraries, some of which subclass OSError.
    """
    try:
        yield
    except FileNotFoundError:
        raise
    except Exception as error:
        raise StorageError(f"Cannot reach {url}: {error}") from error


def is_cloud_storage(filesystem: fsspec.AbstractFileSystem) -> bool:
    return "gcs" in filesystem.protocol


def get_generation(filesystem: fsspec.AbstractFileSystem, path: str) -> int:
    """Return the generation of a Cloud Storage object, or 0 if it is absent. gcsfs's `info` would also send a LIST."""
    with suppress(FileNotFoundError):
        return int(filesystem.call("GET", _OBJECT_ENDPOINT, *path.split("/", 1), json_out=True)["generation"])
    return 0


def compare_and_swap(filesystem: fsspec.AbstractFileSystem, path: str, generation: int, data: bytes | None) -> bool:
    """Replace a Cloud Storage object with `data`, or delete it for None. Return False unless it had `generation`."""
    from gcsfs.retry import GenerationMismatchError

    try:
        if data is not None:
            filesystem.pipe_file(path, data, if_generation_match=generation)
        elif generation:
            with suppress(FileNotFoundError):  # gcsfs's `rm_file` takes no precondition.
                filesystem.call("DELETE", _OBJECT_ENDPOINT, *path.split("/", 1), ifGenerationMatch=str(generation))
    except (FileExistsError, GenerationMismatchError):  # gcsfs raises either for HTTP 412.
        return False
    return True


def _build_file_info(path: str, details: Mapping[str, Any]) -> FileInfo:
    return FileInfo(path, details["size"], str(details.get("mtime") or details.get("created")))


def _read_local_details(entry: os.DirEntry | Path) -> dict[str, Any]:
    """Return the details of `entry` in fsspec's format.

    Symbolic links are followed, because studies often link to camera cards. A link to one of its own ancestors counts
    as a file, since following it would recurse forever.
    """
    try:
        is_directory = entry.is_dir()
    except OSError:  # A link loop or a failed mount fails the listing of its own path, not that of its parent.
        return {"type": "directory"}
    if is_directory and not (entry.is_symlink() and _is_link_to_ancestor(Path(entry))):
        return {"type": "directory"}
    stat_result = entry.stat(follow_symlinks=entry.is_file())
    return {"type": "file", "size": stat_result.st_size, "mtime": stat_result.st_mtime}


def _is_link_to_ancestor(link: Path) -> bool:
    return link.resolve() in {parent.resolve() for parent in link.parents}
