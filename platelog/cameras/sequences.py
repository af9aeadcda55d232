"""Clock faults and second cameras, found from the counters in file names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

from platelog.cameras.capture_times import VALID_YEARS

_COUNTED_NAME = re.compile(
    r"b(?P<autographer>\d{8})(?P<serial>_[^_]+)_\d{8}_\d{6}.*|g(?:opr|\d{3})(?P<gopro>\d{4})\..*"
    r"|(?P<prefix>\D*)(?P<counter>\d{1,8})\D*"
)
# Directories that split one camera's sequence: Autographer's hours, DCF's `100GOPRO`, and replaced frames.
_SEQUENCE_DIRECTORY = re.compile(
    r"(.*?)(?:/\d{4}_\d\d_\d\d/\d\d|/(\d{3})[a-z_]\w{4})?(?:/replaced-[^/]*)?", re.IGNORECASE | re.DOTALL
)

_MAX_SETBACK = timedelta(minutes=70)  # The end of summer time, and an ordinary adjustment.
_MAX_PAUSE = timedelta(days=2 * 365)
_MAX_PAUSE_AFTER_NEW_YEAR = timedelta(days=30)  # An unset clock starts on 1 January.
_ONE_YEAR = timedelta(days=365)
_MAX_COUNTER_GAP = 50  # A larger gap is a counter that wrapped, or another card.
_MIN_SEGMENT_FRAMES = 3  # Shorter segments show no order, unless they are years apart.
_MIN_STEPS_PER_JUMP = 10
_ASSUMED_INTERVAL = timedelta(seconds=30)

_MIN_FROZEN_FRAMES = 5
_MAX_BURST_FRAMES = 60
_MAX_CLOCK_TICK = timedelta(minutes=2)  # Some file names give only minutes.

_MIN_CAMERA_SWITCHES = 5
_SWITCH_WINDOW = timedelta(minutes=15)


@dataclass(frozen=True)
class ClockFault:
    """Why a frame's capture time is wrong. Adding `correction` to that time gives an estimate of the true one."""

    reason: str
    detail: str
    correction: timedelta = timedelta()


class _Numbering(NamedTuple):
    """Frames with the same `directory` and `name_template` form a sequence."""

    directory: str
    name_template: str
    directory_number: int
    counter: int


class _NumberedFrame(NamedTuple):
    directory_number: int
    counter: int
    time: datetime
    path: str


@dataclass
class _Segment:
    """Frames of one sequence between which the clock ran normally."""

    frames: list[_NumberedFrame]
    predecessor: "_Segment | None" = None
    frame_before: _NumberedFrame | None = None
    fault: ClockFault | None = None

    def can_continue(self, frame: _NumberedFrame) -> bool:
        start = self.frames[0].time
        max_pause = _MAX_PAUSE_AFTER_NEW_YEAR if (start.month, start.day) == (1, 1) else _MAX_PAUSE
        return -_MAX_SETBACK <= frame.time - self.frames[-1].time <= max_pause


def find_clock_faults(times: Mapping[str, datetime]) -> dict[str, ClockFault]:
    """Return the faults by path. `times` has one participant's corrected, zone-aware capture times by path."""
    sequences = defaultdict(list)
    for path, time in times.items():
        if numbering := _parse_numbering(path):
            directory, name_template, directory_number, counter = numbering
            sequences[directory, name_template].append(_NumberedFrame(directory_number, counter, time, path))
    jumps = dict(_find_default_date_frames(times))
    for frames in sequences.values():
        jumps.update(_find_jumps(sorted(frames)))
    return jumps | dict(_find_frozen_frames(times))


def find_interleaved_directories(times: Mapping[str, datetime]) -> tuple[str, str] | None:
    """Return two directories whose frames alternate in time, as those of two cameras do, or None."""
    paths = sorted(times, key=lambda path: (times[path], path))
    directories = [_split_directory(path.rpartition("/")[0])[0] for path in paths]
    switch_indices: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, (earlier, later) in enumerate(pairwise(directories)):
        if earlier == later:
            continue
        pair = min(earlier, later), max(earlier, later)
        switch_indices[pair].append(index)
        if len(switch_indices[pair]) >= _MIN_CAMERA_SWITCHES:
            start = switch_indices[pair][-_MIN_CAMERA_SWITCHES]
            is_close = times[paths[index]] - times[paths[start]] <= _SWITCH_WINDOW
            if is_close and not _is_one_sequence(paths[start : index + 2]):
                return pair
    return None


def _is_one_sequence(paths: Sequence[str]) -> bool:
    """Return whether the counters of `paths` increase, as when one card is spread over several directories."""
    numberings = [numbering for path in paths if (numbering := _parse_numbering(path))]
    return len(numberings) == len(paths) and all(
        earlier.name_template == later.name_template and earlier.counter < later.counter
        for earlier, later in pairwise(numberings)
    )


def _parse_numbering(path: str) -> _Numbering | None:
    """Return the sequence and the counter of `path`, or None if its name has no counter."""
    directory, _, name = path.rpartition("/")
    if not (match := _COUNTED_NAME.fullmatch(name.lower())):
        return None
    sequence_directory, directory_number = _split_directory(directory)
    counter = int(match["autographer"] or match["gopro"] or match["counter"])
    return _Numbering(sequence_directory, match["serial"] or match["prefix"] or "", directory_number, counter)


@lru_cache(maxsize=1024)
def _split_directory(directory: str) -> tuple[str, int]:
    """Return the root directory of the sequence, and the DCF directory number or 0."""
    match = _SEQUENCE_DIRECTORY.fullmatch(directory)
    return (match[1], int(match[2] or 0)) if match else (directory, 0)


def _find_default_date_frames(times: Mapping[str, datetime]) -> Iterator[tuple[str, ClockFault]]:
    """Yield (path, fault) for frames that start on 1 January, over a year before all others. It needs no counter."""
    start = min(times.values(), default=None)
    if start is None or (start.month, start.day) != (1, 1) or start.year not in VALID_YEARS:
        return
    gaps = ((end, following) for end, following in pairwise(sorted(times.values())) if following - end > _ONE_YEAR)
    if gap := next(gaps, None):
        end, following = gap
        detail = (
            f"The camera's clock starts at {start:%F %T}, as after a reset, and the participant's other frames start "
            f"at {following:%F %T}. Add a period with a start, an end and the clock_correction to periods.csv: the "
            "true time of a frame less its clock's time. If the times are right, leave out the correction."
        )
        fault = ClockFault("clock_jump", detail, following - start)
        yield from ((path, fault) for path, time in times.items() if time <= end)


def _find_jumps(frames: Sequence[_NumberedFrame]) -> Iterator[tuple[str, ClockFault]]:
    """Yield (path, fault) for the frames on the wrong side of each clock jump. `frames` are in counter order."""
    segments = _split_segments(frames)
    if sum(segment.predecessor is not None for segment in segments) > max(2, len(frames) / _MIN_STEPS_PER_JUMP):
        return  # These numbers are not in the order of capture.
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    for segment in segments:
        predecessor = segment.predecessor
        before = segment.frame_before
        after = segment.frames[0]
        if predecessor is None or before is None:
            continue
        if {frame.counter for frame in segment.frames} & {frame.counter for frame in predecessor.frames}:
            continue  # Two passes of a counter that restarts, one of which lacks its first frames.
        step = after.time - before.time
        if min(len(segment.frames), len(predecessor.frames)) < _MIN_SEGMENT_FRAMES and abs(step) < _MAX_PAUSE:
            continue
        is_later_wrong = after.time > tomorrow or (step < timedelta() and before.time <= tomorrow)
        if is_later_wrong:
            inherited = predecessor.fault.correction if predecessor.fault else timedelta()
            segment.fault = _describe_jump(before, after, segment, inherited + _ASSUMED_INTERVAL - step)
        elif predecessor.fault is None:
            predecessor.fault = _describe_jump(before, after, predecessor, step - _ASSUMED_INTERVAL)
    for segment in segments:
        if segment.fault:
            yield from ((frame.path, segment.fault) for frame in segment.frames)


def _split_segments(frames: Sequence[_NumberedFrame]) -> list[_Segment]:
    """Return the segments of `frames`. Counter values repeat after a restart, or if a second card reuses names."""
    segments: list[_Segment] = []
    latest: list[_Segment] = []
    for _, same_counter in groupby(frames, lambda frame: (frame.directory_number, frame.counter)):
        extended: list[_Segment] = []
        available = list(segments)
        unmatched = []
        for frame in same_counter:
            distances = {
                index: abs(frame.time - segment.frames[-1].time)
                for index, segment in enumerate(available)
                if segment.can_continue(frame)
            }
            index = min(distances, key=distances.__getitem__, default=None)
            if index is None:
                unmatched.append(frame)
            else:
                extended.append(available.pop(index))
                extended[-1].frames.append(frame)
        ended = [segment for segment in latest if not any(segment is other for other in extended)]
        for frame in unmatched:
            segment = _Segment([frame])
            if ended and 0 < frame.counter - ended[-1].frames[-1].counter <= _MAX_COUNTER_GAP:
                segment.predecessor = ended.pop()
                segment.frame_before = segment.predecessor.frames[-1]
            segments.append(segment)
            extended.append(segment)
        latest = extended
    return segments


def _describe_jump(
    before: _NumberedFrame, after: _NumberedFrame, wrong_segment: _Segment, correction: timedelta
) -> ClockFault:
    seconds = round(correction.total_seconds())
    start, end = (wrong_segment.frames[index].time + timedelta(seconds=seconds) for index in (0, -1))
    detail = (
        f"The camera's clock jumps from {before.time:%F %T} in {before.path!r} to {after.time:%F %T} in "
        f"{after.path!r}. If no time passed between them, add a period from {start:%F %T} to {end:%F %T} with "
        f"clock_correction {seconds:+d} s to periods.csv, beside periods for the participant's other frames. "
        "If the times are right, add a period with a start and an end that holds them."
    )
    return ClockFault("clock_jump", detail, timedelta(seconds=seconds))


def _find_frozen_frames(times: Mapping[str, datetime]) -> Iterator[tuple[str, ClockFault]]:
    """Yield (path, fault) for many frames with one time, unless they are a burst or the clock counts only minutes."""
    paths_by_time = defaultdict(list)
    for path, time in times.items():
        paths_by_time[time].append(path)
    # Copies of a frame have its name, and count once.
    frame_counts = {time: len({path.rpartition("/")[2] for path in paths}) for time, paths in paths_by_time.items()}
    sorted_times = sorted(frame_counts)
    for index, time in enumerate(sorted_times):
        frame_count = frame_counts[time]
        if frame_count < _MIN_FROZEN_FRAMES:
            continue
        adjacent_times = sorted_times[max(index - 1, 0) : index + 2]
        neighbours = [other for other in adjacent_times if timedelta() < abs(other - time) <= _MAX_CLOCK_TICK]
        is_burst = frame_count <= _MAX_BURST_FRAMES and any(neighbour > time for neighbour in neighbours)
        if is_burst or any(2 * frame_counts[neighbour] >= frame_count for neighbour in neighbours):
            continue
        detail = (
            f"{frame_count:,} different frames have one time, {time:%F %T}: the camera's clock was frozen, which no "
            "clock_correction can mend. If their paths give the times, set time_pattern in study.toml."
        )
        yield from ((path, ClockFault("frozen_clock", detail)) for path in paths_by_time[time])
