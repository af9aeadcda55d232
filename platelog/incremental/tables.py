"""Derives one participant's rows in every table from their state."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from platelog.diet.catalogue import Catalogue
from platelog.diet.corrections import apply_corrections, find_reviewed_poolings
from platelog.diet.day_verdicts import add_review_columns, locate_day_verdicts
from platelog.diet.days import group_by_date, summarize_days
from platelog.diet.episodes import Episode
from platelog.diet.helpings import Helping
from platelog.diet.imputation import impute_meals
from platelog.diet.meals import summarize_meal
from platelog.diet.model_versions import select_model_version
from platelog.diet.participants import score_waves
from platelog.diet.resumed_meals import join_resumed_episodes
from platelog.diet.vessel_reuse import VesselHistory
from platelog.incremental.participant_state import ParticipantState
from platelog.incremental.published_rows import PENDING_FLAG, PublishedRows
from platelog.schemas.corrections import Correction
from platelog.schemas.records import Row, TimedFrame, UnusedFile, VesselPooling
from platelog.schemas.settings import Settings
from platelog.schemas.study_calibration import UNCALIBRATED_FLAG
from platelog.schemas.tables import DAYS, ITEMS, MEALS, SHARDED_TABLES, Tables
from platelog.store.log import LogStore
from platelog.store.machine_rows import MachineDay
from platelog.study.directory import NO_PARTICIPANT


@dataclass(frozen=True)
class ParticipantTables:
    """An immutable builder. The steps are `from_state`, `add_meals`, `add_days`, `select_dates` and `add_scores`."""

    state: ParticipantState
    settings: Settings
    timed_frames: list[TimedFrame]
    rows: dict[str, list[Row]]
    """By table name."""
    other_days: Tables = field(default_factory=dict)
    """The published meals, items and days that a partial update does not derive from the state."""
    corrections: Sequence[Correction] = ()
    pinned_version: str | None = None
    """The log's `Versions.model_version`."""
    machine_meals: Sequence[Row] = ()
    machine_items: Sequence[Row] = ()
    """The rows of `meals` and `items` before `corrections`."""

    @classmethod
    def from_state(
        cls, state: ParticipantState, settings: Settings, pinned_version: str | None = None
    ) -> "ParticipantTables":
        """Return a builder with the rows of `frames`, `rejects` and `skipped`."""
        timed_frames, unused_files = state.get_timeline(settings)
        id_column = {"participant_id": state.participant_id or None}
        rows: dict[str, list[Row]] = {table.name: [] for table in SHARDED_TABLES}
        rows["frames"] = [id_column | build_frame_row(timed_frame) for timed_frame in timed_frames]
        for unused in unused_files:
            rows["rejects" if unused.rejected else "skipped"].append(id_column | _build_unused_row(unused))
        return cls(state, settings, timed_frames, rows, pinned_version=pinned_version)

    def add_meals(
        self,
        catalogue: Catalogue,
        episodes: Sequence[Episode] | None = None,
        corrections: Sequence[Correction] = (),
        vessels: VesselHistory | None = None,
        published: PublishedRows | None = None,
        composition: Catalogue | None = None,
    ) -> "ParticipantTables":
        """Return the builder with `meals` and `items`. If `episodes` is None, they are detected in the state.

        `vessels` has those of any other meals that `episodes` are pooled with, and theirs are added to it. A meal
        whose inputs are unchanged keeps its `published` rows. `composition` is `catalogue` with the site's figures.
        """
        if episodes is None:
            episodes = self.state.create_episode_detector(self.settings).detect_episodes()
        episodes = join_resumed_episodes(episodes, self.state.inferences)
        meals: list[Row] = []
        items: list[Row] = []
        vessels = vessels or VesselHistory()
        reviewed_poolings = find_reviewed_poolings(episodes, self.timed_frames, corrections)
        for index, episode in enumerate(episodes):
            meal, meal_items = self._summarize_episode(
                episode, catalogue, composition, vessels, reviewed_poolings.get(index)
            )
            if published:
                meal, meal_items = published.restore_machine_meal(meal, meal_items)
            meals.append(meal)
            items.extend(meal_items)
        machine_meals, machine_items = meals, items
        if corrections:
            meals, items = apply_corrections(
                meals, items, self.timed_frames, corrections, composition or catalogue, self.settings
            )
        if published:
            meals, items = published.restore_reviewed_meals(meals, items)
        tables = self._replace_rows(meals=meals, items=items)
        return replace(tables, corrections=corrections, machine_meals=machine_meals, machine_items=machine_items)

    def add_days(self, published: PublishedRows | None = None) -> "ParticipantTables":
        """Return the builder with `days`, and with their waves in `meals` and `items`."""
        frame_dates = {timed_frame.frame_id: timed_frame.local_date for timed_frame in self.timed_frames}
        days = summarize_days(
            self.state.participant_id,
            self.timed_frames,
            self.rows["meals"],
            self.rows["items"],
            self.settings,
            self.state.participant,
            locate_day_verdicts(self.corrections, frame_dates, "fasted"),
        )
        if published:
            days = published.restore_days(days, self.rows["meals"])
        if self.corrections:
            sign_offs = locate_day_verdicts(self.corrections, frame_dates, "signed_off")
            meals = self.rows["meals"]
            days = add_review_columns(days, meals, self.machine_meals, self.machine_items, sign_offs, self.settings)
        waves = {day["local_date"]: day["wave"] for day in days}
        rows = {
            name: [row | {"wave": waves[row["local_date"]]} for row in self.rows[name]] for name in ("meals", "items")
        }
        return self._replace_rows(days=days, **rows)

    def list_machine_days(self) -> list[MachineDay]:
        """Return the models' rows of each date that has a correction, whether that is active or not."""
        anchor_ids = {frame_id for correction in self.corrections for frame_id in correction.anchors}
        dates = {frame["local_date"] for frame in self.rows["frames"] if frame["frame_id"] in anchor_ids}
        dates |= {day["local_date"] for day in self.rows["days"] if day.get("machine_meals") is not None}
        meals, items = group_by_date(self.machine_meals), group_by_date(self.machine_items)
        return [MachineDay(local_date, meals[local_date], items[local_date]) for local_date in sorted(dates)]

    def select_dates(self, dates: frozenset[date], log: LogStore) -> "ParticipantTables":
        """Return the builder with its own rows for `dates`, and the rows in `log` for all other dates.

        The state's other days may be incomplete: they were loaded only because `dates` depend on them.
        """
        date_array = pa.array(list(dates), pa.date32())
        other_days = {}
        for table in (MEALS, ITEMS, DAYS):
            published = log.read_participant_rows(table, self.state.participant_id)
            other_days[table.name] = published.filter(pc.invert(pc.is_in(published["local_date"], date_array)))
        rows = {
            table_name: [row for row in self.rows[table_name] if row["local_date"] in dates]
            for table_name in ("frames", *other_days)
        }
        return replace(self._replace_rows(**rows), other_days=other_days)

    def add_scores(self) -> "ParticipantTables":
        """Return the builder with `participants` and the imputations in `meals`, which both depend on all days."""
        state = self.state
        if state.participant_id == NO_PARTICIPANT or state.participant.is_forgotten:
            return self
        days = self._list_all_rows("days")
        meals = impute_meals(self._list_all_rows("meals"), days)
        scores = score_waves(state.participant_id, state.participant, days, meals, self.settings)
        other_days = {name: rows for name, rows in self.other_days.items() if name != MEALS.name}
        return replace(self._replace_rows(meals=meals, participants=scores), other_days=other_days)

    def to_arrow(self) -> Tables:
        """Return every table by name, including the rows of `other_days`."""
        tables = {table.name: table.build_arrow(self.rows[table.name]) for table in SHARDED_TABLES}
        for table_name, published in self.other_days.items():
            tables[table_name] = pa.concat_tables([published, tables[table_name]])
        return tables

    def _summarize_episode(
        self,
        episode: Episode,
        catalogue: Catalogue,
        composition: Catalogue | None,
        vessels: VesselHistory,
        reviewed_poolings: Sequence[VesselPooling] | None,
    ) -> tuple[Row, list[Row]]:
        """Return the meal and its items, and add it to `vessels`. A reviewed meal keeps its `reviewed_poolings`.

        A pending meal has amounts only if all its key frames were measured during a pause of the camera.
        """
        state = self.state
        first_frame = episode.frames[0]

        def pool_vessels(helpings: Sequence[Helping]) -> Sequence[VesselPooling]:
            poolings = vessels.add_meal(first_frame.local_date, first_frame.captured_at, helpings, model_version)
            return poolings if reviewed_poolings is None else reviewed_poolings

        is_unmeasured = episode.is_pending and any(
            state.inferences[key_frame.frame_id].dishes is None for key_frame in episode.key_frames
        )
        if is_unmeasured:
            episode = replace(episode, key_frames=())
        episode, model_version = select_model_version(episode, state.inferences, self.pinned_version)
        calibration = state.participant.calibration
        has_other_models = calibration and model_version and not calibration.versions.is_model_version(model_version)
        share = state.participant.shared_dish_share or self.settings.shared_dish_share
        meal, items = summarize_meal(
            state.participant_id,
            episode,
            state.inferences,
            self.settings.model_copy(update={"shared_dish_share": share}),
            catalogue,
            state.participant.plate_cm,
            is_child=state.participant.select_wave(first_frame.wave).is_child,
            calibration=None if has_other_models else calibration,
            pool_vessels=pool_vessels,
            composition=composition,
        )
        if has_other_models and items:
            meal["flags"].append(UNCALIBRATED_FLAG)
        if episode.is_pending:
            meal["flags"] = [PENDING_FLAG] if is_unmeasured else [*meal["flags"], PENDING_FLAG]
        return meal | {"model_version": model_version}, items

    def _list_all_rows(self, table_name: str) -> list[Row]:
        """Return the new rows and those of `other_days`, in date order."""
        published = self.other_days[table_name].to_pylist() if table_name in self.other_days else []
        return sorted([*published, *self.rows[table_name]], key=lambda row: row["local_date"])

    def _replace_rows(self, **rows: list[Row]) -> "ParticipantTables":
        return replace(self, rows=self.rows | rows)


def build_frame_row(timed_frame: TimedFrame) -> Row:
    """Return the row of `frames`, without `participant_id`."""
    frame = timed_frame.frame
    return {
        "frame_id": frame.frame_id,
        "path": frame.file.path,
        "captured_at": timed_frame.captured_at,
        "local_date": timed_frame.local_date,
        "local_time": timed_frame.local_time.replace(tzinfo=None),
        "zone_assumed": timed_frame.zone_assumed,
        "camera_time": frame.camera_time.isoformat(),
        "time_source": frame.time_source,
        "unworn": timed_frame.non_wear_reason,
        "food_score": frame.food_score,
    }


def _build_unused_row(unused: UnusedFile) -> Row:
    return {"path": unused.file.path, "reason": unused.reason, "detail": unused.detail, "frame_id": unused.frame_id}
