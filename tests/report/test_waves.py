"""The report of a study with two sites and two waves."""

import re

import pytest
from playwright.sync_api import expect

from platelog import PlatelogError, open_log
from tests.browser import assert_no_horizontal_overflow
from tests.logs import invoke_cli, make_participant, make_two_site_cohort, make_two_wave_participant, write_log
from tests.review.studies import write_study


@pytest.fixture(scope="module")
def log_directory(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("log"), make_two_site_cohort())


def open_report(page, log_directory, output_directory, *options):
    invoke_cli("report", log_directory, output_directory, *options)
    page.goto((output_directory / "index.html").as_uri())
    assert_no_horizontal_overflow(page)


def read_row(page, table_title, label):
    """Return the texts of the row that has `label`, or of the header if `label` is None."""
    rows = page.locator(".card", has=page.get_by_role("heading", name=table_title)).locator("tr")
    return (rows.filter(has_text=label) if label else rows).first.locator("th, td").all_inner_texts()[1:]


def test_waves_and_sites_are_side_by_side_in_time_order(page, log_directory, tmp_path):
    open_report(page, log_directory, tmp_path / "anonymous", "--cohort-only")
    assert page.locator(".tile").first.inner_text() == "12\nof 12 participants analysed"
    assert read_row(page, "Intake by wave", None) == ["Wave pre", "Wave post", "Change from pre"]
    assert read_row(page, "Intake by site", "Participants") == ["6", "6", "6 in both"] * 2
    pre, post = open_log(log_directory).stats(["wave"]).query("measure == 'kcal'").itertuples()
    assert read_row(page, "Intake by wave", "Energy (kcal)") == [
        f"{pre.mean:,.0f}\n{pre.ci_low:,.0f} to {pre.ci_high:,.0f}",
        f"{post.mean:,.0f}\n{post.ci_low:,.0f} to {post.ci_high:,.0f}",
        f"{post.change:,.0f}\n{post.change_low:,.0f} to {post.change_high:,.0f}",
    ]
    open_report(page, log_directory, tmp_path / "full")
    titles = page.locator("figure h3").all_inner_texts()
    assert [title for title in titles if "Energy" in title] == ["Energy in wave pre", "Energy in wave post"]
    assert all(" in wave " in title for title in titles)


def test_wave_without_valid_day_keeps_its_label(page, tmp_path):
    log_directory = write_log(tmp_path / "log", [make_two_wave_participant("P", None, {0: 0, 10: 200})])
    open_report(page, log_directory, tmp_path / "report")
    assert read_row(page, "Intake by wave", None) == ["Wave pre", "Wave post"]
    assert read_row(page, "Intake by wave", "Valid days") == ["0", "1"]


def test_anonymous_report_omits_small_site_and_change_that_isolates_one_participant(page, tmp_path):
    states = [*make_two_site_cohort()[:6], make_two_wave_participant("X", "Leeds", {0: 300})]
    open_report(page, write_log(tmp_path / "log", states), tmp_path / "report", "--cohort-only")
    assert not re.search("Leeds|Change from", page.locator("main").inner_text())


def test_participant_page_is_plain_and_gives_no_green_badge_to_low_score(page, tmp_path):
    log_directory = write_log(tmp_path / "log", [make_two_wave_participant("P", None, {0: 0, 10: 200})])
    open_report(page, log_directory, tmp_path / "report", "--participant", "P")
    badges = {tag.inner_text(): "good" in tag.get_attribute("class") for tag in page.locator("p .tag").all()}
    assert sorted(badges.values()) == [False, True]
    assert all(is_green == (int(re.search(r"\d+", text)[0]) >= 45) for text, is_green in badges.items())
    expect(page.locator("main")).to_contain_text("higher is better")
    assert not re.search("(?i)wave|valid|cohort|unmeasured", page.locator("main").inner_text())
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.locator("td.foods").first.bounding_box()["width"] > 300


def test_missing_photos_are_counted_and_no_photo_is_an_error(tmp_path):
    log_directory = write_study(tmp_path, [make_participant(name, {0: {13: {"toast": 80}}}) for name in "AB"])
    for path in (tmp_path / "study/A").iterdir():
        path.unlink()
    assert "photos of 1 meal(s)" in invoke_cli("report", log_directory, tmp_path / "report", "--photos")
    with pytest.raises(PlatelogError, match="--photos found no photo"):
        invoke_cli("report", log_directory, tmp_path / "page", "--photos", "--participant", "A")
    assert not (tmp_path / "page").exists()
