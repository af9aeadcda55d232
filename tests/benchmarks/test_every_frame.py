"""The patches of the every-frame benchmark, which depend on the pipeline's internals."""

import pytest

from benchmarks.every_frame import disable_sampling
from platelog.training.simulator import render_random_meal
from tests.support import MORNING, UNSEEN_SEED, write_frames

pytestmark = pytest.mark.slow

FRAME_COUNT = 12


@pytest.mark.soak
def test_disable_sampling_runs_every_model_on_every_food_frame(run, asked, tmp_path):
    write_frames(tmp_path / "study/P", render_random_meal(UNSEEN_SEED).image, MORNING, FRAME_COUNT, 10)
    run(tmp_path / "study", tmp_path / "sampled")
    assert asked["scene"] < FRAME_COUNT
    asked.clear()
    with disable_sampling():
        run(tmp_path / "study", tmp_path / "unsampled")
    assert asked == {"screen": FRAME_COUNT, "scene": FRAME_COUNT, "plate": FRAME_COUNT}
