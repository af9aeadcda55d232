"""Attributes each episode to one model version, because a reprocessed log can hold the results of several."""

from collections import Counter
from dataclasses import replace

from platelog.diet.episodes import Episode
from platelog.diet.epochs import Inferences
from platelog.schemas.records import TimedFrame


def select_model_version(
    episode: Episode, inferences: Inferences, pinned_version: str | None
) -> tuple[Episode, str | None]:
    """Return `episode` without the key frames that another model version measured, and its own version.

    That is the version of most measured key frames or, without any, of most scene predictions. Appearance embeddings
    of two versions are not comparable, so one dish would count twice. `pinned_version` is the log's.
    """

    def get_version(frame: TimedFrame) -> str | None:
        return inferences[frame.frame_id].former_version or pinned_version

    measured_frames = [frame for frame in episode.key_frames if inferences[frame.frame_id].dishes is not None]
    inferred_frames = measured_frames or [frame for frame in episode.frames if frame.frame_id in inferences]
    counts = Counter(map(get_version, inferred_frames))
    version = max(counts, key=counts.__getitem__, default=pinned_version)
    other_ids = {frame.frame_id for frame in measured_frames if get_version(frame) != version}
    key_frames = tuple(frame for frame in episode.key_frames if frame.frame_id not in other_ids)
    return replace(episode, key_frames=key_frames), version
