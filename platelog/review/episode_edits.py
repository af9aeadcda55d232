"""Builds the corrections that add an episode, move its ends, split it, merge it or change its kind."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta

from platelog.diet.anchors import select_anchors
from platelog.diet.catalogue import Catalogue
from platelog.diet.meals import build_span_row, classify_eating_kind, compute_meal_id
from platelog.diet.stated_episodes import OFF_CAMERA_FLAG, select_frames_between
from platelog.diet.wear import MAX_SESSION_GAP
from platelog.errors import PlatelogError
from platelog.review.amounts import sum_eaten_kcal
from platelog.review.live_log import ParticipantView
from platelog.review.meal_review import MealReview
from platelog.schemas.corrections import CorrectedFood, Correction, DetectedSpan, StatedEpisode, Verdict
from platelog.schemas.local_dates import get_day_starts_at
from platelog.schemas.records import FrameRow, Row
from platelog.schemas.tables import MEALS

_VERDICTS_BY_STATUS: dict[str, Verdict] = {
    "measured": "corrected",
    "unmeasured": "amount_unknown",
    "seen_only": "not_eaten",
}
_MAX_SAME_TYPE_MERGE_GAP = timedelta(hours=1)


@dataclass(frozen=True)
class EpisodeDraft:
    """A meal as a reviewer states it. Its times are instants."""

    meal_id: str
    local_date: date
    start: datetime
    end: datetime
    kind: str
    verdict: Verdict
    foods: tuple[CorrectedFood, ...] = ()
    flags: tuple[str, ...] = ()
    is_off_camera: bool = False
    detected_spans: tuple[tuple[datetime, datetime, bool], ...] = ()
    """The start, end and `is_drink` of each of the models' episodes that it replaces."""
    replaces: tuple[str, ...] = ()
    note: str = ""

    @classmethod
    def from_review(cls, review: MealReview) -> "EpisodeDraft":
        """Return the draft that states the meal of `review` as it is."""
        meal = review.meal
        active = review.active_corrections
        spans: tuple[tuple[datetime, datetime, bool], ...] = ()
        if review.episode:
            start = next(
                located.start for located in review.view.located_corrections if located.correction == active[-1]
            )
            spans = tuple(
                (start + span.start, start + span.end, span.is_drink) for span in review.episode.detected_spans
            )
        elif review.is_detected:
            spans = ((meal["started_at"], meal["ended_at"], active[0].is_drink if active else meal["kind"] == "drink"),)
        return cls(
            meal["meal_id"],
            meal["local_date"],
            meal["started_at"],
            meal["ended_at"],
            meal["kind"],
            _VERDICTS_BY_STATUS[meal["status"]],
            tuple(review.foods),
            active[-1].flags if active else (),
            OFF_CAMERA_FLAG in meal["flags"],
            spans,
            tuple(correction.id for correction in active),
        )

    def absorb_draft(self, other: "EpisodeDraft") -> "EpisodeDraft":
        """Return the draft that also replaces the episodes and corrections of `other`."""
        spans = tuple(dict.fromkeys(self.detected_spans + other.detected_spans))
        return replace(self, detected_spans=spans, replaces=self.replaces + other.replaces)

    def to_correction(self, view: ParticipantView, who: str, summary: str = "") -> Correction:
        frames = _select_anchor_frames(view.frames, self)
        nearest_frame = min(frames, key=lambda frame: abs(frame.captured_at - self.start))
        spans = [
            DetectedSpan(start - self.start, end - self.start, is_drink) for start, end, is_drink in self.detected_spans
        ]
        return Correction(
            who=who,
            participant_id=view.participant_id,
            local_date=nearest_frame.local_date,
            verdict=self.verdict,
            anchors=select_anchors(frames, self.start),
            duration=self.end - self.start,
            is_drink=self.kind == "drink",
            foods=self.foods,
            flags=self.flags,
            note=self.note,
            summary=summary,
            replaces=self.replaces,
            episode=StatedEpisode.model_validate(
                {
                    "meal_id": self.meal_id,
                    "kind": self.kind,
                    "is_off_camera": self.is_off_camera,
                    "detected_spans": spans,
                }
            ),
        )


def propose_episode(view: ParticipantView, frames: Sequence[FrameRow], is_off_camera: bool = False) -> MealReview:
    """Return the review of a meal in `frames` that is not saved yet. Off camera, they only give its first time."""
    meal = dict.fromkeys(MEALS.schema.names) | build_span_row(view.participant_id, frames, is_drink=False)
    flags = [OFF_CAMERA_FLAG] if is_off_camera else []
    return MealReview(
        view, meal | {"meal_id": _create_meal_id(view), "status": "unmeasured", "flags": flags}, is_new=True
    )


def resolve_time_of_day(view: ParticipantView, local_date: date, time_of_day: time) -> datetime:
    """Return the instant at which the wearer's clock shows `time_of_day` within their day `local_date`."""
    day = view.find_day(local_date)
    if not day:
        raise PlatelogError(f"{view.participant_id} no longer has a frame on {local_date}.")
    is_next_date = time_of_day < get_day_starts_at(day["day_start"])
    local_time = datetime.combine(local_date + timedelta(days=is_next_date), time_of_day)
    nearest_frame = min(view.list_day_frames(local_date), key=lambda frame: abs(frame.local_time - local_time))
    return nearest_frame.captured_at + (local_time - nearest_frame.local_time)


def claim_time(view: ParticipantView, draft: EpisodeDraft, source_ids: Sequence[str] = ()) -> EpisodeDraft:
    """Return `draft` with the uneaten episodes in it absorbed. Raise PlatelogError if it overlaps an eaten one.

    A drink and a meal may overlap. `source_ids` are the other meals that `draft` is made from.
    """
    for meal in view.meals if draft.verdict != "not_eaten" else ():
        is_other = meal["meal_id"] not in (draft.meal_id, *source_ids)
        is_same_type = (meal["kind"] == "drink") == (draft.kind == "drink")
        if not (is_other and is_same_type and meal["started_at"] <= draft.end and draft.start <= meal["ended_at"]):
            continue
        if meal["status"] != "seen_only":
            raise PlatelogError(
                f"That overlaps the {meal['kind']} at {meal['local_start']:%H:%M}. Add the foods to that one, or "
                "first split it or move its ends."
            )
        is_covered = draft.start <= meal["started_at"] and meal["ended_at"] <= draft.end
        if is_covered or meal["machine_status"] in ("measured", "unmeasured"):
            draft = draft.absorb_draft(EpisodeDraft.from_review(MealReview(view, meal)))
    return draft


def move_end(review: MealReview, frame: FrameRow, is_start: bool, who: str) -> list[Correction]:
    """Return the correction that makes `frame` the first or last frame of the meal."""
    draft = _draft_on_camera(review)
    draft = replace(draft, start=frame.captured_at) if is_start else replace(draft, end=frame.captured_at)
    if draft.start > draft.end:
        raise PlatelogError(f"The {draft.kind} would end before it starts. Move its other end first.")
    summary = f"moved the {'start' if is_start else 'end'} of {{}}"
    return [claim_time(review.view, draft).to_correction(review.view, who, summary)]


def change_kind(review: MealReview, kind: str, who: str) -> list[Correction]:
    if review.meal["status"] == "seen_only":
        raise PlatelogError(
            "It is not counted as eaten, so it has no kind. Add its foods, or mark its amount as unknown."
        )
    draft = claim_time(review.view, replace(EpisodeDraft.from_review(review), kind=kind))
    return [draft.to_correction(review.view, who, f"changed a {review.meal['kind']} to {{}}")]


def mark_amount_unknown(review: MealReview, who: str) -> list[Correction]:
    draft = replace(EpisodeDraft.from_review(review), verdict="amount_unknown")
    return [claim_time(review.view, draft).to_correction(review.view, who)]


def split_episode(review: MealReview, frame: FrameRow, who: str, catalogue: Catalogue) -> list[Correction]:
    """Return the corrections of two meals, of which the second starts at `frame`.

    A food goes to the part that has its key frame. An eaten part without a food has an unknown amount.
    """
    draft = _draft_on_camera(review)
    earlier_frames = [other for other in review.frames if other.captured_at < frame.captured_at]
    if not earlier_frames or frame not in review.frames:
        raise PlatelogError(f"Choose a frame within the {draft.kind}, after its first, to start the second part.")
    later_ids = {other.frame_id for other in review.frames[len(earlier_frames) :]}

    def build_part(part: EpisodeDraft, is_later: bool) -> Correction:
        foods = tuple(food for food in draft.foods if (food.frame_id in later_ids) == is_later)
        verdict = "amount_unknown" if draft.verdict == "corrected" and not foods else draft.verdict
        kcal = sum_eaten_kcal(foods, catalogue) if verdict == "corrected" else None
        kind = "drink" if draft.kind == "drink" else classify_eating_kind(kcal, part.end - part.start)
        return replace(part, foods=foods, verdict=verdict, kind=kind).to_correction(review.view, who, "split off {}")

    return [
        build_part(replace(draft, end=earlier_frames[-1].captured_at), is_later=False),
        build_part(replace(draft, meal_id=_create_meal_id(review.view), start=frame.captured_at), is_later=True),
    ]


def find_merge_partner(review: MealReview) -> Row | None:
    """Return the day's next eaten episode on camera. One of the same type that follows soon is preferred."""
    meal = review.meal
    later_meals = [
        other
        for other in review.view.list_day_meals(meal["local_date"])
        if other is not meal and other["started_at"] >= meal["started_at"] and _is_mergeable(other)
    ]
    close_meals = [
        other
        for other in later_meals
        if (other["kind"] == "drink") == (meal["kind"] == "drink")
        and other["started_at"] - meal["ended_at"] <= _MAX_SAME_TYPE_MERGE_GAP
    ]
    return next(iter(close_meals or later_meals), None) if _is_mergeable(meal) else None


def merge_episodes(review: MealReview, other: MealReview, who: str, catalogue: Catalogue) -> list[Correction]:
    """Return the correction of one meal with the foods of both. Its amount is unknown if that of either is."""
    first, second = EpisodeDraft.from_review(review), EpisodeDraft.from_review(other)
    helping_offset = max((food.helping for food in first.foods), default=0)
    foods = first.foods + tuple(
        food.model_copy(update={"helping": food.helping + helping_offset}) for food in second.foods
    )
    end = max(first.end, second.end)
    kinds = {first.kind, second.kind}
    eating_kind = (
        "meal" if "meal" in kinds else classify_eating_kind(sum_eaten_kcal(foods, catalogue), end - first.start)
    )
    merged = replace(
        first.absorb_draft(second),
        end=end,
        kind="drink" if kinds == {"drink"} else eating_kind,
        verdict="corrected" if first.verdict == second.verdict == "corrected" else "amount_unknown",
        foods=foods,
        flags=tuple(dict.fromkeys(first.flags + second.flags)),
    )
    summary = f"merged the {second.kind} at {other.meal['local_start']:%H:%M} into {{}}"
    return [claim_time(review.view, merged, [second.meal_id]).to_correction(review.view, who, summary)]


def _is_mergeable(meal: Row) -> bool:
    return meal["status"] != "seen_only" and OFF_CAMERA_FLAG not in meal["flags"]


def _draft_on_camera(review: MealReview) -> EpisodeDraft:
    draft = EpisodeDraft.from_review(review)
    if draft.is_off_camera:
        raise PlatelogError(f"The {draft.kind} is off camera, so it has no frames. Open it to change its time.")
    return draft


def _create_meal_id(view: ParticipantView) -> str:
    return compute_meal_id(view.participant_id, uuid.uuid4().hex)


def _select_anchor_frames(frames: Sequence[FrameRow], draft: EpisodeDraft) -> Sequence[FrameRow]:
    """Return the frames of `draft` or, off camera, the nearest wear session of its day.

    An update loads a session whole, and a short exclusion leaves most of its anchors.
    """
    if not draft.is_off_camera:
        return frames[select_frames_between(frames, draft.start, draft.end)]
    day_frames = [frame for frame in frames if frame.local_date == draft.local_date]
    sessions: list[list[FrameRow]] = []
    for frame in day_frames:
        if not sessions or frame.captured_at - sessions[-1][-1].captured_at > MAX_SESSION_GAP:
            sessions.append([])
        sessions[-1].append(frame)
    return min(sessions, key=lambda session: min(abs(frame.captured_at - draft.start) for frame in session))
