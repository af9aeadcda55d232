"""The project's declaration of the messages, against TensorFlow's and TF-Serving's."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf.descriptor import FieldDescriptor
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis import model_service_pb2, prediction_service_pb2
from tensorflow_serving.apis.get_model_metadata_pb2 import SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import ModelVersionStatus

from platelog.serving import protocol, tensors

DeclaredTensorProto = protocol.MESSAGE_CLASSES["TensorProto"]
ARRAYS = arrays(st.sampled_from([name for name, _ in tensors.DTYPES.values()]), array_shapes(min_dims=0, min_side=0))


def assert_descriptors_match(declared, official):
    """Compare each field's wire format, and return the names of `declared` and of the messages nested in it."""
    assert declared.GetOptions().map_entry == official.GetOptions().map_entry
    names = set() if declared.GetOptions().map_entry else {declared.name}
    for field in declared.fields:
        official_field = official.fields_by_name[field.name]
        expected_type = FieldDescriptor.TYPE_INT32 if official_field.enum_type else official_field.type
        assert (field.number, field.type, field.is_repeated) == (
            official_field.number,
            expected_type,
            official_field.is_repeated,
        ), field.full_name
        if field.message_type:
            names |= assert_descriptors_match(field.message_type, official_field.message_type)
    return names


def test_declared_methods_and_fields_match_official_protos():
    services = {
        service.full_name: service
        for module in (model_service_pb2, prediction_service_pb2)
        for service in module.DESCRIPTOR.services_by_name.values()
    }
    pairs = [(protocol.SavedModel, SavedModel.DESCRIPTOR), (protocol.SignatureDefMap, SignatureDefMap.DESCRIPTOR)]
    for method in protocol.METHODS:
        official_method = services[method.service].methods_by_name[method.name]
        pairs += [(method.request, official_method.input_type), (method.response, official_method.output_type)]
    assert {
        name for declared, official in pairs for name in assert_descriptors_match(declared.DESCRIPTOR, official)
    } == set(protocol.MESSAGE_FIELDS)
    assert {state.name: state.value for state in protocol.ModelVersionState} == dict(ModelVersionStatus.State.items())


@given(ARRAYS)
def test_tensorflow_decodes_encoded_tensors(array):
    tensors.encode_tensor(array, declared := DeclaredTensorProto())
    np.testing.assert_array_equal(
        tf.make_ndarray(TensorProto.FromString(declared.SerializeToString())), array, strict=True
    )


@given(ARRAYS, st.data())
def test_decode_tensor_matches_tensorflow(array, data):
    raw = tf.make_tensor_proto(array)
    # TensorFlow writes a list into the repeated fields, and repeats the last value if there are too few.
    values = array.ravel().tolist()[: data.draw(st.integers(0, array.size))]
    repeated = TensorProto(dtype=raw.dtype, tensor_shape=raw.tensor_shape, **{tensors.DTYPES[raw.dtype][1]: values})
    for tensor in (raw, repeated):
        decoded = tensors.decode_tensor(DeclaredTensorProto.FromString(tensor.SerializeToString()))
        np.testing.assert_array_equal(decoded, tf.make_ndarray(tensor), strict=True)


@pytest.mark.parametrize(
    ("size", "fields"),
    [
        (1, {"dtype": 7}),
        (-1, {"dtype": 4, "tensor_content": b"ab"}),
        (3, {"dtype": 4, "tensor_content": b"ab"}),
        (1, {"dtype": 1, "tensor_content": b"abcde"}),
        (1, {"dtype": 4, "int_val": [1, 2]}),
        (1, {"dtype": 4, "int_val": [256]}),
    ],
)
def test_malformed_tensor_raises_value_error(size, fields):
    with pytest.raises(ValueError):
        tensors.decode_tensor(DeclaredTensorProto(tensor_shape={"dim": [{"size": size}]}, **fields))


def test_server_and_client_do_not_import_tensorflow(tiny_repository):
    program = """
import pathlib, sys, numpy
from platelog.schemas.signatures import SCREEN
from platelog.serving.client import PredictClient
from platelog.serving.server import start_private_server
with start_private_server(pathlib.Path(sys.argv[1])) as address, PredictClient(address) as client:
    [reply] = client.predict(SCREEN, [numpy.full((224, 224, 3), 7, "uint8")])
print(reply.outputs["number"], "tensorflow" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program, tiny_repository], text=True) == "7 False\n"
