"""Renders meals of known volume, scenes without food, and a small cohort that has both."""

from platelog.training.simulator.cohort import GroundTruthMeal, count_cohort_frames, write_cohort
from platelog.training.simulator.liquids import render_liquid_vessel
from platelog.training.simulator.meals import render_random_meal
from platelog.training.simulator.mounds import virtual_food
from platelog.training.simulator.place_settings import render_empty_setting
from platelog.training.simulator.rendering import Portion, Shot
from platelog.training.simulator.rooms import render_random_room
from platelog.training.simulator.textures import Texture, read_textures
from platelog.training.simulator.varied import varied_shot

__all__ = [
    "GroundTruthMeal",
    "Portion",
    "Shot",
    "Texture",
    "count_cohort_frames",
    "read_textures",
    "render_empty_setting",
    "render_liquid_vessel",
    "render_random_meal",
    "render_random_room",
    "varied_shot",
    "virtual_food",
    "write_cohort",
]
