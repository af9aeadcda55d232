"""The shipped food catalogue, and its compilation from the USDA tables."""

import csv
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from platelog.diet.catalogue import CATALOGUE_CSV, load_shipped_catalogue, read_catalogue
from platelog.errors import PlatelogError
from platelog.schemas.nutrients import (
    CONSTITUENT_NAMES,
    CONSTITUENTS,
    EXTRA_NUTRIENTS,
    FOOD_GROUPS,
    NUTRIENTS,
    USDA_CONSTITUENTS,
)
from platelog.training import compile_catalogue as compiler
from platelog.training.datasets import LABELS_DIRECTORY
from platelog.training.usda import read_usda

# pandas warns that it will drop xlrd, which reads FPED's old Excel format.
pytestmark = pytest.mark.filterwarnings("ignore:The xlrd engine is deprecated")

LABEL_SOURCES = {
    "food101": ("labels.csv", "food"),
    "nutrition5k": ("ingredients.csv", "food"),
    "kenya-atlas": ("labels.csv", "food"),
    "ecustfd": ("labels.csv", "food"),
    "food-masks": ("regions.csv", "name"),
    "leftovers": ("regions.csv", "name"),
}


@pytest.fixture(scope="module")
def catalogue():
    return load_shipped_catalogue()


@pytest.fixture(scope="module")
def per_100_g(catalogue):
    return pd.DataFrame(100 * catalogue.per_gram, index=catalogue.names, columns=CONSTITUENT_NAMES)


@pytest.fixture(scope="module")
def labels():
    return pd.read_csv(LABELS_DIRECTORY / "foods.csv", keep_default_na=False)


@pytest.fixture(scope="module")
def usda(data):
    return read_usda(data / "usda")


@pytest.fixture
def compile_foods(data, usda, tmp_path, monkeypatch):
    """A function that compiles one variant of white rice for each dict of changes, with the cached USDA tables."""
    rice = {"name": "rice", "prompts": "rice", "food_code": "56205008", "density": "1 cup, cooked"}
    rice |= dict.fromkeys(["stand_in", "drink", "portion", "edible_share", "gdqs_group", "deep_fried"], "") | {
        "nova": "1"
    }

    def compile_foods(*changes):
        pd.DataFrame([rice | change for change in changes]).to_csv(tmp_path / "foods.csv", index=False)
        compiler.compile_catalogue(data / "usda", tmp_path / "catalogue.csv")
        return read_catalogue(tmp_path / "catalogue.csv")

    monkeypatch.setattr(compiler, "FOODS_CSV", tmp_path / "foods.csv")
    monkeypatch.setattr(compiler, "read_usda", lambda directory: usda)
    return compile_foods


def test_constituents_are_complete_and_distinct():
    assert (len(NUTRIENTS), len(FOOD_GROUPS)) == (65, 37)
    assert len(set(CONSTITUENT_NAMES)) == len(CONSTITUENTS)
    assert len({constituent.asa24 for constituent in USDA_CONSTITUENTS}) == 102


def test_catalogue_has_distinct_names_and_prompts(catalogue):
    prompts = [prompt for prompts in catalogue.prompts for prompt in prompts]
    assert len(set(catalogue.names)) == len(catalogue) >= 650
    assert len(set(prompts)) == len(prompts)
    assert all(name == name.strip().lower() for name in catalogue.names)
    assert all(1 <= len(prompts) <= 3 and all(prompts) for prompts in catalogue.prompts)


def test_catalogue_values_are_physically_possible(catalogue, per_100_g):
    assert catalogue.per_gram.shape == (len(catalogue), len(CONSTITUENTS))
    extra_names = [constituent.name for constituent in EXTRA_NUTRIENTS]
    assert (per_100_g.drop(columns=extra_names) >= 0).all(axis=None)
    assert per_100_g[extra_names].isna().all(axis=None)
    assert ((catalogue.density >= 0.05) & (catalogue.density <= 1.45)).all()
    assert np.allclose(catalogue.density[catalogue.is_drink], 1, atol=0.1)
    assert ((catalogue.edible_share > 0) & (catalogue.edible_share <= 1)).all()
    assert ((catalogue.typical_g >= 3) & (catalogue.typical_g <= 600)).all()
    assert (catalogue.typical_g * per_100_g.kcal / 100).max() < 1000
    assert per_100_g[["water_g", "protein_g", "carb_g", "fat_g", "alcohol_g"]].sum(axis=1).between(75, 103).all()


def test_energy_agrees_with_atwater_factors(per_100_g):
    foods = per_100_g.drop(["sun-dried tomatoes", "dried seaweed"])  # The general factors overstate dried vegetables.
    atwater = foods.eval("4 * protein_g + 4 * carb_g + 9 * fat_g + 7 * alcohol_g")
    np.testing.assert_allclose(atwater, foods.kcal, rtol=0.1, atol=15)


@pytest.mark.parametrize(
    ("food", "constituent", "amount"),
    [
        ("white rice", "kcal", 130),
        ("boiled egg", "protein_g", 12.5),
        ("whole orange", "vitamin_c_mg", 55),
        ("black coffee", "caffeine_mg", 40),
        ("red wine", "alcohol_g", 10.6),
        ("milk", "dairy_total_cup", 100 / 245),
        ("water", "kcal", 0),
        ("ugali", "kcal", 135),
    ],
)
def test_composition_matches_reference_values(per_100_g, food, constituent, amount):
    assert per_100_g.loc[food, constituent] == pytest.approx(amount, rel=0.1)


@pytest.mark.parametrize(("food", "density"), [("white rice", 0.67), ("steak", 1.04), ("lettuce", 0.15), ("water", 1)])
def test_density_is_bulk_for_heaps_and_solid_for_pieces(catalogue, food, density):
    assert catalogue.density[catalogue.get_index(food)] == pytest.approx(density, abs=0.02)


def test_get_index_rejects_unknown_name(catalogue):
    with pytest.raises(PlatelogError, match="unicorn"):
        catalogue.get_index("unicorn")


def test_shipped_catalogue_is_read_only(catalogue):
    with pytest.raises(ValueError, match="read-only"):
        catalogue.per_gram[0, 0] = 1


def test_version_depends_on_content_but_not_line_endings(catalogue, tmp_path):
    copy = tmp_path / "catalogue.csv"
    copy.write_bytes(CATALOGUE_CSV.read_bytes().replace(b"\n", b"\r\n"))
    assert read_catalogue(copy).version == catalogue.version
    copy.write_bytes(CATALOGUE_CSV.read_bytes().replace(b"apple", b"apfel", 1))
    assert read_catalogue(copy).version != catalogue.version


def test_loading_does_not_import_pandas():
    code = "import sys, platelog.diet.catalogue as c; c.load_shipped_catalogue(); sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_labels_map_to_existing_foods(labels, catalogue):
    assert not labels.duplicated(["set", "label"]).any()
    assert set(labels.food.str.split(";").explode()) - {""} <= set(catalogue.names)
    assert len(set(labels.query("set == 'food101'").food) - {""}) == 101


@pytest.mark.parametrize("source", LABEL_SOURCES)
def test_every_training_label_is_mapped(data, labels, source):
    file, column = LABEL_SOURCES[source]
    assert set(labels[labels.set == source].label) == set(pd.read_csv(data / source / file)[column].dropna())


def test_compile_reproduces_shipped_catalogue(data, usda, catalogue, tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "read_usda", lambda directory: usda)
    assert compiler.compile_catalogue(data / "usda", tmp_path / "catalogue.csv") == len(catalogue)
    assert (tmp_path / "catalogue.csv").read_text() == CATALOGUE_CSV.read_text()


def test_constituents_match_asa24_columns(data):
    header = next(csv.reader((data / "asa24/totals_header.csv").read_text().splitlines()))
    assert {constituent.asa24 for constituent in USDA_CONSTITUENTS} == set(header[header.index("KCAL") : -1])


def test_constituent_values_agree_with_asa24(data, usda):
    """ASA24's sample uses an older FNDDS, so single foods differ, but a swapped column would shift the median."""
    items = pd.read_csv(data / "asa24/items_example.csv.gz", dtype={"FoodCode": str}).set_index("FoodCode")
    items = items[items.index.isin(usda.constituents.index) & (items.FoodAmt > 0)]
    for constituent in USDA_CONSTITUENTS:
        expected = items[constituent.asa24] / items.FoodAmt * 100
        actual = usda.constituents.loc[items.index, constituent.name]
        is_comparable = (expected > 0) & (actual > 0)
        if is_comparable.sum() >= 5:
            assert (actual[is_comparable] / expected[is_comparable]).median() == pytest.approx(1, abs=0.1), (
                constituent.name
            )


def test_compile_derives_densities_and_portions(compile_foods):
    compiled = compile_foods(
        {"portion": "2 x 1 cup, cooked"},
        {"name": "borrower", "density": "as rice", "portion": "1 cup, cooked"},
        {"name": "guess", "density": "0.5", "portion": "90"},
    )
    assert compiled.density == pytest.approx([158 / 236.6, 158 / 236.6, 0.5], abs=0.001)
    assert compiled.typical_g.tolist() == [316, 158, 90]


def test_compile_divides_reports_among_foods_except_stand_ins(compile_foods, usda):
    [total_reports] = compile_foods({}).reports
    assert total_reports > usda.reports["56205008"]
    report_counts = compile_foods({}, {"name": "twin"}, {"name": "similar", "stand_in": "yes"}).reports
    assert report_counts == pytest.approx([total_reports / 2, total_reports / 2, 0], abs=0.5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"food_code": "12345678"}, "not in both FNDDS and FPED"),
        ({"density": "as nothing"}, "not a number, another food or a measure"),
        ({"density": "1 cubic inch"}, "no weight for the portion '1 cubic inch'"),
        ({"portion": "1 barrel"}, "no weight for the portion '1 barrel'"),
    ],
)
def test_compile_names_invalid_food_and_writes_nothing(compile_foods, tmp_path, change, message):
    with pytest.raises(PlatelogError, match=f"rice: .*{message}"):
        compile_foods(change)
    assert not (tmp_path / "catalogue.csv").exists()


def test_compile_names_missing_usda_file(tmp_path):
    with pytest.raises(PlatelogError, match="Nutrient Values"):
        compiler.compile_catalogue(tmp_path, tmp_path / "catalogue.csv")
