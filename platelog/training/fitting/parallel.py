"""Prepares training data in worker processes."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import TypeVar

import cv2
from joblib import cpu_count

Argument = TypeVar("Argument")
Result = TypeVar("Result")

# The workers are forked, so that they share gigabytes of photos without copying them.
_CONTEXT = multiprocessing.get_context("fork")
cv2.setNumThreads(0)  # OpenCV's thread pool does not survive a fork.


def map_in_processes(function: Callable[[Argument], Result], arguments: Sequence[Argument]) -> Iterator[Result]:
    """Yield `function` of each of `arguments`, in order. `function` must not use Keras.

    A worker blocks until its last result has been read. Unlike a pool, this bounds the memory, and needs no thread
    that competes with the training loop for the interpreter.
    """
    worker_count = min(cpu_count(), len(arguments))

    def send_results(worker_index: int, writer: Connection) -> None:
        for argument in arguments[worker_index::worker_count]:
            writer.send(function(argument))

    with ExitStack() as stack:
        readers = []
        for worker_index in range(worker_count):
            reader, writer = _CONTEXT.Pipe()
            process = _CONTEXT.Process(target=send_results, args=(worker_index, writer), daemon=True)
            process.start()
            stack.callback(process.kill)
            writer.close()  # So that a failed worker raises EOFError here.
            readers.append(stack.enter_context(reader))
        yield from (readers[index % worker_count].recv() for index in range(len(arguments)))
