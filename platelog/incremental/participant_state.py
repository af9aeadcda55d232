"""All that is known of one participant's files. The log's tables are derived from it."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from platelog.cameras.metadata import get_skip_reason
from platelog.cameras.timestamps import TimestampResolver
from platelog.diet.episodes import EpisodeDetector
from platelog.diet.epochs import Epoch, split_epochs
from platelog.diet.wear import assign_wear_time
from platelog.incremental.classification import classify_images
from platelog.incremental.displacement import displace_frame, insert_frame, is_displaced_path
from platelog.schemas.enrolment import Participant
from platelog.schemas.records import DishObservation, FileInfo, Frame, FrameInference, TimedFrame, UnusedFile
from platelog.schemas.settings import Settings

TRANSIENT_REJECT_REASONS = ("unreadable", "refused_by_model")
"""Reject reasons that are not caused by the file's content, so that a retry may succeed."""


class PlateResult(NamedTuple):
    """The dishes in a key frame, or None if the model refused one of its crops."""

    frame_id: str
    dishes: tuple[DishObservation, ...] | None


ProcessingResult = Frame | UnusedFile | FrameInference | PlateResult


class _Timeline(NamedTuple):
    timed_frames: list[TimedFrame]
    unused_files: list[UnusedFile]
    epochs: list[Epoch]


@dataclass(frozen=True)
class ParticipantState:
    """An immutable view of one participant. Only `frames` and `inferences` are stored."""

    participant_id: str
    frames: Mapping[str, Frame]
    """By path. A frame is kept after its file is deleted, and is displaced if another image takes its path."""
    inferences: Mapping[str, FrameInference]
    """By frame id."""
    files: Mapping[str, FileInfo] = field(default_factory=dict)
    """The files that the study holds now, by path."""
    participant: Participant = field(default_factory=Participant)
    refused_files: Mapping[str, UnusedFile] = field(default_factory=dict)
    """Images that were read and not ingested, by path. Every full refresh reads them again."""
    _timeline_cache: dict[Settings, _Timeline] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def camera_times(self) -> dict[str, datetime]:
        """By path, for the frames and the images that were refused for their time. File dates are omitted."""
        refused_times = {path: file.camera_time for path, file in self.refused_files.items() if file.camera_time}
        frame_times = {
            path: frame.camera_time for path, frame in self.frames.items() if frame.time_source != "file_date"
        }
        return refused_times | frame_times

    @property
    def files_found(self) -> int:
        """The number of paths that the tables must account for."""
        return len(self.files.keys() | self.frames.keys())

    def list_images(self) -> list[FileInfo]:
        """Return the files that are not skipped for their path alone."""
        return [file for path, file in self.files.items() if not self._get_skip_reason(path)]

    def is_fully_processed(self) -> bool:
        """Return whether the current version of every image has been read, with no transient reject."""
        if any(refused.reason in TRANSIENT_REJECT_REASONS for refused in self.refused_files.values()):
            return False
        results = (self.refused_files.get(file.path) or self.frames.get(file.path) for file in self.list_images())
        return all(result and result.file == self.files[result.file.path] for result in results)

    def get_timeline(self, settings: Settings) -> tuple[list[TimedFrame], list[UnusedFile]]:
        """Return the usable frames in time order, and every other file in path order."""
        timeline = self._get_cached_timeline(settings)
        return timeline.timed_frames, timeline.unused_files

    def create_episode_detector(self, settings: Settings) -> EpisodeDetector:
        return EpisodeDetector(self._get_cached_timeline(settings).epochs, self.inferences, settings)

    def merge_results(self, results: Iterable[ProcessingResult]) -> "ParticipantState":
        """Return the state with `results` applied in order."""
        frames = dict(self.frames)
        inferences = dict(self.inferences)
        refused_files = dict(self.refused_files)
        for result in results:
            match result:
                case Frame(file=file):
                    if _is_rotated(frames.get(file.path), result):
                        inferences.pop(result.frame_id, None)
                    insert_frame(frames, result)
                    refused_files.pop(file.path, None)
                case UnusedFile(file=file):
                    previous = frames.get(file.path)
                    if previous and previous.file != file and result.reason not in TRANSIENT_REJECT_REASONS:
                        displace_frame(frames, previous)
                    refused_files[file.path] = result
                case FrameInference(frame_id=frame_id):
                    inferences[frame_id] = result
                case PlateResult(frame_id, dishes):
                    inferences[frame_id] = replace(inferences[frame_id], dishes=dishes, former_version=None)
        frames = _drop_moved_frames(frames, self.files)
        merged = replace(self, frames=frames, inferences=inferences, refused_files=refused_files)
        if frames == self.frames and refused_files == self.refused_files:
            merged._timeline_cache.update(self._timeline_cache)
        return merged

    def drop_unread_files(self) -> "ParticipantState":
        """Return the state without the images that arrived after the frames were read. The next update reads them."""
        unprocessed_paths = self.files.keys() - self.frames.keys() - self.refused_files.keys()
        unread_paths = {path for path in unprocessed_paths if not self._get_skip_reason(path)}
        if not unread_paths:
            return self
        return replace(self, files={path: file for path, file in self.files.items() if path not in unread_paths})

    def drop_non_frame_files(self) -> "ParticipantState":
        """Return the state without the files that are not frames, whose names could reveal withdrawn days."""
        files = {path: file for path, file in self.files.items() if path in self.frames}
        return replace(self, files=files, refused_files={})

    def drop_frames(self, frame_ids: Container[str]) -> "ParticipantState":
        """Return the state without `frame_ids`. Their files, if present, are listed as excluded."""
        paths = {path for path, frame in self.frames.items() if frame.frame_id in frame_ids} if frame_ids else set()
        if not paths:
            return self
        excluded_files = {path: UnusedFile(self.files[path], False, "excluded") for path in paths & self.files.keys()}
        return replace(self._drop_paths(paths), refused_files=excluded_files | dict(self.refused_files))

    def purge_private_frames(self, settings: Settings) -> "ParticipantState":
        """Return the state without the frames that are retracted, excluded, or possibly private by a clock fault."""
        purged_paths = {path for path in self.frames if self.participant.has_retracted(path)}
        if self.participant.has_private_times:
            purged_paths |= self._find_private_paths(TimestampResolver(self.participant, settings))
        refused_files = {
            path: refused
            for path, refused in self.refused_files.items()
            if path in self.files and not self._get_skip_reason(path)
        }
        return replace(self._drop_paths(purged_paths), refused_files=refused_files)

    def _find_private_paths(self, resolver: TimestampResolver) -> set[str]:
        excluded_paths = {
            result.file.path
            for result in resolver.resolve_frames(self.frames.values())
            if isinstance(result, UnusedFile) and result.reason == "excluded"
        }
        return excluded_paths | {
            path
            for path, fault in resolver.find_faults(self.camera_times).items()
            if path in self.frames and resolver.is_possibly_private(self.frames[path].camera_time, fault)
        }

    def _drop_paths(self, paths: Container[str]) -> "ParticipantState":
        frames = {path: frame for path, frame in self.frames.items() if path not in paths}
        kept_ids = {frame.frame_id for frame in frames.values()}
        inferences = {frame_id: inference for frame_id, inference in self.inferences.items() if frame_id in kept_ids}
        return replace(self, frames=frames, inferences=inferences)

    def _get_cached_timeline(self, settings: Settings) -> _Timeline:
        """Return the timeline, which is built once for all rounds of inference."""
        if settings not in self._timeline_cache:
            self._timeline_cache[settings] = self._build_timeline(settings)
        return self._timeline_cache[settings]

    def _build_timeline(self, settings: Settings) -> _Timeline:
        resolver = TimestampResolver(self.participant, settings)
        # A stored frame accounts for its path, even if its file can no longer be read.
        refused_files = [refused for path, refused in self.refused_files.items() if path not in self.frames]
        faults = resolver.find_faults(self.camera_times)
        timed_frames, unused_files = classify_images(self.frames.values(), refused_files, faults, resolver)
        for path, file in self.files.items():
            if path not in self.frames and (reason := self._get_skip_reason(path)):
                unused_files.append(UnusedFile(file, False, reason))
        unused_files.sort(key=lambda unused: unused.file.path)
        timed_frames = assign_wear_time(timed_frames, resolver.exclusions, settings)
        return _Timeline(timed_frames, unused_files, split_epochs(timed_frames, settings))

    def _get_skip_reason(self, path: str) -> str | None:
        return "retracted" if self.participant.has_retracted(path) else get_skip_reason(path)


def _is_rotated(previous: Frame | None, frame: Frame) -> bool:
    """Return whether `frame` is the image of `previous` in another orientation, which invalidates its inference."""
    if previous is None or previous.frame_id != frame.frame_id:
        return False
    return previous.metadata.quarter_turns != frame.metadata.quarter_turns


def _drop_moved_frames(frames: Mapping[str, Frame], study_paths: Container[str]) -> dict[str, Frame]:
    """Return `frames` without those whose file is gone while the same image is in the study under another path."""
    present_paths = {path for path in frames if path in study_paths and not is_displaced_path(path)}
    present_ids = {frames[path].frame_id for path in present_paths}
    return {path: frame for path, frame in frames.items() if path in present_paths or frame.frame_id not in present_ids}
