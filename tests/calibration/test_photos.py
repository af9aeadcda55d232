"""`calibrate --weighed SET`, and its effect on `estimate` and `evaluate`, with the real models."""

import json

import pytest
from PIL import Image

from platelog.errors import PlatelogError
from platelog.training.simulator import render_random_meal, render_random_room
from tests.logs import invoke_cli
from tests.support import UNSEEN_SEED

PHOTO_NAMES = ("0.png", "1.png", "2.png")


@pytest.fixture(scope="module")
def set_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("set")
    for seed, name in enumerate(PHOTO_NAMES):
        Image.fromarray(render_random_meal(UNSEEN_SEED + seed).image).save(directory / name)
    Image.fromarray(render_random_room(UNSEEN_SEED, (320, 240))).save(directory / "room.jpg")
    (directory / "corrupt.jpg").write_text("not an image")
    return directory


@pytest.fixture
def estimate_grams(set_directory, server):
    def run_estimate(*options):
        """Return the grams of solid food in each photo."""
        paths = [set_directory / name for name in PHOTO_NAMES]
        rows = map(json.loads, invoke_cli("estimate", *paths, "--json", "--serving", server, *options).splitlines())
        return [sum(item["grams"] for item in row["items"] if item["healthiness"] is not None) for row in rows]

    return run_estimate


@pytest.fixture
def calibrate_study(tmp_path, set_directory, server):
    def run_calibrate(*lines):
        (set_directory / "labels.csv").write_text("\n".join(lines))
        return invoke_cli("calibrate", tmp_path, "--weighed", set_directory, "--serving", server)

    return run_calibrate


@pytest.mark.slow
def test_estimate_and_evaluate_use_the_calibration(tmp_path, set_directory, server, estimate_grams, calibrate_study):
    def evaluate_set(*options):
        output = invoke_cli("evaluate", set_directory, "--split", "train", "--json", "--serving", server, *options)
        return {metric["measure"]: metric["value"] for metric in map(json.loads, output.splitlines())}

    weighed_grams = [1.6 * grams for grams in estimate_grams()]
    lines = [f"{name},train,{grams:.1f}" for name, grams in zip(PHOTO_NAMES, weighed_grams, strict=True)]
    assert "3 servings" in calibrate_study("image,split,grams", *lines, "0.png,dev,5")
    assert estimate_grams("--study", tmp_path) == pytest.approx(weighed_grams, rel=0.05)
    assert estimate_grams("--study", tmp_path, "--plate-cm", 26) == pytest.approx(estimate_grams("--plate-cm", 26))
    before, after = evaluate_set(), evaluate_set("--study", tmp_path)
    assert after["grams estimated over true"] > 1.3 * before["grams estimated over true"]
    assert after["grams error, direct alone"] == pytest.approx(before["grams error, direct alone"])
    with pytest.raises(PlatelogError, match=r"portion method fused.*portion method direct"):
        estimate_grams("--study", tmp_path, "--method", "direct")


def test_photos_with_a_diameter_calibrate_both_scales(tmp_path, estimate_grams, calibrate_study):
    known_grams = estimate_grams("--plate-cm", 32)
    lines = [
        f"{name};{grams:.1f};32".replace(".", ",").replace(",png", ".png")
        for name, grams in zip(PHOTO_NAMES, known_grams, strict=True)
    ]
    calibrate_study("\ufeffImage;Weight (g);plate_cm", *lines, "room.jpg;100;", "corrupt.jpg;0;", ";;")
    assert estimate_grams("--study", tmp_path, "--plate-cm", 32) == pytest.approx(known_grams, rel=0.02)
    assert sum(estimate_grams("--study", tmp_path)) == pytest.approx(sum(known_grams), rel=0.2)


def test_estimate_selects_a_site_by_name_or_participant(tmp_path, estimate_grams, calibrate_study):
    uncalibrated_grams = estimate_grams()
    (tmp_path / "participants.csv").write_text("id,site\nP01,north\nP02,north")
    lines = [
        f"{name},{factor * grams:.1f},{owner}"
        for name, grams in zip(PHOTO_NAMES, uncalibrated_grams, strict=True)
        for factor, owner in ((1.6, "P01,"), (0.7, ",south"))
    ]
    calibrate_study("image,grams,participant_id,site", *lines)
    for options, expected_factor in ((("--participant", "P02"), 1.6), (("--site", "south"), 0.7)):
        factor = sum(estimate_grams("--study", tmp_path, *options)) / sum(uncalibrated_grams)
        assert factor == pytest.approx(expected_factor, rel=0.15)


@pytest.mark.parametrize(
    ("lines", "expected_message"),
    [
        (("image,grams,group", "0.png,200,a", "1.png,200,a", "2.png,300,b"), "has 2 usable"),
        (("image,grams", "0.png,200", "1.png,0", "2.png,300"), "has 2 usable"),
        (("image,grams", "0.png,200", "1.png,250", "room.jpg,300"), "has 2 usable"),
        (("image,grams", "0.png,200", "1.png,250", "corrupt.jpg,300"), "line 4: corrupt.jpg cannot be measured"),
        (("image,grams", "0.png,200", "1.png,250", "3.png,300"), r"line 4: the photo .*3\.png does not exist"),
        (("image,grams", "0.png,0.2", "1.png,0.25", "2.png,0.3"), "expected grams, not kg"),
        (("image,grams", "0.png,-200"), "line 2, grams: it must be a number"),
        (("image,kg", "0.png,0.2"), "expected grams, kcal or both"),
        (("image,grams,plate_cm", "0.png,200,260"), "line 2, plate_cm: it must be 5 to 60"),
        (("image,grams,split", "0.png,200,dev"), "has the splits dev; expected train"),
    ],
)
def test_bad_labels_write_nothing(tmp_path, calibrate_study, lines, expected_message):
    with pytest.raises(PlatelogError, match=expected_message):
        calibrate_study(*lines)
    assert not list(tmp_path.iterdir())
