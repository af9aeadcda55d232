"""Parses an ASA24 Totals file, which has a row for each day's recall or record."""

import math
import re
from collections.abc import Sequence

from platelog.diet.hei import HEI_INPUTS
from platelog.errors import PlatelogError
from platelog.schemas.nutrients import CONSTITUENTS
from platelog.schemas.records import Row
from platelog.study.sheets import NO_HEADING_PATTERN, CsvRow, read_sheet

# The columns that identify a recall: each ASA24 heading, and the normalized forms in which `read_sheet` sees it.
_LABEL_ALIASES = {
    "RecallRecId": ("recall_rec_id", "recallrecid"),
    "UserName": ("user_name", "username"),
    "UserID": ("user_id", "userid"),
    "RecallNo": ("recall_no", "recallno"),
    "RecordNo": ("record_no", "recordno"),
    "RecordDayNo": ("record_day_no", "recorddayno"),
    "IntakeStartDateTime": ("intake_start_date_time", "intakestartdatetime"),
    "ReportingDate": ("reporting_date", "reportingdate"),
}
_HEI_HEADINGS = {constituent.name: constituent.asa24 for constituent in CONSTITUENTS if constituent.name in HEI_INPUTS}
_COLUMN_ALIASES = {
    **_LABEL_ALIASES,
    **{heading: (heading.lower(),) for heading in _HEI_HEADINGS.values()},
    "FoodCode": ("food_code", "foodcode"),
}
_KEY_ALIASES = {"KCAL": ("kcal",)}
_MAX_AMOUNT = 1e6

_SUMMARY_LABEL = re.compile(
    r"(.+ )?((sub)?totals?|sum|mean|averages?|avg|median|overall|gesamt|summe|mittelwert)\b( .*|\W*)"
)
# These may also be a user's name.
_AMBIGUOUS_SUMMARY_LABEL = re.compile(
    r"(all|n|count|min(imum)?|max(imum)?|s\.?d|se|sem|std?\.? ?(dev)?|standard \w+)\W*"
)


def read_recalls(file_name: str, data: bytes) -> tuple[list[tuple[Row, Row]], list[str]]:
    """Return each recall's identifying cells and the amounts that HEI needs, and a warning for each summary row.

    A blank amount is None. `file_name` is used in messages only.
    """
    rows = read_sheet(file_name, data, _COLUMN_ALIASES, NO_HEADING_PATTERN, _KEY_ALIASES)
    _require_totals_file(file_name, rows)
    label_headings = [heading for heading in _LABEL_ALIASES if heading in rows[0].cells]
    max_label_count = max(map(_count_labels, rows))
    recalls: list[tuple[Row, Row]] = []
    warnings = []
    for row in rows:
        label_count = _count_labels(row)
        lacks_labels = label_count < max_label_count
        is_unlabelled_last_row = row is rows[-1] and (lacks_labels or not max_label_count)
        if _has_summary_label(row, lacks_labels) or (is_unlabelled_last_row and _is_sum_of_recalls(row, recalls)):
            warnings.append(f"{row.source_location} is a summary of other rows, and is not scored.")
        elif max_label_count and not label_count:
            raise PlatelogError(
                f"{row.source_location} has no UserName or other id. Add one, or remove the row if it is a total."
            )
        else:
            labels = {heading: row.cells[heading] for heading in label_headings}
            recalls.append((labels, _parse_amounts(row, _MAX_AMOUNT)))
    if not recalls:
        raise PlatelogError(f"{file_name} has only summary rows; expected a row for each recall.")
    return recalls, warnings


def _require_totals_file(file_name: str, rows: Sequence[CsvRow]) -> None:
    if not rows:
        raise PlatelogError(f"{file_name} has no rows; expected a row for each recall.")
    headings = rows[0].cells
    if "FoodCode" in headings:
        raise PlatelogError(f"{file_name} is an Items file, with a row for each food; expected the Totals file.")
    missing_headings = [heading for heading in _HEI_HEADINGS.values() if heading not in headings]
    if missing_headings:
        raise PlatelogError(
            f"{file_name} lacks columns of an ASA24 Totals file that HEI needs: {', '.join(missing_headings)}."
        )


def _parse_amounts(row: CsvRow, max_amount: float) -> Row:
    return {name: row.parse_number(heading, 0, max_amount) for name, heading in _HEI_HEADINGS.items()}


def _count_labels(row: CsvRow) -> int:
    return sum(bool(row.get_text(heading)) for heading in _LABEL_ALIASES)


def _has_summary_label(row: CsvRow, lacks_labels: bool) -> bool:
    """Return whether the first cell or a label is `Total` or similar; if `lacks_labels`, whether any cell is."""
    cells = [cell.lower() for cell in row.cells.values()]
    if lacks_labels:
        return any(_SUMMARY_LABEL.fullmatch(cell) or _AMBIGUOUS_SUMMARY_LABEL.fullmatch(cell) for cell in cells)
    labels = [row.get_text(heading).lower() for heading in _LABEL_ALIASES]
    return any(_SUMMARY_LABEL.fullmatch(cell) for cell in (cells[0], *labels))


def _is_sum_of_recalls(row: CsvRow, recalls: Sequence[tuple[Row, Row]]) -> bool:
    """Return whether the amounts of `row` are the sums of two or more `recalls`, apart from rounding."""
    if len(recalls) < 2:
        return False
    for name, amount in _parse_amounts(row, math.inf).items():
        total = sum(amounts[name] or 0 for _, amounts in recalls)
        if not math.isclose(amount or 0, total, rel_tol=1e-3, abs_tol=0.01):
            return False
    return True
