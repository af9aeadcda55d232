"""The builder of composite studies."""

from datetime import timedelta

import pandas as pd

from benchmarks.composite_study import StudySpec, build_composite_study


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*")}


def test_study_is_reproducible_and_has_distinct_frames_and_a_meal_every_three_hours(data, tmp_path):
    spec = StudySpec(participant_count=2, hours=7, frame_size=(96, 72), interval_seconds=240, is_plain=True)
    for name in ("first", "second"):
        build_composite_study(data, tmp_path / name, spec)
    assert read_files(tmp_path / "first") == read_files(tmp_path / "second")
    assert len(set(read_files(tmp_path / "first/study").values())) == 2 * 7 * 15

    truth = pd.read_csv(tmp_path / "first/truth.csv", parse_dates=["start", "end"])
    assert list(truth.start.dt.hour) == [8, 11, 14] * 2
    assert set(truth.end - truth.start) == {timedelta(minutes=8)}
    assert truth.kcal.min() > 100


def test_hard_study_is_reproducible_and_has_every_kind_of_scene_at_several_intervals(data, tmp_path):
    for name in ("first", "second"):
        build_composite_study(data, tmp_path / name, StudySpec(participant_count=1, hours=5.5, frame_size=(32, 24)))
    assert read_files(tmp_path / "first") == read_files(tmp_path / "second")

    truth = pd.read_csv(tmp_path / "first/truth.csv", parse_dates=["start", "end"])
    assert set(truth.kind) == {"meal", "snack", "drink", "seen_only", "none"}
    assert (truth.start - truth.end.shift()).min() > timedelta(minutes=15)
    names = pd.Series(sorted(path.name for path in (tmp_path / "first/study/P01").iterdir()))
    intervals = pd.to_datetime(names.str[-20:-5], format="%Y%m%d_%H%M%S").diff().dt.total_seconds()
    assert intervals.between(1, 120).sum() == len(names) - 1
    assert (intervals.value_counts() > 10).sum() >= 3
