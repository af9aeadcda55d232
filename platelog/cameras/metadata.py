"""Classifies the files of a camera card by path, and reads capture metadata from file names and sidecars."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import cache

from platelog.filesystem import is_system_path
from platelog.schemas.records import CaptureMetadata, FileInfo
from platelog.schemas.settings import TIME_CODES, Settings

AUTOGRAPHER = "Autographer"
NARRATIVE = "Narrative Clip"
SENSECAM = "SenseCam"
DEVICE_NAME_PATTERNS = {
    AUTOGRAPHER: re.compile(r"/(B\d{8}_[^/]+?_(\d{8}_\d{6}))[^/]*$", re.IGNORECASE),
    NARRATIVE: re.compile(r"/(\d{4}/\d\d/\d\d/\d{6})(?:\D[^/]*)?\.jpe?g$", re.IGNORECASE),
    SENSECAM: re.compile(r"/\d{8}\.jpg$", re.IGNORECASE),
    "GoPro": re.compile(r"/G(?:OPR|\d{3})\d{4}\.jpg$", re.IGNORECASE),
}

_IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".mpo", ".png", ".heic", ".heif", ".webp", ".tif", ".tiff", ".bmp"}
_PREVIEW_SUFFIXES = {".res", ".thm", ".lrv"}
_SIDECAR_SUFFIXES = {".txt", ".csv", ".json", ".xml", ".xmp", ".aae", ".snap"}
_AUTOGRAPHER_PREVIEW_DIRECTORIES = {"640_480", "256_192"}

_AUTOGRAPHER_SIDECAR = "image_table.txt"
_SENSECAM_SIDECAR = "sensor.csv"
_NARRATIVE_SIDECAR_PATH = re.compile(r"(?P<directory>.*)/meta/(?P<stem>[^/]*)\.json", re.IGNORECASE)
_MAX_SIDECAR_BYTES = 200_000_000

_MAX_SENSECAM_SETBACK = timedelta(hours=1)  # A larger step backwards in the time of day means that midnight passed.
_MAX_OPTICAL_AXIS_GRAVITY_RATIO = 4  # From this ratio on, the camera faces straight up or down and has no upright.

FileFinder = Callable[[str], FileInfo | None]
"""Returns the file at a path, ignoring letter case, or None."""


def get_skip_reason(path: str) -> str | None:
    """Return the `skipped.reason` of the file at `path`, or None if it should be a frame."""
    if is_system_path(path):
        return "litter"
    *directories, name = path.lower().split("/")
    suffix = name[name.rfind(".") :]
    if suffix in _PREVIEW_SUFFIXES or _AUTOGRAPHER_PREVIEW_DIRECTORIES.intersection(directories[-1:]):
        return "preview"
    if suffix in _IMAGE_SUFFIXES:
        return None
    return "sidecar" if suffix in _SIDECAR_SUFFIXES else "other"


def detect_device(path: str) -> str:
    """Return the camera model whose naming scheme `path` follows, or "other"."""
    return next((device for device, pattern in DEVICE_NAME_PATTERNS.items() if pattern.search(path)), "other")


def index_files(files: Iterable[FileInfo]) -> FileFinder:
    """Return a case-insensitive lookup of `files` by path."""
    files_by_path = {file.path.lower(): file for file in files}
    return lambda path: files_by_path.get(path.lower())


def is_card_wide_sidecar(path: str) -> bool:
    """Return whether `path` is a sidecar that can affect the metadata of any frame on its card."""
    return path.lower().rpartition("/")[2] in (_AUTOGRAPHER_SIDECAR, _SENSECAM_SIDECAR)


def get_sidecar_image_path(path: str) -> str | None:
    """Return the path of the image that the per-image sidecar `path` describes, or None for any other file."""
    match = _NARRATIVE_SIDECAR_PATH.fullmatch(path)
    return f"{match['directory']}/{match['stem']}.jpg" if match else None


class MetadataReader:
    """Reads the capture metadata of one participant's frames. Each card-wide sidecar is parsed once."""

    def __init__(self, find_file: FileFinder, read_bytes: Callable[[str], bytes], settings: Settings) -> None:
        self._find_file = find_file
        self._read_bytes = read_bytes
        self._settings = settings
        # These caches belong to the instance, so that a new reader sees changed sidecars.
        self._find_nearest_sidecar = cache(self._search_ancestors)
        self._load_autographer_offsets = cache(lambda path: _parse_autographer_offsets(self._read_sidecar(path)))
        self._load_sensecam_times = cache(lambda path: _parse_sensecam_times(self._read_sidecar(path)))

    def read_metadata(self, file: FileInfo) -> CaptureMetadata:
        """Return the metadata of `file` from the first source that has a valid time, or empty metadata.

        The sources are `time_pattern`, the device's file name or sidecar, and, if enabled, the modification time.
        """
        with suppress(ValueError):
            if metadata := self._read_pattern_metadata(file.path):
                return metadata
        with suppress(ValueError):
            if metadata := self._read_autographer_metadata(file.path) or self._read_narrative_metadata(file.path):
                return metadata
        if metadata := self._read_sensecam_metadata(file.path):
            return metadata
        if self._settings.use_file_dates:
            return CaptureMetadata(_parse_modification_time(file), "file_date")
        return CaptureMetadata()

    def _read_pattern_metadata(self, path: str) -> CaptureMetadata | None:
        if not self._settings.time_pattern:
            return None
        match = _compile_time_pattern(self._settings.time_pattern).search(path.partition("/")[2])
        return CaptureMetadata(_parse_matched_time(match), "file_name") if match else None

    def _read_autographer_metadata(self, path: str) -> CaptureMetadata | None:
        match = DEVICE_NAME_PATTERNS[AUTOGRAPHER].search(path)
        if not match:
            return None
        image_id, time_text = match.groups()
        sidecar_path = self._find_nearest_sidecar(path.rpartition("/")[0], _AUTOGRAPHER_SIDECAR)
        offset = self._load_autographer_offsets(sidecar_path).get(image_id.lower())
        return CaptureMetadata(datetime.fromisoformat(time_text).replace(tzinfo=offset), "file_name")

    def _read_narrative_metadata(self, path: str) -> CaptureMetadata | None:
        match = DEVICE_NAME_PATTERNS[NARRATIVE].search(path)
        if not match:
            return None
        camera_time = datetime.strptime(match[1], "%Y/%m/%d/%H%M%S").replace(tzinfo=UTC)
        directory, _, name = path.rpartition("/")
        sidecar_path = self._find_sidecar(f"{directory}/meta/{name.rpartition('.')[0]}.json")
        return CaptureMetadata(camera_time, "file_name", _parse_narrative_turns(self._read_sidecar(sidecar_path)))

    def _read_sensecam_metadata(self, path: str) -> CaptureMetadata | None:
        if not DEVICE_NAME_PATTERNS[SENSECAM].search(path):
            return None
        directory, _, name = path.rpartition("/")
        sidecar_path = self._find_nearest_sidecar(directory, _SENSECAM_SIDECAR)
        camera_time = self._load_sensecam_times(sidecar_path).get(name.lower())
        return CaptureMetadata(camera_time, "sidecar") if camera_time else None

    def _search_ancestors(self, directory: str, name: str) -> str | None:
        """Return the path of the sidecar `name` in `directory` or in the nearest ancestor that has one, or None."""
        if not directory:
            return None
        parent = directory.rpartition("/")[0]
        return self._find_sidecar(f"{directory}/{name}") or self._find_nearest_sidecar(parent, name)

    def _find_sidecar(self, path: str) -> str | None:
        """Return `path` in the file's actual letter case, or None if the file is absent or too large."""
        file = self._find_file(path)
        return file.path if file and file.size <= _MAX_SIDECAR_BYTES else None

    def _read_sidecar(self, path: str | None) -> bytes:
        return self._read_bytes(path) if path else b""


def _parse_autographer_offsets(image_table: bytes) -> dict[str, tzinfo | None]:
    """Return the camera clock's UTC offset by lower-case image id."""
    offsets = {}
    for time_text, image_id, *_ in _split_rows(image_table, min_cell_count=2):
        with suppress(ValueError):
            offsets[image_id.lower()] = datetime.fromisoformat(time_text).tzinfo
    return offsets


def _parse_sensecam_times(sensor_csv: bytes) -> dict[str, datetime]:
    """Return the capture times by lower-case file name. Only RTC records have a date, so midnight is inferred."""
    times = {}
    current_time = None
    for record_type, *cells in _split_rows(sensor_csv, min_cell_count=5):
        with suppress(ValueError, TypeError):
            if record_type == "RTC":
                current_time = datetime.strptime(" ".join(cells[:6]), "%Y %m %d %H %M %S")
            elif current_time:
                hour, minute, second = map(int, cells[:3])
                record_time = datetime.combine(current_time, time(hour, minute, second))
                if current_time - record_time > _MAX_SENSECAM_SETBACK:
                    record_time += timedelta(days=1)
                current_time = record_time
                if record_type == "CAM":
                    times[cells[3].lower()] = record_time
    return times


def _parse_narrative_turns(sidecar: bytes) -> int:
    """Return the anticlockwise quarter turns that make the frame upright, with gravity along the negative x axis."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        gravity_x, gravity_y, gravity_z = json.loads(sidecar)["acc_data"]["samples"][0]
        if _MAX_OPTICAL_AXIS_GRAVITY_RATIO * max(abs(gravity_x), abs(gravity_y)) > abs(gravity_z):
            if abs(gravity_x) > abs(gravity_y):
                return 0 if gravity_x < 0 else 2
            return 1 if gravity_y < 0 else 3
    return 0


def _split_rows(data: bytes, min_cell_count: int) -> list[list[str]]:
    """Return the stripped, comma-separated cells of each line that has at least `min_cell_count` of them."""
    rows = (line.split(",") for line in data.decode("utf-8-sig", "replace").splitlines())
    return [[cell.strip() for cell in row] for row in rows if len(row) >= min_cell_count]


@cache
def _compile_time_pattern(time_pattern: str) -> re.Pattern[str]:
    """Return a regular expression for `time_pattern`, with a named group for each % code."""

    def translate_token(token: re.Match[str]) -> str:
        if token[0] == "*":
            return ".*?"
        code = token[1]
        return f"(?P<{code}>{TIME_CODES[code]})" if code else re.escape(token[0])

    expression = re.sub(r"%(.)|.", translate_token, time_pattern)
    return re.compile(rf"(?<!\d){expression}", re.IGNORECASE)


def _parse_matched_time(match: re.Match[str]) -> datetime:
    """Return the time in a `match` of a compiled `time_pattern`, or raise ValueError."""
    text_by_code = match.groupdict()
    if "s" in text_by_code:
        return datetime.fromtimestamp(int(text_by_code["s"]), UTC)
    return datetime.strptime(" ".join(text_by_code.values()), " ".join(f"%{code}" for code in text_by_code))


def _parse_modification_time(file: FileInfo) -> datetime:
    """Return `file.modified` as a time. A bucket reports it in ISO 8601, and a local disk as a Unix timestamp."""
    if ":" in file.modified:
        return datetime.fromisoformat(file.modified)
    return datetime.fromtimestamp(float(file.modified), UTC)
