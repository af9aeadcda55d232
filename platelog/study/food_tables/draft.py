"""Guesses a mapping file for a table of unknown layout, for a person to check."""

import json
import re
from collections.abc import Iterable

from platelog.study.food_tables.layout import (
    MAX_HEADER_ROW_INDEX,
    UNIT_BY_COLUMN,
    Header,
    find_unit,
    get_unit_factor,
    normalize_heading,
)
from platelog.study.grids import Grid

# Other spellings than the column's own name, INFOODS tagnames among them. Each must match from the start of a word.
_PATTERNS = {
    "kcal": r"kcal|kj|energ|calor",
    "protein_g": r"prot",
    "carb_g": r"carb|cho(avl|cdf)?\b|glucid",
    "sugar_g": r"sugar",
    "fibre_g": r"fib",
    "fat_g": r"fat\b|lipid",
    "saturated_fat_g": r"sat(urated|d)?\b|fasat|sfa\b",
    "monounsaturated_fat_g": r"mono.?unsat|fams|mufa",
    "polyunsaturated_fat_g": r"poly.?unsat|fapu|pufa",
    "vitamin_a_rae_mcg": r"rae\b",
    "vitamin_c_mg": r"vit(amin)?.?c\b",
    "vitamin_d_mcg": r"vit(amin)?.?d\b",
    "vitamin_b12_mcg": r"(vit)?b.?12",
    "calcium_mg": r"calcium|ca\b",
    "iron_mg": r"iron|fe\b",
    "zinc_mg": r"zinc|zn\b",
    "sodium_mg": r"sodium|na\b",
    "potassium_mg": r"potassium",
    "iodine_mcg": r"iod",
}
_NAME_PATTERNS = (r"name", r"descr", r"food$|^nom|^aliment", r"food(?!.*(code|id|group))")
_CODE_PATTERN = r"code|id\b"
_MAX_LISTED_HEADINGS = 200


def draft_mapping(grids: Iterable[Grid]) -> str:
    """Return the text of a mapping file. It lacks `carbohydrate`, which no heading settles."""
    candidates = [(grid, index) for grid in grids for index in range(min(len(grid), MAX_HEADER_ROW_INDEX))]
    grid, row_index = max(candidates, key=lambda pair: _score_header_row(pair[0][pair[1]]), default=([[""]], 0))
    cells = grid[row_index] or [""]
    name_index = next((indices[0] for pattern in _NAME_PATTERNS if (indices := _find_indices(cells, pattern))), 0)
    header = Header.from_row([*grid[:row_index], cells, *grid[row_index + 1 :]], row_index, name_index)
    code_indices = [index for index in _find_indices(cells, _CODE_PATTERN) if index != name_index][:1]
    lines = [
        "# Check each line, and remove the # from the line of carbohydrate that applies. All amounts are per 100 g.",
        f"name = {_quote(header.headings[name_index])}",
        *(f"code = {_quote(header.headings[index])}" for index in code_indices),
        '# carbohydrate = "available"  # Without fibre.',
        '# carbohydrate = "total"  # With fibre, or by difference.',
        "\n[columns]",
    ]
    used_indices = {name_index, *code_indices}
    for column, expected_unit in UNIT_BY_COLUMN.items():
        pattern = _PATTERNS.get(column, column.rpartition("_")[0].replace("_", " ") + r"\b")
        indices = [index for index in _find_indices(header.full_headings, pattern) if index not in used_indices]
        units = {index: find_unit(header.full_headings[index]) for index in indices}
        indices = [index for index, unit in units.items() if get_unit_factor(unit or expected_unit, column)]
        if indices:
            # The shortest heading is the plain nutrient: "Fat", not "Fat, saturated".
            index = min(indices, key=lambda index: (units[index] != expected_unit, len(header.headings[index])))
            used_indices.add(index)
            heading = _quote(header.full_headings[index])
            guess = f'{{ heading = {heading}, unit = "{expected_unit}" }}  # The table states no unit.'
            lines.append(f"{column} = {heading if units[index] else guess}")
    unused = dict.fromkeys(
        heading for index, heading in enumerate(header.full_headings) if heading and index not in used_indices
    )
    return "\n".join(
        [
            *lines,
            "\n# The table's other headings:",
            *(f"# {_quote(heading)}" for heading in list(unused)[:_MAX_LISTED_HEADINGS]),
            "",
        ]
    )


def _score_header_row(cells: list[str]) -> tuple[int, int]:
    """Return the number of nutrients that `cells` seem to name, and the number of cells with letters."""
    nutrient_count = sum(bool(_find_indices(cells, pattern)) for pattern in _PATTERNS.values())
    return nutrient_count, len(_find_indices(cells, r"[^\W\d]"))


def _find_indices(headings: Iterable[str], pattern: str) -> list[int]:
    words = (normalize_heading(heading).replace("_", " ") for heading in headings)
    return [index for index, text in enumerate(words) if re.search(rf"\b(?:{pattern})", text)]


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # A JSON string is a TOML string.
