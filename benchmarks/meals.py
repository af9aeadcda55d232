"""Scores a log against a study's true episodes: a CSV file of participant_id, start, end (both UTC), kind and kcal.

python -m benchmarks.meals LOG TRUTH
"""

import sys
from pathlib import Path

import pandas as pd

from platelog.analysis.coded_episodes import EATING_KINDS, CodedEpisode
from platelog.analysis.episode_evaluation import evaluate_episodes
from platelog.analysis.reader import open_log


def score_meals(log_directory: Path, truth_path: Path) -> dict[str, float]:
    """Return the meal counts, the F1 scores of detection, and the mean absolute kcal error over the mean true kcal.

    Meals and snacks are matched as by `evaluate --episodes`. A missed or unmeasured weighed meal counts as 0 kcal.
    """
    reader = open_log(log_directory)
    true_meals = pd.read_csv(truth_path, dtype={"participant_id": str})
    true_meals.index = [f"{truth_path}, line {index + 2}" for index in true_meals.index]
    starts, ends = (pd.to_datetime(true_meals[column], utc=True, format="ISO8601") for column in ("start", "end"))
    kinds = true_meals.get("kind", pd.Series("meal", true_meals.index))
    coded_episodes = [
        CodedEpisode(location, participant_id, starts[location].to_pydatetime(), ends[location].to_pydatetime(), kind)
        for location, participant_id, kind in zip(true_meals.index, true_meals.participant_id, kinds, strict=True)
    ]
    evaluation = evaluate_episodes(reader, coded_episodes)
    logged_kcal = reader.pandas("meals", ["meal_id", "kcal"]).set_index("meal_id").kcal.fillna(0)
    estimated_kcal = pd.Series(0.0, true_meals.index)
    for coded, logged in evaluation.list_pairs():
        estimated_kcal[coded.reference] = logged_kcal[logged.reference]
    score = evaluation.compute_score(EATING_KINDS)
    return {
        "true meals": score.coded,
        "logged meals": score.logged,
        "meal F1": score.f1 or 0.0,
        "drink F1": evaluation.compute_score(("drink",)).f1 or 0.0,
        "kcal error of weighed meals": (true_meals.kcal - estimated_kcal).abs().mean() / true_meals.kcal.mean(),
    }


if __name__ == "__main__":
    for metric, value in score_meals(*map(Path, sys.argv[1:])).items():
        print(f"{metric}: {value:.3g}")
