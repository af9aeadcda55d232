from datetime import datetime, timedelta, timezone

import pytest

from platelog.errors import PlatelogError
from platelog.schemas.enrolment import Participant, Period, TimeRange
from platelog.study.roster import read_roster

PARTICIPANT_IDS = ("007", "P2")
LUNCH = TimeRange(datetime(2026, 6, 2, 12), datetime(2026, 6, 2, 13, 30))


def load_roster(sheet_name, content):
    """Return the roster from one sheet, or raise its first problem."""
    data = content.encode() if isinstance(content, str) else content
    roster, _ = read_roster({f"{sheet_name}.csv": data}, PARTICIPANT_IDS)
    for participant in roster.values():
        if participant.problems:
            raise PlatelogError(participant.problems[0])
    return roster


@pytest.mark.parametrize(
    "text",
    [
        "participant_id,plate_cm,sex,age,Full name,weight_kg\n007,26.5,f,41,A B,60.5\nP2,,,,,\n",
        "\ufeffID;Sex;Plate diameter (cm);Age;Weight\r\n007;Female;26,5;41;60,5\r\nP2;NA;NA;;\r\n;;;;\r\n",
        'Cohort of 2026\n\nid\tplate_cm\tgender\tage\tweight\n 007 \t"26.5 cm"\tF\t41\t60.5 kg\n007\t26.5\n',
    ],
)
def test_participants_sheet_accepts_spreadsheet_dialects(text):
    assert load_roster("participants", text) == {"007": Participant(26.5, "female", 41, 60.5), "P2": Participant()}


@pytest.mark.parametrize(
    "text",
    [
        "id,start,end\nP2,2026-06-02 12:00,2026-06-02 13:30",
        "Participant;From;To;Reason\nP2;02.06.2026 12:00:00;2.6.26 13:30;doctor",
        "id,start,end\nP2,2 June 2026 12:00,2026/06/02T13:30",
        "id,start,end\nP2,6/2/2026 12:00 PM,6/2/2026 1:30 PM\n007,6/13/2026,6/14/2026",
        "id,start,end\nP2,02/06/2026 12:00,02/06/2026 13:30\n007,13/06/2026,14/06/2026",
        "id,date,start,end\nP2,2026-06-02,12:00,13:30",
    ],
)
def test_exclusions_sheet_accepts_common_date_formats(text):
    assert load_roster("exclusions", text)["P2"].exclusions == (LUNCH,)


@pytest.mark.parametrize("end", ["2026-06-02", "2026-06-02 24:00"])
def test_end_without_time_includes_whole_day(end):
    (exclusion,) = load_roster("exclusions", f"id,start,end\nP2,2026-06-01,{end}")["P2"].exclusions
    times = [datetime(2026, 6, 1) + timedelta(hours=hours) for hours in (-0.1, 0, 47.99, 48.1)]
    assert [exclusion.contains_time(time) for time in times] == [False, True, True, False]


def test_bound_with_utc_offset_is_an_instant():
    (exclusion,) = load_roster("exclusions", "id,start,end\nP2,2026-06-02T10:00Z,2026-06-02T13:00+02:00")[
        "P2"
    ].exclusions
    berlin = timezone(timedelta(hours=2))
    assert not exclusion.contains_time(datetime(2026, 6, 2, 10, 30, tzinfo=berlin))
    assert exclusion.contains_time(datetime(2026, 6, 2, 12, 30, tzinfo=berlin))


@pytest.mark.parametrize(
    ("column", "cell"),
    [("clock_correction", "-90 s"), ("Clock correction", "-0:01:30"), ("clock_correction_min", '"-1,5"')],
)
def test_period_has_wave_zone_and_clock_correction(column, cell):
    text = f"id,wave,start,end,time zone,{column}\nP2,2,2026-06-02 12:00,2026-06-02 13:30,europe/berlin,{cell}"
    assert load_roster("periods", text)["P2"].periods == (
        Period("2", LUNCH, "europe/berlin", None, timedelta(seconds=-90)),
    )


def test_id_without_directory_gives_warning():
    roster, warnings = read_roster({"periods.csv": b"id,wave\nP9,1\n"}, PARTICIPANT_IDS)
    assert (list(roster), warnings) == (list(PARTICIPANT_IDS), ["periods.csv has ids that match no directory: 'P9'"])


@pytest.mark.parametrize(
    ("sheet_name", "text", "message"),
    [
        ("participants", "id,plate_cm\n7,26", "line 2: no directory is named '7'. Write '007'"),
        ("participants", "id,plate_cm\nP2,260", "line 2, plate_cm: it must be 5 to 60 cm, not '260'"),
        ("participants", "id,plate_cm\nP2,10 in", "not '10 in'"),
        ("participants", "id,plate_cm\nP2,26,5", "comma unquoted"),
        ("participants", "id,plate_cm\nP2,26\nP2,21", "line 3 gives P2 a second, different plate_cm"),
        ("participants", "id,plate_cm\n,26", "no participant"),
        ("participants", "id,plate_inches\nP2,10", "has a column 'plate_inches'"),
        ("participants", "id,plate,plate_cm\nP2,26,21", "two columns for plate_cm"),
        ("participants", "id,sex\nP2,1", "write f or m"),
        ("participants", "name,plate_cm\nP2,26", "needs a line of column names"),
        ("participants", "id,plate_cm\nP2,26".encode("utf-16"), "not UTF-8"),
        ("exclusions", "id,start,end\np-2,2026-06-02,2026-06-03", "Write 'P2'"),
        ("exclusions", "id,start,end\nP2,02/06/2026 12:00,02/06/2026 13:00", "day or the month first"),
        ("exclusions", "id,start,end\nP2,12:00,13:00", "no whole date"),
        ("exclusions", "id,start,end\nP2,2026-06-02 12:00,", "needs both"),
        ("exclusions", "id,start,end\nP2,2026-06-02 13:00,2026-06-02 12:00", "not after its start"),
        ("exclusions", "id,start,end\nP2,2026-06-02 12:00 CET,2026-06-03", "cannot be read"),
        ("exclusions", "id,start,end\nP2,2026-06-02 12:00 GMT+1,2026-06-03", "cannot be read"),
        ("exclusions", "id,start,end\nP2,46175.5,46175.6", "line 2, start"),
        ("periods", "id,clock_correction\nP2,90", "with a unit"),
        ("periods", "id,clock_offset\nP2,90 s", "'clock_offset', which would be ignored"),
        ("periods", "id,timezone\nP2,Berlin", "'Berlin' is no time zone"),
        ("periods", "id,start,end\nP2,2026-06-01,2026-06-07\nP2,2026-06-07,", "line 3 overlaps the period in line 2"),
    ],
)
def test_invalid_sheet_is_rejected_with_cause(sheet_name, text, message):
    with pytest.raises(PlatelogError, match=message):
        load_roster(sheet_name, text)
