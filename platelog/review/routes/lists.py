"""The lists of meals and of days, the audit's sample, and the handing out of the next piece of work."""

from collections.abc import Callable

from flask import Blueprint, redirect, request, url_for
from pydantic import BaseModel, Field
from werkzeug.wrappers import Response

from platelog.analysis.day_sampling import draw_sample
from platelog.analysis.reader import LogReader
from platelog.review import day_lists, queue
from platelog.review.routes.pages import (
    build_day_url,
    build_meal_url,
    build_url,
    get_page_index,
    get_queue_filter,
    get_session,
    render_page,
    require_confirmation,
)
from platelog.schemas.records import Row
from platelog.store.day_samples import load_sample, save_sample

blueprint = Blueprint("lists", __name__)


class SampleForm(BaseModel):
    day_count: int = Field(ge=1, le=1_000_000)
    seed: int
    strata_columns: list[str]


@blueprint.get("/")
def show_queue() -> str:
    session, queue_filter = get_session(), get_queue_filter()
    if queue_filter.show == "audit":
        session.audit_parameters = queue_filter.model_dump(include={"show", "sample", "seed"})
        session.audits_meals = True
    page = queue.list_queue_page(session.log, queue_filter, get_page_index())
    return render_page("queue", **page, page_index=get_page_index())


@blueprint.get("/days")
def list_days() -> str:
    return _render_days("all")


@blueprint.get("/fasts")
def list_fasts() -> str:
    return _render_days("fasts")


@blueprint.get("/audit")
def show_audit() -> str:
    get_session().audits_meals = False
    return _render_days("sample")


@blueprint.post("/audit")
def save_day_sample() -> Row:
    session = get_session()
    form = SampleForm.model_validate_json(request.get_data())
    directory = session.store.directory
    sample = draw_sample(LogReader(directory), form.day_count, form.seed, form.strata_columns, session.reviewer)
    if previous := load_sample(directory):
        dropped_count = len({day.key for day in previous.days} - {day.key for day in sample.days})
        if dropped_count:
            require_confirmation(
                f"The new sample lacks {dropped_count:,} of the {len(previous.days):,} days that {previous.drawn_by} "
                "drew, and their reviews would no longer correct the cohort. Replace it?"
            )
    save_sample(directory, sample)
    return {"next": url_for("lists.show_audit")}


@blueprint.get("/next")
def open_next_meal() -> Response:
    meal = _find_work(lambda take_work: queue.find_next_meal(get_session().log, get_queue_filter(), take_work))
    return redirect(build_meal_url(meal) if meal else build_url("lists.show_queue"))


@blueprint.get("/next-day")
def open_next_day() -> Response:
    session, queue_filter = get_session(), get_queue_filter()
    sample = load_sample(session.store.directory)
    day = _find_work(
        lambda take_work: day_lists.find_next_day(
            session.log, queue_filter.days, sample, queue_filter.participant_id, take_work
        )
    )
    list_endpoint = {"all": "list_days", "sample": "show_audit", "fasts": "list_fasts"}[queue_filter.days]
    return redirect(
        build_day_url(day["participant_id"], day["local_date"]) if day else build_url(f"lists.{list_endpoint}")
    )


def _render_days(list_name: str) -> str:
    session = get_session()
    sample = load_sample(session.store.directory)
    page = day_lists.list_days_page(session.log, list_name, sample, get_queue_filter().participant_id, get_page_index())
    return render_page("days", **page, list_name=list_name, sample=sample, page_index=get_page_index())


def _find_work(find_first: Callable[[Callable[[Row], bool]], Row | None]) -> Row | None:
    """Return the first meal or day of a list that was not skipped and that no other reviewer has open, and take it."""
    session = get_session()
    session.skipped_work.update(request.args.getlist("skip"))
    others = session.assignments.list_others()
    busy_names: set[str] = set()

    def take_work(work: Row) -> bool:
        key = work["participant_id"], work["local_date"], work.get("meal_id")
        if (work.get("meal_id") or f"{work['participant_id']}/{work['local_date']}") in session.skipped_work:
            return False
        names = [other.who for other in others if other.covers_work(*key)] or session.assignments.take_work(*key)
        busy_names.update(names)
        return not names

    work = find_first(take_work)
    if not work:
        session.skipped_work.clear()
        session.assignments.release_work()
        if busy_names:
            session.notice = f"The rest is open in the app of {' and '.join(sorted(busy_names))}."
    return work
