"""`platelog import-foods`."""

from collections.abc import Iterable, Sequence
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from platelog.cli.display import escape_cell
from platelog.errors import PlatelogError

if TYPE_CHECKING:
    from platelog.study.food_tables.conversion import TableFood
    from platelog.study.food_tables.matching import Match

_MAX_LISTED_OMISSIONS = 5


def import_foods(
    table_path: Annotated[
        Path, typer.Argument(metavar="TABLE", help="A food composition table: .xlsx, .csv or .csv.gz.")
    ],
    output_path: Annotated[
        Path, typer.Option("--out", metavar="CSV", help="Such as STUDY/foods.csv, or STUDY/_sites/SITE/foods.csv.")
    ] = Path("foods.csv"),
    mapping_path: Annotated[
        Path | None,
        typer.Option("--mapping", metavar="TOML", help="The table's layout, unless it is CoFID, Kenyan or Swiss."),
    ] = None,
) -> None:
    """Convert a national food table, and propose which of its foods each catalogue food should take."""
    from platelog.diet.catalogue import load_shipped_catalogue
    from platelog.study.food_tables.conversion import convert_table
    from platelog.study.food_tables.draft import draft_mapping
    from platelog.study.food_tables.layout import detect_layout, read_layout
    from platelog.study.food_tables.matching import propose_matches
    from platelog.study.grids import read_grids

    if output_path.suffix.lower() != ".csv":
        output_path /= "foods.csv"
    grids = read_grids(table_path.name, table_path.read_bytes())
    layout = read_layout(mapping_path) if mapping_path else detect_layout(list(grids.values()))
    if not layout:
        draft_path = output_path.with_name(f"{output_path.stem}-mapping.toml")
        is_new = _create_file(draft_path, draft_mapping(grids.values()).encode())
        raise PlatelogError(
            f"The layout of {table_path} is unknown. {'A' if is_new else 'An earlier'} draft is in {draft_path}: "
            f"check it, and run again with --mapping {draft_path}"
        )
    foods, omissions = convert_table(grids, layout)
    if not _create_file(output_path, _format_foods(foods)):
        raise PlatelogError(f"{output_path} exists and has other contents. Move it away, or choose another --out.")
    print(f"Read {len(foods):,} foods as {layout.title}, and wrote {output_path}.")
    if noted_count := sum(bool(food.notes) for food in foods):
        print(f"Its column note_import says which figures of {noted_count:,} foods are incomplete or were left blank.")
    if omissions:
        print(
            f"Left out {len(omissions):,} foods without a usable energy, such as:",
            *map(escape_cell, omissions[:_MAX_LISTED_OMISSIONS]),
            sep="\n  ",
        )

    matches_path = output_path.with_name(f"{output_path.stem}-matches.csv")
    matches = list(propose_matches(load_shipped_catalogue(), foods))
    if _create_file(matches_path, _format_matches(matches)):
        proposal_count = sum(bool(match.proposal) for match in matches)
        print(f"{matches_path} proposes a match for {proposal_count:,} of the catalogue's {len(matches):,} foods.")
        print("Have a dietitian check and complete its column table_food. A food without one keeps USDA's figures.")
    else:
        print(f"Kept {matches_path}, which has other matches. Delete it to get new proposals.")


def _create_file(path: Path, data: bytes) -> bool:
    """Write `data` to `path` and return True, unless that would replace other contents."""
    if path.exists():
        return path.read_bytes() == data
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return True


def _format_foods(foods: Sequence["TableFood"]) -> bytes:
    columns = [column for column in foods[0].amounts if not all(isnan(food.amounts[column]) for food in foods)]
    rows = (
        [food.name, food.code, "no", *(food.amounts[column] for column in columns), "; ".join(food.notes)]
        for food in foods
    )
    return _format_csv(["name", "food_code", "recognise", *columns, "note_import"], rows)


def _format_matches(matches: Iterable["Match"]) -> bytes:
    rows = (
        [
            match.name,
            match.proposal.name if match.proposal else "",
            round(match.kcal),
            round(match.proposal.amounts["kcal"]) if match.proposal else "",
            " | ".join(food.name for food in match.alternatives),
        ]
        for match in matches
    )
    return _format_csv(["food", "table_food", "note_usda_kcal", "note_table_kcal", "note_alternatives"], rows)


def _format_csv(header: list[str], rows: Iterable[list]) -> bytes:
    """Return CSV with a byte order mark, without which Excel misreads accents. NaN is a blank cell."""
    from platelog.analysis.spreadsheets import format_csv

    def format_cell(cell: str | float) -> str:
        return cell if isinstance(cell, str) else "" if isnan(cell) else f"{cell:.10g}"  # No amount is negative.

    return format_csv([header, *(map(format_cell, row) for row in rows)]).encode("utf-8-sig")
