"""The page of an unmeasured meal offers the foods that the models recognised."""

import pytest
from playwright.sync_api import expect

from tests.logs import make_participant
from tests.review.studies import write_study
from tests.review.support import read_meals_by_hour, serve_app, wait_for_meal_page


@pytest.mark.slow
def test_suggested_food_is_added_by_its_button(page, tmp_path):
    log_directory = write_study(tmp_path, [make_participant("P01", {0: {13: {"pizza": 2000}}})])
    assert list(read_meals_by_hour(log_directory).suggested_foods[13]) == ["pizza"]
    with serve_app(log_directory) as url:
        page.goto(url)
        page.keyboard.press("Enter")
        wait_for_meal_page(page, "13:00")
        page.get_by_role("button", name="pizza").click()
        page.keyboard.type("300")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("Review queue")
    meal = read_meals_by_hour(log_directory).loc[13]
    assert (meal.status, meal.grams, meal.review) == ("measured", 300, "corrected")
