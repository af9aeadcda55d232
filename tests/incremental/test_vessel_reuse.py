"""A vessel's width is pooled over meals, whatever the order in which they arrive. The inferences are synthetic."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest

from platelog.diet.episodes import EpisodeDetector
from platelog.diet.vessel_reuse import POOLING_DAY_COUNT
from platelog.filesystem import Directory
from platelog.incremental.participant_state import ParticipantState
from platelog.incremental.tables import ParticipantTables
from platelog.incremental.updates import open_update
from platelog.review.forms import MealForm, build_correction, build_form_lines
from platelog.review.live_log import ParticipantView
from platelog.review.meal_review import MealReview
from platelog.schemas.enrolment import Participant
from platelog.schemas.records import FrameRow
from platelog.schemas.settings import Settings
from platelog.store import journal
from platelog.store.commit import ParticipantChangeSet, commit_changes, validate_changes
from platelog.store.journal import JournalEntry
from platelog.store.log import InputProvenance, LogStore
from platelog.store.orderings import Anchor, add_ordering, list_orderable_meals
from tests.diet.noisy_meals import CATALOGUE, add_unit_scale_amounts, observe_dish
from tests.support import assert_same_log, make_frame, make_inference, read_log

MINUTES_PER_DAY = 1440
SETTINGS = Settings(valid_day_hours=0.1)
FOODS = ("white rice", "steak", "broccoli", "pizza", "oatmeal", "cheesecake", "hamburger", "garden salad", "toast")


def observe_meal(food, scale_error=1.0, vessel="blue plate", **fields):
    """Return 200 g of `food`. Two meals have a similarity of 0.7 in one `vessel`, and otherwise of 0.35."""
    appearance = {"kitchen": 0.35, vessel: 0.35, food: 0.3}
    return observe_dish({food: 200}, scale_error=scale_error, appearance=appearance, **fields)


def make_meal_frames(start_minute):
    return [make_frame(start_minute + step, 0.99) for step in range(4)]


def add_inferences(state, dishes_by_start):
    """Return `state` with the results that the models would give for meals with the dish of each start minute."""
    for select_frames in (
        EpisodeDetector.select_sampled_frames,
        EpisodeDetector.select_refinement_frames,
        EpisodeDetector.select_meal_boundary_frames,
    ):
        frame_ids = [frame.frame_id for frame in select_frames(state.create_episode_detector(SETTINGS))]
        minutes = [int(frame_id.removeprefix("frame-")) for frame_id in frame_ids]
        starts = [max(start for start in dishes_by_start if start <= minute) for minute in minutes]
        state = state.merge_results(
            make_inference(minute, observations=[dishes_by_start[start]])
            for minute, start in zip(minutes, starts, strict=True)
        )
    return state


def build_tables(dishes_by_start, corrections=(), plate_cm=None):
    frames = [frame for start in dishes_by_start for frame in make_meal_frames(start)]
    files = {frame.file.path: frame.file for frame in frames}
    state = ParticipantState("P", {}, {}, files, Participant(plate_cm=plate_cm)).merge_results(frames)
    tables = ParticipantTables.from_state(add_inferences(state, dishes_by_start), SETTINGS)
    return tables.add_meals(CATALOGUE, corrections=corrections).add_days().add_scores()


def commit_tables(log, tables):
    commit_changes(log, validate_changes([ParticipantChangeSet("P", tables.to_arrow(), InputProvenance(0))]))


def commit_frames(log, frames, dishes_by_start):
    journal.append_entry(log.directory, "P", JournalEntry.from_results(frames))
    update = open_update(None, log, "P", Participant(), SETTINGS)
    update = update.checkpoint_results(log, list(add_inferences(update.state, dishes_by_start).inferences.values()))
    commit_changes(log, [update.build_change_set(log, CATALOGUE, update.detect_episodes())])
    return update


def get_last_item(*dishes, interval_minutes=300, **options):
    tables = build_tables({index * interval_minutes: dish for index, dish in enumerate(dishes)}, **options)
    return tables.rows["items"][-1]


def test_pooling_reduces_error_of_reused_vessel():
    rng = np.random.default_rng(0)
    single_errors, pooled_errors = [], []
    for scale_errors in rng.lognormal(0, 0.1, (20, 6)):
        item = get_last_item(*map(observe_meal, FOODS, scale_errors))
        single_errors.append(3 * np.log(scale_errors[-1]))
        pooled_errors.append(np.log(item["grams"] / 200))
        assert 0.85 <= item["vessel_interval_factor"] < 1
    assert np.linalg.norm(pooled_errors) < 0.65 * np.linalg.norm(single_errors)


@pytest.mark.parametrize(
    "earlier",
    [
        observe_meal("steak", 1.1, vessel="white plate"),
        observe_meal("steak", 1.1, kind="bowl"),
        observe_meal("steak", 0.45),
        observe_meal("white rice", 1.1),
        observe_meal("steak", 1.1, width_log_std=None),
    ],
    ids=["other_appearance", "other_kind", "other_width", "same_food", "format_1"],
)
def test_meal_without_independent_evidence_changes_nothing(earlier):
    item = get_last_item(earlier, observe_meal("white rice"))
    assert (item["grams"], item["vessel_interval_factor"]) == pytest.approx((200, 1), rel=0.01)


def test_repeated_food_counts_as_one_meal():
    steak, rice = observe_meal("steak", 1.1), observe_meal("white rice")
    assert 205 < get_last_item(steak, rice)["grams"] == pytest.approx(get_last_item(steak, steak, steak, rice)["grams"])


def test_pooling_ends_after_its_window():
    dishes = observe_meal("steak", 1.1), observe_meal("white rice")
    assert get_last_item(*dishes, interval_minutes=POOLING_DAY_COUNT * MINUTES_PER_DAY)["vessel_factor"] > 1
    assert get_last_item(*dishes, interval_minutes=(POOLING_DAY_COUNT + 1) * MINUTES_PER_DAY)["vessel_factor"] == 1


def test_known_plate_is_not_pooled():
    dishes = [observe_meal("steak", 1.1), observe_meal("white rice", 0.9)]
    item = get_last_item(*(add_unit_scale_amounts([dish], dish)[0] for dish in dishes), plate_cm=25)
    assert (item["grams"], item["vessel_factor"]) == pytest.approx((200, 1))


@pytest.mark.parametrize("seed", range(3))
def test_streaming_equals_batch_in_any_order(tmp_path, seed):
    random = Random(seed)
    # The meal at minute 958 spans midnight.
    starts = [day * MINUTES_PER_DAY + random.choice([0, 300, 958]) for day in (0, 1, 2, 4, 5, 8, 12)] + [600]
    dishes = {start: observe_meal(FOODS[index], random.uniform(0.9, 1.1)) for index, start in enumerate(sorted(starts))}
    frames = [frame for start in dishes for frame in make_meal_frames(start)]
    batches = [frames[index : index + 3] for index in range(0, len(frames), 3)]
    log = LogStore(Directory(tmp_path / "actual"))
    for batch in random.sample(batches, len(batches)):
        commit_frames(log, batch, dishes)
    commit_tables(LogStore(Directory(tmp_path / "expected")), build_tables(dishes))
    assert_same_log(tmp_path / "actual", tmp_path / "expected")
    assert (read_log(tmp_path / "actual")["items"].vessel_factor != 1).sum() == 6


def test_late_meal_reads_only_days_of_its_window(tmp_path, monkeypatch):
    dishes = {day * MINUTES_PER_DAY: observe_meal(FOODS[day % len(FOODS)]) for day in range(20)}
    log = LogStore(Directory(tmp_path))
    commit_frames(log, [frame for start in dishes for frame in make_meal_frames(start)], dishes)
    read_paths = set()
    read_bytes = Directory.read_bytes
    monkeypatch.setattr(Directory, "read_bytes", lambda self, path: read_paths.add(path) or read_bytes(self, path))
    update = commit_frames(log, make_meal_frames(10 * MINUTES_PER_DAY + 300), dishes)
    assert len(update.dates) == POOLING_DAY_COUNT + 1
    assert sum("participants/P/" in path for path in read_paths) == 2 * POOLING_DAY_COUNT + 1


@pytest.mark.parametrize("percent_eaten", [100, 50], ids=["accepted", "corrected"])
def test_late_meals_do_not_change_reviewed_meal(percent_eaten):
    dishes = {300: observe_meal("steak", 0.95), 900: observe_meal("white rice")}
    late_dishes = {start: observe_meal(food, 1.15) for start, food in zip((0, 100, 500), FOODS[2:], strict=False)}
    tables = build_tables(dishes)
    meal, item = (tables.to_arrow()[name].to_pylist()[-1] for name in ("meals", "items"))
    frames = {row["frame_id"]: FrameRow(*map(row.get, FrameRow._fields)) for row in tables.rows["frames"]}
    review = MealReview(ParticipantView(meal["participant_id"], frames, [meal], [item], [], []), meal)
    lines = [line.model_copy(update={"percent": percent_eaten}) for line in build_form_lines(review)]
    correction = build_correction(MealForm(version="", lines=lines), review, review.foods, "Ada", CATALOGUE)
    corrections = [type(correction).model_validate_json(correction.model_dump_json())]

    reviewed = build_tables(dishes, corrections).rows["meals"][-1]
    assert build_tables(late_dishes | dishes).rows["meals"][-1]["kcal"] > 1.1 * meal["kcal"]
    assert build_tables(late_dishes | dishes, corrections).rows["meals"][-1] == reviewed
    assert (reviewed["machine_kcal"], "correction_conflict" in reviewed["flags"]) == (meal["kcal"], False)


def test_ordered_meal_keeps_its_anchor_when_served_frame_changes(tmp_path):
    log = LogStore(Directory(tmp_path))
    tables = build_tables({start: observe_meal("steak") for start in (0, 100, 200, 300)})
    commit_tables(log, tables)
    anchors = [Anchor("P", f"frame-{minute}") for minute in (0, 102, 201, 300)]
    assert list_orderable_meals(log) != anchors
    add_ordering(log, "Ada", anchors, [1, 2, 3, 4])
    assert list_orderable_meals(log) == anchors


def test_meals_of_two_model_versions_are_not_pooled():
    tables = build_tables({0: observe_meal("steak", 1.1), 300: observe_meal("white rice")})
    assert tables.rows["items"][-1]["grams"] > 205
    inferences = dict(tables.state.inferences)
    for frame in make_meal_frames(0):
        if frame.frame_id in inferences:
            inferences[frame.frame_id] = replace(inferences[frame.frame_id], former_version="old")
    tables = ParticipantTables.from_state(replace(tables.state, inferences=inferences), SETTINGS, "new")
    assert tables.add_meals(CATALOGUE).rows["items"][-1]["grams"] == pytest.approx(200)
