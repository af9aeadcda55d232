"""Builders of small studies and of records, and helpers that run the command line in a subprocess."""

import io
import os
import subprocess
import sys
import time
import zlib
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
from PIL import ExifTags, Image

from platelog.cameras.timestamps import TimestampResolver
from platelog.diet.wear import assign_wear_time
from platelog.schemas.enrolment import Participant
from platelog.schemas.records import (
    Box,
    Candidate,
    CaptureMetadata,
    DishDetection,
    DishObservation,
    FileInfo,
    Frame,
    FrameInference,
    ImageStatistics,
    Item,
    ScenePrediction,
)
from platelog.schemas.settings import Settings
from platelog.schemas.tables import SHARDED_TABLES
from platelog.training.simulator import render_random_meal, render_random_room

MORNING = datetime(2026, 6, 1, 8)
PLATE = (DishDetection("plate", Box(0.1, 0.1, 0.9, 0.9)),)
UNSEEN_SEED = 10_000
"""Seeds from this value on generate meals that the heads were not trained on."""

_CLI_TIMEOUT_SECONDS = 1800
_POLL_INTERVAL_SECONDS = 0.1
_ROOM_SIZE = (320, 240)


def run_cli(*arguments, **variables):
    """Return the completed process of `python -m platelog`, run with these additional environment `variables`."""
    command = [sys.executable, "-m", "platelog", *map(str, arguments)]
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=_CLI_TIMEOUT_SECONDS)


def run_cli_expecting_error(*arguments, **variables):
    """Return the stderr of a command that must fail with one error message and no traceback."""
    result = run_cli(*arguments, **variables)
    assert result.returncode != 0, result.stdout
    assert "Traceback" not in result.stderr, result.stderr
    assert result.stderr.count("Error: ") == 1, result.stderr
    return result.stderr


def encode_jpeg(pixels, **tags):
    """Return `pixels` as a JPEG file with the named EXIF `tags`."""
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in tags.items()}
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=90, exif=exif)
    return buffer.getvalue()


def write_frames(directory, pixels, start, count, seconds=60):
    """Write `count` Autographer frames of one scene, `seconds` apart, each shifted slightly as by a worn camera."""
    directory.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        capture_time = start + timedelta(seconds=seconds * index)
        shift = index % 3 * len(pixels) // 100
        data = encode_jpeg(pixels[shift:, shift:], DateTimeOriginal=f"{capture_time:%Y:%m:%d %H:%M:%S}")
        (directory / f"B00000000_21TEST_{capture_time:%Y%m%d_%H%M%S}E.JPG").write_bytes(data)


def write_hour(directory, seed, start=MORNING):
    """Write 27 frames: 20 minutes in a room, 4 minutes at a meal, and 36 minutes in another room."""
    first_room = render_random_room(UNSEEN_SEED + seed, _ROOM_SIZE)
    meal = render_random_meal(UNSEEN_SEED + seed).image
    second_room = render_random_room(UNSEEN_SEED + seed + 1, _ROOM_SIZE)
    write_frames(directory, first_room, start, count=10, seconds=120)
    write_frames(directory, meal, start + timedelta(minutes=20), count=4)
    write_frames(directory, second_room, start + timedelta(minutes=24), count=13, seconds=180)


def read_log(log_directory):
    """Return a DataFrame for each sharded table, by name."""
    return {table.name: pd.read_parquet(log_directory / table.name) for table in SHARDED_TABLES}


def assert_same_log(first_directory, second_directory):
    """Assert that two logs have equal keys and text, and floats within 0.1%."""
    first_tables = read_log(first_directory)
    second_tables = read_log(second_directory)
    for table in SHARDED_TABLES:
        first_rows = first_tables[table.name].sort_values(list(table.key), ignore_index=True)
        second_rows = second_tables[table.name].sort_values(list(table.key), ignore_index=True)
        if table.name == "items":
            for first, second in zip(first_rows.pop("candidates"), second_rows.pop("candidates"), strict=True):
                assert _get_values(first, "food") == _get_values(second, "food")
                np.testing.assert_allclose(_get_values(first, "weight"), _get_values(second, "weight"), atol=1e-3)
        pd.testing.assert_frame_equal(first_rows, second_rows, rtol=1e-3, atol=1e-6, obj=table.name)


def _get_values(candidates, field):
    return [candidate[field] for candidate in candidates]


def wait_until(condition, timeout_seconds=120):
    """Poll `condition` and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition returned {result!r} for {timeout_seconds} s"
        time.sleep(_POLL_INTERVAL_SECONDS)
    return result


def make_rng(*key):
    """Return a generator whose seed depends only on `key`."""
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def make_frame(minute, score=0.0, path=None, location=None, pose=None, peak_brightness=200, sharpness=5.0):
    """Return a frame captured `minute` minutes after MORNING, with the food score `score`.

    Frames with the same location key have the same colours, and those with the same `pose` the same layout. By default
    both differ for every `minute`.
    """
    layout = make_rng(pose or minute).integers(-300, 300, 16).tolist()
    color_quantiles = make_rng(location or minute).integers(0, 255, 15).tolist()
    color_quantiles[4] = peak_brightness
    statistics = ImageStatistics(tuple(layout), tuple(color_quantiles), sharpness)
    file = FileInfo(path or f"P/{minute:09.2f}.jpg", 1, "0")
    camera_time = MORNING + timedelta(minutes=minute)
    return Frame(file, f"frame-{minute:g}", camera_time, "exif", score, statistics, CaptureMetadata())


def resolve_timed_frames(frames, participant=None, **settings):
    """Return `frames` as timed frames in order of capture, with their wear time."""
    resolver = TimestampResolver(participant or Participant(), Settings(**settings))
    timed_frames = sorted(resolver.resolve_frames(frames), key=lambda timed_frame: timed_frame.captured_at)
    return assign_wear_time(timed_frames, resolver.participant.exclusions, resolver.settings)


def make_timed_frames(minutes, score=0.0):
    return resolve_timed_frames(make_frame(minute, score) for minute in minutes)


def make_item(food, grams, **fields):
    """Return an item whose only candidate is `food`."""
    outlines = (((0.2, 0.2), (0.8, 0.2), (0.5, 0.8)),)
    return Item(0, (Candidate(food, 1.0, 0.9),), grams * 1.2, grams, outlines, log_interval_half_width=0.4, **fields)


def make_observation(*items, appearance=None, kind="plate", box=PLATE[0].box, **fields):
    """Return a 25 cm dish that 1,000 g would cover. By default, its first food seeds its appearance embedding."""
    embedding_seed = appearance or (items[0].food if items else "")
    embedding = tuple(make_rng(embedding_seed).integers(-50, 50, 192).tolist())
    food_area_fraction = sum(item.grams for item in items) / 1000
    return DishObservation(kind, box, 25, embedding, food_area_fraction, items, **fields)


def make_inference(minute, eating=1.0, dishes=PLATE, observations=None, **scores):
    """Return the inference for `make_frame(minute)`. Without dish observations, the frame is not yet measured."""
    scene = ScenePrediction(eating, dishes, **scores)
    return FrameInference(f"frame-{minute:g}", scene, None if observations is None else tuple(observations))
