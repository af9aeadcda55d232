"""Predicts what a run would ingest, from file names, sidecars and image headers. Nothing is decoded or written."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import partial
from pathlib import PurePosixPath

from platelog.cameras.copies import ImageSummary, find_resized_copies
from platelog.cameras.metadata import detect_device
from platelog.cameras.timestamps import TimestampResolver
from platelog.errors import ParticipantError
from platelog.incremental.classification import find_refusal, require_one_camera
from platelog.incremental.clock_changes import check_clock_change
from platelog.incremental.events import describe_missing_zone
from platelog.incremental.ingestion import open_metadata_reader, read_header_time
from platelog.incremental.participant_state import ParticipantState
from platelog.incremental.preflight import describe_unmatched_ranges
from platelog.schemas.local_dates import compute_local_date
from platelog.schemas.records import CaptureMetadata, FileInfo, UnusedFile
from platelog.schemas.settings import Settings
from platelog.store.log import LogStore
from platelog.study.directory import Study
from platelog.study.roster import Roster

_THREAD_COUNT = 8


@dataclass
class Preview:
    """What a run would do with one participant's files."""

    participant_id: str
    devices: Counter[str] = field(default_factory=Counter)
    """The frame count of each camera model."""
    days: set[date] = field(default_factory=set)
    skipped: Counter[str] = field(default_factory=Counter)
    """The file count of each skip reason."""
    problems: list[str] = field(default_factory=list)
    failure: str | None = None
    """Why a run would stop this participant."""


def preview_study(study: Study, log: LogStore, roster: Roster, settings: Settings) -> list[Preview]:
    """Return a preview for each participant in `roster`."""
    previews = {participant_id: Preview(participant_id) for participant_id in roster}
    first_owner_ids: dict[int, str] = {}
    shared_counts: dict[str, Counter[str]] = defaultdict(Counter)
    with ThreadPoolExecutor(_THREAD_COUNT) as executor:
        for participant_id, preview in previews.items():
            resolver = TimestampResolver(roster[participant_id], settings)
            try:
                frame_times = _fill_preview(study, log, resolver, preview, executor)
            except ParticipantError as error:
                preview.failure = str(error)
                continue
            for file, camera_time in frame_times.items():
                owner_id = first_owner_ids.setdefault(_hash_header(file, camera_time), participant_id)
                if owner_id != participant_id:
                    shared_counts[participant_id][owner_id] += 1
                    shared_counts[owner_id][participant_id] += 1
    for participant_id, counts in shared_counts.items():
        for other_id, count in counts.items():
            previews[participant_id].problems.append(f"{count:,} frames seem to lie under {other_id} too.")
    return list(previews.values())


def _fill_preview(
    study: Study, log: LogStore, resolver: TimestampResolver, preview: Preview, executor: ThreadPoolExecutor
) -> dict[FileInfo, datetime]:
    """Fill in `preview`, and return the camera times of the files that would become frames."""
    if resolver.participant.problems:
        raise ParticipantError(" ".join(resolver.participant.problems))
    files = {file.path: file for file in study.list_complete_files(preview.participant_id)}
    state = ParticipantState(preview.participant_id, {}, {}, files, resolver.participant)
    images = state.list_images()
    reader = open_metadata_reader(study, resolver.settings, files.values())
    metadata = {file: reader.read_metadata(file) for file in images}
    headers = dict(zip(images, executor.map(partial(read_header_time, study), images, metadata.values()), strict=True))
    camera_times = {file: header for file, header in headers.items() if isinstance(header, datetime)}
    refusals = _find_refusals(resolver, headers, camera_times, metadata)
    frame_times = {file: time for file, time in camera_times.items() if file not in refusals}
    local_times = {
        file.path: local_time for file, time in frame_times.items() if (local_time := resolver.to_local_time(time))
    }
    _, non_image_files = state.get_timeline(resolver.settings)
    unused_files = [*non_image_files, *refusals.values()]

    preview.devices.update(detect_device(file.path) for file in frame_times)
    preview.days.update(compute_local_date(local_time, resolver.day_starts_at) for local_time in local_times.values())
    preview.skipped.update(unused.reason for unused in unused_files if not unused.rejected)
    if zone_problem := describe_missing_zone(images, resolver):
        preview.problems.append(zone_problem)
    preview.problems += _describe_rejects(unused_files)
    if camera_times:
        preview.problems += describe_unmatched_ranges(resolver, camera_times.values())

    check_clock_change(study, log, preview.participant_id, resolver)
    if resolver.settings.participant_depth is None:
        # An exact copy of a card alternates with the original, but is not a second camera.
        distinct_paths = {_hash_header(file, time): file.path for file, time in frame_times.items()}
        require_one_camera({path: local_times[path] for path in distinct_paths.values()})
    return frame_times


def _find_refusals(
    resolver: TimestampResolver,
    headers: Mapping[FileInfo, datetime | UnusedFile],
    camera_times: Mapping[FileInfo, datetime],
    metadata: Mapping[FileInfo, CaptureMetadata],
) -> dict[FileInfo, UnusedFile]:
    """Return why each image would not become a frame. `headers` has the results of `read_header_time`."""
    untimed_files = [
        file for file, header in headers.items() if isinstance(header, UnusedFile) and header.reason == "no_time"
    ]
    summaries = (ImageSummary(file, camera_times.get(file)) for file in (*camera_times, *untimed_files))
    copy_paths = find_resized_copies(summaries)
    faults = resolver.find_faults(
        {file.path: time for file, time in camera_times.items() if metadata[file].source != "file_date"}
    )
    refusals = {}
    for file, header in headers.items():
        own_refusal = header if isinstance(header, UnusedFile) else resolver.find_refusal(file, header)
        if refusal := find_refusal(file, own_refusal, copy_paths, faults):
            refusals[file] = refusal
    return refusals


def _hash_header(file: FileInfo, camera_time: datetime) -> int:
    """Return a key that is equal for copies of a file, in place of a frame id, which would need the whole file."""
    return hash((PurePosixPath(file.path).name, file.size, camera_time))


def _describe_rejects(unused_files: Iterable[UnusedFile]) -> Iterator[str]:
    """Yield a message for each reject reason, with its count and its first file."""
    rejects_by_reason = defaultdict(list)
    for unused in unused_files:
        if unused.rejected:
            rejects_by_reason[unused.reason].append(unused)
    for reason, rejects in rejects_by_reason.items():
        yield f"{len(rejects):,} {reason}, such as {rejects[0].file.path!r}: {rejects[0].detail}"
