"""The errors of calls to a model server."""

import grpc

from platelog.errors import PlatelogError


class ServingError(PlatelogError):
    """The server is unreachable, or cannot run the model for any image."""


class StatusError(Exception):
    """The gRPC status of a failed call, as the server raises it and as the client receives it."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(code, details)
        self.code = code
        self.details = details

    def __str__(self) -> str:
        return f"{self.code.name}: {self.details}"
