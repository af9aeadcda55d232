"""Each edit of the day page in Chromium, through to the tables."""

import json

import pytest
from playwright.sync_api import expect

from platelog.filesystem import Directory
from platelog.incremental.checkpoints import load_state
from platelog.schemas.tables import SHARDED_TABLES
from tests.browser import LAPTOP_VIEWPORT, PHONE_VIEWPORT
from tests.logs import UNSAFE_ID, make_participant
from tests.review.studies import write_study
from tests.review.support import (
    add_faint_food,
    assert_valid_log,
    click_frame,
    open_day,
    read_table,
    send_keys,
    serve_app,
    summarize_meals,
)

BREAKFAST = ("08:00", 12, "meal", "measured", 400, None)
LUNCH = ("13:00", 12, "meal", "measured", 350, None)
DINNER = ("19:00", 12, "meal", "measured", 300, None)


@pytest.fixture(scope="module")
def source_log_directory(tmp_path_factory):
    menu = {8: {"oatmeal": 300, "peeled banana": 100}, 13: {"brown rice": 200, "broccoli": 150}, 19: {"pizza": 300}}
    states = [add_faint_food(make_participant("P01", {0: menu}), 16), make_participant(UNSAFE_ID, {0: {13: {}}, 1: {}})]
    return write_study(tmp_path_factory.mktemp("day"), states)


@pytest.fixture
def page(page):
    page.set_viewport_size(LAPTOP_VIEWPORT)
    return page


def read_tables(log_directory):
    """Return the rows of P01 by table name, without the model version, which the synthetic log lacks at first."""
    return {
        table.name: [row | {"model_version": None} for row in read_table(log_directory, table.name)]
        for table in SHARDED_TABLES
    }


def test_ordinary_day_is_signed_off_in_four_keys(page, log_directory):
    (machine_day,) = read_table(log_directory, "days")
    with serve_app(log_directory, "Ada") as url:
        open_day(page, url)
        for expected_food in ("oatmeal", "brown rice", "pizza"):
            send_keys(page, "E")
            expect(page.locator(".episode:visible")).to_contain_text(expected_food)
        page.keyboard.press("D")
        expect(page.locator("h1")).to_contain_text(UNSAFE_ID)
    (day,) = read_table(log_directory, "days")
    assert (day["signed_off_by"], day["changed_since_sign_off"]) == ("Ada", False)
    assert day["kcal"] == day["machine_kcal"] == machine_day["kcal"]
    assert [meal[-1] for meal in summarize_meals(log_directory)] == ["accepted"] * 3
    with serve_app(log_directory, "Ada") as url:
        open_day(page, url)
        page.locator(".history button").click()
        expect(page.locator("#notices")).to_contain_text("Undone: Ada signed off the day")
    assert read_table(log_directory, "days") == [machine_day]
    assert summarize_meals(log_directory) == [BREAKFAST, LUNCH, DINNER]


def test_missed_snack_is_added_in_thirteen_keys(page, log_directory):
    (machine_day,) = read_table(log_directory, "days")
    with serve_app(log_directory) as url:
        open_day(page, url)
        send_keys(page, "j", "a", *"bananna", "Enter", *"90", "Enter")
        expect(page.locator(".episode:visible")).to_contain_text("16:00 Snack, 87 kcal")
        expect(page.locator("#summary")).to_contain_text(f"the models had {machine_day['kcal']:,.0f} kcal")
    assert summarize_meals(log_directory) == [
        BREAKFAST,
        LUNCH,
        ("16:00", 3, "snack", "measured", 90, "corrected"),
        DINNER,
    ]
    (day,) = read_table(log_directory, "days")
    assert (day["meals"], day["machine_meals"], day["machine_kcal"]) == (4, 3, machine_day["kcal"])
    assert day["kcal"] == pytest.approx(machine_day["kcal"] + 87.3)
    assert {"measure": "protein_g", "amount": machine_day["protein_g"]} in day["machine_measured"]
    assert_valid_log(log_directory)


def test_drink_and_meal_are_added_off_camera(page, log_directory):
    with serve_app(log_directory) as url:
        open_day(page, url)
        send_keys(page, "t", *"630", "Enter", *"orange juice", "Enter", *"200", "Enter")
        send_keys(page, "t", *"23:15", "Escape")
        page.get_by_label("Kind").select_option("meal")
        page.get_by_label("Same as another meal").select_option(label="Mon 08:00: oatmeal, peeled banana")
        expect(page.locator(".line")).to_have_count(2)
        send_keys(page, "Enter", "t", *"1305", "Enter", *"toast", "Enter", "Enter")
        expect(page.locator("#error")).to_contain_text("overlaps the meal at 13:00")
    assert summarize_meals(log_directory) == [
        ("06:30", 0, "drink", "measured", 200, "corrected"),
        *(BREAKFAST, LUNCH, DINNER),
        ("23:15", 0, "meal", "measured", 400, "corrected"),
    ]
    added = [meal for meal in read_table(log_directory, "meals") if meal["review"]]
    assert [(meal["frames"], meal["flags"]) for meal in added] == [(0, ["off_camera", "added_by_reviewer"])] * 2
    assert_valid_log(log_directory)


def test_episodes_are_moved_split_merged_and_undone(page, log_directory):
    def edit_day(*keys, start_time=None):
        with serve_app(log_directory) as url:
            open_day(page, url)
            if start_time:
                click_frame(page, start_time)
            send_keys(page, *keys)
            expect(page.locator("#error")).to_be_hidden()
        return summarize_meals(log_directory)

    original_tables = read_tables(log_directory)
    moved_lunch = ("12:54", 15, "meal", "measured", 350, "corrected")
    assert edit_day("ArrowLeft", "ArrowLeft", "[", *["ArrowRight"] * 5, "]", start_time="13:00")[1] == moved_lunch
    first_part, second_part = edit_day("x", start_time="19:06")[2:]
    assert {first_part[3:], second_part[3:]} == {("measured", 300, "corrected"), ("unmeasured", None, "amount_unknown")}
    assert (first_part[:2], second_part[:2]) == (("19:00", 3), ("19:06", 6))
    assert read_table(log_directory, "days")[0]["invalid_reason"] == "unmeasured_meal"
    assert edit_day("g", start_time="08:00")[0] == ("08:00", 309, "meal", "measured", 750, "corrected")
    assert_valid_log(log_directory)
    with serve_app(log_directory) as url:
        open_day(page, url)
        for action_count in range(4, 0, -1):
            page.locator(".history button").first.click()
            expect(page.locator(".history .tag", has_text="undone")).to_have_count(5 - action_count)
    assert read_tables(log_directory) == original_tables


def test_kind_amount_and_owner_are_changed(page, log_directory):
    with serve_app(log_directory) as url:
        open_day(page, url)
        send_keys(page, "e", "2", "q", "e", "Enter")
        page.get_by_label("Whose dish").first.select_option(label="Shared by 2")
        expect(page.get_by_label("Whose dish").last).to_have_value("2")
        page.locator("#save").click()
        send_keys(page, "e", "Enter")
        page.get_by_label("Whose dish").select_option(label="Someone else's")
        send_keys(page, "f", *"garden salad", "Enter", *"100", "Enter")
        expect(page.locator("#day-total")).to_have_text("No total: an amount is unknown")
    assert summarize_meals(log_directory) == [
        ("08:00", 12, "snack", "unmeasured", None, "amount_unknown"),
        ("13:00", 12, "meal", "measured", 175, "corrected"),
        ("19:00", 12, "meal", "measured", 100, "corrected"),
    ]
    breakfast, lunch, dinner = sorted(read_table(log_directory, "meals"), key=lambda meal: meal["started_at"])
    assert (breakfast["suggested_foods"], breakfast["machine_grams"]) == (["oatmeal", "peeled banana"], 400)
    assert ("shared_dish" in lunch["flags"], "companions_dish" in dinner["flags"]) == (True, True)
    assert_valid_log(log_directory)


def test_fast_is_confirmed_and_missing_total_needs_confirmation(page, log_directory):
    with serve_app(log_directory, "Ada") as url:
        open_day(page, url, UNSAFE_ID)
        send_keys(page, "d")
        expect(page.locator("#question")).to_contain_text("No amounts were entered for the meal at 13:00")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_contain_text("2 Jun")
        page.wait_for_load_state()
        send_keys(page, "f")
        expect(page.locator("#summary")).to_contain_text("fast confirmed by Ada")
    unmeasured_day, fast_day = read_table(log_directory, "days", UNSAFE_ID)
    assert (unmeasured_day["signed_off_by"], unmeasured_day["kcal"]) == ("Ada", None)
    assert (fast_day["kcal"], fast_day["machine_kcal"], fast_day["machine_valid"]) == (0, None, False)


def test_private_stretch_leaves_log_until_undone(page, log_directory):
    original_tables = read_tables(log_directory)
    with serve_app(log_directory) as url:
        open_day(page, url)
        click_frame(page, "13:00")
        image_url = page.locator("#preview").get_attribute("src")
        send_keys(page, *["Shift+ArrowRight"] * 4, "p")
        expect(page.locator("#question")).to_contain_text("13:00:00 to 13:12:00 (5 frames)")
        page.keyboard.press("Enter")
        expect(page.locator(".break.private")).to_have_text("Private, 12:57 to 13:15")
        assert page.request.get(image_url).status == 404
        assert summarize_meals(log_directory) == [BREAKFAST, DINNER]
        assert [row["reason"] for row in read_table(log_directory, "skipped")] == ["excluded"] * 5
        assert read_table(log_directory, "days")[0]["wear_hours"] == pytest.approx(14 - 18 / 60)
        assert len(load_state(Directory(log_directory), "P01").frames) == len(original_tables["frames"])
        send_keys(page, "u")
        expect(page.locator(".break.private")).to_have_count(0)
    assert read_tables(log_directory) == original_tables


def test_strip_folds_and_stores_no_image(page, log_directory):
    files_before = set(log_directory.rglob("*"))
    with serve_app(log_directory) as url:
        open_day(page, url)
        section = page.locator("section").nth(2)
        expect(section.locator(".frame")).to_have_count(8)
        section.get_by_role("button", name="Open 95 frames").click()
        expect(section.locator(".frame")).to_have_count(95)
        click_frame(page, "10:03")
        send_keys(page, "o")
        expect(section.locator(".frame")).to_have_count(8)
        send_keys(page, "j")
        expect(page.locator("#position")).to_have_text("16:00:00 · 2 frames selected")
        send_keys(page, "j")
        expect(page.locator("#error")).to_contain_text("No later stretch")
    assert not [path for path in set(log_directory.rglob("*")) - files_before if path.is_file()]


def test_each_unblur_is_recorded_and_can_be_reversed(page, log_directory):
    with serve_app(log_directory, "Ada") as url:
        open_day(page, url)
        send_keys(page, "j")
        for _ in range(2):
            send_keys(page, "v")
            expect(page.locator("img[src*='clear=1']")).to_have_count(3)
            clear_url = page.locator("#preview").get_attribute("src")
            assert page.request.get(clear_url).ok
            send_keys(page, "v")
            expect(page.locator("img[src*='clear=1']")).to_have_count(0)
            assert page.request.get(clear_url).status == 403
    records = [json.loads(path.read_text()) for path in (log_directory / "_reveals/P01").iterdir()]
    assert [(record["who"], len(record["frame_ids"])) for record in records] == [("Ada", 2)] * 2


def test_snack_is_added_by_touch_on_phone(page, log_directory):
    page.set_viewport_size(PHONE_VIEWPORT)
    with serve_app(log_directory) as url:
        open_day(page, url)
        click_frame(page, "16:00")
        page.get_by_role("button", name="Range").click()
        click_frame(page, "16:03")
        page.get_by_role("button", name="Add", exact=True).click()
        page.get_by_role("option", name="peeled banana in another meal").click()
        page.get_by_label("Household measure").select_option(label="banana (126 g)")
        page.get_by_label("Number of measures").fill("0.5")
        page.locator("#save").click()
        expect(page.locator(".episode:visible")).to_contain_text("peeled banana 63")
    assert summarize_meals(log_directory)[2] == ("16:00", 3, "snack", "measured", 63, "corrected")
