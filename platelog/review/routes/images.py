"""Frames, which are rendered for each request and stored nowhere, and the record of who saw them unblurred."""

from http import HTTPStatus

from flask import Blueprint, Response, abort, request
from pydantic import BaseModel, Field

from platelog.report.obscuring import keep_shapes
from platelog.review.routes.pages import get_session
from platelog.schemas.corrections import UnblurAuditRecord
from platelog.schemas.records import Row
from platelog.store.corrections import add_record

blueprint = Blueprint("images", __name__)

MAX_UNBLURRED_FRAMES = 200
_IMAGE_SIDE_PIXELS = 900
_THUMBNAIL_SIDE_PIXELS = 200


class FrameSet(BaseModel):
    frame_ids: list[str] = Field(min_length=1, max_length=MAX_UNBLURRED_FRAMES)


@blueprint.get("/picture")
def serve_image() -> Response:
    session = get_session()
    participant_id, frame_id = request.args["id"], request.args["frame"]
    is_clear = "clear" in request.args
    if is_clear and (participant_id, frame_id) not in session.unblurred_frames:
        abort(HTTPStatus.FORBIDDEN, "Ask to see this frame first.")
    side_pixels = _THUMBNAIL_SIDE_PIXELS if "thumbnail" in request.args else _IMAGE_SIDE_PIXELS
    jpeg = session.images.render_jpeg(participant_id, frame_id, side_pixels, None if is_clear else keep_shapes)
    return Response(jpeg, mimetype="image/jpeg")


@blueprint.post("/reveal")
def record_unblur() -> Row:
    session = get_session()
    participant_id = request.args["id"]
    frame_ids = FrameSet.model_validate_json(request.get_data()).frame_ids
    frames = session.images.get_frames(participant_id, refresh=True)
    if not frames.keys() >= set(frame_ids):
        abort(HTTPStatus.CONFLICT, "Some of these frames have left the log.")
    local_date = frames[frame_ids[0]].local_date
    record = UnblurAuditRecord(
        who=session.reviewer, participant_id=participant_id, local_date=local_date, frame_ids=tuple(frame_ids)
    )
    add_record(session.store.directory, record)
    session.unblurred_frames.update((participant_id, frame_id) for frame_id in frame_ids)
    return {}


@blueprint.post("/blur")
def blur_frames() -> Row:
    """Make every frame need a new, recorded request before it is served unblurred."""
    get_session().unblurred_frames.clear()
    return {}
