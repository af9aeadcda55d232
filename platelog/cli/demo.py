"""The `demo` command, which runs the real pipeline on a simulated cohort."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from platelog.analysis.outputs import OutputGuard
from platelog.cli.analysis import generate_report
from platelog.cli.display import print_table, show_progress
from platelog.cli.runs import run_and_summarize
from platelog.errors import PlatelogError

if TYPE_CHECKING:
    from platelog.training.simulator import GroundTruthMeal

_MARKER_FILENAME = "SIMULATED.txt"
_RENDERING_STAGE = "Drawing frames"


def run_demo(output_directory: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("demo")) -> None:
    """Run the real pipeline on a simulated cohort, compare the estimates with the ground truth, and write a report."""
    from platelog.models.repository import ensure_cached_repository
    from platelog.training.simulator import count_cohort_frames, write_cohort

    OutputGuard().resolve_output_path(output_directory)
    study_directory = output_directory / "study"
    log_directory = output_directory / "log"
    marker_path = output_directory / _MARKER_FILENAME
    if (study_directory.exists() or log_directory.exists()) and not marker_path.exists():
        raise PlatelogError(
            f"{output_directory} holds a study or a log that the demo did not make. Specify another directory."
        )
    ensure_cached_repository()
    shutil.rmtree(log_directory, ignore_errors=True)
    output_directory.mkdir(parents=True, exist_ok=True)
    marker_path.write_text("`platelog demo` drew these frames, and replaces them and their log when it runs.\n")

    print(f"Simulating two participants for two days each, in {study_directory}", flush=True)
    with show_progress() as report_progress:
        report_progress(_RENDERING_STAGE, count_cohort_frames(), 0)
        true_meals = write_cohort(study_directory, lambda: report_progress(_RENDERING_STAGE, 0, 1))
    run_and_summarize(str(study_directory), str(log_directory), {"timezone": "UTC"}, None, [])
    _print_meal_comparison(true_meals, log_directory)
    _print_invalid_days(log_directory)
    generate_report(str(log_directory), output_directory / "report")

    example_meal = true_meals[1]
    frame_pattern = f"*_{example_meal.start:%Y%m%d_%H%M%S}E.JPG"
    example_frame = min((study_directory / example_meal.participant_id).rglob(frame_pattern))
    print(f"To check and correct meals: platelog review {log_directory}")
    print(f"To see what the model sees: platelog estimate {example_frame} --overlay {output_directory}")
    print("On your own frames:         platelog run STUDY LOG")


def _print_meal_comparison(true_meals: Sequence["GroundTruthMeal"], log_directory: Path) -> None:
    """Print the foods and energy of each of `true_meals` beside those of the logged meals that start during it."""
    import pandas as pd

    from platelog.diet.catalogue import load_shipped_catalogue

    catalogue = load_shipped_catalogue()
    kcal_per_ml = dict(zip(catalogue.names, catalogue.density * catalogue.per_gram[:, 0], strict=True))
    meals = pd.read_parquet(log_directory / "meals")
    items = pd.read_parquet(log_directory / "items")
    rows = []
    for true_meal in true_meals:
        true_kcal_by_food = {food.name: food.volume_ml * kcal_per_ml[food.name] for food in true_meal.foods}
        true_foods = sorted(true_kcal_by_food, key=true_kcal_by_food.__getitem__, reverse=True)
        is_same_participant = meals.participant_id == true_meal.participant_id
        meal_ids = meals.meal_id[is_same_participant & meals.local_start.between(true_meal.start, true_meal.end)]
        logged_items = items[items.meal_id.isin(meal_ids)].sort_values("kcal", ascending=False)
        rows.append(
            (
                f"{true_meal.participant_id} {true_meal.start:%a %H:%M}",
                ", ".join(true_foods),
                f"{sum(true_kcal_by_food.values()):,.0f}",
                "null" if logged_items.empty else f"{logged_items.kcal.sum():,.0f}",
                "not measured" if logged_items.empty else ", ".join(logged_items.food.unique()),
            )
        )
    print("\nSimulated meals. The models were trained on such drawings too, and real photos are harder.\n")
    print_table(("Meal", "Served", "True kcal", "Est. kcal", "Found"), rows, numeric_columns=(2, 3))
    print()


def _print_invalid_days(log_directory: Path) -> None:
    import pandas as pd

    days = pd.read_parquet(log_directory / "days")
    for day in days[~days.valid].itertuples():
        reason = f"{day.invalid_reason}, {day.wear_hours:.1f} h"
        print(f"{day.participant_id}'s {day.local_date:%A} is not valid ({reason}), so the means leave it out.")
    print()
