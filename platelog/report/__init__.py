"""The static HTML report. Each page embeds its styles, charts and photos, and loads no other resource."""

from collections.abc import Callable
from pathlib import Path

from duckdb import DuckDBPyConnection
from joblib import Parallel, cpu_count, delayed

from platelog.analysis.cohort import open_consistent_snapshot, query_rows
from platelog.analysis.reader import LogReader
from platelog.errors import PlatelogError
from platelog.report.cohort import build_cohort_context, list_participant_rows
from platelog.report.directory import ReportDirectory, ReportKind, get_page_path
from platelog.report.images import FrameImages
from platelog.report.participant import add_charts, build_participant_contexts, encode_photo
from platelog.schemas.records import Row

_PAGES_PER_EXTRA_PROCESS = 50  # Fewer pages do not repay the start of a worker process.
_PICTURED_MEALS_SQL = """
    select participant_id, served_frame_id from meals
    where status <> 'seen_only' and served_frame_id is not null and participant_id = coalesce($1, participant_id)
    order by participant_id
"""


def write_report(
    reader: LogReader, output_directory: Path, images: FrameImages | None, report_progress: Callable[[int, int], None]
) -> int:
    """Write the cohort's page and a page for each participant, with photos if `images` is given.

    `report_progress` receives increments of the number of participants' pages to write and of the number written.
    Return the number of meals whose photo was not found.
    """
    with open_consistent_snapshot(reader) as connection:
        _require_photo(connection, images)
        participants = list_participant_rows(connection)
        flagged_participants = sorted((row for row in participants if row["needs_review"]), key=_get_lowest_score)
        lists = {"participants": participants, "flagged_participants": flagged_participants}
        cohort_context = build_cohort_context(reader, connection, is_anonymous=False)
        report = ReportDirectory(output_directory, ReportKind.FULL)
        report.write_page("index.html", "cohort", cohort_context | lists)
        report.write_page("participants.html", "participants", lists)

        participant_ids = list(dict.fromkeys(row["participant_id"] for row in participants))
        report_progress(len(participant_ids), 0)
        process_count = min(cpu_count(), 1 + len(participant_ids) // _PAGES_PER_EXTRA_PROCESS)
        contexts = build_participant_contexts(reader, connection, participant_ids, images)
        missing_photo_count = 0
        for context in Parallel(process_count, return_as="generator")(map(delayed(add_charts), contexts)):
            page_path = get_page_path(context["participant_id"])
            report.write_page(page_path, "participant", context | {"is_for_participant": False})
            report_progress(0, 1)
            missing_photo_count += context["missing_photo_count"]
    return missing_photo_count


def write_cohort_report(reader: LogReader, output_directory: Path) -> None:
    """Write only the cohort's page, without any figure that could identify a participant."""
    with open_consistent_snapshot(reader) as connection:
        context = build_cohort_context(reader, connection, is_anonymous=True)
    report = ReportDirectory(output_directory, ReportKind.ANONYMOUS)
    report.write_page("index.html", "cohort", context | {"participants": None})


def write_participant_report(
    reader: LogReader, output_directory: Path, participant_id: str, images: FrameImages | None
) -> int:
    """Write one page that is addressed to `participant_id`. `images` and the result are as for `write_report`."""
    with open_consistent_snapshot(reader) as connection:
        (context,) = build_participant_contexts(reader, connection, [participant_id], images)
        if not context["waves"]:
            raise PlatelogError(f"{reader.directory.name} has no participant {participant_id!r}.")
        _require_photo(connection, images, participant_id)
    report = ReportDirectory(output_directory, ReportKind.PARTICIPANT)
    report.write_page("index.html", "participant", add_charts(context) | {"is_for_participant": True})
    return context["missing_photo_count"]


def _get_lowest_score(participant: Row) -> float:
    return min(
        (score for score in (participant["healthiness"], participant["hei_total"]) if score is not None), default=100
    )


def _require_photo(
    connection: DuckDBPyConnection, images: FrameImages | None, participant_id: str | None = None
) -> None:
    """Raise PlatelogError if `images` is given and has no meal's photo, before an earlier report is replaced."""
    meals = query_rows(connection, _PICTURED_MEALS_SQL, participant_id) if images else []
    if images and not any(encode_photo(images, meal) for meal in meals):
        cause = "Pass the study's location with --study, or" if meals else "No meal has a frame, so"
        raise PlatelogError(f"--photos found no photo of {len(meals):,} meals. {cause} leave out --photos.")
