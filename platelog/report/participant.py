"""Builds the template context of a participant's page."""

from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta

from duckdb import DuckDBPyConnection

from platelog.analysis.cohort import get_provenance, query_rows
from platelog.analysis.reader import LogReader
from platelog.analysis.validation import load_validation
from platelog.diet.days import group_by_date
from platelog.report import charts
from platelog.report.images import FrameImages, ImageNotFoundError
from platelog.report.obscuring import keep_colors
from platelog.schemas.local_dates import get_day_starts_at
from platelog.schemas.records import Row
from platelog.schemas.settings import Settings

_PARTICIPANTS_PER_BATCH = 250
_THUMBNAIL_SIDE_PIXELS = 320
_TOP_FOOD_COUNT = 10
_HEALTHIEST_MEAL_COUNT = 3
_UTC_OFFSET_STEP = timedelta(minutes=15)
_ADVICE_BY_HEI_COMPONENT = {
    "hei_total_fruits": "more fruit",
    "hei_whole_fruits": "more whole fruit",
    "hei_total_vegetables": "more vegetables",
    "hei_greens_and_beans": "more greens and beans",
    "hei_whole_grains": "more whole grains",
    "hei_dairy": "more dairy",
    "hei_total_protein_foods": "more protein foods",
    "hei_seafood_and_plant_proteins": "more seafood, nuts and beans",
    "hei_fatty_acids": "unsaturated fat in place of saturated",
    "hei_refined_grains": "fewer refined grains",
    "hei_sodium": "less salt",
    "hei_added_sugars": "less added sugar",
    "hei_saturated_fats": "less saturated fat",
}

# In each query, $1 is a list of participant ids.
_WAVES_SQL = """
    from participants left join (
        select participant_id, wave, min(local_date) as period_start, max(local_date) as period_end
        from days where participant_id in $1 group by all
    ) using (participant_id, wave)
    where participant_id in $1 order by period_start, wave
"""
_DAYS_SQL = """
    select participant_id, local_date, day_start, wear_hours, last_wear, valid, invalid_reason, kcal, kcal_measured,
        unmeasured_drinks
    from days where participant_id in $1 order by local_date
"""
_MEALS_SQL = "from meals where participant_id in $1 and status <> 'seen_only' order by started_at"
_ITEMS_SQL = """
    select participant_id, meal_id, food, grams, kcal from items where participant_id in $1 order by kcal desc, item_id
"""
# Joins consecutive worn frames into spans, in UTC. $2 is the longest gap within a span.
_WEAR_SPANS_SQL = """
    with intervals as (
        select participant_id, local_date, unworn, captured_at::timestamp as start,
            lead(captured_at::timestamp) over (partition by participant_id, local_date order by captured_at) as stop
        from frames where participant_id in $1
    ), worn_intervals as (
        select *,
            start is distinct from lag(stop) over (partition by participant_id, local_date order by start) as is_first
        from intervals where unworn is null and stop - start <= $2
    )
    select participant_id, local_date, min(start) as start, max(stop) as "end"
    from (
        select *, sum(is_first::int) over (partition by participant_id order by start) as span_number
        from worn_intervals
    )
    group by participant_id, local_date, span_number
"""


def build_participant_contexts(
    reader: LogReader, connection: DuckDBPyConnection, participant_ids: Sequence[str], images: FrameImages | None
) -> Iterator[Row]:
    """Yield the context of each of `participant_ids`, without its charts. Meals have photos if `images` is given."""
    settings = Settings().model_dump() | get_provenance(connection).get("settings", {})
    max_wear_gap = timedelta(minutes=settings["unworn_gap_minutes"])
    validation = load_validation(reader)
    for start in range(0, len(participant_ids), _PARTICIPANTS_PER_BATCH):
        batch_ids = participant_ids[start : start + _PARTICIPANTS_PER_BATCH]
        waves = _group_rows(query_rows(connection, _WAVES_SQL, batch_ids), "participant_id")
        days = _group_rows(query_rows(connection, _DAYS_SQL, batch_ids), "participant_id")
        meals = _group_rows(query_rows(connection, _MEALS_SQL, batch_ids), "participant_id")
        items = _group_rows(query_rows(connection, _ITEMS_SQL, batch_ids), "participant_id")
        wear_spans = _group_rows(query_rows(connection, _WEAR_SPANS_SQL, batch_ids, max_wear_gap), "participant_id")
        for participant_id in batch_ids:
            yield {
                "participant_id": participant_id,
                "validation": validation,
                "healthiness_threshold": settings["healthiness_threshold"],
                "waves": [_add_advice(wave) for wave in waves[participant_id]],
                "days": days[participant_id],
                "wear_spans": _convert_to_local_time(wear_spans[participant_id], days[participant_id]),
                **_build_meal_context(meals[participant_id], items[participant_id], images),
            }


def add_charts(context: Row) -> Row:
    """Return `context` with its charts as SVG. This takes about 90% of a page's time, so worker processes run it."""
    dates = [day["local_date"] for day in context["days"]]
    timeline_chart = trend_chart = None
    if dates:
        meals = [meal for meal in context["meals"] if meal["local_date"] in dates]
        day_starts_at = get_day_starts_at(context["days"][0]["day_start"])
        timeline_chart = charts.render_svg(charts.draw_timeline(dates, context["wear_spans"], meals, day_starts_at))
    if scored_meals := _select_scored_meals(context["meals"]):
        trend_chart = charts.render_svg(charts.draw_healthiness_trend(scored_meals))
    return context | {"timeline_chart": timeline_chart, "trend_chart": trend_chart}


def _group_rows(rows: Sequence[Row], column: str) -> defaultdict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return groups


def _add_advice(wave: Row) -> Row:
    """Return a row of `participants` with the dietary changes that would raise its weakest HEI components."""
    return wave | {"advice": [_ADVICE_BY_HEI_COMPONENT[component] for component in wave["hei_weakest"] or ()]}


def _build_meal_context(meals: Sequence[Row], items: Sequence[Row], images: FrameImages | None) -> Row:
    """Return the variables that describe one participant's `meals`, each with its `foods` and `photo_url`."""
    items_by_meal = _group_rows(items, "meal_id")
    meals = [
        meal | {"foods": items_by_meal[meal["meal_id"]], "photo_url": encode_photo(images, meal)} for meal in meals
    ]
    return {
        "meals": meals,
        "missing_photo_count": sum(
            bool(images and meal["served_frame_id"] and not meal["photo_url"]) for meal in meals
        ),
        "meals_by_date": group_by_date(meals),
        "healthiest_meals": _select_healthiest_meals(meals),
        "top_foods": _list_top_foods(items),
    }


def _list_top_foods(items: Sequence[Row]) -> list[tuple[str, float, float]]:
    """Return the name, total grams and total kcal of the foods in `items` that supply the most energy."""
    grams_by_food = Counter[str]()
    kcal_by_food = Counter[str]()
    for item in items:
        grams_by_food[item["food"]] += item["grams"]
        kcal_by_food[item["food"]] += item["kcal"]
    return [(food, grams_by_food[food], kcal) for food, kcal in kcal_by_food.most_common(_TOP_FOOD_COUNT)]


def _select_scored_meals(meals: Sequence[Row]) -> list[Row]:
    return [meal for meal in meals if meal["healthiness"] is not None]


def _select_healthiest_meals(meals: Sequence[Row]) -> list[Row]:
    """Return the `meals` with the highest `healthiness`, of which no two have the same set of foods."""
    best_meal_by_foods: dict[frozenset[str], Row] = {}
    for meal in sorted(_select_scored_meals(meals), key=lambda meal: -meal["healthiness"]):
        best_meal_by_foods.setdefault(frozenset(item["food"] for item in meal["foods"]), meal)
    return list(best_meal_by_foods.values())[:_HEALTHIEST_MEAL_COUNT]


def _convert_to_local_time(utc_spans: Sequence[Row], days: Sequence[Row]) -> list[Row]:
    """Return `utc_spans` in the participant's local time.

    A day's UTC offset is its local `last_wear` minus the end of its last span, rounded to `_UTC_OFFSET_STEP`.
    """
    spans_by_date = group_by_date(utc_spans)
    local_spans = []
    for day in days:
        spans = spans_by_date[day["local_date"]]
        if not (day["last_wear"] and spans):
            continue
        last_end = max(span["end"] for span in spans)
        utc_offset = round((day["last_wear"] - last_end) / _UTC_OFFSET_STEP) * _UTC_OFFSET_STEP
        local_spans += [span | {"start": span["start"] + utc_offset, "end": span["end"] + utc_offset} for span in spans]
    return local_spans


def encode_photo(images: FrameImages | None, meal: Row) -> str | None:
    """Return a data URL of the blurred frame in which `meal` was served, or None if that frame is unavailable."""
    if not (images and meal["served_frame_id"]):
        return None
    try:
        jpeg = images.render_jpeg(meal["participant_id"], meal["served_frame_id"], _THUMBNAIL_SIDE_PIXELS, keep_colors)
    except ImageNotFoundError:  # A study may delete its images once they are in the log.
        return None
    return f"data:image/jpeg;base64,{b64encode(jpeg).decode()}"
