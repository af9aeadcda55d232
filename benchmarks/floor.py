"""The lower bound on a run's time: Pillow decodes every frame at reduced scale on all cores, and nothing else.

python -m benchmarks.floor STUDY
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from PIL import Image

_MODEL_INPUT_SIZE = (224, 224)
_FILES_PER_TASK = 32


def list_jpeg_files(directory: Path) -> list[Path]:
    """Return the sorted paths of the JPEG files at any depth under `directory`."""
    return sorted(path for path in directory.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))


def decode_at_reduced_scale(path: Path) -> None:
    with Image.open(path) as image:
        image.draft("RGB", _MODEL_INPUT_SIZE)
        image.load()


if __name__ == "__main__":
    with ProcessPoolExecutor() as executor:
        list(executor.map(decode_at_reduced_scale, list_jpeg_files(Path(sys.argv[1])), chunksize=_FILES_PER_TASK))
