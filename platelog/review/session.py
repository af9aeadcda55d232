"""The in-memory state of one reviewer's app. Everything that must persist is written to the log."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from platelog.cameras.timestamps import TimestampResolver
from platelog.diet.catalogue import Catalogue
from platelog.report.images import FrameImages
from platelog.review.actions import Action, describe_actions, group_actions, stamp_action
from platelog.review.food_search import FoodSearch
from platelog.review.live_log import LiveLog, ParticipantView
from platelog.review.meal_review import MealReview
from platelog.review.measuring import FrameMeasurer
from platelog.review.publisher import Publisher
from platelog.schemas.corrections import CorrectedFood, Correction, list_private_ranges
from platelog.schemas.enrolment import TimeRange
from platelog.schemas.records import Row
from platelog.schemas.settings import Settings
from platelog.store.assignments import Assignments
from platelog.store.log import LogStore
from platelog.store.orderings import Anchor
from platelog.study.compositions import FoodTables, build_site_catalogue

_MAX_SHOWN_VERSIONS = 5_000
_MAX_DESCRIBED_ACTIONS = 3


@dataclass(frozen=True)
class ShownVersion:
    """What a page showed of a meal or day. It outlives a colleague's edit, so that a form can still be saved."""

    correction_ids: frozenset[str]
    """The participant's corrections at the time."""
    meal: Row | None = None
    is_new: bool = False
    offered_foods: list[CorrectedFood] = field(default_factory=list)
    """The foods that `FormLine.item` indexes: the meal's, and then those that were copied or measured."""


@dataclass
class ReviewSession:
    store: LogStore
    images: FrameImages
    food_tables: FoodTables
    settings: Settings
    publisher: Publisher
    measurer: FrameMeasurer
    reviewer: str
    audit_parameters: Row = field(default_factory=lambda: {"show": "audit"})
    """The sample size and seed with which the audit of meals was last opened, as URL parameters."""
    audits_meals: bool = False
    """Whether that was opened more recently than the audit of days."""
    skipped_work: set[str] = field(default_factory=set)
    """Meal ids, and days as `<participant>/<date>`."""
    skipped_anchors: set[Anchor] = field(default_factory=set)
    unblurred_frames: set[tuple[str, str]] = field(default_factory=set)
    """The participant id and frame id of each frame that may be served without blur."""
    undo_stack: list[Action] = field(default_factory=list)
    notice: str = ""
    """A message for the next page."""
    edit_lock: threading.Lock = field(default_factory=threading.Lock)
    """Held from the check of a version until its correction is saved."""
    shown_versions: OrderedDict[str, ShownVersion] = field(default_factory=OrderedDict)

    def __post_init__(self) -> None:
        self.log = LiveLog(
            self.store, self.images, self.get_catalogue, self.settings, self.publisher.schedule_first_update
        )
        self.food_search = FoodSearch(self.get_catalogue(""))
        self.assignments = Assignments(self.store.directory, self.reviewer)

    def get_catalogue(self, participant_id: str) -> Catalogue:
        """Return the catalogue with the figures of the participant's site, as they were when the app started."""
        site = self.images.load_enrolment(participant_id).site
        return build_site_catalogue(self.food_tables.select_tables(site), self.settings.menu_only)

    def record_shown_meal(self, review: MealReview) -> None:
        shown = ShownVersion(_list_correction_ids(review.view), review.meal, review.is_new, list(review.foods))
        self._record_version(review.version, shown)

    def record_shown_day(self, version: str, view: ParticipantView) -> None:
        self._record_version(version, ShownVersion(_list_correction_ids(view)))

    def describe_changes(self, version: str, view: ParticipantView, corrections: Sequence[Correction]) -> str:
        """Return who has made which of `corrections` since `version` was shown."""
        known_ids = self.shown_versions[version].correction_ids if version in self.shown_versions else None
        new_corrections = [
            correction for correction in corrections if known_ids is not None and correction.id not in known_ids
        ]
        actions = group_actions(new_corrections)[-_MAX_DESCRIBED_ACTIONS:]
        return describe_actions(actions, view) or "It has changed since you opened it, as by late frames."

    def save_action(self, corrections: Sequence[Correction]) -> None:
        """Save `corrections` as one action, which can be undone."""
        action = Action(tuple(stamp_action(corrections)))
        self.publisher.save_corrections(action.corrections)
        self.undo_stack.append(action)

    def find_last_action(self) -> tuple[Action, ParticipantView] | None:
        """Return this reviewer's latest action that can be undone. Later ones that others have replaced are dropped."""
        while self.undo_stack:
            action = self.undo_stack[-1]
            view = self.log.load_participant(action.main.participant_id)
            if action.is_undoable(view):
                return action, view
            self.undo_stack[:] = [other for other in self.undo_stack if other is not action]
        return None

    def list_private_times(self, view: ParticipantView) -> list[TimeRange]:
        """Return the participant's exclusions, of the sheets and of reviewers, in local time."""
        participant = self.images.load_enrolment(view.participant_id)
        participant = replace(participant, private_camera_ranges=list_private_ranges(view.corrections))
        return TimestampResolver(participant, self.settings).exclusions

    def _record_version(self, version: str, shown: ShownVersion) -> None:
        self.shown_versions.setdefault(version, shown)
        self.shown_versions.move_to_end(version)
        if len(self.shown_versions) > _MAX_SHOWN_VERSIONS:
            self.shown_versions.popitem(last=False)


def _list_correction_ids(view: ParticipantView) -> frozenset[str]:
    return frozenset(correction.id for correction in view.corrections)
