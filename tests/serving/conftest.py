import pytest
from grpc import StatusCode

from platelog.schemas.signatures import INPUT_NAME
from platelog.serving import servable
from platelog.serving.errors import StatusError
from platelog.serving.server import serve_repository
from tests.serving.support import REJECTED_IMAGE_ID, VERSIONS, save_model


@pytest.fixture(scope="session")
def tiny_repository(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    save_model(directory / "screen" / str(VERSIONS["screen"]), ["screen"])
    save_model(directory / "food" / str(VERSIONS["food"]), ["scene", "plate"])
    return directory


@pytest.fixture(scope="module", autouse=True)
def rejecting_runtime():
    """Fail a batch with REJECTED_IMAGE_ID, as a graph with an assertion would. The real runtime accepts any image."""
    load = servable.load_runtime

    def load_rejecting_runtime(directory, signature):
        run = load(directory, signature)

        def run_or_reject(inputs):
            if REJECTED_IMAGE_ID in inputs[INPUT_NAME][:, 0, 0, 0]:
                raise StatusError(StatusCode.INVALID_ARGUMENT, "a bad image")
            return run(inputs)

        return run_or_reject

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(servable, "load_runtime", load_rejecting_runtime)
        yield


@pytest.fixture(scope="module")
def address(tiny_repository, rejecting_runtime):
    with serve_repository(tiny_repository, 0) as address:
        yield address
