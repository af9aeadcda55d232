"""Times `run` on studies of several shapes, each in a tiny, a typical and a tenfold size.

    python -m benchmarks.shapes DATA DIRECTORY [SHAPE...]

The studies are cached in DIRECTORY. Exits with 1 if time or memory grows faster than a study.
"""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pillow_heif
from gcp_storage_emulator.server import create_server
from PIL import Image

from benchmarks.composite_study import StudySpec, build_composite_study
from benchmarks.costs import Cost, is_growth_linear, measure_platelog
from benchmarks.floor import list_jpeg_files
from platelog.filesystem import Directory


@dataclass(frozen=True)
class StudyShape:
    frame_size: tuple[int, int]
    extents: tuple[tuple[int, float], ...]
    """The (participant count, hours) of the tiny, the typical and the tenfold study."""
    interval_seconds: int = 20


SHAPES = {
    "640x480": StudyShape((640, 480), ((1, 0.05), (1, 12), (10, 12))),
    "12MP": StudyShape((4000, 3000), ((1, 0.05), (1, 1), (1, 10))),
    "HEIC": StudyShape((4000, 3000), ((1, 0.05), (1, 0.6), (1, 6)), interval_seconds=120),
    "1fps": StudyShape((320, 240), ((1, 0.003), (1, 1), (1, 10)), interval_seconds=1),
    "crowd": StudyShape((320, 240), ((5, 0.025), (500, 0.025), (5000, 0.025))),
    "gs": StudyShape((640, 480), ((1, 0.05), (1, 2), (10, 2))),
}


def ensure_study(
    data_directory: Path, cache_directory: Path, shape_name: str, participant_count: int, hours: float
) -> Path:
    """Return the directory of a composite study in `cache_directory`, and build it first if it is incomplete."""
    shape = SHAPES[shape_name]
    output_directory = cache_directory / f"{shape_name}-{participant_count}-{hours:g}"
    completion_marker = output_directory / "made"
    if not completion_marker.exists():
        spec = StudySpec(participant_count, hours, shape.frame_size, shape.interval_seconds, is_plain=True)
        build_composite_study(data_directory, output_directory, spec)
        if shape_name == "HEIC":
            for path in list_jpeg_files(output_directory):
                _convert_to_heic(path)
        completion_marker.touch()
    return output_directory / "study"


def _convert_to_heic(jpeg_path: Path) -> None:
    """Replace `jpeg_path` with a HEIC file that has an embedded thumbnail, as a phone's files do."""
    with Image.open(jpeg_path) as image:
        options = {"quality": 50, "thumbnails": [320], "enc_params": {"preset": "ultrafast"}}
        pillow_heif.from_pillow(image).save(jpeg_path.with_suffix(".HEIC"), **options)
    jpeg_path.unlink()


@contextmanager
def open_bucket_locations(study_directory: Path) -> Iterator[tuple[str, str]]:
    """Yield the URLs of a copy of `study_directory` and of a new log, in a Cloud Storage emulator."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ.update(STORAGE_EMULATOR_HOST=f"http://127.0.0.1:{port}", NO_GCE_CHECK="true")
    logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)  # It logs every missing object as an error.
    emulator = create_server("127.0.0.1", port, in_memory=True, default_bucket="cohort")
    emulator.start()
    try:
        remote_study = Directory("gs://cohort/study")
        remote_study.fs.clear_instance_cache()  # The next emulator has another port.
        for path in list_jpeg_files(study_directory):
            remote_study.write_bytes(path.relative_to(study_directory).as_posix(), path.read_bytes())
        yield remote_study.name, "gs://cohort/log"
    finally:
        emulator.stop()


@contextmanager
def open_local_locations(study_directory: Path) -> Iterator[tuple[str, str]]:
    """Yield the paths of `study_directory` and of a temporary log beside it."""
    with TemporaryDirectory(dir=study_directory.parent) as log_directory:
        yield str(study_directory), log_directory


def _measure_runs(shape_name: str, study_directory: Path) -> list[Cost]:
    """Print and return the costs of a first run, a second run and a dry run on `study_directory`."""
    frame_paths = list(study_directory.rglob("*.*"))
    for path in frame_paths:
        path.read_bytes()  # Warms the page cache.
    open_locations = open_bucket_locations if shape_name == "gs" else open_local_locations
    with open_locations(study_directory) as locations:
        costs = [measure_platelog("run", *locations, *flags) for flags in ([], [], ["--dry-run"])]
    print(f"{shape_name:10}{len(frame_paths):7,}", *costs, flush=True)
    return costs


def run_benchmarks(data_directory: Path, cache_directory: Path, shape_names: list[str]) -> bool:
    """Print the costs for `shape_names`, or for all shapes, and return whether they all grow linearly."""
    measure_platelog("fetch-models")
    print(f"{'':10}{'Frames':>7}{'run':>17}{'again':>17}{'--dry-run':>17}")
    is_linear = True
    for shape_name in shape_names or SHAPES:
        _, typical_costs, tenfold_costs = (
            _measure_runs(shape_name, ensure_study(data_directory, cache_directory, shape_name, *extent))
            for extent in SHAPES[shape_name].extents
        )
        is_linear &= all(map(is_growth_linear, typical_costs, tenfold_costs))
    return is_linear


if __name__ == "__main__":
    if len(sys.argv) < 3 or not set(sys.argv[3:]) <= SHAPES.keys():
        sys.exit(f"Expected DATA, a DIRECTORY for the studies, and any of {', '.join(SHAPES)}")
    sys.exit(not run_benchmarks(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
