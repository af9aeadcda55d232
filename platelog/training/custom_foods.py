"""Fits classifier weights for a study's custom foods, from their names and any photos."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from platelog.cameras.decoding import BadImageError
from platelog.diet.catalogue import load_shipped_catalogue
from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.serving.client import PredictClient
from platelog.serving.embedded import open_model_server
from platelog.study.custom_foods import FOODS_FILENAME, get_models_directory, load_custom_foods
from platelog.study.directory import Study
from platelog.training.ranking import fit_pairwise_weights
from platelog.training.text_embeddings import embed_classes
from platelog.vision.artifacts import get_artifacts
from platelog.vision.custom_foods import CompiledFoods, CustomFoodSample, collect_samples
from platelog.vision.food_classifier import CUSTOM_FOOD_LOGIT_BONUS
from platelog.vision.photos import measure_photo

_ANCHOR_COUNT = 12
_SYNONYM_PROBABILITY = 0.5  # A shipped food with more of the photos' probability is the same food by another name.
_L2_PENALTY = 0.015
_PHOTO_MARGIN = 2  # In logits.
_PHOTO_WEIGHT = 4
_BIAS_FEATURE = 0.3  # The constant input whose weight gives the bias.


def compile_foods(
    study: Study, serving: str | None, output_directory: Directory | None = None
) -> list[CustomFoodSample]:
    """Fit and store the weights of the custom foods that changed since the last call, and return those foods.

    `serving` is the address of a model server, or None to start one if there are photos. The weights are written to
    `output_directory`, by default to the study's `_models`.
    """
    if not (foods := load_custom_foods(study)):
        raise PlatelogError(f"{study.directory.name} has no {FOODS_FILENAME} with a food to recognise.")
    samples = collect_samples(study, foods)
    compiled = CompiledFoods.from_directories(get_models_directory(study), output_directory)
    new_samples = [sample for sample in samples if sample.cache_key not in compiled.weights]
    photo_embeddings = _embed_sample_photos(study, new_samples, serving)
    text_weights = iter(_compute_text_weights([sample.prompts for sample in new_samples if sample.prompts]))
    for sample, embeddings in zip(new_samples, photo_embeddings, strict=True):
        if sample.prompts:
            weights = next(text_weights)
        else:
            weights = get_artifacts().classifier.weights[load_shipped_catalogue().get_index(sample.name)]
        compiled.weights[sample.cache_key] = _fit_to_photos(sample, weights, embeddings)
    if new_samples:
        compiled.save(output_directory or get_models_directory(study), samples)
    return new_samples


def _compute_text_weights(food_prompts: Sequence[Sequence[str]]) -> np.ndarray:
    """Return a row of classifier weights for each food in `food_prompts`.

    The classifier's rows are text embeddings, scaled and centred, plus a small learned term. The scale and the centre
    are estimated from a few shipped foods, the anchors, which avoids embedding all of them.
    """
    if not food_prompts:
        return np.empty(0)
    catalogue = load_shipped_catalogue()
    anchors = np.linspace(0, len(catalogue) - 1, _ANCHOR_COUNT).astype(int)
    embeddings = embed_classes([*(catalogue.prompts[index] for index in anchors), *food_prompts])
    anchor_embeddings, food_embeddings = np.split(embeddings, [_ANCHOR_COUNT])
    anchor_weights = get_artifacts().classifier.weights[anchors]
    center = anchor_embeddings.mean(0)
    centered_anchors = anchor_embeddings - center
    scale = np.sum(centered_anchors * anchor_weights) / np.sum(centered_anchors**2)
    return scale * (food_embeddings - center) + anchor_weights.mean(0)


def _fit_to_photos(sample: CustomFoodSample, weights: np.ndarray, photo_embeddings: Sequence[np.ndarray]) -> np.ndarray:
    """Return `weights` with a bias appended, changed just enough to be the top class for `photo_embeddings`.

    The foods of the ranker's reference dishes are the negative examples.
    """
    if not len(photo_embeddings):
        return np.append(weights, 0)
    artifacts = get_artifacts()
    classifier = artifacts.classifier
    if artifacts.ranker is None:
        raise PlatelogError(
            f"{sample.name}: the current heads have no ranker, whose dishes are the negative examples for its photos. "
            "Run `platelog train DATA --only healthiness` first."
        )
    embeddings = np.concatenate([photo_embeddings, artifacts.ranker.reference.embeddings])
    is_photo = np.arange(len(embeddings)) < len(photo_embeddings)
    biases = classifier.cup_biases if sample.is_drink else classifier.dish_biases
    logits = (embeddings @ classifier.weights.T + biases)[:, :-1]

    is_other_name = np.array(load_shipped_catalogue().names) != sample.name
    photo_probabilities = softmax(np.where(is_other_name, logits[is_photo], -np.inf), 1).mean(0)
    is_same_food = ~is_other_name | (photo_probabilities > _SYNONYM_PROBABILITY)
    candidate_weights = [weights, *classifier.weights[:-1][is_same_food]]
    weights = max(candidate_weights, key=lambda row: np.mean(embeddings[is_photo] @ row))
    custom_logits = embeddings @ weights + biases[:-1].max() + CUSTOM_FOOD_LOGIT_BONUS
    margins = custom_logits - logits[:, is_other_name].max(1) - _PHOTO_MARGIN * is_photo

    # Each example is paired with a last row of zeros that represents its best other class. Only a photo should win.
    rows = np.flatnonzero(is_photo | ~is_same_food[logits.argmax(1)])
    rows = np.repeat(rows, np.where(is_photo[rows], _PHOTO_WEIGHT, 1))
    features = np.pad(np.column_stack([embeddings, np.full(len(embeddings), _BIAS_FEATURE)]), ((0, 1), (0, 0)))
    pairs = np.column_stack([rows, np.full_like(rows, len(embeddings))])
    penalty = _L2_PENALTY * np.eye(features.shape[1])
    change = fit_pairwise_weights(features, np.append(margins, 0), pairs, is_photo[rows], penalty)
    return np.append(weights + change[:-1], _BIAS_FEATURE * change[-1])


def _embed_sample_photos(
    study: Study, samples: Sequence[CustomFoodSample], serving: str | None
) -> list[list[np.ndarray]]:
    """Return for each of `samples` the embedding of the heaviest food in each of its photos."""
    if not any(sample.photos for sample in samples):
        return [[] for _ in samples]
    with open_model_server(serving) as address, PredictClient(address) as client:
        return [[_embed_heaviest_food(client, study, photo.path) for photo in sample.photos] for sample in samples]


def _embed_heaviest_food(client: PredictClient, study: Study, path: str) -> np.ndarray:
    try:
        measurement = measure_photo(client, study.directory.read_bytes(path), get_artifacts())
    except BadImageError as error:
        raise PlatelogError(f"{path}: {error}") from error
    if not measurement.items:
        raise PlatelogError(f"{path}: no food was found in it. Remove it, or take it again from closer.")
    return measurement.instances[0].embedding
