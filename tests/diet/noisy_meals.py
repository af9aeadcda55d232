"""Builders of dish observations that follow the plate model's contract, with noise like that of its estimates."""

from dataclasses import replace

import numpy as np

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.diet.episodes import Episode
from platelog.diet.meals import summarize_meal
from platelog.schemas.records import Box, DishObservation, UnitScaleAmounts
from platelog.schemas.settings import Settings
from tests.support import make_inference, make_item, make_rng, make_timed_frames

CATALOGUE = load_shipped_catalogue()
CENTER = Box(0.2, 0.3, 0.8, 0.9)
_EMBEDDING_SIZE = 192


def make_embedding(**variances_by_key):
    """Return a sum of random directions. Two embeddings have the variance of their shared keys as their similarity."""
    parts = (
        np.sqrt(variance) * make_rng(key).normal(size=_EMBEDDING_SIZE) for key, variance in variances_by_key.items()
    )
    return tuple(np.rint(30 * sum(parts)).astype(int).tolist())


def observe_dish(foods, width_cm=25.0, scale_error=1.0, appearance=None, kind="plate", box=CENTER, **fields):
    """Return a dish with the grams by name in `foods`, whose width is estimated `scale_error` times too large.

    The food in a bowl covers the same area at every level.
    """
    items = tuple(make_item(food, grams * scale_error**3) for food, grams in foods.items() if grams)
    embedding = make_embedding(**(appearance or {"kitchen": 0.6, "/".join(foods): 0.4}))
    fields = {"width_log_std": 0.15} | fields
    area_fraction = 0.6 if kind == "bowl" and items else min(0.9, sum(foods.values()) / 600)
    return DishObservation(kind, box, width_cm * scale_error, embedding, area_fraction, items, **fields)


def observe_photo(rng, grams, frame_count, photo="served", amount_std=0.035, width_std=0.015, scale_error=1.0):
    """Return `frame_count` views of one `photo` of rice. Another photo of the dish has a similarity of about 0.85."""
    return [
        observe_dish(
            {"white rice": grams * rng.lognormal(0, amount_std)},
            scale_error=scale_error * rng.lognormal(0, width_std),
            appearance={"dish": 0.85, photo: 0.13, f"frame {rng.random()}": 0.02},
        )
        for _ in range(frame_count)
    ]


def add_unit_scale_amounts(view, reference):
    """Return the dishes of `view` as they are stored if `reference` is the scale reference of their image."""

    def add_amounts(item):
        cube = reference.width_cm**3
        amounts = UnitScaleAmounts(reference.kind, item.volume_ml / cube, item.grams / cube, 0.3)
        return replace(item, unit_scale_amounts=amounts)

    return [replace(dish, items=tuple(map(add_amounts, dish.items))) for dish in view]


def summarize_views(views, plate_cm=None, evidence="eating", interval_minutes=0.5, **settings):
    """Return the meal row and item rows for one key frame per view. A view is a dish or a list of dishes."""
    minutes = [index * interval_minutes for index in range(len(views))]
    frames = tuple(make_timed_frames(minutes))
    inferences = [
        make_inference(minute, observations=view if isinstance(view, list) else [view])
        for minute, view in zip(minutes, views, strict=True)
    ]
    inferences_by_id = {inference.frame_id: inference for inference in inferences}
    episode = Episode(frames, evidence, key_frames=frames)
    return summarize_meal("P", episode, inferences_by_id, Settings(**settings), CATALOGUE, plate_cm)


def compute_share_eaten(views, **options):
    _, items = summarize_views(views, **options)
    return sum(item["grams"] for item in items) / sum(item["grams_served"] for item in items)
