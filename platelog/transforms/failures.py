"""Confines an error to the participant whose data caused it, and carries it to a dead-letter output."""

import json
import logging
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import apache_beam as beam
from apache_beam.transforms.error_handling import ErrorHandler

from platelog.errors import PlatelogError
from platelog.filesystem import Directory, StorageError
from platelog.serving.client import ServingError
from platelog.store.lease import LeaseLostError
from platelog.store.log import FAILURES_PATH
from platelog.transforms import metrics
from platelog.transforms.context import PipelineContext
from platelog.transforms.elements import InferenceResult, ParticipantFailure
from platelog.transforms.progress import StopRequestedError
from platelog.vision.artifacts import ArtifactMismatchError

JOB_ERRORS = (StorageError, ServingError, LeaseLostError, ArtifactMismatchError, StopRequestedError)
"""The errors that no participant's data causes. They fail the bundle."""

_FAILURES_TAG = "failures"


def describe_error(error: Exception) -> str:
    """Return one printable line. It names the type of an error whose message was not written for users."""
    message = str(error) if isinstance(error, PlatelogError | OSError) else f"{type(error).__name__}: {error}"
    return " ".join(message.split()).removesuffix(":").encode(errors="backslashreplace").decode()


def describe_retry(participant_id: str, cause: str) -> str:
    return f"Participant {participant_id!r} was not updated, and will be retried: {cause}"


class FailureCollector(dict[str, ParticipantFailure]):
    """The first failure of each participant, by participant id."""

    @contextmanager
    def capture_errors(self, participant_id: str) -> Iterator[None]:
        """Record an error of the block as a failure of `participant_id`, unless it is one of JOB_ERRORS."""
        try:
            yield
        except JOB_ERRORS:
            raise
        except Exception as error:
            logging.getLogger(__name__).info("Participant %a failed.", participant_id, exc_info=True)
            self.setdefault(participant_id, ParticipantFailure(participant_id, describe_error(error)))


class Stage(beam.PTransform):
    """A transform that sends participants' failures to `error_handler`."""

    def __init__(self, context: PipelineContext, error_handler: ErrorHandler) -> None:
        super().__init__()
        self.context = context
        self.error_handler = error_handler

    def apply_isolated(
        self, elements: beam.PCollection, function: Callable[..., Sequence], output_type: type, *args: Any
    ) -> beam.PCollection:
        """Return the outputs of `function(element, context, *args)`. An element for which it raises has none."""
        step = beam.ParDo(_IsolateErrorsFn(function), self.context, *args)
        return self.split_failures(elements, function.__name__.lstrip("_"), step, output_type)

    def split_failures(
        self, elements: beam.PCollection, label: str, step: beam.ParDo, output_type: Any
    ) -> beam.PCollection:
        """Return the main output of `step`, and pass what it emits through `tag_failures` to the error handler."""
        typed_step = step.with_output_types(output_type, **{_FAILURES_TAG: ParticipantFailure})
        outputs = elements | label >> typed_step.with_outputs(_FAILURES_TAG, main="main")
        self.error_handler.add_error_pcollection(outputs[_FAILURES_TAG])
        return outputs.main


def tag_failures(failures: FailureCollector) -> list[beam.TaggedOutput]:
    return [beam.TaggedOutput(_FAILURES_TAG, failure) for failure in failures.values()]


class _IsolateErrorsFn(beam.DoFn):
    def __init__(self, function: Callable[..., Sequence]) -> None:
        self._function = function

    def process(self, element: Any, *args: Any) -> Sequence[Any]:
        if isinstance(element, InferenceResult) and element.failure:
            return [beam.TaggedOutput(_FAILURES_TAG, element.failure)]
        failures = FailureCollector()
        with failures.capture_errors(element.participant_id):
            return self._function(element, *args)
        return tag_failures(failures)


class WriteFailures(beam.PTransform):
    """Writes each ParticipantFailure to a file in `directory`, from which `pop_failures` takes it."""

    def __init__(self, directory: Directory) -> None:
        super().__init__()
        self._directory = directory

    def expand(self, failures: beam.PCollection) -> beam.PCollection:
        return failures | beam.Map(_write_failure, self._directory)


def _write_failure(failure: ParticipantFailure, directory: Directory) -> None:
    metrics.participant_failures.inc()
    directory.write_bytes(
        f"{FAILURES_PATH}/{time.time_ns()}-{uuid.uuid4().hex}.json", json.dumps(asdict(failure)).encode()
    )


def pop_failures(directory: Directory) -> dict[str, str]:
    """Return the first cause that WriteFailures stored for each participant id, and delete the files."""
    paths = directory.list_with_prefix(f"{FAILURES_PATH}/", ".json")
    causes: dict[str, str] = {}
    for data in directory.map_concurrently(directory.read_bytes, paths):
        failure = ParticipantFailure(**json.loads(data))
        causes.setdefault(failure.participant_id, failure.cause)
    for path in paths:
        directory.remove_file(path)
    return causes
