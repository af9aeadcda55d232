"""The form of a meal, on its own page or within a day's, and the sources of its foods."""

from collections.abc import Sequence
from http import HTTPStatus

from flask import Blueprint, abort, request
from pydantic import BaseModel

from platelog.diet.catalogue import Catalogue
from platelog.diet.stated_episodes import OFF_CAMERA_FLAG
from platelog.review.actions import group_actions
from platelog.review.amounts import compute_energy_density, find_suspect_amounts
from platelog.review.food_search import MAX_RESULT_COUNT, describe_food, list_other_meals, list_recent_foods
from platelog.review.forms import FormLine, MealForm, build_correction
from platelog.review.meal_review import MealReview
from platelog.review.routes.pages import abort_with_conflict, build_url, get_session, render_fragment, render_page
from platelog.review.session import ShownVersion
from platelog.schemas.corrections import CorrectedFood
from platelog.schemas.records import Row

blueprint = Blueprint("meals", __name__)

_MAX_QUERY_LENGTH = 100


class FoodSource(BaseModel):
    """A request for the foods of the frame or the other meal `source_id`, for the form that showed `version`."""

    version: str
    source_id: str


@blueprint.get("/meal")
def show_meal() -> str:
    review = _load_requested_meal()
    meal = review.meal
    colleagues = get_session().assignments.take_work(meal["participant_id"], meal["local_date"], meal["meal_id"])
    return render_page(
        "meal", colleagues=colleagues, actions=group_actions(review.corrections), **build_editor_context(review)
    )


@blueprint.get("/meal/editor")
def show_editor() -> str:
    return render_fragment("editor", **build_editor_context(_load_requested_meal()))


@blueprint.post("/meal")
def save_verdict() -> Row:
    session = get_session()
    form = MealForm.model_validate_json(request.get_data())
    with session.edit_lock:
        review = _load_current_meal(form)
        offered_foods = _get_shown_version(form.version).offered_foods
        catalogue = session.get_catalogue(review.view.participant_id)
        correction = build_correction(form, review, offered_foods, session.reviewer, catalogue)
        if correction.verdict == "corrected" and not form.amounts_confirmed:
            originals = [None if line.item is None else offered_foods[line.item] for line in form.lines if line.eaters]
            if warnings := " ".join(find_suspect_amounts(correction.foods, originals, catalogue)):
                message = f"{warnings} Correct the amounts, or confirm that they are right and save again."
                abort(HTTPStatus.UNPROCESSABLE_ENTITY, message)
        session.save_action([correction])
        if review.is_new:
            del session.shown_versions[form.version]  # A repeated request must not add it twice.
    return {"next": build_url("lists.open_next_meal"), "meal_id": review.meal["meal_id"]}


@blueprint.get("/foods")
def search_foods() -> Row:
    session = get_session()
    catalogue = session.get_catalogue(request.args["id"])
    names = session.food_search.find_foods(
        request.args.get("query", "")[:_MAX_QUERY_LENGTH], request.args.getlist("recent")
    )
    return {"foods": [describe_food(catalogue, name) for name in names]}


@blueprint.post("/meal/copy")
def copy_foods() -> Row:
    source = FoodSource.model_validate_json(request.get_data())
    view = get_session().log.load_participant(request.args["id"])
    meal = view.find_meal(source.source_id) or abort(HTTPStatus.CONFLICT, "That meal has changed. Reload the page.")
    unseen = {"frame_id": None, "healthiness": None, "machine_food": None, "machine_grams": None, "assumed": False}
    return _offer_foods(
        source.version, [(food.model_copy(update=unseen), False) for food in MealReview(view, meal).foods]
    )


@blueprint.post("/meal/measure")
def measure_frame() -> Row:
    source = FoodSource.model_validate_json(request.get_data())
    meal = _get_shown_version(source.version).meal or {}
    view = get_session().log.load_participant(meal["participant_id"])
    wave = (view.find_day(meal["local_date"]) or {}).get("wave", "")
    foods = get_session().measurer.measure_frame(view.participant_id, wave, source.source_id)
    if not foods:
        abort(HTTPStatus.BAD_REQUEST, "The models found no food in this frame. Try another, or enter the foods.")
    return _offer_foods(source.version, foods)


def build_editor_context(review: MealReview) -> Row:
    """Return the variables of `editor.html`, and record what it shows. The URL parameter `frame` is shown first."""
    session = get_session()
    session.record_shown_meal(review)
    meal = review.meal
    first_frame_id = request.args.get("frame") or meal["served_frame_id"]
    frame_ids = {first_frame_id, *(item["frame_id"] for item in review.items)} - {None}
    key_frames = review.list_key_frames(session.images, frame_ids)
    shown_ids = [key_frame.frame.frame_id for key_frame in key_frames]
    catalogue = session.get_catalogue(review.view.participant_id)
    known_names = set(catalogue.names)
    recent_foods = {name: grams for name, grams in list_recent_foods(review).items() if name in known_names}
    other_meals = list_other_meals(review)
    return {
        "review": review,
        "meal": meal,
        "is_off_camera": OFF_CAMERA_FLAG in meal["flags"],
        "key_frames": key_frames,
        "first_index": shown_ids.index(first_frame_id) if first_frame_id in shown_ids else 0,
        "lines": [_describe_line(catalogue, index, food) for index, food in enumerate(review.foods)],
        "other_meals": [(other, [item["food"] for item in review.view.list_items(other)]) for other in other_meals],
        "suggested_foods": [
            describe_food(catalogue, name)
            for name in meal["suggested_foods"] or ()
            if name in known_names and not review.foods
        ],
        "recent_foods": [
            describe_food(catalogue, name) | {"grams": round(grams) or 1}
            for name, grams in list(recent_foods.items())[:MAX_RESULT_COUNT]
        ],
    }


def _describe_line(catalogue: Catalogue, index: int, food: CorrectedFood, is_companions: bool = False) -> Row:
    """Return the variables of one line in `lines.html`. A food of another catalogue version has no energy here."""
    names = [candidate.food for candidate in food.candidates]
    known_names = [name for name in names if name in catalogue.names]
    return {
        "line": FormLine.from_food(index, food).model_copy(update={"eaters": int(not is_companions)}),
        "food": food,
        "kcal_per_gram": compute_energy_density(food, catalogue) if names == known_names else None,
        "is_stand_in": names[0] in known_names and catalogue.is_stand_in[catalogue.get_index(names[0])],
        "known_foods": [describe_food(catalogue, name) for name in known_names],
    }


def _offer_foods(version: str, foods: Sequence[tuple[CorrectedFood, bool]]) -> Row:
    """Add `foods`, each with whether it is a companion's, to those of the form of `version`, and return their lines."""
    catalogue = get_session().get_catalogue(request.args["id"])
    offered_foods = _get_shown_version(version).offered_foods
    with get_session().edit_lock:
        first_index = len(offered_foods)
        offered_foods += [food for food, _ in foods]
    return {
        "html": render_fragment(
            "lines", lines=[_describe_line(catalogue, index, *food) for index, food in enumerate(foods, first_index)]
        )
    }


def _get_shown_version(version: str) -> ShownVersion:
    shown = get_session().shown_versions.get(version)
    if not (shown and shown.meal):
        abort_with_conflict("This meal has changed since you opened it. Reload the page to see it as it is now.")
    return shown


def _load_requested_meal() -> MealReview:
    """Return the meal that the URL parameters `id` and `meal` name, or abort with status 404."""
    view = get_session().log.load_participant(request.args["id"])
    meal = view.find_meal(request.args["meal"])
    if meal is None:
        abort(HTTPStatus.NOT_FOUND, "The log has no such meal. It may have been merged with another.")
    return MealReview(view, meal)


def _load_current_meal(form: MealForm) -> MealReview:
    """Return the meal that `form` edits, or abort with status 409 and who changed it since the form was shown."""
    session = get_session()
    shown = _get_shown_version(form.version)
    shown_meal = shown.meal or {}
    view = session.log.load_participant(shown_meal["participant_id"])
    if shown.is_new:
        review = MealReview(view, shown_meal, is_new=True)
        if not (review.frames or OFF_CAMERA_FLAG in shown_meal["flags"]):
            abort_with_conflict("These frames have left the log.")
        return review
    meal = view.find_meal(shown_meal["meal_id"]) or _find_successor(view.meals, shown_meal)
    if meal is None:
        abort_with_conflict(
            f"This meal has left the log. {session.describe_changes(form.version, view, view.corrections)}"
        )
    review = MealReview(view, meal)
    if review.version not in (form.version, form.overridden_version):
        changes = session.describe_changes(form.version, view, review.corrections)
        abort_with_conflict(
            f"{changes} Your edits are still here: save again to put them in its place.", review.version
        )
    return review


def _find_successor(meals: Sequence[Row], former_meal: Row) -> Row | None:
    """Return the meal that has taken the time of `former_meal`, as after a merge or late frames."""
    for meal in meals:
        is_same_type = (meal["kind"] == "drink") == (former_meal["kind"] == "drink")
        if (
            is_same_type
            and meal["started_at"] <= former_meal["ended_at"]
            and former_meal["started_at"] <= meal["ended_at"]
        ):
            return meal
    return None
