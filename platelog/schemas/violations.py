"""The structured result of a failed validation."""

from collections.abc import Iterable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Violation:
    """One constraint that fails.

    `table` and `constraint` come from the declarations and never hold data, so anonymous output may show them.
    `example` and `str(violation)` may hold a participant id, a date or a path.
    """

    table: str
    constraint: str
    unexpected_count: int
    """The number of rows that fail, or of files for a constraint on files."""
    example: str

    def __str__(self) -> str:
        return (
            f"{self.table}: expected that {self.constraint}; "
            f"{self.unexpected_count:,} unexpected, for example {self.example}"
        )


def merge_violations(violations: Iterable[Violation]) -> list[Violation]:
    """Return one violation for each table and constraint, with the total count and the first example."""
    merged: dict[tuple[str, str], Violation] = {}
    for violation in violations:
        key = (violation.table, violation.constraint)
        first = merged.get(key, replace(violation, unexpected_count=0))
        merged[key] = replace(first, unexpected_count=first.unexpected_count + violation.unexpected_count)
    return list(merged.values())
