"""What all routes share: the session, URLs that keep the current list, templates and errors."""

from datetime import date
from http import HTTPStatus
from typing import Any, NoReturn

from flask import abort, current_app, jsonify, make_response, request, url_for
from flask.typing import ResponseReturnValue
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException

from platelog.report.images import ImageNotFoundError
from platelog.report.templating import create_template_environment
from platelog.review.forms import MAX_EATER_COUNT
from platelog.review.queue import PAGE_SIZE, QueueFilter
from platelog.review.session import ReviewSession
from platelog.schemas.corrections import CONFLICT_FLAG, MAX_GRAMS, MAX_NOTE_LENGTH
from platelog.schemas.records import Row

SESSION_KEY = "platelog_session"
_MAX_PAGE_INDEX = 10**9

_TEMPLATES = create_template_environment("platelog.review")
_TEMPLATES.globals |= {
    "CONFLICT_FLAG": CONFLICT_FLAG,
    "MAX_EATER_COUNT": MAX_EATER_COUNT,
    "MAX_GRAMS": MAX_GRAMS,
    "MAX_NOTE_LENGTH": MAX_NOTE_LENGTH,
    "PAGE_SIZE": PAGE_SIZE,
}


def get_session() -> ReviewSession:
    return current_app.extensions[SESSION_KEY]


def get_queue_filter() -> QueueFilter:
    return QueueFilter.model_validate(request.args.to_dict())


def get_page_index() -> int:
    return min(max(request.args.get("page", 0, int), 0), _MAX_PAGE_INDEX)


def parse_date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        abort(HTTPStatus.BAD_REQUEST, f"Expected a date such as 2026-06-01, not {text!r}.")


def build_url(endpoint: str, **parameters: Any) -> str:
    """Return the URL of `endpoint` with `parameters`, keeping the queue filter of the current request."""
    return url_for(endpoint, **get_queue_filter().to_url_parameters() | parameters)


def build_meal_url(meal: Row, endpoint: str = "meals.show_meal") -> str:
    return build_url(endpoint, id=meal["participant_id"], meal=meal["meal_id"])


def build_day_url(participant_id: str, local_date: date, endpoint: str = "days.show_day", **parameters: Any) -> str:
    return build_url(endpoint, participant_id=participant_id, date_text=local_date.isoformat(), **parameters)


def render_fragment(template_name: str, **context: Any) -> str:
    """Return the HTML of `<template_name>.html`, with `context` and the variables that all templates use."""
    return _TEMPLATES.get_template(f"{template_name}.html").render(
        context,
        session=get_session(),
        queue_filter=get_queue_filter(),
        token=request.args["token"],
        url_for=url_for,
        build_url=build_url,
        build_meal_url=build_meal_url,
        build_day_url=build_day_url,
    )


def render_page(page_name: str, **context: Any) -> str:
    """Return a whole page, which also shows the session's notice, once, and its last action."""
    session = get_session()
    notice, session.notice = session.notice, ""
    return render_fragment(
        page_name, page_name=page_name, notice=notice, last_action=session.find_last_action(), **context
    )


def require_confirmation(question: str) -> None:
    """Abort with `question` and status 422, unless the request repeats one that the reviewer has confirmed."""
    if "confirmed" not in request.args:
        abort(HTTPStatus.UNPROCESSABLE_ENTITY, question)


def abort_with_conflict(message: str, version: str | None = None) -> NoReturn:
    """Abort with status 409. `version` is the current one, with which the reviewer may repeat the edit."""
    abort(make_response(jsonify(error=message, version=version), HTTPStatus.CONFLICT))


def render_error(error: Exception) -> ResponseReturnValue:
    """Return the error as JSON for a POST, and else as a page. That has no link, which would disclose the token."""
    status: int = HTTPStatus.BAD_REQUEST
    message = str(error)
    if isinstance(error, ImageNotFoundError):
        status = HTTPStatus.NOT_FOUND
    elif isinstance(error, HTTPException):
        status = error.code or status
        message = error.description or ""
    elif isinstance(error, ValidationError):
        message = "; ".join(
            f"{detail['loc'][-1] if detail['loc'] else 'form'}: {detail['msg']}" for detail in error.errors()
        )
    if request.method == "POST":
        return {"error": message}, status
    return _TEMPLATES.get_template("error.html").render(message=message), status
