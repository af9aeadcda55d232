"""A small synthetic log with known meals, an in-process command line runner, and a browser launcher."""

import shutil
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from random import Random

from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

from benchmarks.synthetic_logs import FIRST_DAY, Meal, build_state, build_tables, write_tables
from platelog.cli import app
from platelog.diet.day_verdicts import create_day_verdict
from platelog.filesystem import Directory
from platelog.schemas.enrolment import Participant, Period, TimeRange
from platelog.schemas.records import FrameRow
from platelog.store.log import LogStore

UNSAFE_ID = "=<img src=x onerror=alert(1)>,\"'é"
"""An id that a spreadsheet, a page or a query could interpret as code."""


def get_time(day, hour):
    return FIRST_DAY + timedelta(days=day, hours=hour)


def make_participant(participant_id, menus, short_wear_days=()):
    """Return a participant's state. `menus` has grams by food, by hour, by day index.

    The camera is worn from 07:00 to 21:00, or to 14:00 on the days that are listed as short.
    """
    wear_sessions = [(get_time(day, 7), get_time(day, 14 if day in short_wear_days else 21)) for day in menus]
    meals = [Meal(get_time(day, hour), foods) for day, menu in menus.items() for hour, foods in menu.items()]
    return build_state(participant_id, wear_sessions, meals)


def make_cohort():
    """Return the states of four participants. A meal without foods is unmeasured."""
    breakfast = {"oatmeal": 300, "peeled banana": 100}
    lunch = {"brown rice": 200, "broccoli": 150}
    usual_day = {8: breakfast, 13: lunch, 19: {"grilled salmon": 200}}
    fast_food_day = {13: {"hamburger": 300}, 20: {"pizza": 400}}
    incomplete_day = {8: breakfast, 13: {}, 19: lunch}
    mixed_menus = {0: usual_day, 1: incomplete_day, 2: {8: breakfast}, 4: usual_day, 5: fast_food_day}
    return [
        make_participant("P01", mixed_menus, short_wear_days=[2]),
        make_participant("007", {0: fast_food_day, 1: fast_food_day, 5: fast_food_day}),
        make_participant("7", {0: {13: {}}}),
        make_participant(UNSAFE_ID, {0: usual_day}),
    ]


def make_two_wave_participant(participant_id, site, pizza_grams_by_day, **fields):
    """Return a participant with waves pre, before day 10, and post. A day of 0 grams has an unmeasured lunch."""
    menus = {
        day: {8: {"oatmeal": 300}, 13: {"pizza": grams} if grams else {}} for day, grams in pizza_grams_by_day.items()
    }
    periods = (Period("pre", TimeRange(None, get_time(9, 23))), Period("post", TimeRange(get_time(10, 0), None)))
    return replace(
        make_participant(participant_id, menus), participant=Participant(site=site, periods=periods, **fields)
    )


def make_two_site_cohort():
    """Return 12 participants with two days in each wave, who eat about 50 g more pizza in the second."""
    random = Random(1)
    return [
        make_two_wave_participant(
            f"S{index:02}",
            "Kisumu" if index < 6 else "Leeds",
            {day: 200 + 15 * index + 50 * (day >= 10) + random.uniform(-30, 30) for day in (0, 1, 10, 11)},
            sex="female" if index % 2 else "male",
            age=25 + 3 * index,
            attributes={"arm": "AB"[index % 3 > 0], "survey_weight": str(index + 1)},
        )
        for index in range(12)
    ]


def confirm_fast(frame_rows, reviewer):
    """Return the correction that confirms a fast on the day of `frame_rows`, which are rows of `frames`."""
    frames = [FrameRow(*map(row.get, FrameRow._fields)) for row in frame_rows]
    return create_day_verdict(frame_rows[0]["participant_id"], frames, reviewer, "fasted")


def write_log(log_directory, states):
    """Write the tables of the participants' `states`, and return `log_directory`."""
    write_tables(log_directory, [(state.participant_id, build_tables(state)) for state in states])
    names = sorted({name for state in states for name in state.participant.attributes})
    LogStore(Directory(log_directory)).set_attribute_columns(names)
    return log_directory


def invoke_cli(*arguments, stdin=None):
    """Return the stdout of a command that runs in this process and must succeed. A PlatelogError propagates."""
    result = CliRunner().invoke(app, list(map(str, arguments)), stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@contextmanager
def launch_chromium():
    executable_path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert executable_path, "These tests need Chromium on the PATH"
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable_path, args=[*flags, "--disable-sync"])
        yield browser
        browser.close()
