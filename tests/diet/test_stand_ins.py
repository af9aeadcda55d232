"""An item is marked if the catalogue has the composition of another food for its name."""

import pytest

from platelog.diet.catalogue import load_shipped_catalogue, merge_custom_foods
from platelog.diet.mixtures import build_item_columns
from platelog.schemas.tables import ITEMS
from platelog.study.custom_foods import parse_custom_foods
from tests.support import make_item


def read_stand_in(food, catalogue):
    return ITEMS.build_arrow([build_item_columns(make_item(food, 100), 100, catalogue)])["stand_in"][0].as_py()


@pytest.mark.parametrize(("food", "expected"), [("mandazi", True), ("endive", True), ("ugali", False)])
def test_item_has_mark_of_shipped_food(food, expected):
    assert read_stand_in(food, load_shipped_catalogue()) is expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("mandazi,,120", False),
        ("mandazi,mandazi,", True),
        ("pizza,pizza,", False),
        ("Menu 7,white rice,", True),
        ("Menu 7,white rice,130", False),
    ],
)
def test_custom_food_is_stand_in_only_if_its_energy_is_of_another_food(line, expected):
    custom_foods = parse_custom_foods(f"name,same_as,kcal\n{line}\n".encode())
    catalogue = merge_custom_foods(load_shipped_catalogue(), custom_foods, menu_only=False)
    assert read_stand_in(line.partition(",")[0], catalogue) is expected
