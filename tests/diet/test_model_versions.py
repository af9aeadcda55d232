"""A meal's amounts come from one model version, which its row names."""

from dataclasses import replace

import pytest

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.diet.episodes import Episode
from platelog.incremental.participant_state import ParticipantState
from platelog.incremental.tables import ParticipantTables
from platelog.schemas.settings import Settings
from tests.support import make_inference, make_item, make_observation, make_timed_frames


@pytest.mark.parametrize(
    ("former_versions", "expected_version", "expected_grams"),
    [
        ((None, None, None), "new", 300),
        (("old", "old", "old"), "old", 200),
        (("old", "old", None), "old", 200),
        (("old", None, None), "new", 300),
        (("new", None, "old"), "new", 300),
    ],
)
def test_a_dish_seen_by_two_model_versions_counts_once(former_versions, expected_version, expected_grams):
    inferences = {}
    for minute, version in enumerate(former_versions):
        is_old = version == "old"
        dish = make_observation(make_item("white rice", 200 if is_old else 300), appearance="a" if is_old else "b")
        inference = replace(make_inference(minute, observations=[dish]), former_version=version)
        inferences[inference.frame_id] = inference
    frames = tuple(make_timed_frames(range(3), 0.99))
    tables = ParticipantTables.from_state(ParticipantState("P", {}, inferences), Settings(), "new")
    (meal,) = tables.add_meals(load_shipped_catalogue(), [Episode(frames, "eating", frames)]).rows["meals"]
    assert (meal["model_version"], meal["grams"]) == (expected_version, pytest.approx(expected_grams))
