"""Starts the review app on a log and drives it, in a browser or through Flask's test client."""

import html
import re
import threading
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import quote

from playwright.sync_api import expect

from platelog import open_log
from platelog.filesystem import Directory
from platelog.incremental.republish import Republisher
from platelog.review.routes import create_app
from platelog.review.server import open_review_server, open_review_session
from platelog.store.check import check_log
from platelog.store.log import LogStore
from tests.browser import assert_no_horizontal_overflow
from tests.logs import get_time


@contextmanager
def serve_app(log_directory, reviewer="me", serving=None):
    """Yield the URL of a running app. Its corrections are in the tables on exit."""
    store = LogStore(Directory(log_directory))
    with open_review_server(store, Republisher(store), reviewer, 0, serving) as (server, url):
        threading.Thread(target=server.run, daemon=True).start()
        yield url
        server.trigger.pull_trigger(lambda: server.asyncore.close_all(server._map))


@contextmanager
def open_client(log_directory, reviewer="me"):
    """Yield a test client whose token is "secret". Its corrections are in the tables on exit."""
    store = LogStore(Directory(log_directory))
    with open_review_session(store, Republisher(store), reviewer) as session:
        yield create_app(session, "secret").test_client()


def read_meals_by_hour(log_directory):
    """Return the meals of P01, indexed by the local hour at which they start."""
    meals = open_log(log_directory).pandas("meals", participant="P01")
    return meals.set_index(meals.local_start.dt.hour)


def submit_verdict(client, log_directory, hour, **form):
    """Post `form` for the meal of P01 at `hour`, by default with its current version, and return the response."""
    url = f"/meal?token=secret&id=P01&meal={read_meals_by_hour(log_directory).meal_id[hour]}"
    version = re.search(r'data-version="(\w+)"', client.get(url).text)[1]
    return client.post(url, json={"version": version, "lines": []} | form)


def sign_off_day(client, participant_id, local_date):
    page = client.get(f"/days/{participant_id}/{local_date}?token=secret").text
    url = html.unescape(re.search(r'data-post="([^"]*sign-off[^"]*)"', page)[1])
    assert client.post(f"{url}&token=secret&confirmed=1").status_code == 200


def wait_for_meal_page(page, expected_title):
    """Wait until `page` shows a meal whose heading contains `expected_title`, and its script has run."""
    expect(page.locator("h1")).to_contain_text(expected_title)
    expect(page.locator(".line [name=food]:not([data-keys])")).to_have_count(0)
    page.wait_for_selector("#meal")
    page.wait_for_load_state()
    assert_no_horizontal_overflow(page)


def add_faint_food(state, hour, frame_count=2):
    """Return `state` with a food score too low for an episode in `frame_count` frames from `hour` on its first day."""
    paths = [path for path, frame in state.frames.items() if frame.camera_time >= get_time(0, hour)][:frame_count]
    return replace(state, frames=state.frames | {path: replace(state.frames[path], food_score=0.35) for path in paths})


def open_day(page, url, participant_id="P01", date="2026-06-01"):
    page.goto(url.replace("/?", f"/days/{quote(participant_id)}/{date}?"))
    assert_no_horizontal_overflow(page)


def send_keys(page, *keys):
    """Press `keys` without a pause, as a fast typist does, and wait until the page has dealt with them."""
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("body[aria-busy=true]:not(:has(#question[open]))")).to_have_count(0)


def click_frame(page, time):
    """Put the cursor on the frame at `time`, such as 13:06, which must have a tile."""
    page.locator(f".frame[data-time='{time}']").click()


def summarize_meals(log_directory):
    """Return (start, minutes, kind, status, grams, review) of each meal of P01."""
    return [
        (
            f"{meal['local_start']:%H:%M}",
            (meal["ended_at"] - meal["started_at"]).total_seconds() / 60,
            meal["kind"],
            meal["status"],
            meal["grams"] and round(meal["grams"]),
            meal["review"],
        )
        for meal in sorted(read_table(log_directory, "meals"), key=lambda meal: meal["started_at"])
    ]


def read_table(log_directory, table, participant_id="P01"):
    return open_log(log_directory).arrow(table, participant=participant_id).to_pylist()


def assert_valid_log(log_directory):
    assert check_log(LogStore(Directory(log_directory))) == []
