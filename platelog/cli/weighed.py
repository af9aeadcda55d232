"""`evaluate LOG --weighed CSV`."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from platelog.analysis.outputs import OutputGuard, ProtectedPathError, prepare_output_file
from platelog.cli.display import escape_cell, format_number, print_table
from platelog.errors import PlatelogError

if TYPE_CHECKING:
    from platelog.analysis.agreement import Agreement
    from platelog.analysis.validation import ValidationSummary


def compare_with_weighed(
    log_directory: str,
    weighed_path: Path,
    plot_path: Path | None,
    as_json: bool = False,
    pairs_path: Path | None = None,
) -> None:
    """Compare a log's meals with the weighed records in `weighed_path`, store the result in the log and print it.

    The Bland-Altman plot and the matched pairs go to `plot_path` and `pairs_path`, by default beside `weighed_path`.
    """
    from pydantic import TypeAdapter

    from platelog.analysis import validation
    from platelog.analysis.reader import open_log
    from platelog.analysis.weighed import read_weighed_records
    from platelog.analysis.weighed_days import write_pairs
    from platelog.report.charts import draw_bland_altman, save_chart

    reader = open_log(log_directory)
    guard = OutputGuard(reader)
    plot_path = _select_output_path(guard, weighed_path, plot_path, "bland-altman.png", "Bland-Altman plot", "--plot")
    pairs_path = _select_output_path(guard, weighed_path, pairs_path, "pairs.csv", "file of pairs", "--pairs")
    matches = validation.match_records_to_meals(
        reader, read_weighed_records(str(weighed_path), weighed_path.read_bytes())
    )
    result = validation.summarize_matches(matches)
    if not result.matched:
        raise PlatelogError(
            f"None of the {result.missed:,} weighed meals lies within 30 minutes of a logged meal. "
            f"The times in {weighed_path} must be the participants' local times."
        )
    if plot_path and result.agreement:
        figure = draw_bland_altman(validation.list_matched_pairs(matches, "kcal"), result.agreement["kcal"])
        save_chart(figure, prepare_output_file(plot_path))
    if pairs_path:
        write_pairs(matches, prepare_output_file(pairs_path))
    validation.store_validation(reader, result)
    if as_json:
        summary = TypeAdapter(validation.ValidationSummary).dump_python(result, mode="json", exclude={"calibration_id"})
        print(json.dumps(summary | {"validated": result.is_validated}))
        return
    _print_total_bias(result)
    if result.agreement:
        _print_agreement(result)
        if plot_path:
            print(f"\nThe Bland-Altman plot is {plot_path}.")
    if pairs_path:
        print(f"The matched pairs are in {pairs_path}.")
    print("The log's reports will state this comparison.")


def _select_output_path(
    guard: OutputGuard, weighed_path: Path, path: Path | None, suffix: str, description: str, option: str
) -> Path | None:
    """Return `path`, or by default a path beside `weighed_path`, or None if that is in a log or a study."""
    if path:
        if path.resolve() == weighed_path.resolve():
            raise PlatelogError(f"{option} would replace the weighed records in {weighed_path}.")
        return guard.resolve_output_path(path)
    try:
        return guard.resolve_output_path(weighed_path.with_name(f"{weighed_path.stem}-{suffix}"))
    except ProtectedPathError as error:
        print(f"No {description} is written without {option}. {error}", file=sys.stderr)
        return None


def _print_total_bias(result: "ValidationSummary") -> None:
    """Print the bias in total energy, the verdict, and the contribution of each match outcome to that bias."""
    from platelog.analysis.validation import CRITERIA

    total = result.total
    assert total is not None
    interval = "" if total.ci_low is None else f" (95% CI {total.ci_low:+z.1%} to {total.ci_high:+z.1%})"
    print(f"Total bias     {total.bias:+z.1%}{interval}, missed, unmeasured and extra meals included")
    print(f"Energy         {total.logged_kcal:,.0f} kcal logged, {total.weighed_kcal:,.0f} kcal weighed")
    print(f"Participants   {result.participants:,}")
    print(f"Weighed meals  {total.weighed_meals:,}")
    verdict = "Validated for the cohort's mean energy" if result.is_validated else "Not validated"
    print(f"{verdict}. The criteria are {CRITERIA}.\n")
    if result.fitted:
        print(
            f"This comparison is not independent: the study's calibration was fitted to {result.fitted:,} of these "
            "meals. To validate, compare the records of other days.\n"
        )
    headers = ("Outcome", "Meals", "Weighed kcal", "Logged kcal", "Part of total bias")
    rows = [
        (
            outcome.capitalize(),
            f"{component.meals:,}",
            f"{component.weighed_kcal:,.0f}",
            f"{component.logged_kcal:,.0f}",
            f"{component.bias:+z.1%}",
        )
        for outcome, component in total.components.items()
    ]
    print_table(headers, rows, numeric_columns=range(1, len(headers)))


def _print_agreement(result: "ValidationSummary") -> None:
    """Print the agreement of each amount by meal and by day, in the whole study and in each site and age group."""
    subgroups = [(f"{group.column} {escape_cell(group.value)}: ", group) for group in result.subgroups]
    print("\nMeasured meals only, for each meal:")
    _print_agreement_table("Meals", [("", result.agreement), *((label, group.agreement) for label, group in subgroups)])
    if result.day_agreement:
        print("\nFor each day without an unmeasured meal, missed and extra meals included:")
        by_subgroup = ((label, group.day_agreement) for label, group in subgroups)
        _print_agreement_table("Days", [("", result.day_agreement), *by_subgroup])
    print("The limits allow for repeated measures of a participant. Attenuation is the slope of weighed on logged.")


def _print_agreement_table(unit: str, agreements: list[tuple[str, Mapping[str, "Agreement"]]]) -> None:
    headers = (
        "Log less weighed",
        unit,
        "Mean weighed",
        "Bias",
        "Lower limit",
        "Upper limit",
        "Mean abs. error",
        "Attenuation",
    )
    rows = []
    for label, by_amount in agreements:
        for name, agreement in by_amount.items():
            values = (
                agreement.mean_weighed,
                agreement.bias,
                agreement.low,
                agreement.high,
                agreement.mean_absolute_error,
            )
            numbers = (format_number(value, ",.1f") for value in values)
            rows.append([label + name, f"{agreement.meals:,}", *numbers, format_number(agreement.attenuation, ".2f")])
    print_table(headers, rows, numeric_columns=range(1, len(headers)))
