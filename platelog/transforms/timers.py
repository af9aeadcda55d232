"""The stateful steps that replace the batch graph's barriers in an unbounded job. No watermark delays an element."""

from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.coders import BooleanCoder
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec, TimerSpec, on_timer
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from platelog.store.commit import ParticipantChangeSet
from platelog.store.log import get_shard

DEBOUNCE_SECONDS = 3
"""The time for which a participant's changes accumulate before their update."""

_IS_DIRTY = ReadModifyWriteStateSpec("is_dirty", BooleanCoder())
_UPDATE_TIMER = TimerSpec("update", TimeDomain.REAL_TIME)
_IS_DIRTY_PARAM = beam.DoFn.StateParam(_IS_DIRTY)
_TIMER_PARAM = beam.DoFn.TimerParam(_UPDATE_TIMER)


class DebounceByParticipant(beam.PTransform):
    """Emits a participant id DEBOUNCE_SECONDS after it arrives, and again after `idle_timeout_seconds` without it.

    `clock` returns the runner's processing time.
    """

    def __init__(self, idle_timeout_seconds: float, clock: Callable[[], Timestamp] = Timestamp.now) -> None:
        super().__init__()
        self._debounce_fn = _DebounceFn(idle_timeout_seconds, clock)

    def expand(self, participant_ids: beam.PCollection) -> beam.PCollection:
        return participant_ids | beam.Map(_key_by_participant) | beam.ParDo(self._debounce_fn).with_output_types(str)


class DeduplicateInBundle(beam.DoFn):
    """Emits each distinct participant id once, at the end of the bundle.

    A participant's timer can fire twice in a bundle, and their second update must not open before the first is stored.
    """

    def start_bundle(self) -> None:
        self._participant_ids: set[str] = set()

    def process(self, participant_id: str) -> None:
        self._participant_ids.add(participant_id)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        yield from map(GlobalWindows.windowed_value_at_end_of_window, sorted(self._participant_ids))


class BatchByShard(beam.PTransform):
    """Collects the change sets of a bundle in a list, such that no two workers hold the same shard at once."""

    def expand(self, change_sets: beam.PCollection) -> beam.PCollection:
        return (
            change_sets
            | beam.Map(_key_by_shard)
            | beam.ParDo(_BatchBundleFn()).with_output_types(list[ParticipantChangeSet])
        )


def _key_by_participant(participant_id: str) -> tuple[str, bool]:
    return participant_id, True


def _key_by_shard(change_set: ParticipantChangeSet) -> tuple[int, ParticipantChangeSet]:
    return get_shard(change_set.participant_id), change_set


class _DebounceFn(beam.DoFn):
    def __init__(self, idle_timeout_seconds: float, clock: Callable[[], Timestamp]) -> None:
        self._idle_timeout_seconds = idle_timeout_seconds
        self._clock = clock

    def process(self, _: tuple[str, bool], is_dirty: Any = _IS_DIRTY_PARAM, timer: Any = _TIMER_PARAM) -> None:
        if not is_dirty.read():  # A timer that every frame reset would never fire for a busy camera.
            is_dirty.write(True)
            timer.set(self._clock() + DEBOUNCE_SECONDS)

    @on_timer(_UPDATE_TIMER)
    def emit_participant_id(
        self, participant_id: Any = beam.DoFn.KeyParam, is_dirty: Any = _IS_DIRTY_PARAM, timer: Any = _TIMER_PARAM
    ) -> Iterator[str]:
        if is_dirty.read():
            is_dirty.clear()
            timer.set(self._clock() + self._idle_timeout_seconds)
        yield participant_id


class _BatchBundleFn(beam.DoFn):
    """Declares state that it never uses, because only a stateful DoFn has exclusive access to each of its keys."""

    def start_bundle(self) -> None:
        self._change_sets: list[ParticipantChangeSet] = []

    def process(self, keyed_change_set: tuple[int, ParticipantChangeSet], _: Any = _IS_DIRTY_PARAM) -> None:
        self._change_sets.append(keyed_change_set[1])

    def finish_bundle(self) -> Iterator[WindowedValue]:
        if self._change_sets:
            yield GlobalWindows.windowed_value_at_end_of_window(self._change_sets)
        self._change_sets = []
