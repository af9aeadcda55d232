"""Selects the model server: the user's, or a private one that serves the cached models."""

from collections.abc import Iterator
from contextlib import contextmanager

from platelog.models.repository import ensure_cached_repository


@contextmanager
def open_model_server(address: str | None) -> Iterator[str]:
    """Yield `address` or, if it is None, that of a private server that runs until the context exits."""
    if address is not None:
        yield address
        return
    from platelog.serving.server import start_private_server  # A client of another server needs no OpenVINO.

    with start_private_server(ensure_cached_repository()) as private_address:
        yield private_address
