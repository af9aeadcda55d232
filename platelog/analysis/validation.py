"""Compares a log's meals with weighed records: matching by time, total bias and Bland-Altman agreement.

The fields of `ValidationSummary` and of the dataclasses in it are keys of the stored summary and `--json`.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from math import sqrt
from statistics import stdev

from pydantic import TypeAdapter

from platelog.analysis.agreement import Agreement, Pair, compute_agreement
from platelog.analysis.clocks import ParticipantClock, load_clocks
from platelog.analysis.cohort import AGE_GROUP_SQL, get_provenance, to_natural_key
from platelog.analysis.reader import LogReader, require_participants
from platelog.analysis.weighed import WeighedRecord
from platelog.errors import PlatelogError
from platelog.schemas.records import Row
from platelog.schemas.study_calibration import FITTED_FLAG
from platelog.schemas.tables import MEALS
from platelog.store.serialization import read_record

OUTCOMES = ("measured", "unmeasured", "missed", "extra")

_SUMMARY_PATH = "_validation/weighed.json"
_MAX_MATCH_GAP = timedelta(minutes=30)
_UPPER_QUANTILE = 0.975  # Of a two-sided 95% interval.
_SUBGROUP_COLUMNS = ("site", "age_group")
_PROFILES_SQL = f"""
    select participant_id, local_date, wave, site, sex, age, {AGE_GROUP_SQL} as age_group
    from days join participants using (participant_id, wave) where participant_id in ? order by local_date
"""

_MIN_PARTICIPANTS = 10
_MIN_WEIGHED_MEALS = 30
_MIN_MEASURED_FRACTION = 0.8  # Otherwise extra or oversized meals could offset the missed ones.
_MAX_BIAS = 0.1
CRITERIA = (
    f"at least {_MIN_PARTICIPANTS} participants and {_MIN_WEIGHED_MEALS} weighed meals, "
    f"{_MIN_MEASURED_FRACTION:.0%} of the weighed energy in measured meals, "
    f"and a 95% confidence interval of the total bias within ±{_MAX_BIAS:.0%}"
)


@dataclass(frozen=True)
class BiasComponent:
    """The totals of the matches with one outcome. `bias` is their contribution to the total bias."""

    participants: int
    meals: int
    weighed_kcal: float
    logged_kcal: float
    bias: float


@dataclass(frozen=True)
class TotalBias:
    """All logged energy against all weighed energy: a missed or unmeasured meal adds nothing to `logged_kcal`.

    `bias` and its 95% confidence interval are fractions of `weighed_kcal`. The interval needs two participants.
    """

    bias: float
    ci_low: float | None
    ci_high: float | None
    weighed_meals: int
    weighed_kcal: float
    logged_kcal: float
    components: dict[str, BiasComponent]
    """One for each of `OUTCOMES`."""


@dataclass(frozen=True)
class SubgroupAgreement:
    """The agreement among the participants whose `column`, site or age_group, has `value`."""

    column: str
    value: str
    agreement: dict[str, Agreement]
    day_agreement: dict[str, Agreement]


@dataclass(frozen=True, kw_only=True)
class ValidationSummary:
    """The summary of a comparison. It contains no participant id, so the log can store it."""

    total: TotalBias | None = None
    """None in a summary that an earlier release stored."""
    made_on: date
    participants: int
    matched: int
    unmeasured: int
    """The number of matched meals without a measured energy."""
    missed: int
    missed_kcal: float
    extra: int
    agreement: dict[str, Agreement]
    """By meal, for each amount that is known on both sides of at least one match."""
    day_agreement: dict[str, Agreement] = field(default_factory=dict)
    """The same by weighed day, with missed and extra meals. A day with an unmeasured meal has no total."""
    subgroups: list[SubgroupAgreement] = field(default_factory=list)
    fitted: int = 0
    """The number of matched meals that the study's calibration was fitted to."""
    calibration_id: str | None = None
    """The calibration of the compared amounts. It is set when the summary is stored."""

    @property
    def is_validated(self) -> bool:
        """Whether the comparison meets `CRITERIA`, and is independent of the calibration."""
        total = self.total
        if self.fitted or total is None or total.ci_low is None or total.ci_high is None:
            return False
        return (
            self.participants >= _MIN_PARTICIPANTS
            and total.weighed_meals >= _MIN_WEIGHED_MEALS
            and total.components["measured"].weighed_kcal >= _MIN_MEASURED_FRACTION * total.weighed_kcal
            and max(-total.ci_low, total.ci_high) <= _MAX_BIAS
        )


@dataclass(frozen=True)
class MealMatch:
    """The weighed records and the logged meals of one eating occasion. Either list may be empty."""

    records: list[WeighedRecord]
    meals: list[Row]
    local_date: date
    profile: Row = field(default_factory=dict)
    """The participant's wave, site, sex, age and age_group."""

    @property
    def participant_id(self) -> str:
        return self.records[0].participant_id if self.records else self.meals[0]["participant_id"]

    @property
    def outcome(self) -> str:
        """One of `OUTCOMES`."""
        if not self.records:
            return "extra"
        if not self.meals:
            return "missed"
        return "measured" if self.sum_amounts("kcal") else "unmeasured"

    @property
    def weighed_kcal(self) -> float:
        return sum(record.amounts["kcal"] or 0.0 for record in self.records)

    @property
    def logged_kcal(self) -> float:
        """The energy of its measured meals."""
        return sum(meal["kcal"] or 0.0 for meal in self.meals)

    def sum_amounts(self, column: str) -> tuple[float, float] | None:
        """Return the weighed and the logged total of `column`, or None if a side is empty or has an unknown value."""
        weighed = [record.amounts[column] for record in self.records]
        logged = [meal[column] for meal in self.meals]
        if not weighed or not logged or None in weighed or None in logged:
            return None
        return sum(filter(None, weighed)), sum(logged)


def match_records_to_meals(reader: LogReader, records: Sequence[WeighedRecord]) -> list[MealMatch]:
    """Return the matches of `records` with the log's meals. An unmatched meal is extra only on a day with records."""
    records_by_participant = defaultdict(list)
    for record in records:
        records_by_participant[record.participant_id].append(record)
    require_participants(reader, {key: group[0].source_location for key, group in records_by_participant.items()})
    clocks = load_clocks(reader, records_by_participant, needs_offsets=any(record.start.tzinfo for record in records))

    meals_by_participant = defaultdict(list)
    item_columns = [column for column in records[0].amounts if column not in MEALS.schema.names] if records else []
    sums = "".join(f", if(count({column}) = count(*), sum({column}), null) as {column}" for column in item_columns)
    eaten_meals_sql = f"""
        from meals left join (select meal_id {sums} from items where participant_id in $1 group by all) using (meal_id)
        where status <> 'seen_only' and participant_id in $1 order by started_at
    """
    for meal in reader.query(eaten_meals_sql, [list(records_by_participant)]).to_pylist():
        meals_by_participant[meal["participant_id"]].append(meal)

    matches = []
    for participant_id, participant_records in records_by_participant.items():
        matches += _match_participant(participant_records, meals_by_participant[participant_id], clocks[participant_id])
    profiles_by_participant = defaultdict(list)
    for profile in reader.query(_PROFILES_SQL, [list(records_by_participant)]).to_pylist():
        profiles_by_participant[profile["participant_id"]].append(profile)

    def find_profile(match: MealMatch) -> Row:
        """Return that of the nearest day, since the camera may not have been worn on a weighed one."""
        profiles = profiles_by_participant[match.participant_id]
        return min(profiles, key=lambda profile: abs(profile["local_date"] - match.local_date), default={})

    return [replace(match, profile=find_profile(match)) for match in matches]


def summarize_matches(matches: Sequence[MealMatch]) -> ValidationSummary:
    """Return the total bias, the counts by outcome and the agreement of `matches`."""
    total = _compute_total_bias(matches)
    components = total.components
    days = merge_days(matches)
    return ValidationSummary(
        total=total,
        made_on=datetime.now(UTC).date(),
        participants=len({match.participant_id for match in matches}),
        matched=components["measured"].meals + components["unmeasured"].meals,
        unmeasured=components["unmeasured"].meals,
        missed=components["missed"].meals,
        missed_kcal=components["missed"].weighed_kcal,
        extra=components["extra"].meals,
        agreement=_compute_agreements(matches),
        day_agreement=_compute_agreements(days),
        subgroups=_compare_subgroups(matches, days),
        fitted=sum(any(FITTED_FLAG in meal["flags"] for meal in match.meals) for match in matches if match.records),
    )


def list_matched_pairs(matches: Sequence[MealMatch], column: str) -> list[Pair]:
    """Return the weighed and the logged total of `column` for each of `matches` in which both are known."""
    pairs = ((match.participant_id, match.sum_amounts(column)) for match in matches)
    return [Pair(participant_id, *amounts) for participant_id, amounts in pairs if amounts]


def merge_days(matches: Sequence[MealMatch]) -> list[MealMatch]:
    """Return one match for each weighed day, with its missed and extra meals but without unmeasured drinks."""
    days: dict[tuple[str, date], MealMatch] = {}
    for match in matches:
        day = days.setdefault(
            (match.participant_id, match.local_date), MealMatch([], [], match.local_date, match.profile)
        )
        day.records.extend(match.records)
        day.meals.extend(meal for meal in match.meals if meal["status"] == "measured" or meal["kind"] != "drink")
    return [day for day in days.values() if day.records]


def _compute_agreements(matches: Sequence[MealMatch]) -> dict[str, Agreement]:
    columns = next((match.records[0].amounts for match in matches if match.records), ())
    pairs_by_column = {column: list_matched_pairs(matches, column) for column in columns}
    return {column: compute_agreement(pairs) for column, pairs in pairs_by_column.items() if pairs}


def _compare_subgroups(matches: Sequence[MealMatch], days: Sequence[MealMatch]) -> list[SubgroupAgreement]:
    subgroups = []
    for column in _SUBGROUP_COLUMNS:
        for value in sorted({match.profile.get(column) for match in matches} - {None}, key=to_natural_key):
            by_meal, by_day = (
                _compute_agreements([match for match in level if match.profile.get(column) == value])
                for level in (matches, days)
            )
            subgroups.append(SubgroupAgreement(column, str(value), by_meal, by_day))
    return subgroups


def store_validation(reader: LogReader, validation: ValidationSummary) -> None:
    """Write `validation` into the log, replacing any earlier summary."""
    validation = replace(validation, calibration_id=_get_calibration_id(reader))
    reader.directory.write_bytes(_SUMMARY_PATH, TypeAdapter(ValidationSummary).dump_json(validation, indent=2))


def load_validation(reader: LogReader) -> ValidationSummary | None:
    """Return the log's stored summary, or None if it has none for the amounts under its current calibration."""
    summary = read_record(reader.directory, _SUMMARY_PATH, ValidationSummary, "Remove it, or evaluate again.")
    return summary if summary and summary.calibration_id == _get_calibration_id(reader) else None


def _get_calibration_id(reader: LogReader) -> str | None:
    with reader.duckdb("runs") as connection:
        return (get_provenance(connection).get("calibration") or {}).get("id")


def _match_participant(
    records: Sequence[WeighedRecord], meals: Sequence[Row], clock: ParticipantClock
) -> list[MealMatch]:
    """Return the matches of one participant's `records` and `meals`.

    Each record joins its nearest meal within `_MAX_MATCH_GAP`. A remaining meal then joins its nearest record,
    because the log may have split one eating occasion in two.
    """
    match_by_meal_index: dict[int, MealMatch] = {}
    match_by_start: dict[datetime, MealMatch] = {}
    for record in records:
        if record.start not in match_by_start:
            meal_index = _find_nearest_meal(record, meals)
            if meal_index is None:
                match = MealMatch([], [], clock.to_local_date(record.start))
            else:
                new_match = MealMatch([], [meals[meal_index]], meals[meal_index]["local_date"])
                match = match_by_meal_index.setdefault(meal_index, new_match)
            match_by_start[record.start] = match
        match_by_start[record.start].records.append(record)

    missed_matches = [match for match in match_by_start.values() if not match.meals]
    matches = [*match_by_meal_index.values(), *missed_matches]
    recorded_dates = {clock.to_local_date(record.start) for record in records}
    for meal_index, meal in enumerate(meals):
        if meal_index in match_by_meal_index:
            continue
        nearest_record = min(records, key=lambda record: _compute_gap(record, meal))
        if _compute_gap(nearest_record, meal) <= _MAX_MATCH_GAP:
            match_by_start[nearest_record.start].meals.append(meal)
        elif meal["local_date"] in recorded_dates:
            matches.append(MealMatch([], [meal], meal["local_date"]))
    return matches


def _find_nearest_meal(record: WeighedRecord, meals: Sequence[Row]) -> int | None:
    """Return the index of the meal nearest to `record`, or None if none is within `_MAX_MATCH_GAP`."""
    gaps = [_compute_gap(record, meal) for meal in meals]
    min_gap = min(gaps, default=timedelta.max)
    return gaps.index(min_gap) if min_gap <= _MAX_MATCH_GAP else None


def _compute_gap(record: WeighedRecord, meal: Row) -> timedelta:
    """Return the time between `record` and the nearer end of `meal`, or zero if `record` falls within the meal."""
    if record.start.tzinfo and not meal["zone_assumed"]:
        offset = record.start - meal["started_at"]
    else:
        offset = record.start.replace(tzinfo=None) - meal["local_start"]
    duration = meal["ended_at"] - meal["started_at"]
    return max(-offset, offset - duration, timedelta())


def _compute_total_bias(matches: Sequence[MealMatch]) -> TotalBias:
    weighed_kcal = sum(match.weighed_kcal for match in matches)
    logged_kcal = sum(match.logged_kcal for match in matches)
    if not weighed_kcal:
        raise PlatelogError("The weighed records hold 0 kcal in total; expected more, to compute a relative bias.")
    components = {}
    for outcome in OUTCOMES:
        group = [match for match in matches if match.outcome == outcome]
        group_weighed_kcal = sum(match.weighed_kcal for match in group)
        group_logged_kcal = sum(match.logged_kcal for match in group)
        components[outcome] = BiasComponent(
            participants=len({match.participant_id for match in group}),
            meals=len(group),
            weighed_kcal=group_weighed_kcal,
            logged_kcal=group_logged_kcal,
            bias=(group_logged_kcal - group_weighed_kcal) / weighed_kcal,
        )
    bias = logged_kcal / weighed_kcal - 1
    margin_kcal = _compute_margin_kcal(matches, logged_kcal / weighed_kcal)
    return TotalBias(
        bias=bias,
        ci_low=None if margin_kcal is None else bias - margin_kcal / weighed_kcal,
        ci_high=None if margin_kcal is None else bias + margin_kcal / weighed_kcal,
        weighed_meals=len(matches) - components["extra"].meals,
        weighed_kcal=weighed_kcal,
        logged_kcal=logged_kcal,
        components=components,
    )


def _compute_margin_kcal(matches: Sequence[MealMatch], ratio: float) -> float | None:
    """Return the 95% margin of error of the logged total, or None for fewer than two participants.

    `ratio` is logged over weighed energy. Participants are the clusters of this ratio estimator.
    """
    from scipy.special import stdtrit

    residuals: dict[str, float] = defaultdict(float)
    for match in matches:
        residuals[match.participant_id] += match.logged_kcal - ratio * match.weighed_kcal
    if len(residuals) < 2:
        return None
    t_quantile = float(stdtrit(len(residuals) - 1, _UPPER_QUANTILE))
    return t_quantile * stdev(residuals.values()) * sqrt(len(residuals))
