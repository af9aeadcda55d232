"""The cohort page's tables and charts of diet, with waves and sites side by side."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from duckdb import DuckDBPyConnection
from markupsafe import Markup

from platelog.analysis.cohort import query_rows
from platelog.analysis.reader import LogReader
from platelog.analysis.statistics import compute_statistics
from platelog.analysis.wording import MAIN_MEASURES, describe_correction
from platelog.diet.hei import HEI_INPUTS, compute_population_hei
from platelog.report import charts
from platelog.report.counts import PARTICIPANT_WAVES_SQL, CohortCounter, create_suppressor
from platelog.schemas.nutrients import HEI_STANDARDS
from platelog.schemas.records import Row

# Fixed, so that no bin edge derives from one participant's value.
_KCAL_GRID = range(250, 6001, 250)
_HEI_GRID = range(5, 100, 5)
# The mean of daily HEI scores would pool the standards, so the page has the population ratio instead.
_MEASURES = {name: label for name, label in MAIN_MEASURES.items() if name != "hei_total"}
_VALID_INTAKES_SQL = f"""
    select participant_id, wave, site, hei_standard, {", ".join(HEI_INPUTS)}
    from (select * exclude (hei_standard) from days where valid)
    join ({PARTICIPANT_WAVES_SQL}) using (participant_id, wave)
"""


class DietSummary:
    """Builds a group for each wave, and for each site in each wave. A group is a column of the page's tables.

    With disclosure control, a wave needs `min_participants`. Any other figure also needs the count of those whom it
    rests on to be publishable, because it could be subtracted from the wave's.
    """

    def __init__(self, reader: LogReader, connection: DuckDBPyConnection, counter: CohortCounter) -> None:
        self._reader, self._connection, self._counter = reader, connection, counter
        self._valid_days = query_rows(connection, _VALID_INTAKES_SQL)
        self.notes: list[str] = []
        self.waves = list(self._iter_groups(["wave"]))

    def build_context(self) -> Row:
        """Return the template's variables. Call this last: its counts have the lowest priority."""
        has_multiple_sites = len({row["site"] for row in self._counter.participant_waves}) > 1
        diet_charts = list(self._iter_charts())
        sites = list(self._iter_groups(["site", "wave"])) if has_multiple_sites else []
        return {
            "waves": self.waves,
            "sites": sites,
            "measure_labels": _MEASURES,
            "diet_charts": diet_charts,
            "reference_notes": [] if self._counter.is_anonymous else self.notes,
            "groups": [self._add_further_estimates(group) for group in (*self.waves, *sites)],
        }

    def _iter_groups(self, columns: Sequence[str]) -> Iterator[Row]:
        counter = self._counter
        statistics = compute_statistics(self._reader, columns, measures=list(_MEASURES), connection=self._connection)
        self.notes = statistics.notes
        rows_by_key: defaultdict[tuple, Row] = defaultdict(dict)
        for row in statistics.table.to_pylist():
            rows_by_key[tuple(row[column] for column in columns)][row["measure"]] = row
        for key, rows in rows_by_key.items():
            labels = dict(zip(columns, key, strict=True))
            members = [row for row in counter.participant_waves if labels.items() <= row.items()]
            analysed = [row for row in members if row["valid_days"]]
            if counter.is_anonymous and len(analysed) < counter.min_participants:
                continue
            participant_count = counter.count_participants(lambda _: True, analysed)
            if participant_count is None and "site" in labels:
                continue
            if counter.is_anonymous:  # A measure of a part of the group would isolate the others.
                rows = {name: row for name, row in rows.items() if row["n"] == len(analysed)}
            member_ids = {row["participant_id"] for row in members}
            scores = [row["healthiness"] for row in analysed if row["healthiness"] is not None]
            yield labels | {
                "member_ids": member_ids,
                "participant_count": participant_count,
                "day_count": counter.count_analysed_days(labels["wave"], member_ids),
                "measures": rows,
                "healthiness": fmean(scores) if len(scores) >= (len(analysed) if counter.is_anonymous else 1) else None,
                "hei_scores": self._score_population(labels),
            }

    def _score_population(self, labels: Row) -> dict[str, Row]:
        """Return the HEI components of the pooled intake, by standard."""
        days_by_standard = defaultdict(list)
        for day in self._valid_days:
            if labels.items() <= day.items():
                days_by_standard[day["hei_standard"]].append(day)
        if self._counter.is_anonymous and "site" in labels and len(days_by_standard) > 1:
            return {}
        return {
            standard: compute_population_hei(days_by_standard[standard], standard)
            for standard in HEI_STANDARDS
            if len({day["participant_id"] for day in days_by_standard[standard]}) >= self._counter.min_participants
        }

    def _add_further_estimates(self, group: Row) -> Row:
        """Add to `group` whether its change may be shown, and its imputed and corrected energy if those may."""
        counter, energy = self._counter, group["measures"]["kcal"]
        days = [day for day in counter.days if day["participant_id"] in group["member_ids"]]

        def list_ids(wave: str, step: str) -> set[str]:
            return {day["participant_id"] for day in days if day["wave"] == wave and day[f"is_{step}"]}

        def is_publishable(participant_ids: set[str]) -> bool:
            return bool(counter.count_participants(lambda row: row["participant_id"] in participant_ids))

        paired_ids = list_ids(group["wave"], "analysed") & list_ids(energy["change_from"], "analysed")
        group["has_change"] = is_publishable(paired_ids)
        group["energy"] = energy if is_publishable(list_ids(group["wave"], "worn_enough")) else None
        group["correction"] = describe_correction(energy)
        return group

    def _iter_charts(self) -> Iterator[Row]:
        """Yield each wave's HEI components, and then its histograms of energy and of each HEI standard."""
        for standard in HEI_STANDARDS:
            for wave in self.waves:
                if scores := wave["hei_scores"].get(standard):
                    svg = charts.render_svg(charts.draw_hei_components(scores))
                    yield {"title": f"{standard} components", "wave": wave["wave"], "svg": svg, "is_hei": True}
        histograms = [("Energy", "mean_kcal", "Mean kcal on a valid day", _KCAL_GRID, None)]
        histograms += [("Diet quality", "hei_total", standard, _HEI_GRID, standard) for standard in HEI_STANDARDS]  # type: ignore[misc]
        for title, column, label, grid, hei_standard in histograms:
            rows = [row for row in self._counter.participant_waves if row[column] is not None]
            rows = [row for row in rows if hei_standard in (None, row["hei_standard"])]
            for wave in self.waves:
                if histogram := self._draw_histogram(rows, wave["wave"], column, label, grid):
                    yield {"title": title, "wave": wave["wave"], "svg": histogram, "is_hei": False}

    def _draw_histogram(self, rows: Sequence[Row], wave: str, column: str, label: str, grid: range) -> Markup | None:
        """Return the histogram of the `rows` of `wave`, on the bins of all `rows`."""
        counter = self._counter
        wave_rows = [row for row in rows if row["wave"] == wave]
        if not counter.count_participants(lambda _: True, wave_rows):  # The bars add up to this count.
            return None
        values = [row[column] for row in wave_rows]
        if not counter.is_anonymous:
            return charts.render_svg(
                charts.draw_histogram(values, [row[column] for row in rows], label, "Participants")
            )
        bins = create_suppressor(wave_rows, counter.min_participants).publish_histogram(values, grid)
        return charts.render_svg(charts.draw_binned_histogram(*bins, label, "Participants")) if bins else None
