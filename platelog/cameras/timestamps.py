"""Converts camera times to a participant's local time, and applies their periods, exclusions and withdrawal."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta

from platelog.cameras.capture_times import VALID_YEARS
from platelog.cameras.sequences import ClockFault, find_clock_faults
from platelog.schemas.enrolment import Participant, Period, TimeRange
from platelog.schemas.records import FileInfo, Frame, TimedFrame, UnusedFile
from platelog.schemas.settings import Settings, parse_timezone

_MIN_DST_SETBACK = timedelta(minutes=10)
_MAX_CORRECTION_ERROR = timedelta(days=1)  # The camera was off for an unknown time when its clock jumped.


@dataclass(frozen=True)
class TimestampResolver:
    """Resolves one participant's camera times. A `camera_time` is uncorrected, and may have no UTC offset."""

    participant: Participant
    settings: Settings

    @property
    def day_starts_at(self) -> time:
        """It decides `local_date` only. Periods, exclusions and withdrawals are in calendar time."""
        return self.participant.day_starts_at or self.settings.day_starts_at

    @property
    def exclusions(self) -> list[TimeRange]:
        """The exclusions of the sheets and of reviewers, in local time."""
        converted = (
            TimeRange(*(bound and self.to_local_time(bound) for bound in (camera_range.start, camera_range.end)))
            for camera_range in self.participant.private_camera_ranges
        )
        return [*self.participant.exclusions, *converted]

    def find_refusal(self, file: FileInfo, camera_time: datetime) -> UnusedFile | None:
        """Return `file` as skipped or rejected if a frame at `camera_time` must not be used, or else None."""
        period, local_time = self._resolve_period(camera_time)
        if self._is_private(camera_time, local_time):
            return UnusedFile(file, False, "excluded", camera_time=camera_time)
        if not local_time or local_time.year not in VALID_YEARS:
            detail = (
                f"The camera's clock read {camera_time}. Give its clock_correction in periods.csv, "
                "or set the frames' EXIF times, and run again."
            )
            return UnusedFile(file, True, "unset_clock", detail, camera_time=camera_time)
        return None if period else UnusedFile(file, False, "outside_period", camera_time=camera_time)

    def is_excluded(self, camera_time: datetime) -> bool:
        """Return whether an exclusion or a withdrawal covers `camera_time`."""
        return self._is_private(camera_time, self.to_local_time(camera_time))

    def to_local_time(self, camera_time: datetime) -> datetime | None:
        """Return the corrected time in the wearer's zone, or None if it is outside the range of `datetime`."""
        return self._resolve_period(camera_time)[1]

    def find_period(self, camera_time: datetime) -> Period | None:
        """Return the first period that contains `camera_time` after that period's correction, or None."""
        return self._resolve_period(camera_time)[0]

    def resolve_frames(self, frames: Iterable[Frame]) -> Iterator[TimedFrame | UnusedFile]:
        """Yield each of `frames`, in path order, with its resolved time or with the reason that it is unused.

        When daylight saving time ends, an hour repeats. The path order shows where the clock was set back.
        """
        previous_wall_time = datetime.min  # Set only after a frame in a repeated hour.
        for frame in sorted(frames, key=lambda frame: frame.file.path):
            camera_time = frame.camera_time
            wall_time = camera_time.replace(tzinfo=None)
            if wall_time.date() == previous_wall_time.date() and (
                previous_wall_time.fold or previous_wall_time - wall_time > _MIN_DST_SETBACK
            ):
                camera_time = camera_time.replace(fold=1)
                wall_time = wall_time.replace(fold=1)
            period, local_time = self._resolve_period(camera_time)
            previous_wall_time = wall_time if local_time and _is_ambiguous(local_time) else datetime.min
            if unused_file := self.find_refusal(frame.file, camera_time):
                yield unused_file
            elif period and local_time:
                is_zone_assumed = not (any(self._get_zone_names(period)) or camera_time.tzinfo)
                captured_at = local_time.astimezone(UTC)
                yield TimedFrame(frame, captured_at, local_time, is_zone_assumed, period.wave, self.day_starts_at)

    def find_faults(self, camera_times: Mapping[str, datetime]) -> dict[str, ClockFault]:
        """Return by path the clock faults that remain in `camera_times` after the periods' corrections.

        A period with a start and an end confirms the times in it. Where periods correct the clock, a frame outside
        them all has no comparable time.
        """
        has_correction = any(period.correction for period in self.participant.periods)
        local_times = {}
        confirmed_paths = set()
        for path, camera_time in camera_times.items():
            period, local_time = self._resolve_period(camera_time)
            if local_time and (period or not has_correction):
                local_times[path] = local_time
            if period and period.time.start and period.time.end:
                confirmed_paths.add(path)
        return {
            path: fault
            for path, fault in find_clock_faults(local_times).items()
            if not (fault.correction and path in confirmed_paths)
        }

    def is_possibly_private(self, camera_time: datetime, fault: ClockFault) -> bool:
        """Return whether a withdrawal or an exclusion may cover the true time of a frame with this `fault`."""
        local_time = self.to_local_time(camera_time)
        if self.participant.withdrawn_from or not local_time:
            return True
        estimate = local_time + fault.correction
        return any(
            exclusion.intersects_span(estimate - _MAX_CORRECTION_ERROR, estimate + _MAX_CORRECTION_ERROR)
            for exclusion in self.exclusions
        )

    def has_zone(self) -> bool:
        """Return whether the wearer's or the camera's time zone is configured for every period."""
        return all(any(self._get_zone_names(period)) for period in self.participant.periods)

    def _is_private(self, camera_time: datetime, local_time: datetime | None) -> bool:
        """Return whether a frame is excluded or withdrawn. After a withdrawal, an unknown `local_time` is private."""
        if any(private.contains_time(camera_time) for private in self.participant.private_camera_ranges):
            return True
        if local_time and any(exclusion.contains_time(local_time) for exclusion in self.participant.exclusions):
            return True
        withdrawn_from = self.participant.withdrawn_from
        return withdrawn_from is not None and (not local_time or local_time.date() >= withdrawn_from)

    def _resolve_period(self, camera_time: datetime) -> tuple[Period | None, datetime | None]:
        """Return the results of `find_period` and `to_local_time`. Outside all periods, no correction applies."""
        for period in self.participant.periods:
            local_time = self._convert_time(camera_time, period)
            if local_time and period.time.contains_time(local_time):
                return period, local_time
        return None, self._convert_time(camera_time, Period())

    def _convert_time(self, camera_time: datetime, period: Period) -> datetime | None:
        """Return the local time under the correction and zones of `period`, or None on overflow.

        If no zone is known, the camera's clock is treated as UTC.
        """
        wearer_zone, camera_zone = (name and parse_timezone(name) for name in self._get_zone_names(period))
        with suppress(OverflowError):
            # Adding even a zero correction would reset `fold`.
            corrected_time = camera_time + period.correction if period.correction else camera_time
            instant = corrected_time.replace(tzinfo=camera_zone or camera_time.tzinfo or wearer_zone or UTC)
            return instant.astimezone(UTC).astimezone(wearer_zone or instant.tzinfo)
        return None

    def _get_zone_names(self, period: Period) -> tuple[str | None, str | None]:
        """Return the wearer's zone and the camera's zone, each from `period` or else from the settings."""
        return period.timezone or self.settings.timezone, period.camera_timezone or self.settings.camera_timezone


def _is_ambiguous(local_time: datetime) -> bool:
    """Return whether the wall-clock time of `local_time` occurs twice in its zone."""
    return local_time.replace(fold=0).utcoffset() != local_time.replace(fold=1).utcoffset()
