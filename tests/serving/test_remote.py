"""TLS, the token and replicas. Every server here is on loopback."""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import ExitStack
from dataclasses import replace

import pytest
from grpc import StatusCode

from platelog.errors import PlatelogError
from platelog.schemas.settings import Settings
from platelog.schemas.signatures import SCREEN
from platelog.serving import connection, credentials
from platelog.serving.client import PredictClient, ServingError
from platelog.serving.credentials import CA_FILE_VARIABLE, TOKEN_FILE_VARIABLE, TOKEN_VARIABLE
from platelog.serving.server import serve_repository, start_private_server
from platelog.store.log import Versions
from platelog.transforms.context import PipelineContext
from platelog.transforms.inference import PredictHandler
from tests.serving.support import (
    SHORT_RETRY_POLICY,
    TIMEOUT_SECONDS,
    VERSIONS,
    create_certificate,
    get_image_ids,
    make_failing_script,
    make_images,
    predict_images,
    start_mock_server,
)

SECRET = "open-sesame"


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A certificate and key that the client trusts."""
    authority, certificate, key = create_certificate(tmp_path)
    monkeypatch.setenv(CA_FILE_VARIABLE, str(authority))
    return certificate, key


@pytest.fixture
def authenticated_address(tiny_repository, tls):
    """The address of a server that requires the token SECRET, which is not yet in the client's environment."""
    with serve_repository(tiny_repository, 0, tls=tls, token=SECRET) as address:
        yield address


@pytest.fixture
def replicas():
    with ExitStack() as stack:
        yield [stack.enter_context(start_mock_server()) for _ in range(3)]


def join_addresses(replicas):
    return ",".join(replica.address for replica in replicas)


def test_server_accepts_only_correct_token(authenticated_address, monkeypatch):
    for token in ("", SECRET[:-1]):
        monkeypatch.setenv(TOKEN_VARIABLE, token)
        with PredictClient(authenticated_address, retry_policy=SHORT_RETRY_POLICY) as client:
            for call in (client.model_versions, lambda: client.predict(SCREEN, make_images([1]))):
                with pytest.raises(ServingError, match="UNAUTHENTICATED: The token is missing or wrong"):
                    call()
    monkeypatch.setenv(TOKEN_VARIABLE, SECRET)
    with PredictClient(authenticated_address) as client:
        assert client.model_versions() == VERSIONS
        assert get_image_ids(client.predict(SCREEN, make_images([1, 2]))) == [1, 2]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_token_file_is_decoded_and_reread_after_rejection(authenticated_address, tmp_path, monkeypatch, encoding):
    token_path = tmp_path / "token"
    token_path.write_text("expired")
    monkeypatch.setenv(TOKEN_FILE_VARIABLE, str(token_path))
    with PredictClient(authenticated_address, retry_policy=SHORT_RETRY_POLICY) as client:
        token_path.write_text(f"{SECRET}\r\n", encoding)
        assert client.model_versions() == VERSIONS


def test_client_verifies_host_name_and_certificate_authority(tmp_path, monkeypatch):
    authority, *key_pair = create_certificate(tmp_path, "another.example")
    monkeypatch.setenv(CA_FILE_VARIABLE, str(authority))
    with (
        start_mock_server(certificate=credentials.load_server_credentials(*key_pair)) as misnamed,
        pytest.raises(ServingError, match="Hostname Verification"),
    ):
        predict_images(f"grpcs://{misnamed.address}", [1])
    create_certificate(tmp_path)
    with start_mock_server(certificate=credentials.load_server_credentials(*key_pair)) as untrusted:
        create_certificate(tmp_path)
        for trusted in (str(authority), ""):
            monkeypatch.setenv(CA_FILE_VARIABLE, trusted)
            with pytest.raises(ServingError, match="CERTIFICATE_VERIFY_FAILED"):
                predict_images(f"grpcs://{untrusted.address}", [1])
    assert misnamed.calls == untrusted.calls == []


def test_token_is_never_sent_without_tls(tiny_repository, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, SECRET)
    headers = []
    with start_mock_server(lambda _, context: headers.extend(context.invocation_metadata())) as mock:
        assert get_image_ids(predict_images(mock.address, [1])) == [1]
        assert headers and SECRET not in repr(headers)
        with start_private_server(tiny_repository) as address:
            assert get_image_ids(predict_images(address, [1])) == [1]
        monkeypatch.setattr(connection, "_is_local_host", lambda _: False)
        with pytest.raises(ServingError, match=f"without TLS.*grpcs://{mock.address}"):
            PredictClient(mock.address)


@pytest.mark.parametrize(
    ("address", "is_local"),
    [("localhost:1", True), ("[::1]:1", True), ("127.0.0.1.example:1", False), ("192.0.2.1:1", False)],
)
def test_only_loopback_hosts_are_local(address, is_local):
    assert [endpoint.is_local for endpoint in connection.parse_endpoints(address)] == [is_local]


def test_token_is_absent_from_pickles_and_errors(tls, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, SECRET)

    def abort_with_token(_, context):
        context.abort(StatusCode.PERMISSION_DENIED, dict(context.invocation_metadata())["authorization"])

    with start_mock_server(abort_with_token, certificate=credentials.load_server_credentials(*tls)) as mock:
        context = PipelineContext(None, None, Settings(), f"grpcs://{mock.address}", Versions({}, ""))
        handler = PredictHandler(context, SCREEN)
        with pytest.raises(ServingError, match=r"PERMISSION_DENIED: Bearer <token>$"):
            handler.load_model().predict(SCREEN, make_images([1]))
        assert SECRET.encode() not in pickle.dumps(handler)
        with pytest.raises(ServingError, match=r"not one with a name or password$"):
            PredictClient(f"grpcs://me:{SECRET}@{mock.address}")


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({TOKEN_VARIABLE: f"{SECRET}\nx-other: 1"}, "one word"),
        ({TOKEN_FILE_VARIABLE: "empty"}, "one word"),
        ({TOKEN_FILE_VARIABLE: SECRET}, "Cannot read .* FileNotFoundError"),
        ({TOKEN_VARIABLE: SECRET, TOKEN_FILE_VARIABLE: "empty"}, "not both"),
        ({CA_FILE_VARIABLE: "empty"}, "no PEM certificate"),
    ],
)
def test_invalid_credentials_raise_without_revealing_token(tmp_path, monkeypatch, variables, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").touch()
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with start_mock_server() as mock, pytest.raises(PlatelogError, match=cause) as raised:
        PredictClient(f"grpcs://{mock.address}")
    assert SECRET not in str(raised.value)


def test_server_rejects_token_without_tls_and_invalid_key_pair(tiny_repository, tls):
    with pytest.raises(PlatelogError, match="only over TLS"), serve_repository(tiny_repository, 0, token=SECRET):
        pass
    with pytest.raises(PlatelogError, match="no PEM certificate"), serve_repository(tiny_repository, 0, tls=tls[::-1]):
        pass


@pytest.mark.slow
def test_serve_command_requires_token_from_environment(tiny_repository, tls, monkeypatch):
    program = """
import pathlib, sys
from platelog import cli
from platelog.models import repository
repository.ensure_cached_repository = lambda directory=pathlib.Path(sys.argv.pop()): directory
cli.main()
"""
    options = ["--port", "0", "--tls-cert", tls[0], "--tls-key", tls[1]]
    command = [sys.executable, "-c", program, "serve", *options, tiny_repository]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {TOKEN_VARIABLE: SECRET}
    ) as server:
        try:
            address = server.stdout.readline().split()[-1]
            assert address.startswith("grpcs://127.0.0.1:")
            with pytest.raises(ServingError, match="UNAUTHENTICATED"):
                predict_images(address, [1])
            monkeypatch.setenv(TOKEN_VARIABLE, SECRET)
            assert get_image_ids(predict_images(address, [1])) == [1]
        finally:
            server.terminate()
    assert server.returncode == 0


def test_server_binds_only_127_0_0_1_by_default(tiny_repository, address):
    # The same port is free on another address only if the first server did not bind all addresses.
    port = int(address.removeprefix("127.0.0.1:"))
    with serve_repository(tiny_repository, port, "127.0.0.2") as other:
        assert other == f"127.0.0.2:{port}"
        assert get_image_ids(predict_images(other, [1])) == [1]


def test_calls_are_distributed_round_robin(replicas):
    assert get_image_ids(predict_images(join_addresses(replicas), range(9), max_batch=1, in_flight=1)) == list(range(9))
    assert [replica.calls for replica in replicas] == [[[0], [3], [6]], [[1], [4], [7]], [[2], [5], [8]]]


def test_slow_replica_gets_fewer_calls(replicas):
    slow, fast, _ = replicas
    last_call_received = threading.Event()
    slow.script = lambda *_: last_call_received.wait(TIMEOUT_SECONDS) and None
    fast.script = lambda image_ids, _: last_call_received.set() if image_ids == [9] else None
    replies = predict_images(join_addresses([slow, fast]), range(10), max_batch=1, in_flight=2)
    assert get_image_ids(replies) == list(range(10))
    assert (len(slow.calls), len(fast.calls)) == (1, 9)


def test_stopped_and_unresponsive_replicas_are_skipped(replicas):
    with start_mock_server() as stopped:
        pass
    unresponsive, healthy, _ = replicas
    unresponsive.script = unresponsive.on_status = unresponsive.wait_until_stopped
    retry_policy = replace(SHORT_RETRY_POLICY, health_check_interval_seconds=0.2, health_check_timeout_seconds=0.5)
    for order in ([stopped, unresponsive, healthy], [unresponsive, stopped, healthy]):
        replies = predict_images(join_addresses(order), range(4), retry_policy, max_batch=1, in_flight=1)
        assert get_image_ids(replies) == [0, 1, 2, 3]
    assert unresponsive.calls == [[0], [0]]


def test_replica_is_reused_after_cooldown(replicas):
    replicas[0].script = make_failing_script(StatusCode.UNAVAILABLE, "restarting", failure_count=1)
    predict_images(
        join_addresses(replicas[:2]),
        range(3),
        replace(SHORT_RETRY_POLICY, cooldown_seconds=0),
        max_batch=1,
        in_flight=1,
    )
    assert [replica.calls for replica in replicas[:2]] == [[[0], [1]], [[0], [2]]]


def test_call_fails_when_every_replica_is_unavailable(replicas):
    for replica in replicas:
        replica.script = make_failing_script(StatusCode.UNAVAILABLE, "down")
    with pytest.raises(ServingError, match=f"{join_addresses(replicas)} .*down"):
        predict_images(join_addresses(replicas), [1])
    assert all(replica.calls for replica in replicas)
