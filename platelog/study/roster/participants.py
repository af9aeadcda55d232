"""`participants.csv`: each participant's plate diameter, sex, age, weight, site and the study's own columns."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from platelog.errors import PlatelogError
from platelog.schemas.choices import PLATE_CM_RANGE
from platelog.schemas.enrolment import WaveProfile
from platelog.schemas.local_dates import parse_time_of_day
from platelog.schemas.records import Row
from platelog.schemas.settings import DateOrder
from platelog.schemas.tables import PARTICIPANTS
from platelog.study.sheets import CsvRow, Sheet, Value, parse_sheet

FILE_NAME = "participants.csv"
_COLUMNS: dict[str, tuple[str, ...]] = {
    "plate_cm": ("plate", "plate_diameter", "plate_diameter_cm", "plate_size", "plate_size_cm"),
    "sex": ("gender",),
    "age": ("age_years", "age_y"),
    "age_months": (),
    "weight_kg": ("weight", "body_weight", "body_weight_kg"),
    "site": (),
    "wave": ("visit",),
    "day_starts_at": ("day_starts", "day_start_at", "day_start_time"),
    "shared_dish_share": (),
}
_REJECTED_HEADINGS = "plate|weight_(lb|pound|st)|^day_?(start|begin)|^start_of_day|shared?_?dish|dish_?share"

_YEARS = "y|yrs?|years?|jahre"
_MONTHS = "mos?|mths?|months?"
_KILOGRAMS = "kgs?|kilos?|kilograms?"
_SEX = "sex|gender|geschlecht|sexe|sexo"
_AGE = "age|alter|edad"
_WEIGHT = "(?:body_?)?(?:weight|wt)|body_?mass|gewicht|poids|peso"
_HEADINGS = {
    "sex": re.compile(rf"(?:{_SEX})(?:_?(?:[mfwdxo\d]|male|female|other|or|code|birth))*"),
    "age": re.compile(rf"(?:{_AGE})(?:_?(?:{_YEARS}))?"),
    "age_months": re.compile(rf"(?:{_AGE})_?(?:{_MONTHS})"),
    "weight_kg": re.compile(rf"(?:{_WEIGHT})(?:_?(?:{_KILOGRAMS}))?|mass_kg|bw(?:_kg)?"),
}
"""Each column's other headings, without `_QUALIFIERS`."""
_QUALIFIERS = re.compile(
    r"in|at|of|s|participant|subject|child|baseline|enroll?ment|entry|recruitment|consent|screening|current|measured"
    r"|biological|assigned"
)
_RELATED_HEADINGS = {
    "sex": re.compile(rf"(^|_)({_SEX}|male|female|m_f|f_m)(?![a-z])"),
    "age": re.compile(rf"(^|_)({_AGE}|dob|yob|born|years_old)(?![a-z])|birth_?(date|day|year)|(date|year)_of_birth"),
    "weight_kg": re.compile(rf"(^|_)({_WEIGHT}|kg|lbs)(?![a-z])"),
}
"""Headings that may hold a column's values in a form that cannot be read."""
_UNRELATED_HEADING = re.compile(r"^note|sampl|survey|birth_?weight|mother|maternal|father|parent|gestation")

_PRIVATE_HEADING = re.compile(
    r"name|initials|phone|mobile|(^|_)tel(_|$)|e_?mail|contact|address|street|house_?(no|number)|post_?(al_?)?code|zip"
    r"|(^|_)(dob|born|nhs|mrn|ssn|gps|lat|lon|latitude|longitude|nom|kin)(_|$)|birth_?(date|day)|date_of_birth|passport"
    r"|national_id|id_(no|number)|(hospital|patient|record)_(no|number|id)|coordinate|note|comment|remark|^column_\d+$"
)
"""Columns that may identify a person, or hold free text. They never reach the log."""
_MAX_ATTRIBUTE_COUNT = 100

_SEXES = dict.fromkeys(("f", "female", "woman", "w", "girl", "weiblich", "femme", "femenino", "mujer"), "female")
_SEXES |= dict.fromkeys(("m", "male", "man", "boy", "männlich", "homme", "masculino", "hombre"), "male")
_MIN_HEADING_SIMILARITY = 0.8
_MIN_SEX_SIMILARITY = 0.65

_MIN_AGE_YEARS = 0.01
_MAX_AGE_YEARS = 120
_INFANT_MAX_AGE_YEARS = 3
_INFANT_MIN_WEIGHT_KG = 2
_MIN_WEIGHT_KG = 8
_MAX_WEIGHT_KG = 400


def parse_file(data: bytes, date_order: DateOrder | None) -> Sheet:
    """Return the sheet. If it lacks a column, a heading such as `Age (yrs)` is accepted as an alias."""
    header = parse_sheet(FILE_NAME, data, _COLUMNS, _REJECTED_HEADINGS).header
    columns = dict(_COLUMNS)
    for column, pattern in _HEADINGS.items():
        if column not in header:
            columns[column] = tuple(heading for heading in header if pattern.fullmatch(_remove_qualifiers(heading)))
    sheet = parse_sheet(FILE_NAME, data, columns, _REJECTED_HEADINGS)
    _check_unknown_columns(sheet)
    return sheet


def read_fields(rows: Sequence[CsvRow]) -> Row:
    """Return the fields of `Participant` that one participant's `rows` give.

    Rows that name a wave may differ in age, weight and the study's own columns. The first value stands for other waves.
    """
    parse_diameter = partial(_parse_quantity, units={"cm": 1}, limits=PLATE_CM_RANGE, unit_name="cm")
    parsers: dict[str, Callable[[str], object]] = {
        "plate_cm": parse_diameter,
        "sex": _parse_sex,
        "site": str,
        "day_starts_at": parse_time_of_day,
        "shared_dish_share": _parse_share,
    }
    fields: Row = {column: _read_value(rows, column, parse_cell) for column, parse_cell in parsers.items()}
    rows_by_wave = defaultdict(list)
    for row in rows:
        rows_by_wave[row.get_text("wave")].append(row)
    profiles = {wave: _read_profile(wave_rows) for wave, wave_rows in rows_by_wave.items()}
    ordered = [profiles[wave] for wave in sorted(profiles, key=bool)]
    return fields | {
        "age": next((profile.age for profile in ordered if profile.age), None),
        "weight_kg": next((profile.weight_kg for profile in ordered if profile.weight_kg), None),
        "attributes": {name: text for profile in reversed(ordered) for name, text in profile.attributes.items()},
        "wave_profiles": {wave: profile for wave, profile in profiles.items() if wave},
    }


def list_attribute_names(sheet: Sheet) -> list[str]:
    """Return the columns of `participants` for those of the study's own columns that have a value."""
    names = sorted({name for row in sheet.rows for name in _read_attributes(row)})
    if len(names) > _MAX_ATTRIBUTE_COUNT:
        raise PlatelogError(f"{FILE_NAME} has {len(names):,} columns of its own; the limit is {_MAX_ATTRIBUTE_COUNT}.")
    return names


def _read_profile(rows: Sequence[CsvRow]) -> WaveProfile:
    has_years = any(row.get_text("age") not in ("", "0") for row in rows)
    has_months = any(row.get_text("age_months") for row in rows)
    if has_months and not has_years:
        age = _read_value(rows, "age_months", partial(_parse_age, default_unit="months"))
    else:
        age = _read_value(rows, "age", _parse_age)
    is_infant = (age or _MAX_AGE_YEARS) < _INFANT_MAX_AGE_YEARS
    weight_limits = (_INFANT_MIN_WEIGHT_KG if is_infant else _MIN_WEIGHT_KG, _MAX_WEIGHT_KG)
    parse_weight = partial(_parse_quantity, units={_KILOGRAMS: 1}, limits=weight_limits, unit_name="kg")
    attributes = {name: text for row in reversed(rows) for name, text in _read_attributes(row).items()}
    return WaveProfile(age, _read_value(rows, "weight_kg", parse_weight), attributes)


def _read_attributes(row: CsvRow) -> dict[str, str]:
    """Return the row's cells in the study's own columns. One that is named like a column of the log gets a prefix."""
    return {
        f"study_{heading}" if heading in PARTICIPANTS.schema.names else heading: text
        for heading, text in row.unknown_cells
        if not _PRIVATE_HEADING.search(heading)
    }


def _read_value(rows: Sequence[CsvRow], column: str, parse_cell: Callable[[str], Value]) -> Value | None:
    """Return the value in `column`, on which all `rows` that have one must agree."""
    first_value = None
    for row in rows:
        value = row.parse_value(column, parse_cell)
        if value is not None and first_value not in (None, value):
            may_vary = column.startswith(("age", "weight"))
            raise PlatelogError(
                f"{row.source_location} gives {row.cells['participant_id']} a second, different {column}."
                + (" If it is that of another wave, name each row's wave in a column wave." if may_vary else "")
            )
        first_value = value if first_value is None else first_value
    return first_value


def _check_unknown_columns(sheet: Sheet) -> None:
    """Raise PlatelogError if an unknown column may hold the values of a column that `sheet` lacks."""
    present_columns = {"age" if heading == "age_months" else heading for heading in sheet.header}
    unknown_headings = {heading for row in sheet.rows for heading, _ in row.unknown_cells}
    for heading in sorted(unknown_headings):
        for column in sorted(_RELATED_HEADINGS.keys() - present_columns):
            if _is_related(heading, column):
                raise PlatelogError(
                    f"{FILE_NAME} has a column {heading!r}, which would be ignored, and none named {column}. "
                    "Give sex as f or m, age in years or age_months, and weight_kg. "
                    f"If it is only a note, name it note_{heading}."
                )


def _remove_qualifiers(heading: str) -> str:
    words = unicodedata.normalize("NFKD", heading).encode("ascii", "ignore").decode().split("_")
    return "_".join(word for word in words if word and not _QUALIFIERS.fullmatch(word))


def _is_related(heading: str, column: str) -> bool:
    """Return whether the unknown `heading` may hold the values of `column`, or misspells it."""
    word = heading.partition("_")[0]
    expected = {"sex": "gender", "weight_kg": "weight"}.get(column, column)
    similarity = difflib.SequenceMatcher(None, word, expected).ratio()
    is_misspelt = word.startswith(expected[0]) and similarity > _MIN_HEADING_SIMILARITY
    return not _UNRELATED_HEADING.search(heading) and (is_misspelt or bool(_RELATED_HEADINGS[column].search(heading)))


def _parse_quantity(text: str, units: Mapping[str, float], limits: tuple[float, float], unit_name: str) -> float:
    """Return the number in `text`, divided by the value in `units` of the pattern that its unit matches, if any."""
    if match := re.fullmatch(r"(\d+(?:[.,]\d+)?)\s*([a-z]*)\.?", unicodedata.normalize("NFKC", text).lower()):
        for pattern, divisor in {"": 1.0, **units}.items():
            value = float(match[1].replace(",", ".")) / divisor
            if re.fullmatch(pattern, match[2]) and limits[0] <= value <= limits[1]:
                return value
    raise ValueError(f"it must be {limits[0]:g} to {limits[1]:g} {unit_name}, not {text!r}")


def _parse_share(text: str) -> float:
    """Return the fraction in `text`, which is a decimal number or a percentage."""
    if match := re.fullmatch(r"(\d+(?:[.,]\d+)?|[.,]\d+)\s*(%?)", unicodedata.normalize("NFKC", text)):
        share = float(match[1].replace(",", ".")) / (100 if match[2] else 1)
        if 0 < share <= 1:
            return share
    raise ValueError(f"it must be above 0 and at most 1, or a percentage such as 50%, not {text!r}")


def _parse_age(text: str, default_unit: str = "") -> float:
    """Return the age in years. 0 is refused, because it also stands for unknown."""
    text = f"{text} {default_unit}".strip() if text[-1].isdigit() else text
    limits = (_MIN_AGE_YEARS, _MAX_AGE_YEARS)
    return _parse_quantity(text, {_YEARS: 1, _MONTHS: 12}, limits, "years, or like '18 months'")


def _parse_sex(text: str) -> str | None:
    """Return `female`, `male` or None, because the basal metabolic rate equations cover only those two."""
    if re.fullmatch(r"[\d.,]+|true|false", text.lower()):
        raise ValueError(f"the code {text} could mean either; write f or m")
    word = text.lower().rstrip(".")
    if word not in _SEXES and difflib.get_close_matches(word, ("female", "male"), 1, _MIN_SEX_SIMILARITY):
        raise ValueError(f"{text!r} looks misspelt; write f or m")
    return _SEXES.get(word)
