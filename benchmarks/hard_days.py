"""Runs a study of hard cases, built from the dev photos, and prints the results for each case.

python -m benchmarks.hard_days DATA OUT
"""

import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from benchmarks.framing import ALL_ROWS, sample_dev_photos
from platelog.schemas.records import Row
from platelog.schemas.settings import Settings

FRAME_SIZE = (640, 480)
FRAME_INTERVAL = timedelta(seconds=30)
MAX_CROP_FRACTION = 0.02
MEAL_SET_QUERIES = {
    "nutrition5k": "kcal > 100",
    "food101": "~eleven",
    "food-masks": "source == 'lunchbox'",
    "plate-waste": ALL_ROWS,
}
MEALS_PER_SET = 10
NON_MEAL_SET_QUERIES = {"first-person": ALL_ROWS, "not-a-meal": "kind == 'shop shelf'"}
DEGRADATIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "plain": lambda photo: photo,
    "dark": lambda photo: ImageEnhance.Brightness(photo).enhance(0.25),
    "blurred": lambda photo: photo.filter(ImageFilter.GaussianBlur(7)),
    "tilted": lambda photo: photo.rotate(30, fillcolor="grey"),
    "half out of view": lambda photo: photo.rotate(0, translate=(0, FRAME_SIZE[1] // 2), fillcolor="grey"),
}

Example = tuple[str, Sequence[Image.Image]]
"""The name of a case, and the frames of one example of it, `FRAME_INTERVAL` apart."""


def load_photo(path: Path) -> Image.Image:
    return Image.open(path).convert("RGB").resize(FRAME_SIZE)


def compose_table_scene(wearer_plate: Image.Image, opposite_plate: Image.Image | None) -> Image.Image:
    """Return a table with `wearer_plate` in the foreground, and another person's `opposite_plate` behind it."""
    table = Image.new("RGB", FRAME_SIZE, "#6b4a2f")
    table.paste(wearer_plate.resize((400, 270)), (120, 200))
    if opposite_plate:
        table.paste(opposite_plate.resize((220, 120)), (210, 20))
    return table


def compose_monitor_scene(photo: Image.Image, room_path: Path) -> Image.Image:
    """Return the image at `room_path` with a monitor that displays `photo`."""
    room = load_photo(room_path)
    room.paste(ImageOps.expand(photo.resize((380, 230)), 16, "#101010"), (114, 70))
    room.paste("#181818", (300, 332, 340, 390))  # The stand.
    room.paste("#181818", (240, 384, 400, 398))  # Its base.
    return room


def iter_examples(data_directory: Path) -> Iterator[Example]:
    for set_name, query in MEAL_SET_QUERIES.items():
        for index, path in enumerate(sample_dev_photos(data_directory / set_name, query, 25)):
            photo = load_photo(path)
            for degradation, degrade_photo in DEGRADATIONS.items():
                yield f"frame, {degradation}", [degrade_photo(photo)]
            if index < MEALS_PER_SET:
                yield f"meal, {set_name}", [photo] * 8
    for set_name, query in NON_MEAL_SET_QUERIES.items():
        for path in sample_dev_photos(data_directory / set_name, query, 200):
            yield f"still, {set_name}", [load_photo(path)] * 11

    plate_paths = sample_dev_photos(data_directory / "nutrition5k", "view == 'top' and kcal > 100", 13)
    plates = [load_photo(path) for path in plate_paths]
    room_paths = sample_dev_photos(data_directory / "first-person", ALL_ROWS, 12)
    for plate, opposite_plate, room_path in zip(plates, plates[1:], room_paths, strict=False):
        yield "alone", [compose_table_scene(plate, None)] * 5
        yield "in company", [compose_table_scene(plate, opposite_plate)] * 5
        yield "screen", [compose_monitor_scene(plate, room_path)] * 8
        yield "few frames", [plate] * 5
        yield "many frames", [plate] * 20
    for tray_pair in list_tray_pairs(data_directory):
        before, after = (load_photo(data_directory / "leftovers" / row["image"]) for row in tray_pair)
        yield "tray", [before] * 12 + [after] * 12


def list_tray_pairs(data_directory: Path) -> list[tuple[Row, Row]]:
    """Return the (before, after) labels of the trays of every split, because there are only five trays.

    Stage `after2` is omitted: plates have been removed in it, so its food area does not show what was eaten.
    """
    rows = pd.read_csv(data_directory / "leftovers/labels.csv").to_dict("records")
    before_by_group = {row["group"]: row for row in rows if row["stage"] == "before"}
    return [(before_by_group[row["group"]], row) for row in rows if row["stage"] in ("after1", "after3")]


def write_study(study_directory: Path, examples: Iterable[Example]) -> pd.DataFrame:
    """Write each example on a day of its own, and return the `local_date` and `case` of each day.

    Each frame is a different random crop, which simulates camera motion.
    """
    rng = np.random.default_rng(0)
    width, height = FRAME_SIZE
    case_by_date = {}
    (study_directory / "P").mkdir(parents=True, exist_ok=True)
    for day_index, (case, frames) in enumerate(examples):
        noon = datetime(2020, 1, 1, 12) + timedelta(days=day_index)
        case_by_date[noon.date()] = case
        for index, frame in enumerate(frames):
            left, top, right, bottom = rng.uniform(0, MAX_CROP_FRACTION, 4) * (width, height, width, height)
            crop_box = (left, top, width - right, height - bottom)
            path = study_directory / f"P/B00000000_21HARD_{noon + index * FRAME_INTERVAL:%Y%m%d_%H%M%S}E.JPG"
            if not path.exists():
                frame.resize(FRAME_SIZE, Image.Resampling.BILINEAR, crop_box).save(path, quality=85)
    return pd.DataFrame({"local_date": case_by_date.keys(), "case": case_by_date.values()})


def report_screen_pass_rates(frames: pd.DataFrame) -> None:
    pass_rates = (frames.food_score >= Settings().screen_threshold).groupby(frames.case).mean()
    print("Frames that pass the screen")
    print(pass_rates.filter(regex="^(frame|still),").round(3).to_string(header=False))


def report_meal_counts(days: pd.DataFrame, eaten_meals: pd.DataFrame) -> None:
    statuses = ["measured", "unmeasured"]
    days = days.copy()
    for status in statuses:
        days[status] = days.local_date.isin(eaten_meals.local_date[eaten_meals.status == status])
    counts = days[days.case.str.match("meal|still|screen")].groupby("case")[statuses].sum()
    print("\nExamples that yield a meal")
    print(counts.assign(of=days.groupby("case").size()).to_string(), end="\n\n")


def report_energy_changes(days: pd.DataFrame, eaten_meals: pd.DataFrame) -> None:
    daily_kcal = days.local_date.map(eaten_meals.groupby("local_date").kcal.sum()).fillna(0)
    for baseline, variant in (("alone", "in company"), ("few frames", "many frames")):
        baseline_kcal = daily_kcal[days.case == baseline].to_numpy()
        variant_kcal = daily_kcal[days.case == variant].to_numpy()
        changes = abs(variant_kcal / baseline_kcal.clip(min=1) - 1)
        print(f"kcal {variant} against {baseline}: median change {np.median(changes):.1%}, largest {changes.max():.1%}")


def report_leftovers(data_directory: Path, items: pd.DataFrame) -> None:
    """Print the estimated fraction eaten of each tray beside the decrease in its labelled food area."""

    def measure_food_area(labels: Row) -> float:
        return float(np.mean(np.asarray(Image.open(data_directory / "leftovers" / labels["mask"])) > 0))

    totals = items[items.case.eq("tray") & ~items.assumed].groupby("local_date")[["grams", "grams_served"]].sum()
    eaten_fractions = totals.grams / totals.grams_served
    for (before, after), eaten_fraction in zip(list_tray_pairs(data_directory), eaten_fractions, strict=True):
        area_decrease = 1 - measure_food_area(after) / measure_food_area(before)
        print(f"{after['image']} ({after['split']}): {eaten_fraction:.2f} eaten, {area_decrease:.2f} of the area gone")


def run_benchmark(data_directory: Path, output_directory: Path) -> None:
    study_directory = output_directory / "study"
    log_directory = output_directory / "log"
    days = write_study(study_directory, iter_examples(data_directory))
    command = [sys.executable, "-m", "platelog", "run", str(study_directory), str(log_directory)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def read_table_with_cases(table_name: str) -> pd.DataFrame:
        return days.merge(pd.read_parquet(log_directory / table_name))

    eaten_meals = read_table_with_cases("meals").query("status != 'seen_only'")
    report_screen_pass_rates(read_table_with_cases("frames"))
    report_meal_counts(days, eaten_meals)
    report_energy_changes(days, eaten_meals)
    report_leftovers(data_directory, read_table_with_cases("items"))


if __name__ == "__main__":
    run_benchmark(*map(Path, sys.argv[1:]))
