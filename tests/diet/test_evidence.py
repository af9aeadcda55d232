"""A meal is measured only with evidence, and each dish, pack and drink in it counts once, for its owner."""

from dataclasses import replace

import numpy as np
import pytest

from platelog.diet.episodes import Episode
from platelog.diet.intake import estimate_intake
from platelog.errors import PlatelogError
from platelog.incremental.participant_state import ParticipantState
from platelog.incremental.tables import ParticipantTables
from platelog.schemas.enrolment import Participant
from platelog.schemas.records import Box, Candidate, OwnerProbabilities
from platelog.schemas.settings import Settings
from platelog.study.roster import participants
from tests.diet.noisy_meals import CATALOGUE, CENTER, observe_dish, observe_photo, summarize_views
from tests.support import make_frame, make_inference, make_item, resolve_timed_frames

LEFT, RIGHT = Box(0.2, 0.3, 0.5, 0.9), Box(0.5, 0.3, 0.8, 0.9)
SIDE, FAR = Box(0.82, 0.5, 0.98, 0.7), Box(0.3, 0.02, 0.6, 0.25)
WEARER, COMPANION, SHARED = (OwnerProbabilities(*row) for row in (0.7 * np.eye(3) + 0.1).tolist())
RICE = observe_dish({"white rice": 300})
EMPTY = observe_dish({}, appearance={"another plate": 1})


def observe_unsteadily(foods, view_key, probability=0.9, **fields):
    """Return a dish whose views have a similarity of 0.8, as from a moving camera, and names of `probability`."""
    dish = observe_dish(foods, appearance={"table": 0.8, f"view {view_key}": 0.2}, **fields)
    items = tuple(replace(item, candidates=(Candidate(item.food, 1.0, probability),)) for item in dish.items)
    return replace(dish, items=items)


def observe_container(kind, food, grams, box=SIDE, **fields):
    items = (make_item(food, grams, flags=("drink_assumed",)),) if grams else ()
    return replace(observe_dish({food: 0}, width_cm=8, kind=kind, box=box, **fields), items=items)


def list_eaten(views, **options):
    _, items = summarize_views(views, **options)
    return sorted((item["food"], round(item["grams"])) for item in items)


def derive_meals(dishes_by_minute, participant=None, peak_brightness=200, **settings):
    """Return the rows of `meals` for a key frame at each minute. An episode ends at a gap of over 15 minutes."""
    frames = [make_frame(minute, location="table", peak_brightness=peak_brightness) for minute in dishes_by_minute]
    quantiles = (0, 0, 0, peak_brightness // 2, peak_brightness)
    frames = [replace(frame, statistics=frame.statistics._replace(color_quantiles=quantiles)) for frame in frames]
    inferences = [make_inference(minute, observations=[dish]) for minute, dish in dishes_by_minute.items()]
    state = ParticipantState("P", {}, {inference.frame_id: inference for inference in inferences})
    state = replace(state, participant=participant or Participant())
    timed_frames = resolve_timed_frames(frames)
    starts = [0, *(np.flatnonzero(np.diff(list(dishes_by_minute)) > 15) + 1)]
    groups = [tuple(timed_frames[start:end]) for start, end in zip(starts, [*starts[1:], None], strict=True)]
    tables = ParticipantTables(state, Settings(**settings), timed_frames, {})
    return tables.add_meals(CATALOGUE, [Episode(group, "eating", group) for group in groups]).rows["meals"]


def test_foods_that_disagree_across_views_are_only_suggested():
    menus = [{"bacon": 70}, {"oatmeal": 150}, {"tofu": 40}, {"steak": 120}]
    meal, items = summarize_views([observe_unsteadily(menu, key, 0.2) for key, menu in enumerate(menus)])
    assert (meal["status"], meal["flags"], meal.get("kcal"), items) == ("unmeasured", ["weak_evidence"], None, [])
    assert meal["suggested_foods"]
    assert set(meal["suggested_foods"]) <= {"bacon", "oatmeal", "tofu", "steak"}


def test_repeated_views_make_up_for_low_angle():
    views = [observe_unsteadily({"cheese pizza": 500}, key, 0.6, box=Box(0.1, 0.6, 0.9, 0.8)) for key in range(12)]
    assert summarize_views(views[:1])[0]["status"] == "unmeasured"
    meal, _ = summarize_views(views)
    assert (meal["status"], meal["grams"], meal.get("suggested_foods")) == ("measured", pytest.approx(500), None)


def test_steady_views_are_measured_without_confident_name():
    dish = observe_unsteadily({"white rice": 300}, 0, probability=0.1)
    assert list_eaten([dish] * 3) == [("white rice", 300)]


@pytest.mark.parametrize("box", [Box(0.5, 0.7, 0.56, 0.76), Box(0.1, 0.05, 0.35, 0.35)], ids=["tiny", "across_table"])
def test_tiny_or_distant_dish_is_not_measured(box):
    meal, _ = summarize_views([replace(RICE, box=box)] * 6)
    assert (meal["status"], meal["suggested_foods"]) == ("unmeasured", ["white rice"])


@pytest.mark.parametrize(("peak_brightness", "status"), [(50, "unmeasured"), (160, "measured")])
def test_dark_meal_is_not_measured(peak_brightness, status):
    (meal,) = derive_meals(dict.fromkeys(range(8), RICE), peak_brightness=peak_brightness)
    assert meal["status"] == status


def test_long_meal_with_little_energy_needs_more_evidence():
    clear = observe_dish({"white rice": 60})
    doubtful = [observe_unsteadily({"white rice": 60}, key, 0.22) for key in range(5)]
    assert summarize_views(doubtful)[0]["status"] == "measured"
    assert summarize_views(doubtful, interval_minutes=5)[0]["status"] == "unmeasured"
    assert "low_energy" in summarize_views([clear] * 5, interval_minutes=5)[0]["flags"]
    assert "low_energy" not in summarize_views([RICE] * 5, interval_minutes=5)[0]["flags"]


def test_evidence_is_continuous_in_size_of_dish():
    boxes = [Box(0.5, 0.6, 0.5 + side, 0.6 + side) for side in np.linspace(0.04, 0.25, 85)]
    scores = [estimate_intake([[replace(RICE, box=box)]] * 2, None, CATALOGUE).evidence for box in boxes]
    assert (scores[0], scores[-1]) == (0, pytest.approx(1))
    assert np.abs(np.diff(scores)).max() < 0.05


def test_energy_is_stable_when_views_are_dropped():
    rng = np.random.default_rng(0)
    views = observe_photo(rng, 400, 5, amount_std=0.08) + observe_photo(rng, 100, 4, "left", 0.08)
    kcal = [summarize_views(views[:index] + views[index + 1 :])[0]["kcal"] for index in range(len(views))]
    assert kcal == pytest.approx([summarize_views(views)[0]["kcal"]] * len(views), rel=0.1)


def test_owner_is_carried_through_meal():
    def observe_table(rice_owner, steak_owner):
        dishes = (({"white rice": 300}, LEFT, rice_owner), ({"steak": 200}, RIGHT, steak_owner))
        return [
            observe_dish(foods, box=box, owner_probabilities=owner, is_out_of_reach=owner is COMPANION)
            for foods, box, owner in dishes
        ]

    views = [observe_table(COMPANION, WEARER)] + [observe_table(WEARER, COMPANION)] * 3
    assert list_eaten(views) == [("white rice", 300)]


def test_companions_eating_give_no_measured_meal():
    theirs = observe_dish({"steak": 300}, box=FAR, is_out_of_reach=True)
    misjudged = observe_dish({"baklava": 80}, appearance={"napkin": 1})
    assert summarize_views([[theirs]] * 4 + [[theirs, misjudged]] + [[theirs]] * 4)[0]["status"] == "unmeasured"


def test_shared_dish_needs_share_of_participant_or_study():
    pizza = dict.fromkeys(range(3), observe_dish({"cheese pizza": 600}, owner_probabilities=SHARED))
    (meal,) = derive_meals(pizza)
    assert (meal["status"], meal["flags"], meal["suggested_foods"]) == ("unmeasured", ["shared_dish"], ["cheese pizza"])
    assert derive_meals(pizza, shared_dish_share=0.5)[0]["grams"] == pytest.approx(300)
    (meal,) = derive_meals(pizza, Participant(shared_dish_share=0.25), shared_dish_share=0.5)
    assert meal["grams"] == pytest.approx(150)


def test_shared_dish_beside_own_plate_counts_unless_it_is_served_from():
    stew = observe_dish({"steak": 400}, box=RIGHT, appearance={"pot": 1}, owner_probabilities=SHARED)
    rice, steak = (observe_dish({food: 150}, box=LEFT, owner_probabilities=WEARER) for food in ("white rice", "steak"))
    assert summarize_views([[rice, stew]] * 3)[0]["flags"] == ["shared_dish"]
    assert list_eaten([[rice, stew]] * 3, shared_dish_share=0.5) == [("steak", 200), ("white rice", 150)]
    assert list_eaten([[steak, stew]] * 3) == [("steak", 150)]


@pytest.mark.parametrize(
    ("owners", "companions_grams", "expected_status"),
    [((0.7, 0.05, 0.25), 0, "unmeasured"), ((0.7, 0.05, 0.25), 300, "measured"), ((0.9, 0.05, 0.05), 0, "measured")],
)
def test_doubtful_dish_is_shared_if_the_companions_plate_stays_bare(owners, companions_grams, expected_status):
    dish = replace(RICE, owner_probabilities=OwnerProbabilities(*owners))
    companions = observe_dish({"steak": companions_grams}, box=FAR, is_out_of_reach=True, owner_probabilities=COMPANION)
    assert summarize_views([[dish, companions]] * 4)[0]["status"] == expected_status


def test_dish_that_is_likeliest_a_companions_is_not_counted():
    steak = observe_dish({"steak": 200}, box=FAR, owner_probabilities=OwnerProbabilities(0.3, 0.45, 0.25))
    assert list_eaten([[RICE, steak]] * 4) == [("white rice", 300)]


def test_dish_of_undecided_owner_is_not_measured():
    dish = replace(RICE, box=LEFT, owner_probabilities=OwnerProbabilities(0.35, 0.33, 0.32))
    assert summarize_views([dish] * 4)[0]["status"] == "unmeasured"


def test_only_dish_between_two_bare_plates_is_shared():
    near, far = (replace(EMPTY, box=box) for box in (Box(0.3, 0.9, 0.7, 1), FAR))
    assert summarize_views([[RICE, near, far]] * 3)[0]["flags"] == ["shared_dish"]
    assert list_eaten([[RICE, far]] * 3) == [("white rice", 300)]


@pytest.mark.parametrize(("text", "share"), [("0.5", 0.5), ("25%", 0.25), ("1", 1), ("", None)])
def test_share_is_read_from_participants_csv(text, share):
    sheet = participants.parse_file(f"id,shared_dish_share\nP01,{text}\n".encode(), None)
    assert Participant(**participants.read_fields(sheet.rows)).shared_dish_share == share


@pytest.mark.parametrize("text", ["0", "50", "half", "120%"])
def test_invalid_share_is_refused(text):
    sheet = participants.parse_file(f"id,shared_dish_share\nP01,{text}\n".encode(), None)
    with pytest.raises(PlatelogError, match=f"participants.csv.*shared_dish_share.*{text}"):
        participants.read_fields(sheet.rows)


@pytest.mark.parametrize("other", [EMPTY, observe_dish({"garden salad": 40})])
@pytest.mark.parametrize("other_count", [1, 2, 4])
def test_other_plate_between_views_of_unchanged_dish_adds_nothing(other, other_count):
    meal, _ = summarize_views([RICE] * 4 + [other] * other_count + [RICE] * 4)
    assert (meal["grams"], meal["flags"]) == (pytest.approx(300), ["end_not_seen"])


def test_refill_needs_repeated_views():
    refill = observe_dish({"white rice": 300}, appearance={"kitchen": 0.6, "white rice": 0.25, "refill": 0.15})
    assert list_eaten([RICE] * 2 + [EMPTY] * 2 + [refill] * 2) == [("white rice", 300)] * 2
    assert list_eaten([RICE] * 2 + [EMPTY] + [refill] * 2) == [("white rice", 300)]


def test_empty_plate_elsewhere_does_not_end_helping():
    assert summarize_views([RICE] * 2 + [replace(EMPTY, box=SIDE)] * 2)[0]["flags"] == ["end_not_seen"]
    assert summarize_views([RICE] * 2 + [EMPTY] * 2)[0]["flags"] == []


@pytest.mark.parametrize("grams", [180, 300, 400])
def test_similar_plates_with_other_foods_are_two_courses(grams):
    first = observe_dish({"steak": 300}, appearance={"kitchen": 0.8, "first": 0.2})
    second = observe_dish({"white rice": grams}, appearance={"kitchen": 0.8, "second": 0.2})
    assert list_eaten([first] * 3 + [second] * 3) == [("steak", 300), ("white rice", grams)]


@pytest.mark.parametrize("index", [0, 2, 4])
def test_food_in_one_view_is_outvoted(index):
    views = [RICE] * 5
    views[index] = replace(RICE, items=(*RICE.items, make_item("cheesecake", 120)))
    meal, items = summarize_views(views)
    assert [candidate["food"] for item in items for candidate in item["candidates"]] == ["white rice"]
    assert meal["grams"] == pytest.approx(300)


@pytest.mark.parametrize("pattern", ["TCTC", "TTCC", "CCTT", "CTCCC"])
@pytest.mark.parametrize(("kind", "shift"), [("compartment", 0), ("compartment", 0.19), ("bowl", 0)])
def test_tray_and_its_compartments_count_once(pattern, kind, shift):
    tray = observe_dish({"steak": 200, "white rice": 150}, kind="box", box=CENTER)
    parts = [
        observe_dish(foods, width_cm=12, kind=kind, box=Box(*np.add(box, (shift, 0, shift, 0))))
        for foods, box in (({"steak": 200}, LEFT), ({"white rice": 150}, RIGHT))
    ]
    views = [[tray] if symbol == "T" else parts for symbol in pattern]
    assert list_eaten(views) == [("steak", 200), ("white rice", 150)]


@pytest.mark.parametrize(
    ("returned", "minute", "grams"),
    [
        (RICE, 20, [300]),
        (observe_dish({"white rice": 100}, appearance={"kitchen": 0.6, "white rice": 0.3, "left": 0.1}), 20, [200]),
        (observe_dish({"steak": 200}), 20, [300, 200]),
        (RICE, 200, [300, 300]),
    ],
    ids=["untouched", "partly_eaten", "other_dish", "next_meal"],
)
def test_dish_that_returns_after_break_is_same_dish(returned, minute, grams):
    meals = derive_meals(dict.fromkeys(range(4), RICE) | dict.fromkeys(range(minute, minute + 4), returned))
    assert [meal["grams"] for meal in meals] == pytest.approx(grams, rel=0.02)


def test_finished_dish_does_not_return():
    meals = derive_meals({0: RICE, 1: RICE, 2: EMPTY, 3: EMPTY, 20: RICE, 21: RICE})
    assert [meal["grams"] for meal in meals] == pytest.approx([300, 300])


def test_pack_counts_once():
    can, unread = observe_container("can", "cola", 330), observe_container("can", "cola", 0)
    views = [can, can, unread, unread, replace(can, kind="bottle", box=CENTER), can]
    assert list_eaten(views, evidence="drinking") == [("cola", 330)]
    pot = observe_container("pot", "plain yogurt", 125, CENTER)
    meal, _ = summarize_views([pot, pot, [], replace(pot, box=LEFT)])
    assert (meal["kind"], meal["status"], meal["grams"]) == ("snack", "measured", pytest.approx(125))


def test_drink_poured_from_pack_counts_in_its_cup():
    view = [RICE, observe_container("can", "cola", 330), observe_container("cup", "cola", 250, Box(0, 0.5, 0.15, 0.7))]
    assert list_eaten([view] * 3) == [("cola", 250), ("white rice", 300)]


def test_sachets_do_not_make_drink_meal():
    cup = observe_container("cup", "orange juice", 200, CENTER)
    sachets = [observe_unsteadily({"hard candy": 25}, key, 0.3, width_cm=14, box=SIDE) for key in range(6)]
    meal, items = summarize_views([[cup, saucer] for saucer in sachets], interval_minutes=15)
    assert (meal["kind"], meal["status"], [item["food"] for item in items]) == ("drink", "measured", ["orange juice"])
    cake = observe_dish({"cheesecake": 50}, width_cm=14, box=SIDE)
    assert list_eaten([[cup, cake]] * 3) == [("cheesecake", 50), ("orange juice", 200)]
