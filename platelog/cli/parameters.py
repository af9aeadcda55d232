"""The arguments and options that several command modules share."""

from typing import Annotated

import typer

LogArgument = Annotated[str, typer.Argument(metavar="LOG", help="The log directory.", show_default=False)]
ServingOption = Annotated[
    str | None,
    typer.Option(
        "--serving",
        metavar="HOST:PORT",
        help="A TF-Serving or `platelog serve` instance to use instead of the embedded server.",
    ),
]
MovedStudyOption = Annotated[
    str | None, typer.Option("--study", metavar="STUDY", help="The log's study directory, if it has moved.")
]


def split_names(text: str) -> list[str]:
    """Return the distinct lower-case names in the comma-separated `text`."""
    return list(dict.fromkeys(name for part in text.lower().split(",") if (name := part.strip())))
