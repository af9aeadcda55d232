"""`LOG/_state/inbox`: each participant's journal of results that are not yet committed to the tables.

Any worker may append an entry. An entry also marks its participant as dirty: it is written before anything else
changes, and deleted last.
"""

import time
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from platelog.filesystem import Directory
from platelog.schemas.records import FileInfo, Frame, UnusedFile, rename_stored_keys
from platelog.store import serialization

ROOT = "_state/inbox"


@rename_stored_keys(
    has_unmeasured_meal="awaits_amounts", requires_full_refresh="is_for_all", last_frame_received_at="heard_at"
)
@dataclass(frozen=True)
class JournalEntry:
    frames: tuple[Frame, ...] = ()
    unused: tuple[UnusedFile, ...] = ()
    others: tuple[FileInfo, ...] = ()
    """Files that are skipped because of their paths."""
    dates: tuple[date, ...] = ()
    """The dates to summarize again, because a meal was in progress."""
    has_unmeasured_meal: bool = False
    """Whether the meal in progress was eaten, rather than only seen, and so still needs its amounts."""
    reviewed: tuple[str, ...] = ()
    """The ids of frames whose meals have been corrected."""
    requires_full_refresh: bool = False
    """Whether all of the participant's files and dates must be processed again."""
    last_frame_received_at: float = 0
    """The Unix time at which `frames` arrived from the camera, or 0 if they are not a new upload."""

    @property
    def results(self) -> list[Frame | UnusedFile]:
        return [*self.frames, *self.unused]

    @classmethod
    def from_results(cls, results: Sequence[Frame | UnusedFile], is_new_upload: bool = False) -> "JournalEntry":
        """Return an entry with `results`. `is_new_upload` means that the camera has just uploaded their files."""
        frames = tuple(result for result in results if isinstance(result, Frame))
        unused = tuple(result for result in results if isinstance(result, UnusedFile))
        return cls(frames, unused, last_frame_received_at=time.time() if frames and is_new_upload else 0)


def append_entry(log_directory: Directory, participant_id: str, entry: JournalEntry) -> None:
    path = f"{_get_journal_path(participant_id)}/{time.time_ns()}-{uuid.uuid4().hex[:8]}.json.gz"
    log_directory.write_bytes(path, serialization.compress_record(entry))


def read_entries(log_directory: Directory, participant_id: str, since_ns: int = 0) -> dict[str, JournalEntry]:
    """Return the participant's entries from the Unix time `since_ns` on, by path, oldest first."""
    journal_path = _get_journal_path(participant_id)
    entries = {}
    for path in serialization.list_compressed_files(log_directory, journal_path):
        if path >= f"{journal_path}/{since_ns}":
            with suppress(FileNotFoundError):  # A commit has deleted it since the listing.
                entries[path] = serialization.read_compressed_record(log_directory, path, JournalEntry)
    return entries


def list_dirty_participants(log_directory: Directory) -> set[str]:
    """Return the ids of the participants who have a journal entry."""
    return {
        file.path.removeprefix(f"{ROOT}/").partition("/")[0].removeprefix("@")
        for file in log_directory.walk_files(ROOT)
        if serialization.is_compressed_record(file.path)
    }


def delete_journal(log_directory: Directory, participant_id: str) -> None:
    log_directory.remove_directory(_get_journal_path(participant_id))


def delete_entries(log_directory: Directory, paths: Iterable[str]) -> None:
    for path in paths:
        log_directory.remove_file(path)


def _get_journal_path(participant_id: str) -> str:
    return f"{ROOT}/@{participant_id}"  # The prefix is needed because files of no participant have an empty id.
