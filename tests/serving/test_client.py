"""The client against scripted servers."""

import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from grpc import StatusCode
from hypothesis import given
from hypothesis import strategies as st
from tensorflow_serving.apis.predict_pb2 import PredictResponse

from platelog.schemas.signatures import INPUT_NAME, MAX_BATCH_SIZE, PLATE, SCREEN
from platelog.serving.client import IMAGE_BYTES, PredictClient, Refusal, RetryPolicy, ServingError
from tests.serving.support import (
    REJECTED_IMAGE_ID,
    SHORT_RETRY_POLICY,
    TIMEOUT_SECONDS,
    get_image_ids,
    make_failing_script,
    make_image,
    make_images,
    make_response,
    predict_images,
    start_mock_server,
)

QUEUE_FULL_MESSAGE = "The batch scheduling queue to which this task was submitted is full"


def make_limited_script(limit):
    """Return a script that rejects a batch of more than `limit` images, and one with REJECTED_IMAGE_ID."""

    def handle_predict(image_ids, context):
        if len(image_ids) > limit:
            details = f"Task size {len(image_ids)} is larger than maximum input batch size {limit}"
            context.abort(StatusCode.INVALID_ARGUMENT, details)
        if REJECTED_IMAGE_ID in image_ids:
            context.abort(StatusCode.INVALID_ARGUMENT, "a bad image [Op:__inference_signature_wrapper_1]")

    return handle_predict


@pytest.fixture
def listener():
    """A socket that accepts TCP connections and never responds."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def get_address(listener):
    return f"127.0.0.1:{listener.getsockname()[1]}"


def test_requests_are_batched_raw_bytes_with_deadline():
    deadlines = []
    with start_mock_server(lambda _, context: deadlines.append(context.time_remaining())) as mock:
        assert get_image_ids(predict_images(mock.address, range(MAX_BATCH_SIZE + 3))) == list(range(MAX_BATCH_SIZE + 3))
    assert sorted(len(request.inputs[INPUT_NAME].tensor_content) / IMAGE_BYTES for request in mock.requests) == [
        3,
        MAX_BATCH_SIZE,
    ]
    assert max(deadlines) < 2 * SHORT_RETRY_POLICY.deadline_seconds


def test_calls_run_concurrently_up_to_in_flight():
    barrier = threading.Barrier(3)

    def handle_predict(*_):
        barrier.wait(TIMEOUT_SECONDS)

    with start_mock_server(handle_predict) as mock:
        assert get_image_ids(predict_images(mock.address, range(6), max_batch=1, in_flight=3)) == list(range(6))


@given(
    image_ids=st.lists(st.integers(0, 99) | st.sampled_from([REJECTED_IMAGE_ID, None]), max_size=16),
    server_limit=st.integers(1, 8),
    max_batch=st.integers(1, 10),
    max_bytes=st.integers(1, 10 * IMAGE_BYTES),
    in_flight=st.integers(1, 4),
)
def test_each_image_gets_its_result_under_any_limits(image_ids, server_limit, max_batch, max_bytes, in_flight):
    batch = [np.zeros((2, 2)) if image_id is None else make_image(image_id) for image_id in image_ids]
    with (
        start_mock_server(make_limited_script(server_limit)) as mock,
        PredictClient(mock.address, max_batch=max_batch, max_bytes=max_bytes, in_flight=in_flight) as client,
    ):
        results = client.predict(SCREEN, batch)
    assert get_image_ids(results) == [None if image_id == REJECTED_IMAGE_ID else image_id for image_id in image_ids]
    for call in mock.calls:
        assert len(call) == 1 or (len(call) <= max_batch and len(call) * IMAGE_BYTES <= max_bytes)


def test_threads_sharing_client_get_their_own_replies():
    expected = [list(range(start, start + 10)) for start in range(0, 80, 10)]
    with (
        start_mock_server(make_limited_script(3)) as mock,
        PredictClient(mock.address) as client,
        ThreadPoolExecutor(8) as executor,
    ):
        assert (
            list(
                executor.map(lambda image_ids: get_image_ids(client.predict(SCREEN, make_images(image_ids))), expected)
            )
            == expected
        )


def test_repeated_fields_are_decoded():
    def handle_predict(image_ids, _):
        shape = {"dim": [{"size": 2}, {"size": 2}]}
        outputs = {
            "kcal": {"dtype": "DT_FLOAT", "tensor_shape": shape, "float_val": [0.5, 1.5, 2.5, 3.5]},
            "mask": {"dtype": "DT_UINT8", "tensor_shape": shape, "int_val": [0, 1, 200, 255]},
            "count": {"dtype": "DT_INT32", "tensor_shape": {"dim": [{"size": 2}]}, "int_val": [1, -7]},
        }
        return PredictResponse(model_spec={"version": {"value": 2**52}}, outputs=outputs)

    with start_mock_server(handle_predict) as mock:
        reply = predict_images(mock.address, [1, 2])[1]
    assert reply.version == 2**52
    assert all(isinstance(array, np.ndarray) for array in reply.outputs.values())
    assert {name: (array.dtype.name, array.tolist()) for name, array in reply.outputs.items()} == {
        "kcal": ("float32", [2.5, 3.5]),
        "mask": ("uint8", [200, 255]),
        "count": ("int32", -7),
    }


def test_response_may_exceed_default_grpc_message_limit():
    with start_mock_server(lambda image_ids, _: make_response(image_ids, mask=np.ones((1, 5 << 20), np.uint8))) as mock:
        assert predict_images(mock.address, [1])[0].outputs["mask"].sum() == 5 << 20


def test_reported_batch_limit_is_cached_per_model():
    with start_mock_server(make_limited_script(3)) as mock, PredictClient(mock.address, in_flight=1) as client:
        for signature in (SCREEN, SCREEN, PLATE):
            assert get_image_ids(client.predict(signature, make_images(range(5)))) == list(range(5))
    assert [len(call) for call in mock.calls] == [5, 3, 2, 3, 2, 5, 3, 2]


def test_message_limit_is_found_by_halving():
    with start_mock_server(max_message_bytes=3 * IMAGE_BYTES) as mock:
        assert get_image_ids(predict_images(mock.address, range(8))) == list(range(8))
    assert [len(call) for call in mock.calls] == [2] * 4


def test_refusal_affects_one_image_and_keeps_batch_size():
    with start_mock_server(make_limited_script(MAX_BATCH_SIZE)) as mock, PredictClient(mock.address) as client:
        results = client.predict(SCREEN, make_images([1, 2, REJECTED_IMAGE_ID, 4]))
        client.predict(SCREEN, make_images([5, 6, 7, 8]))
    assert get_image_ids(results) == [1, 2, None, 4]
    assert results[2].reason.startswith("a bad image")
    assert mock.calls[-1] == [5, 6, 7, 8]


def test_malformed_image_is_refused_without_call():
    with start_mock_server() as mock, PredictClient(mock.address) as client:
        results = client.predict(SCREEN, [make_image(1).astype(np.float32)])
    assert results == [Refusal("the image is float32 (224, 224, 3), not uint8 (224, 224, 3)")]
    assert mock.calls == []


@pytest.mark.parametrize(
    ("code", "details"),
    [(StatusCode.INVALID_ARGUMENT, "Expects arg[0] to be float"), (StatusCode.RESOURCE_EXHAUSTED, "OOM")],
)
def test_server_rejecting_every_image_raises_instead_of_refusing(code, details):
    with start_mock_server(make_failing_script(code, details)) as mock, pytest.raises(ServingError, match=code.name):
        predict_images(mock.address, range(8))
    assert len(mock.calls) <= 5


@pytest.mark.parametrize(
    ("code", "details"),
    [
        (StatusCode.NOT_FOUND, "no such model"),
        (StatusCode.FAILED_PRECONDITION, "no such signature"),
        (StatusCode.INVALID_ARGUMENT, "input size does not match signature"),
        (StatusCode.INVALID_ARGUMENT, "Signature input alias: pixels not found"),
        (StatusCode.INTERNAL, "broken"),
        (StatusCode.UNIMPLEMENTED, "another service"),
    ],
)
def test_permanent_errors_are_not_retried(code, details):
    with start_mock_server(make_failing_script(code, details)) as mock, pytest.raises(ServingError) as raised:
        predict_images(mock.address, range(4))
    assert str(raised.value) == f"The model server at {mock.address} cannot run screen/screen: {code.name}: {details}"
    assert len(mock.calls) == 1


@pytest.mark.parametrize(
    ("code", "details", "attempts"),
    [
        (StatusCode.UNAVAILABLE, QUEUE_FULL_MESSAGE, SHORT_RETRY_POLICY.full_queue_attempts),
        (StatusCode.UNAVAILABLE, "restarting", SHORT_RETRY_POLICY.outage_attempts),
        (StatusCode.RESOURCE_EXHAUSTED, "slow down", SHORT_RETRY_POLICY.outage_attempts),
        (StatusCode.DEADLINE_EXCEEDED, "late", SHORT_RETRY_POLICY.deadline_attempts),
    ],
)
def test_transient_errors_are_retried_up_to_attempt_limit(code, details, attempts):
    with start_mock_server(make_failing_script(code, details, failure_count=attempts - 1)) as mock:
        assert get_image_ids(predict_images(mock.address, [1, 2])) == [1, 2]
    assert mock.calls == [[1, 2]] * attempts
    with start_mock_server(make_failing_script(code, details)) as mock, pytest.raises(ServingError, match=details):
        predict_images(mock.address, [1])
    assert len(mock.calls) == attempts


def test_outage_fails_queued_calls_but_not_later_ones():
    handle_predict = make_failing_script(
        StatusCode.UNAVAILABLE, "down", failure_count=SHORT_RETRY_POLICY.outage_attempts
    )
    with (
        start_mock_server(handle_predict) as mock,
        PredictClient(mock.address, max_batch=1, in_flight=1, retry_policy=SHORT_RETRY_POLICY) as client,
    ):
        with pytest.raises(ServingError, match="down"):
            client.predict(SCREEN, make_images([1, 2, 3]))
        assert get_image_ids(client.predict(SCREEN, make_images([4]))) == [4]
    assert mock.calls == [[1]] * SHORT_RETRY_POLICY.outage_attempts + [[4]]


def test_error_names_address_of_stopped_server():
    with start_mock_server() as mock:
        client = PredictClient(mock.address, retry_policy=SHORT_RETRY_POLICY)
        client.predict(SCREEN, make_images([1]))
    with client, pytest.raises(ServingError, match=f"{mock.address}.*UNAVAILABLE"):
        client.predict(SCREEN, make_images([1]))


def test_client_reconnects_to_restarted_server():
    with start_mock_server() as mock:
        client = PredictClient(mock.address)
        client.predict(SCREEN, make_images([1]))
    with start_mock_server(port=mock.port), client:
        assert get_image_ids(client.predict(SCREEN, make_images([2]))) == [2]


def test_stalled_call_fails_at_deadline():
    with start_mock_server() as mock, pytest.raises(ServingError, match="attempt 3 with DEADLINE_EXCEEDED"):
        mock.script = mock.wait_until_stopped
        predict_images(mock.address, [1], replace(SHORT_RETRY_POLICY, deadline_seconds=0.05))


def test_client_waits_for_slow_server_that_passes_health_checks():
    health_checks = threading.Semaphore(0)

    def handle_predict(*_):
        assert all(health_checks.acquire(timeout=TIMEOUT_SECONDS) for _ in range(3))

    with start_mock_server(handle_predict) as mock:
        mock.on_status = health_checks.release
        assert get_image_ids(
            predict_images(mock.address, [1], replace(SHORT_RETRY_POLICY, health_check_interval_seconds=0.01))
        ) == [1]
    assert len(mock.calls) == 1


def test_call_fails_when_health_check_times_out():
    retry_policy = replace(SHORT_RETRY_POLICY, health_check_interval_seconds=0.01, health_check_timeout_seconds=0.2)
    with start_mock_server() as mock, PredictClient(mock.address, retry_policy=retry_policy) as client:
        mock.script = mock.on_status = mock.wait_until_stopped
        with pytest.raises(ServingError, match=f"{mock.address} has not answered"):
            client.predict(SCREEN, make_images([1]))


def test_call_fails_when_port_accepts_but_never_responds(listener):
    with (
        PredictClient(
            get_address(listener),
            retry_policy=replace(
                SHORT_RETRY_POLICY, health_check_interval_seconds=0.01, health_check_timeout_seconds=0.1
            ),
        ) as client,
        pytest.raises(ServingError, match=f"{get_address(listener)} has not answered"),
    ):
        client.model_versions()


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (make_response([1], version=7), r"2 images got outputs of shapes {'number': \(1,\)}"),
        (PredictResponse(model_spec={"version": {"value": 7}}), "outputs of shapes {}"),
        (make_response([1, 2], version=8), "comes from version 8"),
    ],
)
def test_response_with_wrong_shape_or_version_raises(response, cause):
    with start_mock_server(lambda *_: response) as mock, pytest.raises(ServingError, match=cause):
        predict_images(mock.address, [1, 2], versions={"screen": 7})
    assert mock.requests[0].model_spec.version.value == 7


def test_model_versions_returns_highest_available():
    states = {3: "AVAILABLE", 4: "AVAILABLE", 5: "LOADING", 6: "END"}
    with start_mock_server() as mock, PredictClient(mock.address) as client:
        mock.statuses = [{"version": version, "state": state} for version, state in states.items()]
        assert client.model_versions() == {"screen": 4, "food": 4}


def test_loopback_address_bypasses_proxy(listener, monkeypatch):
    for name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("grpc_proxy", f"http://{get_address(listener)}")
    with start_mock_server() as mock:
        for host in ("127.0.0.1", "localhost"):
            assert get_image_ids(predict_images(f"{host}:{mock.port}", [1], RetryPolicy())) == [1]
    assert select.select([listener], [], [], 0)[0] == []


@pytest.mark.parametrize(
    "address",
    [
        "",
        "localhost",
        "8500",
        "http://localhost:8500",
        "localhost:99999",
        "grpcs://localhost",
        "localhost:1,",
        "localhost:1,grpcs://localhost:2",
    ],
)
def test_malformed_address_raises_in_constructor(address):
    with pytest.raises(ServingError, match="HOST:PORT"):
        PredictClient(address)
