"""`platelog import-foods`."""

import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from platelog import PlatelogError
from platelog.cli.food_tables import _format_foods
from platelog.study.compositions import FoodTable, build_site_catalogue
from platelog.study.custom_foods import parse_custom_foods
from platelog.study.food_tables.conversion import convert_table
from platelog.study.food_tables.layout import Layout
from tests.logs import invoke_cli

TABLE = """Our table, 2020;;;;;;;
Code;Food name;Energy (kJ/100 g);Protein (g);Fat (g);Carbohydrate (g);Fibre (g);Iodine (mg)
A1;Banana, raw;376,56;1,1;Tr;20;2,5;0,002
A2;=Rice, white, boiled;[544];2,7;0,3;28;N;<0,004
A3;Tea;4;tr.;-;0,2;0;n.d.
A4;Tea;8;0;0;0,4;0;see notes
;DRINKS;;;;;;
A5;Salt;N;0;0;0;0;2
"""


def import_table(table_path, directory, *options):
    output = invoke_cli("import-foods", table_path, "--out", directory / "foods.csv", *options)
    foods, matches = (pd.read_csv(directory / name, index_col=0) for name in ("foods.csv", "foods-matches.csv"))
    return output, foods, matches.table_food


def write_mapping(table_path, directory, carbohydrate="available"):
    """Return the options with the drafted mapping, completed as a user would."""
    with pytest.raises(PlatelogError, match=r"layout of .* is unknown.*--mapping"):
        import_table(table_path, directory)
    path = directory / "foods-mapping.toml"
    with pytest.raises(PlatelogError, match="carbohydrate: field required"):
        import_table(table_path, directory, "--mapping", path)
    path.write_text(path.read_text().replace(f'# carbohydrate = "{carbohydrate}"', f'carbohydrate = "{carbohydrate}"'))
    return "--mapping", path


@pytest.fixture
def table_path(tmp_path):
    (tmp_path / "table.csv").write_text(TABLE)
    return tmp_path / "table.csv"


@pytest.mark.parametrize(
    ("file_name", "food_count", "name", "expected", "matched_food"),
    [
        # In monosaccharide equivalents: 20.3 g, of which 18.1 g are sugars.
        (
            "cofid_proximates.csv.gz",
            2865,
            "Bananas, flesh only",
            {"kcal": 81, "carb_g": 18.1 / 1.05 + 2 + 1.4},
            "banana",
        ),
        (
            "Swiss_food_composition_database.xlsx",
            1220,
            "Agar Agar",
            {"kcal": 160, "fibre_g": 74.1, "iron_mg": 4.5},
            None,
        ),
        ("MOH-KENFCT_2018.xlsx", 658, "Finger Millet Ugali", {}, "millet ugali"),
    ],
)
def test_published_table_is_read_and_applies(data, tmp_path, file_name, food_count, name, expected, matched_food):
    _, foods, matches = import_table(data / "food-tables" / file_name, tmp_path)
    assert len(foods) == food_count
    assert foods.loc[name, list(expected)].to_dict() == pytest.approx(expected, rel=1e-3)
    assert (foods.eval("4 * protein_g + 4 * carb_g - 2 * fibre_g + 9 * fat_g") / foods.kcal).median() == pytest.approx(
        1, abs=0.03
    )
    assert matches.count() > 70
    assert "raw" not in " ".join(matches[["chicken breast", "sausage", "white rice", "bacon"]].dropna())
    files = ((tmp_path / name).read_bytes() for name in ("foods.csv", "foods-matches.csv"))
    catalogue = build_site_catalogue((FoodTable("", *files),), menu_only=False)
    if matched_food:
        assert 100 * catalogue.per_gram[catalogue.get_index(matched_food), 0] == pytest.approx(foods.kcal[name])


@pytest.mark.parametrize("file_format", ["csv", "csv.gz", "xlsx"])
def test_unknown_layout_is_read_through_its_draft(table_path, tmp_path, file_format):
    path = table_path.with_suffix(f".{file_format}")
    if file_format == "csv.gz":
        path.write_bytes(gzip.compress(TABLE.encode()))
    elif file_format == "xlsx":
        workbook = openpyxl.Workbook()
        sheet = workbook.create_sheet("Foods")
        for line in TABLE.splitlines():
            sheet.append(line.split(";"))
        sheet["B4"].data_type = "s"
        workbook.save(path)
    output, foods, matches = import_table(path, tmp_path, *write_mapping(path, tmp_path))
    assert list(foods.index) == ["Banana, raw", "'=Rice, white, boiled", "Tea (A3)", "Tea (A4)"]
    assert foods.loc["Banana, raw", ["kcal", "fat_g", "carb_g", "iodine_mcg"]].tolist() == [90, 0, 22.5, 2]
    np.testing.assert_array_equal(foods.iodine_mcg, [2, 2, np.nan, np.nan])
    np.testing.assert_array_equal(foods.fibre_g, [2.5, np.nan, 0, 0])
    assert "'see notes' is no plain number" in foods.note_import["Tea (A4)"]
    assert "'Salt': its energy is unknown" in output
    assert matches[["banana", "white rice"]].tolist() == list(foods.index[:2])


def test_total_carbohydrate_is_not_increased(table_path, tmp_path):
    _, foods, _ = import_table(table_path, tmp_path, *write_mapping(table_path, tmp_path, "total"))
    assert foods.carb_g["Banana, raw"] == 20


def test_edited_files_are_never_replaced(table_path, tmp_path):
    options = write_mapping(table_path, tmp_path)
    import_table(table_path, tmp_path, *options)
    (tmp_path / "foods-matches.csv").write_text("food,table_food\nblack tea,Tea (A3)\n")
    assert import_table(table_path, tmp_path, *options)[2].to_dict() == {"black tea": "Tea (A3)"}
    (tmp_path / "foods.csv").write_text("name,kcal\nKitoweo,140\n")
    with pytest.raises(PlatelogError, match="exists and has other contents"):
        import_table(table_path, tmp_path, *options)
    assert "Kitoweo" in (tmp_path / "foods.csv").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            '"Energy (kJ/100 g)"',
            '{ heading = "Energy (kJ/100 g)", unit = "kcal" }',
            "a heading or a unit .* is probably wrong",
        ),
        ('"Protein (g)"', '"Proteins (g)"', r"no column 'Proteins \(g\)'.*Protein \(g\)"),
        ('"Protein (g)"', '"Code"', "the unit of 'Code' is not stated"),
        ("protein_g", "protien_g", "no amount 'protien_g'.*protein_g"),
        ("[columns]", "[columns", "not TOML"),
    ],
)
def test_wrong_mapping_is_refused(table_path, tmp_path, old, new, message):
    _, path = write_mapping(table_path, tmp_path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(PlatelogError, match=message):
        import_table(table_path, tmp_path, "--mapping", path)
    assert not (tmp_path / "foods.csv").exists()


@pytest.mark.parametrize(("name", "message"), [("a.xlsx", "damaged"), ("a.csv.gz", "damaged"), ("a.xls", "Save it as")])
def test_unreadable_file_is_refused(tmp_path, name, message):
    (tmp_path / name).write_text(TABLE)
    with pytest.raises(PlatelogError, match=message):
        import_table(tmp_path / name, tmp_path)


CELLS = st.one_of(st.floats(0, 120).map("{:.2f}".format), st.sampled_from(["Tr", "N", "", "-3", "1e9", "[2]", "x"]))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.text(min_size=1, max_size=8), st.lists(CELLS, min_size=7, max_size=7))
def test_every_written_food_is_a_valid_row_of_foods_csv(name, cells):
    columns = ["kcal", "protein_g", "carb_g", "fat_g", "fibre_g", "sugar_g", "water_g"]
    layout = Layout(name="name", carbohydrate="available", columns={column: column for column in columns})
    grid = [["name", *columns], *([["Tea", "1"]] * 4), [name, *cells]]
    foods, _ = convert_table({"table": grid}, layout)
    assert len(parse_custom_foods(_format_foods(foods))) == len(foods)
