"""Prints docs/reference.md from the commands, the settings and the environment variables: `make docs`."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import typer
from typer.core import TyperGroup

from platelog.cli import app
from platelog.schemas.settings import Settings

ENVIRONMENT_VARIABLES = {
    "PLATELOG_CACHE": (
        "The directory for downloaded, converted and compiled models and for training features. "
        "By default the user's cache directory"
    ),
    "PLATELOG_WEIGHTS": "A directory or `gs://` URL with the [encoder weights](serving.md#model-files)",
    "PLATELOG_HEADS": "A directory or `gs://` URL with [trained heads](training.md), in place of the shipped ones",
    "PLATELOG_DATA": "The directory of the [labelled sets](training.md#the-data), for `train`, tests and benchmarks",
    "PLATELOG_SERVING_TOKEN": "The bearer token of a [remote model server](serving.md#reaching-a-server)",
    "PLATELOG_SERVING_TOKEN_FILE": (
        "A path or `gs://` URL with that token, in place of `PLATELOG_SERVING_TOKEN`. "
        "It is read again when the server refuses the token"
    ),
    "PLATELOG_SERVING_CA_FILE": "A path or `gs://` URL with the PEM certificate authorities to trust for that server",
    "STORAGE_EMULATOR_HOST": "The URL of a Cloud Storage emulator, which then serves `gs://` URLs without credentials",
}

_INTRODUCTION = """# Reference

[Commands](#commands), [settings](#settings) and [environment variables](#environment-variables). `make docs` generates
this page from the code.
"""
_BOUND_OPERATORS = {"exclusiveMinimum": ">", "minimum": "≥", "maximum": "≤", "exclusiveMaximum": "<"}
_SCALAR_TYPE_SUFFIX = re.compile(r" <(str|path|list\[\w+\])>$")


def render_reference() -> str:
    """Return the Markdown of docs/reference.md."""
    variable_rows = [(f"`{name}`", meaning) for name, meaning in ENVIRONMENT_VARIABLES.items()]
    lines = [
        _INTRODUCTION,
        "## Commands\n",
        *_format_commands(),
        "## Settings\n",
        "These are the keys of the optional file `STUDY/study.toml`.\n",
        *_format_table(("Setting", "Default", "Values", "Meaning"), _list_setting_rows()),
        "## Environment variables\n",
        *_format_table(("Variable", "Meaning"), variable_rows),
    ]
    return "\n".join(lines)


def _format_commands() -> Iterator[str]:
    """Yield the lines of a section for each command, with the texts of its `--help`."""
    group = typer.main.get_command(app)
    assert isinstance(group, TyperGroup)
    for name, command in group.commands.items():
        context = typer.Context(command, info_name=name)
        help_records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
        rows = [(f"`{_SCALAR_TYPE_SUFFIX.sub('', syntax)}`", _escape_text(text)) for syntax, text in help_records]
        yield f"### `platelog {name}`\n"
        yield f"{_escape_text(command.help or '')}\n"
        if rows:
            yield from _format_table(("Argument or option", "Meaning"), rows)


def _list_setting_rows() -> list[tuple[str, ...]]:
    return [
        (
            f"`{name}`",
            "unset" if schema["default"] is None else f"`{json.dumps(schema['default']).removesuffix('.0')}`",
            _describe_values(schema),
            _escape_text(schema["description"]),
        )
        for name, schema in Settings.model_json_schema()["properties"].items()
    ]


def _describe_values(schema: Mapping[str, Any]) -> str:
    """Return the choices, or the type and bounds, that a setting's JSON `schema` allows besides null."""
    value_schema = next(option for option in schema.get("anyOf", [schema]) if option["type"] != "null")
    if choices := value_schema.get("enum"):
        return ", ".join(f"`{json.dumps(choice)}`" for choice in choices)
    bounds = [f"{operator} {value_schema[key]:g}" for key, operator in _BOUND_OPERATORS.items() if key in value_schema]
    return ", ".join([value_schema["type"], *bounds])


def _escape_text(text: str) -> str:
    """Return `text` on one line, with `<` escaped outside code spans so that `<stem>` is not taken for HTML."""
    return re.sub(r"(`[^`]*`)|<", lambda match: match[1] or r"\<", " ".join(text.split()))


def _format_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    for cells in (headers, ["---"] * len(headers), *rows):
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
    yield ""


if __name__ == "__main__":
    print(render_reference(), end="")
