from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from platelog.cameras.timestamps import TimestampResolver
from platelog.schemas.enrolment import Participant, Period, TimeRange
from platelog.schemas.records import UnusedFile
from platelog.schemas.settings import Settings
from tests.support import make_frame

JUNE = TimeRange(datetime(2026, 6, 1), datetime(2026, 6, 30))


def resolve_time(camera_time, participant=None, **settings):
    """Return the resolved times of a frame at the ISO 8601 `camera_time` as text, or the reason that it is unused."""
    frame = replace(make_frame(0), camera_time=datetime.fromisoformat(camera_time))
    (result,) = TimestampResolver(participant or Participant(), Settings(**settings)).resolve_frames([frame])
    if isinstance(result, UnusedFile):
        return result.reason
    suffix = ", assumed" if result.zone_assumed else ""
    return f"{result.captured_at:%d %H:%M} UTC, {result.local_time:%d %H:%M} local{suffix}"


@pytest.mark.parametrize(
    ("camera_time", "settings", "expected"),
    [
        ("2026-06-02T00:30", {}, "02 00:30 UTC, 02 00:30 local, assumed"),
        ("2026-06-02T00:30", {"timezone": "Europe/Berlin"}, "01 22:30 UTC, 02 00:30 local"),
        ("2026-06-01T23:30+00:00", {"timezone": "Europe/Berlin"}, "01 23:30 UTC, 02 01:30 local"),
        ("2026-06-01T23:30-05:00", {}, "02 04:30 UTC, 01 23:30 local"),
        ("2026-06-01T23:30", {"timezone": "Europe/Berlin", "camera_timezone": "UTC+1"}, "01 22:30 UTC, 02 00:30 local"),
        ("1970-01-01T00:03", {}, "unset_clock"),
        ("1999-12-31T23:59", {}, "unset_clock"),
        ("2000-01-01T00:03", {}, "unset_clock"),
        ("0001-01-01T00:00", {"timezone": "Asia/Tokyo"}, "unset_clock"),
    ],
)
def test_camera_time_resolves_to_utc_and_local_time(camera_time, settings, expected):
    assert resolve_time(camera_time, **settings) == expected


def test_period_applies_its_zone_and_clock_correction():
    july = TimeRange(datetime(2026, 7, 1), datetime(2026, 7, 30))
    correction = datetime(2026, 7, 5, 9) - datetime(2000, 1, 1)
    periods = (
        Period("1", JUNE, "America/New_York", None, timedelta(minutes=-7)),
        Period("2", july, correction=correction),
    )
    camera_times = ("2026-06-02T12:07", "2000-01-01T00:30", "2026-05-02T12:00", "1970-01-01T00:00")
    assert [
        resolve_time(camera_time, Participant(periods=periods), timezone="UTC") for camera_time in camera_times
    ] == [
        "02 16:00 UTC, 02 12:00 local",
        "05 09:30 UTC, 05 09:30 local",
        "outside_period",
        "unset_clock",
    ]


def test_exclusion_is_in_local_time():
    participant = Participant(exclusions=(TimeRange(datetime(2026, 6, 2, 12), datetime(2026, 6, 2, 13)),))
    assert resolve_time("2026-06-02T10:30+00:00", participant, timezone="Europe/Berlin") == "excluded"
    assert (
        resolve_time("2026-06-02T12:30+00:00", participant, timezone="Europe/Berlin") == "02 12:30 UTC, 02 14:30 local"
    )
