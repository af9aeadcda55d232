from datetime import UTC, date, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from platelog.study.dates import infer_date_orders, parse_sheet_time

EXPECTED = datetime(2026, 6, 2, 13, 30)


def parse_time(text, other_cells=(), date_order=None):
    return parse_sheet_time(text, infer_date_orders([text, *other_cells], date_order), is_end=False)


@pytest.mark.parametrize("date_order", [None, "dmy", "mdy", "ymd"])
@pytest.mark.parametrize(
    "text",
    [
        "2026. 6. 2. 13:30",
        "2026.06.02 13.30",
        "2026/06/02 13h30",
        "2026 06 02 1330",
        "2026:06:02 13:30:00",
        "2026-06-02T13:30:00.000",
        "20260602_133000",
        "2026-06-02 00:00:00 13:30",
        "2026年6月2日 13:30",
        "\uff12\uff10\uff12\uff16\u201306\u201302 13:30",
        "Tuesday, June 2nd, 2026 at 1:30\u202fp.m.",
        "1:30 PM 2 June 2026",
        "02JUN2026:13:30:00",
        "2-Jun-26 13:30",
    ],
)
def test_unambiguous_date_is_independent_of_other_dates_and_date_order(text, date_order):
    assert parse_time(text, ["13/06/2026", "13.06.2026"], date_order) == EXPECTED


@pytest.mark.parametrize(
    ("text", "date_order", "evidence"),
    [
        ("02 06 2026", "dmy", "13 06 2026"),
        ("02-06-2026", "dmy", "13-06-2026"),
        ("6/2/26", "mdy", "6/13/26"),
        ("26-06-02", "ymd", "26-06-3"),
        ("26.06.02", "ymd", "26.06.2"),
        ("02/06/26", "dmy", None),
        ("02-Jun-26", "mdy", "3-Jun-26"),
    ],
)
def test_ambiguous_date_needs_evidence_or_date_order(text, date_order, evidence):
    text = f"{text} 13:30"
    with pytest.raises(ValueError, match=r"may have the day.* first \(.*2026-06-02"):
        parse_time(text)
    assert parse_time(text, date_order=date_order) == EXPECTED
    if evidence:
        assert parse_time(text, [evidence]) == EXPECTED


@pytest.mark.parametrize(
    ("other_cells", "date_order"),
    [(["13/06/2026", "06/13/2026"], None), (["06/13/2026"], "dmy"), (["13.06.2026"], None), ([], "ymd")],
)
def test_date_stays_ambiguous_with_contradictory_evidence_or_other_layout(other_cells, date_order):
    with pytest.raises(ValueError, match="day or the month first"):
        parse_time("02/06/2026", other_cells, date_order)


def test_dots_mean_day_first_unless_the_file_shows_otherwise():
    assert parse_time("2.6.2026 13:30") == parse_time("6.2.2026 13:30", ["6.13.2026"]) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "2026-13-02",
        "2026-06 12:10:30",
        "2 June 12:10:30",
        "260602",
        "02062026",
        "1780401600",
        "Monday 2026-06-02",
        "2026-06-02 12",
        "2026-06-02 12.5",
        "2026-06-02 0.50",
        "2026-06-02 12:5",
        "2026-06-02 12:60",
        "2026-06-02 24:05",
        "2026-06-02 13:30 am",
        "2026-06-02 09:00-10:00",
        "2026-06-02 12:00 - 13:00",
        "2026-06-02 12:00 EST",
        "2026-06-02 12:00 2026-06-03",
    ],
)
def test_ambiguous_time_is_rejected(text):
    with pytest.raises(ValueError, match="write it like"):
        parse_time(text)


@pytest.mark.parametrize("text", ["2026-06-02T03:30-10:00", "2026-06-02 08:30 -0500", "2026-06-02 13:30 UTC"])
def test_offset_gives_an_instant(text):
    assert parse_time(text) == EXPECTED.replace(tzinfo=UTC)


@settings(max_examples=500, derandomize=True, deadline=None)
@given(
    day=st.dates(date(2005, 1, 1), date(2040, 1, 1)),
    date_order=st.sampled_from(["dmy", "mdy", "ymd"]),
    separator=st.sampled_from(["/", "-", " ", ".", ". "]),
    year_format=st.sampled_from(["%y", "%Y"]),
)
def test_date_is_parsed_correctly_or_rejected(day, date_order, separator, year_format):
    text = day.strftime(separator.join(year_format if field == "y" else f"%{field}" for field in date_order))
    assert parse_time(text, date_order=date_order).date() == day
    if date_order == "mdy" and "." in separator:
        return  # Dots mean day first.
    try:
        assert parse_time(text).date() == day
    except ValueError as error:
        assert str(day) in str(error)
