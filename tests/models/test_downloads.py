"""Downloading byte ranges of a checkpoint, from a mock hub on loopback."""

import hashlib
import struct
import threading
from dataclasses import replace

import numpy as np
import pytest
from flask import Flask, Response, abort, request
from huggingface_hub import constants
from safetensors.numpy import save
from werkzeug.serving import make_server

from platelog.errors import PlatelogError
from platelog.models import downloads
from platelog.models.pretrained import DINO, MOBILENET, SIGLIP_IMAGES, Checkpoint

TOWER_WEIGHTS = np.arange(1000, dtype=np.float32)
FILE_BYTES = save({"text.table": np.ones(50_000, np.float32), "vision.tower": TOWER_WEIGHTS})
BYTE_RANGES = (
    range(8 + struct.unpack("<Q", FILE_BYTES[:8])[0]),
    range(len(FILE_BYTES) - TOWER_WEIGHTS.nbytes, len(FILE_BYTES)),
)
RANGE_BYTES = b"".join(FILE_BYTES[part.start : part.stop] for part in BYTE_RANGES)
PARTIAL_CHECKPOINT = Checkpoint("some/model", "a" * 40, hashlib.sha256(RANGE_BYTES).hexdigest(), BYTE_RANGES)


class MockHub:
    def __init__(self):
        self.bytes_sent = 0
        self.has_range_support = True
        self.fail_after_bytes = len(FILE_BYTES) * 3

    def handle_request(self, path):
        if self.bytes_sent > self.fail_after_bytes:
            abort(403)
        response = Response(FILE_BYTES, headers={"X-Repo-Commit": PARTIAL_CHECKPOINT.revision, "ETag": '"tag"'})
        if self.has_range_support:
            response.make_conditional(request, accept_ranges=True, complete_length=len(FILE_BYTES))
        self.bytes_sent += response.content_length * (request.method == "GET")
        return response


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = MockHub()
    app = Flask(__name__)
    app.add_url_rule("/<path:path>", view_func=hub.handle_request)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    template = f"http://127.0.0.1:{server.port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(downloads, "_BLOCK_BYTES", 1000)
    monkeypatch.setenv("PLATELOG_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("PLATELOG_WEIGHTS", raising=False)
    yield hub
    server.shutdown()


def test_only_byte_ranges_are_downloaded_and_only_once(hub):
    for _ in range(2):
        np.testing.assert_array_equal(PARTIAL_CHECKPOINT.load_weights("vision.")["tower"], TOWER_WEIGHTS)
    assert hub.bytes_sent == len(RANGE_BYTES) + 1


def test_interrupted_download_resumes(hub):
    hub.fail_after_bytes = 2000
    with pytest.raises(PlatelogError, match=r"(?s)Could not download some/model.*403.*PLATELOG_WEIGHTS"):
        PARTIAL_CHECKPOINT.fetch_file()
    hub.fail_after_bytes = len(FILE_BYTES)
    np.testing.assert_array_equal(PARTIAL_CHECKPOINT.load_weights("vision.")["tower"], TOWER_WEIGHTS)
    assert hub.bytes_sent == len(RANGE_BYTES) + 2


def test_whole_file_is_downloaded_without_range_support(hub):
    hub.has_range_support = False
    assert PARTIAL_CHECKPOINT.fetch_file().read_bytes() == FILE_BYTES
    np.testing.assert_array_equal(PARTIAL_CHECKPOINT.load_weights("vision.")["tower"], TOWER_WEIGHTS)


def test_sparse_file_is_not_reused_as_whole_file(hub):
    full_checkpoint = replace(PARTIAL_CHECKPOINT, sha256=hashlib.sha256(FILE_BYTES).hexdigest(), byte_ranges=())
    PARTIAL_CHECKPOINT.fetch_file()
    assert full_checkpoint.load_weights("text.")["table"].all()


def test_initial_download_is_under_900_megabytes():
    whole_files = [checkpoint.fetch_file() for checkpoint in (DINO, MOBILENET)]
    assert sum(map(len, SIGLIP_IMAGES.byte_ranges)) + sum(path.stat().st_size for path in whole_files) < 900e6
