"""Serializes the log's state records as JSON, with gzip for the large ones."""

import gzip
import zlib
from collections.abc import Callable
from functools import cache
from typing import TypeVar

from pydantic import TypeAdapter

from platelog.errors import PlatelogError
from platelog.filesystem import Directory, is_system_path

Record = TypeVar("Record")

_get_type_adapter: Callable[[type], TypeAdapter] = cache(TypeAdapter)


def write_record(log_directory: Directory, path: str, record: object) -> None:
    log_directory.write_bytes(path, _serialize_record(record))


def read_record(log_directory: Directory, path: str, record_type: type[Record], advice: str = "") -> Record | None:
    """Return the record in `path`, or None if the file is absent. `advice` ends the error for a corrupt file."""
    try:
        return _get_type_adapter(record_type).validate_json(log_directory.read_bytes(path))
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise PlatelogError(f"{log_directory.get_full_path(path)} is damaged. {advice}".rstrip()) from error


def compress_record(record: object) -> bytes:
    """Return `record` as gzipped JSON."""
    return gzip.compress(_serialize_record(record), compresslevel=1)


def read_compressed_record(log_directory: Directory, path: str, record_type: type[Record]) -> Record:
    """Return the record in the gzipped file `path`. Raises FileNotFoundError if it is absent."""
    try:
        return _get_type_adapter(record_type).validate_json(gzip.decompress(log_directory.read_bytes(path)))
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError) as error:
        message = f"{log_directory.get_full_path(path)} is damaged. Remove it, and its frames are measured again."
        raise PlatelogError(message) from error


def list_compressed_files(log_directory: Directory, directory_path: str) -> list[str]:
    """Return the sorted paths of the gzipped records directly in `directory_path`."""
    _, files = log_directory.list_entries(directory_path)
    return [file.path for file in files if is_compressed_record(file.path)]


def is_compressed_record(path: str) -> bool:
    return path.endswith(".json.gz") and not is_system_path(path)


def _serialize_record(record: object) -> bytes:
    return _get_type_adapter(type(record)).dump_json(record, by_alias=True)
