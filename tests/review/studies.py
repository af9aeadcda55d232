"""Writes a study with images, and a log with the state that a run would have left, without running a model."""

import hashlib
import io
from dataclasses import replace

import numpy as np
from PIL import Image

from benchmarks.synthetic_logs import SETTINGS, build_tables
from platelog.filesystem import Directory
from platelog.incremental.checkpoints import save_state
from platelog.incremental.participant_state import ParticipantState
from platelog.schemas.signatures import SCENE, SCREEN
from platelog.schemas.tables import SHARDED_TABLES
from platelog.store.commit import ParticipantChangeSet, commit_changes
from platelog.store.log import InputProvenance, LogStore, Versions
from platelog.store.runs import Run
from platelog.study.directory import NO_PARTICIPANT, Study
from platelog.vision.artifacts import load_study_artifacts

_CHECKERBOARD = Image.fromarray((np.indices((240, 320)) // 4).sum(0) % 2 > 0).convert("RGB")


def write_study(root, states, draw_image=lambda frame: _CHECKERBOARD):
    """Write `study` and `log` under `root`, and return the latter. A frame without a food score has no file."""
    (root / "study").mkdir()
    study = Study(Directory(root / "study"))
    store = LogStore(Directory(root / "log"))
    store.save_versions(Versions({SCREEN.model: 1, SCENE.model: 1}, load_study_artifacts(study, SETTINGS).version))
    run = Run.start_now(study.directory, store, SETTINGS)
    empty_tables = {table.name: table.build_arrow([]) for table in SHARDED_TABLES}
    commit_changes(store, [ParticipantChangeSet(NO_PARTICIPANT, empty_tables, InputProvenance(0))])
    for state_without_images in states:
        state = _write_images(state_without_images, root / "study", draw_image)
        save_state(store.directory, state, ParticipantState(state.participant_id, {}, {}))
        commit_changes(store, [ParticipantChangeSet(state.participant_id, build_tables(state), InputProvenance(0))])
    run.write_row(store)
    return root / "log"


def _write_images(state, study_directory, draw_image):
    """Write an image for each food frame of `state`, and return the state with the frame ids of those images."""
    (study_directory / state.participant_id).mkdir()
    frames = dict(state.frames)
    inferences = dict(state.inferences)
    for path, frame in state.frames.items():
        if frame.food_score:
            jpeg = io.BytesIO()
            draw_image(frame).save(jpeg, "JPEG", comment=path)
            (study_directory / path).write_bytes(jpeg.getvalue())
            frame_id = hashlib.sha256(jpeg.getvalue()).hexdigest()[:32]
            frames[path] = replace(frame, frame_id=frame_id, file=Directory(study_directory).get_file_info(path))
            inferences[frame_id] = replace(inferences.pop(frame.frame_id), frame_id=frame_id)
    return replace(state, frames=frames, inferences=inferences)
