"""The element types of the pipelines and their coders. Elements are plain data: paths and records, never pixels."""

import pickle
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import apache_beam as beam

from platelog.cameras.timestamps import TimestampResolver
from platelog.diet.episodes import Episode
from platelog.incremental.events import FileChangeEvent
from platelog.incremental.ingestion import PendingImage
from platelog.incremental.updates import ParticipantUpdate
from platelog.schemas.enrolment import Participant
from platelog.schemas.records import Frame, ScenePrediction
from platelog.store.commit import ParticipantChangeSet
from platelog.vision.scale import ScaledDish

_PICKLED_FRAME_BYTES = 400
"""The approximate size of one frame in a pickled participant state."""


class InferenceRequest(Protocol):
    """Refers to images of one participant, which the model handler decodes."""

    @property
    def participant_id(self) -> str: ...

    @property
    def image_count(self) -> int: ...


RequestT = TypeVar("RequestT", bound=InferenceRequest)


@dataclass(frozen=True)
class ParticipantFailure:
    """A record of the dead-letter output."""

    participant_id: str
    cause: str
    """One line of text for the user."""


@dataclass(frozen=True)
class InferenceResult(Generic[RequestT]):
    request: RequestT
    predictions: tuple[Any, ...]
    """One for each image of `request` that still exists, in order."""
    failure: ParticipantFailure | None = None
    """If set, `predictions` is incomplete. RunInference's own dead-letter output would take the whole batch."""

    @property
    def participant_id(self) -> str:
        return self.request.participant_id


@dataclass(frozen=True)
class ScreenRequest:
    """A chunk of one participant's unread files."""

    participant_id: str
    resolver: TimestampResolver
    images: tuple[PendingImage, ...]

    @property
    def image_count(self) -> int:
        return len(self.images)


@dataclass(frozen=True)
class UpdateRequest:
    """Asks for the update of a participant, if their journal has entries."""

    participant_id: str
    participant: Participant


@dataclass(frozen=True)
class OpenUpdate:
    """An update between two stages. Its subclasses add what the next stage needs."""

    update: ParticipantUpdate

    @property
    def participant_id(self) -> str:
        return self.update.state.participant_id


@dataclass(frozen=True)
class SceneRequest(OpenUpdate):
    frames: tuple[Frame, ...]

    @property
    def image_count(self) -> int:
        return len(self.frames)


@dataclass(frozen=True)
class UpdateWithEpisodes(OpenUpdate):
    episodes: tuple[Episode, ...]
    """Detected once, after the last call of the scene model. Measuring dishes does not change them."""


@dataclass(frozen=True)
class PlateRequest(UpdateWithEpisodes):
    scenes: dict[Frame, ScenePrediction]
    """The dish detections of each unmeasured key frame."""

    @property
    def image_count(self) -> int:
        return sum(len(scene.dishes) for scene in self.scenes.values())


@dataclass(frozen=True)
class UpdateWithScales(UpdateWithEpisodes):
    dishes_by_frame_id: dict[str, list[ScaledDish]]


class ElementCoder(beam.coders.Coder):
    """Pickles an element, and estimates the size of a large one from its counts.

    Runners sample element sizes after every step, also where nothing is encoded. The default estimate encodes the
    element, which for a participant's state costs more than most stages do.
    """

    def encode(self, value: Any) -> bytes:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Any) -> int:
        match value:
            case InferenceResult(request=request):
                return self.estimate_size(request)
            case OpenUpdate(update=update):
                return _PICKLED_FRAME_BYTES * len(update.state.frames)
            case ParticipantChangeSet(tables=tables):
                return sum(table.get_total_buffer_size() for table in tables.values())
        return len(self.encode(value))


ELEMENT_TYPES = (
    FileChangeEvent,
    ScreenRequest,
    UpdateRequest,
    OpenUpdate,
    SceneRequest,
    PlateRequest,
    UpdateWithScales,
    UpdateWithEpisodes,
    InferenceResult,
    ParticipantChangeSet,
    ParticipantFailure,
)

for _element_type in ELEMENT_TYPES:
    beam.coders.registry.register_coder(_element_type, ElementCoder)
