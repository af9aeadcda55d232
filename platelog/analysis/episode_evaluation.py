"""Scores a log's episodes against coded days: precision, recall, F1 and boundary error."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from statistics import fmean

from platelog.analysis.clocks import ParticipantClock, load_clocks
from platelog.analysis.coded_episodes import CONSUMED_KINDS, EATING_KINDS, CodedEpisode
from platelog.analysis.episode_matching import EpisodeMatch, EpisodeSpan, match_episodes
from platelog.analysis.reader import LogReader, require_participants
from platelog.errors import PlatelogError
from platelog.schemas.records import Row

LISTED_OUTCOMES = ("false", "missed", "split", "merged", "wrong_kind", "doubtful")

_KINDS_BY_GROUP = {kind: (kind,) for kind in CONSUMED_KINDS} | {"eating": EATING_KINDS}
_PAIRED_OUTCOMES = ("matched", "wrong_kind")
_MINUTE = timedelta(minutes=1)
_DAYS_SQL = "select participant_id, local_date from days where participant_id in $1"
_MEALS_SQL = """
    select participant_id, local_date, meal_id, kind, started_at::timestamp as start, ended_at::timestamp as "end"
    from meals where status <> 'seen_only' and participant_id in $1 order by started_at, meal_id
"""


@dataclass(frozen=True)
class DetectionScore:
    """The field names are JSON keys. A figure without a denominator is None, and an error is a mean absolute one."""

    coded: int
    logged: int
    matched: int
    precision: float | None
    recall: float | None
    f1: float | None
    start_error_minutes: float | None
    end_error_minutes: float | None
    boundary_error_minutes: float | None


@dataclass(frozen=True)
class EpisodeEvaluation:
    """`matches` and `clocks` are by participant id, and a day is a participant id with a local date."""

    matches: Mapping[str, Sequence[EpisodeMatch]]
    clocks: Mapping[str, ParticipantClock]
    coded_days: frozenset[tuple[str, date]]
    days_without_frames: frozenset[tuple[str, date]]

    def list_pairs(self) -> list[tuple[EpisodeSpan, EpisodeSpan]]:
        """Return each coded episode that has a logged partner, with that partner."""
        matches = self._list_matches(*_PAIRED_OUTCOMES)
        return [(match.coded, match.logged) for match in matches if match.coded and match.logged]

    def compute_score(self, kinds: Sequence[str]) -> DetectionScore:
        """Return the score of the episodes of `kinds`. A pair counts as matched if both sides are of `kinds`."""
        coded_matches = self._list_matches(*_PAIRED_OUTCOMES, "missed", "merged")
        logged_matches = self._list_matches(*_PAIRED_OUTCOMES, "false", "split")
        coded_count = sum(match.coded.kind in kinds for match in coded_matches if match.coded)
        logged_count = sum(match.logged.kind in kinds for match in logged_matches if match.logged)
        pairs = [(coded, logged) for coded, logged in self.list_pairs() if coded.kind in kinds and logged.kind in kinds]
        start_errors = [abs(logged.start - coded.start) / _MINUTE for coded, logged in pairs]
        end_errors = [abs(logged.end - coded.end) / _MINUTE for coded, logged in pairs]
        return DetectionScore(
            coded=coded_count,
            logged=logged_count,
            matched=len(pairs),
            precision=len(pairs) / logged_count if logged_count else None,
            recall=len(pairs) / coded_count if coded_count else None,
            f1=2 * len(pairs) / (coded_count + logged_count) if coded_count or logged_count else None,
            start_error_minutes=fmean(start_errors) if pairs else None,
            end_error_minutes=fmean(end_errors) if pairs else None,
            boundary_error_minutes=fmean(start_errors + end_errors) if pairs else None,
        )

    def to_dict(self) -> Row:
        """Return the scores and the episodes of each of `LISTED_OUTCOMES` as JSON values, with local times."""
        return {
            "participants": len(self.matches),
            "days": len(self.coded_days),
            "days_without_frames": [
                {"participant_id": participant_id, "local_date": local_date.isoformat()}
                for participant_id, local_date in sorted(self.days_without_frames)
            ],
            "scores": {group: asdict(self.compute_score(kinds)) for group, kinds in _KINDS_BY_GROUP.items()},
            **{outcome: list(self._describe_matches(outcome)) for outcome in LISTED_OUTCOMES},
        }

    def _list_matches(self, *outcomes: str) -> list[EpisodeMatch]:
        """Return all participants' matches with one of `outcomes`."""
        return [match for matches in self.matches.values() for match in matches if match.outcome in outcomes]

    def _describe_matches(self, outcome: str) -> Iterator[Row]:
        for participant_id, matches in sorted(self.matches.items()):
            clock = self.clocks[participant_id]
            for match in matches:
                if match.outcome == outcome:
                    yield {
                        "participant_id": participant_id,
                        "coded": match.coded and _describe_span(match.coded, "source_location", clock),
                        "logged": match.logged and _describe_span(match.logged, "meal_id", clock),
                    }


def evaluate_episodes(reader: LogReader, coded_episodes: Sequence[CodedEpisode]) -> EpisodeEvaluation:
    """Return the comparison of the log with `coded_episodes`, on the participants and days that those cover."""
    require_participants(reader, {episode.participant_id: episode.source_location for episode in coded_episodes[::-1]})
    clocks = load_clocks(reader, {episode.participant_id for episode in coded_episodes})
    coded_spans = defaultdict(list)
    coded_days: set[tuple[str, date]] = set()
    for episode in coded_episodes:
        span, dates = _resolve_episode(episode, clocks[episode.participant_id])
        coded_spans[episode.participant_id].append(span)
        coded_days.update((episode.participant_id, local_date) for local_date in dates)

    logged_days = {_get_day(row) for row in reader.query(_DAYS_SQL, [list(clocks)]).to_pylist()}
    if not coded_days & logged_days:
        participant_id, local_date = min(coded_days)
        raise PlatelogError(
            f"The log has no frame on any coded day, such as {local_date} of {participant_id!r}. Check the dates."
        )
    logged_spans = defaultdict(list)
    uncoded_spans = set()
    for meal in reader.query(_MEALS_SQL, [list(clocks)]).to_pylist():
        span = EpisodeSpan(meal["meal_id"], meal["kind"], meal["start"], meal["end"])
        logged_spans[meal["participant_id"]].append(span)
        if _get_day(meal) not in coded_days:
            uncoded_spans.add(span)

    # An episode on another day still takes part, since it may start just before or after a coded day's boundary.
    matches = {
        participant_id: [
            match
            for match in match_episodes(sorted(spans, key=lambda span: span.start), logged_spans[participant_id])
            if not (match.outcome == "false" and match.logged in uncoded_spans)
        ]
        for participant_id, spans in coded_spans.items()
    }
    return EpisodeEvaluation(matches, clocks, frozenset(coded_days), frozenset(coded_days - logged_days))


def _resolve_episode(episode: CodedEpisode, clock: ParticipantClock) -> tuple[EpisodeSpan, list[date]]:
    """Return `episode` in UTC, and the days that it marks as coded: that of its start, or each of its whole days."""
    start, end = episode.start, episode.end
    dates = [clock.to_local_date(start)]
    if episode.is_whole_day:
        dates = [start.date() + timedelta(days=index) for index in range((end - start).days + 1)]
        shift = timedelta(hours=clock.day_starts_at.hour, minutes=clock.day_starts_at.minute)
        start, end = start + shift, end + shift
    return EpisodeSpan(
        episode.source_location, episode.kind, clock.to_utc(start), clock.to_utc(end), episode.sure
    ), dates


def _get_day(row: Row) -> tuple[str, date]:
    return row["participant_id"], row["local_date"]


def _describe_span(span: EpisodeSpan, reference_key: str, clock: ParticipantClock) -> Row:
    start, end = (clock.to_local_time(time).isoformat(timespec="seconds") for time in (span.start, span.end))
    return {"kind": span.kind, "start": start, "end": end, reference_key: span.reference}
