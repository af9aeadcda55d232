"""The RunInference handler for a TF-Serving signature."""

import functools
import logging
import threading
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import apache_beam as beam
import numpy as np
import tenacity
from apache_beam.ml.inference.base import ModelHandler, RunInference

from platelog.schemas.signatures import FOOD_MODEL_BATCH_SIZE, MAX_BATCH_SIZE, SCREEN, Signature
from platelog.serving.client import IMAGE_BYTES, PredictClient, Refusal, Reply, ServingError
from platelog.transforms import metrics, progress
from platelog.transforms.context import PipelineContext
from platelog.transforms.elements import InferenceRequest, InferenceResult, RequestT
from platelog.transforms.failures import FailureCollector

_MAX_RETRY_DELAY_SECONDS = 30
_CLIENT_LOCK = threading.Lock()


class PredictHandler(ModelHandler[RequestT, InferenceResult, PredictClient]):
    """Maps each request to an InferenceResult. A subclass decodes the images and parses the replies.

    RunInference batches requests by their image counts, so small requests share a model call. Images are decoded one
    call at a time, so a request of any size takes bounded memory and its predictions need no shuffle to be rejoined.
    This is not a RemoteModelHandler, which would retry and throttle whole batches on top of the client's retries.
    """

    def __init__(self, context: PipelineContext, signature: Signature) -> None:
        self._images_per_call = MAX_BATCH_SIZE if signature == SCREEN else FOOD_MODEL_BATCH_SIZE
        super().__init__(
            min_batch_size=self._images_per_call,
            max_batch_size=self._images_per_call,
            element_size_fn=_get_batch_weight,
        )
        self.context = context
        self._signature = signature

    def load_images(self, request: RequestT) -> Iterable[tuple[Any, np.ndarray | None]]:
        """Yield a key and the pixels of each image of `request`. A key without pixels is its own prediction."""
        raise NotImplementedError

    def parse_reply(self, key: Any, pixels: np.ndarray, reply: Reply | Refusal) -> Any:
        """Return the prediction for the image that `load_images` yielded with `key`."""
        raise NotImplementedError

    def load_model(self) -> PredictClient:
        with _CLIENT_LOCK:
            return _get_client(self.context.server, frozenset(self.context.versions.models.items()))

    def run_inference(
        self, batch: Sequence[RequestT], model: PredictClient, inference_args: dict[str, Any] | None = None
    ) -> list[InferenceResult]:
        failures = FailureCollector()
        predictions: list[list[Any]] = [[] for _ in batch]
        remaining_images = self._load_batch(batch, failures)
        while images := list(islice(remaining_images, self._images_per_call)):
            progress.raise_if_stop_requested()
            replies = iter(self._call_model(model, [pixels for _, _, pixels in images if pixels is not None]))
            for index, key, pixels in images:
                with failures.capture_errors(batch[index].participant_id):
                    predictions[index].append(key if pixels is None else self.parse_reply(key, pixels, next(replies)))
        return [
            InferenceResult(request, tuple(request_predictions), failures.get(request.participant_id))
            for request, request_predictions in zip(batch, predictions, strict=True)
        ]

    def get_num_bytes(self, batch: Sequence[RequestT]) -> int:
        return sum(request.image_count for request in batch) * IMAGE_BYTES

    def get_metrics_namespace(self) -> str:
        return f"{metrics.NAMESPACE}.{self._signature.name}"

    def _load_batch(
        self, batch: Sequence[RequestT], failures: FailureCollector
    ) -> Iterator[tuple[int, Any, np.ndarray | None]]:
        """Yield each image's key and pixels, after the index of its request in `batch`."""
        for index, request in enumerate(batch):
            with failures.capture_errors(request.participant_id):
                for key, pixels in self.load_images(request):
                    yield index, key, pixels

    def _call_model(self, client: PredictClient, images: Sequence[np.ndarray]) -> list[Reply | Refusal]:
        """Return a reply for each image. An unbounded job retries indefinitely, since a failed bundle could end it."""
        if not images:
            return []
        metrics.count_model_call(self._signature, len(images))
        if not self.context.is_unbounded:
            return client.predict(self._signature, images)
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(ServingError),
            wait=tenacity.wait_exponential(max=_MAX_RETRY_DELAY_SECONDS),
            before_sleep=tenacity.before_sleep_log(logging.getLogger(__name__), logging.ERROR),
        )(client.predict, self._signature, images)


def run_model(requests: beam.PCollection, handler: PredictHandler) -> beam.PCollection:
    """Return an InferenceResult for each of `requests`, in the same bundle."""
    return requests | RunInference(handler).with_output_types(InferenceResult)


def _get_batch_weight(request: InferenceRequest) -> int:
    """Return at least 1, so that requests without images cannot accumulate in a batch."""
    return max(request.image_count, 1)


@functools.cache
def _get_client(address: str, versions: frozenset[tuple[str, int]]) -> PredictClient:
    """Return this process's client. Beam's own cache would open one for each step of each pipeline."""
    return PredictClient(address, dict(versions))
