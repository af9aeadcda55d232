"""Times `platelog run`, the decode-only floor and the stock pipeline, each as a whole process.

    python -m benchmarks.camera_day STUDY

Exits with 1 if a target is missed.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.costs import measure_platelog, measure_python
from benchmarks.floor import list_jpeg_files


def run_benchmark(study_directory: Path) -> bool:
    """Print the cost of each program on `study_directory`, and return whether every target is met."""
    measure_platelog("fetch-models")
    frame_paths = list_jpeg_files(study_directory)
    for path in frame_paths:
        path.read_bytes()  # Warms the page cache, so that the first program is not at a disadvantage.
    with TemporaryDirectory() as output_directory:
        floor = measure_python("-m", "benchmarks.floor", study_directory)
        run = measure_platelog("run", study_directory, f"{output_directory}/log")
        rerun = measure_platelog("run", study_directory, f"{output_directory}/log")
        every_frame = measure_python("-m", "benchmarks.every_frame", study_directory, f"{output_directory}/every")
        stock = measure_python("-m", "benchmarks.stock", study_directory, output_directory, TF_ENABLE_ONEDNN_OPTS="1")

    print(f"{len(frame_paths):,} frames on {os.cpu_count()} cores")
    costs = {"floor": floor, "run": run, "rerun": rerun, "every frame": every_frame, "stock": stock}
    for program, cost in costs.items():
        print(f"{program:<12}{cost}{len(frame_paths) / cost.seconds:6.0f} frames/s")
    outcomes = [
        _check_target("run over floor", run.seconds / floor.seconds, "at most", 4),
        _check_target("stock over run", stock.seconds / run.seconds, "at least", 4),
        _check_target("stock over every frame", stock.seconds / every_frame.seconds, "at least", 2),
        _check_target("rerun over run", rerun.seconds / run.seconds, "at most", 0.1),
        _check_target("gigabytes of a run", run.gigabytes, "at most", 3),
    ]
    return all(outcomes)


def _check_target(label: str, value: float, comparison: str, bound: float) -> bool:
    """Print `value` beside its target, and return whether it is "at most" or "at least" `bound`."""
    is_met = value <= bound if comparison == "at most" else value >= bound
    print(f"{label:<24}{value:5.2f}  {comparison} {bound}{'' if is_met else ', MISSED'}")
    return is_met


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Expected a study of JPEG frames: make bench STUDY=DIRECTORY")
    sys.exit(not run_benchmark(Path(sys.argv[1])))
