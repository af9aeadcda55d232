"""Fits the two heads that decide whether the wearer is at a meal: on SigLIP (eating), and on MobileNet (screen)."""

import keras
import numpy as np
from keras import ops
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from platelog.models import frame_heads
from platelog.models.frozen import Tensor
from platelog.models.networks import load_head, save_head
from platelog.training.fitting.augmentation import make_rng, simulate_poor_capture
from platelog.training.fitting.features import SIGLIP_LOGIT_SCALE
from platelog.training.fitting.loop import fit_layers, sample_batches
from platelog.training.fitting.prompts import SCENE_PROMPTS
from platelog.training.fitting.scenes import iter_non_meal_frames
from platelog.training.fitting.training_data import TrainingData

_NON_MEAL_VIEW_COUNT = 2
_PROBE_INVERSE_PENALTY = 30
# Among single frames. A scene must persist before it counts as a meal or a drink, so recall matters more.
_FALSE_POSITIVE_RATES = {"eating": 0.03, "drinking": 0.01}
_HANDLING_MARGIN = 1.5  # Wide, because a meal that is classified as cooking is lost.

_SCREEN_STEP_COUNT = 2000
_SCREEN_POOR_VIEW_COUNT = 2
_SCREEN_PRIOR_SHIFT = 1.0  # Subtracted from the logit, because meals are far rarer in a day than in training.


def fit_eating_head(data: TrainingData) -> None:
    """Fit a linear probe for a meal in view, and set the zero-shot scene classifiers and their thresholds."""
    features = data.features
    head = frame_heads.build_eating_head()
    meal_embeddings = features.embed_images(_add_poor_captures(_select_meal_images(data), stride=8))
    non_meal_images = list(iter_non_meal_frames(data.datasets, _NON_MEAL_VIEW_COUNT))
    non_meal_embeddings = features.embed_images(_add_poor_captures(non_meal_images, stride=4))
    is_meal = [1] * len(meal_embeddings) + [0] * len(non_meal_embeddings)
    probe = LogisticRegression(C=_PROBE_INVERSE_PENALTY, max_iter=1000, class_weight="balanced")
    probe.fit(np.concatenate([meal_embeddings, non_meal_embeddings]), is_meal)
    head.get_layer("meal_in_view").set_weights([probe.coef_.T, probe.intercept_])
    for scene, prompts in SCENE_PROMPTS.items():
        prompt_embeddings = features.embed_texts([f"a photo of {prompt}." for prompt in prompts])
        head.get_layer(scene).set_weights([SIGLIP_LOGIT_SCALE * prompt_embeddings.T])

    scene_margins = np.asarray(head(non_meal_embeddings)).T[1:]
    thresholds = [
        np.quantile(margins, 1 - rate)
        for margins, rate in zip(scene_margins, _FALSE_POSITIVE_RATES.values(), strict=False)
    ]
    head.get_layer("thresholds").set_weights([np.eye(3), -np.array([*thresholds, _HANDLING_MARGIN]).clip(0)])
    save_head(head, data.heads_directory)


def fit_screen_head(data: TrainingData) -> None:
    """Fit the frame classifier to the sets' labels and to the eating head's predictions."""
    features = data.features
    meal_images = _select_meal_images(data)
    non_meal_images = list(iter_non_meal_frames(data.datasets, _NON_MEAL_VIEW_COUNT))
    # Soft targets, so that a frame which the eating head might accept is passed on to it.
    eating_logits = np.asarray(load_head("eating", data.heads_directory)(features.embed_images(non_meal_images)))
    non_meal_targets = expit(eating_logits[:, :3].max(1))
    images = meal_images + non_meal_images
    targets = np.concatenate([np.ones(len(meal_images)), non_meal_targets]).astype(np.float32)

    rng = make_rng("screen")
    views = [features.encode_mobilenet(images)]
    for _ in range(_SCREEN_POOR_VIEW_COUNT):
        views.append(features.encode_mobilenet([simulate_poor_capture(image, rng) for image in images]))
    class_sizes = [len(meal_images), len(non_meal_images)]
    balanced_weights = np.repeat([1 / size for size in class_sizes], class_sizes)
    head = fit_screen_to_features(
        np.concatenate(views),
        np.tile(targets, len(views)),
        np.tile(balanced_weights, len(views)),
        data.datasets.scale_count(_SCREEN_STEP_COUNT),
    )
    save_head(head, data.heads_directory)


def fit_screen_to_features(
    features: np.ndarray, targets: np.ndarray, sample_weights: np.ndarray, step_count: int
) -> keras.Model:
    """Return a new screen head, fitted to MobileNet `features` and each row's probability of a meal in `targets`."""
    head = frame_heads.build_screen_head()

    def compute_loss(features: Tensor, targets: Tensor) -> Tensor:
        # Label smoothing keeps the scores graded, so that the threshold trades recall against computation.
        smoothed_targets = 0.01 + 0.98 * targets
        return ops.mean(ops.binary_crossentropy(smoothed_targets, head(features), from_logits=True))

    batches = sample_batches([features, targets], 128, sample_weights)
    fit_layers(head.name, [head], compute_loss, batches, step_count=step_count, learning_rate=1e-3, weight_decay=0.3)
    *weights, bias = head.get_weights()
    head.set_weights([*weights, bias - _SCREEN_PRIOR_SHIFT])
    return head


def _select_meal_images(data: TrainingData) -> list[np.ndarray]:
    return [frame.image for frame in data.dish_frames if any(dish.kind != "cup" for dish in frame.dishes)]


def _add_poor_captures(images: list[np.ndarray], stride: int) -> list[np.ndarray]:
    """Return `images`, followed by a poorly captured copy of one in every `stride`."""
    copies = [simulate_poor_capture(image, make_rng("badly", index)) for index, image in enumerate(images[::stride])]
    return images + copies
