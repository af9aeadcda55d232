"""Measures through `platelog run` the share eaten of weighed pairs, and the spread of one meal's energy.

    python -m benchmarks.meal_amounts share DATA OUT [--count 12]
    python -m benchmarks.meal_amounts spread DATA OUT [--count 8]

`share` shows `--count` dishes of each source as served and then as left. `spread` shows `--count` plates in 5, 20 and
200 frames and on their side. Every meal has a participant of its own, so that no vessel is pooled between meals.
`OUT/results.csv` has a row for each meal.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import cycle, islice, permutations
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from benchmarks.framing import sample_dev_photos
from platelog.schemas.records import Row
from platelog.training.simulator.liquids import render_bowl, sample_bowl

_NOON = datetime(2026, 6, 1, 12)
_FRAME_SIDE_PIXELS = 640
_MAX_CROP_FRACTION = 0.02
_FRAME_INTERVAL = timedelta(seconds=30)
_FRAMES_PER_PHOTO = 4
_MIN_SERVED_GRAMS = 80
_UNSEEN_SEED = 50_000_000  # Beyond the seeds of the shots that the heads are trained on.
_SOUP_IMAGE_SIZE = (480, 360)
_SPREAD_VARIANTS = {"5 frames": (5, 0), "20 frames": (20, 0), "200 frames": (200, 0), "on its side": (5, 1)}
"""The frame count and the anticlockwise quarter turns of each variant."""
_DEFAULT_COUNTS = {"share": 12, "spread": 8}


@dataclass(frozen=True)
class Meal:
    photos: Sequence[Image.Image]
    """One for each frame."""
    labels: dict[str, object]
    """The first columns of its row in the results."""


def iter_weighed_pairs(data_directory: Path, set_name: str, count: int) -> Iterator[Meal]:
    """Yield `count` meals that show two dev photos of one group, the heavier first, with evenly spread shares eaten."""
    labels = pd.read_csv(data_directory / set_name / "labels.csv").query("split == 'dev'").sort_values("image")
    pairs: list[tuple[Row, Row]] = []
    for _, group in labels.groupby("group"):
        rows = group.to_dict("records")
        # A Nutrition5k plate grows food by food, so only an earlier photo can be what is left of a later one.
        is_growing = set_name == "nutrition5k-top"
        pairs += zip(rows[1:], rows, strict=False) if is_growing else permutations(rows, 2)
    pairs = [(served, left) for served, left in pairs if served["grams"] > max(left["grams"], _MIN_SERVED_GRAMS)]
    np.random.default_rng(0).shuffle(pairs)
    for target_share in _list_shares(min(count, len(pairs))):
        served, left = min(
            pairs, key=lambda pair: round(abs(1 - pair[1]["grams"] / pair[0]["grams"] - target_share), 1)
        )
        pairs.remove((served, left))
        photos = [_load_photo(data_directory / set_name / row["image"]) for row in (served, left)]
        yield _make_pair_meal(photos, set_name, 1 - left["grams"] / served["grams"], served["image"])


def iter_soup_pairs(count: int) -> Iterator[Meal]:
    """Yield `count` meals that show a simulated bowl at two levels, with evenly spread shares eaten."""
    for seed, share in enumerate(_list_shares(count), _UNSEEN_SEED):
        photos = []
        for remaining_fraction in (1, 1 - share):
            rng = np.random.default_rng(seed)  # The same bowl, soup and table at both levels.
            fill_fraction = rng.uniform(0.65, 0.9) * remaining_fraction
            shot = render_bowl(rng, sample_bowl(rng), fill_fraction, (), (), _SOUP_IMAGE_SIZE)
            photos.append(Image.fromarray(shot.image))
        yield _make_pair_meal(photos, "simulated soup", share, f"seed {seed}")


def iter_courses(data_directory: Path, count: int) -> Iterator[Meal]:
    """Yield `count` meals of two unrelated plates in one position, which must not be taken for served and left."""
    paths = sample_dev_photos(data_directory / "nutrition5k-top", "kcal > 100", 2 * count)
    for first, second in zip(paths[::2], paths[1::2], strict=False):
        yield _make_pair_meal([_load_photo(first), _load_photo(second)], "two courses", 1, first.name)


def iter_variants(data_directory: Path, count: int) -> Iterator[Meal]:
    """Yield a meal for each of `_SPREAD_VARIANTS` of `count` plates, seen in turn from above and from the side."""
    paths_by_view = {
        view: iter(sample_dev_photos(data_directory / "nutrition5k", f"view {test} 'top' and kcal > 100", count))
        for view, test in (("top", "=="), ("side", "!="))
    }
    for view in islice(cycle(paths_by_view), count):
        path = next(paths_by_view[view])
        for variant, (frame_count, quarter_turns) in _SPREAD_VARIANTS.items():
            photo = _load_photo(path).rotate(90 * quarter_turns, expand=True)
            yield Meal([photo] * frame_count, {"image": path.name, "variant": variant})


def measure_meals(meals: Sequence[Meal], output_directory: Path) -> pd.DataFrame:
    """Run a study of `meals`, and return their labels with the logged totals, which are null for a missed meal."""
    study_directory, log_directory = output_directory / "study", output_directory / "log"
    rng = np.random.default_rng(0)
    for index, meal in enumerate(meals):
        _write_frames(study_directory / f"P{index}", meal.photos, rng)
    command = [sys.executable, "-m", "platelog", "run", str(study_directory), str(log_directory), "--timezone", "UTC"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    items = pd.read_parquet(log_directory / "items").query("not assumed").groupby("participant_id")
    totals = items[["grams", "grams_served", "kcal"]].sum().assign(helpings=items.helping.nunique())
    flags = pd.read_parquet(log_directory / "meals").groupby("participant_id")["flags"].agg(_join_flags)
    labels = pd.DataFrame([meal.labels for meal in meals], [f"P{index}" for index in range(len(meals))])
    results = labels.join(totals).join(flags)
    results.to_csv(output_directory / "results.csv", index_label="participant_id")
    return results


def report_shares(results: pd.DataFrame) -> None:
    """Print the mean error of the share eaten by source. A meal whose end was not seen has a share of 1."""
    errors = (results.grams / results.grams_served - results.share).abs()
    is_end_unseen = results["flags"].str.contains("end_not_seen", na=False)
    columns = {
        "meals": ("error", "size"),
        "measured": ("error", "count"),
        "mean_error": ("error", "mean"),
        "median_error": ("error", "median"),
        "end_not_seen": ("is_end_unseen", "sum"),
        "mean_error_if_end_seen": ("seen_error", "mean"),
        "several_helpings": ("is_split", "sum"),
    }
    results = results.assign(
        error=errors, is_end_unseen=is_end_unseen, seen_error=errors.mask(is_end_unseen), is_split=results.helpings > 1
    )
    print(results.groupby("source", sort=False).agg(**columns).round(3).to_string())


def report_spreads(results: pd.DataFrame) -> None:
    """Print each plate's kcal by variant, and its spread: their range divided by their mean."""
    kcal = results.pivot(index="image", columns="variant", values="kcal")[list(_SPREAD_VARIANTS)]
    print(kcal.round().to_string())
    for name, columns in (("frame counts", kcal.iloc[:, :-1]), ("frame counts and orientation", kcal)):
        spreads = (columns.max(axis=1, skipna=False) - columns.min(axis=1)) / columns.mean(axis=1)
        print(
            f"Spread over {name}: median {spreads.median():.1%}, mean {spreads.mean():.1%}, "
            f"largest {spreads.max():.1%}; {spreads.isna().sum()} plates with an unmeasured variant"
        )


def _list_shares(count: int) -> list[float]:
    return [(index + 0.5) / count for index in range(count)]


def _join_flags(flag_lists: pd.Series) -> str:
    return " ".join(flag for flags in flag_lists for flag in flags)


def _load_photo(path: Path) -> Image.Image:
    return ImageOps.contain(Image.open(path).convert("RGB"), (_FRAME_SIDE_PIXELS, _FRAME_SIDE_PIXELS))


def _make_pair_meal(photos: Sequence[Image.Image], source: str, share: float, image_name: str) -> Meal:
    frames = [photo for photo in photos for _ in range(_FRAMES_PER_PHOTO)]
    return Meal(frames, {"source": source, "image": image_name, "share": share})


def _write_frames(directory: Path, photos: Sequence[Image.Image], rng: np.random.Generator) -> None:
    """Write a different random crop of each of `photos`, which simulates camera motion."""
    directory.mkdir(parents=True)
    for index, photo in enumerate(photos):
        left, top, right, bottom = rng.uniform(0, _MAX_CROP_FRACTION, 4) * (photo.size * 2)
        frame = photo.resize(
            photo.size, Image.Resampling.BILINEAR, (left, top, photo.width - right, photo.height - bottom)
        )
        frame.save(directory / f"B00000000_21MEAL_{_NOON + index * _FRAME_INTERVAL:%Y%m%d_%H%M%S}E.JPG", quality=85)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=_DEFAULT_COUNTS)
    parser.add_argument("data", type=Path, help="the directory of the labelled sets")
    parser.add_argument("out", type=Path, help="a new or empty directory")
    parser.add_argument("--count", type=int, help="the number of dishes of each source")
    args = parser.parse_args()
    count = _DEFAULT_COUNTS[args.benchmark] if args.count is None else args.count
    if count < 1:
        parser.error(f"--count is {count}, but must be positive")
    if (args.out / "study").exists():
        parser.error(f"{args.out / 'study'} exists, but the frames need a new directory")
    if args.benchmark == "spread":
        report_spreads(measure_meals(list(iter_variants(args.data, count)), args.out))
        return
    meals = [
        *iter_weighed_pairs(args.data, "pad-see-ew", count),
        *iter_weighed_pairs(args.data, "nutrition5k-top", count),
        *iter_soup_pairs(count),
        *iter_courses(args.data, (count + 1) // 2),
    ]
    report_shares(measure_meals(meals, args.out))


if __name__ == "__main__":
    main()
