"""Keeps a log's published figures when a correction is applied with another catalogue or release than theirs."""

from collections import defaultdict
from collections.abc import Sequence

from platelog.schemas.corrections import CONFLICT_FLAG
from platelog.schemas.records import Row
from platelog.schemas.tables import DAYS, ITEMS, MEALS
from platelog.store.log import LogStore

PENDING_FLAG = "pending"

_EPISODE_COLUMNS = ("started_at", "ended_at", "local_start", "local_date", "frames")
_REVIEW_COLUMNS = (
    *("review", "reviewed_by", "reviewed_at"),
    *("machine_status", "machine_grams", "machine_kcal", "machine_foods"),
)
_DAY_INPUT_COLUMNS = ("wave", "wear_hours", "first_wear", "last_wear", "fast_confirmed_by")


class PublishedRows:
    """One participant's rows in `log`. Each method replaces the newly derived rows whose inputs have not changed."""

    def __init__(self, log: LogStore, participant_id: str) -> None:
        meals, items, days = (
            log.read_participant_rows(table, participant_id).to_pylist() for table in (MEALS, ITEMS, DAYS)
        )
        self._meals = {meal["meal_id"]: meal for meal in meals}
        self._items = _group_rows(items, "meal_id")
        self._days = {day["local_date"]: day for day in days}

    def restore_machine_meal(self, meal: Row, items: list[Row]) -> tuple[Row, list[Row]]:
        """Return the published form of the uncorrected `meal` and its `items`, if that has the models' values."""
        published = self._find_same_episode(meal)
        if not published or (
            published["review"] != "accepted" and (published["review"] or published["machine_status"])
        ):
            return meal, items
        flags = [flag for flag in published["flags"] if flag != CONFLICT_FLAG]
        return published | dict.fromkeys(_REVIEW_COLUMNS) | {"flags": flags}, self._items[meal["meal_id"]]

    def restore_reviewed_meals(self, meals: Sequence[Row], items: Sequence[Row]) -> tuple[list[Row], list[Row]]:
        """Return the corrected `meals` and `items`, with the published rows of each meal that has the same review."""
        items_by_meal = _group_rows(items, "meal_id")
        restored_meals, restored_items = [], []
        for meal in meals:
            published = self._find_same_episode(meal)
            new_items, old_items = items_by_meal[meal["meal_id"]], self._items[meal["meal_id"]]
            if published and meal.get("review") and _get_review(meal, new_items) == _get_review(published, old_items):
                restored_meals.append(published)
                restored_items += old_items
            else:
                restored_meals.append(meal)
                restored_items += new_items
        return restored_meals, restored_items

    def restore_days(self, days: Sequence[Row], meals: Sequence[Row]) -> list[Row]:
        """Return `days`, with the published row of each day that has the same wear time and the same `meals`."""
        new_meals = _group_rows(meals, "local_date")
        old_meals = _group_rows(list(self._meals.values()), "local_date")

        def is_unchanged(day: Row) -> bool:
            local_date = day["local_date"]
            published = self._days.get(local_date)
            has_same_wear = published is not None and all(day[name] == published[name] for name in _DAY_INPUT_COLUMNS)
            return has_same_wear and _get_intakes(new_meals[local_date]) == _get_intakes(old_meals[local_date])

        return [self._days[day["local_date"]] if is_unchanged(day) else day for day in days]

    def _find_same_episode(self, meal: Row) -> Row | None:
        """Return the published row of `meal`, with its model version, if it has ended and has the same frames."""
        published = self._meals.get(meal["meal_id"])
        if not published or PENDING_FLAG in (*published["flags"], *meal["flags"]):
            return None
        is_same = all(meal[column] == published[column] for column in _EPISODE_COLUMNS)
        return published | {"model_version": meal.get("model_version")} if is_same else None


def _get_review(meal: Row, items: Sequence[Row]) -> tuple:
    """Return the values that the corrections of `meal` determine."""
    foods = sorted((item["item_id"], item["food"], item["grams_served"]) for item in items)
    return meal["review"], meal["reviewed_at"], CONFLICT_FLAG in meal["flags"], foods


def _get_intakes(meals: Sequence[Row]) -> dict[str, tuple]:
    """Return by meal id the values that change with any food or amount. An acceptance changes none."""
    return {
        meal["meal_id"]: (
            meal["status"],
            meal.get("kcal"),
            (meal.get("review") != "accepted" and meal.get("reviewed_at")) or None,
        )
        for meal in meals
    }


def _group_rows(rows: Sequence[Row], column: str) -> defaultdict[object, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return groups
