"""Runs a transform on successive micro-batches in this process, each as a bounded job of its own."""

import pickle
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.error_handling import ErrorHandler

from platelog.filesystem import Directory
from platelog.transforms.failures import WriteFailures, pop_failures


class MicroBatchPipeline(AbstractContextManager):
    """A bounded pipeline that reads elements of `element_type` from a temporary file. It is not thread-safe.

    The graph is built once and run for each micro-batch, because building it takes twice as long as running it.
    No state outlives a run.
    """

    def __init__(self, element_type: type, expand: Callable[[beam.PCollection, ErrorHandler], object]) -> None:
        self._element_type = element_type
        self._expand = expand
        self._directory = TemporaryDirectory(prefix="platelog-")
        self._input_path = Path(self._directory.name, "input.pickle")

    def __exit__(self, *_: object) -> None:
        self._directory.cleanup()

    def run(self, elements: Sequence[Any]) -> dict[str, str]:
        """Process `elements` to completion, and return the cause for the id of each participant who failed."""
        if not elements:
            return {}
        try:
            self._input_path.parent.mkdir(mode=0o700, exist_ok=True)  # The system deletes idle temporary directories.
            self._input_path.write_bytes(pickle.dumps(elements))
            self._pipeline.run().wait_until_finish()
        finally:
            self._input_path.unlink(missing_ok=True)
            causes = pop_failures(Directory(self._directory.name))
        return causes

    @cached_property
    def _pipeline(self) -> beam.Pipeline:
        pipeline = beam.Pipeline(FnApiRunner(), PipelineOptions([]))
        read_elements = beam.FlatMap(_read_elements, self._input_path).with_output_types(self._element_type)
        with ErrorHandler(WriteFailures(Directory(self._directory.name))) as error_handler:
            self._expand(pipeline | beam.Impulse() | read_elements, error_handler)
        return pipeline


def _read_elements(_: bytes, path: Path) -> Iterable[Any]:
    return pickle.loads(path.read_bytes())
