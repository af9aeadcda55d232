import pickle
from datetime import date

import numpy as np
import pytest

from platelog.diet.catalogue import CATALOGUE_CSV, load_shipped_catalogue
from platelog.diet.days import summarize_days
from platelog.diet.meals import compute_meal_totals
from platelog.diet.mixtures import build_item_columns
from platelog.diet.participants import score_waves
from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.schemas.enrolment import Participant
from platelog.schemas.nutrients import TABULATED_CONSTITUENTS
from platelog.schemas.records import Item
from platelog.schemas.settings import Settings
from platelog.study.custom_foods import load_study_catalogue, parse_custom_foods
from platelog.study.directory import Study
from platelog.vision.artifacts import get_artifacts, load_study_artifacts
from platelog.vision.candidates import FoodMixture
from platelog.vision.segmentation import AmountEstimates
from tests.support import make_item, make_timed_frames

HEADER = "name,kcal,protein_g,carb_g,fat_g"


@pytest.fixture
def make_study(tmp_path):
    """A function that returns a study whose foods.csv has the given lines."""

    def write_foods(*lines):
        (tmp_path / "foods.csv").write_text("\n".join(lines))
        return Study(Directory(tmp_path))

    return write_foods


def test_shipped_catalogue_is_valid_as_custom_foods():
    foods = parse_custom_foods(CATALOGUE_CSV.read_bytes())
    np.testing.assert_allclose([food["per_gram"] for food in foods], load_shipped_catalogue().per_gram)


def test_custom_foods_extend_and_replace_shipped_foods(make_study):
    lines = (f"{HEADER},same_as", "Kitoweo,140,6,22,3,", "PIZZA,200,10,22,8,", "Mensa-Reis,,,,,White Rice")
    catalogue = load_study_catalogue(make_study(*lines), Settings())
    shipped = load_shipped_catalogue()
    kitoweo, pizza, rice = (catalogue.get_index(name) for name in ("Kitoweo", "pizza", "Mensa-Reis"))
    assert len(catalogue) == len(shipped) + 2
    assert list(catalogue.per_gram[[kitoweo, pizza], 0]) == [1.4, 2]
    assert np.isfinite(catalogue.per_gram[pizza, : len(TABULATED_CONSTITUENTS)]).sum() == 4
    assert catalogue.density[pizza] == shipped.density[shipped.get_index("pizza")]
    assert catalogue.per_gram[rice] == pytest.approx(shipped.per_gram[shipped.get_index("white rice")], nan_ok=True)


def test_spreadsheet_dialect_gives_same_catalogue(make_study):
    expected = load_study_catalogue(make_study(HEADER, "Kitoweo,140,6.5,22,0", "Uji,50,1,10,1.125"), Settings())
    exported_lines = (
        "\ufeffOur foods;;;;",
        "Food;Energy (kcal);Protein (g);Carbs (g);Fat (g)",
        "Uji ;50;1;10;1,125",
        ";;;;",
    )
    catalogue = load_study_catalogue(make_study(*exported_lines, "Kitoweo;140;6,5;22;Tr"), Settings())
    assert catalogue.version == expected.version
    np.testing.assert_array_equal(catalogue.per_gram, expected.per_gram)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ((HEADER, "Uji,50,1,10,1", "Kitoweo,,6,22,3"), "line 3, kcal: it is missing"),
        ((HEADER, "pizza,,,,"), "line 2, kcal: it is missing"),
        ((HEADER, "Kitoweo,1400,6,22,3"), "line 2, kcal: it must be 0 to 905"),
        ((HEADER, "Kitoweo,586,6,22,3"), "line 2, kcal: .* not in kJ"),
        ((HEADER, "Kitoweo,140,-6,22,3"), "line 2, protein_g: it must be 0 to 100"),
        ((HEADER, "Kitoweo,140,6,some,3"), "line 2, carb_g: 'some' is no plain number"),
        ((HEADER, "Kitoweo,inf,6,22,3"), "line 2, kcal: 'inf' is no plain number"),
        ((HEADER, "Kitoweo,700,50,60,30"), "line 2, protein_g, carb_g, fat_g: they add up to 140 g"),
        ((f"{HEADER},sugar_g", "Kitoweo,140,6,22,3,40"), "line 2, sugar_g: 40 is more than carb_g"),
        ((f"{HEADER},sodium", "Kitoweo,140,6,22,3,1"), "line 1 has a column 'sodium'.*nearest is 'sodium_mg'"),
        (("name,kcal,sodium_mg", 'Kitoweo,140,"1,200"'), "line 2, sodium_mg: '1,200' may be 1200"),
        ((HEADER, "Uji,50,1,10,1", "uji,60,1,12,1"), "line 3, name: 'uji' is already in foods.csv, line 2"),
        ((HEADER, "Uji,50,1,10,1", "Total,50,1,10,1"), "line 3, name: 'Total' is no food"),
        ((HEADER,), "has 0 foods"),
        ((HEADER, ",50,1,10,1"), "line 2, name: it is missing"),
        (("name,same_as", "Reis,white ric"), "line 2, same_as: .*nearest is 'white rice'"),
        (("name,kcal,drink", "Uji,50,maybe"), "line 2, drink: it must be yes or no"),
    ],
)
def test_invalid_row_is_rejected_with_line_and_column(make_study, lines, message):
    with pytest.raises(PlatelogError, match=message):
        load_study_catalogue(make_study(*lines), Settings())


def test_menu_only_keeps_shipped_drinks_unless_menu_has_drinks(make_study, tmp_path):
    settings = Settings(menu_only=True)
    with pytest.raises(PlatelogError, match="menu_only"):
        load_study_artifacts(Study(Directory(tmp_path)), settings)

    artifacts = load_study_artifacts(make_study("name,same_as", "steak,steak", "pizza,pizza"), settings)
    artifacts = pickle.loads(pickle.dumps(artifacts))
    catalogue = artifacts.catalogue
    assert set(np.array(catalogue.names)[~catalogue.is_drink]) == {"pizza", "steak"}
    assert "water" in catalogue.names
    steak_embedding = get_artifacts().classifier.weights[[get_artifacts().catalogue.get_index("steak")]]
    probabilities = artifacts.classifier.predict_probabilities(steak_embedding, np.ones((1, 56, 56)), None)
    assert catalogue.names[probabilities.argmax()] == "steak"

    study_with_drink = make_study("name,same_as", "steak,steak", "cola,cola")
    assert load_study_artifacts(study_with_drink, settings).catalogue.names == ("cola", "steak")


def test_artifacts_version_depends_on_portions_but_not_on_nutrient_values(make_study):
    versions = [
        load_study_artifacts(make_study("name,kcal,typical_g", line), Settings()).version
        for line in ("pizza,200,150", "pizza,210,150", "pizza,200,160")
    ]
    assert versions[0] == versions[1]
    assert len({*versions, get_artifacts().version}) == 3


def test_new_food_name_requires_compilation(make_study):
    with pytest.raises(PlatelogError, match=r"'Kitoweo' in foods.csv is new.*platelog compile-foods"):
        load_study_artifacts(make_study("name,kcal", "Kitoweo,140"), Settings())


def test_missing_food_groups_make_hei_null(make_study):
    catalogue = load_study_catalogue(make_study("name,kcal", "Kitoweo,140"), Settings())
    date_columns = {"local_date": date(2026, 6, 1)}
    items = [
        date_columns | build_item_columns(make_item(food, 300, healthiness=55), 300, catalogue)
        for food in ("Kitoweo", "steak")
    ]
    meal = date_columns | {"kind": "meal", "status": "measured"} | compute_meal_totals(items, 0.4)
    (day,) = summarize_days("P", make_timed_frames(range(0, 721, 4)), [meal], items, Settings())
    (wave,) = score_waves("P", Participant(), [day], [meal], Settings())
    assert wave["mean_kcal"] == meal["kcal"] == pytest.approx(420 + items[1]["kcal"])
    assert {meal["carb_g"], meal["carb_g_high"], day["sodium_mg"], day["hei_total"], wave["hei_total"]} == {None}
    assert "own foods" in wave["null_reason"]


@pytest.mark.parametrize(("probability", "is_sodium_known"), [(0.4, True), (0.6, False)])
def test_nutrient_is_null_only_if_top_candidate_lacks_it(make_study, probability, is_sodium_known):
    catalogue = load_study_catalogue(make_study("name,kcal", "Kitoweo,140"), Settings())
    probabilities = np.zeros(len(catalogue))
    probabilities[catalogue.get_index("Kitoweo")] = probability
    probabilities[catalogue.get_index("lentils")] = 1 - probability
    mixture = FoodMixture.from_probabilities(probabilities, catalogue)
    mixture = mixture.reweight_to_estimates(AmountEstimates(*[100.0] * 7), catalogue)
    row = build_item_columns(Item(0, mixture.to_candidates(catalogue), 100, 100, (), 0.4), 100, catalogue)
    assert row["kcal"] > 100
    assert (row["sodium_mg"] is not None) == is_sodium_known
    assert len(row["candidates"]) == 2
