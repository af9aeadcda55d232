"""The Jinja environment that the report and the review app share. Every interpolated value is escaped."""

from datetime import date, datetime

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from platelog.analysis.wording import format_value
from platelog.schemas import dictionary
from platelog.schemas.nutrients import HEI_TODDLERS_2020

_UNKNOWN_VALUE = "\N{EN DASH}"


def create_template_environment(*package_names: str) -> Environment:
    """Return an environment that loads the templates of `package_names`, and then those of the report.

    The report's templates include the base page and the style sheet that all pages share.
    """
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(name) for name in (*package_names, "platelog.report")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_number": _format_number,
        "format_percent": _format_percent,
        "format_signed_percent": _format_signed_percent,
        "format_count": _format_count,
        "format_quantity": _format_quantity,
        "format_date": _format_date,
        "format_time": _format_time,
        "format_label": _format_label,
        "format_value": format_value,
    }
    environment.globals |= {
        "INTERVAL_CAUTION": dictionary.INTERVAL_CAUTION,
        "RECIPE_CAUTION": dictionary.RECIPE_CAUTION,
        "HEI_TODDLERS_2020": HEI_TODDLERS_2020,
    }
    return environment


def _format_number(value: float | None, decimal_places: int = 0) -> str:
    return _UNKNOWN_VALUE if value is None else f"{value:z,.{decimal_places}f}"


def _format_percent(fraction: float | None) -> str:
    return _UNKNOWN_VALUE if fraction is None else f"{fraction:.0%}"


def _format_signed_percent(fraction: float) -> str:
    return f"{fraction:+z.1%}"


def _format_count(count: int | None) -> str:
    """Return `count` as text. None is a count that disclosure control has suppressed."""
    return "suppressed" if count is None else f"{count:,}"


def _format_quantity(count: int, singular_noun: str) -> str:
    return f"{count:,} {singular_noun}{'' if count == 1 else 's'}"


def _format_date(value: date) -> str:
    return f"{value:%a} {value.day} {value:%b %Y}"


def _format_time(value: datetime) -> str:
    return f"{value:%H:%M}"


def _format_label(identifier: str) -> str:
    return identifier.replace("_", " ")
