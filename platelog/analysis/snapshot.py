"""A read-only file system for DuckDB on which each file keeps the contents that it had when it was pinned.

DuckDB opens a file several times, and fails if `watch` has replaced it in between.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from threading import get_ident
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from platelog.filesystem import Directory


class SnapshotFileSystem(AbstractFileSystem):
    """Serves the pinned files of `directory` at `log://` URLs."""

    protocol = "log"
    cachable = False

    def __init__(self, directory: Directory) -> None:
        super().__init__()
        self._directory = directory
        self._buffers: dict[str, pa.Buffer] = {}

    def pin_file(self, path: str) -> str:
        """Pin the current contents of `path` and return its URL on this file system.

        A local file is memory-mapped, which reads nothing and stays valid after the file is replaced or deleted.
        """
        if self._directory.is_local:
            with pa.memory_map(self._directory.get_full_path(path)) as file:
                self._buffers[path] = file.read_buffer()
        else:
            self._buffers[path] = pa.py_buffer(self._directory.read_bytes(path))
        return f"{self.protocol}://{path}"

    def get_buffer(self, url: str) -> pa.Buffer:
        """Return the contents of the pinned file at `url`."""
        return self._buffers[self._strip_protocol(url)]

    def has_one_schema(self, urls: Sequence[str]) -> bool:
        """Return whether every footer holds the Arrow schema of the first. Searching them is faster than parsing."""
        buffers = list(map(self.get_buffer, urls))
        try:
            schema = (pq.read_metadata(buffers[0]).metadata or {}).get(b"ARROW:schema")
        except (OSError, pa.ArrowException):  # DuckDB names the file in its own error.
            return False
        # A file ends with its footer, that footer's length in four bytes, and four more.
        footers = (buffer[-8 - int.from_bytes(buffer[-8:-4], "little") :].to_pybytes() for buffer in buffers)
        return schema is not None and all(schema in footer for footer in footers)

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        return {"name": path, "type": "file", "size": self.get_buffer(path).size}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def _open(self, path: str, *arguments: Any, **options: Any) -> "_FileHandle":
        return _FileHandle(self._buffers[path])


class _FileHandle:
    """A file object with one position per thread, because DuckDB's threads seek and read on one handle concurrently."""

    def __init__(self, buffer: pa.Buffer) -> None:
        self._contents = memoryview(buffer)
        self._position_by_thread: dict[int, int] = {}

    def seek(self, position: int) -> None:
        self._position_by_thread[get_ident()] = position

    def tell(self) -> int:
        return self._position_by_thread.get(get_ident(), 0)

    def read(self, size: int) -> bytes:
        start = self.tell()
        data = bytes(self._contents[start : start + size])
        self.seek(start + len(data))
        return data

    def close(self) -> None:
        """Do nothing: the file system owns the buffer."""
