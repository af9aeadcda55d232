"""Beam's options and the choice of runner."""

import argparse
import difflib
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.runner import create_runner
from joblib import cpu_count

from platelog.errors import PlatelogError

# DirectRunner itself would download Prism.
_LOCAL_RUNNERS = ("direct", "switchingdirect", "fnapi")
_UNSUPPORTED_RUNNERS = {
    "dask": "it loses elements in RunInference without an error",
    "bundlebaseddirect": "it is meant for tests",
}
_PLATELOG_OPTIONS = ("--timezone", "--serving", "--reprocess", "--subscription")


class Runner:
    """Beam's FnApiRunner in this process, unless `flags` name another. `serving` is the model server's address."""

    def __init__(self, flags: Sequence[str], serving: str | None) -> None:
        _reject_unknown_flags(flags)
        # One worker more than there are cores, because each worker blocks during its model calls.
        self._flags = [f"--direct_num_workers={cpu_count() + 1}", *flags]
        standard_options = PipelineOptions(self._flags).view_as(StandardOptions)
        self._name = standard_options.runner or "FnApiRunner"
        kind = self._name.rpartition(".")[2].lower().removesuffix("runner")
        self.is_local = kind in _LOCAL_RUNNERS
        self.is_dataflow = kind == "dataflow"
        if kind in _UNSUPPORTED_RUNNERS:
            raise PlatelogError(f"Platelog does not run on {self._name}: {_UNSUPPORTED_RUNNERS[kind]}.")
        self._is_streaming = standard_options.streaming
        if not self.is_local:
            try:
                create_runner(self._name)
            except (ValueError, ImportError, AttributeError) as error:
                raise PlatelogError(f"Cannot use the runner {self._name}: {error}") from error
            if serving is None:
                raise PlatelogError(f"The workers of {self._name} need a model server: give --serving HOST:PORT.")

    def reject_streaming(self) -> None:
        if self._is_streaming:
            raise PlatelogError("`platelog run` is a batch job, and does not take --streaming. `platelog watch` does.")

    @contextmanager
    def open_pipeline(self) -> Iterator[beam.Pipeline]:
        """Yield a bounded pipeline, and run it to completion at the end of the block."""
        with self.simplify_errors():
            pipeline = beam.Pipeline(FnApiRunner() if self.is_local else self._name, PipelineOptions(self._flags))
            yield pipeline
            pipeline.run().wait_until_finish()

    def create_unbounded_pipeline(self) -> beam.Pipeline:
        return beam.Pipeline(self._name, PipelineOptions([*self._flags, "--streaming"]))

    @contextmanager
    def simplify_errors(self) -> Iterator[None]:
        """Remove the step's name from an error of the block, and from a cluster's error the worker's traceback."""
        # Beam logs a traceback for each error that it also raises.
        logging.getLogger("apache_beam.runners.common").setLevel(logging.CRITICAL)
        try:
            yield
        except PlatelogError as error:
            error.args = (re.sub(r" \[while running '.*'\]", "", str(error)),)
            raise
        except RuntimeError as error:
            if self.is_local:
                raise
            messages = re.findall(r"^platelog[\w.]+: (.*?)(?: \[while running .*)?$", str(error), re.MULTILINE)
            raise PlatelogError(f"The job on {self._name} failed: {messages[-1] if messages else error}") from error


def _reject_unknown_flags(flags: Sequence[str]) -> None:
    """Raise PlatelogError for an unknown option in `flags`. Beam only warns, and runs without it."""

    def check_flags(parser: argparse.ArgumentParser) -> None:
        parser.exit_on_error = False
        try:
            _, unknown_flags = parser.parse_known_args(flags)
        except argparse.ArgumentError as error:
            raise PlatelogError(f"Beam {error}") from error
        if unknown_flags:
            option = unknown_flags[0].partition("=")[0]
            matches = difflib.get_close_matches(option, [*parser._option_string_actions, *_PLATELOG_OPTIONS], n=1)
            hint = f" Did you mean {matches[0]}?" if matches else ""
            raise PlatelogError(f"{option} is no option of Platelog or of Beam.{hint}")

    PipelineOptions([]).get_all_options(add_extra_args_fn=check_flags)
