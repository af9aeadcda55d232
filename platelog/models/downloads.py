"""Downloads files from Hugging Face, whole or as byte ranges."""

import sys
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path

from filelock import FileLock
from huggingface_hub import constants, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff, http_stream_backoff
from tqdm import tqdm  # The hub's own progress bar is hidden when the output is not a terminal.

from platelog.models.directories import get_cache_directory

_BLOCK_BYTES = 16 << 20  # The size of one request, and so the most that a broken connection loses.


def download_file(repository: str, revision: str, filename: str, byte_ranges: Sequence[range] = ()) -> Path:
    """Return the path of a cached copy of `filename`.

    If `byte_ranges` is not empty, the copy may be a sparse file in which only those bytes are valid.
    """
    cached_path = try_to_load_from_cache(repository, filename, revision=revision)
    if isinstance(cached_path, str):
        return Path(cached_path)
    sparse_path = get_cache_directory() / "weights" / f"{revision}.part-of.{filename}"
    if byte_ranges and sparse_path.exists():
        return sparse_path
    print(f"Downloading {filename} of {repository}, once", file=sys.stderr)
    url = hf_hub_url(repository, filename, revision=revision)
    if byte_ranges and _has_range_support(url):
        return _download_ranges(url, byte_ranges, sparse_path)
    return Path(hf_hub_download(repository, filename, revision=revision, tqdm_class=tqdm))


def _has_range_support(url: str) -> bool:
    """Return whether the server honors a Range header. A mirror may answer every request with the whole file."""
    with http_stream_backoff("GET", url, **_make_request_options(range(1))) as response:
        hf_raise_for_status(response)
        return response.status_code == HTTPStatus.PARTIAL_CONTENT


def _download_ranges(url: str, byte_ranges: Sequence[range], target: Path) -> Path:
    """Write `byte_ranges` of `url` at their own offsets in `target`, and return `target`.

    The ranges are written in order, so an interrupted download resumes at the size of the temporary file.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_name("lock")):
        if target.exists():
            return target
        temporary_path = target.with_suffix(".draft")
        temporary_path.touch()
        resume_offset = temporary_path.stat().st_size
        blocks = [
            range(start, min(start + _BLOCK_BYTES, byte_range.stop))
            for byte_range in byte_ranges
            for start in range(max(byte_range.start, resume_offset), byte_range.stop, _BLOCK_BYTES)
        ]
        total_bytes = sum(map(len, blocks))
        with temporary_path.open("r+b") as file, tqdm(total=total_bytes, unit="B", unit_scale=True) as progress:
            for block in blocks:
                response = http_backoff("GET", url, **_make_request_options(block))
                hf_raise_for_status(response)
                file.seek(block.start)
                progress.update(file.write(response.content))
        return temporary_path.replace(target)


def _make_request_options(byte_range: range) -> dict:
    range_headers = {"Range": f"bytes={byte_range.start}-{byte_range.stop - 1}", "Accept-Encoding": "identity"}
    return {"headers": build_hf_headers() | range_headers, "timeout": constants.HF_HUB_DOWNLOAD_TIMEOUT}
