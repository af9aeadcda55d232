"""The log's tables, declared once. Their Arrow schemas, expectations and data dictionary derive from it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from platelog.schemas.nutrients import CONSTITUENTS, HEI_COMPONENTS, HEI_STANDARDS
from platelog.schemas.records import Row

LOG_FORMAT = 1

MACRONUTRIENTS = ("protein_g", "carb_g", "fat_g")
INVALID_REASONS = ("short_wear", "unmeasured_meal", "no_eating")
AVERAGE_HEALTHINESS = 50
MIN_REFERRAL_DAYS = 3

_STRING = pa.string()
_FLOAT = pa.float64()
_INTEGER = pa.int64()
_BOOLEAN = pa.bool_()
_UTC_TIMESTAMP = pa.timestamp("us", "UTC")
_LOCAL_TIMESTAMP = pa.timestamp("us")
_AMOUNT_LIST = pa.list_(pa.struct([("measure", _STRING), ("amount", _FLOAT)]))


@dataclass(frozen=True)
class Column:
    """`required` forbids nulls, `bounds` is the inclusive range, and `values`, if any, are the allowed values."""

    name: str
    type: pa.DataType
    meaning: str
    unit: str = ""
    required: bool = True
    bounds: tuple[float, float | None] | None = None
    values: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    name: str
    row: str
    """What one row represents."""
    key: tuple[str, ...]
    columns: tuple[Column, ...]

    @cached_property
    def schema(self) -> pa.Schema:
        fields = [
            pa.field(column.name, column.type, metadata={"meaning": column.meaning, "unit": column.unit})
            for column in self.columns
        ]
        return pa.schema(fields, {"row": self.row, "platelog_format": str(LOG_FORMAT)})

    def build_arrow(self, rows: Iterable[Row]) -> pa.Table:
        """Return `rows` as an Arrow table. A column that is missing from a row is null."""
        row_list = list(rows)
        return pa.Table.from_pylist(row_list, self.schema) if row_list else self._empty_table

    @cached_property
    def _empty_table(self) -> pa.Table:
        return self.schema.empty_table()


Tables = Mapping[str, pa.Table]
"""Arrow tables by table name."""


def _declare_amount(
    name: str, unit: str, meaning: str, required: bool = False, max_value: float | None = None
) -> Column:
    """Return a non-negative float column."""
    return Column(name, _FLOAT, meaning, unit, required, (0, max_value))


def _declare_count(name: str, meaning: str) -> Column:
    return Column(name, _INTEGER, meaning, bounds=(0, None))


def _declare_score(name: str, meaning: str, unit: str = "points") -> Column:
    """Return a nullable, unbounded float column."""
    return Column(name, _FLOAT, meaning, unit, required=False)


def _declare_constituents(*required_names: str) -> tuple[Column, ...]:
    """Return a column for each nutrient and food group. Only those in `required_names` forbid nulls."""
    return tuple(
        _declare_amount(constituent.name, constituent.unit, constituent.meaning, constituent.name in required_names)
        for constituent in CONSTITUENTS
    )


_PARTICIPANT_ID = Column("participant_id", _STRING, "The name of the participant's directory, as text")
_NULLABLE_PARTICIPANT_ID = replace(
    _PARTICIPANT_ID, meaning="The participant, or null for a file outside all participants' directories", required=False
)
_PATH = Column("path", _STRING, "The file's path, relative to the study")
_LOCAL_DATE = Column(
    "local_date",
    pa.date32(),
    "The local date on which the day began, at `day_starts_at`; an eating occasion belongs to the day of its start",
)
_WAVE = Column("wave", _STRING, "The study wave, from periods.csv; `1` without that file")
_ZONE_ASSUMED = Column(
    "zone_assumed", _BOOLEAN, "No time zone was known, so the UTC columns hold the camera's time unconverted"
)
_MEAL_ID = Column(
    "meal_id",
    _STRING,
    "The eating occasion's id: the same in every run over the same frames, though late frames may change it",
)
_HEI_COLUMNS = (
    Column(
        "hei_standard",
        _STRING,
        "The HEI version for the participant's age; null without a score",
        required=False,
        values=HEI_STANDARDS,
    ),
    _declare_amount("hei_total", "points", "Healthy Eating Index, the sum of its 13 components", max_value=100),
    *(
        _declare_amount(component.name, "points", component.meaning, max_value=component.max_points)
        for component in HEI_COMPONENTS
    ),
)
_DIET_SCORE_COLUMNS = (
    _declare_amount("gdqs", "points", "Global Diet Quality Score: under 15 is high risk, and 23 is low", max_value=49),
    _declare_amount("gdqs_plus", "points", "Its points for the 16 healthy groups", max_value=32),
    _declare_amount("gdqs_minus", "points", "Its points for the 9 unhealthy groups; higher is better", max_value=17),
    _declare_amount("mddw_groups", "groups", "How many of MDD-W's ten food groups reach 15 g", max_value=10),
    _declare_amount("mddw", "", "1 with five such groups, else 0; null for men and outside ages 15 to 49", max_value=1),
    _declare_amount("ultra_processed_percent", "%", "The share of energy from ultra-processed food", max_value=100),
)
DIET_SCORE_NAMES = tuple(column.name for column in _DIET_SCORE_COLUMNS)
_DAYS_WAVE = replace(_WAVE, meaning="The wave of its day; null in a row derived before 0.6.0", required=False)

FRAMES = Table(
    "frames",
    "ingested frame",
    ("participant_id", "frame_id"),
    (
        _PARTICIPANT_ID,
        Column("frame_id", _STRING, "The first 128 bits of the file's SHA-256"),
        _PATH,
        Column("captured_at", _UTC_TIMESTAMP, "The capture time, after any clock correction"),
        _LOCAL_DATE,
        Column("local_time", _LOCAL_TIMESTAMP, "`captured_at` in local time", required=False),
        _ZONE_ASSUMED,
        Column(
            "camera_time", _STRING, "The camera's uncorrected time, in ISO 8601 with any UTC offset that it recorded"
        ),
        Column(
            "time_source", _STRING, "The source of `camera_time`", values=("exif", "file_name", "sidecar", "file_date")
        ),
        Column(
            "unworn",
            _STRING,
            "The reason for non-wear; null during wear time",
            required=False,
            values=("dark", "still"),
        ),
        _declare_amount(
            "food_score",
            "",
            "The frame classifier's score, 0 to 1, that the wearer is at a meal",
            required=True,
            max_value=1,
        ),
    ),
)
REJECTS = Table(
    "rejects",
    "image that could not be used",
    ("path",),
    (
        _NULLABLE_PARTICIPANT_ID,
        _PATH,
        Column(
            "reason",
            _STRING,
            "The reason for the rejection",
            values=(
                *("empty_file", "not_a_picture", "damaged", "too_large", "unreadable"),
                *("no_time", "unset_clock", "no_participant", "refused_by_model", "shared_frame"),
                *("clock_jump", "frozen_clock"),
            ),
        ),
        Column("detail", _STRING, "A description of the cause, and how to fix it"),
        Column("frame_id", _STRING, "The frame's id if `reason` is `shared_frame`, else null", required=False),
    ),
)
SKIPPED = Table(
    "skipped",
    "file that is not a frame, or is a frame that the study may not use",
    ("path",),
    (
        _NULLABLE_PARTICIPANT_ID,
        _PATH,
        Column(
            "reason",
            _STRING,
            "The reason for skipping it",
            values=("preview", "duplicate", "sidecar", "litter", "other", "excluded", "outside_period", "retracted"),
        ),
    ),
)
MEALS = Table(
    "meals",
    "eating occasion",
    ("meal_id",),
    (
        _PARTICIPANT_ID,
        _MEAL_ID,
        _LOCAL_DATE,
        _DAYS_WAVE,
        Column("started_at", _UTC_TIMESTAMP, "The capture time of the first frame of eating"),
        Column("ended_at", _UTC_TIMESTAMP, "The capture time of the last frame of eating"),
        Column("local_start", _LOCAL_TIMESTAMP, "`started_at` in local time"),
        _ZONE_ASSUMED,
        Column(
            "kind",
            _STRING,
            "A meal has at least 250 kcal, measured or imputed, or lasts at least 10 minutes, unless a reviewer chose",
            values=("meal", "snack", "drink"),
        ),
        Column("status", _STRING, "Only a measured meal has amounts", values=("measured", "unmeasured", "seen_only")),
        _declare_count("frames", "The number of frames that show the occasion"),
        Column("served_frame_id", _STRING, "The key frame that its heaviest item comes from", required=False),
        _declare_amount("grams", "g", "Amount eaten"),
        _declare_amount("kcal", "kcal", "Energy eaten"),
        _declare_amount(
            "kcal_low", "kcal", "Lower bound of the 80% prediction interval of `kcal`. Intervals cannot be summed"
        ),
        _declare_amount("kcal_high", "kcal", "Upper bound of the 80% prediction interval of `kcal`"),
        _declare_amount(
            "kcal_imputed",
            "kcal",
            "Of an unmeasured meal or snack: the mean of the participant's comparable measured ones; null without one",
        ),
        *(column for column in _declare_constituents() if column.name in MACRONUTRIENTS),
        _declare_amount(
            "carb_g_low", "g", "Lower bound of the 80% prediction interval of `carb_g`. Not for dosing insulin"
        ),
        _declare_amount("carb_g_high", "g", "Upper bound of the 80% prediction interval of `carb_g`"),
        _declare_score(
            "healthiness", "Image-based score: 50 is the reference dishes' mean, 10 their SD, and higher is better"
        ),
        Column("healthiness_reason", _STRING, "The notable features of its foods' nutrient profile", required=False),
        Column("flags", pa.list_(_STRING), "Data quality flags"),
        Column(
            "suggested_foods",
            pa.list_(_STRING),
            "The foods that the models recognised in a meal that they could not measure, best supported first; else "
            "null. They are suggestions for a reviewer, and part of no total",
            required=False,
        ),
        Column(
            "review",
            _STRING,
            "A reviewer's verdict",
            required=False,
            values=("accepted", "corrected", "amount_unknown", "not_eaten"),
        ),
        Column("reviewed_by", _STRING, "The reviewer's name", required=False),
        Column("reviewed_at", _UTC_TIMESTAMP, "The time of the review", required=False),
        Column("machine_status", _STRING, "`status` before the review; null without one", required=False),
        _declare_amount("machine_grams", "g", "`grams` before the review; null without one"),
        _declare_amount("machine_kcal", "kcal", "`kcal` before the review; null without one"),
        Column("machine_foods", pa.list_(_STRING), "The foods before the review; null without one", required=False),
        Column(
            "model_version",
            _STRING,
            "The `food_version` and `catalogue_version` that measured it, joined by a hyphen. Null in a row derived "
            "before 0.3.0, and for a reviewed meal that the models no longer detect",
            required=False,
        ),
        Column(
            "confidence",
            _FLOAT,
            "The probability that the frames show an eating occasion or, if only a drink was detected, a drink. It "
            "says nothing of the amounts. Null in a row derived before 0.3.0, if the models no longer detect it, "
            "and if `forget` removed some of its frames",
            required=False,
            bounds=(0, 1),
        ),
    ),
)
ITEMS = Table(
    "items",
    "food in a measured meal; nutrients and food groups are of what was eaten",
    ("item_id",),
    (
        _PARTICIPANT_ID,
        _MEAL_ID,
        Column("item_id", _STRING, "The meal's id and the item's number"),
        Column(
            "helping",
            _INTEGER,
            "The helping's number, shared by the foods of one filling of one dish",
            bounds=(1, None),
        ),
        Column("frame_id", _STRING, "The key frame that shows it as served"),
        Column(
            "assumed", _BOOLEAN, "A drink or a pack: its amount comes from the container, and its name may be a guess"
        ),
        _LOCAL_DATE,
        _DAYS_WAVE,
        Column("food", _STRING, "The catalogue name of the most probable candidate"),
        Column("food_code", _STRING, "The code of its figures: in FNDDS, in the study's own table, or of a recipe"),
        Column(
            "stand_in",
            _BOOLEAN,
            "The catalogue has the composition of a similar food for `food`; null in a row derived before 0.3.0",
            required=False,
        ),
        Column(
            "candidates",
            pa.list_(
                pa.struct([("food", _STRING), ("food_code", _STRING), ("weight", _FLOAT), ("probability", _FLOAT)])
            ),
            "Candidate foods, most probable first. Each nutrient is `grams` times their composition, mixed by `weight`",
        ),
        Column("scale", _STRING, "Whether the plate's diameter was given", values=("known", "guessed")),
        _declare_amount(
            "vessel_factor",
            "",
            "The factor that its vessel's widths in earlier meals put on its amounts; null for a reviewer's food",
        ),
        _declare_amount(
            "vessel_interval_factor", "", "The factor that they put on the log half-width of its prediction interval"
        ),
        _declare_amount("volume_ml", "ml", "Volume served", required=True),
        _declare_amount("grams_served", "g", "Amount served, as edible weight", required=True),
        _declare_amount("grams_left", "g", "Plate waste; null if the end of the meal was not seen"),
        _declare_amount("grams", "g", "Amount eaten: `grams_served` less any plate waste that was seen", required=True),
        _declare_score(
            "healthiness",
            "The score of this food on its dish; null for a drink. A meal's is the mean, weighted by `grams`",
        ),
        Column("machine_food", _STRING, "`food` before a correction; null without one, or if added", required=False),
        _declare_amount("machine_grams", "g", "`grams` before a correction; null without one, or if added"),
        *_declare_constituents("kcal"),
    ),
)
DAYS = Table(
    "days",
    "participant and day with a frame; an invalid day has null totals, unless short wear showed a measured intake",
    ("participant_id", "local_date"),
    (
        _PARTICIPANT_ID,
        _LOCAL_DATE,
        Column("day_start", _LOCAL_TIMESTAMP, "`local_date` at the participant's `day_starts_at`", required=False),
        _WAVE,
        _ZONE_ASSUMED,
        _declare_amount(
            "wear_hours",
            "h",
            "Wear time, without gaps, exclusions, darkness and a motionless camera",
            required=True,
            max_value=50,
        ),
        Column("first_wear", _LOCAL_TIMESTAMP, "The start of wear time, in local time", required=False),
        Column("last_wear", _LOCAL_TIMESTAMP, "The end of wear time, in local time", required=False),
        _declare_amount("longest_gap_hours", "h", "The longest non-wear between `first_wear` and `last_wear`"),
        _declare_count("meals", "The number of meals and snacks, measured or not"),
        _declare_count("drinks", "The number of occasions with only a drink, measured or not"),
        _declare_count("unmeasured_drinks", "The number of unmeasured drinks, which no total includes"),
        Column("complete", _BOOLEAN, "No meal or snack is unmeasured"),
        Column(
            "valid",
            _BOOLEAN,
            "Complete, with enough wear time, and eating or a confirmed fast. Only then do totals represent the day",
        ),
        Column(
            "invalid_reason",
            _STRING,
            "The first rule for a valid day that is not met; null on a valid day",
            required=False,
            values=INVALID_REASONS,
        ),
        Column("fast_confirmed_by", _STRING, "The reviewer who confirmed that nothing was eaten", required=False),
        Column("signed_off_by", _STRING, "The reviewer who looked through the whole day", required=False),
        Column("signed_off_at", _UTC_TIMESTAMP, "The time of that sign-off", required=False),
        Column(
            "changed_since_sign_off",
            _BOOLEAN,
            "The day has since gained 15 minutes of wear, or a meal with no verdict or a conflicting one",
            required=False,
        ),
        Column("machine_valid", _BOOLEAN, "`valid` before the review; null without one", required=False),
        replace(_declare_count("machine_meals", "`meals` before the review; null without one"), required=False),
        replace(_declare_count("machine_unmeasured_meals", "Those of them that were unmeasured"), required=False),
        _declare_amount("machine_grams", "g", "`grams` before the review; null without one, or if that was null"),
        _declare_amount("machine_kcal", "kcal", "`kcal` before the review; null without one, or if that was null"),
        Column(
            "machine_measured",
            _AMOUNT_LIST,
            "The sum of each amount column over the meals that the models measured; null without a review",
            required=False,
        ),
        Column("flags", pa.list_(_STRING), "Data quality flags"),
        _declare_amount("kcal_measured", "kcal", "Energy of the measured meals alone", required=True),
        _declare_amount("grams", "g", "Amount eaten"),
        Column("measured", _AMOUNT_LIST, "The sums over the measured meals, if the totals are null", required=False),
        *_declare_constituents(),
        *_HEI_COLUMNS,
        *_DIET_SCORE_COLUMNS,
    ),
)
PARTICIPANTS = Table(
    "participants",
    "participant and wave; scores are of the sum of the valid days",
    ("participant_id", "wave"),
    (
        _PARTICIPANT_ID,
        _WAVE,
        Column("site", _STRING, "The site, from participants.csv", required=False),
        Column("sex", _STRING, "The sex, from participants.csv", required=False, values=("female", "male")),
        _declare_amount("age", "years", "The age in this wave, from participants.csv"),
        _declare_amount("weight_kg", "kg", "The body weight in this wave, from participants.csv"),
        Column(
            "attributes",
            pa.list_(pa.struct([("name", _STRING), ("value", _STRING)])),
            "The study's own columns of participants.csv. Each is also a text column after the last one here",
            required=False,
        ),
        _declare_count("days", "The number of days with a frame"),
        _declare_count("valid_days", "The number of valid days, on which the means and scores are based"),
        _declare_count("days_lost", "The number of invalid days"),
        _declare_count("days_short_wear", "Invalid days with too little wear time"),
        _declare_count("days_unmeasured_meal", "Invalid days with enough wear time but an unmeasured meal or snack"),
        replace(
            _declare_count("days_no_eating", "Invalid days with enough wear time but no meal or snack"), required=False
        ),
        _declare_amount("mean_kcal", "kcal", "Mean energy intake on the valid days"),
        _declare_amount(
            "mean_kcal_imputed",
            "kcal",
            "The mean including days with an unmeasured meal, at its `kcal_imputed`; null if one of those is null",
        ),
        _declare_amount(
            "goldberg_ratio", "", "`mean_kcal` over the basal metabolic rate; null without sex, age and weight"
        ),
        Column("flags", pa.list_(_STRING), "Data quality flags"),
        *(_declare_amount(f"mean_{name}", "g", "Mean intake on the valid days") for name in MACRONUTRIENTS),
        *_HEI_COLUMNS,
        *(replace(column, meaning=f"The mean of `{column.name}` on the valid days") for column in _DIET_SCORE_COLUMNS),
        Column("null_reason", _STRING, "Why the means or scores are null", required=False),
        Column("hei_weakest", pa.list_(_STRING), "The three components that lose most points", required=False),
        replace(
            _declare_count("scored_meals", "Meals and snacks of the valid days with a `healthiness`"), required=False
        ),
        _declare_score("healthiness", "The mean `healthiness` of the `scored_meals`"),
        _declare_score("healthiness_low", "Lower bound of its 95% confidence interval; null with fewer than two days"),
        _declare_score("healthiness_high", "Upper bound of that interval"),
        _declare_score(
            "healthiness_trend", "The slope of the daily means; null with fewer than three days", "points a day"
        ),
        _declare_score("healthiness_trend_se", "The standard error of `healthiness_trend`", "points a day"),
        _declare_amount(
            "low_meal_share", "", "The share of the `scored_meals` under `healthiness_threshold`", max_value=1
        ),
        Column(
            "needs_review", _BOOLEAN, "Referred for review by a dietitian; null before three valid days", required=False
        ),
        Column("review_reason", _STRING, "Why `needs_review` is true, or null", required=False),
    ),
)
RUNS = Table(
    "runs",
    "finished run; counts are of the whole log after it, unless named new",
    ("run_id",),
    (
        Column("run_id", _STRING, "The run's id, which sorts by time"),
        Column("started_at", _UTC_TIMESTAMP, "The start of the run"),
        Column("ended_at", _UTC_TIMESTAMP, "The end of the run"),
        Column(
            "status",
            _STRING,
            "Failed if most images were rejected, or a participant was stopped",
            values=("succeeded", "failed"),
        ),
        Column("study", _STRING, "The study's path or URL"),
        _declare_count("files_found", "Files in the study, and frames whose files have since been removed"),
        *(
            _declare_count(name, f"Rows of `{name}`")
            for name in ("frames", "rejects", "skipped", "meals", "participants")
        ),
        _declare_count("new_frames", "Frames that the run added"),
        replace(_declare_count("enrolled_without_card", "Ids in participants.csv with no directory"), required=False),
        Column("code_version", _STRING, "The version of Platelog"),
        Column("screen_version", _INTEGER, "The served version of the frame classifier"),
        Column("food_version", _INTEGER, "The served version of the scene model and the plate model"),
        Column(
            "catalogue_version",
            _STRING,
            "The version of the catalogue, food classifier, ranker, fusion weights and portion method",
        ),
        Column("log_format", _INTEGER, "The format version of the tables and the state"),
        Column("settings", _STRING, "The settings, as JSON"),
        Column(
            "calibration",
            _STRING,
            "The study's calibration to weighed servings and its cross-validated error, as JSON; null without one",
            required=False,
        ),
    ),
)

FILE_TABLES = (FRAMES, REJECTS, SKIPPED)
SHARDED_TABLES = (*FILE_TABLES, MEALS, ITEMS, DAYS, PARTICIPANTS)
TABLES = (*SHARDED_TABLES, RUNS)
