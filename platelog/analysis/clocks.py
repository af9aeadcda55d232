"""Converts between UTC, a participant's local time and their local dates, from the tables of a log alone."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from platelog.analysis.reader import LogReader
from platelog.schemas.local_dates import MIDNIGHT, compute_local_date, get_day_starts_at
from platelog.schemas.records import Row

# `meals` stands in for the `frames` of an older log, which have no `local_time`.
_OFFSET_SPANS_SQL = """
    select participant_id, zone_assumed, local_time - utc_time as utc_offset,
        min(utc_time) as first_time, max(utc_time) as last_time
    from (
        select participant_id, local_date, zone_assumed, captured_at::timestamp as utc_time, local_time from frames
        union all
        select participant_id, local_date, zone_assumed, started_at::timestamp, local_start from meals
    )
    where participant_id in $1 and local_time is not null
    group by participant_id, local_date, zone_assumed, utc_offset
    order by first_time
"""
_DAY_STARTS_SQL = "select participant_id, max(day_start) as day_start from days where participant_id in $1 group by all"


@dataclass(frozen=True)
class ParticipantClock:
    """Uses the UTC offset of the participant's nearest frame. No time that it returns has a `tzinfo`."""

    offset_spans: Sequence[Row]
    day_starts_at: time

    def to_utc(self, timestamp: datetime) -> datetime:
        """Return `timestamp` in UTC. It is local time if it has no offset, or if the log knows no zone."""
        wall_time = timestamp.replace(tzinfo=None)
        span = self._find_nearest_span(wall_time, is_local=True)
        if timestamp.tzinfo and not span["zone_assumed"]:
            return timestamp.astimezone(UTC).replace(tzinfo=None)
        return wall_time - span["utc_offset"]

    def to_local_time(self, utc_time: datetime) -> datetime:
        return utc_time + self._find_nearest_span(utc_time, is_local=False)["utc_offset"]

    def to_local_date(self, timestamp: datetime) -> date:
        """Return the `local_date` of `timestamp`, which is read as by `to_utc`."""
        local_time = self.to_local_time(self.to_utc(timestamp)) if timestamp.tzinfo else timestamp
        return compute_local_date(local_time, self.day_starts_at)

    def _find_nearest_span(self, wall_time: datetime, is_local: bool) -> Row:
        def compute_gap(span: Row) -> timedelta:
            utc_time = wall_time - span["utc_offset"] if is_local else wall_time
            return max(span["first_time"] - utc_time, utc_time - span["last_time"], timedelta())

        return min(self.offset_spans, key=compute_gap, default={"utc_offset": timedelta(), "zone_assumed": True})


def load_clocks(
    reader: LogReader, participant_ids: Collection[str], needs_offsets: bool = True
) -> dict[str, ParticipantClock]:
    """Return the clock of each of `participant_ids`.

    Without `needs_offsets`, `frames` is not read, and a clock can only give the local date of a local time.
    """
    parameters = [list(participant_ids)]
    spans = defaultdict(list)
    for span in reader.query(_OFFSET_SPANS_SQL, parameters).to_pylist() if needs_offsets else ():
        offset = span["utc_offset"]
        utc_offset = timedelta(days=offset.days, microseconds=offset.nanoseconds // 1000)
        spans[span["participant_id"]].append(span | {"utc_offset": utc_offset})
    day_starts = {
        row["participant_id"]: get_day_starts_at(row["day_start"])
        for row in reader.query(_DAY_STARTS_SQL, parameters).to_pylist()
    }
    return {
        participant_id: ParticipantClock(spans[participant_id], day_starts.get(participant_id, MIDNIGHT))
        for participant_id in participant_ids
    }
