"""The Flask routes of the review app. A POST that changes the page returns the URL to open as `{"next": url}`."""

from flask import Flask
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException

from platelog.errors import PlatelogError
from platelog.review.guard import install_guard
from platelog.review.routes import day_edits, days, images, lists, meals, orderings, undo
from platelog.review.routes.pages import SESSION_KEY, render_error
from platelog.review.session import ReviewSession


def create_app(session: ReviewSession, token: str) -> Flask:
    """Return the app for `session`. It rejects every request that lacks `token`."""
    app = Flask("platelog.review")
    app.extensions[SESSION_KEY] = session
    install_guard(app, token)
    for module in (lists, meals, days, day_edits, undo, images, orderings):
        app.register_blueprint(module.blueprint)
    for error_type in (HTTPException, PlatelogError, ValidationError):
        app.register_error_handler(error_type, render_error)
    return app
