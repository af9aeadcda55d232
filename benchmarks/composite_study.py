"""Builds a composite study: camera days with known meals, assembled from the dev photos of the labelled sets.

    python -m benchmarks.composite_study DATA OUT [--participants 2] [--hours 12] [--size 640x480] [--plain]

Writes `OUT/study`, with one day for each participant, and `OUT/truth.csv` for `benchmarks.meals` and
`platelog evaluate --episodes`. A day is first-person stills, with a scene about every half hour: a meal or snack whose
plate may be edge-on, cut off, dark, beside a companion's or out of view; a drink; cooking; shopping; another person's
table; or darkness. Frames are 1 to 120 s apart.

A plain day, for timing, has a frame every `--interval` seconds and only a meal every three hours: a weighed Nutrition5k
plate seen from above, or a canteen tray before and after eating.
"""

import argparse
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import groupby
from pathlib import Path
from random import Random

import pandas as pd
from PIL import Image

from benchmarks.composite_scenes import MIN_PLATE_KCAL, Scene, ScenePlanner, View, read_dev_labels

STUDY_DATE = date(2026, 6, 1)
MEAL_INTERVAL = timedelta(hours=3)
MEAL_DURATION = timedelta(minutes=12)
MEAL_OFFSET_MINUTES = (15, 45)
"""The range of a meal's start within its `MEAL_INTERVAL`."""
TRAY_PROBABILITY = 0.25
MAX_FRAMES_PER_STILL = 6
MAX_CROP_FRACTION = 0.02
JPEG_QUALITY = 85


@dataclass(frozen=True)
class StudySpec:
    participant_count: int = 2
    hours: float = 12
    frame_size: tuple[int, int] = (640, 480)
    """Width and height in pixels."""
    interval_seconds: int = 20
    start_time: time = time(8)
    seed: int = 0
    is_plain: bool = False
    """Whether the days have only tidy meals. Only then does `interval_seconds` apply."""


@dataclass(frozen=True)
class MealPhotos:
    paths: tuple[Path, ...]
    """In order; each is shown for an equal part of the meal."""
    kcal: float | None = None
    """None if the meal was not weighed."""


@dataclass(frozen=True)
class SourcePhotos:
    stills: list[Path]
    plates: list[MealPhotos]
    trays: list[MealPhotos]


@dataclass(frozen=True)
class Meal:
    frame_times: list[datetime]
    photos: MealPhotos


def build_composite_study(data_directory: Path, output_directory: Path, spec: StudySpec) -> None:
    """Write `study/` and `truth.csv` to `output_directory`. The same `spec` and data give the same files."""
    start = datetime.combine(STUDY_DATE, spec.start_time)
    end = start + timedelta(hours=spec.hours)
    plan_day: Callable[[Random], Iterator[Scene]]
    if spec.is_plain:
        offsets_seconds = range(0, math.ceil(spec.hours * 3600), spec.interval_seconds)
        frame_times = [start + timedelta(seconds=offset) for offset in offsets_seconds]
        plan_day = partial(_plan_plain_day, frame_times, _load_source_photos(data_directory))
    else:
        plan_day = partial(ScenePlanner(data_directory).plan_day, start, end)

    def write_participant(number: int) -> list[tuple]:
        participant_id = f"P{number:02}"
        random = Random(f"{spec.seed}/{participant_id}")
        scenes = list(plan_day(random))
        views = {time: view for scene in scenes for time, view in scene.views.items()}
        _write_frames(output_directory / "study" / participant_id, views, spec.frame_size, random)
        coded_scenes = (scene for scene in scenes if scene.kind)
        return [(participant_id, min(scene.views), max(scene.views), scene.kind, scene.kcal) for scene in coded_scenes]

    with ThreadPoolExecutor() as executor:  # Pillow releases the GIL.
        rows = [row for rows in executor.map(write_participant, range(1, spec.participant_count + 1)) for row in rows]
    truth = pd.DataFrame(rows, columns=["participant_id", "start", "end", "kind", "kcal"])
    truth.to_csv(output_directory / "truth.csv", index=False)


def _plan_plain_day(frame_times: Sequence[datetime], sources: SourcePhotos, random: Random) -> Iterator[Scene]:
    """Yield a scene with all of `frame_times`, then each meal's part of it."""
    meals = list(_plan_meals(frame_times, sources, random))
    views = {time: View(path) for time, path in _assign_photos(frame_times, meals, sources.stills, random).items()}
    yield Scene(None, views)
    for meal in meals:
        yield Scene("meal", {time: views[time] for time in meal.frame_times}, meal.photos.kcal)


def _load_source_photos(data_directory: Path) -> SourcePhotos:
    plates = read_dev_labels(data_directory, "nutrition5k").query(f"view == 'top' and kcal > {MIN_PLATE_KCAL}")
    trays = read_dev_labels(data_directory, "leftovers").pivot(index="group", columns="stage", values="path")
    return SourcePhotos(
        stills=list(read_dev_labels(data_directory, "first-person").path),
        plates=[MealPhotos((path,), kcal) for path, kcal in zip(plates.path, plates.kcal, strict=True)],
        trays=[MealPhotos(paths) for paths in zip(trays.before, trays.after3, strict=True)],
    )


def _plan_meals(frame_times: Sequence[datetime], sources: SourcePhotos, random: Random) -> Iterator[Meal]:
    """Yield a meal for each `MEAL_INTERVAL`, unless it would outlast `frame_times` or fall between two of them."""
    for index in range((frame_times[-1] - frame_times[0]) // MEAL_INTERVAL + 1):
        start = frame_times[0] + index * MEAL_INTERVAL + timedelta(minutes=random.uniform(*MEAL_OFFSET_MINUTES))
        end = start + MEAL_DURATION
        meal_times = [frame_time for frame_time in frame_times if start <= frame_time < end]
        if meal_times and end <= frame_times[-1]:
            candidates = sources.trays if random.random() < TRAY_PROBABILITY else sources.plates
            yield Meal(meal_times, random.choice(candidates))


def _assign_photos(
    frame_times: Sequence[datetime], meals: Sequence[Meal], stills: Sequence[Path], random: Random
) -> dict[datetime, Path]:
    """Return the path of the photo to show at each of `frame_times`, in time order."""
    still_paths: list[Path] = []
    while len(still_paths) < len(frame_times):
        still_paths += [random.choice(stills)] * random.randint(1, MAX_FRAMES_PER_STILL)
    photo_paths = dict(zip(frame_times, still_paths, strict=False))
    for meal in meals:
        for index, frame_time in enumerate(meal.frame_times):
            photo_paths[frame_time] = meal.photos.paths[index * len(meal.photos.paths) // len(meal.frame_times)]
    return photo_paths


def _write_frames(directory: Path, views: dict[datetime, View], frame_size: tuple[int, int], random: Random) -> None:
    """Write a JPEG with an Autographer file name for each time in `views`.

    Each frame is a different random crop. Equal frames would count as duplicates, or as a camera that is not worn.
    """
    directory.mkdir(parents=True, exist_ok=True)
    for view, numbered_times in groupby(enumerate(views), key=lambda entry: views[entry[1]]):
        photo = view.render_image(frame_size[1] / frame_size[0])
        for index, frame_time in numbered_times:
            left, top, right, bottom = (random.uniform(0, MAX_CROP_FRACTION) * extent for extent in photo.size * 2)
            crop_box = (left, top, photo.width - right, photo.height - bottom)
            frame = photo.resize(frame_size, Image.Resampling.BILINEAR, crop_box)
            frame.save(directory / f"B{index:08}_21COMP_{frame_time:%Y%m%d_%H%M%S}E.JPG", quality=JPEG_QUALITY)


def parse_frame_size(text: str) -> tuple[int, int]:
    """Return the width and height in `text`, such as `640x480`."""
    width, height = text.split("x")
    return int(width), int(height)


def main() -> None:
    defaults = StudySpec()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory of the labelled sets")
    parser.add_argument("out", type=Path, help="a new or empty directory")
    parser.add_argument("--participants", type=int, default=defaults.participant_count)
    parser.add_argument("--hours", type=float, default=defaults.hours)
    parser.add_argument("--size", type=parse_frame_size, default=defaults.frame_size, metavar="WIDTHxHEIGHT")
    parser.add_argument("--interval", type=int, default=defaults.interval_seconds, metavar="SECONDS")
    parser.add_argument("--start", type=time.fromisoformat, default=defaults.start_time, metavar="HH:MM")
    parser.add_argument("--seed", type=int, default=defaults.seed)
    parser.add_argument("--plain", action="store_true", help="only tidy meals, and a frame every --interval seconds")
    args = parser.parse_args()
    for name in ("participants", "hours", "interval"):
        if getattr(args, name) <= 0:
            parser.error(f"--{name} is {getattr(args, name)}, but must be positive")
    if (args.out / "study").exists():
        parser.error(f"{args.out / 'study'} exists, but the frames need a new directory")
    spec = StudySpec(args.participants, args.hours, args.size, args.interval, args.start, args.seed, args.plain)
    build_composite_study(args.data, args.out, spec)


if __name__ == "__main__":
    main()
