"""Confirming a fast, and the review app's checks on corrected foods and amounts."""

import pytest
from playwright.sync_api import expect

from platelog import open_log
from platelog.filesystem import Directory
from platelog.store.check import check_log
from platelog.store.log import LogStore
from tests.browser import assert_no_horizontal_overflow
from tests.logs import UNSAFE_ID, make_participant
from tests.review.studies import write_study
from tests.review.support import open_client, read_meals_by_hour, serve_app, submit_verdict, wait_for_meal_page


@pytest.fixture(scope="module")
def source_log_directory(tmp_path_factory):
    menu = {8: {"orange slices": 170}, 13: {}, 19: {"pizza": 1250}}
    states = [make_participant("P01", {0: menu}), make_participant(UNSAFE_ID, {0: {13: {"toast": 80}}, 1: {}})]
    return write_study(tmp_path_factory.mktemp("safeguards"), states)


def make_line(food, grams, item=None):
    return {"item": item, "food": food, "grams": grams, "percent": 100}


def test_fast_is_confirmed_and_undone_in_browser(page, log_directory):
    def submit_fast_action(button, next_button):
        with serve_app(log_directory, "Ada") as url:
            page.goto(url)
            page.get_by_role("link", name="Fasts").click()
            page.wait_for_load_state()
            page.get_by_role("button", name=button).click()
            expect(page.get_by_role("button", name=next_button)).to_be_visible()
            assert_no_horizontal_overflow(page)
        assert check_log(LogStore(Directory(log_directory))) == []
        return [
            open_log(log_directory).arrow(table, participant=UNSAFE_ID).to_pylist()
            for table in ("days", "participants")
        ]

    (eating_day, day), (participant,) = submit_fast_action("Confirm fast", "Undo")
    assert (day["valid"], day["kcal"], day["fast_confirmed_by"]) == (True, 0, "Ada")
    assert (participant["mean_kcal"], participant["days_no_eating"]) == (eating_day["kcal"] / 2, 0)
    (eating_day, day), (participant,) = submit_fast_action("Undo", "Confirm fast")
    assert (day["invalid_reason"], day["kcal"], day["fast_confirmed_by"]) == ("no_eating", None, None)
    assert (participant["mean_kcal"], participant["days_no_eating"]) == (eating_day["kcal"], 1)
    assert len(list((log_directory / "_corrections" / UNSAFE_ID).iterdir())) == 2


def test_fast_is_rejected_for_other_days(log_directory):
    with open_client(log_directory) as client:
        for date, expected_status in (("2026-06-01", 400), ("2026-07-01", 404), ("June", 400)):
            assert client.post(f"/days/P01/{date}/fast?token=secret").status_code == expected_status
    assert not (log_directory / "_corrections").exists()


def test_typo_needs_confirmation_and_is_flagged_in_browser(page, log_directory):
    with serve_app(log_directory) as url:
        page.goto(url)
        page.get_by_role("link", name="08:00").click()
        wait_for_meal_page(page, "08:00")
        page.locator("[name=food]").fill("chocolate cake")
        for grams in ("1800", "1700"):
            page.locator("[name=grams]").fill(grams)
            expect(page.locator("#confirmation")).to_be_hidden()
            page.keyboard.press("Enter")
            expect(page.locator("#error")).to_contain_text(f"{int(grams):,} g of chocolate cake")
            assert not (log_directory / "_corrections").exists()
            page.keyboard.press("c")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).not_to_contain_text("08:00")
    meal = read_meals_by_hour(log_directory).loc[8]
    assert (meal.grams, "implausible" in meal["flags"], meal.isna().healthiness) == (1700, True, True)


@pytest.mark.parametrize(
    ("hour", "lines", "expected_status"),
    [
        (8, [make_line("orange slices", 1700, item=0)], 422),
        (8, [make_line("orange slices", 17, item=0)], 422),
        (8, [make_line("butter", 170, item=0)], 422),
        (13, [make_line("broccoli", 1700)], 422),
        (13, [make_line("almonds", 280)], 422),
        (13, [make_line("pizza", 700)] * 2, 422),
        (8, [], 400),
        (8, [make_line("orange slices", 400, item=0)], 200),
        (19, [make_line("pizza", 1250, item=0)], 200),
    ],
)
def test_suspect_amounts_are_not_saved_unconfirmed(log_directory, hour, lines, expected_status):
    with open_client(log_directory) as client:
        assert submit_verdict(client, log_directory, hour, lines=lines).status_code == expected_status
    assert (log_directory / "_corrections").exists() == (expected_status == 200)


def test_removing_last_food_restores_unmeasured_meal(log_directory):
    for lines, expected in (([make_line("toast", 50)], ("measured", True)), ([], ("unmeasured", False))):
        with open_client(log_directory) as client:
            assert submit_verdict(client, log_directory, 13, lines=lines).status_code == 200
        assert (
            read_meals_by_hour(log_directory).status[13],
            open_log(log_directory).pandas("days", participant="P01").valid[0],
        ) == expected
