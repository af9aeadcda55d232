"""The labels, number formats and sentences of the statistics, for the command and the report."""

from platelog.schemas.records import Row

MIN_REFERENCE_PARTICIPANTS = 5
MAIN_MEASURES = {
    "kcal": "Energy (kcal)",
    "protein_g": "Protein (g)",
    "carb_g": "Carbohydrate (g)",
    "sugar_g": "Sugars (g)",
    "fibre_g": "Fibre (g)",
    "fat_g": "Fat (g)",
    "saturated_fat_g": "Saturated fat (g)",
    "sodium_mg": "Sodium (mg)",
    "fruit_total_cup": "Fruit (cups)",
    "vegetable_total_cup": "Vegetables (cups)",
    "hei_total": "HEI of a day",
    "gdqs": "GDQS",
    "mddw": "MDD-W (share of days)",
    "ultra_processed_percent": "Ultra-processed (% of energy)",
}
_REFERENCE_SENTENCES = {
    "review": "randomly drawn days that a reviewer signed off. Reviewers see the same frames as the models, so what "
    "the camera missed, and any error in portions that they share, remains.",
    "weighed": "weighed days, which are taken to be complete and chosen at random.",
}


def format_value(value: float | None, scale: float | None = None) -> str:
    """Return `value` with the decimal places that give `scale`, by default the value itself, three digits."""
    if value is None:
        return "\N{EN DASH}"
    magnitude = abs(value if scale is None else scale)
    return f"{value:z,.{0 if magnitude >= 100 else 1 if magnitude >= 10 else 2}f}"


def format_interval(row: Row, column: str, bound_prefix: str, suffixes: tuple[str, str] = ("low", "high")) -> str:
    """Return the value of `column`, followed by its bounds if it has them."""
    value, low, high = row[column], *(row[bound_prefix + suffix] for suffix in suffixes)
    if None in (value, low, high):
        return format_value(value)
    scale = max(abs(low), abs(high))
    return f"{format_value(value, scale)} ({format_value(low, scale)} to {format_value(high, scale)})"


def describe_correction(energy_row: Row) -> str:
    """Return what a group's corrected mean energy rests on and what would halve its interval, or why it has none."""
    if energy_row["reference_days"] is None:
        return "Not corrected for the models' bias, which needs signed-off days of `platelog sample` or weighed days."
    if not energy_row["reference"]:
        return f"Not corrected: that needs reference days of {MIN_REFERENCE_PARTICIPANTS} people and all strata."
    basis = f"The correction rests on {energy_row['reference_days']:,} {_REFERENCE_SENTENCES[energy_row['reference']]}"
    if energy_row["days_to_halve"] is not None:
        return f"{basis} {energy_row['days_to_halve']:,} more days would halve the interval of energy."
    return (
        f"{basis} No number of them would halve the interval of energy, which needs more participants; "
        f"{energy_row['days_to_halve_correction']:,} more would halve the part that is due to the sample."
    )
