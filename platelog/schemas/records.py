"""The records that pass between pipeline stages and make up the log's state. They contain no pixel data."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any, NamedTuple, TypeVar

from platelog.schemas.local_dates import MIDNIGHT, compute_local_date

RecordType = TypeVar("RecordType", bound=type)

Row = dict[str, Any]
"""A row of one of the log's tables."""

Outline = tuple[tuple[float, float], ...]
"""A polygon, in fractions of the upright image's width and height."""


def rename_stored_keys(**stored_keys: str) -> Callable[[RecordType], RecordType]:
    """Return a decorator that stores each named field of a dataclass under the given JSON key.

    Logs keep their keys when a field is renamed. The configuration is a plain dict, so that pydantic is not imported.
    """

    def configure_aliases(record_type: RecordType) -> RecordType:
        config = {"alias_generator": lambda name: stored_keys.get(name, name)}
        record_type.__pydantic_config__ = config  # type: ignore[attr-defined]
        return record_type

    return configure_aliases


class Box(NamedTuple):
    """A bounding box, in fractions of the upright image's width and height."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top


VESSELS = ("plate", "bowl", "box", "compartment", "cup")
PACKS = ("can", "bottle", "carton", "pot", "packet")
"""Retail containers, which have standard sizes. A pot is a tub or a jar."""
USUAL_DRINK_LEVEL = 0.8
"""The assumed fraction of a cup's capacity that is filled, where no level was read."""
DISH_KINDS = (*VESSELS, "hand", "loose", *PACKS)
"""The container of a dish's food: a vessel, a hand, none, or a pack."""
DRINK_CONTAINERS = ("cup", "can", "bottle", "carton")


class OwnerProbabilities(NamedTuple):
    """The probabilities, which sum to 1, that a dish is the wearer's alone, someone else's, or shared."""

    wearer: float
    companion: float
    shared: float

    @property
    def is_companions(self) -> bool:
        """Whether a companion is the likeliest owner."""
        return self.companion > max(self.wearer, self.shared)


class DishDetection(NamedTuple):
    kind: str
    box: Box
    score: float = 1.0
    """The detector's confidence, from 0 to 1."""
    owner_probabilities: OwnerProbabilities | None = None
    """None if the heads do not estimate them."""


@dataclass(frozen=True)
class FileInfo:
    """A file of the study. `path` is relative to the study, with forward slashes."""

    path: str
    size: int
    """In bytes."""
    modified: str
    """The modification time: a Unix timestamp from a local disk, or ISO 8601 from a bucket."""


class CaptureMetadata(NamedTuple):
    """A frame's metadata from outside its EXIF. `quarter_turns` is the anticlockwise rotation to upright."""

    time: datetime | None = None
    source: str | None = None
    quarter_turns: int = 0


class ImageStatistics(NamedTuple):
    """Summary statistics of a frame, computed without a model."""

    layout: tuple[int, ...]
    """A 16-dimensional random projection of the frame, which any camera movement changes."""
    color_quantiles: tuple[int, ...]
    """Five quantiles for each of the Y, Cb and Cr channels."""
    sharpness: float

    @property
    def peak_brightness(self) -> int:
        """The 99th percentile of the luma, from 0 to 255."""
        return self.color_quantiles[4]


@rename_stored_keys(statistics="glance", metadata="note")
@dataclass(frozen=True)
class Frame:
    """An image scored by the frame classifier. `camera_time` has an offset only if the camera recorded one."""

    file: FileInfo
    frame_id: str
    camera_time: datetime
    time_source: str
    food_score: float
    statistics: ImageStatistics
    metadata: CaptureMetadata
    has_outdated_score: bool = False
    """Whether `food_score` is from a frame classifier that a reprocess has replaced."""


@dataclass(frozen=True)
class UnusedFile:
    """A file that yields no frame. It is `rejected` if it should have been a frame, and otherwise skipped."""

    file: FileInfo
    rejected: bool
    reason: str
    detail: str | None = None
    frame_id: str | None = None
    camera_time: datetime | None = None
    """Set for an image that is unused because of its time. It is not written to any table."""


@dataclass(frozen=True)
class TimedFrame:
    """A frame with its resolved time. `captured_at` is in UTC, and `local_time` is in the participant's zone."""

    frame: Frame
    captured_at: datetime
    local_time: datetime
    zone_assumed: bool
    wave: str = "1"
    day_starts_at: time = MIDNIGHT
    wear_duration: timedelta = timedelta()
    """The wear time from this frame to the next frame."""
    non_wear_reason: str | None = None
    """`dark` or `still`, or None while the camera is worn."""
    is_prolonged_non_wear: bool = False
    """Whether the camera was motionless for longer than a meal lasts."""
    sampling_interval: timedelta = timedelta()
    """The time that the frame stands for: its `wear_duration`, or the previous frame's if a gap follows."""

    @property
    def frame_id(self) -> str:
        return self.frame.frame_id

    @property
    def local_date(self) -> date:
        """The day that the frame belongs to, which is the previous calendar date before `day_starts_at`."""
        return compute_local_date(self.local_time, self.day_starts_at)


class FrameRow(NamedTuple):
    """A row of `frames`. A TimedFrame has its first five attributes, so either can locate a correction."""

    frame_id: str
    captured_at: datetime
    local_date: date
    local_time: datetime
    zone_assumed: bool
    path: str
    camera_time: str
    unworn: str | None
    food_score: float


class ActivityProbabilities(NamedTuple):
    """The probability of each activity in one frame. They sum to 1. `shopping` includes food that is only depicted."""

    eating: float
    drinking: float
    preparing: float
    shopping: float
    other: float


ACTIVITIES = ActivityProbabilities._fields


@dataclass(frozen=True)
class ScenePrediction:
    """The scene model's output for a whole frame. The scores are from 0 to 1."""

    eating: float
    dishes: tuple[DishDetection, ...]
    drinking: float = 0.0
    handling: float = 0.0
    """The score for food that is being bought or cooked, or is only depicted."""
    activities: ActivityProbabilities | None = None
    """None if the models have no head `activity`."""
    held_food: float | None = None
    """If the wearer is eating, the probability that the food or its container is in the hand. None as `activities`."""

    @property
    def shows_food(self) -> bool:
        return any(dish.kind not in DRINK_CONTAINERS for dish in self.dishes)

    @property
    def shows_held_food(self) -> bool:
        return any(dish.kind == "hand" for dish in self.dishes) or (self.shows_food and (self.held_food or 0) > 0.5)

    @property
    def shows_cup(self) -> bool:
        return any(dish.kind in DRINK_CONTAINERS for dish in self.dishes)


class Candidate(NamedTuple):
    """A food that an item may be, with that `probability`. `weight` is its share in the item's nutrient mixture."""

    food: str
    weight: float
    probability: float


class UnitScaleAmounts(NamedTuple):
    """An item's amounts and uncertainty if its image's scale reference, a vessel of this `kind`, were 1 cm wide."""

    kind: str
    volume_ml: float
    grams: float
    log_interval_half_width: float


@rename_stored_keys(log_interval_half_width="spread", unit_scale_amounts="on_ruler")
@dataclass(frozen=True)
class Item:
    """A food in one image. `candidates` are in descending order of probability, and their weights sum to 1."""

    dish: int
    """The index of its dish in the image."""
    candidates: tuple[Candidate, ...]
    volume_ml: float
    grams: float
    outlines: tuple[Outline, ...]
    log_interval_half_width: float
    """Half the width of the 80% prediction interval of the logarithm of its energy."""
    flags: tuple[str, ...] = ()
    unit_scale_amounts: UnitScaleAmounts | None = None
    scale: str = "guessed"
    healthiness: float | None = None
    """The ranker's score for the item in the context of its dish, or None for a drink."""

    @property
    def is_assumed_drink(self) -> bool:
        return "drink_assumed" in self.flags

    @property
    def food(self) -> str:
        return self.candidates[0].food


@rename_stored_keys(
    appearance_embedding="traits", food_area_fraction="fill", is_out_of_reach="is_far", visible_fraction="shown"
)
@dataclass(frozen=True)
class DishObservation:
    """A dish in one frame."""

    kind: str
    box: Box
    width_cm: float
    appearance_embedding: tuple[int, ...]
    """Two dishes are compared by the cosine similarity of their embeddings."""
    food_area_fraction: float
    """The fraction of the dish's area that food covers."""
    items: tuple[Item, ...]
    is_out_of_reach: bool = False
    """Whether the dish is too far away to be the wearer's."""
    visible_fraction: float = 1.0
    """The estimated fraction of the dish that is inside the frame."""
    width_log_std: float | None = None
    """The standard deviation of the logarithm of `width_cm`. None in a log of format 1."""
    drink_level: float | None = None
    """For a cup, the fraction of its capacity that the drink fills. None if the level was not read."""
    owner_probabilities: OwnerProbabilities | None = None
    """From this frame alone. None if the heads do not estimate them."""

    @property
    def grams(self) -> float:
        return sum(item.grams for item in self.items)


class VesselPooling(NamedTuple):
    """The effect on one helping of the widths that its vessel had in earlier meals."""

    helping: int
    """The helping's number in its meal, from 1."""
    amount_factor: float
    interval_factor: float
    """The factor on the log half-width of its prediction interval."""


@dataclass(frozen=True)
class FrameInference:
    """The scene model's and the plate model's results for a frame. `dishes` is None until they are measured."""

    frame_id: str
    scene: ScenePrediction
    dishes: tuple[DishObservation, ...] | None = None
    former_version: str | None = None
    """The model version that made it, if that was before a reprocess. None stands for the log's pinned version."""
