"""Fits the head `activity`: SigLIP's zero-shot classifier, with a small linear correction from labelled frames."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import keras
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw
from scipy.optimize import minimize
from scipy.special import log_softmax

from platelog.cameras.decoding import to_model_input
from platelog.models.networks import build_head, load_head, save_head
from platelog.schemas.records import ACTIVITIES
from platelog.training.datasets import LABELS_DIRECTORY, TrainingDatasets, read_image
from platelog.training.fitting.augmentation import make_rng, paste_cutout, sample_background, simulate_poor_capture
from platelog.training.fitting.features import SIGLIP_LOGIT_SCALE, FeatureExtractor
from platelog.training.fitting.prompts import ACTIVITY_PROMPTS
from platelog.training.fitting.training_data import TrainingData
from platelog.training.simulator import render_random_meal, render_random_room

_PHOTO_SAMPLES = (
    ("eating", "food101", "index >= 0", 90),
    ("eating", "nutrition5k", "index >= 0", 40),
    ("eating", "tableware", "index >= 0", 24),
    ("eating", "leftovers", "index >= 0", 12),
    ("eating", "ecustfd", "index >= 0", 12),
    ("drinking", "drinks-packs", "source == 'desk'", 16),
    ("shopping", "not-a-meal", "kind == 'shop shelf'", 24),
    ("other", "not-a-meal", "kind == 'no food'", 50),
)
"""The activity, set, pandas query and count of the photos that are labelled by their set."""
_MAX_STILLS_PER_ACTIVITY = 150
_SIMULATED_COUNT = 24
_CUP_COUNT = 30
_PASTED_DISH_COUNT = 30  # Of each of two sets.
_MIN_CUP_WIDTH_PERCENT = 18
_UNSURE_WEIGHT = 0.5
_RECORDING_WEIGHT = 0.3  # The frames of one recording repeat each other, and are labelled by their episode.
_CORRECTION_PENALTY = 0.3  # Strong, since the recordings have only two wearers.


class ActivityExample(NamedTuple):
    """A model input, the index of its label in ACTIVITIES, and its weight. `wearer` is set only in a recording."""

    image: np.ndarray
    label: int
    weight: float = 1.0
    wearer: str | None = None


def fit_activity_head(data: TrainingData) -> None:
    """Fit the head to the model-labelled frames of labels/activities.csv, and to photos of meals, cups and shops."""
    images, labels, weights, _ = zip(*iter_activity_examples(data.datasets), strict=True)
    embeddings = data.features.embed_images(images)
    probe = load_head("eating", data.heads_directory).get_layer("meal_in_view").get_weights()
    prompts = embed_prompts(data.features)
    head = fit_activity_to_embeddings(prompts, probe, embeddings, np.array(labels), np.array(weights))
    save_head(head, data.heads_directory)


def embed_prompts(features: FeatureExtractor) -> dict[str, np.ndarray]:
    """Return the embeddings [prompts, WIDTH] of ACTIVITY_PROMPTS, by group."""
    return {
        group: features.embed_texts([f"a photo of {prompt}." for prompt in prompts])
        for group, prompts in ACTIVITY_PROMPTS.items()
    }


def fit_activity_to_embeddings(
    prompts: Mapping[str, np.ndarray],
    probe: Sequence[np.ndarray],
    embeddings: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
) -> keras.Model:
    """Return a new activity head, fitted to the images' `embeddings`.

    It starts from the embeddings `prompts`, and from `probe`, the kernel and bias of the logit of a meal in view.
    """
    head = build_head("activity", {group: len(group_prompts) for group, group_prompts in prompts.items()})
    for group, group_prompts in prompts.items():
        head.get_layer(group).set_weights([SIGLIP_LOGIT_SCALE * group_prompts.T])
    head.get_layer("meal_in_view").set_weights(probe)
    scores = np.asarray(keras.Model(head.input, head.get_layer("scale").input)(embeddings), float)
    # The kernel of `scale` has two parameters: a factor on all prompts' scores, and one on the probe's for eating.
    activity_count = len(ACTIVITIES)
    bases = np.zeros((2, activity_count + 1, activity_count))
    bases[0, :-1] = np.eye(activity_count)
    bases[1, -1, ACTIVITIES.index("eating")] = 1
    basis_logits = scores @ bases
    targets = np.eye(activity_count)[labels]
    inputs = np.column_stack([embeddings, np.ones(len(embeddings))])  # The last row of the correction is its bias.

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        factors, correction = parameters[:2], parameters[2:].reshape(-1, activity_count)
        log_probabilities = log_softmax(np.tensordot(factors, basis_logits, 1) + inputs @ correction, 1)
        errors = weights[:, None] * (np.exp(log_probabilities) - targets)
        loss = -weights @ (targets * log_probabilities).sum(1) + _CORRECTION_PENALTY / 2 * (correction**2).sum()
        return loss, np.append(np.tensordot(basis_logits, errors), inputs.T @ errors + _CORRECTION_PENALTY * correction)

    initial = np.append([1, 0], np.zeros(inputs.shape[1] * activity_count))
    parameters = minimize(compute_loss, initial, jac=True, method="L-BFGS-B").x
    correction = parameters[2:].reshape(-1, activity_count)
    head.get_layer("scale").set_weights([np.tensordot(parameters[:2], bases, 1)])
    head.get_layer("correction").set_weights([correction[:-1], correction[-1]])
    return head


def iter_activity_examples(datasets: TrainingDatasets) -> Iterator[ActivityExample]:
    """Yield the labelled frames, the photos, of which every second one is poorly captured, and pasted dishes."""
    yield from _iter_labelled_frames(datasets)
    for index, (activity, photo) in enumerate(_iter_photos(datasets)):
        image = to_model_input(Image.fromarray(photo))
        if index % 2:
            image = simulate_poor_capture(image, make_rng("activity", index))
        yield ActivityExample(image, ACTIVITIES.index(activity))
    for image in _iter_pasted_dishes(datasets):
        yield ActivityExample(image, ACTIVITIES.index("eating"))


def _iter_labelled_frames(datasets: TrainingDatasets) -> Iterator[ActivityExample]:
    rows = pd.read_csv(LABELS_DIRECTORY / "activities.csv").query("split == 'train'")
    rows = rows.sample(datasets.scale_count(len(rows)), random_state=0)
    still_numbers = rows.wearer.isna().groupby(rows.activity).cumsum()
    for row in rows[rows.wearer.notna() | (still_numbers <= _MAX_STILLS_PER_ACTIVITY)].itertuples():
        image = to_model_input(Image.fromarray(read_image(datasets.directory / row.set / row.image)))
        wearer = None if pd.isna(row.wearer) else row.wearer
        weight = (_UNSURE_WEIGHT if row.unsure else 1) * (_RECORDING_WEIGHT if wearer else 1)
        yield ActivityExample(image, ACTIVITIES.index(row.activity), weight, wearer)


def _iter_photos(datasets: TrainingDatasets) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the activity and the RGB image of each photo whose label follows from its source."""
    for activity, set_name, query, max_count in _PHOTO_SAMPLES:
        for image in datasets.iter_images(set_name, query, max_count):
            yield activity, image
    for seed in range(datasets.scale_count(_SIMULATED_COUNT)):
        yield "eating", render_random_meal(seed).image
        yield "other", render_random_room(seed, (320, 240))
    train_images = datasets.read_table("food101").query("split == 'train'").image
    cups = pd.read_csv(LABELS_DIRECTORY / "dishes.csv").query("set == 'food101' and kind == 'cup' and foods.notna()")
    cups = cups[cups.image.isin(train_images) & (cups.right - cups.left >= _MIN_CUP_WIDTH_PERCENT)]
    for cup in cups.head(datasets.scale_count(_CUP_COUNT)).itertuples():
        image = read_image(datasets.directory / "food101" / cup.image)
        percentages = np.array([cup.left, cup.top, cup.right, cup.bottom])
        left, top, right, bottom = percentages * (image.shape[1::-1] * 2) // 100
        yield "drinking", image[int(top) : int(bottom), int(left) : int(right)]


def _iter_pasted_dishes(datasets: TrainingDatasets) -> Iterator[np.ndarray]:
    """Yield stills of daily life with a dish at the bottom, flattened and often cut off, as a chest camera sees it."""
    stills = pd.read_csv(LABELS_DIRECTORY / "activities.csv")
    stills = stills[stills.wearer.isna()].query("split == 'train' and activity == 'other' and not unsure")
    photos = chain(*(datasets.iter_images(name, max_count=_PASTED_DISH_COUNT) for name in ("food101", "nutrition5k")))
    for index, (photo, still) in enumerate(
        zip(photos, stills.sample(frac=1, random_state=0).itertuples(), strict=False)
    ):
        rng = make_rng("pasted dish", index)
        canvas = sample_background([read_image(datasets.directory / still.set / still.image)], rng, min_width=0.7)
        mask = Image.new("L", photo.shape[1::-1])
        ImageDraw.Draw(mask).ellipse((0, 0, *mask.size), fill=255)
        corner = rng.uniform((-0.2, 0.4), (0.45, 0.65))
        size = rng.uniform(0.6, 1) * np.array([1, rng.uniform(0.35, 1)])
        paste_cutout(canvas, np.dstack([photo, np.asarray(mask)]), np.concatenate([corner, corner + size]))
        yield (canvas * rng.choice([1, 1, rng.uniform(0.25, 0.6)])).astype(np.uint8)
