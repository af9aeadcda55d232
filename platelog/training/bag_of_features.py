"""Trains the bag-of-features classifier on photos that each show one food."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import ceil, log10
from pathlib import Path
from statistics import fmean

import numpy as np
from rich.progress import track
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC

from platelog.cameras.decoding import BadImageError, decode_image
from platelog.diet.catalogue import Catalogue
from platelog.errors import PlatelogError
from platelog.schemas.choices import Classifier
from platelog.schemas.records import Row
from platelog.schemas.signatures import INPUT_SIZE
from platelog.training.evaluation.labelled_set import LabelledSet, get_group
from platelog.vision.bag_of_features import (
    CELL_SIZE,
    Arrays,
    BagOfFeaturesClassifier,
    Codebook,
    assign_child_nodes,
    compute_sift_descriptors,
)

_SAMPLED_CELL_COUNT = 100_000
_FOLD_COUNT = 3
_TREE_COUNT = 31
# Each photo gives one example for each centre crop, because a food's segment shows less than a whole photo.
_CROP_FRACTIONS = (1.0, 0.7, 0.45)


def train_bag_of_features(
    labelled_set: LabelledSet, catalogue: Catalogue, max_word_count: int, classifier: Classifier
) -> BagOfFeaturesClassifier:
    """Return a codebook of up to `max_word_count` visual words and a `classifier`, fitted to `labelled_set`."""
    paths, names, groups = zip(*_iter_examples(labelled_set, labelled_set.rows, catalogue), strict=True)
    group_counts = Counter(name for name, _ in set(zip(names, groups, strict=True)))
    if len(group_counts) < 2 or min(group_counts.values()) < _FOLD_COUNT:
        rarest_name, group_count = group_counts.most_common()[-1]
        raise PlatelogError(
            f"Training needs at least two foods with {_FOLD_COUNT} servings each. "
            f"Foods in labels.csv: {len(group_counts)}. The rarest, {rarest_name!r}, has {group_count}."
        )
    codebook = fit_codebook(_sample_descriptors(paths), max_word_count)
    with ThreadPoolExecutor() as executor:
        results = executor.map(lambda path: _compute_histograms(codebook, _load_image(path)), paths)
        histograms = sparse.vstack(list(track(results, "Counting words", len(paths), transient=True)), "csr")
    foods, classes = np.unique(np.repeat(names, len(_CROP_FRACTIONS)), return_inverse=True)
    arrays = CLASSIFIER_FITTERS[classifier](histograms, classes, np.repeat(groups, len(_CROP_FRACTIONS)))
    return BagOfFeaturesClassifier(tuple(foods.tolist()), codebook, arrays)


def compute_accuracy(
    classifier: BagOfFeaturesClassifier, labelled_set: LabelledSet, rows: Sequence[Row], catalogue: Catalogue
) -> float:
    """Return the fraction of `rows` that are classified correctly, on whole photos as in the paper."""
    whole_image_mask = np.ones((1, 1, 1))
    return fmean(
        classifier.foods[classifier.predict_probabilities(_load_image(path), whole_image_mask).argmax()] == name
        for path, name, _ in _iter_examples(labelled_set, rows, catalogue)
    )


def fit_codebook(descriptors: np.ndarray, max_word_count: int) -> Codebook:
    """Return a hierarchical k-means tree with at most ten children for each node and `max_word_count` leaves."""
    levels = []
    nodes = np.zeros(len(descriptors), int)
    node_count = 1
    for remaining_depth in range(ceil(log10(max_word_count)), 0, -1):
        child_count = int((max_word_count // node_count) ** (1 / remaining_depth) + 1e-9)
        levels.append(np.stack([_fit_centers(descriptors[nodes == node], child_count) for node in range(node_count)]))
        nodes = assign_child_nodes(levels[-1], nodes, descriptors)
        node_count *= child_count
    return Codebook(tuple(levels))


def _fit_centers(descriptors: np.ndarray, count: int) -> np.ndarray:
    """Return `count` k-means centres. Too few distinct `descriptors` are repeated, and the repeats stay unused."""
    distinct_descriptors = np.unique(descriptors[: 100 * count], axis=0)
    if len(distinct_descriptors) <= count:
        return np.resize(distinct_descriptors, (count, descriptors.shape[1]))
    kmeans = KMeans(count, max_iter=20, random_state=0).fit(descriptors.astype(np.float32))
    return kmeans.cluster_centers_.round().astype(np.uint8)


def _iter_examples(
    labelled_set: LabelledSet, rows: Sequence[Row], catalogue: Catalogue
) -> Iterator[tuple[Path, str, str]]:
    """Yield the image path, the catalogue's food name and the group of each of `rows`."""
    for row in rows:
        if "food" not in row:
            raise PlatelogError(f"labels.csv has no `food` for {row['image']}. Every row needs one.")
        (food,) = labelled_set.get_foods(row)
        if (name := catalogue.find_canonical_name(food)) is None:
            raise PlatelogError(f"labels.csv has {food!r}, which the catalogue lacks. Add it to the study's foods.csv.")
        yield labelled_set.directory / row["image"], name, get_group(row)


def _load_image(path: Path) -> np.ndarray:
    """Return the RGB image at `path`, scaled to the size of a dish's crop and rounded up to whole cells."""
    try:
        image = decode_image(path.read_bytes(), INPUT_SIZE)
    except BadImageError as error:
        raise PlatelogError(f"{path}: {error}") from error
    width, height = (CELL_SIZE * ceil(side * INPUT_SIZE / max(image.size) / CELL_SIZE) for side in image.size)
    return np.asarray(image.resize((width, height)))


def _make_full_cell_mask(image: np.ndarray) -> np.ndarray:
    return np.ones(np.floor_divide(image.shape[:2], CELL_SIZE), bool)


def _sample_descriptors(paths: Sequence[Path]) -> np.ndarray:
    """Return the shuffled SIFT descriptors of random cells, equally many from each image."""
    rng = np.random.default_rng(0)
    cells_per_image = ceil(_SAMPLED_CELL_COUNT / len(paths))
    descriptors = []
    for image in map(_load_image, track(paths, "Sampling descriptors", transient=True)):
        cell_mask = _make_full_cell_mask(image)
        cell_mask.flat[rng.permutation(cell_mask.size)[cells_per_image:]] = False
        descriptors += list(compute_sift_descriptors(image, cell_mask))
    return rng.permutation(np.concatenate(descriptors))


def _compute_histograms(codebook: Codebook, image: np.ndarray) -> sparse.csr_matrix:
    """Return a histogram of visual words for each of _CROP_FRACTIONS."""
    cell_mask = _make_full_cell_mask(image)
    words = codebook.quantize_descriptors(compute_sift_descriptors(image, cell_mask))
    center_distances = np.abs(2 * (np.argwhere(cell_mask) + 0.5) / cell_mask.shape - 1).max(1)
    crops = (center_distances <= max(fraction, center_distances.min()) for fraction in _CROP_FRACTIONS)
    return sparse.csr_matrix([codebook.compute_histogram(words, is_in_crop) for is_in_crop in crops])


def _fit_svm(histograms: sparse.csr_matrix, classes: np.ndarray, groups: np.ndarray) -> Arrays:
    """Return a linear SVM whose margins are scaled to calibrated logits by cross-validation over `groups`."""
    svm = LinearSVC(C=0.2, random_state=0)
    folds = StratifiedGroupKFold(_FOLD_COUNT)
    margins = cross_val_predict(svm, histograms, classes, groups=groups, cv=folds, method="decision_function")
    logits = _expand_binary_columns(margins.reshape(len(classes), -1))
    rows = np.arange(len(classes))
    scale = minimize_scalar(lambda scale: -log_softmax(scale * logits, 1)[rows, classes].mean(), bounds=(0.1, 20)).x
    svm.fit(histograms, classes)
    return _to_output_layer(scale * svm.coef_.T, scale * svm.intercept_)


def _fit_network(histograms: sparse.csr_matrix, classes: np.ndarray, groups: np.ndarray) -> Arrays:
    network = MLPClassifier([100], alpha=0.01, learning_rate_init=0.01, tol=0.01, n_iter_no_change=3, random_state=0)
    network.fit(histograms, classes)
    hidden_layer = {"hidden_weights": network.coefs_[0], "hidden_biases": network.intercepts_[0]}
    return {**hidden_layer, **_to_output_layer(network.coefs_[1], network.intercepts_[1])}


def _fit_forest(histograms: sparse.csr_matrix, classes: np.ndarray, groups: np.ndarray) -> Arrays:
    """Return a random forest as flat arrays over the nodes of all its trees. A leaf is its own child."""
    forest = RandomForestClassifier(_TREE_COUNT, max_features="sqrt", random_state=0).fit(histograms, classes)
    trees = [estimator.tree_ for estimator in forest.estimators_]
    roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
    children = [np.column_stack([tree.children_left, tree.children_right]) for tree in trees]
    children = [np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs) for pairs in children]
    return {
        "roots": roots,
        "depth": np.array([max(tree.max_depth for tree in trees)]),
        "children": np.concatenate([root + pairs for root, pairs in zip(roots, children, strict=True)]),
        "words": np.concatenate([tree.feature.clip(0) for tree in trees]),
        "thresholds": np.concatenate([tree.threshold for tree in trees]),
        "votes": np.concatenate([tree.value[:, 0] for tree in trees], dtype=np.float32),
    }


def _to_output_layer(weights: np.ndarray, biases: np.ndarray) -> Arrays:
    return {
        "weights": _expand_binary_columns(weights).astype(np.float32),
        "biases": _expand_binary_columns(biases[None])[0],
    }


def _expand_binary_columns(columns: np.ndarray) -> np.ndarray:
    """Return `columns` with one for each class. For two classes, scikit-learn keeps only that of the second."""
    return np.column_stack([0 * columns, columns]) if columns.shape[1] == 1 else columns


CLASSIFIER_FITTERS = {"svm": _fit_svm, "forest": _fit_forest, "network": _fit_network}
