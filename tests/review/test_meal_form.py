"""Entering foods, the layout of the form, and the page that orders meals."""

import pytest
from playwright.sync_api import expect

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.filesystem import Directory
from platelog.review.food_search import FoodSearch
from platelog.store.log import LogStore
from platelog.store.orderings import list_orderable_meals, read_orderings
from tests.browser import LAPTOP_VIEWPORT
from tests.logs import make_participant
from tests.review.studies import write_study
from tests.review.support import open_client, send_keys, serve_app, submit_verdict, wait_for_meal_page

FIVE_FOODS = {"grilled salmon": 200, "brown rice": 200, "broccoli": 100, "toast": 50, "black beans": 100}


@pytest.fixture(scope="module")
def source_log_directory(tmp_path_factory):
    menu = {hour: {"toast": 50} for hour in (8, 10, 12, 16, 17)} | {14: {}, 19: FIVE_FOODS}
    return write_study(tmp_path_factory.mktemp("form"), [make_participant("P01", {0: menu})])


@pytest.fixture(scope="module")
def food_search():
    return FoodSearch(load_shipped_catalogue())


@pytest.mark.parametrize(
    ("query", "expected_name"),
    [
        ("brocoli", "broccoli"),
        ("Hambruger", "hamburger"),
        ("rice white", "white rice"),
        ("yoghurt plain", "plain yogurt"),
        ("scrambeld eg", "scrambled eggs"),
        ("oat meal", "oatmeal"),
        ("pizza", "pizza"),
    ],
)
def test_search_forgives_spelling_and_word_order(food_search, query, expected_name):
    assert food_search.find_foods(query)[0] == expected_name


def test_search_finds_every_exact_name_and_no_nonsense(food_search):
    names = load_shipped_catalogue().names[::20]
    assert tuple(food_search.find_foods(name.upper())[0] for name in names) == names
    assert food_search.find_foods("qqzzxx") == food_search.find_foods(" '; ") == []


def test_five_foods_fit_laptop_and_edits_are_not_lost(page, log_directory):
    page.set_viewport_size(LAPTOP_VIEWPORT)
    with serve_app(log_directory) as url:
        page.goto(url)
        page.get_by_role("link", name="19:00").click()
        wait_for_meal_page(page, "19:00")
        for selector in (".line >> nth=4", "#add", "#total", "#save"):
            expect(page.locator(selector)).to_be_in_viewport(ratio=1)
        labels = page.locator(".strip button").all_inner_texts()
        assert len(set(labels)) == len(labels) > 1
        send_keys(page, "1", *"tofu", "Enter", "Escape", "S")
        expect(page.locator(".shot:visible span").first).to_have_text("tofu")
        expect(page.locator("#question")).to_contain_text("not saved")
        page.keyboard.press("Escape")
        expect(page.locator("#question")).to_be_hidden()
        meal_url = page.url
        page.locator("#save").click()
        expect(page.locator("h1")).not_to_contain_text("19:00")
        page.goto(meal_url)
        expect(page.locator(".shot:visible span").first).to_have_text("tofu")


def test_ordering_has_skip_undo_and_only_visible_foods(page, log_directory):
    def list_frame_ids():
        page.wait_for_load_state()
        return {card.get_attribute("data-frame") for card in page.locator("[data-place]").all()}

    store = LogStore(Directory(log_directory))
    visible_ids = {anchor.served_frame_id for anchor in list_orderable_meals(store)}
    with open_client(log_directory) as client:
        submit_verdict(client, log_directory, 14, lines=[{"food": "toast", "grams": 50, "percent": 100}])
    assert len(list_orderable_meals(store)) == len(visible_ids) + 1
    with serve_app(log_directory) as url:
        page.goto(url.replace("/?", "/order?"))
        assert min(label.bounding_box()["height"] for label in page.locator(".four label").all()) >= 44
        first_ids = list_frame_ids()
        page.keyboard.type("1234\n")
        expect(page.locator("main")).to_contain_text("1 ordering saved")
        shown_ids = first_ids | list_frame_ids()
        page.keyboard.press("U")
        expect(page.locator("main")).to_contain_text("last ordering was deleted")
        assert (list_frame_ids(), read_orderings(store)) == (first_ids, [])
        skipped_id = page.locator("[data-place]").first.get_attribute("data-frame")
        page.get_by_role("button", name="Skip meal 1").click()
        expect(page.locator(f"[data-frame='{skipped_id}']")).to_have_count(0)
        assert shown_ids | list_frame_ids() == visible_ids
