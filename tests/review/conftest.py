import shutil

import pytest

from tests.browser import browser, page  # noqa: F401


@pytest.fixture
def log_directory(source_log_directory, tmp_path):
    """A copy of the test module's log, which the test may modify."""
    return shutil.copytree(source_log_directory, tmp_path / "log")
