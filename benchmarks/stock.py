"""The stock pipeline: what a competent user would write from Beam's examples, on the same SavedModels.

It decodes every frame in full and runs the frame classifier on it, then the scene model on every food frame, and the
plate model on every dish.

    python -m benchmarks.stock STUDY OUT
"""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import apache_beam as beam
import pyarrow as pa
import tensorflow as tf
from apache_beam.ml.inference.base import KeyedModelHandler, PredictionResult, RunInference
from apache_beam.ml.inference.tensorflow_inference import TFModelHandlerTensor
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from PIL import Image

from benchmarks.floor import list_jpeg_files
from platelog.cameras.decoding import to_model_input
from platelog.models.repository import compute_model_versions, ensure_cached_repository
from platelog.schemas.settings import Settings
from platelog.schemas.signatures import PLATE, SCENE, SCREEN, Signature
from platelog.vision.crops import crop_dishes
from platelog.vision.detection import postprocess_scene


class SavedModelHandler(TFModelHandlerTensor):
    """Loads with `tf.saved_model`. Beam's handler loads through Keras, and Keras 3 does not load SavedModels."""

    def load_model(self) -> Any:
        return tf.saved_model.load(self._model_uri)


def build_inference_transform(signature: Signature, batch_size: int) -> beam.PTransform:
    """Return a transform from (path, image) to (path, PredictionResult) that calls `signature`."""

    def predict_batch(model: Any, images: Sequence[tf.Tensor], *_: Any) -> list[PredictionResult]:
        tensors = model.signatures[signature.name](images=tf.stack(images))
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        results = []
        for index in range(len(images)):
            results.append(PredictionResult(None, {name: array[index] for name, array in arrays.items()}))
        return results

    model_directory = ensure_cached_repository() / signature.model / str(compute_model_versions()[signature.model])
    handler = SavedModelHandler(
        str(model_directory), inference_fn=predict_batch, min_batch_size=batch_size, max_batch_size=batch_size
    )
    return signature.name >> RunInference(KeyedModelHandler(handler))


def read_frame(path: str) -> tuple[str, tf.Tensor]:
    return path, tf.constant(to_model_input(Image.open(path).convert("RGB")))


def iter_dish_crops(path: str, scene_result: Any) -> Iterator[tuple[str, tf.Tensor]]:
    detections = postprocess_scene(scene_result.inference).dishes
    for pixels in crop_dishes(Image.open(path).convert("RGB"), detections).values():
        yield path, tf.constant(pixels)


def run_pipeline(study_directory: Path, output_directory: Path) -> None:
    """Write each frame's food score and each dish's kcal to Parquet files in `output_directory`."""
    threshold = Settings().screen_threshold
    with beam.Pipeline(FnApiRunner(), PipelineOptions([f"--direct_num_workers={os.cpu_count()}"])) as pipeline:
        frame_scores = (
            pipeline
            | beam.Create([str(path) for path in list_jpeg_files(study_directory)])
            | beam.Map(read_frame)
            | build_inference_transform(SCREEN, batch_size=32)
            | beam.MapTuple(lambda path, result: {"path": path, "value": float(result.inference["food_score"])})
        )
        dish_energies = (
            frame_scores
            | beam.Filter(lambda row: row["value"] >= threshold)
            | beam.Map(lambda row: read_frame(row["path"]))
            | build_inference_transform(SCENE, batch_size=8)
            | beam.FlatMapTuple(iter_dish_crops)
            | build_inference_transform(PLATE, batch_size=8)
            | beam.MapTuple(lambda path, result: {"path": path, "value": float(result.inference["energy_kcal"])})
        )
        schema = pa.schema([("path", pa.string()), ("value", pa.float64())])
        for table_name, rows in (("frames", frame_scores), ("dishes", dish_energies)):
            path_prefix = str(output_directory / table_name)
            _ = rows | table_name >> beam.io.WriteToParquet(path_prefix, schema, file_name_suffix=".parquet")


if __name__ == "__main__":
    run_pipeline(*map(Path, sys.argv[1:]))
