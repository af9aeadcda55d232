import os
import shutil
from pathlib import Path

import pytest

from platelog.models.head_files import SHIPPED_HEADS_DIRECTORY, read_head, write_head

STUDY_MTIME_SECONDS = 1_780_000_000
RELEASE_FOOD_HEADS_DIGEST = "f8e5fb3669f776bb012eb6716b5dd50452cc897b0b68e3e79385f58295606efe"


@pytest.fixture
def stored(tmp_path):
    """A copy of `format_1`, with the modification times that the log recorded. Git does not keep them."""
    directory = shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "stored")
    for path in (directory / "study").rglob("*"):
        os.utime(path, (STUDY_MTIME_SECONDS, STUDY_MTIME_SECONDS))
    return directory


@pytest.fixture
def release_food_heads(monkeypatch):
    """Keeps the study's compiled foods valid after retraining. Their cache keys include a digest of two heads."""
    monkeypatch.setattr("platelog.vision.custom_foods.hash_files", lambda paths, salt: RELEASE_FOOD_HEADS_DIGEST)


@pytest.fixture
def retrained_heads(tmp_path):
    """A copy of the shipped heads with another food classifier. The served models stay the same."""
    directory = shutil.copytree(SHIPPED_HEADS_DIRECTORY, tmp_path / "heads")
    arrays = read_head(directory, "foods")
    write_head(directory, "foods", arrays | {"weights": 0.9 * arrays["weights"]})
    return directory
