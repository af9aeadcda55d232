"""Decides which of a participant's images count as frames, and why each of the others is rejected or skipped."""

import posixpath
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import PurePosixPath

from platelog.cameras.copies import ImageSummary, find_resized_copies
from platelog.cameras.sequences import ClockFault, find_interleaved_directories
from platelog.cameras.timestamps import TimestampResolver
from platelog.errors import ParticipantError
from platelog.schemas.records import FileInfo, Frame, TimedFrame, UnusedFile

_SHARED_FRAME_DETAIL = (
    "The same frame is in the log under another participant, with the same frame_id. Say whose it is in "
    "periods.csv, or with `platelog retract`. If a directory was renamed, use `platelog rename LOG OLD NEW`."
)


def classify_images(
    frames: Collection[Frame],
    refused_files: Collection[UnusedFile],
    faults: Mapping[str, ClockFault],
    resolver: TimestampResolver,
) -> tuple[list[TimedFrame], list[UnusedFile]]:
    """Return the distinct usable `frames` in time order, and the other images. `faults` is keyed by path."""
    copy_paths = find_resized_copies(_summarize_images(frames, refused_files))
    timed_frames: list[TimedFrame] = []
    unused_files: list[UnusedFile] = []
    for image in (*refused_files, *resolver.resolve_frames(frames)):
        if isinstance(image, UnusedFile):
            unused_files.append(find_refusal(image.file, image, copy_paths, faults) or image)
        elif refusal := find_refusal(image.frame.file, None, copy_paths, faults):
            unused_files.append(refusal)
        else:
            timed_frames.append(image)

    distinct_frames: dict[str, TimedFrame] = {}
    for timed_frame in sorted(timed_frames, key=_get_sort_key):
        file = timed_frame.frame.file
        if timed_frame.frame_id in resolver.participant.shared:
            unused_files.append(UnusedFile(file, True, "shared_frame", _SHARED_FRAME_DETAIL, timed_frame.frame_id))
        elif timed_frame.frame_id in distinct_frames:
            unused_files.append(UnusedFile(file, False, "duplicate"))
        else:
            distinct_frames[timed_frame.frame_id] = timed_frame
    return list(distinct_frames.values()), unused_files


def find_refusal(
    file: FileInfo, refusal: UnusedFile | None, copy_paths: Container[str], faults: Mapping[str, ClockFault]
) -> UnusedFile | None:
    """Return why `file` is not used, or None if it is.

    `refusal` follows from the file alone. `copy_paths` and `faults` follow from a comparison with the other files.
    """
    reason = refusal.reason if refusal else None
    if reason == "excluded":
        return refusal
    if file.path in copy_paths:
        return UnusedFile(file, False, "preview")
    fault = faults.get(file.path)
    if fault and (fault.correction or not refusal):
        return UnusedFile(file, True, "unset_clock" if reason == "unset_clock" else fault.reason, fault.detail)
    return refusal


def require_one_camera(capture_times: Mapping[str, datetime]) -> None:
    """Raise ParticipantError if the frames of two directories alternate. `capture_times` is keyed by path."""
    directories = find_interleaved_directories(capture_times)
    if not directories:
        return
    depth = len(PurePosixPath(posixpath.commonpath(directories)).parts) + 1  # The first level at which they differ.
    raise ParticipantError(
        f"The frames in {directories[0]!r} and {directories[1]!r} alternate in time, so they come from two cameras. "
        f"If these are two people, set participant_depth = {max(depth, 2)} in study.toml. If one person wore both, "
        "set participant_depth = 1."
    )


def _summarize_images(frames: Iterable[Frame], refused_files: Iterable[UnusedFile]) -> Iterator[ImageSummary]:
    for frame in frames:
        yield ImageSummary(frame.file, frame.camera_time, frame.statistics.layout)
    for refused in refused_files:
        if refused.camera_time or refused.reason == "no_time":
            yield ImageSummary(refused.file, refused.camera_time)


def _get_sort_key(timed_frame: TimedFrame) -> tuple[datetime, str, str]:
    return timed_frame.captured_at, timed_frame.frame_id, timed_frame.frame.file.path
