import io
import json
from datetime import UTC, datetime

import numpy as np
import pytest
from PIL import ExifTags, Image

from platelog.cameras.capture_times import read_camera_time
from platelog.cameras.decoding import BadImageError, decode_image, open_image
from platelog.cameras.metadata import MetadataReader, get_skip_reason, index_files
from platelog.schemas.records import FileInfo
from platelog.schemas.settings import Settings
from tests.support import encode_jpeg

AUTOGRAPHER_PATH = "P/DATA/2018_01_02/12/B00000003_21I88H_20180102_121239E.jpg"
SIDECARS = {
    "P/card2/DATA/IMAGE_TABLE.TXT": b"#dt ,id\n2018-07-02T12:12:40+0100,B00000003_21I88H_20180702_121239,4032\nbro",
    "P/DATA/SENSOR.CSV": b"VER,2\r\nRTC,2006,11,20,23,35,54\r\nCAM,23,36,07,00325305.JPG,P\r\nACC,23,59,59,0,1,0\r\n"
    b"CAM,xx,,,,\r\nCAM,00,00,21,00325306.JPG,T\r\n",
}
TIME_TAGS = {"DateTimeOriginal": "2024:05:06 07:08:09"}


def read_metadata(path, sidecars=SIDECARS, **settings):
    modification_time = datetime(2020, 1, 2, 3, 4, tzinfo=UTC)
    find_file = index_files(FileInfo(sidecar_path, 1, "0") for sidecar_path in sidecars)
    reader = MetadataReader(find_file, sidecars.get, Settings(**settings))
    return reader.read_metadata(FileInfo(path, 1, str(modification_time.timestamp())))


def describe_camera_time(path, tags, **settings):
    """Return the capture time and its source for a JPEG file at `path` with these EXIF `tags`."""
    with open_image(encode_jpeg(np.zeros((8, 8, 3), np.uint8), **tags)) as image:
        time, source = read_camera_time(read_metadata(path, **settings), image)
    return f"{time.isoformat()} {source}"


@pytest.mark.parametrize(
    ("path", "tags", "expected"),
    [
        (AUTOGRAPHER_PATH, {}, "2018-01-02T12:12:39 file_name"),
        ("P/IMG_1.jpg", {"DateTimeOriginal": "2026:06:02 24:05:00"}, "2026-06-02T00:05:00 exif"),
        (AUTOGRAPHER_PATH.lower(), {"DateTimeOriginal": "0000:00:00 00:00:00"}, "2018-01-02T12:12:39 file_name"),
        (AUTOGRAPHER_PATH, {"DateTime": "2024:05:06 07:08:09"}, "2018-01-02T12:12:39 file_name"),
        (AUTOGRAPHER_PATH.replace("2018", "2000"), TIME_TAGS, "2024-05-06T07:08:09 exif"),
        ("P/card2/DATA/12/B00000003_21I88H_20180702_121239E.JPG", {}, "2018-07-02T12:12:39+01:00 file_name"),
        ("P/2015/03/09/123059.jpg", {}, "2015-03-09T12:30:59+00:00 file_name"),
        ("P/DATA/H00/M00/00325305.JPG", {}, "2006-11-20T23:36:07 sidecar"),
        ("P/DATA/H00/M00/00325306.jpg", {}, "2006-11-21T00:00:21 sidecar"),
        ("P/100GOPRO/G0010001.JPG", {"DateTimeOriginal": "2024:05:06 07:08:09\0"}, "2024-05-06T07:08:09 exif"),
        ("P/a.jpg", TIME_TAGS | {"OffsetTimeOriginal": "-05:00"}, "2024-05-06T07:08:09-05:00 exif"),
        ("P/a.jpg", TIME_TAGS | {"OffsetTimeOriginal": "   :  "}, "2024-05-06T07:08:09 exif"),
    ],
)
def test_capture_time_of_known_devices_needs_no_setting(path, tags, expected):
    assert describe_camera_time(path, tags) == expected


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("%Y%m%d_%H%M%S", "P/aim2_0042_20240506_070809_1.jpg", "2024-05-06T07:08:09 file_name"),
        ("%b.%d.%y/*%H-%M-%S", "P/May.06.24/ID7/cam 07-08-09.jpg", "2024-05-06T07:08:09 file_name"),
        ("img%s", "P/IMG1714979289123.jpg", "2024-05-06T07:08:09+00:00 file_name"),
    ],
)
def test_time_pattern_parses_other_file_names(pattern, path, expected):
    assert describe_camera_time(path, {}, time_pattern=pattern) == expected


def test_file_date_is_an_opt_in_fallback():
    with pytest.raises(BadImageError, match="use_file_dates"):
        describe_camera_time("P/IMG_1.jpg", {})
    assert describe_camera_time("P/IMG_1.jpg", {}, use_file_dates=True) == "2020-01-02T03:04:00+00:00 file_date"
    assert describe_camera_time("P/IMG_1.jpg", TIME_TAGS, use_file_dates=True) == "2024-05-06T07:08:09 exif"


@pytest.mark.parametrize(
    ("gravity", "orientation"),
    [
        ([-1020, 90, 300], 1),
        ([1000, -80, 0], 3),
        ([100, 980, 200], 6),
        ([30, -1100, 0], 8),
        ([40, 9, 1100], 1),
        ("?", 1),
    ],
)
def test_narrative_rotation_matches_exif_orientation_and_applies_once(gravity, orientation):
    sidecars = {"P/2015/03/09/meta/123059.json": json.dumps({"acc_data": {"samples": [gravity]}}).encode()}
    quarter_turns = read_metadata("P/2015/03/09/123059.jpg", sidecars).quarter_turns
    image = Image.fromarray(np.arange(18, dtype=np.uint8).reshape(2, 3, 3))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    untagged_file, tagged_file = io.BytesIO(), io.BytesIO()
    image.save(untagged_file, "PNG")
    image.save(tagged_file, "PNG", exif=exif)
    expected = decode_image(tagged_file.getvalue())
    for file in (untagged_file, tagged_file):
        assert np.array_equal(decode_image(file.getvalue(), quarter_turns=quarter_turns), expected)


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        (AUTOGRAPHER_PATH, None),
        ("P/100APPLE/IMG_1.HEIC", None),
        ("P/DATA/12/640_480/B00000003_21I88H_20180102_1212394.jpg", "preview"),
        ("P/DATA/image_table.txt", "sidecar"),
        ("P/._IMG_1.jpg", "litter"),
        ("P/.Trashes/501/IMG_1.jpg", "litter"),
        ("P/Thumbs.db", "litter"),
        ("P/clip.mp4", "other"),
    ],
)
def test_skip_reason_is_derived_from_path(path, reason):
    assert get_skip_reason(path) == reason
