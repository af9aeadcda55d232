"""Matches one participant's coded episodes with their logged ones, one to one, and classifies the remainder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
from scipy.optimize import linear_sum_assignment

from platelog.analysis.coded_episodes import EATING_KINDS

MAX_GAP = timedelta(minutes=2)
"""Covers the interval between frames, and coded times that are rounded to the minute."""


@dataclass(frozen=True)
class EpisodeSpan:
    """A coded or a logged episode. `start` and `end` are in UTC, without a `tzinfo`."""

    reference: str
    """The file and line of a coded episode, or the `meal_id` of a logged one."""
    kind: str
    start: datetime
    end: datetime
    sure: bool = True


@dataclass(frozen=True)
class EpisodeMatch:
    """The outcome for one episode, or for a pair.

    `matched` and `wrong_kind` are pairs. `missed` and `merged` are about `coded`, and `false`, `split` and `doubtful`
    about `logged`; the other side is then the episode that it overlaps most, if any.
    """

    outcome: str
    coded: EpisodeSpan | None
    logged: EpisodeSpan | None


def match_episodes(coded: Sequence[EpisodeSpan], logged: Sequence[EpisodeSpan]) -> list[EpisodeMatch]:
    """Return the outcome of each sure, consumed episode in `coded`, and of each one in `logged`."""
    matches: list[EpisodeMatch] = []
    for kinds in (EATING_KINDS, ("drink",)):
        matches += _match_kinds(coded, logged, kinds)
    return matches


def _match_kinds(
    all_coded: Sequence[EpisodeSpan], all_logged: Sequence[EpisodeSpan], kinds: Sequence[str]
) -> Iterator[EpisodeMatch]:
    """Yield the outcomes of the episodes of `kinds`, which may match each other."""
    coded = [episode for episode in all_coded if episode.sure and episode.kind in kinds]
    logged = [episode for episode in all_logged if episode.kind in kinds]
    doubtful = [episode for episode in all_coded if not episode.sure]
    pairs = _assign_pairs(coded, logged)
    for coded_episode in coded:
        if partner := pairs.get(coded_episode):
            yield EpisodeMatch(
                "matched" if partner.kind == coded_episode.kind else "wrong_kind", coded_episode, partner
            )
        elif partner := _find_overlapping(coded_episode, logged):
            yield EpisodeMatch("merged", coded_episode, partner)
        else:
            yield EpisodeMatch("missed", coded_episode, _find_overlapping(coded_episode, all_logged))
    paired_episodes = set(pairs.values())
    for logged_episode in logged:
        if logged_episode in paired_episodes:
            continue
        if partner := _find_overlapping(logged_episode, [*coded, *doubtful]):
            yield EpisodeMatch("split" if partner.sure else "doubtful", partner, logged_episode)
        elif partner := _find_overlapping(logged_episode, doubtful, MAX_GAP):
            yield EpisodeMatch("doubtful", partner, logged_episode)
        else:
            yield EpisodeMatch("false", _find_overlapping(logged_episode, all_coded), logged_episode)


def _assign_pairs(coded: Sequence[EpisodeSpan], logged: Sequence[EpisodeSpan]) -> dict[EpisodeSpan, EpisodeSpan]:
    """Return the logged partner of each of `coded` that has one: as many pairs as possible, with most overlap."""
    scores = np.zeros((len(coded), len(logged)))
    for row, coded_episode in enumerate(coded):
        for column, logged_episode in enumerate(logged):
            overlap = _compute_overlap(coded_episode, logged_episode)
            if overlap >= -MAX_GAP:
                union = max(coded_episode.end, logged_episode.end) - min(coded_episode.start, logged_episode.start)
                # The constant makes one more pair outweigh any gain in intersection over union.
                scores[row, column] = len(coded) + (overlap + MAX_GAP) / (union + MAX_GAP)
    rows, columns = linear_sum_assignment(scores, maximize=True)
    return {coded[row]: logged[column] for row, column in zip(rows, columns, strict=True) if scores[row, column]}


def _find_overlapping(
    episode: EpisodeSpan, candidates: Sequence[EpisodeSpan], max_gap: timedelta = timedelta()
) -> EpisodeSpan | None:
    """Return the one of `candidates` that overlaps `episode` most, or None if all are over `max_gap` from it."""
    nearest = max(candidates, key=lambda candidate: _compute_overlap(episode, candidate), default=None)
    return nearest if nearest and _compute_overlap(episode, nearest) >= -max_gap else None


def _compute_overlap(first: EpisodeSpan, second: EpisodeSpan) -> timedelta:
    """Return the duration that both episodes cover, which is negative if there is a gap between them."""
    return min(first.end, second.end) - max(first.start, second.start)
