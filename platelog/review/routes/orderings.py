"""The page on which a dietitian orders four meals by healthiness."""

from http import HTTPStatus
from random import Random

from flask import Blueprint, abort, request, url_for
from pydantic import BaseModel, Field

from platelog.report.images import ImageNotFoundError
from platelog.review.routes.pages import get_session, render_page
from platelog.schemas.records import Row
from platelog.store import orderings

blueprint = Blueprint("orderings", __name__)


class MealSet(BaseModel):
    meals: list[orderings.Anchor] = Field(max_length=orderings.MEALS_PER_ORDERING)


class OrderingForm(MealSet):
    ranks: list[int]


@blueprint.get("/order")
def show_ordering() -> str:
    session = get_session()
    saved_orderings = orderings.read_orderings(session.store)
    meals = set(orderings.list_orderable_meals(session.store))
    while True:
        selected = orderings.next_meals(meals - session.skipped_anchors, saved_orderings, session.reviewer) or ()
        hidden_meals = {meal for meal in selected if not _shows_food(meal)}
        if not hidden_meals:
            break
        meals -= hidden_meals
    # The pivot has index 0. Shuffling keeps its position on the page from biasing its rank.
    indexed_meals = list(enumerate(selected))
    Random(repr(indexed_meals)).shuffle(indexed_meals)
    skipped_count = len(session.skipped_anchors & meals)
    if not selected:
        session.skipped_anchors.clear()
    return render_page(
        "order",
        indexed_meals=indexed_meals,
        ordering_count=sum(ordering.who == session.reviewer for ordering in saved_orderings),
        has_enough_meals=len(meals) >= orderings.MEALS_PER_ORDERING,
        skipped_count=skipped_count,
    )


@blueprint.post("/order")
def save_ordering() -> Row:
    session = get_session()
    form = OrderingForm.model_validate_json(request.get_data())
    for meal in form.meals:
        if meal.served_frame_id not in session.images.get_frames(meal.participant_id, refresh=True):
            abort(HTTPStatus.CONFLICT, "One of these meals has left the log. Reload the page.")
    orderings.add_ordering(session.store, session.reviewer, form.meals, form.ranks)
    return {"next": url_for("orderings.show_ordering")}


@blueprint.post("/order/skip")
def skip_meals() -> Row:
    get_session().skipped_anchors.update(MealSet.model_validate_json(request.get_data()).meals)
    return {"next": url_for("orderings.show_ordering")}


@blueprint.post("/order/undo")
def undo_ordering() -> Row:
    session = get_session()
    if orderings.delete_last_ordering(session.store, session.reviewer):
        session.notice = "Your last ordering was deleted."
    return {"next": url_for("orderings.show_ordering")}


def _shows_food(meal: orderings.Anchor) -> bool:
    """Return whether the meal's frame is still in the study and has a measured food, which is shown sharp."""
    images = get_session().images
    try:
        images.read_frame(*meal)
    except ImageNotFoundError:
        return False
    frame = images.get_frames(meal.participant_id)[meal.served_frame_id]
    inference = images.get_inferences(meal.participant_id, [frame]).get(frame.frame_id)
    return bool(inference and any(dish.items for dish in inference.dishes or ()))
