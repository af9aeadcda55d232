"""The frames that a participant holds in the log and in the study, and which of them a withdrawal covers."""

import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from platelog.cameras.capture_times import VALID_YEARS, read_camera_time
from platelog.cameras.decoding import BadImageError, check_size, open_image
from platelog.cameras.timestamps import TimestampResolver
from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.incremental.checkpoints import load_state
from platelog.incremental.clock_changes import load_last_settings
from platelog.incremental.ingestion import PendingImage, compute_frame_id, list_pending_images
from platelog.incremental.participant_state import ParticipantState
from platelog.schemas.enrolment import Participant
from platelog.schemas.local_dates import get_calendar_date
from platelog.schemas.records import Frame, Row
from platelog.schemas.settings import Settings
from platelog.schemas.tables import FRAMES, REJECTS, SHARDED_TABLES, SKIPPED
from platelog.store import journal, state
from platelog.store.log import LogStore
from platelog.store.retractions import list_retractions
from platelog.store.serialization import is_compressed_record
from platelog.store.snapshots import load_snapshot
from platelog.study.directory import NO_PARTICIPANT, Study

_FRAME_ID_FIELD_PATTERN = re.compile(rb'"frame_id":"([^"]*)"')


class HeldImage(NamedTuple):
    """A stored frame, or an image in the study. `camera_time` is None if it has no capture time."""

    path: str
    frame_id: str
    camera_time: datetime | None
    time_source: str | None


@dataclass(frozen=True)
class Holdings:
    """Everything that the log stores of one participant."""

    participant_id: str
    frames: tuple[Frame, ...]
    """The frames in the state and in the journal."""
    rows: Mapping[str, list[Row]]
    """The published rows, by table name."""
    resolver: TimestampResolver
    """Built from the snapshot, else from the sheets, else from the last run's settings alone."""
    has_enrolment: bool
    """Whether a snapshot or the sheets supplied the periods and body measurements in `resolver`."""
    sheet_participant: Participant | None
    """The values in the study's sheets, or None if they cannot be loaded."""

    @property
    def frame_ids(self) -> set[str]:
        return {frame.frame_id for frame in self.frames}

    def list_images(self) -> list[HeldImage]:
        return [
            HeldImage(frame.file.path, frame.frame_id, frame.camera_time, frame.time_source) for frame in self.frames
        ]


@dataclass(frozen=True)
class WithdrawnFrames:
    """The frames that a withdrawal covers."""

    frame_ids: set[str] = field(default_factory=set)
    camera_days: set[str] = field(default_factory=set)
    """The ISO dates on the camera's clock, which name the state's files."""
    includes_directory: bool = False
    """Whether every image in the participant's directory was considered."""


def open_last_study(log: LogStore) -> Study | None:
    """Return the study of the last run, or None if it is unreachable."""
    with suppress(PlatelogError, OSError):
        if last_run := log.load_last_run():
            return Study(Directory(last_run["study"]))
    return None


def load_holdings(log: LogStore, participant_id: str, study: Study | None = None) -> Holdings:
    """Return the holdings of `participant_id`. `study` is optional, and may have invalid sheets."""
    # The journal is read first, because a concurrent update moves frames from it into the state.
    entries = journal.read_entries(log.directory, participant_id).values()
    stored_frames = load_state(log.directory, participant_id).frames.values()
    rows = {table.name: log.read_participant_rows(table, participant_id).to_pylist() for table in SHARDED_TABLES}
    settings = load_last_settings(log) or Settings()
    snapshot = load_snapshot(log.directory, participant_id)
    sheet_participant = _load_sheet_participant(study, participant_id) if study else None
    if snapshot:
        participant = snapshot.to_participant()
        settings = snapshot.apply_to_settings(settings)
    else:
        participant = replace(sheet_participant or Participant(), exclusions=())
    retracted_paths = tuple(list_retractions(log, participant_id, settings.participant_depth or 1))
    return Holdings(
        participant_id=participant_id,
        frames=(*stored_frames, *(frame for entry in entries for frame in entry.frames)),
        rows=rows,
        resolver=TimestampResolver(replace(participant, retracted=retracted_paths), settings),
        has_enrolment=bool(snapshot or sheet_participant),
        sheet_participant=sheet_participant,
    )


def select_images_since(holdings: Holdings, images: Collection[HeldImage], since: date) -> list[HeldImage]:
    """Return the `images` that were captured on or after `since`, or whose clock was unset, reset or frozen."""
    if since == date.min:
        return list(images)
    published_dates = {row["frame_id"]: get_calendar_date(row) for row in holdings.rows[FRAMES.name]}
    camera_times = {
        image.path: image.camera_time for image in images if image.camera_time and image.time_source != "file_date"
    }
    faults = holdings.resolver.find_faults(camera_times)

    def is_covered(image: HeldImage) -> bool:
        if not image.camera_time:
            return False
        local_time = holdings.resolver.to_local_time(image.camera_time)
        day = published_dates.get(image.frame_id) or (local_time.date() if local_time else None)
        return image.path in faults or day is None or day.year not in VALID_YEARS or day >= since

    return list(filter(is_covered, images))


def find_withdrawn_frames(holdings: Holdings, since: date, study: Study | None = None) -> WithdrawnFrames:
    """Return the participant's own frames from `since` on: those in the log, and those in `study` if it is given."""
    images = holdings.list_images()
    includes_directory = False
    if study and holdings.sheet_participant:
        unstored_images, includes_directory = _read_unstored_images(holdings, study)
        images += unstored_images
    own_images = list(_select_own_images(holdings, select_images_since(holdings, images, since)))
    frame_ids = {image.frame_id for image in own_images} | _find_ids_missing_from_state(holdings, since)
    camera_days = {image.camera_time.date().isoformat() for image in own_images if image.camera_time}
    return WithdrawnFrames(frame_ids, camera_days, includes_directory)


def find_holders(log: LogStore, frames: WithdrawnFrames, owner_id: str) -> dict[str, set[str]]:
    """Return, for each participant but `owner_id`, the ids of `frames` in their tables, journal or state."""
    if not frames.frame_ids:
        return {}

    def search_file(path: str) -> set[str]:
        """Return the withdrawn ids in the file's text. Parsing a whole cohort's state would take many times longer."""
        try:
            text = gzip.decompress(log.directory.read_bytes(path))
        except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error):  # A damaged file is never loaded.
            return set()
        return frames.frame_ids.intersection(match.decode() for match in _FRAME_ID_FIELD_PATTERN.findall(text))

    held_ids = find_published_frames(log, frames.frame_ids)
    for root in (journal.ROOT, state.ROOT):
        paths = [file.path for file in log.directory.walk_files(root) if is_compressed_record(file.path)]
        if root == state.ROOT:
            paths = [path for path in paths if path.rpartition("/")[2].partition(".")[0] in frames.camera_days]
        for path, frame_ids in zip(paths, log.directory.map_concurrently(search_file, paths), strict=True):
            directory_name = path.removeprefix(f"{root}/").partition("/")[0]
            holder_id = directory_name.removeprefix("@") if root == journal.ROOT else directory_name
            held_ids[holder_id] |= frame_ids
    return {
        holder_id: frame_ids
        for holder_id, frame_ids in sorted(held_ids.items())
        if frame_ids and holder_id not in (owner_id, NO_PARTICIPANT)
    }


def find_published_frames(log: LogStore, frame_ids: Collection[str]) -> defaultdict[str, set[str]]:
    """Return, by participant id, those of `frame_ids` that are in `frames` or `rejects`."""
    published_ids = defaultdict(set)
    id_array = pa.array(list(frame_ids), pa.string())
    for table in (FRAMES, REJECTS):
        for part in log.iter_table_parts(table, ["frame_id", "participant_id"]):
            for row in part.filter(pc.is_in(part["frame_id"], id_array)).to_pylist():
                published_ids[row["participant_id"] or NO_PARTICIPANT].add(row["frame_id"])
    return published_ids


def _load_sheet_participant(study: Study, participant_id: str) -> Participant | None:
    try:
        roster, _ = study.load_roster([participant_id])
    except (PlatelogError, OSError):
        return None
    participant = roster[participant_id]
    return None if participant.problems else participant


def _find_ids_missing_from_state(holdings: Holdings, since: date) -> set[str]:
    """Return the frame ids from `since` on that only the tables have, as after the loss of a state file."""
    stored_ids = holdings.frame_ids
    return {
        row["frame_id"]
        for row in (*holdings.rows[FRAMES.name], *holdings.rows[REJECTS.name])
        if row["frame_id"]
        and row["frame_id"] not in stored_ids
        and get_calendar_date(row) >= since
        and not holdings.resolver.participant.has_retracted(row["path"])
    }


def _select_own_images(holdings: Holdings, images: Collection[HeldImage]) -> Iterator[HeldImage]:
    """Yield the `images` that are neither retracted nor outside the periods. The others may be someone else's."""
    resolvers = [holdings.resolver]
    if holdings.sheet_participant:
        resolvers.append(TimestampResolver(holdings.sheet_participant, holdings.resolver.settings))
    published_ids = {row["frame_id"] for row in holdings.rows[FRAMES.name]}
    outside_paths = {row["path"] for row in holdings.rows[SKIPPED.name] if row["reason"] == "outside_period"}
    for image in images:
        if holdings.resolver.participant.has_retracted(image.path):
            continue
        is_outside_periods = image.path in outside_paths or (
            image.camera_time is not None and not all(resolver.find_period(image.camera_time) for resolver in resolvers)
        )
        if image.frame_id in published_ids or not is_outside_periods:
            yield image


def _read_unstored_images(holdings: Holdings, study: Study) -> tuple[list[HeldImage], bool]:
    """Return the participant's images whose current version is not stored, and whether all could be read."""
    participant_id = holdings.participant_id
    stored_frames = {frame.file.path: frame for frame in holdings.frames}
    try:
        files = {file.path: file for file in study.list_files(participant_id)}
        stored_state = ParticipantState(participant_id, stored_frames, {}, files, holdings.resolver.participant)
        pending_images = list_pending_images(study, stored_state, holdings.resolver.settings)
    except (PlatelogError, OSError):
        return [], False
    images = []
    is_complete = bool(files)
    for pending_image in pending_images:
        try:
            images.append(_read_held_image(study, pending_image))
        except BadImageError:
            continue
        except (PlatelogError, OSError):
            is_complete = False
    return images, is_complete


def _read_held_image(study: Study, pending_image: PendingImage) -> HeldImage:
    check_size(pending_image.file.size)
    data = study.directory.read_bytes(pending_image.file.path)
    camera_time = None
    time_source = None
    with open_image(data) as image, suppress(BadImageError):
        camera_time, time_source = read_camera_time(pending_image.metadata, image)
    return HeldImage(pending_image.file.path, compute_frame_id(data), camera_time, time_source)
