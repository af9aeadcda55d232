"""Puts the episodes whose times a reviewer has stated in place of those that the models detect there."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from platelog.diet.anchors import TIME_TOLERANCE, AnchoredCorrection
from platelog.diet.meals import build_span_row
from platelog.schemas.corrections import StatedEpisode
from platelog.schemas.records import FrameRow, Row, TimedFrame

ADDED_FLAG = "added_by_reviewer"
OFF_CAMERA_FLAG = "off_camera"

_STATUS_PRECEDENCE = ("unmeasured", "measured", "seen_only")


@dataclass
class StatedMeal:
    anchored: AnchoredCorrection
    episode: StatedEpisode
    row: Row = field(default_factory=dict)
    """The stated times and kind, with the combined status, amounts and flags of `detected_meals`."""
    detected_meals: list[Row] = field(default_factory=list)
    has_conflict: bool = False

    def list_detected_spans(self, is_drink: bool | None = None) -> list[tuple[datetime, datetime]]:
        """Return the models' episodes at the time of the review, or only those with this `is_drink`."""
        start = self.anchored.start
        spans = self.episode.detected_spans
        return [(start + span.start, start + span.end) for span in spans if is_drink in (None, span.is_drink)]

    def is_same_occasion(self, other: "StatedMeal") -> bool:
        is_same_type = self.anchored.correction.is_drink == other.anchored.correction.is_drink
        is_eaten = "not_eaten" not in (self.anchored.correction.verdict, other.anchored.correction.verdict)
        is_overlapping = self.anchored.start < other.anchored.end and other.anchored.start < self.anchored.end
        is_simultaneous = is_overlapping or self.anchored.start == other.anchored.start
        return self.episode.meal_id == other.episode.meal_id or (is_same_type and is_eaten and is_simultaneous)

    def replaces_meal(self, meal: Row) -> bool:
        """Return whether `meal`, a row of the models, is this occasion. A drink and a meal can share their time."""
        is_drink = meal["kind"] == "drink"
        if meal["meal_id"] == self.episode.meal_id:
            return True
        if any(
            start <= meal["ended_at"] and meal["started_at"] <= end for start, end in self.list_detected_spans(is_drink)
        ):
            return True
        if meal["status"] == "seen_only" or self.anchored.correction.verdict == "not_eaten":
            return False
        is_same_type = is_drink == self.anchored.correction.is_drink
        return is_same_type and self.anchored.intersects_span(meal["started_at"], meal["ended_at"])

    def measure_overlap(self, meal: Row) -> timedelta:
        """Return the time that the stated span shares with `meal`, or the negative gap between them."""
        return min(self.anchored.end, meal["ended_at"]) - max(self.anchored.start, meal["started_at"])

    def has_unreviewed_eating(self) -> bool:
        """Return whether one of `detected_meals` extends beyond all the time that the reviewer judged."""
        times = [
            self.anchored.start,
            self.anchored.end,
            *(time for span in self.list_detected_spans() for time in span),
        ]
        return any(
            meal["started_at"] < min(times) - TIME_TOLERANCE or meal["ended_at"] > max(times) + TIME_TOLERANCE
            for meal in self.detected_meals
            if meal["status"] != "seen_only"
        )


def state_episodes(
    meals: Sequence[Row], frames: Sequence[TimedFrame | FrameRow], corrections: Sequence[AnchoredCorrection]
) -> tuple[list[StatedMeal], list[Row]]:
    """Return the meals that `corrections` state, and those of the models' `meals` that none of them replaces.

    `frames` are in time order, and `corrections` oldest first. Of two that state one occasion, the later applies.
    """
    stated_meals: list[StatedMeal] = []
    for anchored in reversed(corrections):
        if episode := anchored.correction.episode:
            stated = StatedMeal(anchored, episode)
            if later := next(filter(stated.is_same_occasion, stated_meals), None):
                later.has_conflict = True
            else:
                stated_meals.append(stated)
    remaining_meals = []
    for meal in meals:
        if candidates := [stated for stated in stated_meals if stated.replaces_meal(meal)]:
            max(candidates, key=lambda stated: stated.measure_overlap(meal)).detected_meals.append(meal)
        else:
            remaining_meals.append(meal)
    for stated in stated_meals:
        stated.row = _combine_meals(stated.detected_meals) | _build_stated_columns(stated, frames)
        stated.row["flags"] += [OFF_CAMERA_FLAG] * stated.episode.is_off_camera
        stated.row["flags"] += [] if stated.episode.detected_spans else [ADDED_FLAG]
        stated.has_conflict |= stated.has_unreviewed_eating()
    return stated_meals, remaining_meals


def select_frames_between(frames: Sequence[TimedFrame | FrameRow], start: datetime, end: datetime) -> slice:
    """Return the slice of `frames`, which are in time order, from `start` to `end` inclusive."""
    return slice(
        bisect_left(frames, start, key=lambda frame: frame.captured_at),
        bisect_right(frames, end, key=lambda frame: frame.captured_at),
    )


def _build_stated_columns(stated: StatedMeal, frames: Sequence[TimedFrame | FrameRow]) -> Row:
    """Return the id, times and kind. A meal off camera belongs to the date of its nearest anchor."""
    anchored = stated.anchored
    participant_id = anchored.correction.participant_id
    identity = {"meal_id": stated.episode.meal_id, "kind": stated.episode.kind}
    meal_frames = frames[select_frames_between(frames, anchored.start, anchored.end)]
    if meal_frames and not stated.episode.is_off_camera:
        return build_span_row(participant_id, meal_frames, is_drink=False) | identity
    anchor = next(frame for frame in frames if frame.frame_id == anchored.frame_id)
    row = build_span_row(participant_id, [anchor], is_drink=False)
    local_start = row["local_start"] + (anchored.start - anchor.captured_at)
    return (
        row
        | identity
        | {"started_at": anchored.start, "ended_at": anchored.end, "local_start": local_start, "frames": 0}
    )


def _combine_meals(meals: Sequence[Row]) -> Row:
    """Return the columns of the models' `meals` taken as one. Amounts are null if a part is unmeasured."""
    status = min((meal["status"] for meal in meals), key=_STATUS_PRECEDENCE.index, default=None)
    parts = [meal for meal in meals if meal["status"] == status]
    row: Row = {"status": status, "flags": list(dict.fromkeys(flag for meal in parts for flag in meal["flags"]))}
    if status == "measured":
        row |= {column: sum(meal[column] for meal in parts) for column in ("grams", "kcal", "kcal_high")}
    if parts:
        row |= {column: parts[0].get(column) for column in ("model_version", "confidence", "suggested_foods")}
    return row
