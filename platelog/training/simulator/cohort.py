"""Writes a small study: two participants with two days each, in the directory layout of their cameras."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import ExifTags, Image

from platelog.training.simulator.meals import MealTable
from platelog.training.simulator.rendering import Portion
from platelog.training.simulator.rooms import render_room
from platelog.training.simulator.tableware import RoundDish

_FRAME_SIZE = (640, 480)
_MEAL_DURATION = timedelta(minutes=8)
_MEAL_FRAME_INTERVAL = timedelta(seconds=40)
_IDLE_FRAME_INTERVAL = timedelta(minutes=3)
_VIEWS_PER_MEAL = 2
# Successive frames show different rooms: the scene model runs throughout a stationary period, slowing the demo.
_ROOM_COUNT = 9


@dataclass(frozen=True)
class GroundTruthMeal:
    """The foods that were served. `start` and `end` are the camera times of the first and last frame that show them."""

    participant_id: str
    start: datetime
    end: datetime
    foods: tuple[Portion, ...]


@dataclass(frozen=True)
class _Day:
    participant_id: str
    start: datetime
    hours: int
    meals: dict[str, list[RoundDish]]
    """The dishes of each meal, by its earliest start as "HH:MM"."""

    def schedule_frames(self) -> Iterator[tuple[datetime, str | None]]:
        """Yield the time of each frame, and the key in `meals` of the meal that it shows or None."""
        now = self.start
        pending_keys = sorted(self.meals)
        while now <= self.start + timedelta(hours=self.hours):
            if pending_keys and f"{now:%H:%M}" >= pending_keys[0]:
                meal_key = pending_keys.pop(0)
                for index in range(_MEAL_DURATION // _MEAL_FRAME_INTERVAL + 1):
                    yield now + index * _MEAL_FRAME_INTERVAL, meal_key
                now += _MEAL_DURATION
            else:
                yield now, None
            now += _IDLE_FRAME_INTERVAL


def _make_plate(*foods: str, diameter_cm: float = 27) -> RoundDish:
    return RoundDish(diameter_cm, foods)


def _make_bowl(food: str) -> RoundDish:
    return RoundDish(16, (food,), is_bowl=True)


_DAYS = (
    _Day(
        "P01",
        datetime(2025, 3, 3, 7, 10),
        hours=13,
        meals={
            "07:40": [_make_plate("fried egg", "toast"), _make_bowl("strawberries")],
            "12:30": [_make_plate("chicken breast", "white rice", "broccoli"), _make_bowl("tomato soup")],
            "18:50": [_make_plate("grilled salmon", "green peas", "cooked carrots"), _make_bowl("white rice")],
        },
    ),
    _Day(
        "P01",
        datetime(2025, 3, 4, 7, 25),
        hours=13,
        meals={
            "07:55": [_make_plate("fried egg", "toast"), _make_plate("orange slices", diameter_cm=20)],
            "12:45": [_make_plate("pasta with tomato sauce"), _make_bowl("garden salad")],
            "19:05": [_make_plate("grilled salmon", "white rice", "broccoli"), _make_bowl("strawberries")],
        },
    ),
    _Day(
        "P02",
        datetime(2025, 3, 3, 8, 0),
        hours=13,
        meals={
            "08:30": [_make_plate("sausage", "fried egg", "toast")],
            "13:10": [_make_plate("pepperoni pizza")],
            "19:40": [_make_plate("steak", "french fries")],
        },
    ),
    _Day(
        "P02",
        datetime(2025, 3, 4, 8, 45),
        hours=5,
        meals={"09:05": [_make_plate("pancakes", diameter_cm=22)], "12:55": [_make_plate("sausage", "french fries")]},
    ),
)


def count_cohort_frames() -> int:
    """Return the number of frames that `write_cohort` writes."""
    return sum(1 for day in _DAYS for _ in day.schedule_frames())


def write_cohort(study_directory: Path, on_frame: Callable[[], None] | None = None) -> list[GroundTruthMeal]:
    """Write the same frames on every call, calling `on_frame` after each, and return the meals that they show."""
    # No integer seed gives a sequence with a spawn key, so none of these meals can be in the training data.
    seeds = np.random.SeedSequence(0).spawn(len(_DAYS))
    width, height = _FRAME_SIZE
    meals = []
    for day, rng in zip(_DAYS, map(np.random.default_rng, seeds), strict=True):
        schedule = list(day.schedule_frames())
        meal_views = {}
        for key, dishes in day.meals.items():
            table = MealTable(dishes, rng, cell_cm=0.06)
            meal_views[key] = [_render_chest_view(table, rng) for _ in range(_VIEWS_PER_MEAL)]
            times = [time for time, meal_key in schedule if meal_key == key]
            meals.append(GroundTruthMeal(day.participant_id, times[0], times[-1], table.foods))
        noise = rng.integers(0, 4, (2 * height, width, 3), np.uint8)
        rooms = [render_room(rng, _FRAME_SIZE) for _ in range(_ROOM_COUNT)]
        for index, (time, meal_key) in enumerate(schedule):
            view = meal_views[meal_key][index % _VIEWS_PER_MEAL] if meal_key else rooms[index % _ROOM_COUNT]
            frame = cv2.add(_add_jitter(view, rng), noise[rng.integers(height) :][:height])
            _save_frame(frame, study_directory / day.participant_id, time)
            if on_frame:
                on_frame()
    return meals


def _render_chest_view(table: MealTable, rng: Generator) -> np.ndarray:
    # Supersampled, for smooth edges. `fill_fraction` leaves a margin for `_add_jitter`.
    shot = table.render_shot(
        (960, 720), elevation=rng.uniform(48, 64), roll=rng.normal(0, 2), fill_fraction=rng.uniform(0.78, 0.84)
    )
    return cv2.resize(shot.image, _FRAME_SIZE, interpolation=cv2.INTER_AREA)


def _add_jitter(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `image` with a small random rotation, shift and change of exposure, as between successive frames."""
    transform = cv2.getRotationMatrix2D((_FRAME_SIZE[0] / 2, _FRAME_SIZE[1] / 2), rng.uniform(-1.5, 1.5), 1.07)
    transform[:, 2] = transform[:, 2] + rng.uniform(-7, 7, 2)
    warped = cv2.warpAffine(image, transform, _FRAME_SIZE, borderMode=cv2.BORDER_REPLICATE)
    return cv2.convertScaleAbs(warped, alpha=rng.uniform(0.95, 1.02))


def _save_frame(image: np.ndarray, participant_directory: Path, time: datetime) -> None:
    path = participant_directory / f"DATA/{time:%Y_%m_%d/%H}/B00000003_21DEMO_{time:%Y%m%d_%H%M%S}E.JPG"
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: f"{time:%Y:%m:%d %H:%M:%S}"}
    Image.fromarray(image).save(path, quality=88, exif=exif)
