"""The review app in Chromium, on a study with images and a log with synthetic inferences."""

import io
import json
import re
import subprocess
import sys
import time
from base64 import b64decode
from importlib.resources import files

import numpy as np
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect

from platelog import PlatelogError, open_log
from platelog.diet.catalogue import load_shipped_catalogue
from platelog.filesystem import Directory
from platelog.incremental.withdrawal import plan_withdrawal, record_withdrawal
from platelog.store.check import check_log
from platelog.store.log import LogStore
from platelog.store.orderings import read_orderings
from tests.logs import UNSAFE_ID, invoke_cli, make_participant
from tests.review.studies import write_study
from tests.review.support import open_client, read_meals_by_hour, serve_app, submit_verdict, wait_for_meal_page


@pytest.fixture(scope="module")
def source_log_directory(tmp_path_factory):
    menu = {8: {"oatmeal": 300, "peeled banana": 100}, 13: {}, 16: {"apple slices": 100}, 19: {"pizza": 600}}
    return write_study(
        tmp_path_factory.mktemp("review"),
        [make_participant("P01", {0: menu}), make_participant(UNSAFE_ID, {0: {13: {"toast": 80}}})],
    )


@pytest.fixture
def client(log_directory):
    with open_client(log_directory) as test_client:
        yield test_client


def compute_kcal(food, grams):
    catalogue = load_shipped_catalogue()
    return grams * catalogue.per_gram[catalogue.get_index(food), 0]


@pytest.mark.slow
def test_day_is_reviewed_by_keyboard(page, log_directory):
    def send_keys(*keys):
        for key in keys:
            page.keyboard.press(key)

    with serve_app(log_directory) as url:
        page.goto(url)
        assert page.locator("td a").all_inner_texts()[:3] == [
            f"Mon 1 Jun 2026, {start}" for start in ("19:00", "13:00", "08:00")
        ]
        send_keys("Enter")
        wait_for_meal_page(page, "19:00")
        assert page.locator(".shot:visible polygon").count() == 1
        send_keys("Enter")
        wait_for_meal_page(page, "13:00")
        send_keys("f", *"Hamburger", "Tab", *"200", "Tab", *"50")
        expect(page.locator("#total")).to_contain_text(f"{compute_kcal('hamburger', 100):.0f} kcal")
        send_keys("Enter")
        wait_for_meal_page(page, "08:00")
        send_keys("1", *"white rice", "Escape", "e", *"50", "Enter")
        wait_for_meal_page(page, UNSAFE_ID)
        send_keys("s")
        wait_for_meal_page(page, "16:00")
        send_keys("n")
        expect(page.locator("h1")).to_have_text("Review queue")
        expect(page.locator("td a")).to_have_count(1)
    meals = read_meals_by_hour(log_directory).sort_index()
    items = open_log(log_directory).pandas("items", participant="P01").set_index("food")
    assert list(meals.review) == ["corrected", "corrected", "not_eaten", "accepted"]
    assert list(meals.machine_status) == ["measured", "unmeasured", "measured", "measured"]
    assert list(items.loc["white rice", ["grams", "machine_food", "machine_grams"]]) == [150, "oatmeal", 300]
    expected_kcal = (
        compute_kcal("white rice", 150)
        + compute_kcal("peeled banana", 50)
        + compute_kcal("hamburger", 100)
        + compute_kcal("pizza", 600)
    )
    assert open_log(log_directory).pandas("days", participant="P01").kcal[0] == pytest.approx(expected_kcal)
    assert open_log(log_directory).pandas("participants", participant="P01").mean_kcal[0] == pytest.approx(
        expected_kcal
    )
    assert check_log(LogStore(Directory(log_directory))) == []


def test_meal_is_corrected_by_mouse_and_undone(page, log_directory):
    original_kcal = read_meals_by_hour(log_directory).kcal[8]
    note = "<script>alert(1)</script>"
    with serve_app(log_directory, UNSAFE_ID) as url:
        page.goto(url)
        page.get_by_role("link", name="08:00").click()
        wait_for_meal_page(page, "08:00")
        meal_url = page.url
        page.locator("[name=food]").first.fill("no such food")
        page.locator("#save").click()
        assert page.locator("[name=food]:invalid").count() == 1
        page.locator(".candidate").first.click()
        page.locator("[name=grams]").first.fill("200")
        page.locator(".remove").last.click()
        page.get_by_label("Note").fill(note)
        page.locator("#save").click()
        wait_for_meal_page(page, "19:00")
        page.goto(meal_url)
        expect(page.locator("#meal h3")).to_contain_text(f"{compute_kcal('oatmeal', 200):.0f} kcal")
        expect(page.locator("table")).to_contain_text(f"by {UNSAFE_ID}")
        expect(page.locator("table")).to_contain_text(note)
        (path,) = (log_directory / "_corrections/P01").iterdir()
        original_bytes = path.read_bytes()
        page.locator("table button").click()
        expect(page.locator("#notices")).to_contain_text(
            f"Undone: {UNSAFE_ID} corrected the meal at 08:00: oatmeal 200 g"
        )
        expect(page.locator("#meal h3")).to_contain_text(f"{original_kcal:.0f} kcal")
    assert (read_meals_by_hour(log_directory).kcal[8], read_meals_by_hour(log_directory).review.isna().all()) == (
        original_kcal,
        True,
    )
    assert (path.read_bytes(), len(list(path.parent.iterdir()))) == (original_bytes, 2)


def test_ordering_with_tie_is_saved_and_resumed(page, log_directory):
    with serve_app(log_directory) as url:
        page.goto(url.replace("/?", "/order?"))
        shown_frame_ids = [card.get_attribute("data-frame") for card in page.locator("[data-place]").all()]
        pivot_frame_id = page.locator(".card", has_text="pivot").get_attribute("data-frame")
        page.keyboard.type("2213\n")
        expect(page.locator("main")).to_contain_text("1 ordering")
    (ordering,) = read_orderings(LogStore(Directory(log_directory)))
    assert {meal.served_frame_id: meal.rank for meal in ordering.meals} == dict(
        zip(shown_frame_ids, (2, 2, 1, 3), strict=True)
    )
    assert ordering.meals[0].served_frame_id == pivot_frame_id
    with serve_app(log_directory) as url:
        page.goto(url.replace("/?", "/order?"))
        expect(page.locator("main")).to_contain_text("1 ordering")


def measure_sharpness(jpeg):
    """Return whether the checkerboard in `jpeg` is sharp on the plate, and whether it is in a corner."""
    pixels = np.asarray(Image.open(io.BytesIO(jpeg)).convert("L"), float)
    return pixels[120:145, 145:175].std() > 50, pixels[:30, :30].std() > 50


def test_background_is_blurred_until_unblur_is_recorded(page, log_directory):
    with serve_app(log_directory) as url:
        page.goto(url)
        page.keyboard.press("Enter")
        wait_for_meal_page(page, "19:00")
        image = page.locator(".shot:visible img")
        image_url = image.evaluate("image => image.src")
        assert measure_sharpness(page.request.get(image_url).body()) == (True, False)
        assert page.request.get(f"{image_url}&clear=1").status == 403
        assert not (log_directory / "_reveals").exists()
        with page.expect_response(f"{image_url}&clear=1") as unblurred_response:
            page.keyboard.press("v")
        assert measure_sharpness(unblurred_response.value.body()) == (True, True)
    (record,) = (json.loads(path.read_text()) for path in (log_directory / "_reveals/P01").iterdir())
    assert record["who"] == "me"
    assert any(frame_id in image_url for frame_id in record["frame_ids"])


def test_every_route_requires_token_same_origin_and_loopback_host(client):
    for rule in client.application.url_map.iter_rules():
        path = re.sub("<.+?>", "page.js", rule.rule)
        method = "POST" if "POST" in rule.methods else "GET"
        for token, headers in (
            ("", {}),
            ("wrong", {}),
            ("secret", {"Origin": "http://localhost:1"}),
            ("secret", {"Host": "example.test"}),
        ):
            response = client.open(path, method=method, query_string={"token": token}, headers=headers)
            assert response.status_code == (400 if "Host" in headers else 403), (path, token, headers)
            assert "secret" not in response.text
    assert client.get("/?token=secret").status_code == 200


def test_script_and_style_sheets_are_served(client):
    html = client.get("/?token=secret").text
    assert "--green:" in html  # The shared style sheet.
    assert ".verdicts {" in html  # The app's own.
    with client.get(re.search(r'<script defer src="(.+?)"', html)[1]) as response:
        assert (response.status_code, response.mimetype) == (200, "text/javascript")
        assert response.data == files("platelog.review").joinpath("static/page.js").read_bytes()


def test_queue_has_pages_and_lists_reviewed_meals(tmp_path):
    menu = {hour: {"toast": 80} for hour in range(8, 21)}
    log_directory = write_study(tmp_path, [make_participant("P01", dict.fromkeys(range(4), menu))])
    meal_id = read_meals_by_hour(log_directory).meal_id.iloc[0]
    with open_client(log_directory) as client:
        first_page = client.get("/?token=secret").text
        assert "1 to 50 of 52" in first_page
        next_url = re.search(r'href="([^"]+)">Next<', first_page)[1].replace("&amp;", "&")
        assert "51 to 52 of 52" in client.get(next_url).text
        meal_url = f"/meal?token=secret&id=P01&meal={meal_id}"
        version = re.search(r'data-version="(\w+)"', client.get(meal_url).text)[1]
        assert client.post(meal_url, json={"version": version, "eaten": False, "lines": []}).status_code == 200
    with open_client(log_directory) as client:
        assert re.findall(r"meal=([\w-]+)", client.get("/?token=secret&show=reviewed").text) == [meal_id]


def test_image_route_serves_only_frames_of_participant(client, log_directory):
    served_frame_id = read_meals_by_hour(log_directory).served_frame_id[8]
    for participant_id, frame_id, expected_status in (
        ("P01", served_frame_id, 200),
        (UNSAFE_ID, served_frame_id, 404),
        ("..", served_frame_id, 404),
        ("P01", "../x", 404),
    ):
        response = client.get("/picture", query_string={"token": "secret", "id": participant_id, "frame": frame_id})
        assert response.status_code == expected_status


def test_app_hides_withdrawn_participant_before_purge(client, log_directory):
    meal = read_meals_by_hour(log_directory).loc[8]
    store = LogStore(Directory(log_directory))
    record_withdrawal(store, plan_withdrawal(store, "P01", None))
    assert "P01" not in client.get("/?token=secret").text
    for path in (f"/meal?meal={meal.meal_id}", f"/picture?frame={meal.served_frame_id}"):
        assert client.get(f"{path}&id=P01&token=secret").status_code == 404


@pytest.mark.parametrize(
    ("form", "expected_status", "expected_message"),
    [
        ({"version": "stale"}, 409, "has changed"),
        ({"lines": [{"food": "'; drop", "grams": 1, "percent": 100}]}, 400, "no food named"),
        ({"lines": [{"food": "toast", "grams": -1, "percent": 100}]}, 400, "grams"),
        ({"lines": [{"food": "toast", "grams": "nan", "percent": 100}]}, 400, "grams"),
        ({"lines": [{"item": 9, "food": "toast", "grams": 1, "percent": 100}]}, 400, "no such item"),
        ({"note": "x" * 200_000}, 413, "exceeds"),
    ],
)
def test_invalid_verdict_is_rejected_and_not_written(client, log_directory, form, expected_status, expected_message):
    response = submit_verdict(client, log_directory, 8, **form)
    assert response.status_code == expected_status
    assert expected_message in response.text
    assert not (log_directory / "_corrections").exists()


def test_verdict_is_published_after_lease_is_released(client, log_directory):
    with LogStore(Directory(log_directory)).open_for_writing():
        assert submit_verdict(client, log_directory, 19, eaten=False).status_code == 200
        assert "19:00</a>" not in client.get("/?token=secret").text
        assert "19:00</a>" in client.get("/?token=secret&show=reviewed").text
        assert read_meals_by_hour(log_directory).status[19] == "measured"
    deadline = time.monotonic() + 60
    while read_meals_by_hour(log_directory).status[19] == "measured" and time.monotonic() < deadline:
        time.sleep(0.2)
    assert read_meals_by_hour(log_directory).status[19] == "seen_only"


@pytest.mark.slow
def test_review_command_prints_url_and_publishes_on_sigterm(page, log_directory):
    arguments = [sys.executable, "-m", "platelog", "review", log_directory, "--sample", "1", "--reviewer", "auditor"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            page.goto(process.stdout.readline().split()[1])
            connections = psutil.Process(process.pid).net_connections()
            assert [connection.laddr.ip for connection in connections if not connection.raddr] == ["127.0.0.1"]
            page.get_by_role("link", name="Review 1 meal").click()
            wait_for_meal_page(page, "2026")
            page.keyboard.press("Enter")
            expect(page.locator("h1")).to_have_text("Audit")
        finally:
            process.terminate()
    assert process.returncode == 0
    assert list(open_log(log_directory).pandas("meals").reviewed_by.dropna()) == ["auditor"]


def test_audit_sample_is_determined_by_seed(client):
    def list_sampled_meal_ids(seed):
        text = client.get(f"/?token=secret&show=audit&sample=3&seed={seed}").text
        return tuple(part[:16] for part in text.split("meal=")[1:])

    assert list_sampled_meal_ids(1) == list_sampled_meal_ids(1)
    assert len(list_sampled_meal_ids(1)) == 3
    assert len({list_sampled_meal_ids(seed) for seed in range(4)}) > 1


def test_report_with_photos_blurs_background(page, log_directory, tmp_path):
    invoke_cli("report", log_directory, tmp_path / "own", "--participant", "P01", "--photos")
    page.goto((tmp_path / "own/index.html").as_uri())
    image_urls = [image.get_attribute("src") for image in page.locator("td img").all()]
    assert [measure_sharpness(b64decode(image_url.partition(",")[2])) for image_url in image_urls] == [
        (True, False)
    ] * 3
    with pytest.raises(PlatelogError, match="--study"):
        invoke_cli("report", log_directory, tmp_path / "own", "--photos", "--study", tmp_path / "gone")


def test_empty_log_has_nothing_to_review(page, tmp_path):
    with serve_app(write_study(tmp_path, [])) as url:
        page.goto(url)
        expect(page.locator(".empty")).to_contain_text("No meal is waiting")
        page.get_by_role("link", name="Order meals").click()
        expect(page.locator(".empty")).to_contain_text("at least four")
