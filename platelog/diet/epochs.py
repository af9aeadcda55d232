"""Splits a participant's frames into two-minute epochs, and selects the epochs that the scene model evaluates.

Every selection depends only on time, pixels and coarse thresholds, so model servers whose outputs differ in the last
digits select the same frames.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import groupby
from statistics import median_high

import numpy as np

from platelog.schemas.records import FrameInference, TimedFrame
from platelog.schemas.settings import Settings

Inferences = Mapping[str, FrameInference]
"""Inferences by frame id."""

EPOCH_DURATION = timedelta(minutes=2)
DETECTION_THRESHOLD = 0.5
HIGH_CONFIDENCE_THRESHOLD = 0.8

_EPOCHS_PER_HOUR = timedelta(hours=1) // EPOCH_DURATION
_LOW_CONFIDENCE_THRESHOLD = 0.05
_MIN_FAINT_SIGHTING_DURATION = timedelta(seconds=65)
_MIN_SHARPNESS_RATIO = 0.7
_MAX_STATIONARY_COLOR_DISTANCE = 22  # Views of one scene differ by up to about 20, and different scenes by about 30.
_COLOR_WEIGHTS = np.repeat([1, 3, 3], 5)  # For five quantiles each of brightness, blueness and redness.
_MAX_COLOR_SAMPLE_COUNT = 8


@dataclass(frozen=True)
class Epoch:
    """The frames of two minutes that pass the frame classifier or, if none does, all that were worn."""

    index: int
    """The number of epochs since the start of Unix time."""
    frames: tuple[TimedFrame, ...]
    passed_classifier: bool
    is_stationary: bool

    @cached_property
    def representative_frame(self) -> TimedFrame:
        """The frame whose scene prediction applies to the whole epoch."""
        return self.sharp_frames[0]

    @property
    def sharp_frames(self) -> list[TimedFrame]:
        """The frames that are most likely to show food, without the blurred ones."""
        min_food_score = HIGH_CONFIDENCE_THRESHOLD if self.passed_classifier else _LOW_CONFIDENCE_THRESHOLD
        return drop_blurred_frames(select_confident_frames(self.frames, min_food_score))


def split_epochs(timed_frames: Sequence[TimedFrame], settings: Settings) -> list[Epoch]:
    """Return the epochs with wear or with food in view. `timed_frames` must be in time order."""
    usable_frames = (frame for frame in timed_frames if not frame.is_prolonged_non_wear)
    frames_by_index = {index: list(group) for index, group in groupby(usable_frames, _compute_epoch_index)}
    epochs = []
    for index, frames in frames_by_index.items():
        worn_frames = _select_worn_frames(frames)
        next_frames = _select_worn_frames(frames_by_index.get(index + 1) or frames_by_index.get(index + 2, []))
        is_stationary = is_same_scene(worn_frames, next_frames)
        food_frames = [timed for timed in frames if timed.frame.food_score >= settings.screen_threshold]
        if food_frames:
            confident_frames = tuple(select_confident_frames(food_frames, DETECTION_THRESHOLD))
            epochs.append(Epoch(index, confident_frames, passed_classifier=True, is_stationary=is_stationary))
        elif worn_frames:
            epochs.append(Epoch(index, tuple(worn_frames), passed_classifier=False, is_stationary=is_stationary))
    return epochs


def select_confident_frames(frames: Sequence[TimedFrame], min_food_score: float) -> Sequence[TimedFrame]:
    """Return the frames whose `food_score` is at least `min_food_score`, or all `frames` if there are none."""
    return [timed for timed in frames if timed.frame.food_score >= min_food_score] or frames


def drop_blurred_frames(frames: Sequence[TimedFrame]) -> list[TimedFrame]:
    """Return `frames`, of which there must be one, without those that are much less sharp than their median."""
    min_sharpness = _MIN_SHARPNESS_RATIO * median_high(timed.frame.statistics.sharpness for timed in frames)
    return [timed for timed in frames if timed.frame.statistics.sharpness >= min_sharpness]


def split_at_gaps(epochs: Iterable[Epoch], max_gap: timedelta) -> list[list[Epoch]]:
    """Return `epochs` in groups, split wherever consecutive epochs are more than `max_gap` apart."""
    groups: list[list[Epoch]] = []
    for epoch in epochs:
        if not groups or measure_gap(groups[-1][-1], epoch) > max_gap:
            groups.append([])
        groups[-1].append(epoch)
    return groups


def sample_epochs(epochs: Sequence[Epoch]) -> Iterator[Epoch]:
    """Yield the epochs that the scene model always evaluates: those with food, and a grid of the stationary ones.

    The grid repeats every hour, so that neither a late frame nor a corrected time zone shifts it.
    """
    stationary_indices = {epoch.index for epoch in epochs if epoch.is_stationary}
    for epoch in epochs:
        index = epoch.index
        if epoch.passed_classifier and not _is_faint_glimpse(epoch):
            yield epoch
        elif epoch.is_stationary and index % 2 == 0 and {index - 1, index + 1} & stationary_indices:
            is_idle = epoch.representative_frame.frame.food_score < _LOW_CONFIDENCE_THRESHOLD
            if index % _EPOCHS_PER_HOUR % 4 == 0 or not (is_idle and {index - 2, index + 2} <= stationary_indices):
                yield epoch


def measure_gap(earlier: Epoch, later: Epoch) -> timedelta:
    return later.frames[0].captured_at - earlier.frames[-1].captured_at


def _is_faint_glimpse(epoch: Epoch) -> bool:
    """Return whether `epoch` has no confident frame, and only one brief sighting of food."""
    if epoch.representative_frame.frame.food_score >= HIGH_CONFIDENCE_THRESHOLD:
        return False
    wear_durations = [frame.wear_duration for frame in epoch.frames]
    is_continuous = sum(wear_durations[:-1], timedelta()) == epoch.frames[-1].captured_at - epoch.frames[0].captured_at
    return is_continuous and sum(wear_durations, timedelta()) < _MIN_FAINT_SIGHTING_DURATION


def _compute_epoch_index(frame: TimedFrame) -> int:
    return int(frame.captured_at.timestamp() // EPOCH_DURATION.total_seconds())


def _select_worn_frames(frames: Sequence[TimedFrame]) -> list[TimedFrame]:
    return [frame for frame in frames if not frame.non_wear_reason]


def is_same_scene(frames: Sequence[TimedFrame], other_frames: Sequence[TimedFrame]) -> bool:
    """Return whether the median colour distance between samples of both sequences is small. False if one is empty."""
    if not frames or not other_frames:
        return False
    differences = np.abs(_sample_colors(frames)[:, None] - _sample_colors(other_frames))
    distance = float(np.median(differences @ _COLOR_WEIGHTS)) / len(_COLOR_WEIGHTS)
    return distance < _MAX_STATIONARY_COLOR_DISTANCE


def _sample_colors(frames: Sequence[TimedFrame]) -> np.ndarray:
    """Return the colour quantiles of evenly spaced `frames`, with shape (samples, 15)."""
    stride = len(frames) // _MAX_COLOR_SAMPLE_COUNT + 1
    return np.array([timed.frame.statistics.color_quantiles for timed in frames[::stride]])
