"""The summaries that `run` and `run --dry-run` print. Commands import this module lazily, because it loads Arrow."""

import shlex
from collections import Counter
from collections.abc import Sequence

from platelog.cli.display import format_number, print_table
from platelog.incremental.preview import Preview
from platelog.schemas.records import Row
from platelog.schemas.tables import DAYS, MEALS, PARTICIPANTS, REJECTS, SKIPPED, Table
from platelog.store.log import LogStore

_MAX_PRINTED_PARTICIPANTS = 40


def print_summary(store: LogStore, run_row: Row) -> None:
    """Print the log's row counts and each participant's means. `run_row` is the finished run's row in `runs`."""

    def format_column_counts(table: Table, column: str) -> str:
        return _format_counts(Counter(store.read_table(table, [column])[column].to_pylist()))

    print(f"\nFrames   {run_row['frames']:,} ({run_row['new_frames']:,} new)")
    print(f"Meals    {format_column_counts(MEALS, 'status')}")
    print(f"Rejects  {format_column_counts(REJECTS, 'reason')}")
    example_by_reason = {reject["reason"]: reject for reject in store.read_table(REJECTS).to_pylist()}
    for reject in example_by_reason.values():
        print(f"         such as {reject['path']!r}: {reject['detail']}")
    print(f"Skipped  {format_column_counts(SKIPPED, 'reason')}\n")

    participants = store.read_table(PARTICIPANTS).sort_by("participant_id").to_pylist()
    headers = ("Participant", "Wave", "Valid days", "kcal a day", "With imputed meals", "HEI", "")
    rows = map(_format_participant_row, participants[:_MAX_PRINTED_PARTICIPANTS])
    print_table(headers, rows, numeric_columns=(2, 3, 4, 5))
    if len(participants) > _MAX_PRINTED_PARTICIPANTS:
        print(f"... and {len(participants) - _MAX_PRINTED_PARTICIPANTS:,} more in the participants table.")

    print("\nDrinks are assumed from their cups.")
    model_version = f"{run_row['food_version']}-{run_row['catalogue_version']}"
    meal_versions = store.read_table(MEALS, ["model_version"])["model_version"].drop_null().to_pylist()
    if former_count := len(meal_versions) - meal_versions.count(model_version):
        print(f"{former_count:,} meals keep the measurements of earlier models. See meals.model_version.")
    if any(store.read_table(DAYS, ["zone_assumed"])["zone_assumed"].to_pylist()):
        print("No --timezone was given, so the cameras' clocks stand for both local time and UTC.")
    log_argument = shlex.quote(store.directory.name)
    print(f"Next: platelog check {log_argument}")
    print(f"      platelog report {log_argument} report")


def print_preview(previews: Sequence[Preview], warnings: Sequence[str]) -> None:
    """Print a row for each participant who would be processed, then the roster's `warnings` and all other problems."""
    rows = []
    problems = list(warnings)
    for preview in previews:
        if (preview.participant_id or preview.skipped or preview.problems) and not preview.failure:
            rows.append(_format_preview_row(preview))
        problems += [f"{preview.participant_id or 'The study'}: {problem}" for problem in preview.problems]
    print_table(("Participant", "Devices", "Days", "Frames", "Skipped"), rows, numeric_columns=(3,))
    print()
    for problem in problems:
        print(f"Problem  {problem}")
    print("Nothing was written. Copies of a frame, and damage past a file's header, show only in a real run.")


def _format_counts(counts: Counter[str]) -> str:
    """Return the total of `counts` with its breakdown, such as "3 (2 measured, 1 unmeasured)"."""
    breakdown = ", ".join(f"{count:,} {value}" for value, count in counts.most_common())
    return f"{counts.total():,} ({breakdown})" if breakdown else "0"


def _format_participant_row(participant: Row) -> list[str]:
    return [
        participant["participant_id"],
        participant["wave"],
        f"{participant['valid_days']} of {participant['days']}",
        format_number(participant["mean_kcal"], ",.0f"),
        format_number(participant["mean_kcal_imputed"], ",.0f"),
        format_number(participant["hei_total"], ".1f"),
        participant["null_reason"] or ", ".join(participant["flags"]),
    ]


def _format_preview_row(preview: Preview) -> list[str]:
    return [
        preview.participant_id or "(no folder)",
        ", ".join(preview.devices),
        f"{len(preview.days)} ({min(preview.days)} to {max(preview.days)})" if preview.days else "0",
        f"{preview.devices.total():,}",
        _format_counts(preview.skipped),
    ]
