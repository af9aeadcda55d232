"""One meal with everything that its form shows."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

import numpy as np

from platelog.diet.stated_episodes import ADDED_FLAG
from platelog.report.images import FrameImages
from platelog.review.live_log import ParticipantView
from platelog.schemas.corrections import CorrectedFood, Correction, StatedEpisode
from platelog.schemas.records import Candidate, FrameRow, Item, Row

_VERSION_LENGTH = 16
_MIN_KEY_FRAMES = 5


@dataclass(frozen=True)
class KeyFrame:
    """A frame that is shown for a meal, with the food items that were measured in it."""

    frame: FrameRow
    label: str
    items: tuple[Item, ...]


@dataclass(frozen=True)
class MealReview:
    view: ParticipantView
    meal: Row
    is_new: bool = False
    """Whether a reviewer is adding `meal`, so that `view` lacks it."""

    @cached_property
    def items(self) -> list[Row]:
        return self.view.list_items(self.meal)

    @cached_property
    def frames(self) -> list[FrameRow]:
        return self.view.list_meal_frames(self.meal)

    @cached_property
    def corrections(self) -> list[Correction]:
        """All corrections of the meal, oldest first, including replaced and undone ones."""
        if self.is_new:
            return []
        stated_ids = {correction.episode.meal_id for correction in self.view.active_corrections if correction.episode}
        detected_meals = [meal for meal in self.view.meals if meal["meal_id"] not in stated_ids]
        own = [
            anchored.correction
            for anchored in self.view.located_corrections
            if anchored.correction.verdict != "undone"
            and anchored.find_meal(self.view.meals if anchored.correction.episode else detected_meals) is self.meal
        ]
        ids = {correction.id for correction in own}
        for correction in reversed(self.view.corrections):  # Adds those that a stated episode has replaced.
            if correction.id in ids:
                ids.update(correction.replaces)
        return [
            correction
            for correction in self.view.corrections
            if correction.id in ids or (correction.verdict == "undone" and ids.intersection(correction.replaces))
        ]

    @cached_property
    def active_corrections(self) -> list[Correction]:
        active_ids = {correction.id for correction in self.view.active_corrections}
        return [correction for correction in self.corrections if correction.id in active_ids]

    @property
    def episode(self) -> StatedEpisode | None:
        """The reviewer's statement of the meal's times and kind, or None if they follow the models."""
        return self.active_corrections[-1].episode if self.active_corrections else None

    @property
    def is_model_estimate(self) -> bool:
        """Whether the meal still has the status and foods that the models estimated."""
        meal = self.meal
        return (
            not self.is_new
            and meal["review"] in (None, "accepted")
            and meal["machine_status"] in (None, meal["status"])
        )

    @property
    def is_detected(self) -> bool:
        """Whether the models find an episode here."""
        meal = self.meal
        return (
            not self.is_new and ADDED_FLAG not in meal["flags"] and bool(meal["machine_status"] or not meal["review"])
        )

    @cached_property
    def foods(self) -> list[CorrectedFood]:
        """The foods of the meal or, if its amount is unknown, those that it had before."""
        if self.meal["review"] == "amount_unknown":
            return list(self.active_corrections[-1].foods)
        return [convert_item(item, self.is_model_estimate) for item in self.items]

    @cached_property
    def version(self) -> str:
        """A hash of the meal's state. An edit returns it, so that none applies to a changed meal."""
        meal = [self.meal[column] for column in ("participant_id", "meal_id", "started_at", "ended_at", "status")]
        foods = [(item["food"], round(item["grams"], 1)) for item in self.items]
        return compute_version(meal, foods, [correction.id for correction in self.corrections])

    def list_key_frames(self, images: FrameImages, extra_ids: Collection[str] = ()) -> list[KeyFrame]:
        """Return the frames of the meal that were measured or are among `extra_ids`, in time order.

        If those are fewer than `_MIN_KEY_FRAMES`, frames that are evenly spaced over the meal are added.
        """
        inferences = images.get_inferences(self.view.participant_id, self.frames)
        items_by_frame_id = {
            frame_id: tuple(item for dish in inference.dishes for item in dish.items)
            for frame_id, inference in inferences.items()
            if inference.dishes
        }
        selected_ids = {*extra_ids, *items_by_frame_id}
        if self.frames and len(selected_ids) < _MIN_KEY_FRAMES:
            indices = np.linspace(0, len(self.frames) - 1, _MIN_KEY_FRAMES - len(selected_ids), dtype=int)
            selected_ids |= {self.frames[index].frame_id for index in indices}
        frames = [frame for frame in self.frames if frame.frame_id in selected_ids]
        return [
            KeyFrame(frame, label, items_by_frame_id.get(frame.frame_id, ()))
            for frame, label in zip(frames, _label_frames(frames), strict=True)
        ]

    @property
    def duration(self) -> timedelta:
        return self.meal["ended_at"] - self.meal["started_at"]


def convert_item(item: Row, is_model_estimate: bool) -> CorrectedFood:
    """Return the food that reproduces `item`, a row of `items`."""
    fields = {name: item[name] for name in CorrectedFood.model_fields}
    fields["candidates"] = [
        Candidate(candidate["food"], candidate["weight"], candidate["probability"]) for candidate in item["candidates"]
    ]
    if is_model_estimate:
        fields |= {"machine_food": item["food"], "machine_grams": item["grams"]}
    return CorrectedFood(**fields)


def compute_version(*state: object) -> str:
    return hashlib.sha256(repr(state).encode()).hexdigest()[:_VERSION_LENGTH]


def _label_frames(frames: Sequence[FrameRow]) -> list[str]:
    """Return distinct labels: minutes if they suffice, else seconds, and a number where two frames share a second."""
    for time_format in ("%H:%M", "%H:%M:%S"):
        labels = [frame.local_time.strftime(time_format) for frame in frames]
        if len(set(labels)) == len(labels):
            return labels
    return [
        f"{label} ({labels[: index + 1].count(label)})" if labels.count(label) > 1 else label
        for index, label in enumerate(labels)
    ]
