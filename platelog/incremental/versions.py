"""Pins a log to the models and the catalogue of its first run, until it is reprocessed."""

from platelog.errors import PlatelogError
from platelog.schemas.settings import Settings
from platelog.schemas.tables import SHARDED_TABLES
from platelog.store import journal
from platelog.store.log import MANIFESTS_PATH, LogStore, Versions
from platelog.store.state import ROOT as STATE_ROOT
from platelog.store.state import list_stored_participants
from platelog.study.compositions import FoodTables
from platelog.study.directory import Study
from platelog.vision.artifacts import get_artifacts, load_study_artifacts
from platelog.vision.custom_foods import OutdatedFoodsError, get_recompiled_directory

_RESET_MARKER = Versions({}, "")
"""What releases before 0.3.0 stored in place of the versions while a reprocess deleted the state."""


class VersionMismatchError(PlatelogError):
    """The measurements in `log` were made with other versions than the current ones."""

    def __init__(self, log: LogStore, pinned: str, current: str) -> None:
        super().__init__(
            f"{log.directory.name} was measured with {pinned}, but this run has {current}. They must not mix. "
            "Upgrade the log with `platelog run STUDY LOG --reprocess`, which keeps the corrections, and the "
            "measurements of cards that have left the study. To continue it as it is, use the release, PLATELOG_HEADS, "
            "foods.csv and settings that measured it."
        )


def load_pinned_versions(log: LogStore) -> Versions | None:
    """Return the log's versions, or None if it holds no measurement."""
    versions = log.load_versions()
    has_measurements = list_stored_participants(log.directory) or journal.list_dirty_participants(log.directory)
    return versions if has_measurements and versions != _RESET_MARKER else None


def require_pinned_versions(versions: Versions, log: LogStore) -> None:
    """Pin `versions` in `log`. Raise VersionMismatchError if it holds measurements of other versions."""
    pinned = load_pinned_versions(log)
    if pinned and pinned != versions:
        raise VersionMismatchError(
            log,
            f"models {pinned.models} and catalogue {pinned.catalogue}",
            f"{versions.models} and {versions.catalogue}",
        )
    if log.load_versions() != versions:
        log.save_versions(versions)


def check_artifacts(study: Study, log: LogStore, settings: Settings, reprocess: bool = False) -> None:
    """Raise PlatelogError if the study's artifacts are invalid or, without `reprocess`, not those that `log` pins.

    Nothing is written or compiled, and no model is needed.
    """
    FoodTables.from_study(study).require_valid(settings.menu_only)
    recompiled_directory = get_recompiled_directory(log.directory)
    try:
        version = load_study_artifacts(study, settings, recompiled_directory=recompiled_directory).version
    except OutdatedFoodsError:
        version = f"{get_artifacts(settings.portion_method).version} with custom foods"
    pinned = load_pinned_versions(log)
    if pinned and not reprocess and pinned.catalogue != version:
        raise VersionMismatchError(log, f"the heads and catalogue {pinned.catalogue}", version)


def finish_interrupted_reset(log: LogStore) -> None:
    """Delete what remains of the state and the tables, if an earlier release was killed while it deleted them."""
    if log.load_versions() == _RESET_MARKER:
        for path in (MANIFESTS_PATH, *(table.name for table in SHARDED_TABLES), journal.ROOT, STATE_ROOT):
            log.directory.remove_directory(path)
