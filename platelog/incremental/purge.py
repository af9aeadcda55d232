"""Removes withdrawn frames from the journal, the state and the tables. It needs the lease, but no study or model."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta, timezone
from itertools import pairwise

from platelog.diet.day_verdicts import locate_day_verdicts
from platelog.diet.days import summarize_days
from platelog.diet.episodes import Episode
from platelog.diet.imputation import impute_meals
from platelog.diet.meals import build_episode_row
from platelog.diet.participants import score_waves
from platelog.diet.wear import assign_wear_time
from platelog.incremental.checkpoints import load_state, save_state
from platelog.incremental.derived_records import delete_withdrawn_records
from platelog.incremental.holdings import Holdings, load_holdings, select_images_since
from platelog.incremental.withdrawal import migrate_withdrawn_claims
from platelog.schemas.enrolment import Participant, Period, WaveProfile
from platelog.schemas.local_dates import get_calendar_date, get_day_starts_at
from platelog.schemas.records import Row, TimedFrame
from platelog.store import denylist, journal, serialization
from platelog.store.commit import remove_participants, replace_rows
from platelog.store.corrections import read_corrections
from platelog.store.log import FAILURES_PATH, LogStore
from platelog.store.shared_frames import update_claims
from platelog.store.withdrawals import load_withdrawal_dates
from platelog.study.directory import Study


def purge_withdrawn_frames(log: LogStore, study: Study | None = None) -> list[str]:
    """Apply every pending withdrawal, and return the ids of the purged participants who remain in the log.

    `study` supplies the periods of a participant who has no snapshot. The purged rows are not validated: rows that an
    earlier release wrote may fail the current constraints, which must not block a withdrawal.
    """
    migrate_withdrawn_claims(log)
    pending_purges = denylist.list_pending_purges(log.directory)
    if not pending_purges:
        return []
    delete_withdrawn_records(log, pending_purges)
    _delete_failure_records(log, pending_purges)
    withdrawal_dates = load_withdrawal_dates(log.directory)
    forgotten_ids = {
        participant_id for participant_id in pending_purges if withdrawal_dates.get(participant_id) == date.min
    }
    remaining_ids = sorted(pending_purges.keys() - forgotten_ids)
    for participant_id in remaining_ids:
        _purge_participant(log, load_holdings(log, participant_id, study), withdrawal_dates.get(participant_id))
    remove_participants(log, forgotten_ids)
    update_claims(log, study.directory if study else None)
    for participant_id in remaining_ids:
        denylist.clear_pending_purges(log.directory, participant_id, pending_purges[participant_id])
    return remaining_ids


def recompute_waves(
    holdings: Holdings, rows: Mapping[str, Sequence[Row]], waves: Collection[str]
) -> dict[str, list[Row]]:
    """Return the `meals` and `participants` of `rows`, with the imputations and scores of `waves` computed again."""
    meals = impute_meals(rows["meals"], rows["days"])
    old_rows = {row["wave"]: row for row in rows["participants"]}
    # The periods may be unknown, so each wave gets an unbounded one.
    participant = replace(_restore_profiles(holdings), periods=tuple(map(Period, old_rows)))
    settings = holdings.resolver.settings
    new_rows = score_waves(holdings.participant_id, participant, rows["days"], meals, settings)
    for row in new_rows:
        old_row = old_rows[row["wave"]]
        # Without sex, age and weight, the published ratio still implies the basal metabolic rate.
        if not holdings.has_enrolment and old_row["goldberg_ratio"] and row.get("mean_kcal") is not None:
            row["goldberg_ratio"] = old_row["goldberg_ratio"] * row["mean_kcal"] / old_row["mean_kcal"]
    dates = {day["local_date"] for day in rows["days"] if day["wave"] in waves}
    return {
        "meals": [new if new["local_date"] in dates else old for old, new in zip(rows["meals"], meals, strict=True)],
        "participants": [row if row["wave"] in waves else old_rows[row["wave"]] for row in new_rows],
    }


def _restore_profiles(holdings: Holdings) -> Participant:
    """Return the participant with what their rows in `participants` say of them, since the sheets may be gone."""
    participant = holdings.resolver.participant
    rows = holdings.rows["participants"]
    profiles = {
        row["wave"]: WaveProfile(
            row["age"], row["weight_kg"], {cell["name"]: cell["value"] for cell in row["attributes"] or ()}
        )
        for row in rows
    }
    site, sex = (next((row[column] for row in rows), None) for column in ("site", "sex"))
    return replace(participant, site=site, sex=sex or participant.sex, wave_profiles=profiles)


def _delete_failure_records(log: LogStore, participant_ids: Collection[str]) -> None:
    """Delete the failure records that a killed job left of `participant_ids`, which may contain their paths."""
    for path in log.directory.list_with_prefix(f"{FAILURES_PATH}/", ".json"):
        if json.loads(log.directory.read_bytes(path))["participant_id"] in participant_ids:
            log.directory.remove_file(path)


def _purge_participant(log: LogStore, holdings: Holdings, since: date | None) -> None:
    """Purge one participant. `since` is their first withdrawn date, or None if they only hold others' frames."""
    purged_ids = _select_purged_ids(log, holdings, since)
    log.check_lease()
    _purge_journal(log, holdings.participant_id, purged_ids, since)
    state = load_state(log.directory, holdings.participant_id)
    rows = {**holdings.rows, **_purge_file_rows(holdings, purged_ids, since)}
    if rows["frames"] != holdings.rows["frames"]:
        rows |= _purge_dietary_rows(log, holdings, rows["frames"], purged_ids)
    if rows != holdings.rows:
        replace_rows(log, holdings.participant_id, rows)
    # The state is saved last: a retry after a crash needs it to link a skipped row's path to a frame id.
    save_state(log.directory, state.drop_frames(purged_ids), state)


def _select_purged_ids(log: LogStore, holdings: Holdings, since: date | None) -> set[str]:
    """Return the ids of the frames to purge. After a withdrawal from `since`, an uncertain date counts as later."""
    denied_ids = denylist.load_denylist(log.directory)
    frame_rows = holdings.rows["frames"]
    published_ids = {row["frame_id"] for row in frame_rows}
    rejected_ids = {row["frame_id"] for row in holdings.rows["rejects"] if row["frame_id"]}
    purged_ids = {frame_id for frame_id in holdings.frame_ids | published_ids | rejected_ids if frame_id in denied_ids}
    if since:
        purged_ids |= {image.frame_id for image in select_images_since(holdings, holdings.list_images(), since)}
        purged_ids |= {row["frame_id"] for row in frame_rows if get_calendar_date(row) >= since}
        if not holdings.has_enrolment:
            purged_ids |= holdings.frame_ids - published_ids
    return purged_ids


def _purge_journal(log: LogStore, participant_id: str, purged_ids: set[str], since: date | None) -> None:
    for path, entry in journal.read_entries(log.directory, participant_id).items():
        purged_entry = replace(
            entry,
            frames=tuple(frame for frame in entry.frames if frame.frame_id not in purged_ids),
            unused=() if since else tuple(unused for unused in entry.unused if unused.frame_id not in purged_ids),
            others=() if since else entry.others,
            dates=tuple(local_date for local_date in entry.dates if not since or local_date < since),
            reviewed=tuple(frame_id for frame_id in entry.reviewed if frame_id not in purged_ids),
        )
        if purged_entry != entry:
            log.directory.write_bytes(path, serialization.compress_record(purged_entry))


def _purge_file_rows(holdings: Holdings, purged_ids: set[str], since: date | None) -> dict[str, list[Row]]:
    """Return the new `frames`, `rejects` and `skipped`.

    After a withdrawal from `since`, only the paths of kept frames remain, because a file name can reveal a later day.
    """
    kept_paths = {frame.file.path for frame in holdings.frames if frame.frame_id not in purged_ids}
    purged_paths = {frame.file.path for frame in holdings.frames} - kept_paths
    rows: dict[str, list[Row]] = {"frames": [], "rejects": [], "skipped": []}
    excluded_rows = []
    for table_name, kept_rows in rows.items():
        for row in holdings.rows[table_name]:
            path = row["path"]
            if row.get("frame_id") in purged_ids or path in purged_paths:
                excluded_rows.append({"participant_id": row["participant_id"], "path": path, "reason": "excluded"})
            elif not since or table_name == "frames" or path in kept_paths:
                kept_rows.append(row)
    if not since:
        rows["skipped"] += excluded_rows
    return rows


def _purge_dietary_rows(
    log: LogStore, holdings: Holdings, kept_frame_rows: list[Row], purged_ids: set[str]
) -> dict[str, list[Row]]:
    """Return the new `meals`, `items`, `days` and `participants`."""
    old_rows = holdings.rows
    timed_frames = _restore_timed_frames(holdings, kept_frame_rows)
    purged_times = [row["captured_at"] for row in old_rows["frames"] if row["frame_id"] in purged_ids]
    changed_dates = _find_dates_with_changed_wear_time(holdings, purged_ids)

    meals = []
    intact_meal_ids = set()
    for meal in old_rows["meals"]:
        if not any(_is_during_meal(time, meal) for time in purged_times):
            meals.append(meal)
            intact_meal_ids.add(meal["meal_id"])
            continue
        changed_dates.add(meal["local_date"])
        if kept_frames := tuple(frame for frame in timed_frames if _is_during_meal(frame.captured_at, meal)):
            truncated_meal = _create_unmeasured_meal(meal, kept_frames)
            meals.append(truncated_meal)
            changed_dates.add(truncated_meal["local_date"])
    items = [item for item in old_rows["items"] if item["meal_id"] in intact_meal_ids]

    frame_dates = {row["frame_id"]: row["local_date"] for row in kept_frame_rows}
    fasts = locate_day_verdicts(read_corrections(log.directory, holdings.participant_id), frame_dates, "fasted")
    new_days = summarize_days(
        holdings.participant_id,
        timed_frames,
        meals,
        items,
        holdings.resolver.settings,
        _restore_profiles(holdings),
        fasts,
    )
    days = [day for day in old_rows["days"] if day["local_date"] not in changed_dates]
    days += [day for day in new_days if day["local_date"] in changed_dates]
    rows = {"meals": meals, "items": items, "days": sorted(days, key=lambda day: day["local_date"])}
    changed_waves = {day["wave"] for day in old_rows["days"] if day["local_date"] in changed_dates}
    return rows | recompute_waves(holdings, {**old_rows, **rows}, changed_waves)


def _find_dates_with_changed_wear_time(holdings: Holdings, purged_ids: set[str]) -> set[date]:
    """Return the local dates of the purged frames, and of the frames whose wear time extended to a purged one."""
    frame_rows = sorted(holdings.rows["frames"], key=lambda row: row["captured_at"])
    dates = {row["local_date"] for row in frame_rows if row["frame_id"] in purged_ids}
    max_gap = timedelta(minutes=holdings.resolver.settings.unworn_gap_minutes)
    for row, next_row in pairwise(frame_rows):
        if next_row["frame_id"] in purged_ids and next_row["captured_at"] - row["captured_at"] <= max_gap:
            dates.add(row["local_date"])
    return dates


def _is_during_meal(time: datetime, meal: Row) -> bool:
    return meal["started_at"] <= time <= meal["ended_at"]


def _create_unmeasured_meal(meal: Row, timed_frames: tuple[TimedFrame, ...]) -> Row:
    """Return the part of `meal` in `timed_frames`, without its foods, which may have come from a withdrawn frame."""
    episode = Episode(timed_frames, "drinking" if meal["kind"] == "drink" else "eating")
    row = build_episode_row(meal["participant_id"], episode) | {
        "model_version": meal["model_version"],
        "wave": meal["wave"],
    }
    if (meal["machine_status"] or meal["status"]) == "seen_only":
        return row | {"status": "seen_only", "flags": meal["flags"]}
    return row | {"status": "unmeasured", "flags": ["nothing_to_measure"]}


def _restore_timed_frames(holdings: Holdings, frame_rows: Sequence[Row]) -> list[TimedFrame]:
    """Return the stored frames of `frame_rows`, with their published capture times and local dates."""
    frames_by_id = {frame.frame_id: frame for frame in holdings.frames}
    days_by_date = {day["local_date"]: day for day in holdings.rows["days"]}
    timed_frames = []
    for row in sorted(frame_rows, key=lambda row: (row["captured_at"], row["frame_id"])):
        if frame := frames_by_id.get(row["frame_id"]):
            time_of_day = _to_local_time(holdings, row["captured_at"], frame.camera_time).timetz()
            local_time = datetime.combine(get_calendar_date(row), time_of_day)
            day = days_by_date[row["local_date"]]
            day_starts_at = get_day_starts_at(day["day_start"])
            timed_frames.append(
                TimedFrame(frame, row["captured_at"], local_time, row["zone_assumed"], day["wave"], day_starts_at)
            )
    return assign_wear_time(timed_frames, (), holdings.resolver.settings)


def _to_local_time(holdings: Holdings, captured_at: datetime, camera_time: datetime) -> datetime:
    """Return `captured_at` in the wearer's zone. If their periods are unknown, the nearest meal gives the offset."""
    meals = holdings.rows["meals"]
    if meals and not holdings.has_enrolment:
        nearest_meal = min(meals, key=lambda meal: abs(meal["started_at"] - captured_at))
        utc_offset = nearest_meal["local_start"] - nearest_meal["started_at"].replace(tzinfo=None)
        return captured_at.astimezone(timezone(utc_offset))
    local_time = holdings.resolver.to_local_time(camera_time) or captured_at
    return captured_at.astimezone(local_time.tzinfo)
