"""Tables on standard output and progress on standard error. Users' text is never interpreted as markup."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

_PROGRESS_LINE_INTERVAL_SECONDS = 10
_REDIRECTED_WIDTH_CHARACTERS = 200


def format_number(value: float | None, format_spec: str) -> str:
    """Return `value` formatted with `format_spec`, or "null" if it is None."""
    return "null" if value is None else format(value, format_spec)


def escape_cell(cell: str | None) -> str:
    """Return `cell` with non-printable characters escaped, so that a file name cannot control the terminal."""
    if cell is None:
        return "null"
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in cell)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], numeric_columns: Sequence[int] = ()) -> None:
    """Print `rows` under `headers`. The columns whose indices are in `numeric_columns` are right-aligned."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = [
        Column(header, justify="right" if index in numeric_columns else "left", overflow="fold")
        for index, header in enumerate(headers)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _REDIRECTED_WIDTH_CHARACTERS
    console.print(table)


@contextmanager
def show_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a thread-safe `report_progress(stage, added_count, completed_count)`, whose counts are increments.

    A terminal shows a bar for each stage. If standard error is redirected, lines are printed at intervals instead.
    """
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeElapsedColumn

    console = Console(stderr=True)
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    progress = Progress(*columns, console=console, disable=not console.is_terminal, redirect_stdout=False)
    lock = threading.Lock()
    task_ids: dict[str, TaskID] = {}
    last_printed_at: dict[str, float] = {}

    def report_progress(stage: str, added_count: int, completed_count: int) -> None:
        with lock:
            if stage not in task_ids:
                if not added_count:
                    return
                task_ids[stage] = progress.add_task(stage, total=0)
                last_printed_at[stage] = 0
            task = progress.tasks[task_ids[stage]]
            progress.update(task.id, total=(task.total or 0) + added_count, advance=completed_count)
            if console.is_terminal or not completed_count:
                return
            is_line_due = time.monotonic() - last_printed_at[stage] > _PROGRESS_LINE_INTERVAL_SECONDS
            if is_line_due or task.completed == task.total:
                console.print(f"{stage}: {task.completed:,.0f} of {task.total:,.0f}", highlight=False)
                last_printed_at[stage] = time.monotonic()

    with progress:
        yield report_progress
