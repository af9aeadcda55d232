"""The day page with the real models: measuring a frame, and edits beside a watcher and through a rerun."""

from datetime import timedelta

import pytest
from playwright.sync_api import expect

from platelog.filesystem import Directory
from platelog.incremental.checkpoints import load_state
from tests.browser import LAPTOP_VIEWPORT
from tests.review.support import (
    assert_valid_log,
    click_frame,
    open_day,
    read_table,
    send_keys,
    serve_app,
    summarize_meals,
)
from tests.support import MORNING, write_frames, write_hour
from tests.watching.support import has_caught_up, render_plate, run_watcher


@pytest.mark.slow
def test_edits_apply_beside_watcher_and_outlast_late_frames_and_rerun(page, tmp_path, server, run):
    study_directory, log_directory = tmp_path / "study", tmp_path / "log"
    write_hour(study_directory / "P01", seed=0)
    run(study_directory, log_directory)
    (machine_meal,) = read_table(log_directory, "meals")
    page.set_viewport_size(LAPTOP_VIEWPORT)
    with run_watcher(study_directory, log_directory, server) as watcher, serve_app(log_directory, "Ada", server) as url:
        open_day(page, url)
        send_keys(page, "e", "q", "r")
        expect(page.locator("#total")).to_contain_text("With your changes")
        send_keys(page, "Enter", "t", *"1200", "Enter", *"toast", "Enter", *"50", "Enter")
        click_frame(page, "08:00")
        send_keys(page, "Shift+ArrowRight", "p")
        page.keyboard.press("Enter")
        expect(page.locator("#notices")).to_contain_text("You excluded 08:00 to 08:02")
        watcher.wait_until(lambda: len(load_state(Directory(log_directory), "P01").frames) == 25)
        watcher.wait_until(lambda: has_caught_up(log_directory, 27))
        page.reload()
        page.keyboard.press("d")
        watcher.wait_until(lambda: read_table(log_directory, "days")[0]["signed_off_by"])
        reviewed_meals = summarize_meals(log_directory)
        assert reviewed_meals[1] == ("12:00", 0, "snack", "measured", 50, "corrected")
        assert reviewed_meals[0][4:] == (pytest.approx(machine_meal["grams"], rel=0.3), "corrected")
        assert not read_table(log_directory, "days")[0]["changed_since_sign_off"]

        write_frames(study_directory / "P01", render_plate(2), MORNING + timedelta(hours=10), 4)
        watcher.wait_until(lambda: has_caught_up(log_directory, 31))
    run(study_directory, log_directory, reprocess=True)
    assert summarize_meals(log_directory)[:2] == reviewed_meals
    (day,) = read_table(log_directory, "days")
    assert (day["signed_off_by"], day["changed_since_sign_off"], day["meals"], day["machine_meals"]) == (
        "Ada",
        True,
        3,
        2,
    )
    assert [row["reason"] for row in read_table(log_directory, "skipped")] == ["excluded"] * 2

    with serve_app(log_directory, "Ada") as url:
        open_day(page, url)
        page.locator("tr", has_text="as private").get_by_role("button").click()
        expect(page.locator("#notices")).to_contain_text("return with the next run")
    run(study_directory, log_directory)
    assert len(read_table(log_directory, "frames")) == 31
    assert_valid_log(log_directory)
