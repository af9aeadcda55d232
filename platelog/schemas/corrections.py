"""Reviewers' corrections. Each stores a complete meal, so it stays valid when the model predictions change."""

import uuid
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Literal, NamedTuple

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StringConstraints

from platelog.schemas.enrolment import TimeRange
from platelog.schemas.records import Candidate, VesselPooling

CONFLICT_FLAG = "correction_conflict"
MAX_GRAMS = 10_000
MAX_FOOD_COUNT = 100
MAX_NOTE_LENGTH = 2_000

Verdict = Literal["accepted", "corrected", "amount_unknown", "not_eaten", "fasted", "signed_off", "excluded", "undone"]
MealKind = Literal["meal", "snack", "drink"]


class ReviewRecord(BaseModel):
    """An action of the reviewer `who` on one participant's day. Ids sort by creation time."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    id: str = Field(default_factory=lambda: f"{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}-{uuid.uuid4().hex[:8]}")
    who: str
    when: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    participant_id: str
    local_date: date


class CorrectedFood(BaseModel):
    """The columns of `items` from which its other columns are derived."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    candidates: tuple[Candidate, ...] = Field(min_length=1)
    grams_served: float = Field(ge=0)
    grams_left: float | None = Field(default=None, ge=0)
    volume_ml: float = Field(ge=0)
    frame_id: str | None = None
    helping: int = 1
    assumed: bool = False
    scale: str = "guessed"
    healthiness: float | None = None
    machine_food: str | None = None
    machine_grams: float | None = None

    @property
    def grams_eaten(self) -> float:
        return self.grams_served - (self.grams_left or 0)


class DetectedSpan(NamedTuple):
    """An episode that the models detected. Its times are offsets from the start of a correction."""

    start: timedelta
    end: timedelta
    is_drink: bool


class StatedEpisode(BaseModel):
    """Marks a meal whose times and kind are a reviewer's, and no longer follow the models."""

    model_config = ConfigDict(frozen=True)

    meal_id: str
    kind: MealKind
    is_off_camera: bool = False
    detected_spans: tuple[DetectedSpan, ...] = ()
    """The episodes that it replaces. An added meal has none."""


class Correction(ReviewRecord):
    """A verdict on a meal, a day or a private stretch. The corrections of one action share `who` and `when`."""

    verdict: Verdict
    scope: Literal["meal", "day", "stretch"] = "meal"
    anchors: dict[str, timedelta]
    """Offsets from the start of the meal or day, by frame id. Reruns and clock corrections do not change them."""
    duration: timedelta
    is_drink: bool = False
    machine_kcal: float | None = None
    """The estimated energy at the time of the review."""
    vessel_pooling: tuple[VesselPooling, ...] = ()
    """The effect of earlier meals at the time of the review. It keeps applying, so that they cannot change this one."""
    foods: tuple[CorrectedFood, ...] = ()
    note: Annotated[str, StringConstraints(strip_whitespace=True)] = ""
    replaces: tuple[str, ...] = ()
    """The ids of the corrections that it supersedes or undoes."""
    episode: StatedEpisode | None = None
    flags: tuple[str, ...] = ()
    """The flags of `meals` that the reviewer's choice of owners adds."""
    camera_times: tuple[datetime, datetime] | None = None
    """The ends of an excluded stretch on the camera's clock. It has no anchors, since its frames are purged."""
    wear_hours: float | None = None
    """The wear time of a day when it was signed off."""
    summary: str = ""
    """The edit in words, if `verdict` alone does not say it."""

    def create_undo(self, who: str) -> "Correction":
        """Return a correction by the reviewer `who` that undoes this one."""
        shared_fields = self.model_dump(include={"participant_id", "local_date", "scope", "anchors", "duration"})
        return Correction(who=who, verdict="undone", replaces=(self.id,), **shared_fields)


class UnblurAuditRecord(ReviewRecord):
    """Records that the frames `frame_ids` were shown unblurred."""

    frame_ids: tuple[str, ...]


def get_active_corrections(corrections: Sequence[Correction]) -> list[Correction]:
    """Return the `corrections` in effect, oldest first. Undoing a correction restores those that it replaced."""
    undone_ids = _collect_replaced_ids(correction for correction in corrections if correction.verdict == "undone")
    remaining = [
        correction for correction in corrections if correction.verdict != "undone" and correction.id not in undone_ids
    ]
    replaced_ids = _collect_replaced_ids(remaining)
    active = (correction for correction in remaining if correction.id not in replaced_ids)
    return sorted(active, key=lambda correction: (correction.when, correction.id))


def list_private_ranges(corrections: Sequence[Correction]) -> tuple[TimeRange, ...]:
    """Return the stretches that the active `corrections` exclude, on the camera's clock."""
    active = get_active_corrections(corrections)
    return tuple(TimeRange(*correction.camera_times) for correction in active if correction.camera_times)


def _collect_replaced_ids(corrections: Iterable[Correction]) -> set[str]:
    return {replaced_id for correction in corrections for replaced_id in correction.replaces}
