"""Implements TF-Serving's Predict, GetModelMetadata and GetModelStatus, with its status codes."""

import functools
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from pathlib import Path

import grpc
import numpy as np
from grpc import StatusCode

from platelog.schemas.signatures import MAX_BATCH_SIZE
from platelog.serving import servable, tensors
from platelog.serving.batching import Batcher
from platelog.serving.errors import StatusError
from platelog.serving.protocol import (
    METADATA,
    PREDICT,
    SIGNATURES_TYPE_URL,
    STATUS,
    Message,
    ModelSpec,
    ModelVersionState,
    ModelVersionStatus,
    RpcMethod,
    SignatureDefMap,
)

_LOGGER = logging.getLogger(__name__)
_MAX_DETAILS_LENGTH = 1024  # A client drops a status whose message is many kilobytes long.
_ANY_SIZE = -1  # A dimension that a signature leaves open.


class ServedModel:
    """One version of a model. It accepts calls immediately, and they queue while their signature loads."""

    def __init__(self, name: str, version: int, directory: Path) -> None:
        self.name = name
        self.version = version
        self.signatures = servable.read_signatures(directory)
        self.batchers = {
            signature: Batcher(functools.partial(_load_signature, directory, signature))
            for signature in self.signatures
        }

    def make_spec(self, signature: str = "") -> Message:
        return ModelSpec(name=self.name, version={"value": self.version}, signature_name=signature)

    def get_status(self) -> Message:
        """Return a ModelVersionStatus: END if a signature failed to load, and otherwise AVAILABLE."""
        for batcher in self.batchers.values():
            if batcher.runtime.done() and (error := batcher.runtime.exception()):
                status = {"error_code": StatusCode.UNKNOWN.value[0], "error_message": str(error)}
                return ModelVersionStatus(version=self.version, state=ModelVersionState.END, status=status)
        return ModelVersionStatus(version=self.version, state=ModelVersionState.AVAILABLE, status={})

    def close(self) -> None:
        for batcher in self.batchers.values():
            batcher.close()


def _load_signature(directory: Path, signature: str) -> servable.Runtime:
    try:
        return servable.load_runtime(directory, signature)
    except Exception as error:
        _LOGGER.error("Cannot load the model in %s: %s", directory, error)
        raise StatusError(StatusCode.NOT_FOUND, f"Cannot load the model in {directory}: {error}") from error


def _make_handler(
    method: RpcMethod, respond: Callable[[Message, grpc.ServicerContext], Message]
) -> grpc.GenericRpcHandler:
    """Return a handler of `method` that calls `respond`, and converts its exceptions to status codes."""

    def handle_call(request: Message, context: grpc.ServicerContext) -> Message:
        try:
            return respond(request, context)
        except StatusError as error:
            context.abort(error.code, error.details[:_MAX_DETAILS_LENGTH])
        except CancelledError:
            context.abort(StatusCode.UNAVAILABLE, "The call was dropped from the queue")
        except Exception as error:
            context.abort(StatusCode.INTERNAL, repr(error)[:_MAX_DETAILS_LENGTH])

    handler = grpc.unary_unary_rpc_method_handler(
        handle_call, method.request.FromString, method.response.SerializeToString
    )
    return grpc.method_handlers_generic_handler(method.service, {method.name: handler})


class ModelServicer:
    def __init__(self, models: Sequence[ServedModel]) -> None:
        self._models = sorted(models, key=lambda model: model.version, reverse=True)

    def build_handlers(self) -> list[grpc.GenericRpcHandler]:
        return [
            _make_handler(PREDICT, self._handle_predict),
            _make_handler(METADATA, self._handle_metadata),
            _make_handler(STATUS, self._handle_status),
        ]

    def _handle_predict(self, request: Message, context: grpc.ServicerContext) -> Message:
        model = self._find_models(request.model_spec)[0]
        signature_name = request.model_spec.signature_name or "serving_default"
        if signature_name not in model.signatures:
            raise StatusError(
                StatusCode.FAILED_PRECONDITION,
                f"The model {model.name!r} has no signature {signature_name!r}, only {sorted(model.signatures)}",
            )
        signature = model.signatures[signature_name]
        output_names = _select_output_names(request, signature)
        future = model.batchers[signature_name].submit(_decode_inputs(request, signature))
        if not context.add_callback(future.cancel):  # The caller has already disconnected.
            future.cancel()
        outputs = future.result()
        response = PREDICT.response(model_spec=model.make_spec(signature_name))
        for name in output_names:
            tensors.encode_tensor(outputs[name], response.outputs[name])
        return response

    def _handle_metadata(self, request: Message, _: grpc.ServicerContext) -> Message:
        if set(request.metadata_field) != {"signature_def"}:
            raise _InvalidArgumentError(f"metadata_field must be 'signature_def', not {list(request.metadata_field)}")
        model = self._find_models(request.model_spec)[0]
        signatures = SignatureDefMap(signature_def=model.signatures).SerializeToString()
        packed = {"type_url": SIGNATURES_TYPE_URL, "value": signatures}
        return METADATA.response(model_spec=model.make_spec(), metadata={"signature_def": packed})

    def _handle_status(self, request: Message, _: grpc.ServicerContext) -> Message:
        models = self._find_models(request.model_spec)
        return STATUS.response(model_version_status=[model.get_status() for model in models])

    def _find_models(self, spec: Message) -> list[ServedModel]:
        """Return the versions that match the ModelSpec `spec`, highest first. Raises StatusError if there are none."""
        if not spec.name:
            raise _InvalidArgumentError("model_spec.name is empty")
        if spec.version_label:
            raise _InvalidArgumentError(f"No version has the label {spec.version_label!r}")
        version = spec.version.value if spec.HasField("version") else None
        if models := [model for model in self._models if model.name == spec.name and version in (None, model.version)]:
            return models
        description = "any version" if version is None else f"version {version}"
        raise StatusError(StatusCode.NOT_FOUND, f"Cannot find {description} of the model {spec.name!r}")


class _InvalidArgumentError(StatusError):
    def __init__(self, details: str) -> None:
        super().__init__(StatusCode.INVALID_ARGUMENT, details)


def _select_output_names(request: Message, signature: Message) -> list[str]:
    """Return the request's `output_filter`, or all outputs of `signature` if that is empty."""
    names = list(request.output_filter or signature.outputs)
    if len(set(names) & set(signature.outputs)) < len(names):
        raise _InvalidArgumentError(
            f"output_filter {names} must name outputs among {sorted(signature.outputs)}, each once"
        )
    return names


def _decode_inputs(request: Message, signature: Message) -> tensors.Arrays:
    if set(request.inputs) != set(signature.inputs):
        raise _InvalidArgumentError(
            f"Input {sorted(request.inputs)} does not match signature input {sorted(signature.inputs)}"
        )
    inputs = {name: _decode_input(name, request.inputs[name], info) for name, info in signature.inputs.items()}
    batch_sizes = {len(array) for array in inputs.values()}
    if len(batch_sizes) != 1:
        raise _InvalidArgumentError(f"The inputs must have one batch size, not {sorted(batch_sizes)}")
    return inputs


def _decode_input(name: str, tensor: Message, info: Message) -> np.ndarray:
    """Return `tensor` as an array, after validating it against the signature's TensorInfo `info`."""
    # The shape is validated first, because decoding allocates as much memory as the shape declares.
    shape = tensors.get_shape(tensor)
    expected_shape = tensors.get_shape(info)
    is_compatible = len(shape) == len(expected_shape) and all(
        expected in (_ANY_SIZE, size) for size, expected in zip(shape, expected_shape, strict=True)
    )
    if tensor.dtype != info.dtype or min(shape, default=0) < 1 or not is_compatible:
        dtype, _ = tensors.DTYPES[info.dtype]
        raise _InvalidArgumentError(
            f"Input {name!r} of shape {shape} does not match signature: {dtype} {expected_shape}, not empty"
        )
    if shape[0] > MAX_BATCH_SIZE:
        # This is TF-Serving's wording, from which clients parse the limit.
        raise _InvalidArgumentError(f"Task size {shape[0]} is larger than maximum input batch size {MAX_BATCH_SIZE}")
    try:
        return tensors.decode_tensor(tensor)
    except ValueError as error:
        raise _InvalidArgumentError(f"tensor parsing error in {name!r}: {error}") from error
