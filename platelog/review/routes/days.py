"""The page of a whole day."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from http import HTTPStatus

from flask import Blueprint, abort

from platelog.review.day_layout import (
    POSSIBLE_EATING_SCORE,
    Timeline,
    list_wear_spans,
    locate_private_spans,
    score_frames,
    split_sections,
)
from platelog.review.day_review import DayReview
from platelog.review.episode_edits import find_merge_partner
from platelog.review.routes.pages import get_session, parse_date, render_page
from platelog.schemas.local_dates import get_day_starts_at
from platelog.schemas.records import Row

blueprint = Blueprint("days", __name__)

DAY_RULE = "/days/<participant_id>/<date_text>"


@blueprint.get(DAY_RULE)
def show_day(participant_id: str, date_text: str) -> str:
    session = get_session()
    review = load_requested_day(participant_id, date_text)
    session.record_shown_day(review.version, review.view)
    for meal_review in review.meals:
        session.record_shown_meal(meal_review)
    return render_page(
        "day",
        review=review,
        day=review.day,
        colleagues=session.assignments.take_work(participant_id, review.local_date),
        merge_partners=[find_merge_partner(meal_review) for meal_review in review.meals],
        **(_lay_out_day(review, review.day) if review.day else {}),
    )


def load_requested_day(participant_id: str, date_text: str) -> DayReview:
    """Return the day, or abort with status 404. One that reviewers have excluded whole is kept for the undo."""
    review = DayReview(get_session().log.load_participant(participant_id), parse_date(date_text))
    if not (review.day or any(correction.scope == "stretch" for correction in review.corrections)):
        abort(HTTPStatus.NOT_FOUND, f"The log has no frame of {participant_id} on {review.local_date}.")
    return review


def _lay_out_day(review: DayReview, day: Row) -> Row:
    """Return the variables of the timeline, and the `strip` that the page's script draws."""
    session = get_session()
    view, frames = review.view, review.frames
    meals = [
        meal
        for meal in view.meals
        if meal["started_at"] <= frames[-1].captured_at and frames[0].captured_at <= meal["ended_at"]
    ]
    scores = score_frames(frames, session.images.get_inferences(view.participant_id, frames), meals)
    day_start = datetime.combine(review.local_date, get_day_starts_at(day["day_start"]))
    private_spans = locate_private_spans(
        frames, session.list_private_times(view), (day_start, day_start + timedelta(days=1))
    )
    meal_times = (meal_review.meal["started_at"] for meal_review in review.meals)
    private_times = (time for span in private_spans for time in span)
    timeline = Timeline.from_times([frames[0].captured_at, frames[-1].captured_at, *meal_times, *private_times])
    sections = split_sections(frames, scores, meals, private_spans)
    positions = [timeline.locate_time(frame.captured_at) for frame in frames]
    return {
        "timeline": timeline,
        "wear_spans": list_wear_spans(frames, timedelta(minutes=session.settings.unworn_gap_minutes)),
        "private_spans": private_spans,
        "sections": sections,
        "section_meals": {meal["meal_id"]: meal for meal in meals},
        "score_paths": [_draw_scores(positions, scores, is_high) for is_high in (False, True)],
        "strip": {
            "ids": [frame.frame_id for frame in frames],
            "times": [f"{frame.local_time:%H:%M:%S}" for frame in frames],
            "positions": positions,
        },
    }


def _draw_scores(positions: Sequence[float], scores: Sequence[float], is_high: bool) -> str:
    """Return an SVG path with a bar from 1 up to `1 - score` for each score on one side of the threshold."""
    bars = zip(positions, scores, strict=True)
    return "".join(
        f"M{position} 1v-{score:.2f}" for position, score in bars if (score >= POSSIBLE_EATING_SCORE) == is_high
    )
