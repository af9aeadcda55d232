"""Every release must open calibration_format_1.json with the same meaning. Never edit that file."""

from pathlib import Path

import pytest

from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.study.calibration_file import load_calibration
from platelog.study.directory import Study

STORED_TEXT = Path(__file__).with_name("calibration_format_1.json").read_text()


def load_text(study_directory, text):
    (study_directory / "_models").mkdir()
    (study_directory / "_models/calibration.json").write_text(text)
    return load_calibration(Study(Directory(study_directory)))


def test_format_1_keeps_its_meaning_and_id(tmp_path):
    calibration = load_text(tmp_path, STORED_TEXT).resolve_participant("P01", "north")
    correction = calibration.corrections["guessed"]
    assert correction.compute_factor(900) == pytest.approx(1.5 * 0.8 * 1.1 * 2)
    assert correction.compute_half_width(0.4) == pytest.approx(0.3)
    assert calibration.calibration_id == "57b628f47434"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (STORED_TEXT.replace('"format": 1', '"format": 2'), "format 2, which needs a newer Platelog"),
        (STORED_TEXT.replace('"factor": 1.5', '"factor": -1'), r"damaged \(scales.guessed.study.factor: "),
        (STORED_TEXT.replace("site_factors", "sites"), r"damaged \(scales.guessed.sites: "),
        (STORED_TEXT[:100], "damaged"),
        ("[]", "damaged"),
    ],
    ids=["newer", "negative", "unknown_key", "truncated", "list"],
)
def test_unreadable_file_is_refused(tmp_path, text, expected_message):
    with pytest.raises(PlatelogError, match=expected_message):
        load_text(tmp_path, text)
