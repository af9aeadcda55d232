"""The stages that call the scene and plate models, on a few frames of each meal.

Each checkpoints its results in the participant's state. There is no shuffle between them, so the same stages serve
a bounded job and an unbounded job in the global window. A bundle must hold at most one update of a participant:
RunInference buffers elements, and the later update's state would be overwritten by the earlier one's checkpoint.
"""

from collections.abc import Callable, Iterator
from itertools import groupby
from operator import itemgetter

import apache_beam as beam
import numpy as np
from apache_beam.transforms.error_handling import ErrorHandler

from platelog.cameras.decoding import CROP_SOURCE_SIZE, to_model_input
from platelog.incremental.ingestion import reload_frame_image
from platelog.incremental.participant_state import PlateResult
from platelog.incremental.reprocessing import drop_outdated_inferences, save_replaced_inferences
from platelog.incremental.updates import ParticipantUpdate, open_update
from platelog.schemas.records import FrameInference, TimedFrame
from platelog.schemas.signatures import INPUT_SIZE, PLATE, SCENE
from platelog.serving.client import Refusal, Reply
from platelog.transforms.context import PipelineContext
from platelog.transforms.elements import (
    InferenceResult,
    OpenUpdate,
    PlateRequest,
    SceneRequest,
    UpdateRequest,
    UpdateWithEpisodes,
    UpdateWithScales,
)
from platelog.transforms.failures import Stage
from platelog.transforms.inference import PredictHandler, run_model
from platelog.transforms.progress import report_progress
from platelog.vision.crops import Crop, crop_dishes
from platelog.vision.detection import postprocess_scene
from platelog.vision.portions import build_observations
from platelog.vision.scale import estimate_scales
from platelog.vision.segmentation import PlatePrediction, postprocess_plate

FrameSelector = Callable[[ParticipantUpdate], list[TimedFrame]]

_SCENE_STAGE = "Finding meals"
_PLATE_STAGE = "Measuring dishes"


class OpenUpdates(Stage):
    """Maps an UpdateRequest to an OpenUpdate, if the journal has entries. Excluded frames are purged here."""

    def expand(self, requests: beam.PCollection) -> beam.PCollection:
        return self.apply_isolated(requests, _open_update, OpenUpdate)


class FindMeals(Stage):
    """Runs the scene model on the frames that `select_frames` returns: one round of episode detection."""

    def __init__(self, context: PipelineContext, error_handler: ErrorHandler, select_frames: FrameSelector) -> None:
        super().__init__(context, error_handler)
        self._select_frames = select_frames

    def expand(self, updates: beam.PCollection) -> beam.PCollection:
        requests = self.apply_isolated(updates, _plan_scene_request, SceneRequest, self._select_frames)
        results = run_model(requests, _SceneHandler(self.context, SCENE))
        return self.apply_isolated(results, _checkpoint_scenes, OpenUpdate)


class CropPlates(Stage):
    """Maps an OpenUpdate to a PlateRequest for the dishes in the unmeasured key frames of its finished episodes."""

    def expand(self, updates: beam.PCollection) -> beam.PCollection:
        return self.apply_isolated(updates, _plan_plate_request, PlateRequest)


class SegmentFoods(Stage):
    """Runs the plate model on each crop of a PlateRequest, which masks and names the foods."""

    def expand(self, requests: beam.PCollection) -> beam.PCollection:
        return run_model(requests, _PlateHandler(self.context, PLATE))


class EstimateVolume(Stage):
    """Estimates the scale of each dish from all dishes of its frame."""

    def expand(self, results: beam.PCollection) -> beam.PCollection:
        return self.apply_isolated(results, _estimate_dish_scales, UpdateWithScales)


class EstimateCalories(Stage):
    """Checkpoints the food items of each key frame. Their outlines are kept and their masks are dropped."""

    def expand(self, updates: beam.PCollection) -> beam.PCollection:
        return self.apply_isolated(updates, _checkpoint_items, UpdateWithEpisodes)


def _open_update(request: UpdateRequest, context: PipelineContext) -> list[OpenUpdate]:
    update = open_update(
        context.study,
        context.log,
        request.participant_id,
        request.participant,
        context.settings,
        context.idle_timeout_seconds,
    )
    return [OpenUpdate(drop_outdated_inferences(context.study, update))] if update else []


def _plan_scene_request(
    element: OpenUpdate, context: PipelineContext, select_frames: FrameSelector
) -> list[SceneRequest]:
    state = element.update.state
    selected = (timed_frame.frame for timed_frame in select_frames(element.update))
    frames = tuple(
        frame for frame in selected if frame.frame_id not in state.inferences and frame.file.path in state.files
    )
    report_progress(_SCENE_STAGE, added_count=len(frames))
    return [SceneRequest(element.update, frames)]


class _SceneHandler(PredictHandler[SceneRequest]):
    def load_images(self, request: SceneRequest) -> Iterator[tuple[str, np.ndarray]]:
        for frame in request.frames:
            if image := reload_frame_image(self.context.study, frame, INPUT_SIZE):
                yield frame.frame_id, to_model_input(image)

    def parse_reply(self, key: str, pixels: np.ndarray, reply: Reply | Refusal) -> FrameInference | None:
        report_progress(_SCENE_STAGE, completed_count=1)
        return FrameInference(key, postprocess_scene(reply.outputs)) if isinstance(reply, Reply) else None


def _checkpoint_scenes(result: InferenceResult[SceneRequest], context: PipelineContext) -> list[OpenUpdate]:
    inferences = [inference for inference in result.predictions if inference]
    return [OpenUpdate(result.request.update.checkpoint_results(context.log, inferences))]


def _plan_plate_request(element: OpenUpdate, context: PipelineContext) -> list[PlateRequest]:
    state = element.update.state
    episodes = tuple(element.update.detect_episodes())
    key_frames = _select_key_frames(UpdateWithEpisodes(element.update, episodes))
    frames = (key_frame.frame for key_frame in key_frames)
    scenes = {
        frame: state.inferences[frame.frame_id].scene
        for frame in frames
        if state.inferences[frame.frame_id].dishes is None and frame.file.path in state.files
    }
    request = PlateRequest(element.update, episodes, scenes)
    report_progress(_PLATE_STAGE, added_count=request.image_count)
    return [request]


def _select_key_frames(element: UpdateWithEpisodes) -> list[TimedFrame]:
    """Return the key frames of the episodes that have ended."""
    return [key_frame for episode in element.episodes if not episode.is_pending for key_frame in episode.key_frames]


class _PlateHandler(PredictHandler[PlateRequest]):
    def load_images(self, request: PlateRequest) -> Iterator[tuple[tuple[str, Crop], np.ndarray]]:
        for frame, scene in request.scenes.items():
            if image := reload_frame_image(self.context.study, frame, CROP_SOURCE_SIZE):
                for crop, pixels in crop_dishes(image, scene.dishes).items():
                    yield (frame.frame_id, crop), pixels

    def parse_reply(
        self, key: tuple[str, Crop], pixels: np.ndarray, reply: Reply | Refusal
    ) -> tuple[str, PlatePrediction | None]:
        frame_id, crop = key
        report_progress(_PLATE_STAGE, completed_count=1)
        if isinstance(reply, Refusal):
            return frame_id, None
        return frame_id, postprocess_plate(crop, reply.outputs, self.context.load_artifacts().classifier, pixels)


def _estimate_dish_scales(result: InferenceResult[PlateRequest], context: PipelineContext) -> list[UpdateWithScales]:
    """Omit a frame of which the model refused a dish, so that part of a tray is not logged as the whole."""
    dishes_by_frame_id = {}
    for frame_id, group in groupby(result.predictions, itemgetter(0)):
        predictions = [prediction for _, prediction in group]
        if all(predictions):
            dishes_by_frame_id[frame_id] = estimate_scales(
                predictions, context.load_artifacts().calibration.model_log_std_ratio
            )
    return [UpdateWithScales(result.request.update, result.request.episodes, dishes_by_frame_id)]


def _checkpoint_items(element: UpdateWithScales, context: PipelineContext) -> list[UpdateWithEpisodes]:
    measurements = [
        PlateResult(frame_id, build_observations(dishes, context.load_artifacts()))
        for frame_id, dishes in element.dishes_by_frame_id.items()
    ]
    update = element.update.checkpoint_results(context.log, measurements)
    return [UpdateWithEpisodes(save_replaced_inferences(context.study, context.log, update), element.episodes)]
