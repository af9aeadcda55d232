"""The participant's plate width applies to the wearer's plate and its neighbours, and to nobody else's plate."""

import pytest

from platelog.schemas.records import Box
from tests.diet.noisy_meals import add_unit_scale_amounts, observe_dish, summarize_views

FAR, SIDE = Box(0.4, 0.05, 0.6, 0.2), Box(0.82, 0.5, 0.98, 0.7)


@pytest.fixture(params=[None, 0.15], ids=["format_1", "scalable"])
def observe(request):
    """`observe_dish` for each format of stored measurements."""
    return lambda *arguments, **fields: observe_dish(*arguments, width_log_std=request.param, **fields)


def list_amounts(views, **options):
    _, items = summarize_views(views, plate_cm=30, **options)
    return {item["food"]: (round(item["grams_served"]), item["scale"]) for item in items}


def test_companions_plate_does_not_size_wearers_bowl(observe):
    plate = observe({"steak": 300}, 20, box=FAR, is_out_of_reach=True)
    view = add_unit_scale_amounts([observe({"tomato soup": 400}, 16, kind="bowl"), plate], reference=plate)
    assert list_amounts([view] * 3) == {"tomato soup": (400, "guessed")}


def test_companions_plate_is_no_reference_in_view_that_puts_it_within_reach(observe):
    def observe_table(is_out_of_reach):
        own = observe({"white rice": 300}, 30, scale_error=0.8)
        other = observe({"steak": 200}, 34, scale_error=0.8, box=FAR, is_out_of_reach=is_out_of_reach)
        return add_unit_scale_amounts([other, own], reference=own if is_out_of_reach else other)

    assert list_amounts(list(map(observe_table, [False, True, True]))) == {"white rice": (300, "known")}


def test_serving_dish_is_no_reference(observe):
    platter = observe({"steak": 1500}, 45, box=FAR)
    view = add_unit_scale_amounts([platter, observe({"white rice": 300}, 30, scale_error=0.9)], reference=platter)
    assert list_amounts([view] * 2) == {"white rice": (300, "known")}
    shared_view = add_unit_scale_amounts([platter], reference=platter)
    assert list_amounts([shared_view] * 2, shared_dish_share=0.2) == {"steak": (300, "guessed")}


@pytest.mark.parametrize("kind", ["plate", "bowl"])
def test_neighbour_keeps_its_size_in_views_without_wearers_plate(observe, kind):
    plate = observe({"white rice": 300}, 30, scale_error=0.8)
    beside = observe({"garden salad": 100}, 16, scale_error=0.8, kind=kind, box=SIDE)
    alone = observe({"garden salad": 100}, 16, scale_error=1.1, kind=kind, box=SIDE)
    views = [add_unit_scale_amounts([plate, beside], plate)] * 2 + [add_unit_scale_amounts([alone], alone)] * 2
    assert list_amounts(views) == {"white rice": (300, "known"), "garden salad": (100, "known")}


def test_typical_portions_are_not_rescaled(observe):
    views = [observe({"white rice": 200}, width_cm) for width_cm in (20, 26, 32)]
    assert list_amounts(views, portion_method="typical") == {"white rice": (200, "guessed")}
