"""Live progress and cancellation for the workers in this process. Beam reports metrics only when a bundle ends."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from platelog.errors import PlatelogError

Listener = Callable[[str, int, int], None]
"""Receives a stage's name, the count of work items added and the count of work items completed."""

stop_requested = threading.Event()
"""While it is set, each worker raises StopRequestedError before its next model call."""

_listeners: list[Listener] = []


class StopRequestedError(PlatelogError):
    """The process is shutting down."""


@contextmanager
def add_progress_listener(listener: Listener) -> Iterator[None]:
    """Send all progress reports to `listener` for the duration of the block."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def report_progress(stage: str, *, added_count: int = 0, completed_count: int = 0) -> None:
    for listener in _listeners:
        listener(stage, added_count, completed_count)


def raise_if_stop_requested() -> None:
    if stop_requested.is_set():
        raise StopRequestedError("Stopped on request. The next run resumes from the stored state.")
