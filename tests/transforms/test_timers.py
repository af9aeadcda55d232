"""The stateful steps of the unbounded graph, in the simulated processing time of a TestStream."""

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.direct import direct_runner
from apache_beam.runners.direct.clock import TestClock as SimulatedClock
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing import test_stream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.utils.timestamp import Timestamp

from platelog.transforms.timers import DebounceByParticipant, DeduplicateInBundle

IDLE_TIMEOUT_SECONDS = 10
DURATION_SECONDS = 30

# The runner pickles its steps, so they reach the clock and the outputs through this module.
simulation = {}


def get_simulated_time():
    return Timestamp.of(simulation["clock"].time())


def record_output(participant_id):
    simulation["outputs"].append((simulation["clock"].time(), participant_id))


@pytest.mark.parametrize(
    ("arrivals", "expected"),
    [
        pytest.param({0: "AAA", 2: "A"}, [(3, "A"), (13, "A")], id="burst, then idle timeout"),
        pytest.param(dict.fromkeys(range(0, 8, 2), "A"), [(3, "A"), (7, "A"), (17, "A")], id="busy camera"),
        pytest.param({0: "A", 1: "B"}, [(3, "A"), (4, "B"), (13, "A"), (14, "B")], id="independent participants"),
        pytest.param({0: "A", 15: "A"}, [(3, "A"), (13, "A"), (18, "A"), (28, "A")], id="after idle timeout"),
    ],
)
def test_debounce_emits_after_delay_and_after_idle_timeout(arrivals, expected, monkeypatch):
    simulation.update(clock=SimulatedClock(), outputs=[])
    monkeypatch.setattr(direct_runner, "TestClock", lambda: simulation["clock"])
    stream = test_stream.TestStream().advance_watermark_to(0)
    for second in range(DURATION_SECONDS):
        if second in arrivals:
            stream.add_elements(list(arrivals[second]))
        stream.advance_processing_time(1)
    with beam.Pipeline(direct_runner.BundleBasedDirectRunner(), PipelineOptions([], streaming=True)) as pipeline:
        _ = (
            pipeline
            | stream
            | DebounceByParticipant(IDLE_TIMEOUT_SECONDS, get_simulated_time)
            | beam.Map(record_output)
        )
    assert simulation["outputs"] == expected


def test_bundle_requests_one_update_for_each_participant():
    with beam.Pipeline(FnApiRunner()) as pipeline:
        participant_ids = pipeline | beam.Create(list("ABAAB"), reshuffle=False)
        assert_that(participant_ids | beam.ParDo(DeduplicateInBundle()), equal_to(["A", "B"]))
