"""Reading a labelled set as spreadsheet programs save it."""

import pytest

from platelog.errors import PlatelogError
from platelog.training.evaluation.labelled_set import LabelledSet


def read_rows(directory, text, *conditions):
    (directory / "labels.csv").write_text(text, encoding="utf-8")
    return LabelledSet(directory, "all", conditions).rows


@pytest.mark.parametrize(
    "text",
    [
        "image,grams,kcal\na.jpg,120.5,\nb.jpg,80,95\n",
        "\ufeffImage;Grams;Kcal\r\na.jpg;120,5;NA\r\nb.jpg;80;95\r\n;;\r\n",
        "Pilot weighings\n\nimage\tgrams\tkcal\t\n a.jpg \t120.5\t\t\nb.jpg\t80\t95\t\n",
    ],
)
def test_every_saved_form_gives_the_same_rows(tmp_path, text):
    assert read_rows(tmp_path, text) == [
        {"image": "a.jpg", "grams": 120.5},
        {"image": "b.jpg", "grams": 80, "kcal": 95},
    ]


@pytest.mark.parametrize("condition", ["camera type=chest", "cameraType=chest", "camera_type=chest", "plate_cm=26"])
def test_condition_selects_rows_by_any_column(tmp_path, condition):
    rows = read_rows(tmp_path, "image,Camera Type,plate_cm\na.jpg,head,21\nb.jpg,chest,26.0\n", condition)
    assert [row["image"] for row in rows] == ["b.jpg"]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("image,grams\na.jpg,heavy\n", "line 2, grams: 'heavy' is no plain number"),
        ("image,grams\na.jpg,1\n,2\n", "line 3 has no image"),
        ("photo,grams\na.jpg,1\n", "needs a line of column names with 'image'"),
        ("image,grams\n", "has 0 rows"),
    ],
)
def test_bad_sheet_is_refused_with_its_cause(tmp_path, text, expected_message):
    with pytest.raises(PlatelogError, match=expected_message):
        read_rows(tmp_path, text)
