"""The dish detector's labels stay on their dishes through augmentation, compositing and target encoding."""

import numpy as np
import pytest

from platelog.schemas.records import DISH_KINDS, Box
from platelog.training.datasets import compute_bounding_box
from platelog.training.fitting.detector_composites import TableComposer
from platelog.training.fitting.detector_frames import apply_affine
from platelog.training.fitting.detector_labels import BoxLabel, LabelledFrame, label_photo
from platelog.training.fitting.detector_layouts import Seat, sample_seated_layout
from platelog.training.fitting.dish_detector import build_targets
from platelog.training.fitting.labels import MASKED_SOURCE, GroundTruth, LabelledDish, TrainingPhoto
from platelog.vision.detection import FULL_IMAGE_BOX, compute_patch_centers, detect_dishes

BOX = Box(0.2, 0.5, 0.6, 0.8)
BLACK = np.zeros((224, 224, 3), np.uint8)
MASK = np.linalg.norm((compute_patch_centers(300) - (0.4, 0.65)) / (0.2, 0.15), axis=-1) < 1
IMAGE = MASK[..., None] * np.uint8([255, 0, 0])


@pytest.mark.parametrize("matrix", [[[0, -1], [1, 0]], [[-0.5, 0], [0, 0.4]], [[0.9, -0.2], [0.2, 0.9]]])
def test_box_follows_dish_through_affine_transform(matrix):
    frame = LabelledFrame(IMAGE, (BoxLabel("plate", BOX),))
    warped = apply_affine(frame, np.array(matrix), np.array([0.55, 0.45]), BLACK)
    np.testing.assert_allclose(warped.labels[0].box, compute_bounding_box(warped.image[..., 0] > 127), atol=0.01)


def test_composite_labels_cover_pasted_dishes():
    dish = LabelledDish("plate", BOX, GroundTruth(), MASK)
    composer = TableComposer([TrainingPhoto("judged", "a", "a", IMAGE, (dish,))], [], [LabelledFrame(BLACK)])
    frames = [composer.compose_table(np.random.default_rng(seed)) for seed in range(30)]
    assert {label.owner for frame in frames for label in frame.labels} == {"wearer", "companion", "shared"}
    centers = compute_patch_centers(224)
    for frame in frames:
        is_unlabelled = frame.image[..., 0] > frame.image.max() / 1.5
        for _, box, _ in frame.labels:
            is_unlabelled &= ~((centers > box[:2]) & (centers < box[2:])).all(-1)
        assert is_unlabelled.sum() < 10


def test_companions_dish_is_nearest_to_the_seat_and_a_shared_one_lies_between():
    seat = Seat(0.2, 0.7, 0.4)
    owner_orders = set()
    for seed in range(40):
        placements = sample_seated_layout(seat, np.random.default_rng(seed)).placements
        main_dishes = {placement.owner: placement for placement in reversed(placements)}
        assert all(placement.center[1] > seat.bottom for placement in main_dishes.values())
        owner_orders.add(tuple(sorted(main_dishes, key=lambda owner: main_dishes[owner].center[1])))
    assert owner_orders == {("wearer",), ("companion", "wearer"), ("companion", "shared", "wearer")}


def test_targets_decode_to_labels():
    labels = (BoxLabel("plate", BOX, "shared"), BoxLabel("can", Box(0.7, 0.3, 0.75, 0.5), "wearer"))
    (targets,) = build_targets([LabelledFrame(BLACK, labels)]).astype(float)
    kinds, owners = np.eye(len(DISH_KINDS))[targets[..., 2].astype(int)], np.eye(3)[targets[..., 3].astype(int)]
    plate, can = detect_dishes(np.sign(targets[..., 1]), targets[..., 4:], kinds, owners)
    assert (plate.kind, plate.owner_probabilities.shared) == ("plate", 1)
    assert (can.kind, can.owner_probabilities.wearer) == ("can", 1)
    np.testing.assert_allclose([plate.box, can.box], [label.box for label in labels], atol=0.002)


@pytest.mark.parametrize(
    ("source", "box", "is_frame"),
    [("nutrition5k", BOX, True), ("nutrition5k", FULL_IMAGE_BOX, False), (MASKED_SOURCE, BOX, False)],
)
def test_photo_without_labelled_boxes_is_a_frame_only_if_the_teacher_found_its_dish(source, box, is_frame):
    photo = TrainingPhoto(source, "a", "a", IMAGE, (LabelledDish("loose", box, GroundTruth()),), has_boxes=False)
    assert bool(label_photo(photo)) == is_frame
