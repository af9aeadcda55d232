"""A real TF-Serving, on the output of `platelog export-models`, at the address in PLATELOG_TF_SERVING."""

import os

import numpy as np

from platelog.cameras.decoding import decode_model_input
from platelog.models.repository import compute_model_versions
from platelog.schemas.signatures import MAX_BATCH_SIZE, SIGNATURES
from platelog.serving.client import PredictClient
from platelog.training.simulator import render_random_meal
from tests.support import UNSEEN_SEED, encode_jpeg


def test_tf_serving_outputs_match_embedded_server(server):
    images = [decode_model_input(encode_jpeg(render_random_meal(UNSEEN_SEED + seed).image)) for seed in range(3)]
    # More than the server's batch limit, so that the client has to parse that limit from the error.
    oversized_batch = (images * MAX_BATCH_SIZE)[: MAX_BATCH_SIZE + 3]
    with (
        PredictClient(
            os.environ["PLATELOG_TF_SERVING"], compute_model_versions(), max_batch=len(oversized_batch)
        ) as tf_serving,
        PredictClient(server) as embedded,
    ):
        assert tf_serving.model_versions() == compute_model_versions()
        for signature in SIGNATURES:
            expected = embedded.predict(signature, images)
            for index, reply in enumerate(tf_serving.predict(signature, oversized_batch)):
                outputs = expected[index % len(images)].outputs
                assert set(reply.outputs) == set(outputs)
                for name, array in outputs.items():
                    tolerance = 1 if array.dtype == np.uint8 else 1e-3
                    np.testing.assert_allclose(reply.outputs[name], array.astype(float), 1e-3, tolerance, err_msg=name)
