"""Draws the days of an audit: a simple random sample within each stratum, with sizes in proportion to the strata."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from platelog.analysis.cohort import query_rows
from platelog.analysis.reader import LogReader
from platelog.errors import PlatelogError
from platelog.schemas.records import Row
from platelog.store.day_samples import DaySample, SampledDay

STRATA_COLUMNS = ("site", "wave")
_MIN_STRATUM_SAMPLE_SIZE = 2  # One day has no variance.

# Short days are included, so that the sample stays valid if `valid_day_hours` is lowered.
_POPULATION_SQL = """
    select participant_id, local_date, site, wave from days join participants using (participant_id, wave)
    where wear_hours > 0 or meals > 0
"""

Stratum = tuple[str | None, ...]


def draw_sample(reader: LogReader, day_count: int, seed: int, strata_columns: Sequence[str], who: str) -> DaySample:
    """Return a sample of `day_count` worn days, or of all if there are fewer.

    Each day has a random key that depends only on `seed` and the day, and each stratum gives its lowest keys. A larger
    sample with the same seed therefore contains a smaller one, and loses none of its reviews.
    """
    if unknown_columns := set(strata_columns) - set(STRATA_COLUMNS):
        raise PlatelogError(f"Days can be sampled by {' and '.join(STRATA_COLUMNS)}, not by {min(unknown_columns)!r}.")
    columns = tuple(column for column in STRATA_COLUMNS if column in strata_columns)
    with reader.duckdb("days", "participants") as connection:
        population = query_rows(connection, _POPULATION_SQL)
    if not population:
        raise PlatelogError(f"{reader.directory.name} has no worn day to sample.")
    if "site" in columns and not any(day["site"] for day in population):
        raise PlatelogError("No participant has a site. Add the column site to participants.csv, and run again.")

    def compute_key(day: Row) -> bytes:
        return hashlib.sha256(f"{seed}/{day['participant_id']}/{day['local_date']}".encode()).digest()

    days_by_stratum = defaultdict(list)
    for day in sorted(population, key=compute_key):
        days_by_stratum[tuple(day[column] for column in columns)].append(day)
    sizes = _allocate_sample({stratum: len(days) for stratum, days in days_by_stratum.items()}, day_count)
    selected = [
        (compute_key(day), SampledDay(day["participant_id"], day["local_date"], stratum, sizes[stratum] / len(days)))
        for stratum, days in days_by_stratum.items()
        for day in days[: sizes[stratum]]
    ]
    sampled_days = tuple(day for _, day in sorted(selected, key=lambda pair: pair[0]))
    return DaySample(who, datetime.now(UTC), seed, columns, len(population), sampled_days)


def _allocate_sample(population_counts: Mapping[Stratum, int], day_count: int) -> dict[Stratum, int]:
    """Return each stratum's sample size by Sainte-Laguë's method, under which none shrinks as `day_count` grows."""
    sizes = {stratum: min(count, _MIN_STRATUM_SAMPLE_SIZE) for stratum, count in population_counts.items()}
    if len(sizes) == 1:
        return {stratum: min(count, day_count) for stratum, count in population_counts.items()}
    if day_count < sum(sizes.values()):
        raise PlatelogError(
            f"{len(sizes)} strata need at least {sum(sizes.values())} days, {_MIN_STRATUM_SAMPLE_SIZE} in each, "
            f"not {day_count}."
        )
    for _ in range(min(day_count, sum(population_counts.values())) - sum(sizes.values())):
        open_strata = (stratum for stratum, count in population_counts.items() if sizes[stratum] < count)
        sizes[max(open_strata, key=lambda stratum: population_counts[stratum] / (2 * sizes[stratum] + 1))] += 1
    return sizes
