"""Connects a run or a watcher to a model server. Importing this module does not load Beam."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from platelog.errors import PlatelogError
from platelog.incremental.reprocessing import start_reprocess
from platelog.incremental.study_calibration import load_applicable_calibration
from platelog.incremental.versions import load_pinned_versions, require_pinned_versions
from platelog.models.repository import compute_model_versions
from platelog.schemas.settings import Settings
from platelog.serving.embedded import open_model_server
from platelog.store.log import LogStore, Versions
from platelog.study.directory import Study
from platelog.study.roster import Roster
from platelog.vision.artifacts import PostprocessingArtifacts, get_heads_location

if TYPE_CHECKING:
    from platelog.pipelines.options import Runner
    from platelog.transforms.context import PipelineContext


@contextmanager
def open_pipeline_context(
    study: Study,
    log: LogStore,
    settings: Settings,
    artifacts: PostprocessingArtifacts,
    serving: str | None,
    beam_flags: Sequence[str],
    reprocessed_roster: Roster | None = None,
) -> Iterator[tuple["Runner", "PipelineContext"]]:
    """Yield a runner, and a context whose server has the model versions that `log` pins.

    With `reprocessed_roster`, the stored model results are marked as outdated, and the newest versions are pinned.
    """
    with open_model_server(serving) as address:
        from platelog.pipelines.options import Runner
        from platelog.transforms.context import PipelineContext

        runner = Runner(beam_flags, serving)
        pinned_versions = None if reprocessed_roster else load_pinned_versions(log)
        versions = Versions(_select_model_versions(address, pinned_versions), artifacts.version)
        if serving and get_heads_location() and not pinned_versions:
            _check_served_heads(serving, versions.models)
        load_applicable_calibration(study, versions)  # Raises before anything is marked or measured.
        if reprocessed_roster:
            start_reprocess(study, log, reprocessed_roster, settings, versions, artifacts.catalogue)
        require_pinned_versions(versions, log)
        context = PipelineContext(study, log, settings, address, versions)
        context.cache_artifacts(artifacts)
        yield runner, context


def _select_model_versions(address: str, pinned_versions: Versions | None) -> dict[str, int]:
    """Return the pinned model versions if the server at `address` still serves them, and otherwise its newest."""
    from platelog.serving.client import PredictClient, ServingError

    with PredictClient(address) as client:
        newest_versions = client.model_versions()
    if pinned_versions and pinned_versions.models != newest_versions:
        with suppress(ServingError), PredictClient(address, pinned_versions.models) as client:
            return client.model_versions()
    return newest_versions


def _check_served_heads(address: str, served_versions: dict[str, int]) -> None:
    """Raise PlatelogError unless `served_versions` are those of the models exported from PLATELOG_HEADS."""
    expected_versions = compute_model_versions()
    if served_versions != expected_versions:
        raise PlatelogError(
            f"PLATELOG_HEADS gives the models {expected_versions}, but {address} serves {served_versions}. "
            "Export and serve those heads."
        )
