"""The edits on a day's page."""

from http import HTTPStatus
from typing import Literal

from flask import Blueprint, abort, request
from pydantic import BaseModel

from platelog.errors import PlatelogError
from platelog.review import episode_edits
from platelog.review.day_review import DayReview
from platelog.review.forms import MealForm, build_correction
from platelog.review.meal_review import MealReview
from platelog.review.routes.days import DAY_RULE, load_requested_day
from platelog.review.routes.meals import build_editor_context
from platelog.review.routes.pages import (
    abort_with_conflict,
    build_url,
    get_session,
    render_fragment,
    require_confirmation,
)
from platelog.schemas.corrections import Correction
from platelog.schemas.records import FrameRow, Row

blueprint = Blueprint("day_edits", __name__)


class EpisodeEdit(BaseModel):
    """An edit of the meal that was shown as `version`. `frame_id` is the frame at the cursor."""

    edit: Literal["start", "end", "split", "merge", "meal", "snack", "drink", "amount_unknown", "not_eaten"]
    meal_id: str
    version: str
    frame_id: str


class FrameRange(BaseModel):
    first_id: str
    last_id: str


@blueprint.get(f"{DAY_RULE}/new")
def show_new_episode(participant_id: str, date_text: str) -> str:
    review = load_requested_day(participant_id, date_text)
    frames = _select_frames(review, FrameRange.model_validate(request.args.to_dict()))
    is_off_camera = "off_camera" in request.args
    if is_off_camera:
        frames = [
            min(
                review.view.list_day_frames(review.local_date),
                key=lambda frame: abs(frame.captured_at - frames[0].captured_at),
            )
        ]
    proposal = episode_edits.propose_episode(review.view, frames, is_off_camera)
    return render_fragment("editor", **build_editor_context(proposal))


@blueprint.post(f"{DAY_RULE}/episodes")
def edit_episode(participant_id: str, date_text: str) -> Row:
    session = get_session()
    form = EpisodeEdit.model_validate_json(request.get_data())
    with session.edit_lock:
        day = load_requested_day(participant_id, date_text)
        review = next((review for review in day.meals if review.meal["meal_id"] == form.meal_id), None)
        if not review or review.version != form.version:
            corrections = review.corrections if review else day.corrections
            abort_with_conflict(session.describe_changes(form.version, day.view, corrections))
        (frame,) = _select_frames(day, FrameRange(first_id=form.frame_id, last_id=form.frame_id))
        session.save_action(_build_edit(form, review, frame))
    return {}


@blueprint.post(f"{DAY_RULE}/sign-off")
def sign_off_day(participant_id: str, date_text: str) -> Row:
    session = get_session()
    with session.edit_lock:
        review = load_requested_day(participant_id, date_text)
        if request.args["version"] != review.version:
            abort_with_conflict(session.describe_changes(request.args["version"], review.view, review.corrections))
        corrections = review.create_sign_off(session.reviewer, session.get_catalogue(participant_id))
        if problem := review.describe_missing_total():
            require_confirmation(f"{problem} Sign it off all the same?")
        session.save_action(corrections)
    return {"next": build_url("lists.open_next_day")}


@blueprint.post(f"{DAY_RULE}/fast")
def confirm_fast(participant_id: str, date_text: str) -> Row:
    session = get_session()
    with session.edit_lock:
        session.save_action([load_requested_day(participant_id, date_text).create_fast(session.reviewer)])
    return {}


@blueprint.post(f"{DAY_RULE}/private")
def exclude_stretch(participant_id: str, date_text: str) -> Row:
    session = get_session()
    review = load_requested_day(participant_id, date_text)
    frames = _select_frames(review, FrameRange.model_validate_json(request.get_data()))
    require_confirmation(
        f"Exclude {frames[0].local_time:%H:%M:%S} to {frames[-1].local_time:%H:%M:%S} ({len(frames):,} frames) as "
        "private? They leave the log now. The next run, or a watcher, deletes what was stored of them, with the "
        "verdicts on their meals; an undo after that needs the frames' files."
    )
    session.save_action([review.create_exclusion(frames, session.reviewer)])
    session.publisher.publish_pending()  # The wear time and the episodes nearby change, and only an update finds how.
    return {}


def _build_edit(form: EpisodeEdit, review: MealReview, frame: FrameRow) -> list[Correction]:
    session = get_session()
    who, catalogue = session.reviewer, session.get_catalogue(review.view.participant_id)
    for food in review.foods:
        for candidate in food.candidates:
            catalogue.get_index(candidate.food)  # Raises for a food of another catalogue, which no edit could keep.
    match form.edit:
        case "start" | "end":
            return episode_edits.move_end(review, frame, form.edit == "start", who)
        case "split":
            return episode_edits.split_episode(review, frame, who, catalogue)
        case "merge":
            partner = episode_edits.find_merge_partner(review)
            if not partner:
                raise PlatelogError("No later episode of this day can be merged with it.")
            return episode_edits.merge_episodes(review, MealReview(review.view, partner), who, catalogue)
        case "amount_unknown":
            return episode_edits.mark_amount_unknown(review, who)
        case "not_eaten":
            return [build_correction(MealForm(version=form.version, eaten=False, lines=[]), review, [], who, catalogue)]
        case kind:
            return episode_edits.change_kind(review, kind, who)


def _select_frames(review: DayReview, frame_range: FrameRange) -> list[FrameRow]:
    indices = {frame.frame_id: index for index, frame in enumerate(review.frames)}
    if not indices.keys() >= {frame_range.first_id, frame_range.last_id}:
        abort(HTTPStatus.CONFLICT, "Some of these frames have left the log.")
    first_index, last_index = sorted((indices[frame_range.first_id], indices[frame_range.last_id]))
    return review.frames[first_index : last_index + 1]
