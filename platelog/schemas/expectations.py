"""A Great Expectations suite for each table, generated from its constraints.

Importing this module takes seconds, and registers the expectations of the invariants with Great Expectations.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar

import great_expectations as gx
import numpy as np
import pyarrow as pa
from great_expectations import expectations as gxe
from great_expectations.core.metric_domain_types import MetricDomainTypes
from great_expectations.execution_engine import PandasExecutionEngine
from great_expectations.expectations.expectation import BatchExpectation
from great_expectations.expectations.metrics.metric_provider import metric_value
from great_expectations.expectations.metrics.table_metric_provider import TableMetricProvider

from platelog.schemas.constraints import (
    Constraint,
    InRange,
    InSet,
    NotNull,
    UniqueKey,
    list_constraints,
    list_ungrouped_columns,
)
from platelog.schemas.invariants import INVARIANTS, DataFrames, Invariant
from platelog.schemas.tables import Column, Table

MAX_EXAMPLES = 20
_RELATED_TABLES: ContextVar[DataFrames] = ContextVar("related_tables")


def build_suite(table: Table) -> gx.ExpectationSuite:
    """Return the suite `platelog.<table>`, for the table's rows as a pandas DataFrame.

    The `meta["constraint"]` of each expectation is the constraint's description.
    """
    expectations = [_build_type_expectation(column) for column in list_ungrouped_columns(table)]
    expectations += [_build_expectation(constraint) for constraint in list_constraints(table)]
    return gx.ExpectationSuite(f"platelog.{table.name}", expectations, notes=f"One row for each {table.row}.")


@contextmanager
def provide_related_tables(dataframes: DataFrames) -> Iterator[None]:
    """Make `dataframes`, by table name, available to the cross-table expectations: a batch holds only one table."""
    token = _RELATED_TABLES.set(dataframes)
    try:
        yield
    finally:
        _RELATED_TABLES.reset(token)


def _build_expectation(constraint: Constraint) -> gxe.Expectation:
    meta = {"constraint": constraint.description}
    match constraint:
        case NotNull(column):
            return gxe.ExpectColumnValuesToNotBeNull(column=column, meta=meta)
        case InRange(column, min_value, max_value):
            return gxe.ExpectColumnValuesToBeBetween(column=column, min_value=min_value, max_value=max_value, meta=meta)
        case InSet(column, values):
            return gxe.ExpectColumnValuesToBeInSet(column=column, value_set=list(values), meta=meta)
        case UniqueKey((column,)):
            return gxe.ExpectColumnValuesToBeUnique(column=column, meta=meta)
        case UniqueKey(columns):
            return gxe.ExpectCompoundColumnsToBeUnique(
                column_list=list(columns), ignore_row_if="any_value_is_missing", meta=meta
            )
        case Invariant():
            expectation_class: type[gxe.Expectation] = _EXPECTATION_CLASSES[constraint]
            return expectation_class(description=constraint.description, meta=meta)


def _build_type_expectation(column: Column) -> gxe.Expectation:
    """Return the expectation of the pandas type that the Arrow type of `column` converts to."""
    meta = {"constraint": f"{column.name} has its declared type"}
    if pa.types.is_integer(column.type):  # pandas holds integers as floats if one is null.
        return gxe.ExpectColumnValuesToBeInTypeList(column=column.name, type_list=["int64", "float64"], meta=meta)
    type_names = {
        pa.float64(): "float64",
        pa.string(): "str",
        pa.bool_(): "bool",
        pa.timestamp("us"): "datetime64",
        pa.timestamp("us", "UTC"): "Timestamp",
    }
    return gxe.ExpectColumnValuesToBeOfType(column=column.name, type_=type_names.get(column.type, "object"), meta=meta)


class _InvariantFailures(TableMetricProvider):
    """The positions of the rows that fail the invariant with the name `predicate`."""

    metric_name = "table.invariant_failures"
    value_keys = ("predicate",)

    @metric_value(engine=PandasExecutionEngine)
    def _pandas(
        cls, execution_engine: PandasExecutionEngine, metric_domain_kwargs: dict, metric_value_kwargs: dict, **_: Any
    ) -> np.ndarray:
        rows = execution_engine.get_compute_domain(metric_domain_kwargs, MetricDomainTypes.TABLE)[0]
        predicate = _PREDICATES[metric_value_kwargs["predicate"]]
        return np.flatnonzero(~np.asarray(predicate(rows, _RELATED_TABLES.get({})), bool))


class _InvariantExpectation(BatchExpectation):
    """Reports in the form of the built-in row expectations."""

    predicate: str
    metric_dependencies: ClassVar[tuple[str, ...]] = (_InvariantFailures.metric_name, "table.row_count")
    success_keys: ClassVar[tuple[str, ...]] = ("predicate",)

    def _validate(self, metrics: dict, runtime_configuration: dict | None = None, execution_engine: Any = None) -> dict:
        failing_indices = metrics[_InvariantFailures.metric_name]
        row_count = metrics["table.row_count"]
        result = {
            "element_count": row_count,
            "unexpected_count": len(failing_indices),
            "unexpected_percent": 100 * len(failing_indices) / max(row_count, 1),
            "partial_unexpected_index_list": failing_indices[:MAX_EXAMPLES].tolist(),
            "observed_value": f"{len(failing_indices):,} unexpected rows",
        }
        return {"success": len(failing_indices) == 0, "result": result}


def _define_expectation_class(invariant: Invariant) -> type[_InvariantExpectation]:
    """Return a registered class named after the predicate: `has_day` on `meals` gives `ExpectMealsToHaveDay`."""
    predicate_name = invariant.evaluate_rows.__name__
    verb, *words = predicate_name.split("_")
    name_parts = ["expect", invariant.table, "to", {"has": "have", "is": "be"}[verb], *words]
    namespace = {"__module__": __name__, "__doc__": invariant.description, "predicate": predicate_name}
    return type("".join(map(str.title, name_parts)), (_InvariantExpectation,), namespace)


_PREDICATES = {invariant.evaluate_rows.__name__: invariant.evaluate_rows for invariant in INVARIANTS}
_EXPECTATION_CLASSES = {invariant: _define_expectation_class(invariant) for invariant in INVARIANTS}
