"""One participant's day with everything that its page shows, and the verdicts on it as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property

from platelog.diet.catalogue import Catalogue
from platelog.diet.day_verdicts import create_day_verdict
from platelog.diet.stated_episodes import select_frames_between
from platelog.errors import PlatelogError
from platelog.incremental.published_rows import PENDING_FLAG
from platelog.review.actions import Action, group_actions
from platelog.review.forms import build_acceptance
from platelog.review.live_log import ParticipantView
from platelog.review.meal_review import MealReview, compute_version
from platelog.schemas.corrections import CONFLICT_FLAG, Correction
from platelog.schemas.records import FrameRow, Row


@dataclass(frozen=True)
class DayReview:
    view: ParticipantView
    local_date: date

    @cached_property
    def day(self) -> Row | None:
        """The row of `days`, or None if every frame has been excluded."""
        return self.view.find_day(self.local_date)

    @cached_property
    def meals(self) -> list[MealReview]:
        return [MealReview(self.view, meal) for meal in self.view.list_day_meals(self.local_date)]

    @cached_property
    def frames(self) -> list[FrameRow]:
        """The day's frames, and those of a meal that runs on into the next day."""
        frames = self.view.list_day_frames(self.local_date)
        if not frames:
            return []
        end = max([frames[-1].captured_at, *(review.frames[-1].captured_at for review in self.meals if review.frames)])
        return self.view.frames[select_frames_between(self.view.frames, frames[0].captured_at, end)]

    @cached_property
    def corrections(self) -> list[Correction]:
        """The corrections of the day and of its meals, including replaced and undone ones."""
        frame_ids = {frame.frame_id for frame in self.view.list_day_frames(self.local_date)}

        def is_of_day(correction: Correction) -> bool:
            known_ids = [frame_id for frame_id in correction.anchors if frame_id in self.view.frames_by_id]
            return known_ids[0] in frame_ids if known_ids else correction.local_date == self.local_date

        return list(filter(is_of_day, self.view.corrections))

    @property
    def actions(self) -> list[Action]:
        return group_actions(self.corrections)

    @cached_property
    def version(self) -> str:
        """A hash of the day's state. A sign-off returns it, so that it covers nothing that the reviewer did not see."""
        meal_versions = [review.version for review in self.meals]
        correction_ids = [correction.id for correction in self.corrections]
        return compute_version(
            self.view.participant_id, self.local_date, len(self.frames), meal_versions, correction_ids
        )

    def create_sign_off(self, reviewer: str, catalogue: Catalogue) -> list[Correction]:
        """Return an acceptance of each meal that has no verdict or a conflicting one, and then the sign-off."""
        day = self._require_day()
        if any(PENDING_FLAG in review.meal["flags"] for review in self.meals):
            raise PlatelogError("The camera is still sending frames of a meal. Sign the day off when it has ended.")
        acceptances = [
            build_acceptance(review, reviewer, catalogue)
            for review in self.meals
            if not review.meal["review"] or CONFLICT_FLAG in review.meal["flags"]
        ]
        frames = self.view.list_day_frames(self.local_date)
        sign_off = create_day_verdict(self.view.participant_id, frames, reviewer, "signed_off", day["wear_hours"])
        previous = self.view.find_day_verdict(self.local_date, "signed_off")
        return [*acceptances, sign_off.model_copy(update={"replaces": (previous.id,) if previous else ()})]

    def describe_missing_total(self) -> str | None:
        """Return why the day would have no total after its sign-off, if a reviewer could change that."""
        day = self._require_day()
        if unmeasured := [review.meal for review in self.meals if _lacks_verdict_and_amounts(review.meal)]:
            names = " and ".join(f"the {meal['kind']} at {meal['local_start']:%H:%M}" for meal in unmeasured)
            return f"No amounts were entered for {names}, so the day will have no total."
        if day["invalid_reason"] == "no_eating":
            return "No eating is logged and no fast is confirmed, so the day will have no total."
        return None

    def create_fast(self, reviewer: str) -> Correction:
        day = self._require_day()
        if day["fast_confirmed_by"]:
            raise PlatelogError(f"{day['fast_confirmed_by']} has already confirmed this fast.")
        if day["invalid_reason"] != "no_eating":
            raise PlatelogError(
                f"Only a day with enough wear and no eating can be a fast, and {self.local_date} is not one."
            )
        return create_day_verdict(
            self.view.participant_id, self.view.list_day_frames(self.local_date), reviewer, "fasted"
        )

    def create_exclusion(self, frames: Sequence[FrameRow], reviewer: str) -> Correction:
        """Return the correction that makes the time from the first of `frames` to the last private."""
        camera_times = [datetime.fromisoformat(frame.camera_time) for frame in frames]
        if len({time.tzinfo is None for time in camera_times}) > 1:
            camera_times = [time.replace(tzinfo=None) for time in camera_times]
        return Correction(
            who=reviewer,
            participant_id=self.view.participant_id,
            local_date=self.local_date,
            verdict="excluded",
            scope="stretch",
            anchors={},
            duration=timedelta(),
            camera_times=(min(camera_times), max(camera_times)),
            summary=f"excluded {frames[0].local_time:%H:%M} to {frames[-1].local_time:%H:%M} as private",
        )

    def _require_day(self) -> Row:
        if not self.day:
            raise PlatelogError(f"{self.view.participant_id} has no frame on {self.local_date}.")
        return self.day


def _lacks_verdict_and_amounts(meal: Row) -> bool:
    return meal["status"] == "unmeasured" and meal["kind"] != "drink" and meal["review"] != "amount_unknown"
