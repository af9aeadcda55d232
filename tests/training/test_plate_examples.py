"""The augmented and pasted crops that the plate model trains on keep their labels true."""

from itertools import compress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from platelog.schemas.records import Box
from platelog.training.datasets import compute_bounding_box
from platelog.training.fitting.cross_validation import EXCLUDED_SOURCES, split_crops
from platelog.training.fitting.labels import WEIGHED_SOURCES, GroundTruth, LabelledDish, TrainingPhoto
from platelog.training.fitting.parallel import map_in_processes
from platelog.training.fitting.pasting import FoodPaster
from platelog.training.fitting.plate.examples import build_labels
from platelog.training.fitting.training_crops import TrainingCrop
from platelog.vision.crops import compute_crop_window
from platelog.vision.rims import Rim

FOOD_CM = 6


def make_photo(plate_cm, food_cm=FOOD_CM, source="ecustfd", group="0"):
    """Return a top view of a white plate, 200 pixels wide, with 100 g of a red square food."""
    rows, columns = np.ogrid[-119.5:120, -119.5:120]
    is_plate = np.hypot(rows, columns) < 100
    is_food = np.maximum(abs(rows), abs(columns)) < 100 * food_cm / plate_cm
    image = np.where(is_food[..., None], (200, 0, 0), 255 * is_plate[..., None]).astype(np.uint8)
    truth = GroundTruth.from_foods({0: 1}, 100.0, width_cm=plate_cm, is_width_measured=True)
    box = Box(*compute_bounding_box(is_plate))
    rim = Rim(box.width / compute_crop_window(box, (240, 240)).width, 0.02, 90)
    dishes = (LabelledDish("plate", box, truth, is_plate, rim),)
    return TrainingPhoto(source, group, f"{source}/{group}", image, dishes, food_mask=is_food.astype(np.uint8))


@given(st.integers(0, 10_000))
@settings(max_examples=25)
def test_augmented_crop_keeps_the_food_under_its_mask_and_at_its_size(seed):
    rng = np.random.default_rng(seed)
    crop = TrainingCrop.from_random_view(make_photo(20), 0, rng)
    example = {name: array[0] for name, array in build_labels([crop]).items()}
    is_food = example["food_labels"] == 1
    red, green, _ = crop.image[2::4, 2::4][is_food].mean(0)
    assert red > 3 * green
    assert np.sqrt(is_food.mean()) * example["crop_width_cm"] == pytest.approx(FOOD_CM, rel=0.07)


@pytest.mark.parametrize("plate_cm", [16, 32])
def test_pasted_food_keeps_its_size_and_its_weight_follows_its_volume(plate_cm):
    paster = FoodPaster([make_photo(20)], [make_photo(plate_cm, food_cm=0)])
    photos = [paster.sample_photo(np.random.default_rng(seed)) for seed in range(20)]
    single_food_photos = [photo for photo in photos if photo.food_mask.max() == 1]
    assert len(single_food_photos) > 5
    for photo in single_food_photos:
        food_cm = np.sqrt(photo.food_mask.mean()) * photo.compute_width_cm(0)
        assert food_cm == pytest.approx(FOOD_CM, rel=0.2)
        assert photo.dishes[0].ground_truth.grams == pytest.approx(100 * (food_cm / FOOD_CM) ** 3, rel=0.1)


def test_each_weighed_source_is_left_out_of_one_fold_with_its_pasted_and_augmented_copies():
    photos = [make_photo(20, source=source, group=str(group // 2)) for source in WEIGHED_SOURCES for group in range(24)]
    rng = np.random.default_rng(0)
    paster = FoodPaster(photos, [make_photo(30, food_cm=0)])
    crops = [TrainingCrop.from_dish(photo, 0) for photo in photos]
    crops += [TrainingCrop.from_random_view(photo, 0, rng) for photo in photos[::4]]
    crops += [TrainingCrop.from_random_view(paster.sample_photo(rng), 0, rng) for _ in range(30)]
    assert sorted(source for sources in EXCLUDED_SOURCES for source in sources) == sorted(WEIGHED_SOURCES)
    for index, excluded_sources in enumerate(EXCLUDED_SOURCES):
        is_training, validation_rows = split_crops(crops, index)
        training_photos = [crop.photo for crop in compress(crops, is_training)]
        pasted_photos = [part for photo in training_photos for part in photo.pasted_from]
        assert pasted_photos
        training_names = {photo.name for photo in [*training_photos, *pasted_photos] if photo.source in WEIGHED_SOURCES}
        assert {name.partition("/")[0] for name in training_names} == set(WEIGHED_SOURCES) - set(excluded_sources)
        assert {crops[row].photo.source for row in validation_rows} >= set(excluded_sources)
        assert not {crops[row].photo.name for row in validation_rows} & training_names
        assert max(validation_rows) < len(photos)


def test_workers_keep_the_order_and_a_failure_does_not_hang():
    assert list(map_in_processes(lambda number: number**2, range(7))) == [0, 1, 4, 9, 16, 25, 36]
    with pytest.raises(EOFError):
        list(map_in_processes(lambda number: 1 / number, [2, 1, 0]))
