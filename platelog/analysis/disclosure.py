"""Statistical disclosure control: suppresses counts that rest on too few participants, directly or by subtraction."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

MIN_PARTICIPANTS = 5


class CountSuppressor:
    """Decides which counts over one set of rows may be published together. Earlier requests take priority.

    The published counts partition the rows into cells. A count is published only if every non-zero linear combination
    of the published counts still involves a cell with `min_participants` participants.
    """

    def __init__(self, participant_ids: Sequence[object], min_participants: int, weights: ArrayLike = 1) -> None:
        """`participant_ids` has each row's participant, and `weights` how many units each row counts for."""
        index_by_id = {participant_id: index for index, participant_id in enumerate(dict.fromkeys(participant_ids))}
        self._participant_indices = np.array(
            [index_by_id[participant_id] for participant_id in participant_ids], np.int64
        )
        self._participant_count = len(index_by_id)
        self._min_participants = min_participants
        self._weights = np.broadcast_to(np.asarray(weights, np.int64), self._participant_indices.shape)
        self._cell_indices = np.zeros_like(self._participant_indices)
        self._published_masks: list[np.ndarray] = []

    def publish_count(self, selection: ArrayLike) -> int | None:
        """Return the count of the rows where `selection` is true, or None if it must be suppressed."""
        mask = np.broadcast_to(np.asarray(selection, bool), self._participant_indices.shape)
        if not self._participant_count or self._min_participants <= 1:
            return int(self._weights[mask].sum())
        if self._participant_count < self._min_participants:
            return None  # Even a count of 0 would describe too few participants.
        _, first_rows, cells = np.unique(2 * self._cell_indices + mask, return_index=True, return_inverse=True)
        memberships = np.unique(cells * self._participant_count + self._participant_indices)
        is_large_cell = np.bincount(memberships // self._participant_count) >= self._min_participants
        incidence = np.array([row_mask[first_rows] for row_mask in (*self._published_masks, mask)], float)
        if np.linalg.matrix_rank(incidence * is_large_cell) < np.linalg.matrix_rank(incidence):
            return None
        self._cell_indices = cells
        self._published_masks.append(mask)
        return int(self._weights[mask].sum())

    def publish_histogram(self, values: ArrayLike, grid: Iterable[float]) -> tuple[list[float], list[int]] | None:
        """Return the inner edges and the counts of a histogram of `values`, or None if it has fewer than two bins.

        The edges are those of the ascending `grid` that may be published. The outer bins are open-ended, which hides
        the extremes. NaN is in no bin.
        """
        numbers = np.asarray(values, float)
        is_known = ~np.isnan(numbers)
        total = self.publish_count(is_known)
        if not total:
            return None
        edges = []
        cumulative_counts = [0]
        for edge in grid:
            is_below = numbers < edge
            has_empty_bin = self._weights[is_below].sum() in (cumulative_counts[-1], total)
            count = None if has_empty_bin else self.publish_count(is_below)
            if count:
                edges.append(edge)
                cumulative_counts.append(count)
        return (edges, np.diff([*cumulative_counts, total]).tolist()) if edges else None
