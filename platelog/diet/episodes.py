"""Detects eating and drinking episodes in a participant's epochs, with as few scene model requests as possible.

Frames are requested in three rounds. Each round depends only on the inferences that earlier rounds requested, so
inferences that were stored before late frames arrived do not affect the result.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from itertools import chain, groupby, takewhile

import numpy as np

from platelog.diet.activity_model import (
    DRINKING,
    EATING,
    OTHER,
    Observation,
    calibrate_confidence,
    compute_log_likelihoods,
    compute_posteriors,
    estimate_activities,
)
from platelog.diet.epochs import (
    DETECTION_THRESHOLD,
    HIGH_CONFIDENCE_THRESHOLD,
    Epoch,
    Inferences,
    drop_blurred_frames,
    is_same_scene,
    measure_gap,
    sample_epochs,
    select_confident_frames,
    split_at_gaps,
)
from platelog.diet.wear import MAX_SESSION_GAP
from platelog.schemas.records import ScenePrediction, TimedFrame
from platelog.schemas.settings import Settings

_MAX_SIP_GAP = timedelta(minutes=15)
_MAX_SAME_DRINK_GAP = timedelta(minutes=60)
_MEAL_CUP_MARGIN = timedelta(minutes=6)
_MAX_KEY_FRAME_COUNT = 9
_MAX_START_FRAME_COUNT = 2
_MAX_END_FRAME_COUNT = 2
_KEY_FRAME_INTERVAL = timedelta(minutes=3)


@dataclass(frozen=True)
class Episode:
    """An eating or drinking occasion, or a period in which food was only seen."""

    frames: tuple[TimedFrame, ...]
    evidence: str
    """`eating`, `drinking`, or why the food was only seen: `glimpse`, `not_served` or `camera_still`."""
    key_frames: tuple[TimedFrame, ...] = ()
    """The frames whose dishes are measured."""
    is_pending: bool = False
    """Whether the camera is still uploading, so that the episode may continue."""
    confidence: float | None = None
    """The probability that it is an eating occasion or, if `evidence` is `drinking`, a drink. None if not detected."""

    @property
    def duration(self) -> timedelta:
        return self.frames[-1].captured_at - self.frames[0].captured_at

    def contains_frame(self, frame: TimedFrame, margin: timedelta = timedelta()) -> bool:
        """Return whether `frame` was captured during the episode, extended by `margin` at both ends."""
        return self.frames[0].captured_at - margin <= frame.captured_at <= self.frames[-1].captured_at + margin


@dataclass(frozen=True)
class EpisodeDetector:
    """Call the three `select_` methods in order, add each one's results to `inferences`, then `detect_episodes`."""

    epochs: Sequence[Epoch]
    inferences: Inferences
    settings: Settings

    def select_sampled_frames(self) -> list[TimedFrame]:
        """Return the frames of round 1: a sparse sample that covers every possible meal."""
        return [epoch.representative_frame for epoch in self._sampled_epochs]

    def select_refinement_frames(self) -> list[TimedFrame]:
        """Return the frames of round 2, which show where a sign of eating or drinking starts and ends.

        They are those of the stationary epochs beside the first and last sign, and a second view of held food.
        """
        sampled_indices = {epoch.index for epoch in self._sampled_epochs}
        sign_indices = {epoch.index for epoch in self._sampled_epochs if self._shows_intake(epoch.representative_frame)}
        frames = []
        for epoch in self.epochs:
            neighbor_count = len({epoch.index - 1, epoch.index + 1} & sign_indices)
            if epoch.index not in sampled_indices:
                if (epoch.passed_classifier and neighbor_count) or (epoch.is_stationary and neighbor_count == 1):
                    frames.append(epoch.representative_frame)
            elif epoch.index in sign_indices and not neighbor_count and self._has_held_food(epoch):
                frames += epoch.sharp_frames[1:][-1:]
        return frames

    def select_meal_boundary_frames(self) -> list[TimedFrame]:
        """Return the frames of round 3: more views of each meal's start and end, for what was served and left."""
        frames = []
        for meal in self._detect_meals():
            inferences = (self.inferences[frame.frame_id] for frame in meal.key_frames)
            if any(inference.former_version and inference.dishes is not None for inference in inferences):
                continue  # A reprocess has kept its measurements, and a view by other models could not join them.
            frames += _select_start_frames(meal, self.epochs)
            frames += _select_end_frames(meal, self.settings.screen_threshold)
        return list(dict.fromkeys(frames))

    def detect_episodes(self) -> list[Episode]:
        """Return the meals, drinks and seen-only episodes in time order."""
        meals = [self._add_boundary_frames(meal) for meal in self._detect_meals()]
        episodes = meals + self._detect_drinks(meals) + self._detect_seen_only(meals)
        return sorted(episodes, key=lambda episode: episode.frames[0].captured_at)

    @cached_property
    def _sampled_epochs(self) -> list[Epoch]:
        return list(sample_epochs(self.epochs))

    @property
    def _meal_gap(self) -> timedelta:
        return timedelta(minutes=self.settings.meal_gap_minutes)

    def _get_scene(self, frame: TimedFrame) -> ScenePrediction | None:
        inference = self.inferences.get(frame.frame_id)
        return inference.scene if inference else None

    def _shows_intake(self, frame: TimedFrame) -> bool:
        """Return whether `frame` by itself is best explained by eating or drinking."""
        return compute_log_likelihoods(frame, self._get_scene(frame)).argmax() in (EATING, DRINKING)

    @cached_property
    def _observations(self) -> dict[int, list[Observation]]:
        """The results of rounds 1 and 2, by epoch index. Of two views, each stands for the frames nearer to it."""
        requested_ids = {frame.frame_id for frame in self.select_sampled_frames() + self.select_refinement_frames()}

        def observe_epoch(epoch: Epoch) -> list[Observation]:
            views = [frame for frame in epoch.frames if frame.frame_id in requested_ids]
            if not views:
                return [Observation(epoch, epoch.frames, epoch.representative_frame, None)]
            groups = groupby(
                epoch.frames, lambda frame: min(views, key=lambda view: abs(view.captured_at - frame.captured_at))
            )
            return [Observation(epoch, list(frames), view, self._get_scene(view)) for view, frames in groups]

        return {epoch.index: observe_epoch(epoch) for epoch in self.epochs}

    @cached_property
    def _posteriors(self) -> dict[int, np.ndarray]:
        """The probability of each activity, by epoch index."""
        posteriors: dict[int, np.ndarray] = {}
        for session in split_at_gaps(self.epochs, MAX_SESSION_GAP):
            posteriors |= compute_posteriors(self._list_observations(session))
        return posteriors

    def _list_observations(self, epochs: Iterable[Epoch]) -> list[Observation]:
        return [observation for epoch in epochs for observation in self._observations[epoch.index]]

    def _list_scenes(self, epochs: Iterable[Epoch]) -> list[tuple[TimedFrame, ScenePrediction]]:
        """Return the evaluated views of `epochs`, each with its prediction."""
        return [(view, scene) for _, _, view, scene in self._list_observations(epochs) if scene]

    def _group_epochs(self, activity: int, epochs: Sequence[Epoch], max_gap: timedelta) -> Iterator[list[Epoch]]:
        """Yield the `epochs` of each occasion of `activity`. It ends when no frame shows the activity for `max_gap`.

        An epoch that was not evaluated is no break, if the wearer stays in place.
        """

        def is_probable(epoch: Epoch) -> bool:
            posterior = self._posteriors[epoch.index]
            return posterior[[EATING, DRINKING]].sum() > 0.5 and activity == posterior[[EATING, DRINKING]].argmax()

        def shows_activity(epoch: Epoch) -> bool:
            observations = self._observations[epoch.index]
            return any(compute_log_likelihoods(view, scene)[activity] > 0 for _, _, view, scene in observations)

        def continues_activity(epoch: Epoch) -> bool:
            return shows_activity(epoch) or (epoch.is_stationary and not self._list_scenes([epoch]))

        probable_epochs = list(filter(is_probable, epochs))
        indices = [epoch.index for epoch in probable_epochs]
        for group in split_at_gaps(filter(continues_activity, probable_epochs), max_gap):
            if signs := list(filter(shows_activity, group)):
                yield probable_epochs[bisect_left(indices, signs[0].index) : bisect_right(indices, signs[-1].index)]

    def _build_episode(self, epochs: Sequence[Epoch], evidence: str, key_frames: Sequence[TimedFrame] = ()) -> Episode:
        activity = DRINKING if evidence == "drinking" else EATING
        confidence = calibrate_confidence(max(self._posteriors[epoch.index][activity] for epoch in epochs))
        frames = tuple(chain.from_iterable(epoch.frames for epoch in epochs))
        return Episode(frames, evidence, tuple(key_frames), confidence=confidence)

    def _add_boundary_frames(self, meal: Episode) -> Episode:
        """Return `meal` with the frames of round 3 that show served food among its key frames."""

        def shows_served_food(frame: TimedFrame) -> bool:
            scene = self._get_scene(frame)
            return bool(scene and _shows_served_food(frame, scene))

        start_frames = set(filter(shows_served_food, _select_start_frames(meal, self.epochs)))
        end_frames = set(filter(shows_served_food, _select_end_frames(meal, self.settings.screen_threshold)))
        key_frames = set(meal.key_frames)
        if len(key_frames) > 2 and len(end_frames) > 1:
            key_frames.remove(meal.key_frames[-2])  # It was kept only as a second view of the leftovers.
        key_frames |= start_frames | end_frames
        sorted_key_frames = sorted(key_frames, key=lambda frame: (frame.captured_at, frame.frame_id))
        return replace(meal, key_frames=tuple(sorted_key_frames))

    def _detect_meals(self) -> list[Episode]:
        meals = []
        occasions = self._group_epochs(EATING, self.epochs, self._meal_gap)
        for epochs in chain.from_iterable(map(self._split_off_snack, occasions)):
            food_frames = [epoch.representative_frame for epoch in epochs if self._has_served_food(epoch)]
            candidates = _sample_key_frames(select_confident_frames(food_frames, HIGH_CONFIDENCE_THRESHOLD))
            meals.append(self._build_episode(epochs, "eating", self._drop_redundant_frames(candidates)))
        return meals

    def _has_served_food(self, epoch: Epoch) -> bool:
        """Return whether the representative frame of `epoch` was evaluated, and shows food that is being eaten."""
        return any(_shows_served_food(view, scene) for view, scene in self._list_scenes([epoch])[:1])

    def _has_held_food(self, epoch: Epoch) -> bool:
        scene = self._get_scene(epoch.representative_frame)
        return bool(scene and scene.shows_held_food)

    def _shows_eaten_food(self, epoch: Epoch) -> bool:
        """Return whether `epoch` has served food that is held or being eaten, unlike a dish passed on a counter."""
        is_eating = any(
            estimate_activities(scene).eating >= DETECTION_THRESHOLD for _, scene in self._list_scenes([epoch])
        )
        return self._has_served_food(epoch) and (is_eating or self._has_held_food(epoch))

    def _split_off_snack(self, epochs: list[Epoch]) -> list[list[Epoch]]:
        """Return `epochs` as one occasion, or as two if the wearer left the table and later ate only from the hand."""
        food_epochs = list(filter(self._shows_eaten_food, epochs))
        held_epochs = list(takewhile(self._has_held_food, food_epochs[::-1]))
        if not 0 < len(held_epochs) < len(food_epochs):
            return [epochs]
        last_at_table, first_held = food_epochs[-len(held_epochs) - 1], held_epochs[-1]
        between = (epoch for epoch in self.epochs if last_at_table.index <= epoch.index < first_held.index)
        has_moved = not all(epoch.is_stationary for epoch in between)
        has_left = has_moved and not is_same_scene(last_at_table.frames, first_held.frames)
        if not has_left or measure_gap(last_at_table, first_held) < self._meal_gap / 2:
            return [epochs]
        return [epochs[: epochs.index(last_at_table) + 1], epochs[epochs.index(first_held) :]]

    def _drop_redundant_frames(self, frames: Sequence[TimedFrame]) -> list[TimedFrame]:
        """Return `frames` without those that closely follow one with the same dishes. The last two are always kept."""

        def list_dish_kinds(frame: TimedFrame) -> list[str]:
            return sorted(dish.kind for dish in self.inferences[frame.frame_id].scene.dishes)

        kept: list[TimedFrame] = []
        for frame in frames[:-2]:
            is_recent = bool(kept) and frame.captured_at - kept[-1].captured_at <= _KEY_FRAME_INTERVAL
            if not is_recent or list_dish_kinds(frame) != list_dish_kinds(kept[-1]):
                kept.append(frame)
        return [*kept, *frames[-2:]]

    def _detect_seen_only(self, meals: Sequence[Episode]) -> list[Episode]:
        """Return the episodes outside `meals` in which food is handled, or is visible too briefly for a meal."""

        def shows_food(epoch: Epoch) -> bool:
            scenes = self._list_scenes([epoch])
            return any(_is_handled(scene) or _shows_served_food(view, scene) for view, scene in scenes)

        episodes = []
        for epochs in split_at_gaps(filter(shows_food, _select_epochs_outside(meals, self.epochs)), self._meal_gap):
            if all(frame.non_wear_reason == "still" for epoch in epochs for frame in epoch.frames):
                evidence = "camera_still"
            else:
                is_handled = any(_is_handled(scene) for _, scene in self._list_scenes(epochs))
                evidence = "not_served" if is_handled else "glimpse"
            episodes.append(self._build_episode(epochs, evidence))
        return episodes

    def _detect_drinks(self, meals: Sequence[Episode]) -> list[Episode]:
        """Return the drinks outside `meals`. The cup of a meal is counted there, also just before and after it."""
        meals_with_cup = [meal for meal in meals if self._has_cup(meal)]
        drink_epochs = []
        for epochs in self._group_epochs(DRINKING, _select_epochs_outside(meals, self.epochs), _MAX_SIP_GAP):
            first, last = epochs[0].frames[0], epochs[-1].frames[-1]
            is_beside_meal = any(
                meal.contains_frame(frame, _MEAL_CUP_MARGIN) for meal in meals_with_cup for frame in (first, last)
            )
            if not is_beside_meal or last.captured_at - first.captured_at > _MAX_SAME_DRINK_GAP:
                drink_epochs += epochs
        drinks = []
        for epochs in split_at_gaps(drink_epochs, _MAX_SAME_DRINK_GAP):
            cup_frames = [view for view, scene in self._list_scenes(epochs) if scene.shows_cup]
            drinks.append(self._build_episode(epochs, "drinking", _sample_key_frames(cup_frames)))
        return drinks

    def _has_cup(self, meal: Episode) -> bool:
        return any(self.inferences[frame.frame_id].scene.shows_cup for frame in meal.key_frames)


def _shows_served_food(frame: TimedFrame, scene: ScenePrediction) -> bool:
    """Return whether `scene` has a dish of food, and is likelier during a meal than during `other`."""
    log_likelihoods = compute_log_likelihoods(frame, scene)
    return scene.shows_food and log_likelihoods[EATING] > log_likelihoods[OTHER] and not _is_handled(scene)


def _is_handled(scene: ScenePrediction) -> bool:
    activities = estimate_activities(scene)
    return activities.preparing + activities.shopping >= DETECTION_THRESHOLD


def _sample_key_frames(frames: Sequence[TimedFrame]) -> Sequence[TimedFrame]:
    """Return at most `_MAX_KEY_FRAME_COUNT` evenly spaced `frames`, including the last two, which show leftovers."""
    if len(frames) <= _MAX_KEY_FRAME_COUNT:
        return frames
    indices = np.linspace(0, len(frames) - 2, _MAX_KEY_FRAME_COUNT - 1).round().astype(int)
    return [*(frames[index] for index in indices.tolist()), frames[-1]]


def _select_start_frames(meal: Episode, epochs: Sequence[Epoch]) -> list[TimedFrame]:
    """Return further sharp frames from the epoch of the first key frame of `meal`, and from the next epoch."""
    if not meal.key_frames:
        return []
    start = bisect_left(epochs, meal.key_frames[0].captured_at, key=lambda epoch: epoch.frames[-1].captured_at)
    frames = []
    for epoch in epochs[start : start + 2]:
        if epoch.passed_classifier and meal.contains_frame(epoch.representative_frame):
            frames += epoch.sharp_frames[1:]
    return frames[:_MAX_START_FRAME_COUNT]


def _select_end_frames(meal: Episode, min_food_score: float) -> list[TimedFrame]:
    """Return the last sharp frames of `meal` whose food score is at least `min_food_score`, if it has key frames.

    Leftovers have a lower food score and less detail than a full dish, so these are compared only with each other.
    """
    frames = [timed for timed in meal.frames if timed.frame.food_score >= min_food_score]
    if not (meal.key_frames and frames):
        return []
    return drop_blurred_frames(frames[-_MAX_END_FRAME_COUNT - 1 :])[-_MAX_END_FRAME_COUNT:]


def _select_epochs_outside(episodes: Sequence[Episode], epochs: Sequence[Epoch]) -> list[Epoch]:
    """Return the `epochs` that lie in none of `episodes`, which must be disjoint and in time order."""
    start_times = [episode.frames[0].captured_at for episode in episodes]
    end_times = [episode.frames[-1].captured_at for episode in episodes]

    def is_outside(epoch: Epoch) -> bool:
        # As many episodes have ended as have started.
        captured_at = epoch.representative_frame.captured_at
        return bisect_right(start_times, captured_at) == bisect_left(end_times, captured_at)

    return list(filter(is_outside, epochs))
