"""Runs the expectation suites on batches of rows, and writes the suites and their results."""

import html
import json
import shutil
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.core import ExpectationSuiteValidationResult, ExpectationValidationResult, RunIdentifier
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)
from great_expectations.data_context.types.resource_identifiers import (
    ExpectationSuiteIdentifier,
    ValidationResultIdentifier,
)

from platelog.errors import PlatelogError
from platelog.schemas.constraints import format_row_key
from platelog.schemas.expectations import build_suite, provide_related_tables
from platelog.schemas.invariants import DataFrames
from platelog.schemas.tables import TABLES, Table
from platelog.schemas.violations import Violation

_DATA_DOCS_MARKER = ".platelog-data-docs"


class SuiteRunner:
    """An in-memory Great Expectations context with the suite of each table. Not thread-safe."""

    def __init__(self, *, keep_results: bool = False) -> None:
        """`keep_results` retains the results of every batch for `write_data_docs`."""
        config = DataContextConfig(
            store_backend_defaults=InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
            progress_bars=ProgressBarsConfig(globally=False),
            analytics_enabled=False,
        )
        self._context = gx.get_context(config, mode="ephemeral")
        source = self._context.data_sources.add_pandas("log")
        self._batch_definitions = {
            table.name: source.add_dataframe_asset(table.name).add_batch_definition_whole_dataframe("rows")
            for table in TABLES
        }
        self._suites = {table.name: build_suite(table) for table in TABLES}
        self._keep_results = keep_results
        self._results: list[ExpectationSuiteValidationResult] = []

    def validate_table(self, table: Table, dataframes: DataFrames) -> list[Violation]:
        """Return a violation for each expectation of the suite of `table` that its rows in `dataframes` fail."""
        rows = dataframes[table.name]
        if rows.empty:
            return []
        batch = self._batch_definitions[table.name].get_batch({"dataframe": rows})
        with provide_related_tables(dataframes):
            suite_result = batch.validate(self._suites[table.name], result_format="BASIC")
            # Only SUMMARY locates the unexpected rows. It takes twice as long, so it repeats just the failures.
            failed = [result.expectation for result in suite_result.results if not result.success]
            if failed:
                passed_results = [result for result in suite_result.results if result.success]
                failed_results = batch.validate(gx.ExpectationSuite("failed", failed), result_format="SUMMARY").results
                suite_result.results = failed_results + passed_results
        if self._keep_results:
            self._results.append(suite_result)
        return [_build_violation(table, rows, result) for result in suite_result.results if not result.success]

    def write_suites(self, output_directory: Path) -> None:
        """Write each table's suite to `output_directory/platelog.<table>.json`."""
        output_directory.mkdir(parents=True, exist_ok=True)
        for suite in self._suites.values():
            (output_directory / f"{suite.name}.json").write_text(json.dumps(suite.to_json_dict(), indent=2) + "\n")

    def write_data_docs(self, output_directory: Path) -> None:
        """Write Data Docs with a page for each suite and each validated batch, in place of any earlier ones."""
        require_data_docs_directory(output_directory)
        for suite in self._suites.values():
            self._context.expectations_store.set(ExpectationSuiteIdentifier(suite.name), suite)
        run_id = RunIdentifier("check")
        batch_counts: Counter[str] = Counter()
        for suite_result in self._results:
            name = suite_result.suite_name
            batch_counts[name] += 1
            suite_result.meta["run_id"] = run_id
            for result in suite_result.results:
                result.result = _escape_strings(result.result)
            key = ValidationResultIdentifier(ExpectationSuiteIdentifier(name), run_id, f"batch-{batch_counts[name]}")
            self._context.validation_results_store.set(key, suite_result)
        with TemporaryDirectory() as site_directory:
            backend = {"class_name": "TupleFilesystemStoreBackend", "base_directory": site_directory}
            site: Any = {"class_name": "SiteBuilder", "store_backend": backend, "show_how_to_buttons": False}
            self._context.add_data_docs_site("platelog", site)
            self._context.build_data_docs()
            # Earlier results can show rows that have since been withdrawn.
            shutil.rmtree(output_directory / "validations", ignore_errors=True)
            output_directory.mkdir(parents=True, exist_ok=True)
            (output_directory / _DATA_DOCS_MARKER).touch()
            shutil.copytree(site_directory, output_directory, dirs_exist_ok=True)


def require_data_docs_directory(directory: Path) -> None:
    """Raise PlatelogError unless `directory` is absent, is empty, or holds Data Docs that Platelog wrote."""
    if directory.exists() and any(directory.iterdir()) and not (directory / _DATA_DOCS_MARKER).exists():
        raise PlatelogError(f"{directory} holds other files. Data Docs need a new or empty directory.")


def _build_violation(table: Table, rows: pd.DataFrame, result: ExpectationValidationResult) -> Violation:
    constraint = (result.expectation.meta or {})["constraint"]
    if not result.result:
        raise PlatelogError(f"Cannot evaluate '{constraint}' on table {table.name}: {result.exception_info}")
    if row_indices := result.result.get("partial_unexpected_index_list"):
        example = format_row_key(table, rows, row_indices[0])
    else:  # A type expectation observes the whole column.
        example = f"type {result.result.get('observed_value')}"
    return Violation(table.name, constraint, result.result.get("unexpected_count", len(rows)), example)


def _escape_strings(value: Any) -> Any:
    """Return `value` with every string HTML-escaped. Data Docs insert unexpected values as markup."""
    if isinstance(value, dict):
        return {key: _escape_strings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escape_strings(item) for item in value]
    return html.escape(value) if isinstance(value, str) else value
