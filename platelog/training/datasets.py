"""Reads the train splits of the labelled photo sets."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from platelog.errors import PlatelogError

LABELS_DIRECTORY = Path(__file__).with_name("labels")
_MIN_SCALED_COUNT = 10
_ALL_ROWS = "index >= 0"


@dataclass(frozen=True)
class TrainingDatasets:
    """The sets in `directory`, one in each subdirectory. A `fraction` below 1 scales down photos and training steps."""

    directory: Path
    fraction: float = 1

    def scale_count(self, count: int) -> int:
        """Return `fraction` of `count` photos, views or steps, but at least ten if there are that many."""
        return min(count, max(_MIN_SCALED_COUNT, round(self.fraction * count)))

    def read_table(self, set_name: str, filename: str = "labels.csv") -> pd.DataFrame:
        path = self.directory / set_name / filename
        if not path.is_file():
            raise PlatelogError(f"{path} does not exist. Training needs every set that docs/training.md lists.")
        return pd.read_csv(path)

    def sample_rows(self, set_name: str, query: str = _ALL_ROWS, max_count: int | None = None) -> pd.DataFrame:
        """Return the train rows that match the pandas `query`, with the columns `set` and `path` added.

        If `max_count` or `fraction` allows fewer rows, they are a seeded sample.
        """
        rows = self.read_table(set_name).query("split == 'train'")
        rows = rows.assign(set=set_name, path=[self.directory / set_name / image for image in rows.image]).query(query)
        count = self.scale_count(min(len(rows), max_count or len(rows)))
        return rows.sample(count, random_state=0) if count < len(rows) else rows

    def iter_images(self, set_name: str, query: str = _ALL_ROWS, max_count: int | None = None) -> Iterator[np.ndarray]:
        """Return the RGB image of each row of `sample_rows`."""
        return map(read_image, self.sample_rows(set_name, query, max_count).path)


def read_image(path: Path) -> np.ndarray:
    """Return the image at `path` as RGB [height, width, 3]."""
    return np.asarray(Image.open(path).convert("RGB"))


def compute_bounding_box(mask: np.ndarray) -> np.ndarray:
    """Return the left, top, right and bottom of the true pixels of `mask`, as fractions of its size."""
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    return np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]) / np.tile(mask.shape[::-1], 2)
