"""Synthetic logs: the product's own rules derive the tables from generated inference results. No model runs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.incremental.participant_state import ParticipantState
from platelog.incremental.tables import ParticipantTables
from platelog.schemas.records import (
    Box,
    Candidate,
    CaptureMetadata,
    DishDetection,
    DishObservation,
    FileInfo,
    Frame,
    FrameInference,
    ImageStatistics,
    Item,
    ScenePrediction,
)
from platelog.schemas.settings import Settings
from platelog.schemas.tables import LOG_FORMAT, RUNS, SHARDED_TABLES, Tables
from platelog.store.log import get_shard

FIRST_DAY = datetime(2026, 6, 1)
SETTINGS = Settings(timezone="Europe/Berlin")
PLATE = Box(0.25, 0.25, 0.75, 0.85)

_FRAME_INTERVAL = timedelta(minutes=3)
_MENUS_BY_HOUR = {
    8: ({"oatmeal": 280, "peeled banana": 110, "plain yogurt": 130}, {"toast": 70, "bacon": 45, "fried egg": 90}),
    13: ({"brown rice": 200, "black beans": 140, "garden salad": 120}, {"hamburger": 190, "french fries": 120}),
    16: ({"apple slices": 150}, {"chocolate cake": 55}),
    19: ({"grilled salmon": 160, "broccoli": 140, "whole wheat bread": 80}, {"pepperoni pizza": 280}),
}
"""The grams of each food in a healthy and an unhealthy meal."""
_SNACK_HOUR = 16
_SHORT_DAY_PROBABILITY = 0.1
_UNMEASURED_MEAL_PROBABILITY = 0.04
_ML_PER_GRAM = 1.2


@dataclass(frozen=True)
class Meal:
    start: datetime
    foods: Mapping[str, float]
    """The grams of each food. If it is empty, eating is detected but no dish."""
    minutes: int = 12

    def contains_time(self, time: datetime) -> bool:
        return 0 <= (time - self.start) / timedelta(minutes=1) <= self.minutes


def build_state(
    participant_id: str, wear_intervals: Iterable[tuple[datetime, datetime]], meals: Sequence[Meal]
) -> ParticipantState:
    """Return a state with a frame and its inference every `_FRAME_INTERVAL` of each (start, end) interval."""
    frames = {}
    inferences = {}
    for start, end in wear_intervals:
        for index in range((end - start) // _FRAME_INTERVAL + 1):
            captured_at = start + index * _FRAME_INTERVAL
            meal = next((meal for meal in meals if meal.contains_time(captured_at)), None)
            frame = _make_frame(participant_id, captured_at, food_score=0.9 if meal else 0.0)
            frames[frame.file.path] = frame
            inferences[frame.frame_id] = _make_inference(frame.frame_id, meal)
    return ParticipantState(participant_id, frames, inferences)


def build_random_state(participant_id: str, day_count: int) -> ParticipantState:
    """Return a state with two wear sessions and four meals on each day. `participant_id` is the random seed."""
    random = Random(participant_id)
    healthy_probability = random.random()
    portion_scale = random.gauss(1, 0.15)
    wear_intervals = []
    meals = []
    for day_index in range(day_count):
        midnight = FIRST_DAY + timedelta(days=day_index)
        wear_intervals += _sample_wear_intervals(midnight, random)
        for hour, (healthy_menu, unhealthy_menu) in _MENUS_BY_HOUR.items():
            menu = {}
            if random.random() > _UNMEASURED_MEAL_PROBABILITY:
                menu = unhealthy_menu if random.random() > healthy_probability else healthy_menu
            foods = {food: grams * portion_scale * random.uniform(0.7, 1.3) for food, grams in menu.items()}
            start = midnight + timedelta(hours=hour + random.uniform(-0.5, 0.8))
            meals.append(Meal(start, foods, minutes=9 if hour == _SNACK_HOUR else 18))
    return build_state(participant_id, wear_intervals, meals)


def build_tables(state: ParticipantState) -> Tables:
    """Return the Arrow tables that a run with `SETTINGS` would derive from `state`."""
    tables = ParticipantTables.from_state(state, SETTINGS)
    return tables.add_meals(load_shipped_catalogue()).add_days().add_scores().to_arrow()


def write_tables(log_directory: Path, participant_tables: Iterable[tuple[str, Tables]]) -> None:
    """Write the (participant id, tables) pairs and one row of `runs`, but no state that a run could continue from."""
    tables_by_shard = defaultdict(list)
    for participant_id, tables in participant_tables:
        tables_by_shard[get_shard(participant_id)].append(tables)
    row_counts = {table.name: 0 for table in SHARDED_TABLES}
    for table in SHARDED_TABLES:
        table_directory = log_directory / table.name
        table_directory.mkdir(parents=True, exist_ok=True)
        for shard, shard_tables in (tables_by_shard or {0: []}).items():  # An empty log has one empty shard.
            parts = [table.build_arrow([]), *(tables[table.name] for tables in shard_tables)]
            rows = pa.concat_tables(parts).combine_chunks()
            pq.write_table(rows, table_directory / f"bucket-{shard:02}.parquet", compression="zstd")
            row_counts[table.name] += len(rows)
    _write_run(log_directory, row_counts)


def _write_run(log_directory: Path, row_counts: Mapping[str, int]) -> None:
    now = datetime.now(UTC)
    run_row = {
        "run_id": "invented",
        "started_at": now,
        "ended_at": now,
        "status": "succeeded",
        "study": "invented",
        "files_found": row_counts["frames"],
        "new_frames": row_counts["frames"],
        "settings": SETTINGS.model_dump_json(),
        "code_version": "0",
        "screen_version": 0,
        "food_version": 0,
        "catalogue_version": "0",
        "log_format": LOG_FORMAT,
        **row_counts,
    }
    (log_directory / RUNS.name).mkdir(exist_ok=True)
    pq.write_table(RUNS.build_arrow([run_row]), log_directory / RUNS.name / "invented.parquet")


def _sample_wear_intervals(midnight: datetime, random: Random) -> list[tuple[datetime, datetime]]:
    """Return one day's two wear sessions, with a short break in the morning between them."""
    start = midnight + timedelta(minutes=random.randint(380, 440))
    break_start = midnight + timedelta(minutes=random.randint(560, 680))
    is_short_day = random.random() < _SHORT_DAY_PROBABILITY
    end = midnight + timedelta(hours=random.uniform(15, 18) if is_short_day else random.uniform(20.5, 23))
    break_end = break_start + timedelta(minutes=random.randint(3, 45))
    return [(start, break_start), (break_end, end)]


def _make_frame(participant_id: str, captured_at: datetime, food_score: float) -> Frame:
    random = Random(f"{participant_id}{captured_at}")
    layout = tuple(random.choices(range(600), k=16))
    color_quantiles = tuple(random.choices(range(50, 255), k=15))
    statistics = ImageStatistics(layout, color_quantiles, 5)
    file = FileInfo(f"{participant_id}/{captured_at:%Y%m%d_%H%M%S}.jpg", 1, "0")
    return Frame(file, random.randbytes(16).hex(), captured_at, "exif", food_score, statistics, CaptureMetadata())


def _make_inference(frame_id: str, meal: Meal | None) -> FrameInference:
    if not (meal and meal.foods):
        return FrameInference(frame_id, ScenePrediction(1.0 if meal else 0.0, ()))
    items = tuple(
        _make_item(food, grams, index, len(meal.foods)) for index, (food, grams) in enumerate(meal.foods.items())
    )
    appearance_embedding = (1,) * 192
    observation = DishObservation("plate", PLATE, 25, appearance_embedding, 0.5, items)
    return FrameInference(frame_id, ScenePrediction(1.0, (DishDetection("plate", PLATE),)), (observation,))


def _make_item(food: str, grams: float, index: int, item_count: int) -> Item:
    """Return the item in strip `index` of `item_count` on the plate. Its healthiness falls with energy density."""
    left = 0.35 + 0.3 * index / item_count
    right = 0.35 + 0.3 * (index + 1) / item_count
    outline = ((left, 0.45), (right, 0.45), (right, 0.65), (left, 0.65))
    catalogue = load_shipped_catalogue()
    kcal_per_gram = catalogue.per_gram[catalogue.get_index(food), 0]
    return Item(
        dish=0,
        candidates=(Candidate(food, 1.0, 0.9),),
        volume_ml=grams * _ML_PER_GRAM,
        grams=grams,
        outlines=(outline,),
        log_interval_half_width=0.4,
        healthiness=float(68 - 10 * min(kcal_per_gram, 3.5)),
    )
