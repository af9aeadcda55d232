import pytest

from tests.logs import invoke_cli
from tests.watching.support import write_two_participants


@pytest.fixture(scope="session")
def source_directory(tmp_path_factory):
    """A study of 12 frames, by participants A and B. It is shared, so tests must not change it."""
    return write_two_participants(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="session")
def expected_log(source_directory, server, tmp_path_factory):
    """The directory of the log that a run without faults writes for `source_directory`. Tests must not change it."""
    log_directory = tmp_path_factory.mktemp("expected")
    invoke_cli("run", source_directory, log_directory, "--serving", server, "--direct_num_workers=1")
    return log_directory


@pytest.fixture
def study_directory(tmp_path):
    """An empty study."""
    (tmp_path / "study").mkdir()
    return tmp_path / "study"


@pytest.fixture
def log_directory(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def cards(tmp_path, run):
    """A study like `source_directory` that a test may change. `../expected` is its log, and `../study` is empty."""
    run(write_two_participants(tmp_path / "cards"), tmp_path / "expected")
    (tmp_path / "study").mkdir()
    return tmp_path / "cards"
