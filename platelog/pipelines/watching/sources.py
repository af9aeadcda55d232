"""Event sources for a watcher on one machine. Each puts the paths that may have changed into a queue."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

import watchfiles

from platelog.errors import PlatelogError
from platelog.pipelines.watching.notifications import parse_notification
from platelog.transforms.context import PipelineContext

_MAX_OUTSTANDING_MESSAGES = 5_000
# File events are grouped until none arrives for one step, and at most for the debounce time.
_DEBOUNCE_MILLISECONDS = 200
_STEP_MILLISECONDS = 100


class PathEvent(NamedTuple):
    path: str
    acknowledge: Callable[[], object] | None = None
    """Acknowledges the message. It is called once the file's result is stored in the log."""


@contextmanager
def watch_file_system(
    context: PipelineContext, events: SimpleQueue[PathEvent], warn: Callable[[str], None]
) -> Iterator[None]:
    """Queue the file system's events during the block. Listings find those that a network drive or overflow drops."""
    stop = threading.Event()
    root = Path(context.study.directory.root)

    def forward_events() -> None:
        try:
            for changes in watchfiles.watch(
                root, watch_filter=None, debounce=_DEBOUNCE_MILLISECONDS, step=_STEP_MILLISECONDS, stop_event=stop
            ):
                for _, path in changes:
                    if Path(path) != root and Path(path).is_relative_to(root):
                        events.put(PathEvent(Path(path).relative_to(root).as_posix()))
        except (OSError, RuntimeError) as error:
            warn(f"New files will be found only by listing the study, which is slower: {error}")

    thread = threading.Thread(target=forward_events, name="file-events")
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def receive_notifications(
    context: PipelineContext, subscription: str, events: SimpleQueue[PathEvent], on_error: Callable[[Exception], None]
) -> Iterator[None]:
    """Queue the messages of `subscription` during the block. The client extends their deadlines while they wait."""
    from google.auth.exceptions import GoogleAuthError
    from google.cloud.pubsub_v1 import SubscriberClient, types

    def queue_message(message: Any) -> None:
        """If this raises, the client nacks the message."""
        if path := parse_notification(context.study, context.log, message.data, message.attributes):
            events.put(PathEvent(path, message.ack))
        else:
            message.ack()

    def report_pull_error(pull: Any) -> None:
        if not pull.cancelled() and (error := pull.exception()):
            on_error(PlatelogError(f"Cannot read {subscription}: {error}"))

    try:
        client = SubscriberClient()
    except GoogleAuthError as error:
        raise PlatelogError(f"Cannot read {subscription}: {error}") from error
    with client:
        flow_control = types.FlowControl(max_messages=_MAX_OUTSTANDING_MESSAGES)
        pull = client.subscribe(subscription, queue_message, flow_control)
        pull.add_done_callback(report_pull_error)
        try:
            yield
        finally:
            pull.cancel()
            pull.exception()  # Waits until the last acknowledgements are sent.
