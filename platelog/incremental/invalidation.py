"""Finds the dates that new journal entries can change, and the camera days that must be loaded to recompute them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from platelog.cameras.timestamps import TimestampResolver
from platelog.diet.vessel_reuse import list_dependent_dates
from platelog.diet.wear import MAX_SESSION_GAP
from platelog.incremental.tables import build_frame_row
from platelog.schemas.records import Frame, TimedFrame
from platelog.schemas.settings import Settings
from platelog.schemas.tables import FRAMES
from platelog.store.journal import JournalEntry
from platelog.store.state import get_camera_day

PUBLISHED_COLUMNS = ["path", "frame_id", "captured_at", "local_date", "camera_time"]
"""The columns of `frames` that a `published_frames` parameter must have."""

_MAX_DEPENDENCY_SPAN = np.timedelta64(24, "h")
"""No episode or other dependency between frames lasts longer, even if the camera never stops."""
_SESSION_GAP_MARGIN_MINUTES = 10
_MAX_DAY_GAP = timedelta(days=365)
_ISO_DATE_LENGTH = len("YYYY-MM-DD")


@dataclass(frozen=True)
class AffectedDates:
    dates: frozenset[date]
    """The local dates whose rows can change."""
    camera_days: frozenset[str]
    """The ISO dates, on the camera's clock, of the frames that those rows depend on."""


def find_affected_dates(
    published_frames: pa.Table, entries: Sequence[JournalEntry], resolver: TimestampResolver
) -> AffectedDates:
    """Return the dates that `entries` affect, given one participant's `published_frames`."""
    resolved = resolver.resolve_frames(frame for entry in entries for frame in entry.frames)
    new_rows = (build_frame_row(frame) for frame in resolved if isinstance(frame, TimedFrame))
    frames = pa.concat_tables([published_frames, FRAMES.build_arrow(new_rows).select(PUBLISHED_COLUMNS)])
    times = frames["captured_at"].to_numpy()
    session_indices = _assign_wear_sessions(times, resolver.settings)

    changed_paths = (result.file.path for entry in entries for result in entry.results)
    changed_ids = _get_distinct_values(frames["frame_id"].filter(_match_values(frames["path"], changed_paths)))
    reviewed_ids = {frame_id for entry in entries for frame_id in entry.reviewed}

    def find_session_dates(frame_ids: Collection[str]) -> frozenset[date]:
        is_affected = _expand_within_sessions(_match_values(frames["frame_id"], frame_ids), times, session_indices)
        return _get_distinct_values(frames["local_date"].filter(is_affected))

    # Later meals are pooled with the vessels of changed ones. A review changes no vessel.
    changed_dates = find_session_dates(changed_ids).union(*(entry.dates for entry in entries))
    dependent_dates = list_dependent_dates(changed_dates) & _get_distinct_values(frames["local_date"])
    dates = changed_dates | dependent_dates | find_session_dates(reviewed_ids)
    return AffectedDates(dates, find_required_days(frames, dates, resolver.settings))


def find_required_days(frames: pa.Table, dates: Collection[date], settings: Settings) -> frozenset[str]:
    """Return the camera days of the `frames` that the episodes of the local `dates` depend on."""
    times = frames["captured_at"].to_numpy()
    session_indices = _assign_wear_sessions(times, settings)
    is_required = _expand_within_sessions(_match_values(frames["local_date"], dates), times, session_indices)
    return _get_camera_days(frames["camera_time"].filter(is_required))


def is_discontinuous(known_days: Collection[str], new_days: Collection[str]) -> bool:
    """Return whether `new_days` start before the last of `known_days`, or consecutive days are over a year apart."""
    if known_days and new_days and min(new_days) < max(known_days):
        return True
    days = sorted(map(date.fromisoformat, {*known_days, *new_days}))
    return any(later - earlier > _MAX_DAY_GAP for earlier, later in pairwise(days))


def has_possible_clock_jump(
    published_frames: pa.Table, stored_days: Collection[str], new_frames: Sequence[Frame], resolver: TimestampResolver
) -> bool:
    """Return whether the participant's whole state is needed to decide which frames to reject for a clock fault."""
    if not is_discontinuous(stored_days, {get_camera_day(frame) for frame in new_frames}):
        return False
    if set(stored_days) - _get_camera_days(published_frames["camera_time"]):
        return True  # The frames of those days may be rejected already.
    published_times = map(datetime.fromisoformat, published_frames["camera_time"].to_pylist())
    camera_times = dict(zip(published_frames["path"].to_pylist(), published_times, strict=True))
    camera_times |= {frame.file.path: frame.camera_time for frame in new_frames}
    return bool(resolver.find_faults(camera_times))


def find_camera_days(published_frames: pa.Table, frame_ids: Collection[str]) -> frozenset[str]:
    """Return the camera days of `frame_ids`. A copy of a frame may have another date, and must still count once."""
    is_selected = _match_values(published_frames["frame_id"], frame_ids)
    return _get_camera_days(published_frames["camera_time"].filter(is_selected))


def _assign_wear_sessions(times: np.ndarray, settings: Settings) -> np.ndarray:
    """Return the wear session index of each of the unsorted `times`. Frames of different sessions are independent."""
    gap_minutes = max(settings.meal_gap_minutes, settings.unworn_gap_minutes) + _SESSION_GAP_MARGIN_MINUTES
    max_gap = np.timedelta64(max(MAX_SESSION_GAP, timedelta(minutes=gap_minutes)))
    order = np.argsort(times, kind="stable")
    sorted_times = times[order]
    session_indices = np.empty(len(times), int)
    session_indices[order] = np.cumsum(np.diff(sorted_times, prepend=sorted_times[:1]) > max_gap)
    return session_indices


def _expand_within_sessions(is_selected: np.ndarray, times: np.ndarray, session_indices: np.ndarray) -> np.ndarray:
    """Return the mask of the frames in the same wear session as selected ones, within `_MAX_DEPENDENCY_SPAN`."""
    is_dependent = np.zeros(len(times), bool)
    for session_index in np.unique(session_indices[is_selected]):
        is_in_session = session_indices == session_index
        selected_times = times[is_selected & is_in_session]
        start = selected_times.min() - _MAX_DEPENDENCY_SPAN
        end = selected_times.max() + _MAX_DEPENDENCY_SPAN
        is_dependent |= is_in_session & (times >= start) & (times <= end)
    return is_dependent


def _match_values(column: pa.ChunkedArray, values: Iterable) -> np.ndarray:
    """Return the mask of the elements of `column` that are in `values`."""
    return pc.is_in(column, pa.array(list(values), column.type)).to_numpy()


def _get_distinct_values(column: pa.ChunkedArray) -> frozenset:
    return frozenset(column.unique().to_pylist())


def _get_camera_days(camera_times: pa.ChunkedArray) -> frozenset[str]:
    return _get_distinct_values(pc.utf8_slice_codeunits(camera_times, 0, _ISO_DATE_LENGTH))
