"""The commands that build training data, heads and the catalogue: `simulate`, `train` and `compile-catalogue`."""

import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from platelog.analysis.outputs import OutputGuard
from platelog.cli.display import show_progress
from platelog.cli.parameters import MovedStudyOption, ServingOption
from platelog.errors import PlatelogError

_RENDERING_STAGE = "Drawing pictures"


def simulate_labelled_set(
    output_directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    texture_directory: Annotated[
        Path | None,
        typer.Option("--textures", metavar="FOLDER", help="A directory of close-up food photos to use as textures."),
    ] = None,
    image_count: Annotated[int, typer.Option("--count", min=1, metavar="N", help="The number of images.")] = 100,
    seed: Annotated[int, typer.Option(min=0, metavar="S", help="The random seed of the set.")] = 0,
    mounds: Annotated[
        bool, typer.Option("--mounds", help="Render one smooth mound on a 26 cm plate in each image.")
    ] = False,
) -> None:
    """Render virtual meals with exact masks, depth and volume, as a labelled set."""
    from platelog.training.simulator import Shot, read_textures, varied_shot, virtual_food
    from platelog.training.simulator.export import get_shot_seeds, write_labelled_set

    OutputGuard().resolve_output_path(output_directory)
    textures = read_textures(texture_directory) if texture_directory else []
    render_meal = virtual_food if mounds else varied_shot
    with show_progress() as report_progress:

        def render_meals() -> Iterator[Shot]:
            report_progress(_RENDERING_STAGE, image_count, 0)
            for image_seed in get_shot_seeds(seed, image_count):
                yield render_meal(image_seed, textures)
                report_progress(_RENDERING_STAGE, 0, 1)

        write_labelled_set(output_directory, render_meals())
    print(f"The set is in {output_directory}. To score the models on it: platelog evaluate {output_directory}")


def train_heads(
    data_directory: Annotated[
        Path | None,
        typer.Argument(envvar="PLATELOG_DATA", metavar="[DATA]", help="The directory of the labelled sets."),
    ] = None,
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="The output directory for the heads.")
    ] = Path("heads"),
    weighed_set_directory: Annotated[
        Path | None,
        typer.Option("--weighed", metavar="SET", help="Fine-tune on a study's weighed photos, without DATA."),
    ] = None,
    orderings_log_directory: Annotated[
        str | None,
        typer.Option("--orderings", metavar="LOG", help="Fit the ranker to a dietitian's orderings, without DATA."),
    ] = None,
    study_directory: MovedStudyOption = None,
    serving: ServingOption = None,
    step_names: Annotated[
        list[str] | None, typer.Option("--only", metavar="STEP", help="Run only these steps, and keep the other heads.")
    ] = None,
    held_out_source: Annotated[
        str | None,
        typer.Option("--without", metavar="SOURCE", help="Leave this source out of every step that runs."),
    ] = None,
    teacher: Annotated[
        bool, typer.Option(help="Let the current heads supply the boxes and masks that the photos lack.")
    ] = True,
    data_fraction: Annotated[
        float, typer.Option("--share", min=0, max=1, help="The fraction of photos and steps to use, for a quick trial.")
    ] = 1.0,
) -> None:
    """Fit the heads on the train splits of the labelled sets, or fine-tune them on weighed photos or orderings."""
    modes = (weighed_set_directory, orderings_log_directory, step_names or held_out_source)
    if sum(map(bool, modes)) > 1:
        raise PlatelogError("Use --weighed, --orderings, or DATA with --only and --without, but one at a time.")
    if (study_directory or serving) and not orderings_log_directory:
        raise PlatelogError("--study and --serving are for --orderings, which was not given.")
    OutputGuard().resolve_output_path(output_directory)
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
    if orderings_log_directory:
        _finetune_ranker(orderings_log_directory, study_directory, serving, output_directory)
    elif weighed_set_directory:
        from platelog.training.finetune_estimators import finetune_on_weighed_photos

        finetune_on_weighed_photos(weighed_set_directory, output_directory, data_fraction)
    elif data_directory:
        from platelog.training import train as training
        from platelog.training.datasets import TrainingDatasets

        datasets = TrainingDatasets(data_directory, data_fraction)
        training.train_heads(datasets, output_directory, step_names or (), held_out_source, teacher)
    else:
        raise PlatelogError("No training data was given. Expected DATA, --weighed SET or --orderings LOG.")
    print(f"The heads are in {output_directory}. To use them, set PLATELOG_HEADS={output_directory.resolve()}")


def _finetune_ranker(
    log_directory: str, study_directory: str | None, serving: str | None, output_directory: Path
) -> None:
    """Write the current heads with a ranker fitted to the log's orderings, unless its held-out accuracy is lower."""
    from platelog.analysis.reader import open_log
    from platelog.filesystem import Directory
    from platelog.store.log import LogStore
    from platelog.training.finetune_ranker import finetune_from_log
    from platelog.vision.artifacts import copy_current_heads, require_no_heads

    OutputGuard(open_log(log_directory), study_directory).resolve_output_path(output_directory)
    require_no_heads(output_directory)
    result = finetune_from_log(LogStore(Directory(log_directory)), study_directory, serving)
    print(
        f"Held-out pair accuracy: {result.accuracy_before:.1%} before, {result.accuracy_after:.1%} after "
        f"({result.pair_count:,} untied pairs of {result.meal_count:,} meals)"
    )
    if result.accuracy_after < result.accuracy_before:
        raise PlatelogError(
            "Fine-tuning lowered the held-out accuracy, so no heads were written. "
            "Keep the current heads, or order more meals."
        )
    result.ranker.save(output_directory)
    copy_current_heads(output_directory)


def compile_catalogue(usda_directory: Annotated[Path, typer.Argument(metavar="USDA_DIR")]) -> None:
    """Compile the package's food catalogue from USDA's files."""
    if not find_spec("xlrd"):
        raise PlatelogError("This command needs the `train` extra. In a clone: pip install '.[train]'")
    from platelog.diet.catalogue import CATALOGUE_CSV
    from platelog.diet.measures import MEASURES_CSV
    from platelog.training import compile_catalogue as compiler

    food_count = compiler.compile_catalogue(usda_directory, CATALOGUE_CSV)
    compiler.compile_measures(usda_directory, MEASURES_CSV)
    print(f"Wrote {food_count} foods to {CATALOGUE_CSV}, and their household measures to {MEASURES_CSV}")
