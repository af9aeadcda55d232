"""Serves the review app on the loopback interface."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from waitress import create_server

from platelog.errors import LogNotFoundError, PlatelogError
from platelog.filesystem import Directory
from platelog.report.images import FrameImages
from platelog.review.guard import MAX_REQUEST_BYTES
from platelog.review.measuring import FrameMeasurer
from platelog.review.publisher import Publisher, Republish
from platelog.review.routes import create_app
from platelog.review.session import ReviewSession
from platelog.schemas.settings import Settings
from platelog.store.log import LogStore
from platelog.study.compositions import FoodTables
from platelog.study.directory import Study

_HOST = "127.0.0.1"
_TOKEN_BYTES = 24
_THREAD_COUNT = 8  # More than a browser's six connections, so that no edit waits behind images.


@contextmanager
def open_review_server(
    store: LogStore, republish: Republish, reviewer: str, port: int, serving: str | None = None
) -> Iterator[tuple[Any, str]]:
    """Yield a waitress server that is not yet running, and its URL with the token. A `port` of 0 is any free one.

    `serving` is the address of the model server that measures chosen frames, or None for an embedded one. On exit,
    the remaining corrections are published to the tables.
    """
    with open_review_session(store, republish, reviewer, serving) as session:
        token = secrets.token_urlsafe(_TOKEN_BYTES)
        app = create_app(session, token)
        try:
            server = create_server(
                app, host=_HOST, port=port, threads=_THREAD_COUNT, max_request_body_size=MAX_REQUEST_BYTES
            )
        except OSError as error:
            raise PlatelogError(f"Cannot listen on port {port}: {error.strerror}.") from error
        yield server, f"http://{_HOST}:{server.effective_port}/?token={token}"


@contextmanager
def open_review_session(
    store: LogStore, republish: Republish, reviewer: str, serving: str | None = None
) -> Iterator[ReviewSession]:
    """Yield a session with the study and catalogue of the log's last run, and a running publisher."""
    last_run = store.load_last_run() if store.directory.exists("_state") else None
    if not last_run:
        raise LogNotFoundError(store.directory.name)
    study = Study(Directory(last_run["study"]))
    settings = Settings.model_validate_json(last_run["settings"])
    images = FrameImages(store, study.directory)
    with (
        Publisher(store.directory, republish) as publisher,
        FrameMeasurer(study, images, settings, serving) as measurer,
    ):
        session = ReviewSession(store, images, FoodTables.from_study(study), settings, publisher, measurer, reviewer)
        try:
            yield session
        finally:
            session.assignments.release_work()
