"""A study's settings: `study.toml`, with overrides from the command line."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Mapping
from datetime import time, timedelta, timezone, tzinfo
from functools import cache
from typing import Any, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from platelog.errors import PlatelogError
from platelog.schemas.choices import PortionMethod
from platelog.schemas.local_dates import MIDNIGHT, parse_time_of_day

DateOrder = Literal["dmy", "mdy", "ymd"]

TIME_CODES = {"Y": r"\d{4}", "b": "[a-z]{3}", "s": r"\d{9,10}"} | dict.fromkeys("ymdHMS", r"\d\d")
"""The regular expression for each code that may follow a % in `time_pattern`."""

_MAX_WILDCARD_COUNT = 3


@cache
def parse_timezone(name: str) -> tzinfo:
    """Return the zone for an IANA `name` in any letter case, or for a fixed offset such as UTC+1 or -05:30."""
    if match := re.fullmatch(r"(?:UTC|GMT)? ?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?", name.upper()):
        sign, hours, minutes = match.groups()
        offset = timedelta(hours=int(hours), minutes=int(minutes or 0))
        return timezone(-offset if sign == "-" else offset)
    canonical_names = {zone_name.lower(): zone_name for zone_name in available_timezones()}
    if canonical_name := canonical_names.get(name.lower().replace(" ", "_")):
        return ZoneInfo(canonical_name)
    advice = _suggest_name(name, canonical_names.values()) or "write one like Europe/Berlin"
    raise ValueError(f"{name!r} is no time zone; {advice}")


class Settings(BaseModel):
    """The keys of `study.toml`. Their descriptions appear in docs/reference.md."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    timezone: str | None = Field(default=None, description="The participants' time zone, as an IANA name")
    camera_timezone: str | None = Field(
        default=None, description="The time zone of the cameras' clocks, if it differs from `timezone`"
    )
    time_pattern: str | None = Field(
        default=None, max_length=200, description="The format of the capture time in a frame's path"
    )
    use_file_dates: bool = Field(
        default=False, description="Use the file's modification time for a frame with no other capture time"
    )
    date_order: DateOrder | None = Field(
        default=None, description="The order of day, month and year in a sheet whose dates do not show it"
    )
    participant_depth: int | None = Field(
        default=None, ge=1, le=4, description="The directory level of the participants: 2 for STUDY/<site>/<id>"
    )
    meal_gap_minutes: float = Field(
        default=15.0, gt=0, le=240, description="An eating occasion ends after this long without eating"
    )
    unworn_gap_minutes: float = Field(default=4.0, gt=0, le=240, description="A longer gap between frames is non-wear")
    day_starts_at: time = Field(
        default=MIDNIGHT, description="The local time at which a day starts; participants.csv may override it"
    )
    valid_day_hours: float = Field(default=12.0, ge=0, le=24, description="The minimum wear time of a valid day")
    small_meal_kcal: float = Field(
        default=50.0, ge=0, le=1000, description="A meal with less energy is flagged `small`"
    )
    shared_dish_share: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="The wearer's share of a dish that several eat from; participants.csv may override it",
    )
    screen_threshold: float = Field(
        default=0.4,
        ge=0,
        le=1,
        description="Frames with a lower `food_score` reach the scene model only while the wearer is stationary",
    )
    portion_method: PortionMethod = Field(
        default="fused", description="The portion size estimator; `fused` combines several"
    )
    healthiness_threshold: float = Field(
        default=45.0, ge=0, le=100, description="A meal or a participant's mean with a lower `healthiness` is low"
    )
    hei_threshold: float = Field(default=45.0, ge=0, le=100, description="A lower HEI-2020 sets `needs_review`")
    menu_only: bool = Field(
        default=False, description="Restrict food recognition to the foods in the study's foods.csv"
    )
    recogniser: Literal["encoder", "bag-of-features"] = Field(default="encoder", description="The food classifier")

    @field_validator("timezone", "camera_timezone")
    @classmethod
    def _validate_timezone(cls, zone_name: str | None) -> str | None:
        if zone_name is not None:
            parse_timezone(zone_name)
        return zone_name

    @field_validator("day_starts_at", mode="before")
    @classmethod
    def _parse_day_starts_at(cls, value: object) -> time:
        return parse_time_of_day(str(value))  # TOML has a type for times, too.

    @field_validator("time_pattern")
    @classmethod
    def _validate_time_pattern(cls, pattern: str | None) -> str | None:
        if pattern is None:
            return None
        codes = sorted(code.replace("y", "Y").replace("b", "m") for code in re.findall("%(.?)", pattern))
        if codes not in (["s"], sorted("YmdHM"), sorted("YmdHMS")):
            raise ValueError(f"{pattern!r} needs each of %Y, %m, %d, %H, %M and %S once, as in img_%Y%m%d_%H%M%S")
        wildcard_count = pattern.count("*")
        if wildcard_count > _MAX_WILDCARD_COUNT:
            raise ValueError(f"{pattern!r} has {wildcard_count} wildcards (*); expected at most {_MAX_WILDCARD_COUNT}")
        return pattern


def parse_settings(toml: bytes, overrides: Mapping[str, Any]) -> Settings:
    """Return the settings in `toml`, the content of `study.toml`, with the `overrides` that are not None."""
    try:
        file_values = tomllib.loads(toml.decode("utf-8-sig"))
    except ValueError as error:
        raise PlatelogError(f"study.toml is not TOML in UTF-8: {error}") from error
    override_values = {name: value for name, value in overrides.items() if value is not None}
    try:
        return Settings(**file_values | override_values)
    except ValidationError as error:
        raise PlatelogError("\n".join(map(_format_validation_error, error.errors()))) from error


def _format_validation_error(details: Mapping[str, Any]) -> str:
    """Return the message for one entry of pydantic's `ValidationError.errors()`."""
    name = details["loc"][0]
    if details["type"] == "extra_forbidden":
        advice = _suggest_name(name, Settings.model_fields) or f"there are {', '.join(Settings.model_fields)}"
        return f"Unknown setting {name!r} in study.toml; {advice}."
    if details["type"] == "value_error":
        return f"Setting {name}: {details['ctx']['error']}."
    return f"Setting {name}: {details['msg']}, not {details['input']!r}."


def _suggest_name(unknown_name: str, known_names: Iterable[str]) -> str | None:
    """Return a phrase that names the closest of `known_names`, or None if none is close."""
    matches = difflib.get_close_matches(unknown_name, sorted(known_names), 1)
    return f"the nearest is {matches[0]!r}" if matches else None
