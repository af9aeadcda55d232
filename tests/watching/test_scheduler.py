from platelog.incremental.events import FileChangeEvent
from platelog.pipelines.watching.scheduler import Priority, UpdateScheduler
from platelog.pipelines.watching.unbounded import RetrySchedule
from platelog.schemas.enrolment import Participant
from platelog.schemas.records import FileInfo, UnusedFile
from platelog.store.journal import JournalEntry
from tests.support import MORNING, make_frame


def make_event(participant_id, file_count):
    files = tuple(FileInfo(f"{participant_id}/{index}.jpg", 1, "0") for index in range(file_count))
    return FileChangeEvent(participant_id, Participant(), files)


def get_ids(items):
    return [item.participant_id for item in items]


def test_backlog_of_one_camera_does_not_delay_another():
    scheduler = UpdateScheduler(30, 0.4)
    scheduler.add_events([make_event("late", 14_000), make_event("live", 1)], [], 0)
    file_counts = {item.participant_id: len(item.files) for item in scheduler.take_screening_batch(0)}
    assert file_counts == {"late": 128, "live": 1}
    for participant_id in ("late", "live"):
        scheduler.record_screening(participant_id, [JournalEntry.from_results([make_frame(0, 0.9)])], 0)
    assert [get_ids(scheduler.take_update_batch(priority, 0)) for priority in Priority] == [["live"], [], ["late"]]


def test_message_is_acknowledged_with_last_file_of_its_participant():
    scheduler = UpdateScheduler(30, 0.4)
    scheduler.add_events([make_event("A", 300)], [("A", "acknowledgement")], 0)
    (first,) = scheduler.take_screening_batch(0)
    (second,) = scheduler.take_screening_batch(0)
    assert (list(first.acknowledgements), second.acknowledgements) == ([], ["acknowledgement"])


def test_participant_has_at_most_one_open_update():
    scheduler = UpdateScheduler(30, 0.4)
    scheduler.record_screening("A", [JournalEntry.from_results([make_frame(0)])], 0)
    assert get_ids(scheduler.take_update_batch(Priority.ROUTINE, 0)) == ["A"]
    scheduler.record_screening("A", [JournalEntry.from_results([make_frame(1, 0.9)])], 1)
    assert scheduler.take_update_batch(Priority.URGENT, 1) == []
    scheduler.record_update("A", [], 2)
    assert get_ids(scheduler.take_update_batch(Priority.URGENT, 2)) == ["A"]


def test_failed_participants_are_retried_in_separate_batches():
    scheduler = UpdateScheduler(30, 0.4)
    for participant_id in "AB":
        scheduler.record_screening(participant_id, [JournalEntry.from_results([make_frame(0)])], 0)
    for item in scheduler.take_update_batch(Priority.ROUTINE, 0):
        scheduler.record_failure(item, is_update=True, is_outage=False, now=0)
    assert [get_ids(scheduler.take_update_batch(Priority.ROUTINE, now)) for now in (0, 5, 5)] == [[], ["A"], ["B"]]


def test_both_watchers_retry_with_capped_exponential_backoff():
    scheduler, retries = UpdateScheduler(30, 0.4), RetrySchedule()
    scheduler.record_screening("A", [JournalEntry.from_results([make_frame(0)])], 0)
    local_times, cluster_times = [], []
    for now in range(1200):
        for item in scheduler.take_update_batch(Priority.ROUTINE, now):
            local_times.append(now)
            scheduler.record_failure(item, is_update=True, is_outage=False, now=now)
        if retries.pop_due_ids(now) or now == 0:
            cluster_times.append(now)
        retries.add_failures(["A"], now)
    assert local_times == cluster_times == [0, 1, 3, 7, 15, 31, 63, 127, 255, 511, 811, 1111]


def test_unreadable_file_is_read_again():
    scheduler = UpdateScheduler(30, 0.4)
    scheduler.record_screening(
        "A", [JournalEntry.from_results([UnusedFile(make_frame(0).file, True, "unreadable")])], 0
    )
    batches = [scheduler.take_update_batch(Priority.BULK, now) for now in (1, 100)]
    assert [[item.files for item in batch] for batch in batches] == [[], [None]]


def test_seen_only_meal_is_deferrable_until_idle_timeout():
    scheduler = UpdateScheduler(30, 0.4)
    for participant_id in ("seen", "eaten"):
        entry = JournalEntry(dates=(MORNING.date(),), has_unmeasured_meal=participant_id == "eaten")
        scheduler.record_update(participant_id, [entry], 0)
        scheduler.record_screening(participant_id, [JournalEntry.from_results([make_frame(0)])], 15)
    batches = [scheduler.take_update_batch(Priority.ROUTINE, now, skip_deferrable=True) for now in (25, 40, 50)]
    assert list(map(get_ids, batches)) == [["eaten"], [], ["seen"]]
