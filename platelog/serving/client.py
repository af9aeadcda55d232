"""From images to model outputs, through batched TF-Serving Predict calls."""

import re
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from grpc import StatusCode

from platelog.schemas.signatures import INPUT_NAME, INPUT_SIZE, MAX_BATCH_SIZE, MODELS, SIGNATURES, Signature
from platelog.serving import tensors
from platelog.serving.connection import Connection, RetryPolicy, is_too_large
from platelog.serving.errors import ServingError, StatusError
from platelog.serving.protocol import METADATA, PREDICT, STATUS, Message, ModelSpec, ModelVersionState, SignatureDefMap

__all__ = ["IMAGE_BYTES", "IN_FLIGHT", "PredictClient", "Refusal", "Reply", "RetryPolicy", "ServingError"]

IN_FLIGHT = 4
"""The default number of concurrent calls."""
IMAGE_BYTES = INPUT_SIZE * INPUT_SIZE * 3

_IMAGE_SHAPE = (INPUT_SIZE, INPUT_SIZE, 3)
_PROBE_IMAGE = np.arange(IMAGE_BYTES).astype(np.uint8).reshape(_IMAGE_SHAPE)  # Every working model accepts it.
# Both patterns match TF-Serving's error messages.
_BATCH_LIMIT_PATTERN = re.compile(r"maximum (?:input )?batch size ([1-9]\d*)")
_MALFORMED_REQUEST_PATTERN = re.compile(
    r"does not match signature|input alias|alias not found|invalid name|tensor parsing error"
)


@dataclass(frozen=True)
class Reply:
    """One image's outputs, without a batch dimension, and the version of the model that computed them."""

    outputs: dict[str, np.ndarray]
    version: int


@dataclass(frozen=True)
class Refusal:
    """The result for an image that a working model rejects."""

    reason: str


class PredictClient:
    """A thread-safe client of the server at `address`.

    `versions` pins models, by name, to those versions. A request has at most `max_batch` images and `max_bytes` of
    pixels. All callers together make at most `in_flight` concurrent calls.
    """

    def __init__(
        self,
        address: str,
        versions: Mapping[str, int] | None = None,
        *,
        max_batch: int = MAX_BATCH_SIZE,
        max_bytes: int = 8 << 20,
        in_flight: int = IN_FLIGHT,
        retry_policy: RetryPolicy | None = None,
    ) -> None:
        self._connection = Connection(address, retry_policy or RetryPolicy())
        self._pinned_versions = dict(versions or {})
        self._max_batch = max(1, min(max_batch, max_bytes // IMAGE_BYTES))
        self._learned_batch_limits: dict[str, int] = {}
        self._lock = threading.Lock()
        self._executor = ThreadPoolExecutor(in_flight, thread_name_prefix="predict")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()
        self._executor.shutdown(cancel_futures=True)

    def predict(self, signature: Signature, images: Sequence[np.ndarray]) -> list[Reply | Refusal]:
        """Return a result for each of `images`, in order. Raises ServingError for a failure that no image caused."""
        requested_at = time.monotonic()
        refusals = [_validate_image(image) for image in images]
        valid_images = [image for image, refusal in zip(images, refusals, strict=True) if not refusal]
        batches = _split_into_batches(valid_images, self._get_batch_limit(signature))
        results_by_batch = self._executor.map(
            lambda batch: self._predict_batch(signature, batch, requested_at), batches
        )
        results = chain.from_iterable(results_by_batch)
        try:
            return [refusal or next(results) for refusal in refusals]
        except StatusError as error:
            raise self._connection.make_error(f"cannot run {self._describe_signature(signature)}: {error}") from None

    def model_versions(self) -> dict[str, int]:
        """Return the version of each model that `predict` will use, after checking its signatures."""
        versions = {}
        for model in MODELS:
            try:
                versions[model] = self._fetch_available_version(model)
                self._check_signatures(model, versions[model])
            except StatusError as error:
                raise self._connection.make_error(f"does not serve the model {model!r}: {error}") from None
        return versions

    def _predict_batch(
        self, signature: Signature, images: Sequence[np.ndarray], requested_at: float
    ) -> list[Reply | Refusal]:
        """Return a result for each of `images`, splitting the batch while its size or one image makes it fail."""
        batch_size = self._get_batch_limit(signature)
        if len(images) <= batch_size:
            try:
                return [*self._send_request(signature, images, requested_at)]
            except StatusError as error:
                batch_size = (len(images) + 1) // 2
                if is_too_large(error) and len(images) > 1:
                    if stated_limit := _BATCH_LIMIT_PATTERN.search(error.details):
                        batch_size = min(int(stated_limit[1]), len(images) - 1)
                    with self._lock:
                        self._learned_batch_limits[signature.model] = min(batch_size, self._get_batch_limit(signature))
                elif error.code is not StatusCode.INVALID_ARGUMENT or _MALFORMED_REQUEST_PATTERN.search(error.details):
                    raise
                elif len(images) == 1:
                    # A bad request has the same code as a bad image, so the image is refused only if another passes.
                    self._send_request(signature, [_PROBE_IMAGE], requested_at)
                    return [Refusal(error.details)]
        batches = _split_into_batches(images, batch_size)
        return [result for batch in batches for result in self._predict_batch(signature, batch, requested_at)]

    def _send_request(self, signature: Signature, images: Sequence[np.ndarray], requested_at: float) -> list[Reply]:
        pinned_version = self._pinned_versions.get(signature.model)
        request = PREDICT.request(model_spec=_make_model_spec(signature.model, pinned_version, signature.name))
        tensors.encode_tensor(np.stack(images), request.inputs[INPUT_NAME])
        response = self._connection.call(PREDICT, request, requested_at)
        version = response.model_spec.version.value
        try:
            if pinned_version not in (None, version):
                raise ValueError(f"it comes from version {version}")
            return [Reply(outputs, version) for outputs in _split_outputs(response.outputs, len(images))]
        except ValueError as error:
            cause = f"returned an invalid response for {self._describe_signature(signature)}: {error}"
            raise self._connection.make_error(cause) from None

    def _fetch_available_version(self, model: str) -> int:
        """Return the pinned version of `model`, or else its highest available one."""
        request = STATUS.request(model_spec=_make_model_spec(model, self._pinned_versions.get(model)))
        statuses = self._connection.call(STATUS, request, time.monotonic()).model_version_status
        if available := [status.version for status in statuses if status.state == ModelVersionState.AVAILABLE]:
            return max(available)
        states = "; ".join(map(_describe_status, statuses))
        raise self._connection.make_error(f"has no available version of the model {model!r}: {states}")

    def _check_signatures(self, model: str, version: int) -> None:
        request = METADATA.request(model_spec=_make_model_spec(model, version), metadata_field=["signature_def"])
        response = self._connection.call(METADATA, request, time.monotonic())
        served = SignatureDefMap.FromString(response.metadata["signature_def"].value).signature_def
        for name in (signature.name for signature in SIGNATURES if signature.model == model):
            if name not in served or list(served[name].inputs) != [INPUT_NAME]:
                cause = f"has no signature {name!r} that takes {INPUT_NAME!r} in the model {model!r}"
                raise self._connection.make_error(cause)

    def _get_batch_limit(self, signature: Signature) -> int:
        return self._learned_batch_limits.get(signature.model, self._max_batch)

    def _describe_signature(self, signature: Signature) -> str:
        name = f"{signature.model}/{signature.name}"
        pinned_version = self._pinned_versions.get(signature.model)
        return name if pinned_version is None else f"{name} at the pinned version {pinned_version}"


def _validate_image(image: np.ndarray) -> Refusal | None:
    """Return a refusal if `image` has the wrong type or shape, and otherwise None."""
    if image.dtype == np.uint8 and image.shape == _IMAGE_SHAPE:
        return None
    return Refusal(f"the image is {image.dtype} {image.shape}, not uint8 {_IMAGE_SHAPE}")


def _split_into_batches(images: Sequence[np.ndarray], batch_size: int) -> list[Sequence[np.ndarray]]:
    return [images[start : start + batch_size] for start in range(0, len(images), batch_size)]


def _make_model_spec(model: str, version: int | None, signature: str = "") -> Message:
    return ModelSpec(name=model, version=None if version is None else {"value": version}, signature_name=signature)


def _describe_status(status: Message) -> str:
    state = ModelVersionState(status.state).name
    return f"version {status.version} is in state {state} {status.status.error_message}".strip()


def _split_outputs(outputs: Mapping[str, Message], image_count: int) -> list[dict[str, np.ndarray]]:
    """Return each image's row of `outputs`. Raises ValueError unless all have `image_count` rows."""
    arrays = {name: tensors.decode_tensor(tensor) for name, tensor in outputs.items()}
    if {array.shape[:1] for array in arrays.values()} != {(image_count,)}:
        shapes = {name: array.shape for name, array in arrays.items()}
        raise ValueError(f"{image_count} images got outputs of shapes {shapes}")
    # The rows are copied, so that a reference to one reply does not keep the whole batch in memory.
    return [{name: array[row, ...].copy() for name, array in arrays.items()} for row in range(image_count)]
