"""A participant's enrolment data: attributes, camera periods, exclusions and withdrawals."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta

from platelog.schemas.study_calibration import ParticipantCalibration

_ADULT_AGE_YEARS = 18


@dataclass(frozen=True)
class TimeRange:
    """A range with inclusive bounds. None is unbounded, and a bound without a UTC offset is in local time."""

    start: datetime | None = None
    end: datetime | None = None

    def contains_time(self, local_time: datetime) -> bool:
        """Return whether the range contains `local_time`, which is in the wearer's zone."""
        return self.intersects_span(local_time, local_time)

    def intersects_span(self, first: datetime, last: datetime) -> bool:
        """Return whether the range overlaps the span from `first` to `last`, which are in the wearer's zone."""
        if self.start is not None and _make_comparable(last, self.start) < self.start:
            return False
        return self.end is None or _make_comparable(first, self.end) <= self.end


@dataclass(frozen=True)
class Period:
    """A time range in which the participant had a camera. A zone of None defaults to the study's setting."""

    wave: str = "1"
    time: TimeRange = TimeRange()
    timezone: str | None = None
    camera_timezone: str | None = None
    correction: timedelta = timedelta()
    """The offset to add to the camera's times."""


@dataclass(frozen=True)
class WaveProfile:
    """The values of `Participant` that participants.csv gives for one wave. None keeps the participant's."""

    age: float | None = None
    weight_kg: float | None = None
    attributes: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Participant:
    """The study's sheets and the log's records about one participant. `age` is in years."""

    plate_cm: float | None = None
    sex: str | None = None
    age: float | None = None
    weight_kg: float | None = None
    site: str | None = None
    attributes: Mapping[str, str] = field(default_factory=dict)
    """The study's own columns of participants.csv."""
    wave_profiles: Mapping[str, WaveProfile] = field(default_factory=dict)
    composition_version: str | None = None
    """A hash of the food tables that apply to `site`, or None if the study has none."""
    calibration: ParticipantCalibration | None = None
    day_starts_at: time | None = None
    """None defaults to the study's setting."""
    shared_dish_share: float | None = None
    """None defaults to the study's setting."""
    periods: tuple[Period, ...] = (Period(),)
    exclusions: tuple[TimeRange, ...] = ()
    private_camera_ranges: tuple[TimeRange, ...] = ()
    """The stretches that reviewers have excluded. They are on the camera's clock, so no setting moves them."""
    retracted: tuple[str, ...] = ()
    """The paths of files and directories that were assigned to this participant by mistake."""
    shared: Mapping[str, str] = field(default_factory=dict)
    """By frame id, the other participant whose directory also contains that frame."""
    corrections: tuple[str, ...] = ()
    """The files that hold the reviewers' corrections."""
    withdrawn_from: date | None = None
    withdrawals_of_others: tuple[str, ...] = ()
    """The withdrawals of other participants whose frames this one held."""
    problems: tuple[str, ...] = ()
    """Error messages about sheet rows that may concern this participant. While there is one, no frame is read."""

    @property
    def is_child(self) -> bool:
        """Whether `age` is known and below 18."""
        return self.age is not None and self.age < _ADULT_AGE_YEARS

    @property
    def is_forgotten(self) -> bool:
        """Whether the withdrawal covers all dates."""
        return self.withdrawn_from == date.min

    @property
    def has_private_times(self) -> bool:
        return bool(self.exclusions or self.private_camera_ranges or self.withdrawn_from)

    def select_wave(self, wave: str) -> "Participant":
        """Return the participant with the age, weight and attributes that they have in `wave`."""
        profile = self.wave_profiles.get(wave)
        if profile is None:
            return self
        attributes = {**self.attributes, **profile.attributes}
        return replace(
            self, age=profile.age or self.age, weight_kg=profile.weight_kg or self.weight_kg, attributes=attributes
        )

    def has_retracted(self, path: str) -> bool:
        """Return whether `path` or one of its ancestors is retracted."""
        return any(f"{path}/".startswith(f"{retracted_path}/") for retracted_path in self.retracted)


def _make_comparable(local_time: datetime, bound: datetime) -> datetime:
    """Return `local_time`, without its zone if `bound` has none."""
    return local_time if bound.tzinfo else local_time.replace(tzinfo=None)
