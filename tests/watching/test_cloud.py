"""Studies and logs in a bucket, and the bucket's notifications, on the emulators."""

import io
import json
import threading
from types import SimpleNamespace

import fsspec
import pytest
from apache_beam.io.gcp.pubsub import PubsubMessage
from google.cloud.pubsub_v1 import PublisherClient, SubscriberClient
from google.cloud.pubsub_v1.subscriber.message import Message

from platelog.cli.servers import export_models
from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.incremental.checkpoints import load_state
from platelog.models import repository
from platelog.models.head_files import SHIPPED_HEADS_DIRECTORY, get_heads_directory
from platelog.models.repository import compute_model_versions
from platelog.pipelines.watching import local
from platelog.pipelines.watching.notifications import parse_notification
from platelog.pipelines.watching.unbounded import ReadNotifications
from platelog.schemas.settings import Settings
from platelog.schemas.tables import FRAMES
from platelog.store import journal
from platelog.store.check import check_log
from platelog.store.log import LogStore
from platelog.study.directory import Study
from platelog.transforms.context import PipelineContext
from tests.logs import make_participant, write_log
from tests.support import assert_same_log
from tests.watching import emulators
from tests.watching.support import has_caught_up, read_rows, run_watcher

STUDY_URL = "gs://cohort/study"
LOG_URL = "gs://cohort/log"
TOPIC = "projects/platelog-test/topics/frames"
SUBSCRIPTION = "projects/platelog-test/subscriptions/frames"


@pytest.fixture(autouse=True)
def storage(monkeypatch):
    with emulators.run_storage_emulator("cohort") as proxy:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", proxy.address)
        Directory(STUDY_URL).write_bytes("study.toml", b"")
        yield proxy
    fsspec.get_filesystem_class("gs").clear_instance_cache()


@pytest.fixture
def publisher(monkeypatch):
    """A client of a Pub/Sub emulator that has TOPIC and no subscription."""
    executable = emulators.find_pubsub_executable()
    if not executable:
        pytest.skip("needs the Pub/Sub emulator of the Google Cloud CLI")
    with emulators.run_pubsub_emulator(executable) as address:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", address)
        client = PublisherClient()
        client.create_topic(name=TOPIC)
        yield client


def upload_frames(paths, source_directory):
    for path in paths:
        Directory(STUDY_URL).write_bytes(path.relative_to(source_directory).as_posix(), path.read_bytes())


def copy_directory(source_location, target_location):
    source = Directory(source_location)
    for file in source.walk_files(""):
        Directory(target_location).write_bytes(file.path, source.read_bytes(file.path))


def is_frame_stored(path):
    """Return whether the frame at `path` is in the journal or the state of its participant."""
    participant_id = path.partition("/")[0]
    entries = journal.read_entries(Directory(LOG_URL), participant_id).values()
    if any(frame.file.path == path for entry in entries for frame in entry.frames):
        return True
    return path in load_state(Directory(LOG_URL), participant_id).frames


@pytest.mark.slow
def test_run_and_watcher_handle_pagination_and_transient_errors(
    storage, source_directory, expected_log, log_directory, run, server, asked
):
    paths = sorted(source_directory.glob("*/*"))
    upload_frames(paths[:8], source_directory)
    for _ in range(2):
        run(STUDY_URL, LOG_URL)
    assert asked["screen"] == 8
    with run_watcher(STUDY_URL, LOG_URL, server) as watcher:
        watcher.wait_until(lambda: watcher.statuses)
        upload_frames(paths[8:], source_directory)
        watcher.wait_until(lambda: has_caught_up(LOG_URL, 12))
    assert storage.failure_count > 0
    assert storage.page_token_count > 0
    assert check_log(LogStore(Directory(LOG_URL))) == []
    copy_directory(LOG_URL, log_directory)
    assert_same_log(log_directory, expected_log)


@pytest.mark.slow
def test_notification_is_acknowledged_after_its_frame_is_stored(
    publisher, source_directory, expected_log, log_directory, server, monkeypatch
):
    def record_and_acknowledge(message, original=Message.ack):
        path = message.attributes.get("objectId", "").removeprefix("study/")
        if path.endswith(".JPG"):
            was_stored_by_path[path] = is_frame_stored(path)
        original(message)

    was_stored_by_path = {}
    monkeypatch.setattr(Message, "ack", record_and_acknowledge)
    monkeypatch.setattr(local, "_BACKUP_LISTING_PAUSE_RATIO", None)  # Only notifications may reveal new files.
    paths = sorted(source_directory.glob("*/*"))
    upload_frames([paths[0], paths[-1]], source_directory)
    with (
        pytest.raises(PlatelogError, match="Cannot read"),
        run_watcher(STUDY_URL, LOG_URL, server, subscription=SUBSCRIPTION) as watcher,
    ):
        watcher.wait_until(lambda: False)  # The subscription does not exist yet.

    SubscriberClient().create_subscription(name=SUBSCRIPTION, topic=TOPIC)
    with run_watcher(STUDY_URL, LOG_URL, server, subscription=SUBSCRIPTION) as watcher:
        watcher.wait_until(lambda: len(read_rows(LOG_URL, FRAMES)) == 2)
        upload_frames(paths[1:-1], source_directory)
        publisher.publish(TOPIC, b"\xff no JSON")
        object_names = [f"study/{path.relative_to(source_directory)}" for path in paths]
        for object_name in [*reversed(object_names), object_names[3], "log/x"]:
            publisher.publish(TOPIC, b"{}", bucketId="cohort", objectId=object_name, eventType="OBJECT_FINALIZE")
        watcher.wait_until(lambda: len(was_stored_by_path) == 12 and has_caught_up(LOG_URL, 12))
    assert set(was_stored_by_path.values()) == {True}
    assert len(Directory(LOG_URL).list_files("_malformed", ".json")) == 1
    copy_directory(LOG_URL, log_directory)
    assert_same_log(log_directory, expected_log)


def test_parser_ignores_foreign_objects_and_stores_malformed_messages():
    study = Study(Directory(STUDY_URL))
    log = LogStore(Directory(LOG_URL))
    foreign = ['{"bucket": "cohort", "name": "study2/A/a"}', '{"bucket": "other", "name": "study/A/a"}']
    malformed = ["", "[]", "7", '{"bucket": 1, "name": 2}', '{"bucket": "cohort", "name": "study/../log"}', "[" * 9999]
    assert {parse_notification(study, log, text.encode(), {}) for text in foreign + malformed} == {None}
    assert len(log.directory.list_files("_malformed", ".json")) == len(malformed)
    assert parse_notification(study, log, json.dumps({"bucket": "cohort", "name": "study/A/a"}).encode(), {}) == "A/a"


def test_notification_maps_to_its_file_or_to_full_refresh_if_deleted(source_directory):
    path = min(source_directory.glob("A/*"))
    upload_frames([path], source_directory)
    context = PipelineContext(Study(Directory(STUDY_URL)), LogStore(Directory(LOG_URL)), Settings(), "", None)
    reader = ReadNotifications(context)
    reader.setup()
    reader.start_bundle()
    (creation,) = reader.process(PubsubMessage(b"", {"bucketId": "cohort", "objectId": f"study/A/{path.name}"}))
    (deletion,) = reader.process(PubsubMessage(b"", {"bucketId": "cohort", "objectId": "study/A/deleted"}))
    assert [file.path for file in creation.files] == [f"A/{path.name}"]
    assert deletion.files is None


def test_heads_are_read_from_bucket_and_models_are_exported_to_bucket(tmp_path, monkeypatch):
    copy_directory(SHIPPED_HEADS_DIRECTORY, "gs://cohort/heads")
    shipped_versions = compute_model_versions()
    graph_paths = [f"models/{model}/{version}/saved_model.pb" for model, version in shipped_versions.items()]
    for path in graph_paths:
        Directory(tmp_path).write_bytes(path, b"graph")
    monkeypatch.setenv("PLATELOG_HEADS", "gs://cohort/heads")
    monkeypatch.setenv("PLATELOG_CACHE", str(tmp_path / "cache"))
    assert get_heads_directory().is_relative_to(tmp_path)
    assert compute_model_versions() == shipped_versions

    monkeypatch.setattr(repository, "ensure_cached_repository", lambda: tmp_path / "models")  # The real one has 500 MB.
    export_models("gs://cohort/models")
    bucket = Directory("gs://cohort")
    assert {bucket.read_bytes(path) for path in graph_paths} == {b"graph"}
    assert str(shipped_versions["food"]).encode() in bucket.read_bytes("models/models.config")


def test_log_in_bucket_is_not_read_by_arrow_threads(log_directory, monkeypatch):
    """An Arrow thread that still holds a Python file object at interpreter exit aborts the process."""
    write_log(log_directory, [make_participant(participant_id, {0: {13: {"pizza": 200}}}) for participant_id in "AB"])
    copy_directory(log_directory, LOG_URL)
    thread_name_prefixes = set()

    class RecordingBuffer(io.BytesIO):
        def read(self, *size):
            thread_name_prefixes.add(threading.current_thread().name.partition("_")[0])
            return super().read(*size)

    monkeypatch.setattr("platelog.store.log.io", SimpleNamespace(BytesIO=RecordingBuffer))
    expected_frames = LogStore(Directory(log_directory)).read_table(FRAMES)
    assert LogStore(Directory(LOG_URL)).read_table(FRAMES).equals(expected_frames)
    assert thread_name_prefixes == {"bucket"}
