"""Combines the requests of different callers into batches for one signature."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from grpc import StatusCode

from platelog.schemas.signatures import MAX_BATCH_SIZE
from platelog.serving.errors import StatusError
from platelog.serving.servable import Runtime
from platelog.serving.tensors import Arrays

MAX_QUEUED_IMAGES = 8 * MAX_BATCH_SIZE


@dataclass(eq=False)
class _Task:
    inputs: Arrays
    result: Future[Arrays] = field(default_factory=Future)

    @property
    def row_count(self) -> int:
        return len(next(iter(self.inputs.values())))

    @property
    def batch_key(self) -> Hashable:
        """The inputs' names and row shapes. Tasks with equal keys can share a batch."""
        return frozenset((name, array.shape[1:]) for name, array in self.inputs.items())


class Batcher:
    """One thread that loads a signature, then runs the queued tasks. It never waits for a batch to fill."""

    def __init__(self, load_runtime: Callable[[], Runtime]) -> None:
        self._queue: list[_Task] = []
        self._lock = threading.Lock()
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="model")
        self.runtime = self._executor.submit(load_runtime)

    def submit(self, inputs: Arrays) -> Future[Arrays]:
        """Queue `inputs`, of at most MAX_BATCH_SIZE rows, and return a future of their outputs.

        Cancelling the future removes them from the queue. Raises StatusError if the queue is full.
        """
        task = _Task(inputs)
        with self._lock:
            self._queue = [queued for queued in self._queue if not queued.result.cancelled()]
            if sum(queued.row_count for queued in self._queue) + task.row_count > MAX_QUEUED_IMAGES:
                raise StatusError(
                    StatusCode.UNAVAILABLE, f"The batch queue is full: its limit is {MAX_QUEUED_IMAGES} images"
                )
            self._queue.append(task)
        self._executor.submit(self._run_next_batch)
        return task.result

    def close(self) -> None:
        """Cancel the queued tasks and return at once. A load or a batch in progress finishes in the background."""
        self._executor.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            for task in self._queue:
                task.result.cancel()

    def _run_next_batch(self) -> None:
        if batch := self._dequeue_batch():
            self._complete_tasks(batch)

    def _dequeue_batch(self) -> list[_Task]:
        """Remove and return the oldest task that is not cancelled, and the later ones that fit in a batch with it."""
        batch: list[_Task] = []
        free_rows = MAX_BATCH_SIZE
        with self._lock:
            for task in list(self._queue):
                if not batch or (task.row_count <= free_rows and task.batch_key == batch[0].batch_key):
                    self._queue.remove(task)
                    if task.result.set_running_or_notify_cancel():
                        batch.append(task)
                        free_rows -= task.row_count
        return batch

    def _complete_tasks(self, batch: list[_Task]) -> None:
        """Run `batch`, and set a result or an exception on each task's future."""
        try:
            results = self._run_batch(batch)
        except Exception as error:
            if len(batch) == 1:
                batch[0].result.set_exception(error)
            else:
                # Retried one by one, so that only the request that caused the error fails.
                for task in batch:
                    self._complete_tasks([task])
        else:
            for task, outputs in zip(batch, results, strict=True):
                task.result.set_result(outputs)

    def _run_batch(self, batch: list[_Task]) -> list[Arrays]:
        """Return each task's rows of the outputs."""
        inputs = {name: np.concatenate([task.inputs[name] for task in batch]) for name in batch[0].inputs}
        outputs = self.runtime.result()(inputs)
        end_rows = np.cumsum([task.row_count for task in batch])
        for name, array in outputs.items():
            if array.shape[:1] != (end_rows[-1],):
                raise StatusError(
                    StatusCode.FAILED_PRECONDITION,
                    f"The output {name!r} has shape {array.shape}, expected one row for each of {end_rows[-1]} inputs",
                )
        return [
            {name: array[end - task.row_count : end] for name, array in outputs.items()}
            for task, end in zip(batch, end_rows, strict=True)
        ]
