"""`platelog run` without sampling, so that it does the same inference as the stock pipeline.

The scene model runs on every frame that reaches `screen_threshold`, and the plate model on all their dishes.

    python -m benchmarks.every_frame STUDY LOG
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from platelog.cli import main
from platelog.incremental.updates import ParticipantUpdate
from platelog.schemas.records import TimedFrame
from platelog.transforms import meals
from platelog.transforms.elements import UpdateWithEpisodes


def select_food_frames(update: ParticipantUpdate) -> list[TimedFrame]:
    """Return all frames of `update` whose `food_score` is at least `screen_threshold`."""
    timed_frames, _ = update.state.get_timeline(update.settings)
    threshold = update.settings.screen_threshold
    return [timed_frame for timed_frame in timed_frames if timed_frame.frame.food_score >= threshold]


def select_no_frames(_: ParticipantUpdate) -> list[TimedFrame]:
    return []


def select_food_frames_as_key_frames(element: UpdateWithEpisodes) -> list[TimedFrame]:
    return select_food_frames(element.update)


@contextmanager
def disable_sampling() -> Iterator[None]:
    """Patch the pipeline so that its first round selects every food frame, and each of them is a key frame."""
    with (
        patch.object(ParticipantUpdate, "select_sampled_frames", select_food_frames),
        patch.object(ParticipantUpdate, "select_refinement_frames", select_no_frames),
        patch.object(ParticipantUpdate, "select_meal_boundary_frames", select_no_frames),
        patch.object(meals, "_select_key_frames", select_food_frames_as_key_frames),
    ):
        yield


if __name__ == "__main__":
    sys.argv.insert(1, "run")
    with disable_sampling():
        main()
