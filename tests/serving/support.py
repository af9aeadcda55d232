"""Tiny real models and a scripted server. A test image is filled with its ID, which the models return as `number`."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import tensorflow as tf
import trustme
from tensorflow_serving.apis import model_service_pb2_grpc, prediction_service_pb2_grpc
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataResponse, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusResponse
from tensorflow_serving.apis.predict_pb2 import PredictResponse

from platelog.schemas.signatures import INPUT_NAME, INPUT_SIZE, SCREEN, SIGNATURES
from platelog.serving.client import PredictClient, RetryPolicy

REJECTED_IMAGE_ID = 255
"""The ID of the image that the runtime rejects in these tests."""

VERSIONS = {"screen": 2**52 + 1, "food": 5}
SHORT_RETRY_POLICY = RetryPolicy(initial_backoff_seconds=0.001, max_backoff_seconds=0.001)
TIMEOUT_SECONDS = 30
"""Only a failing test waits this long."""


def create_certificate(directory, name="127.0.0.1"):
    """Return the paths of a new certificate authority, and of a certificate and key that it issued for `name`."""
    authority = trustme.CA()
    issued = authority.issue_cert(name)
    files = {"ca.crt": authority.cert_pem, "tls.crt": issued.cert_chain_pems[0], "tls.key": issued.private_key_pem}
    for filename, pem in files.items():
        pem.write_to_path(directory / filename)
    return [directory / filename for filename in files]


def predict_images(address, image_ids, retry_policy=SHORT_RETRY_POLICY, **options):
    with PredictClient(address, retry_policy=retry_policy, **options) as client:
        return client.predict(SCREEN, make_images(image_ids))


def make_image(image_id):
    return np.full((INPUT_SIZE, INPUT_SIZE, 3), image_id, np.uint8)


def make_images(image_ids):
    return [make_image(image_id) for image_id in image_ids]


def get_image_ids(results):
    """Return the image ID in each reply, and None for each refusal."""
    return [int(result.outputs["number"]) if hasattr(result, "outputs") else None for result in results]


def save_model(directory, signatures, scale=0.5):
    module = tf.Module()
    module.scale = tf.Variable(scale)
    spec = [tf.TensorSpec([None, INPUT_SIZE, INPUT_SIZE, 3], tf.uint8, INPUT_NAME)]

    @tf.function(input_signature=spec, autograph=False)
    def read_first_pixel(images):
        image_id = tf.cast(images[:, 0, 0, 0], tf.int32)
        return {"number": image_id, "half": tf.cast(images[:, 0, 0], tf.float32) * module.scale}

    @tf.function(input_signature=spec, autograph=False)
    def count_values(images):
        return {"total": tf.size(images)}

    tf.saved_model.save(
        module, str(directory), dict.fromkeys(signatures, read_first_pixel) | {"unbatched": count_values}
    )


def make_response(image_ids, version=1, **outputs):
    response = PredictResponse(model_spec={"version": {"value": version}})
    for name, array in {"number": np.array(image_ids, np.int32), **outputs}.items():
        response.outputs[name].CopyFrom(tf.make_tensor_proto(array))
    return response


class MockServicer(prediction_service_pb2_grpc.PredictionServiceServicer, model_service_pb2_grpc.ModelServiceServicer):
    """Calls `script(image_ids, context)` for each Predict, and echoes the IDs if that returns None."""

    def __init__(self, script):
        self.script = script
        self.calls = []
        self.requests = []
        self.statuses = []
        self.on_status = lambda: None
        self.stopping = threading.Event()

    def Predict(self, request, context):
        image_ids = tf.make_ndarray(request.inputs[INPUT_NAME])[:, 0, 0, 0].tolist()
        self.calls.append(image_ids)
        self.requests.append(request)
        return self.script(image_ids, context) or make_response(image_ids)

    def GetModelStatus(self, request, context):
        self.on_status()
        return GetModelStatusResponse(model_version_status=self.statuses)

    def GetModelMetadata(self, request, context):
        response = GetModelMetadataResponse()
        signatures = {signature.name: {"inputs": {INPUT_NAME: {}}} for signature in SIGNATURES}
        response.metadata["signature_def"].Pack(SignatureDefMap(signature_def=signatures))
        return response

    def wait_until_stopped(self, *_):
        self.stopping.wait(TIMEOUT_SECONDS)


@contextmanager
def start_mock_server(script=lambda image_ids, context: None, max_message_bytes=-1, port=0, certificate=None):
    mock = MockServicer(script)
    with ThreadPoolExecutor(16) as executor:
        server = grpc.server(executor, options=[("grpc.max_receive_message_length", max_message_bytes)])
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(mock, server)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(mock, server)
        address = f"127.0.0.1:{port}"
        mock.port = server.add_secure_port(address, certificate) if certificate else server.add_insecure_port(address)
        mock.address = f"127.0.0.1:{mock.port}"
        server.start()
        try:
            yield mock
        finally:
            server.stop(None)
            mock.stopping.set()


def make_failing_script(code, details, failure_count=None):
    """Return a script that fails its first `failure_count` calls, or all calls if that is None."""
    calls = []

    def handle_predict(image_ids, context):
        calls.append(image_ids)
        if failure_count is None or len(calls) <= failure_count:
            context.abort(code, details)

    return handle_predict
