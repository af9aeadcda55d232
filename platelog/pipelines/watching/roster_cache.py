"""The roster of a study that changes while it is being watched."""

import threading

from platelog.incremental.scan import load_roster
from platelog.schemas.corrections import Correction
from platelog.store import denylist, retractions, shared_frames
from platelog.store.corrections import ROOTS
from platelog.store.log import LogStore
from platelog.study.calibration_file import CALIBRATION_PATH
from platelog.study.directory import SITES_DIRECTORY, Study, is_configuration_file
from platelog.study.misplaced import is_misplaced_sheet
from platelog.study.roster import Roster

_LOG_INPUT_DIRECTORIES = (retractions.ROOT, denylist.ROOT, ROOTS[Correction])
"""The directories of a log on which the roster depends."""


class RosterCache:
    """Loads the roster again only if the listing of its inputs has changed. Thread-safe."""

    def __init__(self, study: Study, log: LogStore) -> None:
        self._study = study
        self._log = log
        self._lock = threading.Lock()
        self._input_listing: object = None
        self._roster: Roster = {}

    def get_roster(self) -> Roster:
        """Return the current roster: the same object until an input changes. Raise while a sheet is malformed."""
        with self._lock:
            input_listing = self._list_inputs()
            if input_listing != self._input_listing:
                self._roster, _ = load_roster(self._study, self._log)
                self._input_listing = input_listing
            return self._roster

    def _list_inputs(self) -> object:
        """Return a value that changes with the study's directories, sheets and calibration, and the log's inputs."""
        directories, files = self._study.directory.list_entries()
        if self._study.participant_depth > 1:
            directories = self._study.list_participants()
            files = [*files, *self._study.list_stray_files()]
        sheets = [file for file in files if is_configuration_file(file.path) or is_misplaced_sheet(file.path)]
        sheets += self._study.directory.walk_files(SITES_DIRECTORY)
        log_files = [self._log.directory.get_file_info(shared_frames.CLAIMS_PATH)]
        for path in _LOG_INPUT_DIRECTORIES:
            log_files += self._log.directory.walk_files(path)
        return directories, sheets, self._study.directory.get_file_info(CALIBRATION_PATH), log_files
