"""Groups corrections into the actions that made them, and says in words what each did."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby

from platelog.review.live_log import ParticipantView
from platelog.schemas.corrections import Correction

_MAX_LISTED_FOODS = 6
_VERB_PHRASES = {
    "accepted": "accepted {}",
    "corrected": "corrected {}",
    "amount_unknown": "marked {} as eaten, amount unknown",
    "not_eaten": "marked {} as not eaten",
    "fasted": "confirmed a fast",
    "signed_off": "signed off the day",
    "excluded": "excluded a stretch as private",
}


@dataclass(frozen=True)
class Action:
    """The corrections of one action, oldest first. A split has two, and a sign-off one more for each meal."""

    corrections: tuple[Correction, ...]

    @property
    def main(self) -> Correction:
        """The correction that names the action. It is written last."""
        return self.corrections[-1]

    def is_undoable(self, view: ParticipantView) -> bool:
        """Return whether no later action has replaced or undone it. A sign-off outlasts edits of its meals."""
        active_ids = {correction.id for correction in view.active_corrections}
        required = [self.main] if self.main.verdict == "signed_off" else self.corrections
        return all(correction.id in active_ids for correction in required)

    def find_successors(self, view: ParticipantView) -> list["Action"]:
        """Return the actions that have replaced or undone it."""
        ids = {correction.id for correction in self.corrections}
        return group_actions(correction for correction in view.corrections if ids.intersection(correction.replaces))

    def create_undo(self, who: str) -> list[Correction]:
        return stamp_action([correction.create_undo(who) for correction in self.corrections])

    def describe(self, view: ParticipantView) -> str:
        """Return a verb phrase in the past tense, such as "corrected the meal at 12:00: rice 200 g"."""
        main = self.main
        if main.verdict == "undone":
            undone = find_action(view, main.replaces[0])
            return f"undid that {undone.main.who} {undone.describe(view)}" if undone else "undid a verdict"
        phrase = (main.summary or _VERB_PHRASES[main.verdict]).replace("{}", _name_meal(main, view))
        return f"{phrase}: {describe_foods(main)}" if main.verdict == "corrected" and not main.summary else phrase


def stamp_action(corrections: Sequence[Correction]) -> list[Correction]:
    """Return `corrections` with one `when`, which makes them one action."""
    when = datetime.now(UTC)
    return [correction.model_copy(update={"when": when}) for correction in corrections]


def group_actions(corrections: Iterable[Correction]) -> list[Action]:
    """Return the actions of `corrections`, oldest first."""
    ordered = sorted(corrections, key=lambda correction: (correction.when, correction.id))
    return [Action(tuple(group)) for _, group in groupby(ordered, lambda correction: (correction.when, correction.who))]


def find_action(view: ParticipantView, correction_id: str) -> Action | None:
    """Return the action that wrote the correction `correction_id`, or None if that has left the log."""
    actions = group_actions(view.corrections)
    return next((action for action in actions if any(part.id == correction_id for part in action.corrections)), None)


def describe_actions(actions: Iterable[Action], view: ParticipantView) -> str:
    """Return one sentence for each of `actions`, with its reviewer and time."""
    return " ".join(
        f"At {action.main.when:%H:%M} UTC, {action.main.who} {action.describe(view)}." for action in actions
    )


def describe_foods(correction: Correction) -> str:
    foods = [f"{food.candidates[0].food} {food.grams_eaten:,.0f} g" for food in correction.foods]
    return ", ".join(foods[:_MAX_LISTED_FOODS]) + (" and more" if len(foods) > _MAX_LISTED_FOODS else "")


def _name_meal(correction: Correction, view: ParticipantView) -> str:
    kind = correction.episode.kind if correction.episode else "drink" if correction.is_drink else "meal"
    for frame_id, offset in correction.anchors.items():
        if frame := view.frames_by_id.get(frame_id):
            return f"the {kind} at {frame.local_time - offset:%H:%M}"
    return f"a {kind}"
