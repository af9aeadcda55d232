"""The stages for every new frame. They only append to the journal, so any worker may process any frame."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import apache_beam as beam
import numpy as np

from platelog.cameras.timestamps import TimestampResolver
from platelog.incremental.events import FileChangeEvent, plan_frame_reads
from platelog.incremental.ingestion import load_frame
from platelog.schemas.records import Frame, UnusedFile
from platelog.schemas.signatures import MAX_BATCH_SIZE, SCREEN
from platelog.serving.client import Refusal, Reply
from platelog.store import journal
from platelog.store.denylist import load_denylist
from platelog.store.journal import JournalEntry
from platelog.transforms import metrics
from platelog.transforms.context import PipelineContext
from platelog.transforms.elements import InferenceResult, ScreenRequest
from platelog.transforms.failures import Stage
from platelog.transforms.inference import PredictHandler, run_model
from platelog.transforms.progress import report_progress

SCREENING_STAGE = "Screening frames"
_FILES_PER_REQUEST = 4 * MAX_BATCH_SIZE


class ReadFrames(Stage):
    """Maps a FileChangeEvent to ScreenRequests for its unread files."""

    def expand(self, events: beam.PCollection) -> beam.PCollection:
        return self.apply_isolated(events, _plan_screen_requests, ScreenRequest)


class DetectFood(Stage):
    """Scores the frames of a ScreenRequest, appends them to the journal, and emits the participant's id."""

    def expand(self, requests: beam.PCollection) -> beam.PCollection:
        return self.apply_isolated(run_model(requests, _ScreenHandler(self.context, SCREEN)), _append_to_journal, str)


def _plan_screen_requests(event: FileChangeEvent, context: PipelineContext) -> list[ScreenRequest]:
    """Return at least one request, because an event without images still needs an update."""
    images = tuple(plan_frame_reads(context.study, context.log, event, context.settings))
    resolver = TimestampResolver(replace(event.participant, shared={}), context.settings)
    report_progress(SCREENING_STAGE, added_count=len(images))
    return [
        ScreenRequest(event.participant_id, resolver, images[start : start + _FILES_PER_REQUEST])
        for start in range(0, len(images) or 1, _FILES_PER_REQUEST)
    ]


class _ScreenHandler(PredictHandler[ScreenRequest]):
    def load_images(self, request: ScreenRequest) -> Iterator[tuple[Frame | UnusedFile, np.ndarray | None]]:
        study = self.context.study
        load_image = partial(load_frame, study, request.resolver, denylist=load_denylist(self.context.log.directory))
        for loaded in study.directory.map_concurrently(load_image, request.images):
            if loaded:
                yield loaded
            report_progress(SCREENING_STAGE, completed_count=1)

    def parse_reply(self, key: Frame, pixels: np.ndarray, reply: Reply | Refusal) -> Frame | UnusedFile:
        if isinstance(reply, Refusal):
            return UnusedFile(key.file, True, "refused_by_model", reply.reason)
        return replace(key, food_score=float(reply.outputs["food_score"]))


def _append_to_journal(result: InferenceResult[ScreenRequest], context: PipelineContext) -> list[str]:
    if result.predictions:
        has_new_file = any(image.stored_frame is None for image in result.request.images)
        entry = JournalEntry.from_results(result.predictions, has_new_file)
        journal.append_entry(context.log.directory, result.participant_id, entry)
        metrics.frames_screened.inc(len(entry.frames))
        metrics.files_rejected.inc(sum(unused.rejected for unused in entry.unused))
    return [result.participant_id]
