"""Builds the roster from the study's sheets about its participants.

Parsing fails closed: a row that cannot be applied unambiguously stops every participant whom it could concern.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from platelog.errors import PlatelogError
from platelog.schemas.enrolment import Participant, Period
from platelog.schemas.records import Row
from platelog.schemas.settings import DateOrder
from platelog.study.dates import contains_date_or_time, is_date_or_time
from platelog.study.roster import exclusions, participants, periods
from platelog.study.roster.ids import IdIndex, format_ids, split_ids
from platelog.study.sheets import CsvRow, Sheet

SHEETS = {module.FILE_NAME: module for module in (participants, periods, exclusions)}

Roster = Mapping[str, Participant]


def read_roster(
    sheets: Mapping[str, bytes],
    participant_ids: Collection[str],
    former_ids: Collection[str] = (),
    list_subdirectories: Callable[[str], Iterable[str]] = lambda participant_id: (),
    date_order: DateOrder | None = None,
) -> tuple[Roster, list[str]]:
    """Return the participants and warnings. Raises PlatelogError for a fault that could concern anyone.

    `sheets` has the content of each file of `SHEETS` that exists. `participant_ids` have a directory, and `former_ids`
    are in the log. `list_subdirectories` returns the directory names within a participant's directory; it is called
    only if a sheet has an id without a directory. A fault that concerns particular participants is in their `problems`.
    """
    parsed = {name: SHEETS[name].parse_file(data, date_order) for name, data in sheets.items()}
    builder = _RosterBuilder(parsed, set(participant_ids), set(former_ids), list_subdirectories)
    for name, sheet in parsed.items():
        builder.check_unread_text(name, sheet)
        builder.apply_sheet(name)
    return builder.build_roster(), builder.warnings


def _match_waves(participant_id: str, participant: Participant) -> Participant:
    """Return `participant` with the waves of participants.csv spelt as in periods.csv.

    Without periods, a single wave there names all their days. A wave that has no period yet is left for later.
    """
    profiles = participant.wave_profiles
    if not profiles:
        return participant
    if participant.periods == (Period(),):
        if len(profiles) == 1:
            return replace(participant, periods=(Period(wave=min(profiles)),))
    else:
        spellings = {period.wave.casefold(): period.wave for period in participant.periods}
        profiles = {spellings.get(wave.casefold(), wave): profile for wave, profile in profiles.items()}
        if profiles.keys() & spellings.values():
            return replace(participant, wave_profiles=profiles)
    problem = (
        f"{participants.FILE_NAME} gives {participant_id} the waves {', '.join(profiles)}, but {periods.FILE_NAME} "
        "does not say when any of them was. Give each a line there, with the same name."
    )
    return replace(participant, problems=(*participant.problems, problem))


class _RosterBuilder:
    """Accumulates each participant's fields and problems. A `sheet_id` is the text of an id cell."""

    def __init__(
        self,
        sheets: Mapping[str, Sheet],
        directory_ids: set[str],
        former_ids: set[str],
        list_subdirectories: Callable[[str], Iterable[str]],
    ) -> None:
        self._directory_ids = directory_ids
        self._list_subdirectories = list_subdirectories
        self._fields: dict[str, Row] = {participant_id: {} for participant_id in sorted(directory_ids | former_ids)}
        self._problems: dict[str, list[str]] = defaultdict(list)
        self._rows = {name: self._group_by_id(sheet.rows) for name, sheet in sheets.items()}
        self._listed_ids = set(self._rows.get(participants.FILE_NAME, ()))
        self._enrolled_ids = self._listed_ids.union(self._rows.get(periods.FILE_NAME, ()))
        self.warnings: list[str] = []

    def build_roster(self) -> Roster:
        return {
            participant_id: _match_waves(
                participant_id, Participant(**fields, problems=tuple(self._problems[participant_id]))
            )
            for participant_id, fields in self._fields.items()
        }

    def apply_sheet(self, name: str) -> None:
        """Apply the rows of the sheet `name` to the participants, or record why they cannot be applied."""
        unmatched_ids = []
        for sheet_id, rows in self._rows[name].items():
            is_near_miss = sheet_id not in self._directory_ids and self._check_id(name, sheet_id, rows)
            if sheet_id not in self._fields and not is_near_miss:
                unmatched_ids.append(sheet_id)
            try:
                self._fields.get(sheet_id, {}).update(SHEETS[name].read_fields(rows))
            except PlatelogError as error:
                messages = self._problems[sheet_id] if sheet_id in self._fields else self.warnings
                messages.append(str(error))
        if unmatched_ids:
            self.warnings.append(f"{name} has ids that match no directory: {format_ids(unmatched_ids)}")

    def check_unread_text(self, name: str, sheet: Sheet) -> None:
        """Stop the participants who have a line above the header, or within a quoted cell."""
        for location, text in sheet.unread_lines:
            stripped_cells = (part.strip('#" ') for part in re.split(r"[,;\t]", text))
            cells = list(filter(None, stripped_cells))
            if not cells:
                continue
            message = f"{location} is above the header or within quotes, so {text!r} would be ignored. Make it a row."
            matches = set()
            may_be_row = len(cells) > 1 if name == participants.FILE_NAME else contains_date_or_time(text)
            if may_be_row:
                matches = set().union(*map(self._index.find_equivalent, (*cells, cells[0].split()[0])))
            if not matches and name != participants.FILE_NAME and sum(map(is_date_or_time, cells)) > 1:
                raise PlatelogError(message)
            for participant_id in matches:
                self._problems[participant_id].append(message)

    def _group_by_id(self, rows: Iterable[CsvRow]) -> dict[str, list[CsvRow]]:
        # macOS decomposes the accents in a directory's name.
        known_ids = (*self._fields, *self._directory_ids)
        ids_by_normal_form = {unicodedata.normalize("NFC", known_id): known_id for known_id in known_ids}
        groups: dict[str, list[CsvRow]] = defaultdict(list)
        for row in rows:
            text = row.cells["participant_id"]
            if not text:
                raise PlatelogError(f"{row.source_location} has no participant.")
            groups[ids_by_normal_form.get(unicodedata.normalize("NFC", text), text)].append(row)
        return groups

    def _check_id(self, name: str, sheet_id: str, rows: Sequence[CsvRow]) -> bool:
        """Stop the participants whom `sheet_id`, which has no directory, may mean. Return whether there are any."""
        prefix = f"{rows[0].source_location}: no directory is named {sheet_id!r}"
        problems = {
            other_id: f"{prefix}. Write {other_id!r} if that is meant, with one id on each line. "
            f"If {sheet_id!r} is someone else, create their directory; it may be empty."
            for other_id in self._find_similar(sheet_id)
            if sheet_id not in self._fields or self._is_missing_rows(name, other_id, rows)
        }
        for parent_id, subdirectory in self._find_parents(sheet_id):
            problems[parent_id] = (
                f"{prefix}, but {parent_id}/{subdirectory} exists. If {parent_id!r} is a site and not a participant, "
                "set `participant_depth` to the directory level of the participants, such as 2."
            )
        if name == exclusions.FILE_NAME and not self._is_identified(sheet_id):
            raise PlatelogError(
                f"{prefix}, so this exclusion could be anyone's. Write the name of the participant's directory. "
                f"If their frames have not arrived yet, enrol {sheet_id!r} with a line in {participants.FILE_NAME}."
            )
        for participant_id, message in problems.items():
            self._problems[participant_id].append(message)
        return bool(problems)

    def _find_similar(self, sheet_id: str) -> set[str]:
        """Return the other participants that `sheet_id` may refer to."""
        related = self._index.find_related(sheet_id)
        if sheet_id in self._listed_ids:  # With a line each in participants.csv, P01 and P01b are two people.
            related -= self._listed_ids
        return (self._index.find_equivalent(sheet_id) | related) - {sheet_id}

    def _is_identified(self, sheet_id: str) -> bool:
        """Return whether every id in the cell `sheet_id` is enrolled or resembles a participant."""
        if sheet_id in self._fields or sheet_id in self._enrolled_ids or self._index.find_equivalent(sheet_id):
            return True
        parts = split_ids(sheet_id) or [sheet_id]
        return all(
            part in self._fields or part in self._enrolled_ids or self._find_similar(part) or self._find_parents(part)
            for part in parts
        )

    def _is_missing_rows(self, name: str, participant_id: str, former_rows: Sequence[CsvRow]) -> bool:
        """Return whether `participant_id` has a directory, but no copy of `former_rows` from before a renaming."""
        own_cells = [{**row.cells, "participant_id": ""} for row in self._rows[name].get(participant_id, ())]
        return participant_id in self._directory_ids and any(
            {**row.cells, "participant_id": ""} not in own_cells for row in former_rows
        )

    def _find_parents(self, sheet_id: str) -> list[tuple[str, str]]:
        """Return each participant that has a subdirectory named like `sheet_id`, with that name."""
        index, parents = self._subdirectory_index
        names = set().union(*map(index.find_equivalent, (sheet_id, *split_ids(sheet_id))))
        return [
            (parent_id, name)
            for name in sorted(names)
            for parent_id in parents[name]
            # Within an enrolled participant's directory, a number is a day or a card.
            if not (name.isdecimal() and parent_id in self._enrolled_ids)
        ]

    @cached_property
    def _index(self) -> IdIndex:
        return IdIndex(self._fields)

    @cached_property
    def _subdirectory_index(self) -> tuple[IdIndex, Mapping[str, list[str]]]:
        """The names of all participants' subdirectories, and the participants that have each."""
        parents = defaultdict(list)
        for participant_id in sorted(self._directory_ids):
            for name in self._list_subdirectories(participant_id):
                parents[name].append(participant_id)
        return IdIndex(parents), parents
