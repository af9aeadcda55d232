"""Computes wear time, which excludes gaps, excluded periods, darkness and periods in which the camera lay still."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

import numpy as np

from platelog.schemas.enrolment import TimeRange
from platelog.schemas.records import TimedFrame
from platelog.schemas.settings import Settings

MAX_SESSION_GAP = timedelta(hours=2)
"""Frames that are further apart belong to independent wear sessions."""

_MIN_PEAK_BRIGHTNESS = 20  # The 99th percentile of a frame's brightness, out of 255.
_LAYOUT_SIZE = 16
_MOTION_THRESHOLD = 7  # The RMS change of layout that a shift by about 1/500 of the frame causes.
_MAX_DISTURBANCE_DURATION = timedelta(minutes=2)  # For example, a passer-by or a lamp that is switched on.
_MIN_STILL_STEP_COUNT = 3
_MIN_STILL_STEP_FRACTION = 0.8
_MIN_NON_WEAR_DURATION = timedelta(minutes=20)
_MAX_STEP_DURATION = _MIN_NON_WEAR_DURATION / 4
_MIN_PROLONGED_NON_WEAR_DURATION = timedelta(hours=2)


def assign_wear_time(
    timed_frames: Sequence[TimedFrame], exclusions: Sequence[TimeRange], settings: Settings
) -> list[TimedFrame]:
    """Return `timed_frames`, which must be in time order, with their non-wear state and wear time to the next frame."""
    max_gap = timedelta(minutes=settings.unworn_gap_minutes)
    next_frames = [*timed_frames[1:], *timed_frames[-1:]]
    still_durations = _compute_still_durations(timed_frames)
    results: list[TimedFrame] = []
    for frame, next_frame, still_duration in zip(timed_frames, next_frames, still_durations, strict=True):
        non_wear_reason = _classify_non_wear(frame, still_duration)
        gap = next_frame.captured_at - frame.captured_at
        is_interrupted = gap > max_gap or any(
            exclusion.intersects_span(frame.local_time, next_frame.local_time) for exclusion in exclusions
        )
        wear_duration = timedelta() if non_wear_reason or is_interrupted else gap
        previous_duration = results[-1].wear_duration if results and not non_wear_reason else timedelta()
        results.append(
            replace(
                frame,
                wear_duration=wear_duration,
                sampling_interval=wear_duration or previous_duration,
                non_wear_reason=non_wear_reason,
                is_prolonged_non_wear=still_duration >= _MIN_PROLONGED_NON_WEAR_DURATION,
            )
        )
    return results


def _classify_non_wear(timed_frame: TimedFrame, still_duration: timedelta) -> str | None:
    if timed_frame.frame.statistics.peak_brightness < _MIN_PEAK_BRIGHTNESS:
        return "dark"
    return "still" if still_duration >= _MIN_NON_WEAR_DURATION else None


def _compute_still_durations(frames: Sequence[TimedFrame]) -> list[timedelta]:
    """Return, for each of `frames`, the duration of the motionless period that contains it, or zero."""
    durations = [timedelta()] * len(frames)
    for steps in _group_still_steps(frames):
        first, last = steps[0], steps[-1] + 1
        if len(steps) < max(_MIN_STILL_STEP_COUNT, _MIN_STILL_STEP_FRACTION * (last - first)):
            continue
        period = frames[first : last + 1]
        gaps = (later.captured_at - earlier.captured_at for earlier, later in pairwise(period))
        duration = sum((min(gap, _MAX_STEP_DURATION) for gap in gaps), timedelta())
        durations[first : last + 1] = [duration] * len(period)
    return durations


def _group_still_steps(frames: Sequence[TimedFrame]) -> list[list[int]]:
    """Return the motionless steps, grouped across brief disturbances. Step `i` is from frame `i` to frame `i + 1`."""
    layouts = np.array([timed.frame.statistics.layout for timed in frames], float).reshape(-1, _LAYOUT_SIZE)
    is_still = np.sqrt(np.mean(np.diff(layouts, axis=0) ** 2, axis=1)) < _MOTION_THRESHOLD
    groups: list[list[int]] = []
    for step in np.flatnonzero(is_still).tolist():
        started_at = frames[step].captured_at
        if frames[step + 1].captured_at - started_at > MAX_SESSION_GAP:
            continue
        if not groups or started_at - frames[groups[-1][-1] + 1].captured_at > _MAX_DISTURBANCE_DURATION:
            groups.append([])
        groups[-1].append(step)
    return groups
