"""Times the commands for logs and photos, and the Python API, on a tiny, a typical and a tenfold input.

    python -m benchmarks.commands DATA DIRECTORY [NAME...]

The inputs are cached in DIRECTORY. Exits with 1 if time or memory grows faster than an input.
"""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.costs import Cost, is_growth_linear, measure_platelog, measure_python
from benchmarks.floor import list_jpeg_files
from benchmarks.shapes import SHAPES, ensure_study
from benchmarks.synthetic_logs import build_random_state, build_tables, write_tables

_SQL = "select participant_id, avg(kcal) from meals group by all"
_READER_PROGRAM = "import sys, platelog; platelog.open_log(sys.argv[1]).{}"
_REVIEW_PROGRAM = (
    "import sys, pathlib; from benchmarks.large_log import open_review_queue; "
    "open_review_queue(pathlib.Path(sys.argv[1]))"
)
_SIZE_COUNT = 3
_PHOTOS_PER_FOOD = 4


@dataclass(frozen=True)
class Inputs:
    """Builds the inputs of one size."""

    data_directory: Path
    cache_directory: Path
    size_index: int
    """0 is tiny, 1 is typical and 2 is tenfold."""
    output_directory: Path
    """A new directory for one measurement."""

    def scale_count(self, typical_count: int) -> int:
        return (2, typical_count, 10 * typical_count)[self.size_index]

    def ensure_study(self, shape_name: str) -> Path:
        extent = SHAPES[shape_name].extents[self.size_index]
        return ensure_study(self.data_directory, self.cache_directory, shape_name, *extent)

    def ensure_log(self) -> Path:
        """Return a synthetic log with a week for each participant. It has tables, but no state."""
        participant_count = self.scale_count(100)
        log_directory = self.cache_directory / f"log-{participant_count}"
        if not log_directory.exists():
            states = (build_random_state(f"P{index:04}", day_count=7) for index in range(participant_count))
            write_tables(log_directory, ((state.participant_id, build_tables(state)) for state in states))
        return log_directory

    def copy_log(self) -> Path:
        return shutil.copytree(self.ensure_log(), self.output_directory / "log")

    def copy_crowd_log(self) -> Path:
        """Return a copy of the log of a real run on the `crowd` study, with its state."""
        log_directory = self.cache_directory / f"crowd-log-{self.size_index}"
        if not log_directory.exists():
            measure_platelog("run", self.ensure_study("crowd"), log_directory)
        return shutil.copytree(log_directory, self.output_directory / "log")

    def list_photos(self) -> list[Path]:
        return list_jpeg_files(self.data_directory / "food101")[::3][: self.scale_count(10)]

    def list_large_photos(self) -> list[Path]:
        return list_jpeg_files(self.ensure_study("12MP"))[-self.scale_count(4) :]

    def list_drawing_options(self) -> list[object]:
        return ["--masks", self.output_directory, "--overlay", self.output_directory]

    def write_labelled_set(self, typical_photo_count: int) -> Path:
        """Return a set with `_PHOTOS_PER_FOOD` photos of each food, and at least two foods."""
        labels = pd.read_csv(self.data_directory / "food101/labels.csv").query("split == 'train'")
        labels = labels.groupby("food").filter(lambda rows: len(rows) >= _PHOTOS_PER_FOOD)
        labels = labels.groupby("food").head(_PHOTOS_PER_FOOD).sort_values("food")
        photo_count = max(2 * _PHOTOS_PER_FOOD, self.scale_count(typical_photo_count))
        set_directory = self.output_directory / "food101"
        set_directory.mkdir()
        (set_directory / "images").symlink_to(self.data_directory.resolve() / "food101/images")
        labels.head(photo_count).to_csv(set_directory / "labels.csv", index=False)
        return set_directory

    def write_weighed_records(self) -> Path:
        """Return a CSV file with a weighed record for every fifth measured meal of the log."""
        meals = pd.read_parquet(self.ensure_log() / "meals").query("status == 'measured'").iloc[::5]
        records = meals.assign(time=meals.local_start + timedelta(minutes=1), kcal=meals.kcal.round() + 20)
        path = self.output_directory / "weighed.csv"
        records[["participant_id", "time", "kcal"]].to_csv(path, index=False)
        return path

    def write_recalls(self) -> Path:
        totals = pd.read_csv(next(self.data_directory.glob("hei/THR_*Totals.csv")), dtype=str)
        path = self.output_directory / "in.csv"
        totals.sample(self.scale_count(1000), replace=True, random_state=0).to_csv(path, index=False)
        return path

    def write_custom_foods(self) -> Path:
        """Return a study directory that holds only a foods.csv."""
        lines = [f"Dish {index},stew number {index},lasagna" for index in range(self.scale_count(30))]
        (self.output_directory / "foods.csv").write_text("\n".join(["name,prompts,same_as", *lines]))
        return self.output_directory


def _measure_reader_call(inputs: Inputs, call_source: str) -> Cost:
    return measure_python("-c", _READER_PROGRAM.format(call_source), inputs.ensure_log())


def _measure_export(inputs: Inputs, export_format: str) -> Cost:
    return measure_platelog("export", inputs.ensure_log(), inputs.output_directory, f"--format={export_format}")


FIXED_BENCHMARKS: dict[str, Callable[[Inputs], Cost]] = {
    "--help": lambda _: measure_platelog("--help"),
    "fetch-models": lambda _: measure_platelog("fetch-models"),
    "export-models": lambda inputs: measure_platelog("export-models", inputs.output_directory),
    "demo": lambda inputs: measure_platelog("demo", inputs.output_directory),
}
SCALING_BENCHMARKS: dict[str, Callable[[Inputs], Cost]] = {
    "query": lambda inputs: measure_platelog("query", inputs.ensure_log(), _SQL),
    "open_log().query": lambda inputs: _measure_reader_call(inputs, f"query({_SQL!r})"),
    "open_log().pandas": lambda inputs: _measure_reader_call(inputs, "pandas('items')"),
    "check": lambda inputs: measure_platelog("check", inputs.ensure_log()),
    "export asa24": lambda inputs: _measure_export(inputs, "asa24"),
    "export csv": lambda inputs: _measure_export(inputs, "csv"),
    "export parquet": lambda inputs: _measure_export(inputs, "parquet"),
    "report": lambda inputs: measure_platelog("report", inputs.ensure_log(), inputs.output_directory),
    "review": lambda inputs: measure_python("-c", _REVIEW_PROGRAM, inputs.ensure_log()),
    "evaluate --weighed": lambda inputs: measure_platelog(
        "evaluate", inputs.copy_log(), "--weighed", inputs.write_weighed_records()
    ),
    "forget": lambda inputs: measure_platelog("forget", inputs.copy_crowd_log(), "P01", "--yes"),
    "retract": lambda inputs: measure_platelog("retract", inputs.copy_crowd_log(), "P01"),
    "hei": lambda inputs: measure_platelog("hei", inputs.write_recalls()),
    "estimate": lambda inputs: measure_platelog("estimate", *inputs.list_photos()),
    "estimate, drawn": lambda inputs: measure_platelog(
        "estimate", *inputs.list_photos(), *inputs.list_drawing_options()
    ),
    "estimate, 12 MP, drawn": lambda inputs: measure_platelog(
        "estimate", *inputs.list_large_photos(), *inputs.list_drawing_options()
    ),
    "evaluate": lambda inputs: measure_platelog("evaluate", inputs.write_labelled_set(10), "--split=all"),
    "simulate": lambda inputs: measure_platelog("simulate", inputs.output_directory, "--count", inputs.scale_count(10)),
    "compile-foods": lambda inputs: measure_platelog("compile-foods", inputs.write_custom_foods()),
    "train-recogniser": lambda inputs: measure_platelog(
        "train-recogniser", inputs.write_labelled_set(20), inputs.output_directory, "--words=500"
    ),
}
BENCHMARKS = FIXED_BENCHMARKS | SCALING_BENCHMARKS


def run_benchmarks(data_directory: Path, cache_directory: Path, names: list[str]) -> bool:
    """Print the costs of the benchmarks in `names`, or of all, and return whether they all grow linearly."""
    measure_platelog("fetch-models")
    cache_directory.mkdir(parents=True, exist_ok=True)
    is_linear = True
    for name in names or BENCHMARKS:
        costs = []
        for size_index in range(_SIZE_COUNT if name in SCALING_BENCHMARKS else 1):
            with TemporaryDirectory(dir=cache_directory) as output_directory:
                inputs = Inputs(data_directory, cache_directory, size_index, Path(output_directory))
                costs.append(BENCHMARKS[name](inputs))
        print(f"{name:24}", *costs, flush=True)
        if name in SCALING_BENCHMARKS:
            _, typical_cost, tenfold_cost = costs
            is_linear &= is_growth_linear(typical_cost, tenfold_cost)
    return is_linear


if __name__ == "__main__":
    if len(sys.argv) < 3 or not set(sys.argv[3:]) <= BENCHMARKS.keys():
        sys.exit(f"Expected DATA, a DIRECTORY for the inputs, and any of {', '.join(BENCHMARKS)}")
    sys.exit(not run_benchmarks(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
