"""The subset of TF-Serving's gRPC protocol that Platelog uses.

The official stubs import all of TensorFlow, which takes 6 s and 600 MB. These messages have the same names and field
numbers, in a separate descriptor pool so that both can be loaded in one process. Undeclared fields are preserved.
"""

import re
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto

# Each message's fields, in protobuf syntax. `map T` is a map from strings to T. An enum is an int32 on the wire.
MESSAGE_FIELDS = {
    "Any": ["string type_url = 1", "bytes value = 2"],
    "Int64Value": ["int64 value = 1"],
    "Dim": ["int64 size = 1"],
    "TensorShapeProto": ["repeated Dim dim = 2", "bool unknown_rank = 3"],
    "TensorProto": [
        "int32 dtype = 1",
        "TensorShapeProto tensor_shape = 2",
        "bytes tensor_content = 4",
        "repeated float float_val = 5",
        "repeated double double_val = 6",
        "repeated int32 int_val = 7",
        "repeated int64 int64_val = 10",
        "repeated bool bool_val = 11",
    ],
    "TensorInfo": ["int32 dtype = 2", "TensorShapeProto tensor_shape = 3"],
    "SignatureDef": ["map TensorInfo inputs = 1", "map TensorInfo outputs = 2"],
    "SignatureDefMap": ["map SignatureDef signature_def = 1"],
    "MetaInfoDef": ["repeated string tags = 4"],
    "MetaGraphDef": ["MetaInfoDef meta_info_def = 1", "map SignatureDef signature_def = 5"],
    "SavedModel": ["repeated MetaGraphDef meta_graphs = 2"],
    "ModelSpec": ["string name = 1", "Int64Value version = 2", "string signature_name = 3", "string version_label = 4"],
    "PredictRequest": ["ModelSpec model_spec = 1", "map TensorProto inputs = 2", "repeated string output_filter = 3"],
    "PredictResponse": ["map TensorProto outputs = 1", "ModelSpec model_spec = 2"],
    "GetModelMetadataRequest": ["ModelSpec model_spec = 1", "repeated string metadata_field = 2"],
    "GetModelMetadataResponse": ["ModelSpec model_spec = 1", "map Any metadata = 2"],
    "StatusProto": ["int32 error_code = 1", "string error_message = 2"],
    "ModelVersionStatus": ["int64 version = 1", "int32 state = 2", "StatusProto status = 3"],
    "GetModelStatusRequest": ["ModelSpec model_spec = 1"],
    "GetModelStatusResponse": ["repeated ModelVersionStatus model_version_status = 1"],
}
SIGNATURES_TYPE_URL = "type.googleapis.com/tensorflow.serving.SignatureDefMap"

Message = Any
"""An instance of one of the classes below, which exist only at run time."""


class ModelVersionState(IntEnum):
    UNKNOWN = 0
    START = 10
    LOADING = 20
    AVAILABLE = 30
    UNLOADING = 40
    END = 50


def _declare_fields(message: DescriptorProto, declarations: list[str]) -> None:
    """Add to `message` a field for each of `declarations`, which have the syntax of MESSAGE_FIELDS."""
    for declaration in declarations:
        [(label, type_name, name, number)] = re.findall(r"(repeated |map |)(\w+) (\w+) = (\d+)", declaration)
        if label == "map ":
            entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry", options={"map_entry": True})
            _declare_fields(entry, ["string key = 1", f"{type_name} value = 2"])
            type_name = entry.name
        field = message.field.add(name=name, number=int(number), label="LABEL_REPEATED" if label else "LABEL_OPTIONAL")
        if type_name.islower():  # A scalar type.
            field.type = FieldDescriptorProto.Type.Value(f"TYPE_{type_name.upper()}")
        else:
            field.type = FieldDescriptorProto.TYPE_MESSAGE
            field.type_name = type_name


def _build_message_classes() -> dict[str, Any]:
    file = FileDescriptorProto(name="protocol.proto", syntax="proto3")
    for name, fields in MESSAGE_FIELDS.items():
        _declare_fields(file.message_type.add(name=name), fields)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


MESSAGE_CLASSES = _build_message_classes()
ModelSpec = MESSAGE_CLASSES["ModelSpec"]
ModelVersionStatus = MESSAGE_CLASSES["ModelVersionStatus"]
SavedModel = MESSAGE_CLASSES["SavedModel"]
SignatureDefMap = MESSAGE_CLASSES["SignatureDefMap"]


@dataclass(frozen=True)
class RpcMethod:
    """A gRPC method. `request` and `response` are its message classes."""

    service: str
    name: str

    @property
    def path(self) -> str:
        return f"/{self.service}/{self.name}"

    @property
    def request(self) -> Any:
        return MESSAGE_CLASSES[f"{self.name}Request"]

    @property
    def response(self) -> Any:
        return MESSAGE_CLASSES[f"{self.name}Response"]


PREDICT = RpcMethod("tensorflow.serving.PredictionService", "Predict")
METADATA = RpcMethod("tensorflow.serving.PredictionService", "GetModelMetadata")
STATUS = RpcMethod("tensorflow.serving.ModelService", "GetModelStatus")
METHODS = (PREDICT, METADATA, STATUS)
