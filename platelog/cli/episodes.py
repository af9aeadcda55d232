"""The command `evaluate --episodes`."""

import json
import sys
from pathlib import Path

from platelog.cli.display import format_number, print_table
from platelog.schemas.records import Row

_SCORE_COLUMNS = {
    "coded": ("Coded", ","),
    "logged": ("Logged", ","),
    "matched": ("Matched", ","),
    "precision": ("Precision", ".2f"),
    "recall": ("Recall", ".2f"),
    "f1": ("F1", ".2f"),
    "boundary_error_minutes": ("Boundary error, min", ".1f"),
}
"""The heading and the format of each printed field of `DetectionScore`."""


def compare_with_episodes(log_directory: str, episodes_path: Path, as_json: bool) -> None:
    """Print the scores of a log against the coded episodes in `episodes_path`, and every episode that differs."""
    from platelog.analysis.coded_episodes import read_coded_episodes
    from platelog.analysis.episode_evaluation import LISTED_OUTCOMES, evaluate_episodes
    from platelog.analysis.reader import open_log

    reader = open_log(log_directory)
    coded_episodes = read_coded_episodes(str(episodes_path), episodes_path.read_bytes(), reader)
    result = evaluate_episodes(reader, coded_episodes).to_dict()
    for day in result["days_without_frames"]:
        print(
            f"The log has no frame of {day['participant_id']} on {day['local_date']}; its episodes count as missed.",
            file=sys.stderr,
        )
    if as_json:
        print(json.dumps(result))
        return
    print(f"Participants  {result['participants']:,}\nCoded days    {result['days']:,}\n")
    headers = ["Kind", *(heading for heading, _ in _SCORE_COLUMNS.values())]
    score_rows = [
        [group, *(format_number(score[field], format_spec) for field, (_, format_spec) in _SCORE_COLUMNS.items())]
        for group, score in result["scores"].items()
    ]
    print_table(headers, score_rows, numeric_columns=range(1, len(headers)))
    print("\n`eating` is meals and snacks together. Doubtful episodes are in no figure.")
    episode_rows = [
        [outcome, match["participant_id"], _format_episode(match["coded"]), _format_episode(match["logged"])]
        for outcome in LISTED_OUTCOMES
        for match in result[outcome]
    ]
    if episode_rows:
        print()
        print_table(("Outcome", "Participant", "Coded", "Logged"), episode_rows)


def _format_episode(episode: Row | None) -> str:
    if not episode:
        return ""
    return f"{episode['kind']}, {episode['start'].replace('T', ' ')} to {episode['end'].partition('T')[2]}"
