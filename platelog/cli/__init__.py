"""The command line: each command parses its arguments, calls the package and prints the result.

Heavy libraries are imported inside the commands, so that `--help` is fast.
"""

import gc
import logging
import sys
import threading

import typer

from platelog.cli import (
    analysis,
    calibrate,
    check,
    demo,
    food_tables,
    foods,
    participants,
    photos,
    review,
    runs,
    servers,
    stats,
    training,
)
from platelog.errors import PlatelogError

_STARTUP_SECONDS = 5
_STARTUP_GC_THRESHOLD = 50_000
_PASS_THROUGH_BEAM_FLAGS = {"allow_extra_args": True, "ignore_unknown_options": True}
_SERVING_PANEL = "Models and servers"
_TRAINING_PANEL = "Accuracy and training"

app = typer.Typer(
    help="Dietary logs from wearable-camera frames.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("demo")(demo.run_demo)
app.command("run", context_settings=_PASS_THROUGH_BEAM_FLAGS)(runs.update_log)
app.command("watch", context_settings=_PASS_THROUGH_BEAM_FLAGS)(runs.run_watcher)
app.command("estimate")(photos.estimate_photos)
app.command("calibrate")(calibrate.calibrate_study)
app.command("import-foods")(food_tables.import_foods)
app.command("check")(check.check_log_tables)
app.command("report")(analysis.generate_report)
app.command("review")(review.serve_review_app)
app.command("sample")(review.sample_days)
app.command("stats")(stats.print_statistics)
app.command("query")(analysis.query_log)
app.command("export")(analysis.export_tables)
app.command("hei")(analysis.score_recalls)
app.command("forget")(participants.forget_participant)
app.command("rename")(participants.rename_participant)
app.command("retract")(runs.retract_frames)
app.command("fetch-models", rich_help_panel=_SERVING_PANEL)(servers.fetch_models)
app.command("serve", rich_help_panel=_SERVING_PANEL)(servers.serve_models)
app.command("export-models", rich_help_panel=_SERVING_PANEL)(servers.export_models)
app.command("simulate", rich_help_panel=_TRAINING_PANEL)(training.simulate_labelled_set)
app.command("evaluate", rich_help_panel=_TRAINING_PANEL)(photos.evaluate_accuracy)
app.command("train", rich_help_panel=_TRAINING_PANEL)(training.train_heads)
app.command("compile-catalogue", rich_help_panel=_TRAINING_PANEL)(training.compile_catalogue)
app.command("compile-foods", rich_help_panel=_TRAINING_PANEL)(foods.compile_foods)
app.command("train-recogniser", rich_help_panel=_TRAINING_PANEL)(foods.train_recogniser)


def main() -> None:
    """Run the command in `sys.argv`. A PlatelogError or an OSError exits with its message and no traceback."""
    _reduce_garbage_collection_during_startup()
    # Beam warns about cloud clients that a run does not use, and about threads that do run in parallel.
    logging.basicConfig(level=logging.ERROR)
    try:
        app(prog_name="platelog")
    except (PlatelogError, OSError) as error:
        sys.exit(f"Error: {error}")
    finally:
        gc.freeze()  # Otherwise interpreter shutdown traverses the objects of every library once more.


def _reduce_garbage_collection_during_startup() -> None:
    """Raise the collector's threshold for `_STARTUP_SECONDS`. At the default, it takes a fifth of the import time."""
    restore_timer = threading.Timer(_STARTUP_SECONDS, gc.set_threshold, gc.get_threshold())
    restore_timer.daemon = True
    restore_timer.start()
    gc.set_threshold(_STARTUP_GC_THRESHOLD)
