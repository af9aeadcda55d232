import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

# Google's clients would otherwise query a metadata server.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"
# TensorFlow's default on most CPUs, so the exported models must be correct with it.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The directory of labelled images and reference tables."""
    if not os.environ.get("PLATELOG_DATA"):
        pytest.skip("set PLATELOG_DATA to the directory of labelled images and reference tables")
    return Path(os.environ["PLATELOG_DATA"])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("PLATELOG_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"PLATELOG_NO_SKIPS forbids this skip: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def server():
    """The address of a server with the real models. It caches its outputs, because tests reuse their images."""
    from platelog.models.repository import ensure_cached_repository
    from platelog.serving import servable
    from platelog.serving.server import serve_repository

    repository = ensure_cached_repository()
    load_runtime = servable.load_runtime

    def load_caching_runtime(model_directory, signature):
        run_model = load_runtime(model_directory, signature)
        return _cache_outputs(run_model) if model_directory.is_relative_to(repository) else run_model

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(servable, "load_runtime", load_caching_runtime)
        with serve_repository(repository, 0) as address:
            yield address


def _cache_outputs(run_model):
    """Return a wrapper of `run_model` that evaluates each distinct image once."""
    outputs_by_hash = {}

    def run_image(image):
        image_hash = hash(image.tobytes())
        if image_hash not in outputs_by_hash:
            outputs_by_hash[image_hash] = run_model({"images": image[None]})
        return outputs_by_hash[image_hash]

    def run_batch(inputs):
        outputs = [run_image(image) for image in inputs["images"]]
        return {name: np.concatenate([output[name] for output in outputs]) for name in outputs[0]}

    return run_batch


@pytest.fixture
def run(server):
    """A function that runs the batch pipeline in this process, with Beam `flags` and overrides of the settings."""
    from platelog.filesystem import Directory
    from platelog.incremental.clock_changes import load_settings
    from platelog.pipelines.run import run_study
    from platelog.store.log import LogStore
    from platelog.study.directory import Study

    def run_pipeline(study_directory, log_directory, *flags, serving=server, reprocess=False, **overrides):
        study = Study(Directory(study_directory))
        settings = load_settings(study, LogStore(Directory(log_directory)), overrides)
        beam_flags = ("--direct_num_workers=1", *flags)  # Each worker adds a third of a second.
        return run_study(study, LogStore(Directory(log_directory)), settings, serving, beam_flags, reprocess=reprocess)

    return run_pipeline


@pytest.fixture
def asked(monkeypatch):
    """A counter of the images sent to the model server, by signature name."""
    from platelog.serving.client import PredictClient

    counts = Counter()
    predict = PredictClient.predict

    def count_and_predict(client, signature, images):
        counts.update([signature.name] * len(images))
        return predict(client, signature, images)

    monkeypatch.setattr(PredictClient, "predict", count_and_predict)
    return counts
