"""Selects a frame's capture time, as the camera's clock recorded it."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from PIL import ExifTags, Image

from platelog.cameras.decoding import BadImageError
from platelog.schemas.records import CaptureMetadata

VALID_YEARS = range(2001, 2100)
"""A camera clock that loses power resets to 1970, 1999 or 2000."""

# In order of preference. Image editors overwrite DateTime, so it is last.
_TIME_AND_OFFSET_TAGS = (
    (ExifTags.Base.DateTimeOriginal, ExifTags.Base.OffsetTimeOriginal),
    (ExifTags.Base.DateTimeDigitized, ExifTags.Base.OffsetTimeDigitized),
    (ExifTags.Base.DateTime, ExifTags.Base.OffsetTime),
)


def read_camera_time(metadata: CaptureMetadata, image: Image.Image) -> tuple[datetime, str]:
    """Return the most reliable capture time and its source, preferring any time in `VALID_YEARS`.

    A file name or a sidecar ranks above the EXIF, and the file's modification time below it.
    """
    candidates = list(_iter_exif_times(image))
    if metadata.time and metadata.source:
        index = len(candidates) if metadata.source == "file_date" else 0
        candidates.insert(index, (metadata.time, metadata.source))
    if not candidates:
        raise BadImageError(
            "no_time",
            "It has no time in its EXIF, its name or a sidecar. Copy the card whole, "
            "or set time_pattern or use_file_dates in study.toml.",
        )
    return next(((time, source) for time, source in candidates if time.year in VALID_YEARS), candidates[0])


def _iter_exif_times(image: Image.Image) -> Iterator[tuple[datetime, str]]:
    """Yield (time, "exif") for each valid time tag. An unknown time or offset is written as blanks or zeros."""
    exif = image.getexif()
    tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    for time_tag, offset_tag in _TIME_AND_OFFSET_TAGS:
        with suppress(ValueError):
            # Some phones write 00:05 as 24:05 of the same date.
            time_text = str(tags.get(time_tag)).strip("\0 ").replace(" 24:", " 00:")
            time = datetime.strptime(time_text, "%Y:%m:%d %H:%M:%S")
            with suppress(ValueError):
                offset_text = str(tags.get(offset_tag)).strip("\0 ")
                time = time.replace(tzinfo=datetime.strptime(offset_text, "%z").tzinfo)
            yield time, "exif"
