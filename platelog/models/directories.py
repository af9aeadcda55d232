"""The cache directory, and local copies of the weight directories that the user names in object storage."""

import hashlib
import os
import uuid
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from platelog.filesystem import open_url, translate_storage_errors


def get_cache_directory() -> Path:
    return Path(os.environ.get("PLATELOG_CACHE") or user_cache_path("platelog")).absolute()


def resolve_local_directory(location: str, subdirectory: str = "") -> Path:
    """Return a local path with the files of `location`/`subdirectory`. A URL is copied into the cache."""
    if "://" not in location:
        return Path(location, subdirectory)
    return _copy_to_cache(f"{location.rstrip('/')}/{subdirectory}", get_cache_directory())


@cache
def _copy_to_cache(url: str, cache_directory: Path) -> Path:
    """Return the local copy of `url`. Its name is a hash of the listing, so a changed source is copied again."""
    filesystem, root = open_url(url)
    with translate_storage_errors(url):
        files = {path: info for path, info in filesystem.find(root, detail=True).items() if not path.endswith("/")}
        listing = sorted((path, info["size"], str(info.get("mtime"))) for path, info in files.items())
        directory = cache_directory / "copied" / hashlib.sha256(repr(listing).encode()).hexdigest()[:16]
        for path in files:
            target = directory / path.removeprefix(root).lstrip("/")
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                temporary_path = directory / f".{uuid.uuid4().hex}"
                filesystem.get_file(path, str(temporary_path))
                temporary_path.replace(target)
    return directory
