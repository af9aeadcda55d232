"""Keeps a stored frame when another image takes the path of its file, as from a second card with the same names.

The frame is displaced to `<directory>/replaced-<date>/<name>`, a path that exists only in the log.
"""

import re
from dataclasses import replace

from platelog.schemas.records import Frame

_DISPLACED_PATH_PATTERN = re.compile(r"/replaced-\d{4}-\d\d-\d\d[^/]*/[^/]*$")
_FRAME_ID_PREFIX_LENGTH = 8


def insert_frame(frames: dict[str, Frame], frame: Frame) -> None:
    """Add `frame` under its path. It replaces only itself or an edit of itself, which has the same capture time."""
    previous = frames.get(frame.file.path)
    if previous and previous.frame_id != frame.frame_id and previous.camera_time != frame.camera_time:
        displace_frame(frames, previous)
    frames[frame.file.path] = frame


def displace_frame(frames: dict[str, Frame], frame: Frame) -> None:
    """Move `frame` to its displaced path in `frames`, which is keyed by path."""
    del frames[frame.file.path]
    parent, _, file_name = frame.file.path.rpartition("/")
    directory = f"{parent}/replaced-{frame.camera_time.date()}"
    occupant = frames.get(f"{directory}/{file_name}")
    if occupant and occupant.frame_id != frame.frame_id:
        directory += f"-{frame.frame_id[:_FRAME_ID_PREFIX_LENGTH]}"
    path = f"{directory}/{file_name}"
    frames[path] = replace(frame, file=replace(frame.file, path=path))


def is_displaced_path(path: str) -> bool:
    return bool(_DISPLACED_PATH_PATTERN.search(path))
