"""Compiled signatures are cached, and verified on every load."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from platelog.errors import PlatelogError
from platelog.schemas.signatures import GOLDEN_OUTPUTS_PATH, INPUT_NAME
from platelog.serving import compilation
from platelog.serving.servable import load_runtime
from tests.serving.support import VERSIONS, make_image, save_model

GOLDEN_INPUT = make_image(4)[None]


@pytest.fixture
def model_directory(tiny_repository, tmp_path):
    directory = shutil.copytree(tiny_repository / "food" / str(VERSIONS["food"]), tmp_path / "models" / "food" / "1")
    (golden_path := directory / GOLDEN_OUTPUTS_PATH.format("scene")).parent.mkdir()
    np.savez(golden_path, **{INPUT_NAME: GOLDEN_INPUT, "half": np.full((1, 3), 2.0)})
    return directory


@pytest.fixture
def compiled_signatures(monkeypatch):
    """The name of each signature that is compiled during the test, in order."""
    names = []
    compile_signature = compilation.compile_signature

    def record_and_compile(model_directory, signature):
        names.append(signature)
        return compile_signature(model_directory, signature)

    monkeypatch.setattr(compilation, "compile_signature", record_and_compile)
    return names


def predict_scaled_pixel(model_directory, signature="scene"):
    return load_runtime(model_directory, signature)({INPUT_NAME: GOLDEN_INPUT})["half"][0, 0]


def test_concurrent_loads_compile_signature_once(model_directory, compiled_signatures):
    with ThreadPoolExecutor(3) as executor:
        assert list(executor.map(predict_scaled_pixel, [model_directory] * 5)) == [2] * 5
    assert compiled_signatures == ["scene"]


def test_changed_weights_under_same_version_are_recompiled(model_directory):
    assert predict_scaled_pixel(model_directory, "plate") == 2
    save_model(other_directory := model_directory.with_name("2"), ["scene", "plate"], scale=2.0)
    shutil.copytree(other_directory / "variables", model_directory / "variables", dirs_exist_ok=True)
    assert predict_scaled_pixel(model_directory, "plate") == 8


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda blob: b"",
        lambda blob: blob[: len(blob) // 2],
        lambda blob: bytes(len(blob)),
        lambda blob: blob.replace(np.float32(0.5).tobytes(), np.float32(0.7).tobytes()),
    ],
    ids=["empty", "truncated", "zeroed", "modified weight"],
)
def test_corrupt_cache_file_is_replaced(model_directory, compiled_signatures, corrupt):
    predict_scaled_pixel(model_directory)
    compiled_path = compilation.get_compiled_path(model_directory, "scene")
    compiled_path.write_bytes(corrupt(compiled_path.read_bytes()))
    assert [predict_scaled_pixel(model_directory), predict_scaled_pixel(model_directory)] == [2, 2]
    assert compiled_signatures == ["scene"] * 2


def test_model_loads_when_cache_is_not_writable(model_directory):
    compilation.get_compiled_path(model_directory, "scene").parents[1].touch()
    assert predict_scaled_pixel(model_directory) == 2


def test_cached_signature_is_verified_against_golden_outputs(model_directory):
    predict_scaled_pixel(model_directory)
    np.savez(
        model_directory / GOLDEN_OUTPUTS_PATH.format("scene"),
        **{INPUT_NAME: GOLDEN_INPUT, "half": np.full((1, 3), 2.1)},
    )
    with pytest.raises(PlatelogError, match="scene/half differs"):
        predict_scaled_pixel(model_directory)


def test_load_after_main_thread_exits_does_not_recompile(model_directory):
    predict_scaled_pixel(model_directory)
    before = compilation.get_compiled_path(model_directory, "scene").stat()
    load = "threading.Timer(0.5, servable.load_runtime, (pathlib.Path(sys.argv[1]), 'scene')).start()"
    program = f"import pathlib, sys, threading; from platelog.serving import servable; {load}"
    assert subprocess.run([sys.executable, "-c", program, model_directory], capture_output=True).stderr == b""
    assert compilation.get_compiled_path(model_directory, "scene").stat().st_mtime_ns == before.st_mtime_ns
