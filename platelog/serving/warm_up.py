"""The requests that TF-Serving replays before it reports a model as ready."""

import itertools
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from platelog.schemas.signatures import INPUT_NAME, INPUT_SIZE, SIGNATURES
from platelog.serving.configs import BATCH_SIZES

_GRAY_LEVEL = 128


def write_warmup_requests(repository: Path, versions: Mapping[str, int]) -> None:
    """Write into each model's directory a request of gray images for each signature and each of BATCH_SIZES."""
    for model, version in versions.items():
        directory = repository / model / str(version) / "assets.extra"
        directory.mkdir(exist_ok=True)
        signature_names = [signature.name for signature in SIGNATURES if signature.model == model]
        with tf.io.TFRecordWriter(str(directory / "tf_serving_warmup_requests")) as writer:
            for name, batch_size in itertools.product(signature_names, BATCH_SIZES):
                images = tf.make_tensor_proto(_GRAY_LEVEL, tf.uint8, [batch_size, INPUT_SIZE, INPUT_SIZE, 3])
                request = {"model_spec": {"name": model, "signature_name": name}, "inputs": {INPUT_NAME: images}}
                writer.write(PredictionLog(predict_log={"request": request}).SerializeToString())
