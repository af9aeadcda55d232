"""Reads a log's frames from its study. A frame that is withdrawn or excluded is never read."""

import io
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timezone
from functools import cached_property, lru_cache

import pyarrow.compute as pc
from PIL import Image

from platelog.cameras.decoding import BadImageError, decode_image
from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.incremental.checkpoints import load_state
from platelog.incremental.clock_changes import load_last_settings
from platelog.incremental.ingestion import compute_frame_id
from platelog.incremental.participant_state import ParticipantState
from platelog.report.obscuring import BackgroundFilter, obscure_background
from platelog.schemas.enrolment import Participant, TimeRange
from platelog.schemas.records import FileInfo, FrameInference, FrameRow
from platelog.schemas.settings import parse_timezone
from platelog.schemas.tables import FRAMES
from platelog.store.corrections import is_stretch_path, list_correction_paths, read_private_ranges
from platelog.store.denylist import Denylist, load_denylist
from platelog.store.log import LogStore, get_shard
from platelog.store.state import get_day_file, list_stored_participants
from platelog.store.withdrawals import load_withdrawal_dates
from platelog.study.directory import Study
from platelog.study.roster import Roster

_JPEG_QUALITY = 82
_CHECK_INTERVAL_SECONDS = 5  # Covers the images of one page, and bounds the delay until a withdrawal applies.
_ISO_DATE_LENGTH = len("YYYY-MM-DD")


class ImageNotFoundError(PlatelogError):
    """The log has no such frame, or the study no longer has its file."""


@dataclass(frozen=True)
class _FrameSources:
    """Everything that decides which frames of a participant may be shown."""

    participant_id: str
    table_files: tuple[FileInfo | None, ...]
    withdrawal_date: date
    denylist: Denylist
    stretch_paths: tuple[str, ...]
    exclusions: tuple[TimeRange, ...]


class FrameImages:
    """Serves the images of the frames in `store` from `study_directory`. Thread-safe."""

    def __init__(self, store: LogStore, study_directory: Directory | None) -> None:
        self.store = store
        self._study_directory = study_directory
        self._lock = threading.Lock()  # A page's images arrive together, and must not each fill the caches.
        self._load_roster_cached = lru_cache(maxsize=1)(self._load_roster)
        self._list_sources_cached = lru_cache(maxsize=8)(self._list_sources)
        self._get_day_file_cached = lru_cache(maxsize=8)(self._get_day_file)
        self._read_frames_cached = lru_cache(maxsize=4)(self._read_frames)
        self._load_day_state_cached = lru_cache(maxsize=8)(self._load_day_state)

    @classmethod
    def from_log(cls, store: LogStore, study_location: str | None) -> "FrameImages":
        """Return the images of the study at `study_location`, by default the study of the log's last run."""
        location = study_location or (store.load_last_run() or {}).get("study")
        if not location:
            return cls(store, None)
        study_directory = Directory(location)
        if not study_directory.exists():
            raise PlatelogError(f"The study is not in {location}. Pass its location with --study.")
        return cls(store, study_directory)

    def get_frames(self, participant_id: str, refresh: bool = False) -> dict[str, FrameRow]:
        """Return the participant's frames by id, in time order. With `refresh`, the log is checked for changes now."""
        with self._lock:
            if refresh:
                self._list_sources_cached.cache_clear()
                self._get_day_file_cached.cache_clear()
            return self._read_frames_cached(self._list_sources_cached(participant_id, _get_cache_epoch()))

    def load_enrolment(self, participant_id: str) -> Participant:
        """Return what the study's sheets say of the participant now, which no run may have applied yet."""
        root_files = tuple(self._study_directory.list_entries()[1]) if self._study_directory else ()
        return self._load_roster_cached(root_files).get(participant_id, Participant())

    def get_inferences(self, participant_id: str, frames: Collection[FrameRow]) -> dict[str, FrameInference]:
        """Return the stored inferences of those `frames` that have one, by frame id."""
        states = {day: self._get_state(participant_id, day) for day in set(map(_get_camera_day, frames))}
        inferences = (states[_get_camera_day(frame)].inferences.get(frame.frame_id) for frame in frames)
        return {inference.frame_id: inference for inference in inferences if inference}

    def read_frame(self, participant_id: str, frame_id: str) -> tuple[bytes, int]:
        """Return the frame's file, and the anticlockwise quarter turns that make it upright."""
        row = self.get_frames(participant_id).get(frame_id) if self._study_directory else None
        if not (self._study_directory and row):
            raise ImageNotFoundError("The log has no such frame.")
        try:
            data = self._study_directory.read_bytes(row.path)
        except OSError as error:
            raise ImageNotFoundError("The study no longer has this frame.") from error
        if compute_frame_id(data) != frame_id:
            raise ImageNotFoundError("Another file has taken this frame's place in the study.")
        frame = self._get_state(participant_id, _get_camera_day(row)).frames.get(row.path)
        return data, frame.metadata.quarter_turns if frame else 0

    def render_jpeg(
        self, participant_id: str, frame_id: str, max_side_pixels: int, filter_background: BackgroundFilter | None
    ) -> bytes:
        """Return the frame as an upright JPEG. It is encoded from the pixels, so it has none of the file's metadata."""
        data, quarter_turns = self.read_frame(participant_id, frame_id)
        try:
            image = decode_image(data, max_side_pixels * 3 // 4, quarter_turns)  # The short side of a 4:3 frame.
        except BadImageError as error:
            raise ImageNotFoundError("The study no longer has this frame.") from error
        image.thumbnail((max_side_pixels, max_side_pixels))
        if filter_background:
            frame = self.get_frames(participant_id).get(frame_id)
            inference = self.get_inferences(participant_id, [frame] if frame else []).get(frame_id)
            image = obscure_background(image, inference, filter_background)
        buffer = io.BytesIO()
        Image.frombytes("RGB", image.size, image.tobytes()).save(buffer, "JPEG", quality=_JPEG_QUALITY)
        return buffer.getvalue()

    def _load_roster(self, root_files: tuple[FileInfo, ...]) -> Roster:
        """Return the roster, or an empty one if a sheet is malformed. The frames passed an earlier version of it."""
        if self._study_directory and root_files:
            with suppress(PlatelogError):
                return Study(self._study_directory).load_roster(list_stored_participants(self.store.directory))[0]
        return {}

    def _get_state(self, participant_id: str, camera_day: str) -> ParticipantState:
        with self._lock:
            file = self._get_day_file_cached(participant_id, camera_day, _get_cache_epoch())
            return self._load_day_state_cached(participant_id, camera_day, file)

    def _list_sources(self, participant_id: str, cache_epoch: int) -> _FrameSources:
        directory = self.store.directory
        return _FrameSources(
            participant_id,
            tuple(map(directory.get_file_info, self.store.list_shard_files(get_shard(participant_id), FRAMES))),
            load_withdrawal_dates(directory).get(participant_id, date.max),
            load_denylist(directory),
            tuple(filter(is_stretch_path, list_correction_paths(directory, participant_id))),
            self.load_enrolment(participant_id).exclusions,
        )

    def _read_frames(self, sources: _FrameSources) -> dict[str, FrameRow]:
        table = self.store.read_participant_rows(FRAMES, sources.participant_id, FrameRow._fields)
        table = table.filter(pc.field("local_date") < sources.withdrawal_date).sort_by("captured_at")
        frames = map(FrameRow, *(column.to_pylist() for column in table.columns))
        private_ranges = read_private_ranges(self.store.directory, sources.stretch_paths)

        def is_private(frame: FrameRow) -> bool:
            if any(private.contains_time(datetime.fromisoformat(frame.camera_time)) for private in private_ranges):
                return True
            return any(exclusion.contains_time(_attach_zone(frame)) for exclusion in sources.exclusions)

        timed_frames = (frame if frame.local_time else self._add_local_time(frame) for frame in frames)
        return {
            frame.frame_id: frame
            for frame in timed_frames
            if frame.frame_id not in sources.denylist and not is_private(frame)
        }

    def _add_local_time(self, frame: FrameRow) -> FrameRow:
        """Return `frame`, a row of release 0.1.0, with its time in the study's zone."""
        zone = parse_timezone(self._zone_name) if self._zone_name else datetime.fromisoformat(frame.camera_time).tzinfo
        return frame._replace(local_time=frame.captured_at.astimezone(zone or UTC).replace(tzinfo=None))

    @cached_property
    def _zone_name(self) -> str | None:
        settings = load_last_settings(self.store)
        return settings.timezone if settings else None

    def _get_day_file(self, participant_id: str, camera_day: str, cache_epoch: int) -> FileInfo | None:
        return get_day_file(self.store.directory, participant_id, camera_day)

    def _load_day_state(self, participant_id: str, camera_day: str, file: FileInfo | None) -> ParticipantState:
        return load_state(self.store.directory, participant_id, [camera_day])


def _attach_zone(frame: FrameRow) -> datetime:
    """Return the frame's local time with its UTC offset."""
    return frame.local_time.replace(tzinfo=timezone(frame.local_time - frame.captured_at.replace(tzinfo=None)))


def _get_camera_day(frame: FrameRow) -> str:
    return frame.camera_time[:_ISO_DATE_LENGTH]


def _get_cache_epoch() -> int:
    """Return a number that changes every `_CHECK_INTERVAL_SECONDS`. As part of a cache key, it makes entries expire."""
    return int(time.monotonic() // _CHECK_INTERVAL_SECONDS)
