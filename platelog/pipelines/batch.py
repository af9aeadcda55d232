"""The bounded graph, and the three composite transforms that it shares with the watchers."""

from collections.abc import Iterable

import apache_beam as beam
from apache_beam.transforms.error_handling import CollectingErrorHandler, ErrorHandler

from platelog.incremental.events import FileChangeEvent
from platelog.incremental.updates import ParticipantUpdate
from platelog.pipelines.options import Runner
from platelog.store.commit import ParticipantChangeSet
from platelog.store.log import SHARD_COUNT, get_shard
from platelog.study.roster import Roster
from platelog.transforms.context import PipelineContext
from platelog.transforms.elements import ParticipantFailure, UpdateRequest
from platelog.transforms.failures import Stage, WriteFailures, pop_failures
from platelog.transforms.frames import DetectFood, ReadFrames
from platelog.transforms.meals import CropPlates, EstimateCalories, EstimateVolume, FindMeals, OpenUpdates, SegmentFoods
from platelog.transforms.tables import BuildTables, Validate, WriteLog


class ScreenFrames(Stage):
    """Maps FileChangeEvents to participant ids. With `reshuffle`, one participant's files use many workers."""

    def __init__(self, context: PipelineContext, error_handler: ErrorHandler, reshuffle: bool = True) -> None:
        super().__init__(context, error_handler)
        self._reshuffle = reshuffle

    def expand(self, events: beam.PCollection) -> beam.PCollection:
        requests = events | ReadFrames(self.context, self.error_handler)
        if self._reshuffle:
            requests |= beam.Reshuffle()
        return requests | DetectFood(self.context, self.error_handler)


class UpdateParticipants(Stage):
    """Maps UpdateRequests, at most one for each participant in a bundle, to change sets."""

    def expand(self, requests: beam.PCollection) -> beam.PCollection:
        context = self.context
        error_handler = self.error_handler
        return (
            requests
            | OpenUpdates(context, error_handler)
            | FindMeals(context, error_handler, ParticipantUpdate.select_sampled_frames)
            | "RefineEpisodes" >> FindMeals(context, error_handler, ParticipantUpdate.select_refinement_frames)
            | "FindMealBoundaries" >> FindMeals(context, error_handler, ParticipantUpdate.select_meal_boundary_frames)
            | CropPlates(context, error_handler)
            | SegmentFoods(context, error_handler)
            | EstimateVolume(context, error_handler)
            | EstimateCalories(context, error_handler)
            | BuildTables(context, error_handler)
        )


class WriteTables(Stage):
    """Validates and commits lists of change sets, and emits the ids of the committed participants."""

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        return batches | Validate(self.context, self.error_handler) | WriteLog(self.context, self.error_handler)


def run_batch(runner: Runner, context: PipelineContext, roster: Roster) -> dict[str, str]:
    """Bring the rows of the participants in `roster` up to date with all their files.

    Return a one-line cause for the id of each participant who failed. Their rows are unchanged, and everyone else's
    are committed. An error in JOB_ERRORS is raised instead.
    """
    context.load_artifacts()
    pop_failures(context.log.directory)  # Those of an interrupted job are obsolete.
    with runner.open_pipeline() as pipeline:
        build_batch_graph(pipeline, context, roster, writer_count=1 if runner.is_local else SHARD_COUNT)
    return pop_failures(context.log.directory)


def build_batch_graph(pipeline: beam.Pipeline, context: PipelineContext, roster: Roster, writer_count: int) -> None:
    """Add all stages to `pipeline`. The shards are divided among `writer_count` commits."""
    full_refreshes = [FileChangeEvent(participant_id, participant) for participant_id, participant in roster.items()]
    events = pipeline | beam.Create(full_refreshes).with_output_types(FileChangeEvent)
    screening_failures = events | "Screening" >> _screen_and_collect_failures(context)
    # A side input is complete before it is read, so no update opens until all frames are screened.
    requests = events | beam.FlatMap(_request_update, beam.pvalue.AsList(screening_failures))
    with ErrorHandler(WriteFailures(context.log.directory)) as error_handler:
        error_handler.add_error_pcollection(screening_failures)
        _ = (
            requests
            | UpdateParticipants(context, error_handler)
            | beam.Map(_key_by_writer, writer_count)
            | beam.GroupByKey()
            | beam.Map(_list_change_sets)
            | WriteTables(context, error_handler)
        )


@beam.ptransform_fn
def _screen_and_collect_failures(events: beam.PCollection, context: PipelineContext) -> beam.PCollection:
    with CollectingErrorHandler() as error_handler:
        _ = events | ScreenFrames(context, error_handler)
    return error_handler.output()


def _request_update(event: FileChangeEvent, screening_failures: list[ParticipantFailure]) -> Iterable[UpdateRequest]:
    if all(failure.participant_id != event.participant_id for failure in screening_failures):
        yield UpdateRequest(event.participant_id, event.participant)


def _key_by_writer(change_set: ParticipantChangeSet, writer_count: int) -> tuple[int, ParticipantChangeSet]:
    return get_shard(change_set.participant_id) % writer_count, change_set


def _list_change_sets(group: tuple[int, Iterable[ParticipantChangeSet]]) -> list[ParticipantChangeSet]:
    return list(group[1])
