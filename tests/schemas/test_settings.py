import pytest

from platelog.errors import PlatelogError
from platelog.schemas.settings import parse_settings


def test_settings_accept_bom_and_crlf_and_apply_overrides():
    toml = '\ufefftimezone = "Asia/Tokyo"\r\nvalid_day_hours = 10\r\n'.encode()
    assert parse_settings(toml, {"timezone": None}).timezone == "Asia/Tokyo"
    settings = parse_settings(toml, {"timezone": "UTC"})
    assert (settings.timezone, settings.valid_day_hours) == ("UTC", 10)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        (b"meal_gap_minute = 10", "Unknown setting 'meal_gap_minute'.*'meal_gap_minutes'"),
        (b"[study]\ntimezone = 'UTC'", "Unknown setting 'study'"),
        (b"self = 1", "Unknown setting 'self'"),
        (b"timezone = 'Europe/Berlim'", "'Europe/Berlim' is no time zone.*Europe/Berlin"),
        (b"valid_day_hours = 25", "valid_day_hours.*24, not 25"),
        (b"valid_day_hours = nan", "valid_day_hours"),
        (b"valid_day_hours = true", "valid_day_hours.*number"),
        (b"valid_day_hours = 10,5", "study.toml.*line 1"),
        ("timezone = 'UTC'".encode("utf-16"), "study.toml.*UTF-8"),
    ],
)
def test_invalid_setting_is_named_in_error(toml, message):
    with pytest.raises(PlatelogError, match=message):
        parse_settings(toml, {})
