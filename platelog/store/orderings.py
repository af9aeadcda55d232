"""`LOG/_orderings`: dietitians' orderings of meals by healthiness, and the selection of the next meals to order."""

import hashlib
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby, islice, permutations
from operator import attrgetter
from typing import Annotated, NamedTuple, Self

import pyarrow.compute as pc
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StringConstraints, ValidationError, model_validator

from platelog.errors import PlatelogError
from platelog.filesystem import is_system_path
from platelog.schemas.tables import FRAMES, MEALS
from platelog.store.log import LogStore

MEALS_PER_ORDERING = 4
_ROOT = "_orderings"


class Anchor(NamedTuple):
    """A stable reference to a meal, whose `meal_id` may change when late frames arrive."""

    participant_id: str
    served_frame_id: str


class Ranked(BaseModel):
    model_config = ConfigDict(frozen=True)

    participant_id: str
    served_frame_id: str
    rank: int = Field(ge=1, le=MEALS_PER_ORDERING)
    """1 is the healthiest. Equal ranks are a tie."""

    @property
    def anchor(self) -> Anchor:
        return Anchor(self.participant_id, self.served_frame_id)


class Ordering(BaseModel):
    model_config = ConfigDict(frozen=True)

    who: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
    when: AwareDatetime
    meals: tuple[Ranked, ...]
    """The pivot comes first."""

    @model_validator(mode="after")
    def _validate_meal_count(self) -> Self:
        distinct_count = len({meal.anchor for meal in self.meals})
        if not len(self.meals) == distinct_count == MEALS_PER_ORDERING:
            raise ValueError(
                f"expected {MEALS_PER_ORDERING} different meals, found {distinct_count} among {len(self.meals)}"
            )
        return self


def add_ordering(store: LogStore, who: str, meals: Sequence[Anchor], ranks: Sequence[int]) -> Ordering:
    """Store and return the ordering in which the reviewer `who` gave `ranks` to `meals`.

    To correct a mistake, order the same meals again: the latest ordering takes precedence.
    """
    if len(meals) != len(ranks):
        raise PlatelogError(f"An ordering of {len(meals)} meals cannot have {len(ranks)} ranks.")
    ranked = [Anchor(*meal)._asdict() | {"rank": rank} for meal, rank in zip(meals, ranks, strict=True)]
    try:
        ordering = Ordering.model_validate({"who": who, "when": datetime.now(UTC), "meals": ranked})
    except ValidationError as error:
        raise PlatelogError(f"The ordering is invalid: {_describe_error(error)}.") from error
    filename = f"{ordering.when:%Y%m%dT%H%M%S%fZ}-{uuid.uuid4().hex[:8]}.json"
    store.directory.write_bytes(f"{_ROOT}/{filename}", ordering.model_dump_json().encode())
    return ordering


def read_orderings(store: LogStore) -> list[Ordering]:
    """Return all stored orderings, oldest first."""
    return sorted((ordering for _, ordering in _iter_stored_orderings(store)), key=lambda ordering: ordering.when)


def delete_last_ordering(store: LogStore, who: str) -> bool:
    """Delete the latest ordering of the reviewer `who`, and return whether there was one."""
    own_orderings = [(ordering.when, path) for path, ordering in _iter_stored_orderings(store) if ordering.who == who]
    if own_orderings:
        store.directory.remove_file(max(own_orderings)[1])
    return bool(own_orderings)


def delete_orderings(store: LogStore, is_withdrawn: Callable[[Anchor], bool]) -> None:
    """Delete every ordering with a meal for which `is_withdrawn` is true."""
    for path, ordering in _iter_stored_orderings(store):
        if any(is_withdrawn(meal.anchor) for meal in ordering.meals):
            store.directory.remove_file(path)


def rename_in_orderings(store: LogStore, old_id: str, new_id: str) -> None:
    """Replace the participant id `old_id` by `new_id` in every ordering."""
    for path, ordering in _iter_stored_orderings(store):
        meals = tuple(
            meal.model_copy(update={"participant_id": new_id}) if meal.participant_id == old_id else meal
            for meal in ordering.meals
        )
        if len({meal.anchor for meal in meals}) < MEALS_PER_ORDERING:  # It compared a meal with its own copy.
            store.directory.remove_file(path)
        elif meals != ordering.meals:
            store.directory.write_bytes(path, ordering.model_copy(update={"meals": meals}).model_dump_json().encode())


def list_orderable_meals(store: LogStore) -> list[Anchor]:
    """Return the anchors of the measured meals and snacks.

    A meal whose `served_frame_id` has changed since it was ordered keeps the anchor that the orderings have.
    """
    table = store.read_table(MEALS, [*Anchor._fields, "status", "kind", "started_at", "ended_at"])
    meals = table.filter((pc.field("status") == "measured") & (pc.field("kind") != "drink")).to_pylist()
    anchors = [Anchor(meal["participant_id"], meal["served_frame_id"]) for meal in meals]
    former_anchors = {meal.anchor for ordering in read_orderings(store) for meal in ordering.meals} - set(anchors)
    for participant_id, group in groupby(sorted(former_anchors), attrgetter("participant_id")):
        frames = store.read_participant_rows(FRAMES, participant_id, ["frame_id", "captured_at"])
        is_former = pc.field("frame_id").isin([anchor.served_frame_id for anchor in group])
        former_frames = frames.filter(is_former).to_pylist()
        for index, meal in enumerate(meals):
            for frame in former_frames if meal["participant_id"] == participant_id else ():
                if meal["started_at"] <= frame["captured_at"] <= meal["ended_at"]:
                    anchors[index] = Anchor(participant_id, frame["frame_id"])
    return anchors


def collect_comparisons(orderings: Iterable[Ordering], reviewer: str) -> dict[tuple[Anchor, Anchor], int]:
    """Return the latest comparison by `reviewer` of each pair of meals in `orderings`, which are oldest first.

    A comparison is 1 if the first meal is healthier, -1 if the second is, and 0 for a tie.
    """
    comparisons = {}
    for ordering in orderings:
        if ordering.who == reviewer:
            for first, second in permutations(ordering.meals, 2):
                comparisons[first.anchor, second.anchor] = (first.rank < second.rank) - (first.rank > second.rank)
    return comparisons


def next_meals(meals: Iterable[Anchor], orderings: Sequence[Ordering], who: str) -> tuple[Anchor, ...] | None:
    """Return a pivot and three other `meals` for the reviewer `who` to order next.

    This is quicksort with the reviewer as the comparator, replayed from `orderings`. The result is None if they have
    sorted all `meals`, or if there are fewer than four.
    """
    shuffled = sorted(set(meals), key=lambda meal: hashlib.sha256("/".join(meal).encode()).digest())
    if len(shuffled) < MEALS_PER_ORDERING:
        return None
    for pivot, uncompared, partition in _iter_partitions(shuffled, orderings, who.strip()):
        if uncompared:
            # Meals that are already compared pad the result to four.
            candidates = dict.fromkeys([pivot, *uncompared, *partition, *shuffled])
            return tuple(islice(candidates, MEALS_PER_ORDERING))
    return None


def _iter_partitions(
    meals: list[Anchor], orderings: Sequence[Ordering], reviewer: str
) -> Iterator[tuple[Anchor, list[Anchor], list[Anchor]]]:
    """Yield (pivot, meals not yet compared with it, all meals) for each quicksort partition, breadth first."""
    comparisons = collect_comparisons(orderings, reviewer)
    used_pivots = dict.fromkeys(ordering.meals[0].anchor for ordering in orderings if ordering.who == reviewer)
    pivot_indices = {pivot: index for index, pivot in enumerate(used_pivots)}
    queue = deque([meals])
    while queue:
        partition = queue.popleft()
        if not partition:
            continue
        # The earliest used pivot is preferred, so that a new meal does not replace it.
        pivot = min(partition, key=lambda meal: pivot_indices.get(meal, len(pivot_indices)))
        uncompared = [meal for meal in partition if meal != pivot and (meal, pivot) not in comparisons]
        yield pivot, uncompared, partition
        for comparison in (1, -1):
            queue.append([meal for meal in partition if comparisons.get((meal, pivot)) == comparison])


def _describe_error(error: ValidationError) -> str:
    """Return the field and the message of the first problem in `error`."""
    details = error.errors()[0]
    field_path = ".".join(map(str, details["loc"]))
    return f"{field_path} {details['msg'].removeprefix('Value error, ')}".strip()


def _iter_stored_orderings(store: LogStore) -> Iterator[tuple[str, Ordering]]:
    """Yield each stored ordering with its path."""
    _, files = store.directory.list_entries(_ROOT)
    for file in files:
        if not file.path.endswith(".json") or is_system_path(file.path):
            continue
        try:
            yield file.path, Ordering.model_validate_json(store.directory.read_bytes(file.path))
        except FileNotFoundError:
            continue  # A concurrent purge has deleted it.
        except ValidationError as error:
            message = f"{store.directory.get_full_path(file.path)} is no ordering: {_describe_error(error)}."
            raise PlatelogError(message) from error
