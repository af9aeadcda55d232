"""Undoing an action, one's own or a colleague's."""

from flask import Blueprint, request

from platelog.review.actions import describe_actions, find_action
from platelog.review.routes.days import DAY_RULE
from platelog.review.routes.pages import (
    abort_with_conflict,
    build_day_url,
    build_meal_url,
    get_session,
    parse_date,
    require_confirmation,
)
from platelog.schemas.records import Row

blueprint = Blueprint("undo", __name__)


@blueprint.post("/undo")
def undo_action() -> Row:
    return _undo_correction(request.args["id"], request.args["correction"], "stay" in request.args)


@blueprint.post(f"{DAY_RULE}/fast/undo")
def undo_fast(participant_id: str, date_text: str) -> Row:
    fast = get_session().log.load_participant(participant_id).find_day_verdict(parse_date(date_text), "fasted")
    return _undo_correction(participant_id, fast.id, stays_on_page=True) if fast else {}


def _undo_correction(participant_id: str, correction_id: str, stays_on_page: bool) -> Row:
    """Undo the action that wrote `correction_id`, and return the URL of the page that shows what it was about."""
    session = get_session()
    with session.edit_lock:
        view = session.log.load_participant(participant_id)
        action = find_action(view, correction_id)
        if action is None:
            abort_with_conflict("That verdict has left the log with its frames.")
        main = action.main
        description = action.describe(view)
        if not action.is_undoable(view):
            session.notice = f"Nothing was undone. {describe_actions(action.find_successors(view), view)}"
            return {}
        if main.who != session.reviewer:
            require_confirmation(f"This is the work of {main.who}, who {description}. Undo it?")
        session.publisher.save_corrections(action.create_undo(session.reviewer))
    session.notice = f"Undone: {main.who} {description} ({view.participant_id}, {main.local_date})."
    if main.scope == "stretch":
        session.publisher.publish_pending()
        session.notice += " Frames that were purged meanwhile return with the next run."
    if stays_on_page:
        return {}
    view = session.log.load_participant(view.participant_id)
    anchored = next((located for located in view.located_corrections if located.correction.id == main.id), None)
    if anchored and not main.summary and (meal := anchored.find_meal(view.meals)):
        return {"next": build_meal_url(meal)}
    frame_dates = (view.frames_by_id[frame_id].local_date for frame_id in main.anchors if frame_id in view.frames_by_id)
    return {"next": build_day_url(view.participant_id, next(frame_dates, main.local_date))}
