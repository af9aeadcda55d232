"""A study's correction of the estimated amounts, fitted to its weighed servings.

The field names of `StudyCalibration` and of the models in it are the keys of its stored file.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from math import hypot
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from platelog.errors import PlatelogError
from platelog.schemas.records import Row
from platelog.schemas.signatures import SCENE

CALIBRATION_FORMAT = 1
FITTED_FLAG = "calibration_serving"
"""The flag of a meal that the calibration was fitted to."""
UNCALIBRATED_FLAG = "not_calibrated"
"""The flag of a meal that other models measured than those of the calibration."""

SITE_LOG_STD = 0.35
PARTICIPANT_LOG_STD = 0.15
"""The prior standard deviations of the log factor of one site and of one participant."""
INTERVAL_Z_SCORE = 1.2816
"""The half-width of a normal 80% interval, in standard deviations."""

_ID_LENGTH = 12

Scale = Literal["guessed", "known"]
_Factor = Annotated[float, Field(ge=0.01, le=100)]


class CalibrationMismatchError(PlatelogError):
    """The study's calibration was fitted with other models or another portion method."""


class _StoredModel(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")


class EstimatorVersions(_StoredModel):
    """Identifies what makes the uncalibrated amounts. A study's custom foods and recogniser are no part of it."""

    food_model: int
    heads: str
    portion_method: str

    @classmethod
    def from_versions(cls, model_versions: Mapping[str, int], artifacts_version: str) -> "EstimatorVersions":
        """Return the versions for the served `model_versions` and `PostprocessingArtifacts.version`."""
        heads, _, suffix = artifacts_version.partition("-")
        return cls(food_model=model_versions[SCENE.model], heads=heads, portion_method=suffix.partition("-")[0])

    def is_model_version(self, model_version: str) -> bool:
        """Return whether `model_version`, a value of `meals.model_version`, has these versions."""
        return f"{model_version}-".startswith(f"{self.food_model}-{self.heads}-{self.portion_method}-")

    def require_equal(self, actual: "EstimatorVersions") -> None:
        """Raise CalibrationMismatchError unless `actual` equals these versions, which a calibration was fitted with."""
        if actual != self:
            raise CalibrationMismatchError(
                f"The study's calibration was fitted with {self}, and does not apply to {actual}. "
                "Fit it again with `platelog calibrate`, or remove it with `platelog calibrate STUDY --remove`."
            )

    def __str__(self) -> str:
        return f"food model {self.food_model}, heads {self.heads} and portion method {self.portion_method}"


class Accuracy(_StoredModel):
    """The accuracy of one quantity over the weighed servings. All values are fractions."""

    error: NonNegativeFloat
    """The mean absolute error over the mean weighed amount."""
    estimated_over_weighed: NonNegativeFloat


class CrossValidation(_StoredModel):
    """The accuracy of one quantity. For `after`, each serving was corrected by a fit to other servings."""

    serving_count: PositiveInt
    before: Accuracy
    after: Accuracy


class AmountCorrection(_StoredModel):
    """Multiplies a dish of `grams` by `factor * (grams / reference_grams) ** (exponent - 1)`.

    In that expression `grams` is clipped to `grams_range`, so that the exponent is not extrapolated.
    """

    factor: _Factor
    exponent: float = Field(gt=0, le=2)
    reference_grams: PositiveFloat
    grams_range: tuple[PositiveFloat, PositiveFloat]
    interval_factor: _Factor
    """The factor on the log half-width of an item's interval."""
    added_half_width: NonNegativeFloat = 0
    """A log half-width that is added in quadrature."""

    def compute_factor(self, dish_grams: float) -> float:
        """Return the factor for a dish whose uncalibrated foods weigh `dish_grams`."""
        min_grams, max_grams = self.grams_range
        relative_grams = min(max(dish_grams, min_grams), max_grams) / self.reference_grams
        return self.factor * relative_grams ** (self.exponent - 1)

    def compute_half_width(self, log_interval_half_width: float) -> float:
        """Return the calibrated value of an item's `log_interval_half_width`."""
        return hypot(self.interval_factor * log_interval_half_width, self.added_half_width)


class ScaleCalibration(_StoredModel):
    """The calibration of the amounts with one kind of scale. A site's and a participant's factors multiply `study`."""

    serving_count: PositiveInt
    study: AmountCorrection
    site_factors: dict[str, _Factor] = {}
    participant_factors: dict[str, _Factor] = {}
    cross_validation: dict[str, CrossValidation] = {}
    """For `grams` and `kcal`, if they were weighed."""

    def resolve_correction(self, participant_id: str | None, site: str | None) -> AmountCorrection:
        """Return the correction for a participant at a site. One without weighed servings gets a wider interval."""
        factor = self.study.factor
        added_half_width = self.study.added_half_width
        levels = (
            (self.site_factors, site, SITE_LOG_STD),
            (self.participant_factors, participant_id, PARTICIPANT_LOG_STD),
        )
        for factors, name, log_std in levels:
            if name and name in factors:
                factor *= factors[name]
            elif len(factors) > (0 if name else 1):  # Without a name, the only one that was weighed is assumed.
                added_half_width = hypot(added_half_width, INTERVAL_Z_SCORE * log_std)
        return self.study.model_copy(update={"factor": factor, "added_half_width": added_half_width})


@dataclass(frozen=True)
class ParticipantCalibration:
    """The part of a `StudyCalibration` that applies to one participant or photo."""

    calibration_id: str
    versions: EstimatorVersions
    corrections: Mapping[str, AmountCorrection]
    """By `Item.scale`. An item with another scale is not corrected."""
    fitted_frame_ids: tuple[str, ...] = ()


class StudyCalibration(_StoredModel):
    format: int = CALIBRATION_FORMAT
    source: Literal["photos", "records"]
    serving_count: PositiveInt
    versions: EstimatorVersions
    scales: dict[Scale, ScaleCalibration]
    fitted_frame_ids: tuple[str, ...] = ()
    """The ids of the images that show the weighed servings, which therefore cannot validate the calibration."""

    def compute_id(self) -> str:
        """Return a hash of the content. A field that a later release adds does not change it while at its default."""
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:_ID_LENGTH]

    def resolve_participant(self, participant_id: str | None = None, site: str | None = None) -> ParticipantCalibration:
        """Return the corrections for `participant_id` at `site`, or by default those of the study as a whole."""
        corrections: dict[str, AmountCorrection] = {
            scale: calibration.resolve_correction(participant_id, site) for scale, calibration in self.scales.items()
        }
        return ParticipantCalibration(self.compute_id(), self.versions, corrections, self.fitted_frame_ids)

    def build_summary(self) -> Row:
        """Return the value of `runs.calibration`. It names no participant or frame, so no withdrawal affects it."""
        scales = {
            scale: calibration.model_dump(mode="json", exclude={"participant_factors"})
            | {"participant_count": len(calibration.participant_factors)}
            for scale, calibration in self.scales.items()
        }
        header = self.model_dump(mode="json", exclude={"scales", "fitted_frame_ids"})
        return {"id": self.compute_id(), **header, "scales": scales}
