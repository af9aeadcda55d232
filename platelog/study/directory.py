"""Reads a study directory: the files under `STUDY/<participant>/`, the settings and the sheets."""

import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import Any

from platelog.cameras.decoding import BadImageError, check_size, decode_image
from platelog.cameras.metadata import get_skip_reason
from platelog.errors import ParticipantError, PlatelogError
from platelog.filesystem import Directory, is_system_path
from platelog.schemas.records import FileInfo
from platelog.schemas.settings import Settings, parse_settings
from platelog.study.misplaced import describe_misplaced_sheet, is_misplaced_sheet
from platelog.study.roster import SHEETS, Roster, participants, read_roster
from platelog.study.sheets import Sheet, read_sheet

NO_PARTICIPANT = ""
"""The participant id for files outside all participants' directories."""

_SETTINGS_FILE_NAME = "study.toml"
_FOODS_FILE_NAME = "foods.csv"
STARTUP_FILE_NAMES = (_SETTINGS_FILE_NAME, _FOODS_FILE_NAME)
MATCHES_FILE_NAME = "foods-matches.csv"
SITES_DIRECTORY = "_sites"

_RESERVED_DIRECTORY_NAMES = ("_foods", "_models", SITES_DIRECTORY)
_COPY_TIMEOUT_SECONDS = 30.0
"""A file that has not been modified for this long is treated as complete."""
_JPEG_END_MARKER = b"\xff\xd9"
_NO_HEADING = "$^"


def is_configuration_file(path: str) -> bool:
    """Return whether `path` is the settings file or a sheet, which belong to no participant."""
    return path.lower() in (*STARTUP_FILE_NAMES, MATCHES_FILE_NAME, *SHEETS)


def get_owner_id(path: str, depth: int = 1) -> str | None:
    """Return the participant whose directory, at `depth`, holds `path`.

    The result is NO_PARTICIPANT for a stray file, and None for configuration files and reserved or system directories.
    """
    directories = path.split("/")[:-1][:depth]
    if is_configuration_file(path) or not all(map(_is_data_directory, directories)):
        return None
    return directories[-1] if len(directories) == depth else NO_PARTICIPANT


def require_unicode_name(path: str) -> None:
    """Raise ParticipantError if `path` has bytes that the filesystem's encoding could not decode."""
    if path != path.encode(errors="replace").decode():
        raise ParticipantError(f"The name {path!a} in the study is not Unicode text. Rename it.")


class Study:
    def __init__(self, directory: Directory, is_growing: bool = False) -> None:
        """If `is_growing`, files are still arriving, and `list_complete_files` omits those that are being copied."""
        if not directory.exists():
            raise PlatelogError(f"The study {directory.name} does not exist.")
        if directory.get_file_info(""):
            raise PlatelogError(f"The study {directory.name} is a file; expected a directory.")
        self.directory = directory
        self.is_growing = is_growing

    def load_settings(self, overrides: Mapping[str, Any]) -> Settings:
        """Return the settings in `study.toml`, if it exists, with the `overrides` that are not None."""
        toml = self.read_configuration_files([_SETTINGS_FILE_NAME]).get(_SETTINGS_FILE_NAME, b"")
        return parse_settings(toml, overrides)

    @property
    def participant_depth(self) -> int:
        return self._file_settings.participant_depth or 1

    def get_owner_id(self, path: str) -> str | None:
        return get_owner_id(path, self.participant_depth)

    def load_roster(self, former_ids: Collection[str] = ()) -> tuple[Roster, list[str]]:
        """Return the roster and warnings. It includes `former_ids`, whose directories may no longer exist."""
        sheets = self.read_configuration_files(SHEETS)
        for file in self.list_stray_files():
            if is_misplaced_sheet(file.path):
                raise PlatelogError(describe_misplaced_sheet(file.path))
        return read_roster(
            sheets, self.list_participants(), former_ids, self._list_subdirectories, self._file_settings.date_order
        )

    def read_enrolment_sheet(self) -> Sheet | None:
        """Return participants.csv, which also lists those whose card has not arrived, or None without it."""
        data = self.read_configuration_files([participants.FILE_NAME]).get(participants.FILE_NAME)
        return None if data is None else participants.parse_file(data, None)

    def list_participants(self) -> list[str]:
        """Return the sorted ids of the participants that have a directory."""
        return sorted({path.rpartition("/")[2] for path in self._list_directories(self.participant_depth)})

    def list_site_directories(self) -> list[str]:
        """Return the paths of the directories that hold the participants' directories; "" is the study root."""
        return self._list_directories(self.participant_depth - 1)

    def list_stray_files(self) -> list[FileInfo]:
        """Return the files above the participants' directories, except the configuration files."""
        files = []
        for depth in range(self.participant_depth):
            for parent in self._list_directories(depth):
                files += self.directory.list_entries(parent)[1]
        return [file for file in files if not is_configuration_file(file.path)]

    def list_complete_files(self, participant_id: str) -> list[FileInfo]:
        """Return the result of `list_files` without the files that are being copied."""
        return [file for file in self.list_files(participant_id) if not self.is_being_copied(file)]

    def list_files(self, participant_id: str) -> list[FileInfo]:
        """Return all files of `participant_id`.

        Raises ParticipantError if a file cannot be listed or named, or is a misplaced sheet that may hold exclusions.
        Raises PlatelogError if that sheet may concern other participants.
        """
        require_unicode_name(participant_id)
        try:
            if participant_id == NO_PARTICIPANT:
                files = self.list_stray_files()
            else:
                directory = self._find_directory(participant_id)
                files = list(self.directory.walk_files(directory)) if directory else []
        except OSError as error:
            raise ParticipantError(f"{error.filename!a} cannot be listed: {error.strerror}.") from error
        for file in files:
            require_unicode_name(file.path)
            if get_skip_reason(file.path) in ("sidecar", "other") and is_misplaced_sheet(file.path):
                error_type = ParticipantError if self._is_sheet_limited_to(file, participant_id) else PlatelogError
                raise error_type(describe_misplaced_sheet(file.path))
        return files

    def find_file(self, path: str) -> FileInfo | None:
        """Return the sidecar or image at `path` in any of the letter cases that cameras use, or None.

        Each case is probed, because listing the directory becomes slower as it grows.
        """
        parent, _, name = path.rpartition("/")
        stem, _, suffix = name.rpartition(".")
        variants = product((stem, stem.upper(), stem.capitalize()), (suffix, suffix.upper()))
        for variant in dict.fromkeys(map(".".join, variants)):
            if file := self.directory.get_file_info(f"{parent}/{variant}"):
                return file
        return None

    def is_being_copied(self, file: FileInfo) -> bool:
        """Return whether `file` was modified recently, and is a truncated image or may be a temporary file."""
        if not (self.is_growing and self.directory.is_local):
            return False
        if abs(time.time() - float(file.modified)) > _COPY_TIMEOUT_SECONDS:
            return False
        if skip_reason := get_skip_reason(file.path):
            return skip_reason in ("litter", "other")
        try:
            check_size(file.size)
            data = self.directory.read_bytes(file.path)
            if not data.endswith(_JPEG_END_MARKER):
                decode_image(data, min_size=1)
        except (BadImageError, OSError):
            return True
        return False

    def read_configuration_files(self, names: Collection[str]) -> dict[str, bytes]:
        """Return the content of each file of `names` that exists, in any letter case, by name.

        Raises PlatelogError if one exists only as a workbook or under a similar name, since it would be ignored.
        """
        actual_names = {file.path.lower(): file.path for file in self.directory.list_entries()[1]}
        for missing_name in (name for name in names if name not in actual_names):
            for lower_name, actual_name in actual_names.items():
                if _is_name_variant(lower_name, missing_name):
                    raise PlatelogError(
                        f"{actual_name} would be ignored. Save it as {missing_name}, or move it out of the study."
                    )
        return {name: self.directory.read_bytes(actual_names[name]) for name in names if name in actual_names}

    @cached_property
    def _file_settings(self) -> Settings:
        return self.load_settings({})

    def _list_directories(self, depth: int) -> list[str]:
        """Return the paths of the site or participant directories that are `depth` levels below the root."""
        paths = [""]
        for _ in range(depth):
            children = (child for path in paths for child in self.directory.list_entries(path)[0])
            paths = [child for child in children if _is_data_directory(child.rpartition("/")[2])]
        return paths

    def _find_directory(self, participant_id: str) -> str | None:
        """Return the path of the directory of `participant_id`, or None if no site has one."""
        if self.participant_depth == 1:
            return participant_id
        candidates = (f"{site}/{participant_id}" for site in self.list_site_directories())
        paths = [path for path in candidates if self.directory.exists(path) and not self.directory.get_file_info(path)]
        if len(paths) > 1:
            raise ParticipantError(f"{' and '.join(paths)} have the same id. Give each participant their own.")
        return paths[0] if paths else None

    def _list_subdirectories(self, participant_id: str) -> list[str]:
        with suppress(ParticipantError, OSError):  # The participant's own listing reports it.
            if directory := self._find_directory(participant_id):
                return [path.rpartition("/")[2] for path in self.directory.list_entries(directory)[0]]
        return []

    def _is_sheet_limited_to(self, sheet: FileInfo, participant_id: str) -> bool:
        """Return whether a misplaced `sheet` can be read, and names no id but that of the directory that holds it."""
        try:
            data = self.directory.read_bytes(sheet.path)
            rows = read_sheet(sheet.path, data, {}, _NO_HEADING)
        except (PlatelogError, OSError):
            return False
        return all(row.cells["participant_id"] == participant_id for row in rows)


def _is_data_directory(name: str) -> bool:
    """Return whether a directory with this `name` can belong to a site or a participant."""
    return not is_system_path(name) and name.lower() not in _RESERVED_DIRECTORY_NAMES


def _is_name_variant(name: str, expected_name: str) -> bool:
    """Return whether `name` differs from `expected_name` only in its suffix or in a plural s."""
    if expected_name == _SETTINGS_FILE_NAME and expected_name not in name:
        return False  # A file such as study.pdf is unrelated.
    return name.partition(".")[0].removesuffix("s") == expected_name.partition(".")[0].removesuffix("s")
