import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from platelog.schemas.records import DISH_KINDS, Box, DishDetection
from platelog.vision.crops import PADDING_COLOR, compute_crop_window, crop_dishes
from platelog.vision.detection import compute_patch_centers, detect_dishes


def test_detect_dishes_clusters_agreeing_patches_and_ignores_isolated_one():
    boxes = {"plate": np.array([0.45, 0.3, 0.95, 0.9]), "cup": np.array([0.05, 0.1, 0.35, 0.4])}
    centers = compute_patch_centers(14)
    dish_probabilities = np.zeros((14, 14))
    side_distances = np.full((14, 14, 4), 0.2)
    kind_probabilities = np.zeros((14, 14, len(DISH_KINDS)))
    for kind, box in boxes.items():
        is_inside = ((centers > box[:2]) & (centers < box[2:])).all(-1)
        dish_probabilities[is_inside] = 0.9
        side_distances[is_inside] = np.concatenate([centers - box[:2], box[2:] - centers], -1)[is_inside]
        kind_probabilities[is_inside, DISH_KINDS.index(kind)] = 1
    dish_probabilities[12, 1] = 0.9
    detections = detect_dishes(dish_probabilities, side_distances, kind_probabilities)
    assert [detection.kind for detection in detections] == list(boxes)
    np.testing.assert_allclose([detection.box for detection in detections], list(boxes.values()))


@st.composite
def generate_boxes(draw):
    left, top = draw(st.floats(0, 0.9)), draw(st.floats(0, 0.9))
    return Box(left, top, draw(st.floats(left + 0.05, 1)), draw(st.floats(top + 0.05, 1)))


@given(generate_boxes(), st.tuples(st.integers(50, 4000), st.integers(50, 4000)))
def test_crop_window_is_square_and_contains_box(box, image_size):
    window = compute_crop_window(box, image_size)
    assert window.width * image_size[0] == pytest.approx(window.height * image_size[1])
    assert (np.subtract(box, window) * (1, 1, -1, -1) > -1e-9).all()


def test_padding_is_gray_and_outside_voronoi_mask():
    image = Image.new("RGB", (400, 200), "red")
    ((crop, pixels),) = crop_dishes(image, (DishDetection("plate", Box(0, 0, 1, 1)),)).items()
    is_padding = (pixels == PADDING_COLOR).all(-1)
    assert is_padding.mean() == 0.5
    assert (crop.compute_voronoi_mask(len(pixels)) == ~is_padding).all()
