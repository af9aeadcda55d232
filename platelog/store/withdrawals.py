"""The receipts of withdrawals, `LOG/_corrections/withdrawal-*.json`, and the rows that still await their purge."""

from datetime import UTC, date, datetime

from pydantic import BaseModel, Field

from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.schemas.corrections import Correction
from platelog.schemas.tables import FRAMES, MEALS, REJECTS
from platelog.store import denylist
from platelog.store.corrections import ROOTS
from platelog.store.log import LogStore

RECEIPT_PREFIX = f"{ROOTS[Correction]}/withdrawal-"


class Withdrawal(BaseModel):
    participant_id: str
    since: date | None
    """The first withdrawn date; None for a complete withdrawal."""
    when: datetime = Field(default_factory=lambda: datetime.now(UTC))
    rows: dict[str, int]
    """The number of rows that it removes from each table."""

    @property
    def first_date(self) -> date:
        return self.since or date.min


def read_withdrawals(log_directory: Directory) -> dict[str, Withdrawal]:
    """Return the receipts by path."""
    withdrawals = {}
    for path in log_directory.list_with_prefix(RECEIPT_PREFIX, ".json"):
        try:
            withdrawals[path] = Withdrawal.model_validate_json(log_directory.read_bytes(path))
        except ValueError as error:
            message = f"{log_directory.get_full_path(path)} is damaged. Remove it, and run `platelog forget` again."
            raise PlatelogError(message) from error
    return withdrawals


def save_withdrawal(log_directory: Directory, path: str, withdrawal: Withdrawal) -> None:
    log_directory.write_bytes(path, withdrawal.model_dump_json(indent=2).encode())


def load_withdrawal_dates(log_directory: Directory) -> dict[str, date]:
    """Return each withdrawn participant's first withdrawn date, which is `date.min` for a complete withdrawal."""
    dates: dict[str, date] = {}
    for withdrawal in read_withdrawals(log_directory).values():
        earliest_date = dates.get(withdrawal.participant_id, date.max)
        dates[withdrawal.participant_id] = min(withdrawal.first_date, earliest_date)
    return dates


def find_unpurged_rows(log_directory: Directory) -> tuple[set[tuple[str, date]], set[str]]:
    """Return the committed rows that still derive from withdrawn frames.

    The result has the (participant id, local date) pairs of such frames and meals, and the frame ids of such rejects.
    """
    store = LogStore(log_directory)
    participant_dates: set[tuple[str, date]] = set()
    rejected_frame_ids: set[str] = set()
    for participant_id in denylist.list_pending_purges(log_directory):
        withdrawn_ids = denylist.load_denylist(log_directory)
        frames = store.read_participant_rows(FRAMES, participant_id, ["frame_id", "captured_at", "local_date"])
        withdrawn_frames = [frame for frame in frames.to_pylist() if frame["frame_id"] in withdrawn_ids]
        participant_dates |= {(participant_id, frame["local_date"]) for frame in withdrawn_frames}
        meals = store.read_participant_rows(MEALS, participant_id, ["started_at", "ended_at", "local_date"])
        for meal in meals.to_pylist():
            if any(meal["started_at"] <= frame["captured_at"] <= meal["ended_at"] for frame in withdrawn_frames):
                participant_dates.add((participant_id, meal["local_date"]))
        rejects = store.read_participant_rows(REJECTS, participant_id, ["frame_id"]).drop_null()
        rejected_frame_ids |= {frame_id for frame_id in rejects["frame_id"].to_pylist() if frame_id in withdrawn_ids}
    return participant_dates, rejected_frame_ids
