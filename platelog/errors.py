"""Exceptions for failures that a user can act on."""


class PlatelogError(Exception):
    """The base class. Its message names the cause, and the command line prints it without a traceback."""


class LogNotFoundError(PlatelogError):
    """The directory or URL `location` contains no log."""

    def __init__(self, location: str) -> None:
        super().__init__(f"{location} holds no log. Make one with `platelog run STUDY LOG`.")


class ParticipantError(PlatelogError):
    """An error in one participant's files or sheet rows. It stops only that participant."""
