"""Measures a frame that a reviewer has chosen. The models are loaded at the first request."""

import threading
from contextlib import ExitStack
from dataclasses import replace

from platelog.diet.alcohol import remove_alcohol
from platelog.incremental.scan import load_roster
from platelog.report.images import FrameImages
from platelog.schemas.corrections import CorrectedFood
from platelog.schemas.settings import Settings
from platelog.schemas.study_calibration import EstimatorVersions
from platelog.study.directory import Study


class FrameMeasurer(ExitStack):
    """A context manager that owns the connection to the server at `serving`, or an embedded one if that is None."""

    def __init__(self, study: Study, images: FrameImages, settings: Settings, serving: str | None) -> None:
        super().__init__()
        self._study = study
        self._images = images
        self._settings = settings
        self._serving = serving
        self._address: str | None = None
        self._lock = threading.Lock()

    def measure_frame(self, participant_id: str, wave: str, frame_id: str) -> list[tuple[CorrectedFood, bool]]:
        """Return each food in the frame, with whether its dish is out of the wearer's reach.

        The participant's plate and the study's calibration apply, as in a run.
        """
        from platelog.serving.client import PredictClient
        from platelog.serving.embedded import open_model_server
        from platelog.training.recompilation import prepare_study_artifacts
        from platelog.vision.photos import measure_photo

        data, quarter_turns = self._images.read_frame(participant_id, frame_id)
        store = self._images.store
        participant = load_roster(self._study, store)[0][participant_id].select_wave(wave)
        with self._lock:
            self._address = self._address or self.enter_context(open_model_server(self._serving))
        artifacts = prepare_study_artifacts(self._study, self._settings, self._address, store.directory)
        with PredictClient(self._address) as client:
            if calibration := participant.calibration:
                calibration.versions.require_equal(
                    EstimatorVersions.from_versions(client.model_versions(), artifacts.version)
                )
            measurement = measure_photo(client, data, artifacts, participant.plate_cm, quarter_turns)
        measurement = replace(measurement, study_calibration=calibration)
        distant_indices = {dish.prediction.crop.dish_index for dish in measurement.dishes if dish.is_out_of_reach}
        items = (
            remove_alcohol(item, artifacts.catalogue) if participant.is_child else item for item in measurement.items
        )
        return [
            (
                CorrectedFood(
                    candidates=item.candidates,
                    grams_served=item.grams,
                    volume_ml=item.volume_ml,
                    frame_id=frame_id,
                    helping=item.dish + 1,
                    assumed=item.is_assumed_drink,
                    scale=item.scale,
                    healthiness=item.healthiness,
                    machine_food=item.food,
                    machine_grams=item.grams,
                ),
                item.dish in distant_indices,
            )
            for item in items
            if item
        ]
