"""Bad input ends a command with one message that names the cause, a non-zero exit status and no traceback.

`main` reports every PlatelogError in that way, so most cases expect that error in this process.
"""

import re
import socket

import numpy as np
import pandas as pd
import pytest

from platelog.errors import PlatelogError
from tests.logs import invoke_cli
from tests.support import MORNING, run_cli_expecting_error, write_frames


@pytest.fixture
def study_directory(tmp_path):
    write_frames(tmp_path / "study/P1", np.zeros((48, 64, 3), np.uint8), MORNING, 2)
    return tmp_path / "study"


@pytest.fixture
def unreachable_address():
    """A loopback port that is reserved for the test, and on which nothing listens."""
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved_socket.getsockname()[1]}"


def assert_cli_raises(expected_message, *arguments):
    with pytest.raises(PlatelogError, match=re.escape(expected_message)):
        invoke_cli(*arguments)


def test_run_rejects_missing_or_empty_study(tmp_path):
    assert "does not exist" in run_cli_expecting_error("run", tmp_path / "study", tmp_path / "log")
    (tmp_path / "study/P1").mkdir(parents=True)
    assert_cli_raises("holds no pictures", "run", tmp_path / "study", tmp_path / "log")
    assert not (tmp_path / "log").exists()


@pytest.mark.parametrize(
    ("flag", "expected_message"),
    [
        ("--direct_num_wokers=2", "Did you mean --direct_num_workers?"),
        ("--timzone=UTC", "Did you mean --timezone?"),
        ("--direct_num_workers=two", "invalid int value"),
        ("--timezone=Berlin", "'Berlin' is no time zone"),
        ("--runner=DaskRunner", "loses elements"),
        ("--runner=FlinkRunner", "--serving"),
    ],
)
def test_run_rejects_invalid_option(study_directory, tmp_path, flag, expected_message):
    assert_cli_raises(expected_message, "run", study_directory, tmp_path / "log", flag)


@pytest.mark.parametrize("command", ["run", "watch"])
def test_beam_option_before_the_arguments_is_rejected(study_directory, tmp_path, command):
    flag = "--direct_num_workers=2"
    assert_cli_raises(f"{flag} is not a Platelog option", command, flag, study_directory, tmp_path / "log")


@pytest.mark.parametrize(
    ("file_name", "expected_message"),
    [
        ("study.toml", "Unknown setting 'colour'"),
        ("Exclusions.csv", "needs a line of column names"),
        ("exclusions.xlsx", "Save it as exclusions.csv"),
    ],
)
def test_run_rejects_study_file_that_would_be_ignored(study_directory, tmp_path, file_name, expected_message):
    (study_directory / file_name).write_text("colour = 1")
    assert_cli_raises(expected_message, "run", study_directory, tmp_path / "log")


def test_run_rejects_log_inside_study(study_directory):
    assert_cli_raises("outside the study", "run", study_directory, study_directory / "log")


@pytest.mark.slow
def test_run_names_unreachable_server(study_directory, tmp_path, unreachable_address):
    message = run_cli_expecting_error("run", study_directory, tmp_path / "log", "--serving", unreachable_address)
    assert unreachable_address in message


@pytest.mark.soak
def test_run_names_model_whose_download_failed(study_directory, tmp_path, unreachable_address):
    environment = {
        "PLATELOG_CACHE": tmp_path / "cache",
        "PLATELOG_WEIGHTS": "",
        "HF_HUB_CACHE": tmp_path / "hub",
        "HF_ENDPOINT": f"http://{unreachable_address}",
    }
    message = run_cli_expecting_error("run", study_directory, tmp_path / "log", **environment)
    assert "Could not download timm/mobilenetv3" in message


@pytest.mark.slow
def test_run_fails_every_time_if_most_images_are_rejected(study_directory, tmp_path, server):
    for index in range(3):
        (study_directory / f"P1/{index}.jpg").write_text("not an image")
    for _ in range(2):
        assert_cli_raises("were rejected", "run", study_directory, tmp_path / "log", "--serving", server)
    assert len(pd.read_parquet(tmp_path / "log/rejects")) == 3


def test_check_rejects_directory_without_log(tmp_path):
    assert_cli_raises("holds no log", "check", tmp_path)


def test_demo_refuses_to_overwrite_real_study(study_directory):
    assert_cli_raises("did not make", "demo", study_directory.parent)


@pytest.mark.parametrize(
    "options",
    [
        ("--weighed", "set", "--orderings", "log"),
        ("--weighed", "set", "--only", "masks"),
        ("--orderings", "log", "--without", "food101"),
    ],
)
def test_train_rejects_options_of_two_modes(tmp_path, options):
    assert_cli_raises("one at a time", "train", "--out", tmp_path, *options)
