"""Joins two eating episodes into one meal if a dish that was left in the first returns in the second."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from platelog.diet.episodes import Episode
from platelog.diet.epochs import Inferences
from platelog.diet.similarity import compute_cosine_similarity, compute_food_overlap
from platelog.schemas.records import DRINK_CONTAINERS, VESSELS, DishObservation, FrameInference

_MAX_BREAK = timedelta(minutes=45)
_COMPARED_VIEW_COUNT = 2
_MIN_SCORE = 0.92
_SAME_FOOD_BONUS = 0.12  # Only in a vessel: a second apple looks like the first, and is the same food.
_MAX_AMOUNT_RATIO = 1.3
_MIN_GRAMS = 20


def join_resumed_episodes(episodes: Sequence[Episode], inferences: Inferences) -> list[Episode]:
    """Return `episodes`, which are in time order, with each that resumes the previous meal joined to that meal."""
    joined: list[Episode] = []
    meal_index = None
    for episode in episodes:
        if episode.evidence != "eating":
            joined.append(episode)
        elif meal_index is not None and _is_resumed(meal := joined[meal_index], episode, inferences):
            joined[meal_index] = replace(
                meal,
                frames=meal.frames + episode.frames,
                key_frames=meal.key_frames + episode.key_frames,
                is_pending=episode.is_pending,
                confidence=max(meal.confidence or 0, episode.confidence or 0) or None,
            )
        else:
            meal_index = len(joined)
            joined.append(episode)
    return joined


def _is_resumed(meal: Episode, episode: Episode, inferences: Inferences) -> bool:
    """Return whether the first views of `episode` show a dish of the last views of `meal`.

    Both must start on one date, because an update derives the meals of a date without those of the others.
    """
    start = episode.frames[0]
    if start.captured_at - meal.frames[-1].captured_at > _MAX_BREAK or start.local_date != meal.frames[0].local_date:
        return False
    if any(inferences[frame.frame_id].dishes is None for frame in episode.key_frames):
        return False
    last_views = [inferences[frame.frame_id] for frame in meal.key_frames[-_COMPARED_VIEW_COUNT:]]
    first_views = [inferences[frame.frame_id] for frame in episode.key_frames[:_COMPARED_VIEW_COUNT]]
    return any(
        _is_same_dish(left, returned)
        for last_view in last_views
        for first_view in first_views
        if last_view.former_version == first_view.former_version
        for left in _list_food_dishes(last_view)
        for returned in _list_food_dishes(first_view)
    )


def _list_food_dishes(inference: FrameInference) -> list[DishObservation]:
    dishes = (dish for dish in inference.dishes or () if dish.kind not in DRINK_CONTAINERS)
    return [dish for dish in dishes if dish.grams >= _MIN_GRAMS and not dish.is_out_of_reach]


def _is_same_dish(left: DishObservation, returned: DishObservation) -> bool:
    """Return whether `returned` looks like `left`, and holds no more food."""
    score = compute_cosine_similarity(left.appearance_embedding, returned.appearance_embedding)
    scale_ratio = 1.0
    if left.kind in VESSELS and returned.kind in VESSELS:
        score += _SAME_FOOD_BONUS * compute_food_overlap(returned.items, left.items)
        if left.width_log_std is not None:
            scale_ratio = returned.width_cm / left.width_cm
    return score >= _MIN_SCORE and returned.grams <= _MAX_AMOUNT_RATIO * left.grams * scale_ratio**3
