"""The training loop and the batched inference that all heads share."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from rich.progress import track

from platelog.models.frozen import Tensor

_INFERENCE_BATCH_SIZE = 16
_REPORT_COUNT = 5

Layers = Sequence[keras.layers.Layer]


class _FunctionModel(keras.Model):
    """Lets Keras compile `function`, which uses `layers`. In training, its result is the loss."""

    def __init__(self, function: Callable[..., Any], layers: Layers) -> None:
        super().__init__(name="function")
        self.function = function
        self.used_layers = list(layers)
        self.built = True

    def call(self, arguments: Sequence[Any]) -> Any:
        return self.function(*arguments)

    def compute_loss(self, x: Any = None, y: Any = None, y_pred: Tensor = None, *_: Any, **__: Any) -> Tensor:
        return y_pred


def fit_layers(
    name: str,
    layers: Layers,
    compute_loss: Callable[..., Tensor],
    batches: Iterator[Any],
    *,
    step_count: int,
    learning_rate: float,
    weight_decay: float = 0.05,
) -> None:
    """Train `layers` with AdamW to minimise `compute_loss`, whose arguments are the elements of a batch.

    `learning_rate` is the peak of a cosine schedule.
    """
    warmup_steps = step_count // 20
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, step_count - warmup_steps, alpha=0.01, name="rate", warmup_target=learning_rate, warmup_steps=warmup_steps
    )
    model = _FunctionModel(compute_loss, layers)
    model.compile(keras.optimizers.AdamW(schedule, weight_decay=weight_decay, global_clipnorm=1.0))
    inputs = ((batch,) for batch in batches)
    losses = []
    for steps in track(np.array_split(range(step_count), min(step_count, _REPORT_COUNT)), name, transient=True):
        losses += model.fit(inputs, steps_per_epoch=len(steps), shuffle=False, verbose=0).history["loss"]
    print(f"{name}: loss by fifths", *(f"{loss:.3f}" for loss in losses), flush=True)


def sample_batches(arrays: Sequence[Any], batch_size: int, sample_weights: np.ndarray | None = None) -> Iterator[Any]:
    """Yield endless batches that hold the same rows of each of `arrays`, which may be nested in lists and dicts.

    Rows are drawn with replacement, in proportion to `sample_weights`.
    """
    probabilities = None if sample_weights is None else sample_weights / sample_weights.sum()
    rng = np.random.default_rng(0)
    while True:
        yield _take_rows(arrays, rng.choice(_count_rows(arrays), batch_size, p=probabilities))


def compile_batched(function: Callable[..., Any], layers: Layers) -> Callable[..., Any]:
    """Return a function that applies `function`, which uses `layers`, to batches of rows, and joins the results.

    `function` may return a tensor, or a tuple or dict of tensors. The joined result has the same structure.
    """
    model = _FunctionModel(function, layers)

    def map_in_batches(*arrays: Any) -> Any:
        row_count = _count_rows(arrays)
        # The last batch is padded, so that only one shape is compiled.
        rows = np.arange(row_count + -row_count % _INFERENCE_BATCH_SIZE).clip(max=row_count - 1)
        results = None
        for batch_rows in rows.reshape(-1, _INFERENCE_BATCH_SIZE):
            outputs = model.predict_on_batch(_take_rows(arrays, batch_rows))
            if results is None:  # Filled in place, because they may take half of the memory.
                results = keras.tree.map_structure(lambda x: np.empty((row_count, *x.shape[1:]), x.dtype), outputs)
            for result, output in zip(keras.tree.flatten(results), keras.tree.flatten(outputs), strict=True):
                result[batch_rows] = output
        return results

    return map_in_batches


def save_atomically(path: Path, *arrays: np.ndarray, **named_arrays: Any) -> None:
    """Write the arrays to the .npz file `path`, which never holds a part of them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".partial.npz")
    np.savez(temporary_path, *arrays, **named_arrays)
    temporary_path.replace(path)


def _count_rows(arrays: Sequence[Any]) -> int:
    return len(keras.tree.flatten(arrays)[0])


def _take_rows(arrays: Sequence[Any], rows: np.ndarray) -> Sequence[Any]:
    """Return the `rows` of each array, with float64 as float32. Keras casts float16 faster than NumPy does."""
    batch = keras.tree.map_structure(lambda array: array[rows], tuple(arrays))
    return keras.tree.map_structure(lambda array: array.astype(np.float32) if array.dtype == float else array, batch)
