"""The random sample of days: its draw, its storage and its progress."""

from collections import Counter
from dataclasses import replace
from datetime import date

import pytest
from playwright.sync_api import expect

from platelog import PlatelogError, open_log
from platelog.analysis.day_sampling import draw_sample
from platelog.filesystem import Directory
from platelog.schemas.enrolment import Participant
from platelog.store.day_samples import load_sample
from tests.logs import invoke_cli, make_participant
from tests.review.studies import write_study
from tests.review.support import open_client, serve_app

SITES = {"P01": "Kisumu", "P02": "Kisumu", "P03": "Leeds"}


@pytest.fixture(scope="module")
def source_log_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("audit")
    menus = {day: {13: {"toast": 80}} for day in range(4)}
    states = [
        replace(make_participant(name, menus), participant=Participant(site=site)) for name, site in SITES.items()
    ]
    log_directory = write_study(root, states)
    (root / "study/participants.csv").write_text(
        "id,site\n" + "".join(f"{name},{site}\n" for name, site in SITES.items())
    )
    return log_directory


def test_days_are_selected_with_their_stored_probability(source_log_directory):
    reader = open_log(source_log_directory)
    samples = [draw_sample(reader, 5, seed, ["site"], "me") for seed in range(60)]
    probabilities = {day.key: day.probability for sample in samples for day in sample.days}
    assert {SITES[name]: probability for (name, _), probability in probabilities.items()} == {
        "Kisumu": 3 / 8,
        "Leeds": 2 / 4,
    }
    counts = Counter(day.key for sample in samples for day in sample.days)
    assert len(counts) == 12
    assert all(abs(counts[key] / 60 - probabilities[key]) < 0.2 for key in counts)
    assert samples[1].days == draw_sample(reader, 5, 1, ["site"], "you").days
    assert {day.key for day in samples[1].days} < {day.key for day in draw_sample(reader, 8, 1, ["site"], "me").days}


@pytest.mark.parametrize(
    ("arguments", "expected_message"), [(["--by", "sex"], "not by 'sex'"), (["--by", "Site, wave"], "at least 4 days")]
)
def test_impossible_sample_is_refused(log_directory, arguments, expected_message):
    with pytest.raises(PlatelogError, match=expected_message):
        invoke_cli("sample", log_directory, "--days", 3, *arguments)
    assert load_sample(Directory(log_directory)) is None


def test_withdrawn_days_leave_sample(log_directory):
    assert "Drew 12 of 12" in invoke_cli("sample", log_directory, "--days", 100)
    invoke_cli("forget", log_directory, "P01", "--yes")
    invoke_cli("forget", log_directory, "P02", "--from", "2026-06-02", "--yes")
    keys = {day.key for day in load_sample(Directory(log_directory)).days}
    assert keys == {("P02", date(2026, 6, 1)), *(("P03", date(2026, 6, day)) for day in range(1, 5))}


def test_sample_is_drawn_and_worked_through_in_browser(page, log_directory):
    with serve_app(log_directory) as url:
        page.goto(url)
        page.get_by_role("link", name="Audit").click()
        page.get_by_label("Days").fill("4")
        page.get_by_label("By site").check()
        page.get_by_role("button", name="Draw").click()
        expect(page.locator("#progress")).to_contain_text("0 of 4 days signed off")
        page.get_by_role("link", name="Review 4 days").click()
        for day in load_sample(Directory(log_directory)).days[:2]:
            expect(page.locator("h1")).to_contain_text(f"{day.participant_id} · {day.local_date:%a}")
            page.wait_for_load_state()
            with page.expect_navigation():
                page.get_by_role("button", name="Sign off").click()
        page.get_by_role("link", name="Audit").click()
        expect(page.locator("#progress")).to_contain_text("2 of 4 days signed off")


def test_audit_link_keeps_sample_size_and_seed_of_meals(log_directory):
    with open_client(log_directory) as client:
        client.get("/?token=secret&show=audit&sample=3&seed=7")
        assert "show=audit&amp;sample=3&amp;seed=7" in client.get("/fasts?token=secret").text
