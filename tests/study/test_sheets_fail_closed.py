from datetime import datetime, time

import pytest

from platelog.errors import PlatelogError
from platelog.schemas.enrolment import Participant, TimeRange
from platelog.study.misplaced import describe_misplaced_sheet, is_misplaced_sheet
from platelog.study.roster import read_roster

IDS = ("P01", "P02", "P03", "144", "Zoe\u0308")
HEADER = "id,start,end"
RANGE = "2026-06-02 12:00,2026-06-02 13:30"
LUNCH = TimeRange(datetime(2026, 6, 2, 12), datetime(2026, 6, 2, 13, 30))


def load_roster(ids=IDS, former_ids=(), subdirectories=None, date_order=None, **sheets):
    files = {f"{name}.csv": text.encode() for name, text in sheets.items()}
    subdirectories = subdirectories or {}
    roster, _ = read_roster(files, ids, former_ids, lambda parent_id: subdirectories.get(parent_id, ()), date_order)
    return roster


def get_stopped_ids(roster):
    return {participant_id for participant_id, participant in roster.items() if participant.problems}


@pytest.mark.parametrize("sheet", ["exclusions", "periods", "participants"])
@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *((cell, {"P01"}) for cell in ("P1", "p-01", "01", "PO1", "P\uff10\uff11", "P\u200b01", "Participant 1")),
        *((cell, {"144"}) for cell in ("144.00", "144,0", "0144", "P144")),
        *((cell, {"P01", "P03"}) for cell in ("P01, P03", "P01 P03", "P01/03", "P1 and P3")),
        *((cell, {"P01", "P02", "P03"}) for cell in ("P01-P03", "P01-03", "1 to 3")),
        ("P01_baseline", {"P01"}),
        ("zoe", {"Zoe\u0308"}),
        ("All", set(IDS)),
    ],
)
def test_near_miss_stops_the_participants_it_resembles(sheet, cell, expected):
    roster = load_roster(**{sheet: f'{HEADER}\n"{cell}",{RANGE}'})
    assert get_stopped_ids(roster) == expected
    assert f"{sheet}.csv, line 2: no directory is named {cell!r}" in roster[min(expected)].problems[0]


def test_composed_accent_matches_a_decomposed_directory_name():
    assert load_roster(exclusions=f"{HEADER}\nZo\u00eb,{RANGE}")["Zoe\u0308"] == Participant(exclusions=(LUNCH,))


@pytest.mark.parametrize(
    ("directory", "future_id"),
    [
        ("P01", "P02"),
        ("P01", "P10"),
        ("P1", "P11"),
        ("UK05", "US05"),
        ("1-05", "1-07"),
        ("1-05", "2-05"),
        ("10", "100"),
    ],
)
@pytest.mark.parametrize("sheet", ["periods", "participants"])
def test_enrolled_participant_without_a_card_stops_nobody(sheet, directory, future_id):
    roster = load_roster([directory], exclusions=f"{HEADER}\n{future_id},{RANGE}", **{sheet: f"id\n{future_id}"})
    assert roster == {directory: Participant()}


def test_related_ids_that_are_both_listed_are_two_people():
    assert not get_stopped_ids(load_roster(participants="id\nP01\nP01b", periods=f"{HEADER}\nP01b,{RANGE}"))


@pytest.mark.parametrize("cell", ["P10", "Anna", "P01 & Anna", "?"])
def test_exclusion_for_an_id_that_nothing_enrols_stops_the_run(cell):
    with pytest.raises(PlatelogError, match=r"line 2: no directory .* enrol .* participants\.csv"):
        load_roster(exclusions=f"{HEADER}\n{cell},{RANGE}")


def test_renamed_directory_is_stopped_until_its_exclusions_follow():
    text = f"{HEADER}\nP1,{RANGE}\n"
    roster = load_roster(former_ids=["P1"], exclusions=text)
    assert (get_stopped_ids(roster), roster["P1"].exclusions) == ({"P01"}, (LUNCH,))
    assert not get_stopped_ids(load_roster(former_ids=["P1"], exclusions=f"{text}P01,{RANGE}"))


def test_exclusion_for_a_subdirectory_stops_its_site():
    roster = load_roster(["UK", "US"], subdirectories={"UK": ["UK05"]}, exclusions=f"{HEADER}\nUK05,{RANGE}")
    assert get_stopped_ids(roster) == {"UK"}
    assert "participant_depth" in roster["UK"].problems[0]


def test_numbered_day_directory_is_not_matched_to_an_id():
    assert not get_stopped_ids(load_roster(["1"], subdirectories={"1": ["1", "2"]}, participants="id\n1\n2"))


def test_subdirectories_are_not_listed_when_all_ids_match():
    read_roster({"exclusions.csv": f"{HEADER}\nP01,{RANGE}".encode()}, IDS, list_subdirectories=pytest.fail)


@pytest.mark.parametrize("sheet", ["exclusions", "periods"])
@pytest.mark.parametrize(
    "text",
    [
        "id,date_from,date_to\nP01,2026-06-02 12:00,2026-06-02 13:30",
        "id,start date,start time,end date,end time\nP01,2026-06-02,12:00,2026-06-02,13:30",
        "id,start date,start time,end time\nP01,2026-06-02,12:00,13:30",
        f"{HEADER},notes,minutes\nP01,{RANGE},doctor 12:00-13:30; asked on 2026-06-05,90",
        f"{HEADER},note_start_of_request,\nP01,{RANGE},2026-06-05,",
        f"Study 144\nExported,2026-06-10 12:00\n{HEADER}\nP02,{RANGE}\n\n{HEADER}\nP01,{RANGE}",
    ],
)
def test_range_is_applied(sheet, text):
    roster = load_roster(**{sheet: text})
    assert not get_stopped_ids(roster)
    assert LUNCH in (*roster["P01"].exclusions, roster["P01"].periods[0].time)


def test_exclusion_with_only_a_date_is_that_whole_day():
    expected = TimeRange(datetime(2026, 6, 2), datetime.combine(LUNCH.start, time.max))
    assert load_roster(exclusions="id,date\nP01,2026-06-02")["P01"].exclusions == (expected,)


def test_date_order_resolves_ambiguous_dates():
    text = f"{HEADER}\nP01,06/02/2026 12:00,06/02/2026 13:30"
    assert "date_order" in load_roster(exclusions=text)["P01"].problems[0]
    assert load_roster(exclusions=text, date_order="mdy")["P01"] == Participant(exclusions=(LUNCH,))


@pytest.mark.parametrize(
    ("sheet", "text", "message"),
    [
        ("exclusions", f"{HEADER},start2,end2\nP01,{RANGE},{RANGE}\nP02,{RANGE},,", "column 'start2'"),
        ("exclusions", f"{HEADER},also\nP01,{RANGE},18:00", "column 'also'"),
        ("exclusions", f"{HEADER},,\nP01,{RANGE},2026-06-03T18:00Z,", "column 'column_4'"),
        ("exclusions", f"{HEADER},notes\nP01,{RANGE},please also 18:00-19:00", "column 'notes'"),
        ("exclusions", f"{HEADER},repeat\nP01,{RANGE},daily\nP02,{RANGE},no", "column 'repeat'"),
        ("exclusions", f"P01,{RANGE}\n{HEADER}\nP02,{RANGE}", "line 1 is above the header"),
        ("exclusions", f'{HEADER},notes\nP02,{RANGE},"a\nP01,{RANGE},b"', "within quotes"),
        ("exclusions", f"{HEADER},date\nP01,{RANGE},2026-06-03", "but its date is 2026-06-03"),
        ("exclusions", f"{HEADER}\nP01,2026-06-02 12:00Z,2026-06-02 13:00", "offset in only one"),
        ("periods", "id,issued,returned\nP01,8 June,14 June", "column 'issued'"),
        ("periods", "id,issued,returned\nP01,46181,46187", "column 'issued'"),
        ("periods", "id,start,days\nP01,2026-06-02,7", "column 'days'"),
        ("periods", "id,date\nP01,2026-06-02", "no start or end"),
        ("participants", "P01,26\nid,plate_cm\nP02,26", "above the header"),
        ("participants", "id,age\nP01,0", "like '18 months'"),
        ("participants", "id,age,weight\nP01,30,7", "8 to 400 kg"),
        ("participants", "id,sex\nP01,femal", "misspelt"),
        ("participants", 'id,"Sex (1=M, 2=F)"\nP01,2', "write f or m"),
    ],
)
def test_ambiguous_row_stops_only_its_participant(sheet, text, message):
    roster = load_roster(**{sheet: text})
    assert get_stopped_ids(roster) == {"P01"}
    assert message in roster["P01"].problems[0]


@pytest.mark.parametrize(
    ("sheet", "text", "message"),
    [
        ("exclusions", f"Anna,{RANGE}\n{HEADER}\nP02,{RANGE}", "above the header"),
        ("exclusions", f"{HEADER}\nP01,{RANGE}\n\nid,end,start\nP02,{RANGE}", "line 4 starts a second table"),
        *(
            ("participants", f"id,{heading}\nP01,40", "would be ignored")
            for heading in ("Age (weeks)", "Age group", "DOB", "Body weight (lbs)", "wieght", "is_female")
        ),
    ],
)
def test_fault_that_could_concern_anyone_stops_the_run(sheet, text, message):
    with pytest.raises(PlatelogError, match=message):
        load_roster(**{sheet: text})


@pytest.mark.parametrize(
    "text",
    [
        "id,Age (yrs),Sex (M/F),Weight (kgs)\nP01,1.5,F,7.5",
        "id,Age at baseline [years],Sex assigned at birth,Body mass (kg)\nP01,1.5 y,girl,7.5",
        "id,Child's age in months,Gender (male/female),wt\nP01,18,female,7.5 kg",
        "id,age,age_months,sex,BodyWeight\nP01,,18,f,7.5",
        "id,age,Age at enrolment,age_group,dob,sex,weight,birth_weight,stage\nP01,18 mo,1,1-2,2025-01-01,f,7.5,3.2,2",
    ],
)
def test_participant_headings_with_units_and_qualifiers_are_read(text):
    participant = load_roster(participants=text)["P01"]
    assert (participant.sex, participant.age, participant.weight_kg) == ("female", 1.5, 7.5)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("exclusions (1).csv", "exclusions.csv"),
        ("Copy of exclusions.xlsx", "exclusions.csv"),
        ("exclusion_list.txt", "exclusions.csv"),
        ("exlusions.csv", "exclusions.csv"),
        ("exclusions.csv.txt", "exclusions.csv"),
        ("P01/exclusions.csv", "exclusions.csv"),
        ("P01/day 2/TimesToExclude.docx", "exclusions.csv"),
        ("exclusions/P01.csv", "exclusions.csv"),
        ("periods-new.csv", "periods.csv"),
        ("participants_v2.csv", "participants.csv"),
        ("foods (1).csv", "foods.csv"),
    ],
)
def test_misplaced_sheet_is_detected(path, expected):
    assert is_misplaced_sheet(path)
    assert describe_misplaced_sheet(path).startswith(f"{path} would be ignored: only {expected} ")


@pytest.mark.parametrize(
    "path",
    [
        "Exclusions.CSV",
        "~$exclusions.xlsx",
        ".~lock.exclusions.csv#",
        "exclusions.csv~",
        "__MACOSX/exclusions.csv",
        "P01/image_table.txt",
        "P01/IMG_0001_redacted.xmp",
        "P01/PRIVATE/M4ROOT/MEDIAPRO.XML",
        "P01/2026/06/02/meta/120000.json",
        "participant_information.pdf",
        "participants.xlsx",
        "exclusion criteria.docx",
    ],
)
def test_unrelated_file_is_not_a_misplaced_sheet(path):
    assert not is_misplaced_sheet(path)
