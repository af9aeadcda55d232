import shutil
from itertools import permutations

import pandas as pd
import pytest
from playwright.sync_api import expect

from benchmarks.synthetic_logs import build_state
from platelog import PlatelogError, open_log
from platelog.analysis.cohort import open_consistent_snapshot
from platelog.diet.hei import compute_population_hei
from platelog.report import charts
from platelog.report.participant import build_participant_contexts
from tests.browser import assert_no_horizontal_overflow
from tests.logs import UNSAFE_ID, get_time, invoke_cli, make_cohort, make_participant, write_log
from tests.report.files import read_tree, write_withdrawal


@pytest.fixture(scope="module")
def log_directory(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("log"), make_cohort())


@pytest.fixture(scope="module")
def report_directory(log_directory, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("report")
    invoke_cli("report", log_directory, output_directory)
    return output_directory


def test_cohort_page_shows_figures_of_log(page, report_directory, log_directory):
    page.goto((report_directory / "index.html").as_uri())
    participants, days = (pd.read_parquet(log_directory / name) for name in ("participants", "days"))
    hei = compute_population_hei(days[days.valid].to_dict("records"))["hei_total"]
    expected_tiles = [
        "3",
        "7",
        f"{participants.mean_kcal.mean():,.0f}",
        f"{hei:.0f}",
        f"{participants.needs_review.sum()}",
    ]
    assert page.locator(".tile b").all_inner_texts() == expected_tiles
    for text in ("not validated in this study's population", "Every expectation holds", "worn for 12 hours"):
        expect(page.locator("main")).to_contain_text(text)
    assert page.locator("figure svg").count() == 4


def test_pages_open_offline_fit_phone_and_escape_ids(page, report_directory):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    for participant_id in ("P01", "007", "7", UNSAFE_ID):
        page.goto((report_directory / "index.html").as_uri())
        assert_no_horizontal_overflow(page)
        page.get_by_role("link", name=participant_id, exact=True).last.click()
        expect(page.locator("h1")).to_have_text(f"Participant {participant_id}")
        assert_no_horizontal_overflow(page)
        assert page.locator("img, image, script").count() == 0
    page.get_by_role("link", name="Participants").click()
    expect(page.locator("table a")).to_have_count(4)
    assert all(url.startswith(report_directory.as_uri()) and url.endswith(".html") for url in requests)


def test_day_with_unmeasured_meal_shows_no_total(page, report_directory):
    page.goto((report_directory / "participants/7.html").as_uri())
    assert page.locator(".tile b").all_inner_texts() == ["0 of 1", *["\N{EN DASH}"] * 3]
    expect(page.locator("main")).to_contain_text("the day's total is unknown")


def test_participant_page_shows_only_that_participant(page, log_directory, tmp_path):
    output_directory = tmp_path / "report"
    for participant_id in ("007", "P01"):
        invoke_cli("report", log_directory, output_directory, "--participant", participant_id)
    assert [path.name for path in output_directory.rglob("*.*")] == ["index.html"]
    page.goto((output_directory / "index.html").as_uri())
    meals = open_log(log_directory).pandas("meals", participant="P01").sort_values("started_at")
    scores = [f"{score:.0f}".replace("nan", "\N{EN DASH}") for score in meals.healthiness]
    assert page.locator(".meals td:last-child").all_inner_texts() == scores
    expect(page.locator(".tag.good").first).to_have_text(f"Score {meals.healthiness.max():.0f}")
    assert page.locator("a").count() == 0
    assert "end not seen" not in page.content()
    with pytest.raises(PlatelogError, match="no participant 'P1'"):
        invoke_cli("report", log_directory, output_directory, "--participant", "P1")


OPTIONS_BY_KIND = {"full": (), "anonymous": ("--cohort-only",), "participant": ("--participant", "P01")}


@pytest.fixture(scope="module")
def reports_directory(log_directory, report_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reports")
    shutil.copytree(report_directory, directory / "full")
    for kind in ("anonymous", "participant"):
        invoke_cli("report", log_directory, directory / kind, *OPTIONS_BY_KIND[kind])
    return directory


@pytest.mark.parametrize(("earlier_kind", "kind"), list(permutations(OPTIONS_BY_KIND, 2)))
def test_report_never_replaces_one_of_another_kind(log_directory, reports_directory, earlier_kind, kind):
    contents = read_tree(reports_directory)
    with pytest.raises(PlatelogError, match="delete that report first"):
        invoke_cli("report", log_directory, reports_directory / earlier_kind, *OPTIONS_BY_KIND[kind])
    assert read_tree(reports_directory) == contents


def test_anonymous_directory_never_contains_identifying_pages(log_directory, reports_directory):
    contents = read_tree(reports_directory)
    with pytest.raises(PlatelogError, match="identifies participants"):
        invoke_cli("report", log_directory, reports_directory, "--cohort-only")
    with pytest.raises(PlatelogError, match="holds an anonymous report"):
        invoke_cli("report", log_directory, reports_directory / "anonymous/P01", "--participant", "P01")
    invoke_cli("report", log_directory, reports_directory / "anonymous", "--cohort-only")
    assert read_tree(reports_directory) == contents


def test_full_report_shows_withdrawals_and_removes_their_pages(page, log_directory, report_directory, tmp_path):
    log_copy = shutil.copytree(log_directory, tmp_path / "log")
    output_directory = shutil.copytree(report_directory, tmp_path / "report")
    write_withdrawal(log_copy, "007")
    invoke_cli("export", log_copy, tmp_path / "export", "--format", "parquet")
    for source in (log_copy, tmp_path / "export"):
        invoke_cli("report", source, output_directory)
        assert not (output_directory / "participants/007.html").exists()
        page.goto((output_directory / "index.html").as_uri())
        for row_name in ("Enrolled 4 7", "Withdrawn 1", "Camera worn 3 7"):
            expect(page.get_by_role("row", name=row_name, exact=True)).to_be_visible()


def test_day_without_eating_is_labelled(tmp_path):
    invoke_cli("report", write_log(tmp_path / "log", [make_participant("P01", {0: {}})]), tmp_path / "report")
    assert "No meal or snack was found" in (tmp_path / "report/participants/P01.html").read_text()
    assert "no eating, 1." in (tmp_path / "report/index.html").read_text()


def test_report_of_empty_log_says_it_has_no_participants(page, tmp_path):
    invoke_cli("report", write_log(tmp_path / "log", []), tmp_path)
    page.goto((tmp_path / "index.html").as_uri())
    expect(page.locator(".empty")).to_contain_text("no participants yet")


def test_report_never_replaces_foreign_page(log_directory, tmp_path):
    (tmp_path / "index.html").write_text("the lab's home page")
    with pytest.raises(PlatelogError, match="no page of a Platelog report"):
        invoke_cli("report", log_directory, tmp_path)
    assert (tmp_path / "index.html").read_text() == "the lab's home page"


def test_timeline_shows_wear_gaps_in_local_time(tmp_path):
    wear_spans = [(get_time(0, 1), get_time(0, 10)), (get_time(0, 11.5), get_time(0, 20))]
    reader = open_log(write_log(tmp_path, [build_state("P", wear_spans, [])]))
    (context,) = build_participant_contexts(reader, open_consistent_snapshot(reader), ["P"], None)
    figure = charts.draw_timeline([day["local_date"] for day in context["days"]], context["wear_spans"], [])
    bars = [path.get_extents() for path in figure.axes[0].collections[0].get_paths()]
    assert sorted((bar.x0, bar.x1) for bar in bars) == [(1, 10), (11.5, 20)]
