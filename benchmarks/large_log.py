"""Times queries, `stats`, the cohort report and the review queue on a synthetic log of 10,000 participants and 7 days.

    python -m benchmarks.large_log DIRECTORY

The log is generated in DIRECTORY unless that exists. Exits with 1 if a target is missed.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.costs import measure_platelog
from benchmarks.synthetic_logs import SETTINGS, build_random_state, build_tables, write_tables
from platelog.filesystem import Directory
from platelog.report.images import FrameImages
from platelog.review.measuring import FrameMeasurer
from platelog.review.publisher import Publisher
from platelog.review.routes import create_app
from platelog.review.session import ReviewSession
from platelog.schemas.tables import Tables
from platelog.store.log import LogStore
from platelog.study.compositions import FoodTables
from platelog.study.directory import Study

PARTICIPANT_COUNT = 10_000
DAY_COUNT = 7
_TEMPLATE_COUNT = 100
_ID_COLUMNS = {"participant_id", "meal_id", "item_id", "path"}
_QUERY_TARGET_SECONDS = 1
_STATS_TARGET_SECONDS = 3
_REPORT_TARGET_SECONDS = 60
_REVIEW_TARGET_SECONDS = 1


def read_documented_queries() -> dict[str, str]:
    """Return the SQL of each section of docs/queries.md, keyed by its heading."""
    page = (Path(__file__).parents[1] / "docs/queries.md").read_text()
    return dict(re.findall(r"^## (.+?)\n.*?```sql\n(.+?)```", page, re.DOTALL | re.MULTILINE))


def iter_participant_tables() -> Iterator[tuple[str, Tables]]:
    """Yield each participant's id and tables. They are copies of `_TEMPLATE_COUNT` participants, with prefixed ids."""
    template_ids = [f"{index:03}" for index in range(_TEMPLATE_COUNT)]
    templates = {template_id: build_tables(build_random_state(template_id, DAY_COUNT)) for template_id in template_ids}
    for copy_index in range(PARTICIPANT_COUNT // _TEMPLATE_COUNT):
        prefix = f"P{copy_index:02}"
        for template_id, tables in templates.items():
            yield prefix + template_id, {name: _add_id_prefix(table, prefix) for name, table in tables.items()}


def _add_id_prefix(table: pa.Table, prefix: str) -> pa.Table:
    for column in _ID_COLUMNS & set(table.column_names):
        prefixed_values = pc.binary_join_element_wise(prefix, table[column], "")
        table = table.set_column(table.schema.get_field_index(column), table.field(column), prefixed_values)
    return table


def open_review_queue(log_directory: Path) -> None:
    """Request the first page of a newly started review app."""
    store = LogStore(Directory(log_directory))
    images = FrameImages(store, None)
    publisher = Publisher(store.directory, bool)  # It is never started, so any callable will do.
    measurer = FrameMeasurer(Study(store.directory), images, SETTINGS, None)
    session = ReviewSession(
        store, images, FoodTables.from_study(Study(store.directory)), SETTINGS, publisher, measurer, "benchmark"
    )
    response = create_app(session, "token").test_client().get("/?token=token")
    if "Review queue" not in response.text:
        sys.exit(f"Expected the review queue, but got another page with status {response.status_code}")


def time_workload(workload: Callable[[], object]) -> tuple[float, float]:
    """Return the wall seconds of `workload`, and its CPU seconds including those of child processes."""
    before = os.times()
    workload()
    after = os.times()
    return after.elapsed - before.elapsed, sum(after[:4]) - sum(before[:4])


def run_benchmark(log_directory: Path) -> bool:
    """Print the time of each workload, and return whether every target is met."""
    if not log_directory.exists():
        write_tables(log_directory, iter_participant_tables())
    run_query = partial(measure_platelog, "query", log_directory, "--csv")
    baseline_seconds, baseline_cpu_seconds = time_workload(partial(run_query, "select count(*) from runs"))
    print(f"{'A query of no work':<50}{baseline_seconds:6.2f} s{baseline_cpu_seconds:6.2f} CPU s")

    def check_target(label: str, workload: Callable[[], object], target_seconds: int) -> bool:
        wall_seconds, cpu_seconds = time_workload(workload)
        print(
            f"{label:<50}{wall_seconds:6.2f} s{cpu_seconds:6.2f} CPU s"
            f"{wall_seconds / baseline_seconds:6.1f} x no work (target: {target_seconds} s)"
        )
        return wall_seconds < target_seconds

    outcomes = [
        check_target(heading, partial(run_query, sql), _QUERY_TARGET_SECONDS)
        for heading, sql in read_documented_queries().items()
    ]
    outcomes.append(check_target("stats", partial(measure_platelog, "stats", log_directory), _STATS_TARGET_SECONDS))
    with TemporaryDirectory() as report_directory:
        write_report = partial(measure_platelog, "report", log_directory, report_directory, "--cohort-only")
        outcomes.append(check_target("The cohort's report", write_report, _REPORT_TARGET_SECONDS))
    outcomes.append(check_target("The review queue", partial(open_review_queue, log_directory), _REVIEW_TARGET_SECONDS))
    return all(outcomes)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Expected a directory for the log: python -m benchmarks.large_log DIRECTORY")
    sys.exit(not run_benchmark(Path(sys.argv[1])))
