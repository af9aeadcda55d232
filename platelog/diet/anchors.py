"""Ties a correction to frames, so that it follows them through reruns and corrected clocks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from platelog.schemas.corrections import Correction
from platelog.schemas.records import FrameRow, Row

TIME_TOLERANCE = timedelta(minutes=5)  # A meal that grows or shrinks by less is still the one that was reviewed.
_MAX_ANCHOR_COUNT = 25


@dataclass(frozen=True)
class AnchoredCorrection:
    """A correction, with the current time span of the meal that was reviewed."""

    correction: Correction
    frame_id: str
    """The first of the correction's anchor frames that is still in the log."""
    start: datetime

    @property
    def end(self) -> datetime:
        return self.start + self.correction.duration

    def intersects_span(self, start: datetime, end: datetime) -> bool:
        return self.start <= end and start <= self.end

    def contains_meal(self, meal: Row) -> bool:
        """Return whether `meal` lies within the reviewed span, up to `TIME_TOLERANCE`."""
        return self.start - TIME_TOLERANCE <= meal["started_at"] and meal["ended_at"] <= self.end + TIME_TOLERANCE

    def measure_offset(self, meal: Row) -> timedelta:
        """Return the larger of the differences between the starts and between the ends of `meal` and the span."""
        return max(abs(meal["started_at"] - self.start), abs(meal["ended_at"] - self.end))

    def find_meal(self, meals: Sequence[Row]) -> Row | None:
        """Return the meal that was reviewed: a stated one by its id, and any other by its overlap with the span."""
        if episode := self.correction.episode:
            return next((meal for meal in meals if meal["meal_id"] == episode.meal_id), None)
        overlapping = (meal for meal in meals if self.intersects_span(meal["started_at"], meal["ended_at"]))
        return min(overlapping, key=lambda meal: (self.measure_offset(meal), meal["meal_id"]), default=None)


def locate_corrections(
    corrections: Sequence[Correction], capture_times: Mapping[str, datetime]
) -> list[AnchoredCorrection]:
    """Return the meal-scoped `corrections`, anchored to `capture_times`, which maps frame ids to capture times.

    A correction whose frames have all left the log, for example by an exclusion, is omitted.
    """
    anchored = []
    for correction in corrections:
        frame_id = next((frame_id for frame_id in correction.anchors if frame_id in capture_times), None)
        if correction.scope == "meal" and frame_id:
            start = capture_times[frame_id] - correction.anchors[frame_id]
            anchored.append(AnchoredCorrection(correction, frame_id, start))
    return anchored


def select_anchors(frames: Sequence[FrameRow], start: datetime) -> dict[str, timedelta]:
    """Return the offsets from `start` of evenly spaced `frames`, by frame id, with the nearest first."""
    indices = np.linspace(0, len(frames) - 1, _MAX_ANCHOR_COUNT).round().astype(int)
    offsets = {frames[index].frame_id: frames[index].captured_at - start for index in indices}
    return dict(sorted(offsets.items(), key=lambda anchor: abs(anchor[1])))
