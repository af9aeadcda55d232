"""The context that all transforms of a pipeline share."""

import uuid
from dataclasses import dataclass, field

from platelog.schemas.settings import Settings
from platelog.store.log import LogStore, Versions
from platelog.study.directory import Study
from platelog.vision.artifacts import PostprocessingArtifacts, get_heads_location, load_pinned_artifacts
from platelog.vision.custom_foods import get_recompiled_directory

_artifacts_by_context_name: dict[str, PostprocessingArtifacts] = {}


@dataclass(frozen=True)
class PipelineContext:
    study: Study
    log: LogStore
    settings: Settings
    server: str
    """The address of the model server."""
    versions: Versions
    idle_timeout_seconds: float = 0
    """The time without a frame after which a camera's last meal is measured."""
    is_unbounded: bool = False
    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    """The key of the artifact cache. Pickled and replaced copies of a context keep it."""
    heads_location: str | None = field(default_factory=get_heads_location)
    """PLATELOG_HEADS of the submitting process. A worker uses it unless the worker sets its own."""

    def cache_artifacts(self, artifacts: PostprocessingArtifacts) -> None:
        """Store `artifacts`, so that `load_artifacts` does not load them again in this process."""
        _artifacts_by_context_name[self.name] = artifacts

    def load_artifacts(self) -> PostprocessingArtifacts:
        """Return the postprocessing artifacts, which each process loads and compares with `versions` once.

        They are cached outside the instance, because the instance is pickled into every step.
        """
        if self.name not in _artifacts_by_context_name:
            recompiled_directory = get_recompiled_directory(self.log.directory)
            _artifacts_by_context_name[self.name] = load_pinned_artifacts(
                self.study, self.settings, self.versions.catalogue, self.heads_location, recompiled_directory
            )
        return _artifacts_by_context_name[self.name]
