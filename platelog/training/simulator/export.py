"""Writes shots as a labelled set, in the layout that `platelog evaluate` reads."""

import csv
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from platelog.errors import PlatelogError
from platelog.training.simulator.rendering import Shot

_LABEL_COLUMNS = ("image", "split", "group", "mask", "depth", "volume_ml", "plate_cm", "elevation")
_REGION_COLUMNS = ("image", "value", "name", "volume_ml")


def get_shot_seeds(set_seed: int, count: int) -> range:
    """Return `count` seeds that neither another `set_seed` nor training, which counts up from 0, uses."""
    first_seed = (set_seed + 1) << 32
    return range(first_seed, first_seed + count)


def write_labelled_set(directory: Path, shots: Iterable[Shot]) -> None:
    """Write `shots` to `directory`, which must be new or empty.

    A shot's rows are written after its files, so an interrupted set is shorter but valid.
    """
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise PlatelogError(f"{directory} exists and is not an empty folder. Name a new or empty one.")
    for subdirectory in ("images", "masks", "depth"):
        (directory / subdirectory).mkdir(parents=True)
    with (
        (directory / "labels.csv").open("w", encoding="utf-8", errors="replace", newline="") as labels_file,
        (directory / "regions.csv").open("w", encoding="utf-8", errors="replace", newline="") as regions_file,
    ):
        labels, regions = csv.writer(labels_file), csv.writer(regions_file)
        labels.writerow(_LABEL_COLUMNS)
        regions.writerow(_REGION_COLUMNS)
        for index, shot in enumerate(shots):
            name = f"{index:05}"
            image_path, mask_path, depth_path = f"images/{name}.jpg", f"masks/{name}.png", f"depth/{name}.png"
            depth_mm = np.rint(10 * shot.depth).clip(0, 2**16 - 1).astype(np.uint16)
            Image.fromarray(shot.image).save(directory / image_path, quality=92)
            Image.fromarray(shot.food_mask).save(directory / mask_path)
            Image.fromarray(depth_mm).save(directory / depth_path)
            volumes = [round(food.volume_ml, 1) for food in shot.foods]
            for label, (food, volume) in enumerate(zip(shot.foods, volumes, strict=True), 1):
                regions.writerow((image_path, label, food.name, volume))
            plate_widths = [width for width, kind in zip(shot.dish_cm, shot.dish_kinds, strict=True) if kind == "plate"]
            plate_cm = f"{max(plate_widths):.2f}" if plate_widths else ""
            volume_ml = f"{sum(volumes):.1f}"
            elevation = f"{shot.elevation:.1f}"
            labels.writerow((image_path, "dev", name, mask_path, depth_path, volume_ml, plate_cm, elevation))
