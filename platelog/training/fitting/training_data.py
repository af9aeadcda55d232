"""The data that the training steps share."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from platelog.training.datasets import TrainingDatasets
from platelog.training.fitting.features import FeatureExtractor
from platelog.training.fitting.labels import TrainingPhoto
from platelog.training.fitting.photos import iter_photos_without_food, load_real_photos
from platelog.training.fitting.plate.segmented_crops import SegmentedCrops
from platelog.training.fitting.plate.training_set import sample_training_crops
from platelog.training.fitting.scenes import AnnotatedFrame, iter_dish_frames
from platelog.training.fitting.simulated_photos import SETTINGS_SET, render_simulated_photos
from platelog.training.fitting.teacher import Teacher
from platelog.training.fitting.training_crops import TrainingCrop


@dataclass
class TrainingData:
    """Each property is computed once, when a step first reads it."""

    datasets: TrainingDatasets
    cache_directory: Path
    heads_directory: Path
    """Where each step writes its head, and reads the heads of earlier steps."""
    use_teacher: bool = True
    excluded_source: str | None = None
    """A source to leave out of every step."""

    @cached_property
    def features(self) -> FeatureExtractor:
        return FeatureExtractor(self.cache_directory / "features")

    @cached_property
    def real_photos(self) -> list[TrainingPhoto]:
        photos = load_real_photos(self.datasets)
        if self.use_teacher:
            photos = Teacher(self.features, self.cache_directory / "teacher").label_photos(photos)
        return [photo for photo in photos if photo.source != self.excluded_source]

    @cached_property
    def simulated_photos(self) -> list[TrainingPhoto]:
        return render_simulated_photos(self.datasets)

    @cached_property
    def plate_crops(self) -> list[TrainingCrop]:
        photos = [*self.real_photos, *iter_photos_without_food(self.datasets), *self.simulated_photos]
        return sample_training_crops(self.datasets, photos)

    @cached_property
    def segmented_crops(self) -> SegmentedCrops:
        """`plate_crops` as the mask head in `heads_directory` segments them."""
        return SegmentedCrops.from_crops(self.plate_crops, self.features, self.heads_directory)

    @cached_property
    def dish_frames(self) -> list[AnnotatedFrame]:
        real_photos = [photo for photo in self.real_photos if photo.has_boxes]
        simulated_photos = [photo for photo in self.simulated_photos if photo.set_name not in ("liquids", SETTINGS_SET)]
        return list(iter_dish_frames(self.datasets, real_photos, simulated_photos))
