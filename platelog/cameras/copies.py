"""Resized copies of frames, which annotation tools write under the same names in other directories."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from math import dist
from typing import NamedTuple

from platelog.schemas.records import FileInfo

_COPY_DIRECTORIES = {"medium", "small", "thumbnail", "thumbnails", "thumbs", "preview", "previews", "resized"}
_MAX_LAYOUT_DISTANCE = 200  # Resizing moves a layout by a few tens, and other scenes lie about 1,000 apart.


class ImageSummary(NamedTuple):
    """`camera_time` is None if the file records none, and `layout` is None if it has not been decoded."""

    file: FileInfo
    camera_time: datetime | None
    layout: tuple[int, ...] | None = None


def find_resized_copies(images: Iterable[ImageSummary]) -> set[str]:
    """Return the paths of the images that repeat a larger file of the same name."""
    images_by_stem = defaultdict(list)
    for image in images:
        name = image.file.path.rpartition("/")[2]
        images_by_stem[name.rpartition(".")[0].lower()].append(image)
    return {
        image.file.path
        for same_stem in images_by_stem.values()
        if len(same_stem) > 1
        for image in same_stem
        if any(_is_copy(image, original) for original in same_stem)
    }


def _is_copy(image: ImageSummary, original: ImageSummary) -> bool:
    if original.camera_time is None or _rank_image(image) >= _rank_image(original):
        return False
    if image.camera_time is None:  # Resizing often drops the EXIF.
        return _is_in_copy_directory(image) or 2 * image.file.size <= original.file.size
    if image.camera_time.replace(tzinfo=None) != original.camera_time.replace(tzinfo=None):
        return False
    if _is_in_copy_directory(image) or image.layout is None or original.layout is None:
        return True
    return dist(image.layout, original.layout) < _MAX_LAYOUT_DISTANCE


def _rank_image(image: ImageSummary) -> tuple[bool, int]:
    """Return a sort key that is highest for the image most likely to be the original."""
    return not _is_in_copy_directory(image), image.file.size


def _is_in_copy_directory(image: ImageSummary) -> bool:
    return image.file.path.lower().rpartition("/")[0].rpartition("/")[2] in _COPY_DIRECTORIES
