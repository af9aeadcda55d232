"""Measures how a dish's energy changes when it is further away, off centre or in clutter, and the time per photo.

python -m benchmarks.framing DATA
"""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from PIL import Image

from platelog.serving.client import PredictClient
from platelog.serving.embedded import open_model_server
from platelog.vision.artifacts import get_artifacts
from platelog.vision.photos import Measurement, measure_photos


@dataclass(frozen=True)
class Framing:
    scale: float
    """The size of the frame divided by the size of the photo."""
    offset_fraction: float
    """The part of the margin that lies above and to the left of the photo."""
    has_scene_background: bool


FRAMINGS = {
    "twice as far": Framing(2, 0.5, has_scene_background=False),
    "off centre": Framing(1.5, 0.95, has_scene_background=False),
    "in clutter": Framing(1.5, 0.5, has_scene_background=True),
}
ALL_ROWS = "index >= 0"
_FRAMED_SET_QUERIES = {"nutrition5k": "kcal > 100", "food101": "~eleven"}
_TIMED_SET_QUERIES = {"nutrition5k": "kcal > 100", "leftovers": "stage != 'after2'"}
_FRAMED_PHOTO_COUNT = 40
_TIMED_PHOTO_COUNT = 10


def sample_dev_photos(set_directory: Path, query: str, max_count: int) -> list[Path]:
    """Return a fixed random sample of up to `max_count` dev photos whose labels match the pandas `query`."""
    labels = pd.read_csv(set_directory / "labels.csv").query(f"split == 'dev' and ({query})")
    return [set_directory / image for image in labels.image.sample(min(max_count, len(labels)), random_state=0)]


def apply_framing(photo: Image.Image, framing: Framing, scene_path: Path) -> Image.Image:
    """Return `photo` pasted on the image at `scene_path`, or on the median colour of its own border."""
    width = round(framing.scale * photo.width)
    height = round(framing.scale * photo.height)
    if framing.has_scene_background:
        frame = Image.open(scene_path).convert("RGB").resize((width, height))
    else:
        pixels = np.asarray(photo)
        border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
        frame = Image.new("RGB", (width, height), tuple(np.median(border, axis=0).astype(int)))
    left = round(framing.offset_fraction * (width - photo.width))
    top = round(framing.offset_fraction * (height - photo.height))
    frame.paste(photo, (left, top))
    return frame


def _measure_files(client: PredictClient, paths: Sequence[Path]) -> list[Measurement]:
    """Return a measurement for each of `paths`. An unreadable photo gets an empty one."""
    results = measure_photos(client, [(path, None) for path in paths], get_artifacts())
    return [result if isinstance(result, Measurement) else Measurement() for result in results]


def _measure_kcal(client: PredictClient, paths: Sequence[Path]) -> np.ndarray:
    return np.array([measurement.to_row()["kcal"] for measurement in _measure_files(client, paths)])


def report_energy_changes(client: PredictClient, data_directory: Path, temporary_directory: Path) -> None:
    scene_paths = sample_dev_photos(data_directory / "first-person", ALL_ROWS, _FRAMED_PHOTO_COUNT)
    for set_name, query in _FRAMED_SET_QUERIES.items():
        photo_paths = sample_dev_photos(data_directory / set_name, query, len(scene_paths))
        framed_paths = [temporary_directory / f"{index}.jpg" for index in range(len(photo_paths))]
        original_kcal = _measure_kcal(client, photo_paths)
        for framing_name, framing in FRAMINGS.items():
            for photo_path, scene_path, framed_path in zip(photo_paths, scene_paths, framed_paths, strict=True):
                apply_framing(Image.open(photo_path).convert("RGB"), framing, scene_path).save(framed_path, quality=92)
            changes = _measure_kcal(client, framed_paths) / original_kcal.clip(min=1) - 1
            print(
                f"{set_name}, {framing_name}: median change {np.median(abs(changes)):.1%}, "
                f"signed {np.median(changes):+.1%}"
            )


def report_time_per_photo(client: PredictClient, data_directory: Path) -> None:
    for set_name, query in _TIMED_SET_QUERIES.items():
        photo_paths = sample_dev_photos(data_directory / set_name, query, _TIMED_PHOTO_COUNT)
        started_at = time.perf_counter()
        dish_counts = [len(_measure_files(client, [path])[0].predictions) for path in photo_paths]
        seconds_per_photo = (time.perf_counter() - started_at) / len(photo_paths)
        print(f"{set_name}: {seconds_per_photo:.2f} s a photo, of {np.mean(dish_counts):.1f} dishes")


def run_benchmark(data_directory: Path) -> None:
    with open_model_server(None) as address, PredictClient(address) as client:
        with TemporaryDirectory() as temporary_directory:
            report_energy_changes(client, data_directory, Path(temporary_directory))
        report_time_per_photo(client, data_directory)


if __name__ == "__main__":
    run_benchmark(Path(sys.argv[1]))
