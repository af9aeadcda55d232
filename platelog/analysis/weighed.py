"""Parses a study's weighed amounts: records with a row for each food or meal, and the labels of weighed photos."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from platelog.errors import PlatelogError
from platelog.schemas.choices import PLATE_CM_RANGE
from platelog.schemas.nutrients import TABULATED_CONSTITUENTS
from platelog.study.dates import parse_sheet_time
from platelog.study.sheets import CsvRow, parse_sheet, read_sheet

_AMOUNT_ALIASES: dict[str, tuple[str, ...]] = {
    "kcal": ("energy_kcal", "calories", "kcals"),
    "grams": ("weight_g", "amount_g", "g"),
    "protein_g": ("protein",),
    "carb_g": ("carb", "carbs", "carbs_g", "carbohydrate", "carbohydrate_g"),
    "fat_g": ("fat", "total_fat", "total_fat_g"),
}
_NUTRIENT_ALIASES = {"fibre_g": ("fiber_g",), "sugar_g": ("sugars_g",)}
_TIME_ALIASES = {
    "time": ("start", "start_time", "started_at", "local_start", "datetime", "date_time"),
    "date": ("day",),
}
_AMOUNT_ALIASES |= {
    constituent.name: _NUTRIENT_ALIASES.get(constituent.name, ())
    for constituent in TABULATED_CONSTITUENTS
    if constituent.name not in _AMOUNT_ALIASES
}
AMOUNT_COLUMNS = tuple(_AMOUNT_ALIASES)
"""The columns of `items` that a record may state."""

_NUTRIENT_STEMS = "|".join(name.rpartition("_")[0] for name in AMOUNT_COLUMNS if name.endswith(("_g", "_mg", "_mcg")))
_WRONG_UNIT_HEADING_PATTERN = f"^(protein|carb|fat)[a-z]*_(mg|oz)$|^({_NUTRIENT_STEMS})(_(g|mg|mcg|ug|μg|iu))?$"
_PHOTO_AMOUNT_COLUMNS = ("grams", "kcal")
_PHOTO_COLUMNS = {column: _AMOUNT_ALIASES[column] for column in _PHOTO_AMOUNT_COLUMNS} | {
    "participant_id": ("participant",),
    **dict.fromkeys(("site", "plate_cm", "group", "split"), ()),
}
_WRONG_PLATE_HEADING_PATTERN = "^plate_(diameter|size|width|mm|in)"
_MAX_AMOUNT = 20_000
# In 1.250 or 1,250 the mark may be a decimal or a thousands mark.
_AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2}(?P<mark>[.,])\d{3}")
_NUMBER = re.compile(r"(?P<integer>\d{1,3}[.,]\d{3}(?=[.,])|\d+)(?:[.,](?P<fraction>\d+))?")
_LAST_MARK = re.compile(r"(?P<mark>[.,])\d+$")


@dataclass(frozen=True)
class WeighedRecord:
    source_location: str
    participant_id: str
    start: datetime
    """In the participant's local time, unless it has a UTC offset."""
    amounts: Mapping[str, float | None]
    """A value for `kcal`, `grams` and each other of `AMOUNT_COLUMNS` that the file has. A blank is None."""


@dataclass(frozen=True)
class WeighedPhoto:
    source_location: str
    image: str
    """The path, relative to the labels' directory."""
    amounts: Mapping[str, float | None]
    """The `grams` and `kcal`. A blank is None."""
    plate_cm: float | None
    group: str | None
    participant_id: str | None
    site: str | None


def read_weighed_records(
    file_name: str, data: bytes, required_columns: Sequence[str] = ("kcal",)
) -> list[WeighedRecord]:
    """Return the records in the CSV `data`. Each needs one of `required_columns`. `file_name` is for messages."""
    rows = read_sheet(file_name, data, _TIME_ALIASES | _AMOUNT_ALIASES, _WRONG_UNIT_HEADING_PATTERN)
    if not rows:
        raise PlatelogError(f"{file_name} has no records; expected a row for each weighed food or meal.")
    decimal_mark = _infer_decimal_mark(rows)
    return [_parse_record(row, decimal_mark, required_columns) for row in rows]


def read_weighed_photos(file_name: str, data: bytes) -> list[WeighedPhoto]:
    """Return the photos in the CSV `data`: those of the split `train` if it has splits. `file_name` is for messages."""
    sheet = parse_sheet(file_name, data, _PHOTO_COLUMNS, _WRONG_PLATE_HEADING_PATTERN, key={"image": ()})
    if not set(_PHOTO_AMOUNT_COLUMNS) & set(sheet.header):
        raise PlatelogError(f"{file_name} has the columns {', '.join(sheet.header)}; expected grams, kcal or both.")
    rows = sheet.rows
    if splits := {row.get_text("split") for row in rows} - {""}:
        rows = [row for row in rows if row.get_text("split").lower() == "train"]
        if not rows:
            raise PlatelogError(f"{file_name} has the splits {', '.join(sorted(splits))}; expected train, or none.")
    parse_amount = partial(_parse_amount, decimal_mark=_infer_decimal_mark(rows))
    return [
        WeighedPhoto(
            source_location=row.source_location,
            image=row.cells["image"],
            amounts={column: row.parse_value(column, parse_amount) for column in _PHOTO_AMOUNT_COLUMNS},
            plate_cm=row.parse_number("plate_cm", *PLATE_CM_RANGE),
            group=row.get_text("group") or None,
            participant_id=row.get_text("participant_id") or None,
            site=row.get_text("site") or None,
        )
        for row in rows
    ]


def _parse_record(row: CsvRow, decimal_mark: str | None, required_columns: Sequence[str]) -> WeighedRecord:
    start = row.parse_value("time", partial(_parse_start_time, row))
    parse_amount = partial(_parse_amount, decimal_mark=decimal_mark)
    amounts = {column: row.parse_value(column, parse_amount) for column in _list_columns(row)}
    participant_id = row.cells.get("participant_id")
    if not participant_id:
        raise PlatelogError(f"{row.source_location} has no participant_id.")
    if start is None:
        raise PlatelogError(f"{row.source_location} has no time.")
    if all(amounts[column] is None for column in required_columns):
        raise PlatelogError(f"{row.source_location} has no {' or '.join(required_columns)}.")
    return WeighedRecord(row.source_location, participant_id, start, amounts)


def _list_columns(row: CsvRow) -> list[str]:
    return [column for column in AMOUNT_COLUMNS if column in row.cells or column in _PHOTO_AMOUNT_COLUMNS]


def _parse_start_time(row: CsvRow, time_text: str) -> datetime:
    """Return the time in `time_text`, on the date in the `date` column of `row` if it has one."""
    text = f"{row.get_text('date')} {time_text}".strip()
    earliest = parse_sheet_time(text, row.date_orders, is_end=False)
    latest = parse_sheet_time(text, row.date_orders, is_end=True)
    if earliest != latest:
        raise ValueError(f"{time_text!r} has no time of day; write it like 2026-06-01 13:30")
    return earliest


def _infer_decimal_mark(rows: Sequence[CsvRow]) -> str | None:
    """Return the decimal mark of the unambiguous amounts in `rows`, or None if they have none or disagree."""
    marks = set()
    for row in rows:
        for column in _list_columns(row):
            number_text = _strip_unit_and_spacing(row.get_text(column))
            match = _LAST_MARK.search(number_text)
            if match and not _AMBIGUOUS_NUMBER.fullmatch(number_text):
                marks.add(match["mark"])
    return marks.pop() if len(marks) == 1 else None


def _parse_amount(text: str, decimal_mark: str | None) -> float:
    """Return the number in `text`. `decimal_mark` is that of the file, and resolves a number such as 1.250."""
    number_text = _strip_unit_and_spacing(text)
    if ambiguous_match := _AMBIGUOUS_NUMBER.fullmatch(number_text):
        if decimal_mark is None:
            raise ValueError(f"{text!r} may have a decimal or a thousands mark; leave out thousands marks")
        if ambiguous_match["mark"] != decimal_mark:
            number_text = number_text.replace(ambiguous_match["mark"], "")
    if match := _NUMBER.fullmatch(number_text):
        integer_digits = re.sub("[.,]", "", match["integer"])
        amount = float(f"{integer_digits}.{match['fraction'] or 0}")
        if amount <= _MAX_AMOUNT:
            return amount
    raise ValueError(f"it must be a number from 0 to {_MAX_AMOUNT}, not {text!r}")


def _strip_unit_and_spacing(text: str) -> str:
    return re.sub(r"[\s']|(?:kcal|mcg|mg|g)$", "", text.lower())
