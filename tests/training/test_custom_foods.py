"""A study with custom foods, through a real run and on to fine-tuning on a dietitian's orderings."""

import re
import shutil
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from platelog.cli.foods import train_recogniser
from platelog.cli.training import train_heads
from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.pipelines.run import run_study
from platelog.schemas.settings import Settings
from platelog.serving.client import PredictClient
from platelog.store.log import LogStore
from platelog.store.orderings import add_ordering, list_orderable_meals, next_meals, read_orderings
from platelog.study.directory import Study
from platelog.training import finetune_ranker
from platelog.training.custom_foods import compile_foods
from platelog.training.datasets import read_image
from platelog.vision.artifacts import get_artifacts, load_study_artifacts
from platelog.vision.photos import measure_photo
from tests.support import MORNING, read_log, write_frames

pytestmark = pytest.mark.soak

MEAL_FOODS = ("pizza", "edamame", "chocolate cake", "greek salad")


def list_photos(data_directory, food, split="dev"):
    labels = pd.read_csv(data_directory / "food101/labels.csv")
    images = labels.image[(labels.food == food) & (labels.split == split)]
    return [data_directory / "food101" / image for image in images]


@pytest.fixture(scope="module")
def study(data, server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    (directory / "foods.csv").write_text("name,kcal\nCanteen cheese pizza,250\nMenu 7,120\n")
    (directory / "_foods/menu 7").mkdir(parents=True)
    for path in list_photos(data, "edamame", "train")[:3]:
        shutil.copy(path, directory / "_foods/menu 7")
    for hour, food in enumerate(MEAL_FOODS):
        write_frames(directory / "P", read_image(list_photos(data, food)[0]), MORNING + timedelta(hours=hour), 3, 90)
    assert len(compile_foods(Study(Directory(directory)), server)) == 2
    return Study(Directory(directory))


@pytest.fixture(scope="module")
def log_directory(study, server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("log")
    run_study(study, LogStore(Directory(directory)), Settings(), server)
    return directory


def test_run_recognises_custom_foods_defined_by_name_or_by_photos(log_directory):
    tables = read_log(log_directory)
    meals = tables["meals"].sort_values("started_at")
    items = tables["items"].sort_values("grams")
    heaviest_items = items.groupby("meal_id").tail(1).set_index("meal_id").loc[meals.meal_id]
    assert list(heaviest_items.food) == ["Canteen cheese pizza", "Menu 7", "chocolate cake", "greek salad"]
    assert list(meals.carb_g.isna()) == [True, True, False, False]
    assert tables["days"].kcal[0] == pytest.approx(meals.kcal.sum())
    assert tables["days"].hei_total.isna().all()
    pizza, edamame, cake, salad = meals.healthiness
    assert min(edamame, salad) > 50 > max(pizza, cake)


def test_custom_nutrients_change_healthiness_by_under_one_point(study, data, server):
    photo = list_photos(data, "pizza")[0].read_bytes()
    with PredictClient(server) as client:
        shipped = measure_photo(client, photo, get_artifacts())
        custom = measure_photo(client, photo, load_study_artifacts(study, Settings()))
    assert custom.to_row()["healthiness"] == pytest.approx(shipped.to_row()["healthiness"], abs=1)


def test_run_classifies_with_bag_of_features_when_configured(data, server, tmp_path):
    """Both of its classes are wrong for this meal, so the default classifier cannot have predicted them."""
    rows = [(path, food) for food in ("steak", "pancakes") for path in list_photos(data, food, "train")[:3]]
    pd.DataFrame(rows, columns=["image", "food"]).to_csv(tmp_path / "labels.csv", index=False)
    write_frames(tmp_path / "study/P", read_image(list_photos(data, "pizza")[0]), MORNING, 3, 90)
    train_recogniser(tmp_path, str(tmp_path / "study"), max_word_count=10)
    settings = Settings(recogniser="bag-of-features")
    run_study(Study(Directory(tmp_path / "study")), LogStore(Directory(tmp_path / "log")), settings, server)
    items = read_log(tmp_path / "log")["items"]
    assert {candidate["food"] for candidates in items.candidates for candidate in candidates} == {"steak", "pancakes"}


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("_foods/Menu 8/a.jpg", "named after no food"),
        ("_foods/a.jpg", "belongs in a directory"),
        ("_foods/pizza/a.jpg", "a.jpg: The file is no"),
    ],
)
def test_compile_foods_rejects_misplaced_or_undecodable_photo(server, tmp_path, path, message):
    Directory(tmp_path).write_bytes("foods.csv", b"name,kcal\npizza,250")
    Directory(tmp_path).write_bytes(path, b"not an image")
    with pytest.raises(PlatelogError, match=message):
        compile_foods(Study(Directory(tmp_path)), server)


def test_compile_foods_skips_unchanged_foods(study):
    assert compile_foods(study, None) == []


def test_train_finetunes_ranker_on_orderings_in_log(log_directory, server, tmp_path, monkeypatch, capsys):
    def run_finetuning():
        train_heads(orderings_log_directory=str(log_directory), output_directory=tmp_path, serving=server)

    with pytest.raises(PlatelogError, match="has no orderings"):
        run_finetuning()
    log_store = LogStore(Directory(log_directory))
    scores = read_log(log_directory)["meals"].set_index("served_frame_id").healthiness
    meals = next_meals(list_orderable_meals(log_store), read_orderings(log_store), "Ada")
    reversed_ranks = [1 + (scores[meal.served_frame_id] > 50) for meal in meals]
    add_ordering(log_store, "Ada", meals, reversed_ranks)
    monkeypatch.setattr(finetune_ranker, "_MIN_MEAL_COUNT", len(MEAL_FOODS))
    run_finetuning()
    assert re.search(r" 0.0% before, [1-9][\d.]+% after \(4 untied pairs of 4 meals", capsys.readouterr().out)

    before = get_artifacts()
    monkeypatch.setenv("PLATELOG_HEADS", str(tmp_path))
    after = get_artifacts()
    assert after.version != before.version
    assert np.corrcoef(after.ranker.raw_reference_scores, before.ranker.raw_reference_scores)[0, 1] < -0.5
    with pytest.raises(PlatelogError, match="already holds heads"):
        run_finetuning()
