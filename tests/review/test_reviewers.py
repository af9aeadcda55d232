"""Two reviewers on one log, also while a run holds the lease."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from platelog.filesystem import Directory
from platelog.store.log import LogStore
from tests.browser import LAPTOP_VIEWPORT
from tests.logs import make_participant
from tests.review.studies import write_study
from tests.review.support import assert_valid_log, open_day, send_keys, serve_app, summarize_meals, wait_for_meal_page


@pytest.fixture(scope="module")
def source_log_directory(tmp_path_factory):
    menu = {8: {"oatmeal": 300}, 13: {"brown rice": 200}, 19: {"pizza": 600}}
    states = [make_participant("P01", {0: menu}), make_participant("P02", {0: {13: {"white rice": 150}}})]
    return write_study(tmp_path_factory.mktemp("reviewers"), states)


@pytest.fixture
def apps(page, log_directory):
    """The pages and URLs of Ada and Ben, and the stack whose closing publishes their corrections."""
    page.set_viewport_size(LAPTOP_VIEWPORT)
    other_page = page.context.new_page()
    with ExitStack() as stack:
        yield (
            page,
            stack.enter_context(serve_app(log_directory, "Ada")),
            other_page,
            stack.enter_context(serve_app(log_directory, "Ben")),
            stack,
        )


def open_meal(page, url, time):
    page.goto(f"{url}&participant=p01&show=audit")
    page.get_by_role("link", name=time).click()
    wait_for_meal_page(page, time)


def test_reviewers_get_different_meals_and_days(apps):
    ada, ada_url, ben, ben_url, _ = apps
    for page, url, expected_time in ((ada, ada_url, "19:00"), (ben, ben_url, "13:00")):
        page.goto(url)
        page.keyboard.press("Enter")
        wait_for_meal_page(page, expected_time)
    ada.keyboard.press("Enter")
    wait_for_meal_page(ada, "08:00")
    ben.goto(ben_url.replace("/?", "/next-day?"))
    expect(ben.locator("h1")).to_contain_text("P02")
    ada.goto(ada_url.replace("/?", "/next-day?"))
    expect(ada.locator("h1")).to_contain_text("P01")
    ben.keyboard.press("s")
    expect(ben.locator("#notices")).to_contain_text("The rest is open in the app of Ada")
    open_day(ben, ben_url)
    expect(ben.locator("#notices")).to_contain_text("Ada has this day open too")


def test_conflict_names_change_and_keeps_edits_during_run(apps, log_directory):
    ada, ada_url, ben, ben_url, stack = apps
    with LogStore(Directory(log_directory)).open_for_writing():
        open_meal(ada, ada_url, "08:00")
        open_meal(ben, ben_url, "08:00")
        send_keys(ben, "f", *"toast", "Enter", *"40")
        send_keys(ada, "1", "Tab", *"200")
        ada.keyboard.press("Enter")
        expect(ada.locator("#notices")).to_contain_text("You corrected the meal at 08:00: oatmeal 200 g")
        send_keys(ben, "Enter")
        expect(ben.locator("#error")).to_contain_text("Ada corrected the meal at 08:00: oatmeal 200 g")
        expect(ben.locator("[name=food]").last).to_have_value("toast")
        ben.keyboard.press("Enter")
        expect(ben.locator("#notices")).to_contain_text("oatmeal 300 g, toast 40 g")

        send_keys(ada, "Escape")
        ada.keyboard.press("u")
        expect(ada.locator("#notices")).to_contain_text("Nothing was undone")
        expect(ada.locator("#notices")).to_contain_text("Ben corrected the meal at 08:00")
        expect(ada.locator("#notices button")).to_have_count(0)
        ada.get_by_role("link", name="Reviewed").click()
        ada.get_by_role("link", name="08:00").click()
        wait_for_meal_page(ada, "08:00")
        expect(ada.locator(".line")).to_have_count(2)
        ada.locator(".history button").click()
        expect(ada.locator("#question")).to_contain_text("This is the work of Ben")
        ada.get_by_role("button", name="Cancel").click()
        assert summarize_meals(log_directory)[0][4:] == (300, None)
    stack.close()
    assert summarize_meals(log_directory)[0][4:] == (340, "corrected")


def test_day_shows_colleagues_edits_and_undo_before_tables_do(apps, log_directory):
    ada, ada_url, ben, ben_url, stack = apps
    open_day(ada, ada_url)
    open_day(ben, ben_url)
    send_keys(ada, "e", "n")
    ben.keyboard.press("d")
    expect(ben.locator("#error")).to_contain_text("Ada marked the meal at 08:00 as not eaten")
    expect(ben.locator("section.seen")).to_contain_text("Not eaten")
    send_keys(ben, "e", "2")
    send_keys(ada, "e", "q")
    expect(ada.locator("#error")).to_contain_text("Ben changed a meal to the snack at 13:00")
    stack.close()
    expected = [("meal", "seen_only"), ("snack", "measured"), ("meal", "measured")]
    assert [meal[2:4] for meal in summarize_meals(log_directory)] == expected

    with serve_app(log_directory, "Ada") as url, LogStore(Directory(log_directory)).open_for_writing():
        open_day(ada, url)
        ada.locator(".history button").last.click()
        expect(ada.locator("section.seen")).to_have_count(0)
        ada.locator(".track .span").first.click()
        expect(ada.locator(".episode:visible")).to_contain_text("oatmeal 300")
        assert summarize_meals(log_directory)[0][3] == "seen_only"
    assert summarize_meals(log_directory)[0][3:] == ("measured", 300, None)
    assert_valid_log(log_directory)
