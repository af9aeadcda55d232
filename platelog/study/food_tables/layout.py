"""A mapping file: which headings of a published table hold the name, the code and each amount."""

import re
import tomllib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from platelog.errors import PlatelogError
from platelog.schemas.nutrients import TABULATED_CONSTITUENTS
from platelog.study.grids import Grid
from platelog.study.sheets import suggest_nearest_name

UNIT_BY_COLUMN = {constituent.name: constituent.unit for constituent in TABULATED_CONSTITUENTS}
MAX_HEADER_ROW_INDEX = 30

_LAYOUTS_DIRECTORY = Path(__file__).with_name("layouts")
_FACTORS_BY_DIMENSION = ({"g": 1, "mg": 1e-3, "mcg": 1e-6}, {"kcal": 1, "kj": 1 / 4.184})
# "100 g" in a heading is the basis, not the unit.
_UNIT_PATTERN = re.compile(r"(?<![a-z\d])(?<!100 )(?<!100_)(kcal|kj|mcg|mg|g)(?![a-z\d])")


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Source(_Model):
    """A column of the table."""

    heading: str
    unit: str | None = None
    """By default, the unit in the heading or in the cell below it."""
    factor: float = Field(1, gt=0)


def _to_sources(value: Any) -> list:
    return [
        {"heading": item} if isinstance(item, str) else item for item in (value if isinstance(value, list) else [value])
    ]


class RowFilter(_Model):
    heading: str
    prefix: str


class Layout(_Model):
    title: str = "the mapping"
    name: str
    code: str | None = None
    carbohydrate: Literal["total", "available", "monosaccharide"]
    """Whether the table's figure includes fibre, excludes it, or excludes it and is in monosaccharide equivalents."""
    per_100_ml: RowFilter | None = None
    columns: dict[str, Annotated[list[Source], BeforeValidator(_to_sources)]]
    """By the column of `foods.csv`. The first source that has a value for a food is used."""


@dataclass(frozen=True)
class Header:
    """The row of headings, each also with the text below it if that row names no food, as a row of units does."""

    row_index: int
    headings: Sequence[str]
    full_headings: Sequence[str]

    @classmethod
    def from_row(cls, grid: Grid, row_index: int, name_index: int) -> "Header":
        headings = [" ".join(cell.split()) for cell in grid[row_index]]
        below = next(iter(grid[row_index + 1 :]), []) + [""] * len(headings)
        if below[name_index].strip():
            return cls(row_index, headings, headings)
        return cls(
            row_index,
            headings,
            [" ".join(f"{heading} {text}".split()) for heading, text in zip(headings, below, strict=False)],
        )

    def find_indices(self, heading: str) -> list[int]:
        expected = normalize_heading(heading)
        pairs = zip(self.headings, self.full_headings, strict=True)
        return [index for index, pair in enumerate(pairs) if expected in map(normalize_heading, pair)]


def find_header(grid: Grid, name_heading: str) -> Header | None:
    """Return the first row of `grid` that has `name_heading`, if any."""
    expected = normalize_heading(name_heading)
    for row_index, row in enumerate(grid[:MAX_HEADER_ROW_INDEX]):
        if expected in (headings := list(map(normalize_heading, row))):
            return Header.from_row(grid, row_index, headings.index(expected))
    return None


def normalize_heading(heading: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", heading).casefold().split())
    return re.sub(r"(?<![a-z])[u\N{GREEK SMALL LETTER MU}]g\b", "mcg", text)


def find_unit(heading: str) -> str | None:
    """Return the last unit of mass or energy in `heading`."""
    return next(reversed(_UNIT_PATTERN.findall(normalize_heading(heading))), None)


def get_unit_factor(unit: str, column: str) -> float | None:
    """Return what converts an amount in `unit` to the unit of `column`, or None if nothing does."""
    unit, expected_unit = normalize_heading(unit), UNIT_BY_COLUMN[column]
    for factors in _FACTORS_BY_DIMENSION:
        if unit in factors and expected_unit in factors:
            return factors[unit] / factors[expected_unit]
    return 1 if unit == expected_unit else None


def read_layout(path: Path) -> Layout:
    try:
        layout = Layout.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise PlatelogError(f"{path} is not TOML in UTF-8: {error}.") from error
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].lower()}" for fault in error.errors())
        raise PlatelogError(f"{path}: {'; '.join(faults)}.") from error
    for column in layout.columns.keys() - UNIT_BY_COLUMN.keys():
        raise PlatelogError(f"{path}: a food has no amount {column!r}{suggest_nearest_name(column, UNIT_BY_COLUMN)}.")
    if "kcal" not in layout.columns:
        raise PlatelogError(f"{path} needs the heading of the energy, as kcal under [columns].")
    return layout


def detect_layout(grids: Sequence[Grid]) -> Layout | None:
    """Return the shipped layout whose headings are all in one of `grids`, if any."""
    for layout in map(read_layout, sorted(_LAYOUTS_DIRECTORY.glob("*.toml"))):
        headings = [source.heading for sources in layout.columns.values() for source in sources]
        headers = filter(None, (find_header(grid, layout.name) for grid in grids))
        if any(all(map(header.find_indices, headings)) for header in headers):
            return layout
    return None
