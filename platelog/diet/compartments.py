"""Joins the compartments of a tray in the views that split it, if another view shows it as one dish.

Otherwise the tray and each compartment would be tracks of their own, and the food would count twice.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from platelog.diet.similarity import compute_food_overlap, measure_displacement
from platelog.diet.tracks import View
from platelog.schemas.records import PACKS, Box, DishObservation

_SEPARATE_KINDS = ("cup", "hand", *PACKS)
_MIN_INSIDE_FRACTION = 0.7  # Of the area of a part's box.
_MAX_DISPLACEMENT = 0.15
_MIN_FOOD_OVERLAP = 0.5


def join_compartments(views: Sequence[View]) -> list[View]:
    """Return `views` with each group of dishes that another view shows as one replaced by a single observation."""
    joined_views = []
    for index, view in enumerate(views):
        nearest_indices = sorted(set(range(len(views))) - {index}, key=lambda other: (abs(other - index), other))
        for other_view in (views[other] for other in nearest_indices):
            for tray in other_view:
                if parts := _find_parts(tray, other_view, view):
                    view = [_join_parts(tray, parts), *(dish for dish in view if dish not in parts)]
        joined_views.append(view)
    return joined_views


def _find_parts(tray: DishObservation, tray_view: View, view: View) -> list[DishObservation]:
    """Return the dishes of `view` that make up `tray`, a dish of `tray_view`, or an empty list.

    They need two of three signs: they span its box, they hold its foods, and they were detected as compartments.
    """
    if not tray.items or tray.kind in _SEPARATE_KINDS:
        return []
    dishes = [dish for dish in view if dish.kind not in _SEPARATE_KINDS]
    groups = [[dish for dish in dishes if _measure_inside_fraction(dish.box, tray.box) >= _MIN_INSIDE_FRACTION]]
    if all(dish.kind != "compartment" for dish in tray_view):  # The camera may have moved between the views.
        groups.append([dish for dish in dishes if dish.kind == "compartment"])
    neighbor_items = [item for dish in tray_view if dish is not tray for item in dish.items]
    for parts in groups:
        items = [item for part in parts for item in part.items]
        if len(parts) < 2 or not items:
            continue
        overlap = compute_food_overlap(items, tray.items)
        signs = (
            measure_displacement(_enclose_boxes(parts), tray.box) < _MAX_DISPLACEMENT,
            overlap > _MIN_FOOD_OVERLAP,
            any(part.kind == "compartment" for part in parts),
        )
        # A dish that stands beside `tray` in its own view is no part of it.
        if sum(signs) >= 2 and overlap >= compute_food_overlap(items, neighbor_items):
            return parts
    return []


def _join_parts(tray: DishObservation, parts: Sequence[DishObservation]) -> DishObservation:
    """Return `tray` with the position and the foods of `parts`."""
    box = _enclose_boxes(parts)
    food_area = sum(part.food_area_fraction * part.box.width * part.box.height for part in parts)
    return replace(
        tray,
        box=box,
        food_area_fraction=min(1.0, food_area / (box.width * box.height)),
        items=tuple(item for part in parts for item in part.items),
        visible_fraction=float(np.mean([part.visible_fraction for part in parts])),
    )


def _enclose_boxes(dishes: Sequence[DishObservation]) -> Box:
    lefts, tops, rights, bottoms = zip(*(dish.box for dish in dishes), strict=True)
    return Box(min(lefts), min(tops), max(rights), max(bottoms))


def _measure_inside_fraction(box: Box, outer: Box) -> float:
    """Return the fraction of the area of `box` that lies inside `outer`."""
    width = max(0.0, min(box.right, outer.right) - max(box.left, outer.left))
    height = max(0.0, min(box.bottom, outer.bottom) - max(box.top, outer.top))
    return width * height / (box.width * box.height)
