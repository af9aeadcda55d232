"""A participant's failure affects no other participant, and a worker with different artifacts fails the job."""

import shutil
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import apache_beam as beam
import pytest
from apache_beam.pipeline import PipelineVisitor
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.error_handling import ErrorHandler

from platelog.filesystem import Directory
from platelog.incremental.tables import ParticipantTables
from platelog.models.head_files import SHIPPED_HEADS_DIRECTORY, read_head, write_head
from platelog.pipelines.batch import build_batch_graph, run_batch
from platelog.pipelines.options import Runner
from platelog.pipelines.watching.unbounded import WatchFiles
from platelog.schemas.enrolment import Participant
from platelog.schemas.settings import Settings
from platelog.schemas.tables import FRAMES, MEALS
from platelog.store.log import LogStore, Versions
from platelog.study.directory import Study
from platelog.transforms import frames, meals, metrics
from platelog.transforms.context import PipelineContext
from platelog.transforms.elements import ELEMENT_TYPES, ElementCoder, ParticipantFailure, PlateRequest
from platelog.transforms.failures import FAILURES_PATH, WriteFailures
from platelog.vision.artifacts import ArtifactMismatchError, load_study_artifacts
from tests.support import MORNING, wait_until
from tests.watching.support import copy_files, has_caught_up, read_rows, run_watcher, write_breakfast

RUNNER_FLAGS = ["--direct_num_workers=1"]


def make_context(tmp_path, server="127.0.0.1:1"):
    (tmp_path / "study").mkdir(exist_ok=True)
    study = Study(Directory(tmp_path / "study"))
    versions = Versions({}, load_study_artifacts(study, Settings()).version)
    return PipelineContext(study, LogStore(Directory(tmp_path / "log")), Settings(), server, versions)


def write_participants(study_directory, participant_ids):
    for index, participant_id in enumerate(participant_ids):
        write_breakfast(study_directory / participant_id, start=MORNING + timedelta(days=index))
    return dict.fromkeys(participant_ids, Participant())


def get_committed_ids(log_directory, table):
    return {row["participant_id"] for row in read_rows(log_directory, table)}


@pytest.mark.slow
def test_faults_in_each_stage_stop_only_their_participant(tmp_path, server, monkeypatch):
    def load_frame(study, resolver, image, denylist, original=frames.load_frame):
        if image.file.path.startswith("memory/"):
            raise MemoryError
        return original(study, resolver, image, denylist)

    def reload_frame_image(study, frame, min_size, original=meals.reload_frame_image):
        if frame.file.path.startswith("io/"):
            raise OSError(f"Input/output error:\n{frame.file.path[:3]}\udce9")
        return original(study, frame, min_size)

    def add_scores(tables, original=ParticipantTables.add_scores):
        if tables.state.participant_id == "invalid":
            tables.rows["meals"][0]["kcal"] = -1.0
        if tables.state.participant_id == "bug":
            raise KeyError("key")
        return original(tables)

    context = make_context(tmp_path, server)
    roster = write_participants(tmp_path / "study", ["A", "corrupt", "memory", "io", "bug", "invalid", "Z"])
    corrupt_path = "_state/participants/corrupt/2026-06-02.json.gz"
    context.log.directory.write_bytes(corrupt_path, b"not gzip")
    with monkeypatch.context() as patch:
        patch.setattr(frames, "load_frame", load_frame)
        patch.setattr(meals, "reload_frame_image", reload_frame_image)
        patch.setattr(ParticipantTables, "add_scores", add_scores)
        causes = run_batch(Runner(RUNNER_FLAGS, server), context, roster)
    assert corrupt_path in causes.pop("corrupt")
    assert "kcal" in causes.pop("invalid")
    assert causes == {"memory": "MemoryError", "io": r"Input/output error: io/\udce9", "bug": "KeyError: 'key'"}
    assert get_committed_ids(tmp_path / "log", FRAMES) == get_committed_ids(tmp_path / "log", MEALS) == {"A", "Z"}
    assert not list(context.log.directory.walk_files(FAILURES_PATH))

    context.log.directory.remove_file(corrupt_path)
    assert run_batch(Runner(RUNNER_FLAGS, server), context, roster) == {}
    assert {row["participant_id"] for row in read_rows(tmp_path / "log") if row["kcal"]} == set(roster)


@pytest.mark.slow
def test_watcher_warns_commits_others_and_retries(tmp_path, server):
    source_directory = tmp_path / "source"
    study_directory = tmp_path / "study"
    log_directory = tmp_path / "log"
    write_participants(source_directory, "AB")
    first_paths = [min(source_directory.glob("A/*")), min(source_directory.glob("B/*"))]
    copy_files(first_paths, source_directory, study_directory)
    with run_watcher(study_directory, log_directory, server) as watcher:
        watcher.wait_until(lambda: get_committed_ids(log_directory, FRAMES) == {"A", "B"})
        state_path = log_directory / "_state/participants/A/2026-06-01.json.gz"
        state_path.write_bytes(b"not gzip")
        copy_files(source_directory.glob("*/*"), source_directory, study_directory)
        watcher.wait_for_message("'A' was not updated", state_path.name)
        watcher.wait_until(lambda: len(read_rows(log_directory, FRAMES)) == 7)
        state_path.unlink()
        watcher.wait_until(lambda: has_caught_up(log_directory, 12))


def test_unbounded_source_retries_failed_participant(tmp_path, caplog):
    context = make_context(tmp_path)
    write_participants(tmp_path / "study", "AB")
    source = WatchFiles(context, None)
    source.setup()
    list(source.process(0))
    with beam.Pipeline(FnApiRunner()) as pipeline, ErrorHandler(WriteFailures(context.log.directory)) as error_handler:
        error_handler.add_error_pcollection(pipeline | beam.Create([ParticipantFailure("A", "a cause")]))
    assert list(source.process(0)) == []
    (retry,) = wait_until(lambda: list(source.process(0)), 10)
    assert (retry.participant_id, retry.files) == ("A", None)
    assert "'A' was not updated, and will be retried: a cause" in caplog.text


def test_pipeline_reports_metrics(tmp_path, server, asked):
    context = make_context(tmp_path, server)
    roster = write_participants(tmp_path / "study", "AB")
    (tmp_path / "study/A/empty.jpg").touch()
    pipeline = beam.Pipeline(FnApiRunner())
    build_batch_graph(pipeline, context, roster, writer_count=1)
    results = pipeline.run().metrics().query(beam.metrics.MetricsFilter().with_namespace(metrics.NAMESPACE))
    counts = Counter()
    for counter in results["counters"]:
        counts[counter.key.metric.name] += counter.result
    assert [counts[name] for name in ("frames_screened", "files_rejected", "updates_committed")] == [12, 1, 2]
    assert {name: counts[f"{name}_images"] for name in ("screen", "scene", "plate")} == asked
    assert counts["screen_calls"] == 1
    assert [(result.key.metric.name, result.result.count) for result in results["distributions"]] == [
        ("commit_milliseconds", 1)
    ]


def test_update_stages_use_registered_coders(tmp_path):
    pipeline = beam.Pipeline(FnApiRunner())
    build_batch_graph(pipeline, make_context(tmp_path), {"A": Participant()}, writer_count=1)
    element_types = set()

    class TypeCollector(PipelineVisitor):
        def visit_transform(self, transform_node):
            if transform_node.full_label.startswith("UpdateParticipants/"):
                element_types.update(output.element_type for output in transform_node.outputs.values())

    pipeline.visit(TypeCollector())
    # RunInference's batches are lists of an element type.
    assert {PlateRequest} < {getattr(hint, "inner_type", hint) for hint in element_types} <= set(ELEMENT_TYPES)
    assert {type(beam.coders.registry.get_coder(hint)) for hint in ELEMENT_TYPES} == {ElementCoder}


@pytest.fixture
def tuned_heads(tmp_path):
    directory = shutil.copytree(SHIPPED_HEADS_DIRECTORY, tmp_path / "heads")
    calibration = read_head(SHIPPED_HEADS_DIRECTORY, "calibration")
    write_head(directory, "calibration", {key: 1.5 * array for key, array in calibration.items()})
    return directory


def test_worker_loads_heads_of_submitting_process(tmp_path, tuned_heads, monkeypatch):
    shipped_version = make_context(tmp_path).versions.catalogue
    monkeypatch.setenv("PLATELOG_HEADS", str(tuned_heads))
    context = make_context(tmp_path)
    monkeypatch.delenv("PLATELOG_HEADS")
    assert context.load_artifacts().version == context.versions.catalogue != shipped_version


def test_worker_rejects_other_or_missing_heads(tmp_path, tuned_heads, monkeypatch):
    monkeypatch.setenv("PLATELOG_HEADS", str(tuned_heads))
    context = make_context(tmp_path)
    monkeypatch.setenv("PLATELOG_HEADS", str(SHIPPED_HEADS_DIRECTORY))
    with pytest.raises(ArtifactMismatchError, match=f"expects {context.versions.catalogue}.*PLATELOG_HEADS"):
        context.load_artifacts()
    monkeypatch.delenv("PLATELOG_HEADS")
    with pytest.raises(ArtifactMismatchError, match=r"cannot load the heads in .*unmounted"):
        replace(context, heads_location=str(tmp_path / "unmounted")).load_artifacts()


@pytest.mark.parametrize("text", ["name,same_as\nMenu 7,lasagna\n", "malformed"])
def test_foods_csv_edited_after_submission_fails_job(text, tmp_path, server):
    context = make_context(tmp_path, server)
    roster = write_participants(tmp_path / "study", "A")
    (tmp_path / "study/foods.csv").write_text(text)
    pipeline = beam.Pipeline(FnApiRunner())
    build_batch_graph(pipeline, context, roster, writer_count=1)
    with pytest.raises(ArtifactMismatchError, match=r"foods\.csv"):
        pipeline.run()
    assert read_rows(tmp_path / "log") == []
