"""Reads a study's images into frames, and finds which images need reading."""

import hashlib
import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from platelog.cameras.capture_times import VALID_YEARS, read_camera_time
from platelog.cameras.decoding import (
    BadImageError,
    check_size,
    decode_image,
    decode_upright,
    open_image,
    to_model_input,
)
from platelog.cameras.image_statistics import compute_image_statistics
from platelog.cameras.metadata import MetadataReader, get_sidecar_image_path, get_skip_reason, index_files
from platelog.cameras.timestamps import TimestampResolver
from platelog.errors import ParticipantError
from platelog.incremental.participant_state import ParticipantState
from platelog.schemas.records import CaptureMetadata, FileInfo, Frame, UnusedFile
from platelog.schemas.settings import Settings
from platelog.schemas.signatures import INPUT_SIZE
from platelog.study.directory import NO_PARTICIPANT, Study

_FRAME_ID_LENGTH = 32


class PendingImage(NamedTuple):
    """An image that must be read."""

    file: FileInfo
    metadata: CaptureMetadata
    stored_frame: Frame | None
    """The frame that is stored under its path."""


def compute_frame_id(data: bytes) -> str:
    """Return the id of the frame whose file holds `data`: a prefix of its SHA-256 digest, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()[:_FRAME_ID_LENGTH]


def open_metadata_reader(study: Study, settings: Settings, files: Iterable[FileInfo] | None = None) -> MetadataReader:
    """Return a reader that finds sidecars among `files`, or in the study if `files` is None."""
    find_file = study.find_file if files is None else index_files(files)
    return MetadataReader(find_file, partial(_read_sidecar, study), settings)


def list_pending_images(study: Study, state: ParticipantState, settings: Settings) -> list[PendingImage]:
    """Return the images of `state` that are new or changed, whose metadata has changed, or whose score is outdated."""
    reader = open_metadata_reader(study, settings, state.files.values())
    pending_images = []
    for file in state.list_images():
        metadata = reader.read_metadata(file)
        stored_frame = state.frames.get(file.path)
        if not (stored_frame and _is_up_to_date(stored_frame, file, metadata)):
            pending_images.append(PendingImage(file, metadata, stored_frame))
        elif stored_frame.has_outdated_score:
            pending_images.append(PendingImage(file, stored_frame.metadata, stored_frame))
    return pending_images


def classify_new_files(
    study: Study, resolver: TimestampResolver, files: Iterable[FileInfo]
) -> tuple[list[PendingImage], list[FileInfo]]:
    """Return the images to read and the other `files`, without listing a directory.

    An image is also read again if its sidecar is among `files`.
    """
    images: dict[str, FileInfo] = {}
    other_files = []
    for file in files:
        if not _is_image(file, resolver):
            other_files.append(file)
        image_path = get_sidecar_image_path(file.path)
        image = study.find_file(image_path) if image_path else file
        if image and _is_image(image, resolver) and (image is file or not study.is_being_copied(image)):
            images[image.path] = image
    reader = open_metadata_reader(study, resolver.settings)
    return [PendingImage(file, reader.read_metadata(file), None) for file in images.values()], other_files


def load_frame(
    study: Study, resolver: TimestampResolver, pending_image: PendingImage, denylist: Container[str] = ()
) -> tuple[Frame | UnusedFile, np.ndarray | None] | None:
    """Return the frame or the reason why it is unused, and its model input. Return None if the file is gone.

    The model input is None unless the frame still needs its food score. `denylist` holds withdrawn frame ids.
    """
    file, metadata, stored = pending_image
    if stored and stored.has_outdated_score:
        stored = None
    try:
        _check_file(study, file)
        data = study.directory.read_bytes(file.path)
        frame_id = compute_frame_id(data)
        if frame_id in denylist:
            return UnusedFile(file, False, "excluded"), None
        with open_image(data) as image:
            camera_time, time_source = read_camera_time(metadata, image)
            if stored and stored.frame_id == frame_id and stored.metadata.quarter_turns == metadata.quarter_turns:
                frame = replace(stored, file=file, camera_time=camera_time, time_source=time_source, metadata=metadata)
                return frame, None
            if refusal := resolver.find_refusal(file, camera_time):
                return refusal, None
            pixels = to_model_input(decode_upright(image, INPUT_SIZE, metadata.quarter_turns))
        statistics = compute_image_statistics(pixels)
        return Frame(file, frame_id, camera_time, time_source, math.nan, statistics, metadata), pixels
    except (BadImageError, OSError) as error:
        is_deleted = isinstance(error, FileNotFoundError) and not study.directory.get_file_info(file.path)
        return None if is_deleted else (_create_reject(file, error), None)


def reload_frame_image(study: Study, frame: Frame, min_size: int) -> Image.Image | None:
    """Return the upright image of `frame`, decoded at `min_size` pixels or more.

    Return None if its file was deleted or changed after it was ingested, which the next update detects.
    """
    try:
        data = study.directory.read_bytes(frame.file.path)
    except FileNotFoundError:
        return None
    if compute_frame_id(data) != frame.frame_id:
        return None
    return decode_image(data, min_size, frame.metadata.quarter_turns)


def read_header_time(study: Study, file: FileInfo, metadata: CaptureMetadata) -> datetime | UnusedFile:
    """Return the camera time of an image without decoding it, or the reason why it is rejected."""
    try:
        _check_file(study, file)
        if metadata.time and metadata.time.year in VALID_YEARS and metadata.source != "file_date":
            return metadata.time
        with study.directory.open_file(file.path) as stream, open_image(stream) as image:
            camera_time, _ = read_camera_time(metadata, image)
            return camera_time
    except (BadImageError, OSError) as error:
        return _create_reject(file, error)


def read_header_times(study: Study, images: Sequence[PendingImage]) -> dict[str, datetime]:
    """Return by path the camera times of those `images` whose headers can be read."""
    results = study.directory.map_concurrently(
        lambda image: read_header_time(study, image.file, image.metadata), images
    )
    return {
        image.file.path: result for image, result in zip(images, results, strict=True) if isinstance(result, datetime)
    }


def read_camera_times(study: Study, files: Sequence[FileInfo], settings: Settings) -> dict[str, datetime]:
    """Return `read_header_times` for `files`, with their sidecars and names interpreted under `settings`."""
    reader = open_metadata_reader(study, settings)
    images = study.directory.map_concurrently(lambda file: PendingImage(file, reader.read_metadata(file), None), files)
    return read_header_times(study, list(images))


def _check_file(study: Study, file: FileInfo) -> None:
    """Raise BadImageError if `file` belongs to no participant, or its size is not acceptable."""
    if study.get_owner_id(file.path) == NO_PARTICIPANT:
        raise BadImageError("no_participant", "Move it into its participant's folder: STUDY/<participant>/.")
    check_size(file.size)


def _create_reject(file: FileInfo, error: BadImageError | OSError) -> UnusedFile:
    image_error = error if isinstance(error, BadImageError) else BadImageError.from_os_error(error)
    return UnusedFile(file, True, image_error.reason, image_error.detail)


def _is_image(file: FileInfo, resolver: TimestampResolver) -> bool:
    return not (get_skip_reason(file.path) or resolver.participant.has_retracted(file.path))


def _read_sidecar(study: Study, path: str) -> bytes:
    """Return the sidecar's bytes. A failure stops the participant, since other times would move their exclusions."""
    try:
        return study.directory.read_bytes(path)
    except OSError as error:
        raise ParticipantError(f"The sidecar {path!r} cannot be read: {error.strerror or error}.") from error


def _is_up_to_date(frame: Frame, file: FileInfo, metadata: CaptureMetadata) -> bool:
    return frame.file == file and (frame.metadata == metadata or _has_lost_sidecar(frame.metadata, metadata))


def _has_lost_sidecar(stored: CaptureMetadata, current: CaptureMetadata) -> bool:
    """Return whether `current` has less information than `stored`, as after the removal of a sidecar."""
    if stored.source == "sidecar":
        return current.source in (None, "file_date")
    if stored.time and current.time and stored.time.tzinfo and not current.time.tzinfo:
        return stored.time.replace(tzinfo=None) == current.time
    return bool(stored.quarter_turns) and current == stored._replace(quarter_turns=0)
