"""`LOG/_samples`: the random samples of days that were drawn for an audit. The latest one is in effect."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime

from platelog.filesystem import Directory
from platelog.store.log import LogStore
from platelog.store.serialization import read_record, write_record

ROOT = "_samples"


@dataclass(frozen=True)
class SampledDay:
    participant_id: str
    local_date: date
    stratum: tuple[str | None, ...]
    """The day's value in each column of `DaySample.strata_columns`."""
    probability: float
    """The probability with which it was selected."""

    @property
    def key(self) -> tuple[str, date]:
        return self.participant_id, self.local_date


@dataclass(frozen=True)
class DaySample:
    drawn_by: str
    drawn_at: datetime
    seed: int
    strata_columns: tuple[str, ...]
    population_count: int
    """The number of days that it was drawn from."""
    days: tuple[SampledDay, ...]
    """In a random order, in which they are reviewed, so that an unfinished audit is a random sample too."""

    @property
    def path(self) -> str:
        return f"{ROOT}/{self.drawn_at:%Y%m%dT%H%M%S%fZ}.json"


def save_sample(log_directory: Directory, sample: DaySample) -> None:
    write_record(log_directory, sample.path, sample)


def load_sample(log_directory: Directory) -> DaySample | None:
    """Return the sample in effect, or None if none was drawn."""
    paths = log_directory.list_files(ROOT, ".json")
    return _read_sample(log_directory, paths[-1]) if paths else None


def delete_sampled_days(store: LogStore, withdrawal_dates: Mapping[str, date]) -> None:
    """Remove from every sample each participant's days from their withdrawal date on."""

    def keep_day(day: SampledDay) -> SampledDay | None:
        return day if day.local_date < withdrawal_dates.get(day.participant_id, date.max) else None

    _rewrite_days(store.directory, keep_day)


def rename_in_samples(store: LogStore, old_id: str, new_id: str) -> None:
    _rewrite_days(
        store.directory, lambda day: replace(day, participant_id=new_id) if day.participant_id == old_id else day
    )


def _rewrite_days(log_directory: Directory, convert_day: Callable[[SampledDay], SampledDay | None]) -> None:
    for path in log_directory.list_files(ROOT, ".json"):
        if sample := _read_sample(log_directory, path):
            days = tuple(filter(None, map(convert_day, sample.days)))
            if days != sample.days:
                write_record(log_directory, path, replace(sample, days=days))


def _read_sample(log_directory: Directory, path: str) -> DaySample | None:
    return read_record(log_directory, path, DaySample, "Restore it, or remove it and draw again with the same seed.")
