"""The log as it stands with every saved correction, whether or not the tables reflect that yet."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import cached_property, lru_cache, partial
from math import isclose

from duckdb import DuckDBPyConnection
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from platelog.analysis.cohort import InconsistentSnapshotError, query_rows
from platelog.analysis.reader import LogReader
from platelog.diet.anchors import AnchoredCorrection, locate_corrections
from platelog.diet.catalogue import Catalogue
from platelog.diet.corrections import apply_corrections
from platelog.diet.day_verdicts import add_review_columns, locate_day_verdicts
from platelog.diet.days import group_by_date, sum_amounts, summarize_intake
from platelog.diet.imputation import impute_meals
from platelog.diet.stated_episodes import OFF_CAMERA_FLAG, select_frames_between
from platelog.report.images import FrameImages
from platelog.schemas.corrections import Correction, Verdict, get_active_corrections
from platelog.schemas.records import FrameRow, Row
from platelog.schemas.settings import Settings
from platelog.schemas.tables import DAYS, ITEMS, MEALS
from platelog.store.corrections import list_correction_paths, read_record_file
from platelog.store.log import LogStore
from platelog.store.machine_rows import load_machine_rows

_ENERGY_TOLERANCE_KCAL = 0.01
_MAX_READ_ATTEMPTS = 12
_READ_RETRY_SECONDS = 0.25
_MAX_CACHED_CORRECTIONS = 100_000
_WEAR_COLUMNS = ("participant_id", "local_date", "day_start", "wave", "wear_hours", "first_wear", "last_wear")

# What the tables reflect of the corrections of each participant in $1. The other columns change with any new frame.
_PUBLISHED_REVIEWS_SQL = """
    select participant_id, list_distinct(list(reviewed_at)) as times, count(fast_confirmed_by) as fast_count,
        count(*) as row_count, sum(amount) as total
    from (
        select participant_id, reviewed_at, null as fast_confirmed_by, kcal as amount from meals
        union all select participant_id, signed_off_at, fast_confirmed_by, wear_hours from days
    )
    where participant_id in (select unnest($1::varchar[])) group by all
"""


@dataclass(frozen=True)
class ParticipantView:
    """One participant's rows, in time order, with their corrections applied."""

    participant_id: str
    frames_by_id: dict[str, FrameRow]
    meals: list[Row]
    items: list[Row]
    days: list[Row]
    corrections: list[Correction]
    """Oldest first, including replaced and undone ones."""

    @cached_property
    def frames(self) -> list[FrameRow]:
        return list(self.frames_by_id.values())

    @cached_property
    def active_corrections(self) -> list[Correction]:
        return get_active_corrections(self.corrections)

    @cached_property
    def located_corrections(self) -> list[AnchoredCorrection]:
        """The corrections of meals, active or not, whose frames are still in the log."""
        return locate_corrections(self.corrections, {frame.frame_id: frame.captured_at for frame in self.frames})

    def find_meal(self, meal_id: str) -> Row | None:
        return next((meal for meal in self.meals if meal["meal_id"] == meal_id), None)

    def find_day(self, local_date: date) -> Row | None:
        return next((day for day in self.days if day["local_date"] == local_date), None)

    def find_day_verdict(self, local_date: date, verdict: Verdict) -> Correction | None:
        frame_dates = {frame.frame_id: frame.local_date for frame in self.frames}
        return locate_day_verdicts(self.corrections, frame_dates, verdict).get(local_date)

    def list_day_frames(self, local_date: date) -> list[FrameRow]:
        return [frame for frame in self.frames if frame.local_date == local_date]

    def list_day_meals(self, local_date: date) -> list[Row]:
        return [meal for meal in self.meals if meal["local_date"] == local_date]

    def list_meal_frames(self, meal: Row) -> list[FrameRow]:
        """Return the frames from the start of `meal` to its end. A meal off camera has none."""
        if OFF_CAMERA_FLAG in meal["flags"]:
            return []
        return self.frames[select_frames_between(self.frames, meal["started_at"], meal["ended_at"])]

    def list_items(self, meal: Row) -> list[Row]:
        items = (item for item in self.items if item["meal_id"] == meal["meal_id"])
        return sorted(items, key=lambda item: int(item["item_id"].rpartition("-")[2]))


class LiveLog:
    """Applies corrections to the models' rows in memory. `report_stale` gets the ids whose tables lag behind."""

    def __init__(
        self,
        store: LogStore,
        images: FrameImages,
        get_catalogue: Callable[[str], Catalogue],
        settings: Settings,
        report_stale: Callable[[Sequence[str]], None],
    ) -> None:
        self._store = store
        self._images = images
        self._get_catalogue = get_catalogue
        self._settings = settings
        self._report_stale = report_stale
        # A correction's file never changes.
        self._read_correction = lru_cache(_MAX_CACHED_CORRECTIONS)(
            partial(read_record_file, store.directory, Correction)
        )
        self._live_rows: dict[str, tuple[object, list[Row], list[Row]]] = {}

    def load_participant(self, participant_id: str) -> ParticipantView:
        """Return the participant's rows without withdrawn and excluded frames. They are empty for an unknown id."""
        if not participant_id or participant_id.startswith(".") or "/" in participant_id:
            return ParticipantView(participant_id, {}, [], [], [], [])
        frames_by_id = self._images.get_frames(participant_id, refresh=True)
        corrections = list(map(self._read_correction, list_correction_paths(self._store.directory, participant_id)))
        published_meals, published_days, machine_meals, machine_items = self._read_rows(participant_id, corrections)
        frames = list(frames_by_id.values())

        def is_visible(meal: Row) -> bool:
            return bool(frames[select_frames_between(frames, meal["started_at"], meal["ended_at"])])

        machine_meals = list(filter(is_visible, machine_meals))
        meals, items = apply_corrections(
            machine_meals, machine_items, frames, corrections, self._get_catalogue(participant_id), self._settings
        )
        frame_dates = {frame.frame_id: frame.local_date for frame in frames}
        visible_dates = set(frame_dates.values())
        days = [day for day in published_days if day["local_date"] in visible_dates]
        days = self._summarize_days(days, meals, items, locate_day_verdicts(corrections, frame_dates, "fasted"))
        sign_offs = locate_day_verdicts(corrections, frame_dates, "signed_off")
        days = add_review_columns(days, meals, machine_meals, machine_items, sign_offs, self._settings)
        meals = [dict.fromkeys(MEALS.schema.names) | meal for meal in impute_meals(meals, days)]
        days = [dict.fromkeys(DAYS.schema.names) | day for day in days]
        items = [dict.fromkeys(ITEMS.schema.names) | item for item in items]
        if _list_reviews(meals, days) != _list_reviews(published_meals, published_days):
            self._report_stale([participant_id])
        return ParticipantView(participant_id, frames_by_id, meals, items, days, corrections)

    @contextmanager
    def open_tables(self) -> Iterator[DuckDBPyConnection]:
        """Yield a connection with the views `live_meals` and `live_days`."""
        with LogReader(self._store.directory).duckdb("meals", "days") as connection:
            stale_rows = self._collect_stale_rows(connection)
            connection.execute("create table stale as select unnest(?::varchar[]) as id", [list(stale_rows)])
            for index, table in enumerate((MEALS, DAYS)):
                rows = table.build_arrow(row for tables in stale_rows.values() for row in tables[index])
                connection.register(f"corrected_{table.name}", rows)
                connection.execute(
                    f"create view live_{table.name} as from {table.name} where participant_id not in (from stale)"
                    f" union all from corrected_{table.name}"
                )
            yield connection

    def _collect_stale_rows(self, connection: DuckDBPyConnection) -> dict[str, tuple[list[Row], list[Row]]]:
        """Return the meals and days of each participant whose tables may lack a correction, by id."""
        paths_by_id = defaultdict(list)
        for path in list_correction_paths(self._store.directory):
            paths_by_id[path.split("/")[1]].append(path)
        stale_rows = {}
        for published in query_rows(connection, _PUBLISHED_REVIEWS_SQL, list(paths_by_id)):
            participant_id = published["participant_id"]
            paths = paths_by_id[participant_id]
            active = get_active_corrections(list(self._store.directory.map_concurrently(self._read_correction, paths)))
            times = {correction.when for correction in active if correction.verdict != "fasted"}
            fast_count = sum(correction.verdict == "fasted" for correction in active)
            if (times, fast_count) == (set(published["times"] or ()), published["fast_count"]):
                continue
            key = paths, published["row_count"], round(published["total"] or 0)
            if participant_id not in self._live_rows or self._live_rows[participant_id][0] != key:
                view = self.load_participant(participant_id)
                self._live_rows[participant_id] = key, view.meals, view.days
            stale_rows[participant_id] = self._live_rows[participant_id][1:]
        return stale_rows

    @retry(
        retry=retry_if_exception_type(InconsistentSnapshotError),
        stop=stop_after_attempt(_MAX_READ_ATTEMPTS),
        wait=wait_fixed(_READ_RETRY_SECONDS),
        reraise=True,
    )
    def _read_rows(
        self, participant_id: str, corrections: Sequence[Correction]
    ) -> tuple[list[Row], list[Row], list[Row], list[Row]]:
        """Return the published meals and days, and the models' meals and items."""
        meals, items, days = (
            self._store.read_participant_rows(table, participant_id).to_pylist() for table in (MEALS, ITEMS, DAYS)
        )
        # An update stores these before it writes the tables, so they cover every correction in the rows above.
        machine_days = load_machine_rows(self._store, participant_id) if corrections else []
        dates = {day.local_date for day in machine_days}
        machine_meals = [meal for meal in meals if meal["local_date"] not in dates]
        machine_items = [item for item in items if item["local_date"] not in dates]
        meal_kcal, item_kcal = (sum(row["kcal"] or 0 for row in rows) for rows in (machine_meals, machine_items))
        is_consistent = isclose(meal_kcal, item_kcal, abs_tol=_ENERGY_TOLERANCE_KCAL)
        if not is_consistent or any(meal["reviewed_at"] for meal in machine_meals):
            self._report_stale([participant_id])
        if not is_consistent:
            raise InconsistentSnapshotError(f"The tables of {participant_id} are being written. Reload the page.")
        machine_meals = [meal | dict.fromkeys(("review", "reviewed_by", "reviewed_at")) for meal in machine_meals]
        machine_meals += [meal for day in machine_days for meal in day.meals]
        machine_items += [item for day in machine_days for item in day.items]
        return meals, days, machine_meals, machine_items

    def _summarize_days(
        self, days: Sequence[Row], meals: Sequence[Row], items: Sequence[Row], fasts: dict[date, Correction]
    ) -> list[Row]:
        """Return the published `days` with the intake that follows from `meals`, `items` and `fasts`."""
        meals_by_date, items_by_date = group_by_date(meals), group_by_date(items)
        rows = []
        for day in days:
            local_date = day["local_date"]
            totals = sum_amounts(items_by_date[local_date])
            intake = summarize_intake(
                day["wear_hours"], meals_by_date[local_date], totals, self._settings, fast=fasts.get(local_date)
            )
            rows.append({column: day[column] for column in _WEAR_COLUMNS} | intake)
        return rows


def _list_reviews(meals: Sequence[Row], days: Sequence[Row]) -> set[tuple]:
    meal_reviews = {(meal["meal_id"], meal["reviewed_at"]) for meal in meals}
    return meal_reviews | {(day["local_date"], day["signed_off_at"], day["fast_confirmed_by"]) for day in days}
