"""The pods' gateway, in the nginx that PLATELOG_NGINX names. `infra/check` sets that."""

import os
import socket
import subprocess
import time
from pathlib import Path

import grpc
import pytest

from platelog.schemas.signatures import MAX_BATCH_SIZE, SCREEN
from platelog.serving import credentials
from platelog.serving.client import PredictClient, RetryPolicy, ServingError
from tests.serving.support import (
    TIMEOUT_SECONDS,
    create_certificate,
    get_image_ids,
    make_failing_script,
    make_images,
    predict_images,
    start_mock_server,
)

CONFIG_PATH = Path(__file__).parents[2] / "infra" / "kubernetes" / "gateway.conf"


@pytest.fixture
def upstream():
    with start_mock_server() as mock:
        yield mock


@pytest.fixture
def gateway(upstream, tmp_path, monkeypatch):
    monkeypatch.setenv(credentials.CA_FILE_VARIABLE, str(create_certificate(tmp_path)[0]))
    monkeypatch.setenv(credentials.TOKEN_VARIABLE, "open-sesame")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    substitutions = {
        "${TOKEN}": "open-sesame",
        "/etc/tls": str(tmp_path),
        "127.0.0.1:8500": upstream.address,
        "listen 8443": f"listen {address}",
        "keepalive_time 1m": "keepalive_time 1ms",
    }
    server_config = CONFIG_PATH.read_text()
    for old, new in substitutions.items():
        assert old in server_config
        server_config = server_config.replace(old, new)
    temp_paths = "".join(
        f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    pid_path = tmp_path / "pid"
    config_path = tmp_path / "nginx.conf"
    process_config = f"daemon off; master_process off; user {tmp_path.owner()} {tmp_path.group()}; pid {pid_path};"
    config_path.write_text(f"{process_config} events {{}} http {{ {temp_paths}\n{server_config} }}")
    with subprocess.Popen([os.environ["PLATELOG_NGINX"], "-e", "stderr", "-c", config_path]) as nginx:
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not pid_path.exists():
                assert nginx.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
            yield address
        finally:
            nginx.terminate()


def test_full_batches_succeed_while_connections_are_recycled(gateway, upstream):
    upstream.statuses = [{"version": 3, "state": "AVAILABLE"}]
    image_ids = list(range(6 * MAX_BATCH_SIZE))
    with PredictClient(f"grpcs://{gateway}") as client:
        assert client.model_versions() == {"screen": 3, "food": 3}
        assert get_image_ids(client.predict(SCREEN, make_images(image_ids))) == image_ids


def test_gateway_forwards_upstream_status(gateway, upstream):
    upstream.script = make_failing_script(grpc.StatusCode.NOT_FOUND, "no such model")
    with pytest.raises(ServingError, match="NOT_FOUND: no such model"):
        predict_images(f"grpcs://{gateway}", [1], RetryPolicy())


@pytest.mark.parametrize("token", ["", "OPEN-SESAME"])
def test_gateway_rejects_call_without_valid_token(gateway, upstream, monkeypatch, token):
    monkeypatch.setenv(credentials.TOKEN_VARIABLE, token)
    with pytest.raises(ServingError, match="UNAUTHENTICATED"):
        predict_images(f"grpcs://{gateway}", [1], RetryPolicy())
    assert upstream.calls == []


def test_gateway_denies_config_reload_even_with_token(gateway):
    with grpc.secure_channel(
        gateway, credentials.load_client_credentials(), [("grpc.enable_http_proxy", 0)]
    ) as channel:
        reload_config = channel.unary_unary("/tensorflow.serving.ModelService/HandleReloadConfigRequest")
        call = reload_config.future(b"", TIMEOUT_SECONDS, [credentials.make_auth_header("open-sesame")])
        assert call.code() is grpc.StatusCode.PERMISSION_DENIED
