"""Divides a day's frames into the sections of its strip, and places them on its timeline."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from platelog.diet.activity_model import estimate_activities
from platelog.diet.stated_episodes import OFF_CAMERA_FLAG, select_frames_between
from platelog.schemas.enrolment import TimeRange
from platelog.schemas.records import FrameInference, FrameRow, Row

POSSIBLE_EATING_SCORE = 0.3  # Below every threshold of the detector, whose misses it must find.
_MAX_POSSIBLE_EATING_GAP = timedelta(minutes=4)
_MIN_LISTED_GAP = timedelta(minutes=15)
_MIN_TIMELINE_DURATION = timedelta(minutes=30)
_MAX_TICK_COUNT = 9


Span = tuple[datetime, datetime]


class Section(NamedTuple):
    """Consecutive frames of one `type`: episode, seen, possible, quiet or unworn. A gap or private one has none."""

    type: str
    start_index: int
    stop_index: int
    meal_id: str | None = None


@dataclass(frozen=True)
class Timeline:
    """Maps instants to percentages of the timeline's width."""

    start: datetime
    end: datetime

    @classmethod
    def from_times(cls, times: Sequence[datetime]) -> "Timeline":
        start, end = min(times), max(times)
        margin = max(end - start, _MIN_TIMELINE_DURATION) / 100
        return cls(start - margin, max(end, start + _MIN_TIMELINE_DURATION) + margin)

    def locate_time(self, time: datetime) -> float:
        return round(100 * (time - self.start) / (self.end - self.start), 3)

    def list_ticks(self, frames: Sequence[FrameRow]) -> list[tuple[float, datetime]]:
        """Return the position and local time of round hours. Each takes the UTC offset of the next of `frames`."""
        step = timedelta(hours=1 + (self.end - self.start) // timedelta(hours=_MAX_TICK_COUNT))
        first_local_time = frames[0].local_time + (self.start - frames[0].captured_at)
        time = self.start + (first_local_time.replace(minute=0, second=0, microsecond=0) - first_local_time)
        ticks = []
        for tick_time in (time + index * step for index in range(_MAX_TICK_COUNT + 2)):
            frame = frames[min(select_frames_between(frames, tick_time, tick_time).start, len(frames) - 1)]
            if self.start <= tick_time <= self.end:
                ticks.append((self.locate_time(tick_time), frame.local_time + (tick_time - frame.captured_at)))
        return ticks


def score_frames(
    frames: Sequence[FrameRow], inferences: Mapping[str, FrameInference], meals: Sequence[Row]
) -> list[float]:
    """Return the highest score for eating that any model gave each frame. Drinking counts outside logged drinks."""
    drinks = [meal for meal in meals if meal["kind"] == "drink" and meal["status"] != "seen_only"]
    scores = []
    for frame in frames:
        score = frame.food_score
        if inference := inferences.get(frame.frame_id):
            activities = estimate_activities(inference.scene)
            is_in_drink = any(drink["started_at"] <= frame.captured_at <= drink["ended_at"] for drink in drinks)
            score = max(score, activities.eating + (0 if is_in_drink else activities.drinking))
        scores.append(score)
    return scores


def split_sections(
    frames: Sequence[FrameRow], scores: Sequence[float], meals: Sequence[Row], private_spans: Sequence[Span]
) -> list[Section]:
    """Return sections that hold each of `frames` once, in order. Where episodes overlap, eating hides a drink."""
    owners: list[tuple[str, str | None]] = [("unworn" if frame.unworn else "quiet", None) for frame in frames]

    def assign_meals(section_type: str, selected_meals: Sequence[Row]) -> None:
        for meal in selected_meals:
            if OFF_CAMERA_FLAG not in meal["flags"]:
                span = select_frames_between(frames, meal["started_at"], meal["ended_at"])
                owners[span] = [(section_type, meal["meal_id"])] * len(owners[span])

    eaten_meals = [meal for meal in meals if meal["status"] != "seen_only"]
    assign_meals("episode", [meal for meal in eaten_meals if meal["kind"] == "drink"])
    for span in _find_possible_eating(frames, scores):
        owners[span] = [("possible", meal_id) for _, meal_id in owners[span]]
    assign_meals("seen", [meal for meal in meals if meal["status"] == "seen_only"])
    assign_meals("episode", [meal for meal in eaten_meals if meal["kind"] != "drink"])

    breaks = dict(_list_breaks(frames, private_spans))
    session_indices = np.cumsum([index in breaks for index in range(len(frames))])
    sections = []
    for ((section_type, meal_id), _), group in groupby(
        range(len(frames)), lambda index: (owners[index], session_indices[index])
    ):
        indices = list(group)
        if indices[0] in breaks:
            sections.append(Section(breaks[indices[0]], indices[0], indices[0]))
        sections.append(Section(section_type, indices[0], indices[-1] + 1, meal_id))
    return sections


def locate_private_spans(frames: Sequence[FrameRow], private_ranges: Sequence[TimeRange], day_span: Span) -> list[Span]:
    """Return the instants of the parts of `private_ranges` that lie in `day_span`, which is in local time."""

    def convert_time(time: datetime) -> datetime:
        nearest_frame = min(frames, key=lambda frame: abs(frame.local_time - time.replace(tzinfo=None)))
        return time if time.tzinfo else nearest_frame.captured_at + (time - nearest_frame.local_time)

    day_start, day_end = map(convert_time, day_span)
    spans = (
        (
            max(convert_time(private.start or day_span[0]), day_start),
            min(convert_time(private.end or day_span[1]), day_end),
        )
        for private in private_ranges
    )
    return [(start, end) for start, end in spans if start <= end and start < day_end]


def list_wear_spans(frames: Sequence[FrameRow], max_gap: timedelta) -> list[Span]:
    """Return the start and end of each period of wear."""
    spans: list[Span] = []
    for earlier, later in pairwise(frames):
        if not earlier.unworn and later.captured_at - earlier.captured_at <= max_gap:
            is_continued = spans and spans[-1][1] == earlier.captured_at
            spans.append((spans.pop()[0] if is_continued else earlier.captured_at, later.captured_at))
    return spans


def _list_breaks(frames: Sequence[FrameRow], private_spans: Sequence[Span]) -> Iterator[tuple[int, str]]:
    """Yield the index of each frame that follows a private stretch or a long gap, with `private` or `gap`."""
    for index, (earlier, later) in enumerate(pairwise(frames), 1):
        if any(start <= later.captured_at and earlier.captured_at <= end for start, end in private_spans):
            yield index, "private"
        elif later.captured_at - earlier.captured_at > _MIN_LISTED_GAP:
            yield index, "gap"


def _find_possible_eating(frames: Sequence[FrameRow], scores: Sequence[float]) -> list[slice]:
    spans: list[slice] = []
    for index, (frame, score) in enumerate(zip(frames, scores, strict=True)):
        if score >= POSSIBLE_EATING_SCORE and frame.unworn != "dark":
            is_continued = (
                spans and frame.captured_at - frames[spans[-1].stop - 1].captured_at <= _MAX_POSSIBLE_EATING_GAP
            )
            spans.append(slice(spans.pop().start if is_continued else index, index + 1))
    return spans
