"""Each converted encoder against the values that transformers and timm give."""

import json

import numpy as np
import pytest

from platelog.models.dinov2 import Dino
from platelog.models.mobilenet import MobileNet
from platelog.models.pretrained import DINO, MOBILENET, SIGLIP_IMAGES
from platelog.models.siglip import WIDTH, ImageTower, RegionPooling
from platelog.training.text_embeddings import embed_texts
from tests.models.reference import CHANNEL_STRIDE, REFERENCE_PATH, TEXTS, make_test_images

pytestmark = pytest.mark.soak


@pytest.fixture(scope="module")
def reference():
    return json.loads(REFERENCE_PATH.read_text())


def test_image_tower_matches_transformers(reference):
    weights = SIGLIP_IMAGES.load_weights("vision_model.")
    patches = ImageTower(weights)(make_test_images()).numpy()
    pooled = RegionPooling(weights)(patches, np.ones((2, 1, 14, 14), np.float32)).numpy()
    np.testing.assert_allclose(patches[:, 3, 9, -WIDTH::CHANNEL_STRIDE], reference["patch"], atol=2e-3)
    np.testing.assert_allclose(pooled[:, 0, ::CHANNEL_STRIDE], reference["image"], atol=2e-5)


def test_text_tower_matches_transformers(reference):
    np.testing.assert_allclose(embed_texts(TEXTS)[:, ::CHANNEL_STRIDE], reference["text"], atol=2e-5)


def test_dino_matches_transformers(reference):
    np.testing.assert_allclose(
        Dino(DINO.load_weights())(make_test_images()).numpy()[:, 3, 9, ::CHANNEL_STRIDE],
        reference["dino"],
        atol=2e-3,
    )


def test_mobilenet_matches_timm(reference):
    features = MobileNet(MOBILENET.load_weights())(make_test_images()).numpy()
    np.testing.assert_allclose(features[:, ::CHANNEL_STRIDE], reference["mobilenet"], atol=2e-4)
