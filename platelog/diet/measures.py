"""FNDDS's household measures, such as a cup or a slice, for the foods of the catalogue."""

import csv
from collections import defaultdict
from functools import cache
from pathlib import Path

MEASURES_CSV = Path(__file__).with_name("measures.csv")


@cache
def load_measures() -> dict[str, dict[str, float]]:
    """Return the edible grams in one of each measure, by the measure's name, by the food's name."""
    measures: dict[str, dict[str, float]] = defaultdict(dict)
    with MEASURES_CSV.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            measures[row["food"]][row["measure"]] = float(row["grams"])
    return dict(measures)
