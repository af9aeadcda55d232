"""Plans the scenes of a hard composite day, from the dev photos of the labelled sets, and renders their views."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from random import Random

import pandas as pd
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from platelog.training.datasets import LABELS_DIRECTORY

INTERVALS_SECONDS = (1, 10, 20, 30, 60, 120)
MIN_PLATE_KCAL = 100

_SCENE_CYCLE = ("cooking", "meal", "drink", "other_table", "snack", "shopping", "meal", "darkness")
_SCENE_MINUTES = {
    "meal": (10, 25),
    "snack": (3, 6),
    "drink": (4, 25),
    "cooking": (8, 20),
    "shopping": (4, 10),
    "darkness": (5, 10),
    "other_table": (0.1, 0.5),
}
_TRUTH_KINDS = {"cooking": "seen_only", "shopping": "seen_only", "other_table": "seen_only", "darkness": "none"}
_PAUSE_MINUTES = (18, 28)  # Longer than the default `meal_gap_minutes`.
_MIN_PAUSE_INTERVAL_SECONDS = 20
_HOLD_SECONDS = (10, 100)
_LOOK_AWAY_FRACTIONS = (0, 0.3, 0.6)
_DARK_BRIGHTNESS = 0.3
_LAYOUT_BOXES = {"edge_on": (0.1, 0.6, 0.9, 0.95), "cut": (0.25, 0.5, 1.15, 1.35), "far": (0.33, 0.12, 0.67, 0.34)}
"""The left, top, right and bottom of a pasted dish, as fractions of the frame."""


@dataclass(frozen=True)
class View:
    """The photo `path`, with each of `dishes`, a photo and a key of `_LAYOUT_BOXES`, pasted into it."""

    path: Path
    dishes: tuple[tuple[Path, str], ...] = ()
    brightness: float = 1

    def render_image(self, aspect_ratio: float) -> Image.Image:
        """Return the view in RGB, cropped to `aspect_ratio`, which is its height over its width."""
        with Image.open(self.path) as source:
            image = ImageOps.fit(source.convert("RGB"), (source.width, round(source.width * aspect_ratio)))
        for path, layout in self.dishes:
            box = (round(side * extent) for side, extent in zip(_LAYOUT_BOXES[layout], image.size * 2, strict=True))
            left, top, right, bottom = box
            with Image.open(path) as source:
                dish = source.convert("RGB").resize((right - left, bottom - top))
            mask = Image.new("L", dish.size)
            ImageDraw.Draw(mask).ellipse((0, 0, *dish.size), fill=255)
            image.paste(dish, (left, top), mask.filter(ImageFilter.GaussianBlur(2)))
        return ImageEnhance.Brightness(image).enhance(self.brightness)


@dataclass(frozen=True)
class Scene:
    """`kind` is as in a file of coded episodes, or None for a pause. `kcal` is None unless the food was weighed."""

    kind: str | None
    views: dict[datetime, View]
    kcal: float | None = None


def read_dev_labels(data_directory: Path, set_name: str) -> pd.DataFrame:
    """Return the dev rows of the set `set_name`, with the column `path` added."""
    labels = pd.read_csv(data_directory / set_name / "labels.csv").query("split == 'dev'")
    return labels.assign(path=[data_directory / set_name / image for image in labels.image])


class ScenePlanner:
    def __init__(self, data_directory: Path) -> None:
        def list_paths(set_name: str, query: str = "index >= 0") -> list[Path]:
            return list(read_dev_labels(data_directory, set_name).query(query).path)

        stills = pd.read_csv(LABELS_DIRECTORY / "activities.csv").query("split == 'dev'")
        stills["path"] = [data_directory / row.set / row.image for row in stills.itertuples()]
        self._stills = list(stills.query("activity == 'other' and not unsure").path)
        plates = read_dev_labels(data_directory, "nutrition5k").query(f"kcal > {MIN_PLATE_KCAL}")
        self._kcal = dict(zip(plates.path, plates.kcal, strict=True))
        self._photos = {
            "meal": [*plates.path[::3], *list_paths("tableware")],
            "snack": list_paths("food101"),
            "other_table": list_paths("food101"),
            "drink": [
                *list_paths("drinks-packs", "source == 'desk'")[::6],
                *stills.query("activity == 'drinking'").path,
            ],
            "cooking": list(stills.query("activity == 'preparing'").path),
            "shopping": list_paths("not-a-meal", "kind == 'shop shelf'"),
            "darkness": self._stills,
        }

    def plan_day(self, start: datetime, end: datetime, random: Random) -> Iterator[Scene]:
        """Yield scenes with pauses between them, from `start` to `end`. Each has its own interval between frames."""
        cycle_index = random.randrange(len(_SCENE_CYCLE))
        while start < end:
            name = _SCENE_CYCLE[cycle_index % len(_SCENE_CYCLE)]
            cycle_index += 1
            interval = timedelta(seconds=random.choice(INTERVALS_SECONDS))
            scene_start = start + timedelta(seconds=round(60 * random.uniform(*_PAUSE_MINUTES)))
            scene_end = scene_start + timedelta(minutes=random.uniform(*_SCENE_MINUTES[name]))
            if scene_end > end:
                scene_start = end
            pause_times = _list_times(start, scene_start, max(interval, timedelta(seconds=_MIN_PAUSE_INTERVAL_SECONDS)))
            yield Scene(None, _hold_views(pause_times, list(map(View, self._stills)), random))
            if scene_end > end:
                return
            times = _list_times(scene_start, scene_end, interval)
            yield self._plan_scene(name, times, random)
            start = times[-1] + interval

    def _plan_scene(self, name: str, times: Sequence[datetime], random: Random) -> Scene:
        kind = _TRUTH_KINDS.get(name, name)
        if name in ("cooking", "shopping", "darkness"):
            brightness = _DARK_BRIGHTNESS**2 if name == "darkness" else 1
            views = [View(path, brightness=brightness) for path in self._photos[name]]
            return Scene(kind, _hold_views(times, views, random))
        photo, room = random.choice(self._photos[name]), random.choice(self._stills)
        if name == "other_table":
            return Scene(kind, dict.fromkeys(times, View(room, ((photo, "far"),))))

        companion = ((random.choice(self._photos["snack"]), "far"),) if random.random() < 0.5 else ()
        layout = "whole" if name == "drink" else random.choice(("whole", "whole", "edge_on", "cut"))
        view = View(photo) if layout == "whole" else View(room, (*companion, (photo, layout)))
        away_count = round(10 * random.choice(_LOOK_AWAY_FRACTIONS))
        brightness = random.choice((1, 1, 1, _DARK_BRIGHTNESS))
        views = [view] * (10 - away_count) + [View(room)] * away_count
        held_views = _hold_views(times, views, random) | {times[0]: view, times[-1]: view}
        lit_views = {time: replace(view, brightness=brightness) for time, view in held_views.items()}
        return Scene(kind, lit_views, self._kcal.get(photo))


def _list_times(start: datetime, end: datetime, interval: timedelta) -> list[datetime]:
    return [start + index * interval for index in range(-((start - end) // interval))]


def _hold_views(times: Sequence[datetime], views: Sequence[View], random: Random) -> dict[datetime, View]:
    """Return one of `views` for each of `times`. Each choice is held for a random time within `_HOLD_SECONDS`."""
    held_views = {}
    held_until = datetime.min
    for time in times:
        if time >= held_until:
            view, held_until = random.choice(views), time + timedelta(seconds=random.uniform(*_HOLD_SECONDS))
        held_views[time] = view
    return held_views
