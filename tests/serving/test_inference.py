"""The RunInference handler in real pipelines."""

import pickle
from dataclasses import dataclass

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to
from grpc import StatusCode

from platelog.schemas.settings import Settings
from platelog.schemas.signatures import MAX_BATCH_SIZE, PLATE, SCENE, SCREEN
from platelog.serving.client import ServingError
from platelog.store.log import Versions
from platelog.transforms.context import PipelineContext
from platelog.transforms.elements import InferenceResult, ParticipantFailure
from platelog.transforms.inference import PredictHandler, run_model
from tests.serving.support import (
    REJECTED_IMAGE_ID,
    VERSIONS,
    get_image_ids,
    make_failing_script,
    make_image,
    start_mock_server,
)

UNREADABLE = 101
UNPARSABLE = 102


@dataclass(frozen=True)
class NumberRequest:
    """Each number stands for an image, and a negative one for a key without pixels."""

    participant_id: str
    numbers: tuple[int, ...]

    @property
    def image_count(self):
        return len(self.numbers)


class NumberHandler(PredictHandler):
    def __init__(self, address, signature, versions=None):
        super().__init__(PipelineContext(None, None, Settings(), address, Versions(versions or {}, "")), signature)

    def load_images(self, request):
        for number in request.numbers:
            if number == UNREADABLE:
                raise OSError("unreadable")
            yield number, None if number < 0 else make_image(number)

    def parse_reply(self, key, pixels, reply):
        if key == UNPARSABLE:
            raise MemoryError
        return (key, *get_image_ids([reply]))


def get_expected_prediction(number):
    if number < 0:
        return number
    return number, None if number == REJECTED_IMAGE_ID else number


def assert_predictions(handler, *number_lists, worker_count=1):
    """Assert that each request gets its own numbers back in order, and None for the one that the model refuses."""
    options = PipelineOptions([], direct_num_workers=worker_count)
    requests = [NumberRequest(str(index), tuple(numbers)) for index, numbers in enumerate(number_lists)]
    expected = [InferenceResult(request, tuple(map(get_expected_prediction, request.numbers))) for request in requests]
    with beam.Pipeline(FnApiRunner(), options) as pipeline:
        results = run_model(pipeline | beam.Create(requests, reshuffle=worker_count > 1), handler)
        assert_that(results, equal_to(expected))


def test_each_key_gets_its_prediction_with_several_workers(address):
    assert_predictions(
        NumberHandler(address, PLATE, VERSIONS), range(40), [41, -1, REJECTED_IMAGE_ID, 42], [], [-2], worker_count=3
    )


def test_small_requests_share_a_model_call():
    number_pairs = [[20 + index, 60 + index] for index in range(MAX_BATCH_SIZE // 2 + 1)]
    with start_mock_server() as mock:
        assert_predictions(NumberHandler(mock.address, SCREEN), *number_pairs)
    assert [len(call) for call in mock.calls] == [MAX_BATCH_SIZE, 2]


def test_error_in_one_request_leaves_rest_of_batch_intact():
    numbers = {"A": (1, UNREADABLE), "B": (2,), "C": (UNPARSABLE, 3), "D": (4, 5)}
    with start_mock_server() as mock:
        handler = NumberHandler(mock.address, SCREEN)
        results = handler.run_inference([NumberRequest(*item) for item in numbers.items()], handler.load_model())
    assert [result.failure or result.predictions for result in results] == [
        ParticipantFailure("A", "unreadable"),
        ((2, 2),),
        ParticipantFailure("C", "MemoryError"),
        ((4, 4), (5, 5)),
    ]


def test_successive_pipelines_call_their_own_server_in_full_batches():
    with start_mock_server() as first, start_mock_server() as second:
        assert_predictions(NumberHandler(first.address, SCREEN), range(2 * MAX_BATCH_SIZE))
        assert_predictions(NumberHandler(second.address, SCENE), [1])
        assert_predictions(NumberHandler(second.address, PLATE), [2])
    assert [len(call) for call in first.calls] == [MAX_BATCH_SIZE] * 2
    assert [request.model_spec.signature_name for request in second.requests] == ["scene", "plate"]


def test_serving_error_fails_pipeline_without_retries():
    with (
        start_mock_server(make_failing_script(StatusCode.NOT_FOUND, "no such model")) as mock,
        pytest.raises(ServingError, match=f"{mock.address}.*no such model"),
    ):
        assert_predictions(NumberHandler(mock.address, SCREEN), [1, 2])
    assert len(mock.calls) == 1


def test_handlers_share_client_if_address_and_versions_are_equal(address):
    handler = NumberHandler(address, PLATE, VERSIONS)
    client = handler.load_model()
    assert pickle.loads(pickle.dumps(handler)).load_model() is client
    assert NumberHandler(address, SCREEN, VERSIONS).load_model() is client
    assert NumberHandler(address, PLATE, {"food": 1}).load_model() is not client


def test_images_are_decoded_at_most_one_call_ahead():
    class CountingHandler(NumberHandler):
        def load_images(self, request):
            for number, pixels in super().load_images(request):
                lead_counts.append(number - MAX_BATCH_SIZE * len(mock.calls))
                yield number, pixels

    lead_counts = []
    with start_mock_server() as mock:
        handler = CountingHandler(mock.address, SCREEN)
        handler.run_inference([NumberRequest("A", tuple(range(3 * MAX_BATCH_SIZE)))], handler.load_model())
    assert (len(lead_counts), max(lead_counts)) == (3 * MAX_BATCH_SIZE, MAX_BATCH_SIZE - 1)
