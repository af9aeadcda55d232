"""Loads the days that a cohort's statistics rest on, as arrays with a column for each measure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from platelog.analysis.cohort import AGE_GROUP_SQL, FLOW_STEPS, list_waves, query_rows, to_natural_key
from platelog.analysis.reader import quote_identifier, translate_duckdb_errors
from platelog.diet.diet_scores import compute_diet_scores, is_mddw_population
from platelog.diet.hei import compute_hei_arrays, select_hei_standard
from platelog.errors import PlatelogError
from platelog.schemas.nutrients import CONSTITUENT_NAMES, HEI_COMPONENTS, HEI_STANDARDS
from platelog.schemas.tables import DIET_SCORE_NAMES, PARTICIPANTS
from platelog.study.sheets import suggest_nearest_name

AMOUNTS = ("kcal", "grams", *CONSTITUENT_NAMES[1:])
SCORES = ("hei_total", *(component.name for component in HEI_COMPONENTS), *DIET_SCORE_NAMES)
MEASURES = (*AMOUNTS, *SCORES)
KCAL = 0

_MAX_GROUP_COUNT = 1_000
_LIST_COLUMNS = ["measured", "machine_measured"]
_PROFILE_COLUMNS = ("site", "wave", "sex", "age", "age_group")
_DAYS_SQL = f"""
    select participant_id, local_date, row_index, valid, invalid_reason = 'unmeasured_meal' as is_incomplete,
        kcal_measured, meals, measured, machine_measured, machine_meals, machine_unmeasured_meals,
        signed_off_by is not null and not changed_since_sign_off as is_signed_off,
        {", ".join(f"days.{name}" for name in MEASURES)}
    from days join profiles using (participant_id, wave) where {FLOW_STEPS["worn_enough"]}
"""


@dataclass(frozen=True)
class CohortDays:
    """The days with enough wear, sorted by participant. Each array has a row for each day. NaN is unknown."""

    group_keys: list[tuple[str | None, ...]]
    waves: list[str]
    """In time order."""
    table: pa.Table
    """The days' columns other than the measures."""
    participant_indices: np.ndarray
    weights_by_participant: np.ndarray
    """Sampling weights, with a row for each participant index."""
    group_indices: np.ndarray
    wave_indices: np.ndarray
    site_indices: np.ndarray
    hei_standard_indices: np.ndarray
    """Into `HEI_STANDARDS`, or -1 for an infant."""
    is_mddw_population: np.ndarray
    values: np.ndarray
    """The `MEASURES` of a valid day. Any other has the sums of its measured meals, and no scores."""
    amount_lists: pa.Table
    list_indices: np.ndarray
    """Each day's row in `amount_lists`, which are too large to sort."""

    @classmethod
    def from_connection(
        cls, connection: DuckDBPyConnection, group_columns: Sequence[str], weight_column: str | None
    ) -> "CohortDays":
        """Return the days of the views `days` and `participants`, in the groups of the latter's `group_columns`."""
        waves = list_waves(connection)
        profiles = _create_profiles(connection, [*group_columns, *filter(None, [weight_column])])
        row_keys = [tuple(row[column] for column in group_columns) for row in profiles]

        def get_sort_key(key: tuple) -> list:
            return [
                (value is None, waves.index(value) if column == "wave" else to_natural_key(value or ""))
                for column, value in zip(group_columns, key, strict=True)
            ]

        group_keys = sorted(set(row_keys), key=get_sort_key)
        if len(group_keys) > _MAX_GROUP_COUNT:
            raise PlatelogError(
                f"{', '.join(group_columns)} makes {len(group_keys):,} groups; the limit is {_MAX_GROUP_COUNT:,}."
            )
        with translate_duckdb_errors():
            table = connection.sql(_DAYS_SQL).to_arrow_table()
        # DuckDB takes as long to sort the wide rows as to read them.
        order = pc.sort_indices(
            table.select(["participant_id", "local_date"]).combine_chunks(),
            [("participant_id", "ascending"), ("local_date", "ascending")],
        ).to_numpy()
        row_indices = table["row_index"].to_numpy()[order]

        def index_rows(values: Sequence, ordered_values: Sequence | None = None) -> np.ndarray:
            indices = {value: index for index, value in enumerate(ordered_values or dict.fromkeys(values))}
            return np.array([indices.get(value, -1) for value in values], int)[row_indices]

        values = np.empty((len(order), len(MEASURES)), order="F")
        for index, name in enumerate(MEASURES):
            values[:, index] = table[name].to_numpy()[order]
        ages = [row["age_years"] for row in profiles]
        days = cls(
            group_keys,
            waves,
            table.drop_columns([*MEASURES, *_LIST_COLUMNS]).take(order),
            participant_indices=index_rows([row["participant_id"] for row in profiles]),
            weights_by_participant=_read_weights(profiles, weight_column),
            group_indices=index_rows(row_keys, group_keys),
            wave_indices=index_rows([row["wave"] for row in profiles], waves),
            site_indices=index_rows([row["site"] for row in profiles]),
            hei_standard_indices=index_rows(list(map(select_hei_standard, ages)), HEI_STANDARDS),
            is_mddw_population=np.array([is_mddw_population(row["sex"], row["age_years"]) for row in profiles], bool)[
                row_indices
            ],
            values=values,
            amount_lists=table.select(_LIST_COLUMNS),
            list_indices=order,
        )
        is_invalid = ~days.get_column("valid")
        days.values[is_invalid, : len(AMOUNTS)] = days.read_amount_lists("measured", is_invalid)
        days.values[is_invalid, KCAL] = days.get_column("kcal_measured")[is_invalid]
        return days

    def get_column(self, name: str) -> np.ndarray:
        """Return a column of `table`, with False or 0 for null."""
        column = self.table[name]
        return column.fill_null(pa.scalar(0).cast(column.type)).to_numpy()

    def read_amount_lists(self, name: str, selection: np.ndarray) -> np.ndarray:
        """Return the `AMOUNTS` in the list column `name` of the days where `selection` is true."""
        lists = self.amount_lists[name].take(self.list_indices[selection]).combine_chunks()
        cells = lists.flatten()
        columns = pc.index_in(cells.field("measure"), pa.array(AMOUNTS)).fill_null(-1).to_numpy()
        amounts = np.full((len(lists), len(AMOUNTS) + 1), np.nan)  # The last column takes unknown names.
        amounts[pc.list_parent_indices(lists).to_numpy(), columns] = cells.field("amount").to_numpy(
            zero_copy_only=False
        )
        return amounts[:, :-1]

    def append_scores(self, amounts: np.ndarray, day_indices: np.ndarray) -> np.ndarray:
        """Return the `MEASURES` that the days `day_indices` would have with `amounts`."""
        totals = dict(zip(AMOUNTS, amounts.T, strict=True))
        scores = compute_diet_scores(totals, self.is_mddw_population[day_indices])
        standard_indices = self.hei_standard_indices[day_indices]
        for index in np.unique(standard_indices[standard_indices >= 0]):
            for name, points in compute_hei_arrays(totals, HEI_STANDARDS[index]).items():
                scores[name] = np.where(standard_indices == index, points, scores.get(name, np.nan))
        unknown = np.full(len(amounts), np.nan)
        return np.column_stack(
            [amounts, *(np.where(totals["kcal"] > 0, scores.get(name, unknown), np.nan) for name in SCORES)]
        )


def _read_weights(profiles: Sequence[dict], column: str | None) -> np.ndarray:
    """Return the number in `column` of each participant's first row, or 1 without a column."""
    weights: dict[str, float] = {}
    for row in profiles:
        text = (row[column] or "") if column else "1"
        weight = float(text) if re.fullmatch(r"\d*\.?\d+([eE][+-]?\d{1,2})?", text) else 0
        if not weight or weights.setdefault(row["participant_id"], weight) != weight:
            raise PlatelogError(
                f"The {column} of {row['participant_id']!r} is {text!r}; expected one positive number, such as 1.5."
            )
    return np.array(list(weights.values()))


def _create_profiles(connection: DuckDBPyConnection, group_columns: Sequence[str]) -> list[dict]:
    """Create the table `profiles`, with a `row_index` for each row of `participants`, and return its rows."""
    own_columns = connection.table("participants").columns[len(PARTICIPANTS.columns) :]
    known_columns = [*_PROFILE_COLUMNS, *own_columns]
    for column in group_columns:
        if column not in known_columns:
            advice = suggest_nearest_name(column, known_columns)
            raise PlatelogError(
                f"The participants have no column {column!r}{advice}. They have {', '.join(known_columns)}."
            )
    expressions = {"age": "format('{:g}', age)", "age_group": AGE_GROUP_SQL} | {
        name: quote_identifier(name) for name in own_columns
    }
    columns = dict.fromkeys(["participant_id", "wave", "site", "sex", *group_columns])
    select_list = ", ".join(f"{expressions.get(name, name)} as {quote_identifier(name)}" for name in columns)
    rows = query_rows(
        connection, f"select {select_list}, participants.age as age_years from participants order by participant_id"
    )
    keys = {name: pa.array([row[name] for row in rows], pa.string()) for name in ("participant_id", "wave")}
    connection.register("profiles", pa.table(keys | {"row_index": np.arange(len(rows))}))
    return rows
