"""A real face, Matplotlib's public-domain portrait, stays unreadable in every view until it is unblurred."""

import io
from base64 import b64decode

import numpy as np
import pytest
from matplotlib.cbook import get_sample_data
from PIL import Image
from playwright.sync_api import expect
from scipy.ndimage import gaussian_filter

from platelog.report.obscuring import keep_shapes, obscure_background
from tests.browser import LAPTOP_VIEWPORT
from tests.logs import invoke_cli, make_participant
from tests.review.studies import write_study
from tests.review.support import add_faint_food, open_day, send_keys, serve_app

FRAME_SIZE = (640, 480)
BESIDE_PLATE_BOX = (0, 0, 160, 192)
CLOSE_UP_BOX = (190, 60, 450, 372)
MAX_FEATURE_CONTRAST = 0.25  # A frame of 32 x 24 pixels, in which this face can be recognised, exceeds it.


def draw_face(box):
    """Return a frame in which the face, from the brows to the chin, fills `box`."""
    frame = Image.new("RGB", FRAME_SIZE, (150, 140, 130))
    with get_sample_data("grace_hopper.jpg") as file:
        frame.paste(Image.open(file).resize((box[2] - box[0], box[3] - box[1]), box=(165, 110, 365, 350)), box)
    return frame


def measure_features(image, box):
    """Return the contrast in the inner face at 8 to 16 cycles across it, the band that identifies people."""
    left, top, right, bottom = np.multiply(box, image.width / FRAME_SIZE[0])
    face = np.asarray(image.convert("L").resize((100, 120), box=(left, top, right, bottom)), float)
    return (gaussian_filter(face, 1.5) - gaussian_filter(face, 3))[25:95, 20:80].std()


def compute_feature_contrast(image, box):
    return measure_features(image, box) / measure_features(draw_face(box), box)


def test_measure_tells_readable_face_from_obscured_one():
    frame = draw_face(CLOSE_UP_BOX)
    readable = frame.resize((32, 24), Image.Resampling.BOX).resize(FRAME_SIZE, Image.Resampling.BICUBIC)
    assert compute_feature_contrast(readable, CLOSE_UP_BOX) > MAX_FEATURE_CONTRAST
    assert compute_feature_contrast(obscure_background(frame, None, keep_shapes), CLOSE_UP_BOX) < MAX_FEATURE_CONTRAST


@pytest.mark.slow
def test_face_is_unreadable_in_every_view(page, tmp_path):
    def select_box(frame):
        return BESIDE_PLATE_BOX if frame.food_score > 0.5 else CLOSE_UP_BOX

    def read_contrasts(selector, box):
        expect(page.locator(selector).first).to_be_visible()
        urls = page.locator(selector).evaluate_all("images => images.map(image => image.src)")
        files = [
            b64decode(url.partition(",")[2]) if url.startswith("data:") else page.request.get(url).body()
            for url in urls
        ]
        return [compute_feature_contrast(Image.open(io.BytesIO(file)), box) for file in files]

    state = add_faint_food(make_participant("P01", {0: {hour: {"toast": 80} for hour in (8, 11, 13, 19)}}), 16)
    log_directory = write_study(tmp_path, [state], lambda frame: draw_face(select_box(frame)))
    page.set_viewport_size(LAPTOP_VIEWPORT)
    with serve_app(log_directory) as url:
        open_day(page, url)
        contrasts = read_contrasts(".eaten .frame img[src]", BESIDE_PLATE_BOX)
        send_keys(page, "j")
        expect(page.locator(".possible img[src]")).to_have_count(2)
        expect(page.locator("#preview")).to_have_attribute(
            "src", page.locator(".possible img").first.get_attribute("src").replace("&thumbnail=1", "")
        )
        contrasts += read_contrasts(".possible img, #preview", CLOSE_UP_BOX)
        send_keys(page, "a")
        contrasts += read_contrasts("#viewer img", CLOSE_UP_BOX)
        page.locator("#reveal").click()
        assert min(read_contrasts("#viewer img[src*=clear]", CLOSE_UP_BOX)) > 0.9
        for path in ("/next?", "/order?"):
            page.goto(url.replace("/?", path))
            contrasts += read_contrasts("img:visible", BESIDE_PLATE_BOX)
    invoke_cli("report", log_directory, tmp_path / "report", "--participant", "P01", "--photos")
    page.goto((tmp_path / "report/index.html").as_uri())
    contrasts += read_contrasts("td img", BESIDE_PLATE_BOX)
    assert max(contrasts) < MAX_FEATURE_CONTRAST
