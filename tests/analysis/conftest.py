import pytest

from tests.logs import make_cohort, write_log


@pytest.fixture(scope="session")
def log_directory(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("log"), make_cohort())
