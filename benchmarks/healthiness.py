"""Measures whether the healthiness score ignores the background, and ranks plainly different plates correctly.

python -m benchmarks.healthiness DATA
"""

import io
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.framing import sample_dev_photos
from platelog.serving.client import PredictClient
from platelog.serving.embedded import open_model_server
from platelog.vision.artifacts import get_artifacts
from platelog.vision.overlay import project_masks_to_image
from platelog.vision.photos import measure_photo

_HEALTHY_INGREDIENT_PATTERN = (
    "broccoli|cauliflower|carrot|tomato|cucumber|greens|spinach|arugula|kale|bell pepper|brussels|asparagus|zucchini|"
    "green beans|squash|lettuce|berries|melon|cantaloupe|apple$|pears|grapes|orange|banana|kiwi"
)
_UNHEALTHY_INGREDIENT_PATTERN = "bacon|pizza|fries|brownie"
_HEALTHY_FOOD101_QUERY = "food.str.contains('(?:caesar|greek|beet|seaweed) salad|edamame')"
_UNHEALTHY_FOOD101_QUERY = "food.str.contains('pizza|fries|(?:chocolate|carrot|velvet|cup) cake|cheesecake')"
_BACKGROUND_PHOTO_COUNT = 40
_MAX_RANKED_PHOTO_COUNT = 1000


def score_photo(client: PredictClient, image_bytes: bytes) -> float:
    """Return the healthiness of the encoded image, or NaN if no food is found in it."""
    healthiness = measure_photo(client, image_bytes, get_artifacts()).to_row()["healthiness"]
    return np.nan if healthiness is None else healthiness


def select_plates(data_directory: Path, ingredient_pattern: str, min_weight_fraction: float) -> list[Path]:
    """Return the Nutrition5k dev photos with at least `min_weight_fraction` of ingredients that match the pattern."""
    ingredients = pd.read_csv(data_directory / "nutrition5k/ingredients.csv")
    matching_grams = ingredients.grams * ingredients.food.str.contains(ingredient_pattern)
    fractions = matching_grams.groupby(ingredients.dish).sum() / ingredients.groupby("dish").grams.sum()
    dish_ids = list(fractions.index[fractions >= min_weight_fraction])
    return sample_dev_photos(data_directory / "nutrition5k", f"dish in {dish_ids}", _MAX_RANKED_PHOTO_COUNT)


def iter_food_masks(client: PredictClient, set_directory: Path) -> Iterator[tuple[Path, np.ndarray]]:
    """Yield dev photos with a boolean food mask [height, width]: labelled in `food-masks`, and otherwise predicted."""
    if set_directory.name == "food-masks":
        labels = pd.read_csv(set_directory / "labels.csv").query("split == 'dev'").groupby("group").head(3)
        for row in labels.itertuples():
            yield set_directory / row.image, np.asarray(Image.open(set_directory / row.mask)) > 0
    else:
        for path in sample_dev_photos(set_directory, "kcal > 100", _BACKGROUND_PHOTO_COUNT):
            measurement = measure_photo(client, path.read_bytes(), get_artifacts())
            yield path, project_masks_to_image(measurement, Image.open(path).size) > 0


def score_on_backgrounds(client: PredictClient, data_directory: Path, set_name: str) -> np.ndarray:
    """Return scores [photo, 3]: of the original, of its food on a plain colour, and on a scene without food."""
    rng = np.random.default_rng(0)
    scene_paths = sample_dev_photos(data_directory / "not-a-meal", "kind == 'no food'", _BACKGROUND_PHOTO_COUNT)
    scores = []
    for index, (path, mask) in enumerate(iter_food_masks(client, data_directory / set_name)):
        photo = Image.open(path).convert("RGB")
        plain_background = Image.new("RGB", photo.size, tuple(rng.integers(0, 256, 3)))
        scene_background = Image.open(scene_paths[index % len(scene_paths)]).convert("RGB").resize(photo.size)
        encoded_images = [path.read_bytes()]
        for background in (plain_background, scene_background):
            buffer = io.BytesIO()
            Image.composite(photo, background, Image.fromarray(mask)).save(buffer, "JPEG", quality=92)
            encoded_images.append(buffer.getvalue())
        scores.append([score_photo(client, image_bytes) for image_bytes in encoded_images])
    return np.array(scores)


def report_background_sensitivity(client: PredictClient, data_directory: Path) -> None:
    for set_name in ("food-masks", "nutrition5k"):
        scores = score_on_backgrounds(client, data_directory, set_name)
        changes = np.abs(scores[:, 1:] - scores[:, :1])
        print(
            f"{set_name}, {len(scores)} photos: mean change {np.nanmean(changes):.2f}, "
            f"median {np.nanmedian(changes):.2f}, 90th percentile {np.nanquantile(changes, 0.9):.2f}; "
            f"no food found in {np.isnan(scores).sum()}"
        )


def report_pair_accuracy(client: PredictClient, data_directory: Path) -> None:
    """Print the fraction of (healthy, unhealthy) pairs of photos in which the healthy one scores higher."""
    paths_by_set = {
        "nutrition5k": (
            select_plates(data_directory, _HEALTHY_INGREDIENT_PATTERN, min_weight_fraction=0.9),
            select_plates(data_directory, _UNHEALTHY_INGREDIENT_PATTERN, min_weight_fraction=0.6),
        ),
        "food101": (
            sample_dev_photos(data_directory / "food101", _HEALTHY_FOOD101_QUERY, _MAX_RANKED_PHOTO_COUNT),
            sample_dev_photos(data_directory / "food101", _UNHEALTHY_FOOD101_QUERY, _MAX_RANKED_PHOTO_COUNT),
        ),
    }
    for set_name, (healthy_paths, unhealthy_paths) in paths_by_set.items():
        healthy_scores = [score_photo(client, path.read_bytes()) for path in healthy_paths]
        unhealthy_scores = [score_photo(client, path.read_bytes()) for path in unhealthy_paths]
        accuracy = np.greater.outer(healthy_scores, unhealthy_scores).mean()
        print(f"{set_name}: {len(healthy_paths)} plates of plants beat {len(unhealthy_paths)} treats in {accuracy:.1%}")


def run_benchmark(data_directory: Path) -> None:
    with open_model_server(None) as address, PredictClient(address) as client:
        report_background_sensitivity(client, data_directory)
        report_pair_accuracy(client, data_directory)


if __name__ == "__main__":
    run_benchmark(Path(sys.argv[1]))
