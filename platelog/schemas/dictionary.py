"""Prints docs/data-dictionary.md from the tables' declarations: `make docs`."""

from collections.abc import Iterable, Iterator

from platelog.schemas.invariants import INVARIANTS
from platelog.schemas.nutrients import CONSTITUENT_NAMES, CONSTITUENTS
from platelog.schemas.tables import TABLES, Column, Table

INTERVAL_CAUTION = "Intervals cannot be summed, and they leave out any bias that the whole study shares."
RECIPE_CAUTION = (
    "Sodium, added sugar and micronutrients come from standard recipes for the foods named, since no image shows them."
)
_INTRODUCTION = f"""# Data dictionary

A table is `LOG/<table>/**/*.parquet`. Instants are UTC, so group by `local_date`. Each column's unit and meaning are
also in the Parquet metadata. [Methods](methods.md) defines eating occasions, wear time, valid days and the flags, and
[Analysis](analysis.md) shows how to read the tables.

- Unknown is null, never 0, and a total with an unknown part is null.
- {INTERVAL_CAUTION}
- {RECIPE_CAUTION}

`platelog check` validates the types, nulls, ranges, keys and rules below, and that files found = frames + rejects +
skipped; see [Checking a log](checking.md). This page is written by `make docs`.
"""


def list_dictionary_rows() -> list[dict[str, str]]:
    """Return one row for each column of each table, for the data dictionary of an export."""
    return [
        {
            "table": table.name,
            "column": column.name,
            "type": str(column.type),
            "unit": column.unit,
            "meaning": column.meaning,
            "values": ", ".join(column.values),
            "caution": _get_caution(column.name),
        }
        for table in TABLES
        for column in table.columns
    ]


def _get_caution(name: str) -> str:
    """Return the caveat for the column `name`, or an empty string."""
    if name.endswith(("_low", "_high")):
        return INTERVAL_CAUTION
    return RECIPE_CAUTION if name.endswith(("_mg", "_mcg", "_tsp", "_sodium", "_added_sugars")) else ""


def render_data_dictionary() -> str:
    """Return the Markdown of docs/data-dictionary.md."""
    constituents = (
        (f"`{constituent.name}`", constituent.unit, constituent.meaning, constituent.asa24)
        for constituent in CONSTITUENTS
    )
    appendix = [
        "## Nutrients and food groups\n",
        *_format_markdown_table(("Column", "Unit", "Meaning", "In ASA24"), constituents),
    ]
    section_lines = [line for table in TABLES for line in _format_section(table)]
    return "\n".join([_INTRODUCTION, *section_lines, *appendix])


def _format_section(table: Table) -> Iterator[str]:
    has_constituents = set(CONSTITUENT_NAMES) <= {column.name for column in table.columns}
    listed_columns = (column for column in table.columns if not (has_constituents and column.name in CONSTITUENT_NAMES))
    yield f"## `{table.name}`\n"
    yield f"One row for each {table.row}. Key: {', '.join(f'`{name}`' for name in table.key)}.\n"
    yield from _format_markdown_table(("Column", "Type", "Unit", "Meaning"), map(_format_cells, listed_columns))
    if has_constituents:
        yield "It also has `kcal` and the other [nutrients and food groups](#nutrients-and-food-groups).\n"
    rules = [invariant.description for invariant in INVARIANTS if invariant.table == table.name]
    if rules:
        yield f"Rules: {'; '.join(rules)}.\n"


def _format_cells(column: Column) -> tuple[str, ...]:
    values = ": " + ", ".join(f"`{value}`" for value in column.values) if column.values else ""
    return (
        f"`{column.name}`",
        f"`{column.type}`{'' if column.required else ' or null'}",
        column.unit,
        column.meaning + values,
    )


def _format_markdown_table(headers: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> Iterator[str]:
    yield from (f"| {' | '.join(cells)} |" for cells in (headers, ["---"] * len(headers), *rows))
    yield ""


if __name__ == "__main__":
    print(render_data_dictionary(), end="")
