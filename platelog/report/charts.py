"""Draws the charts with Matplotlib, without its global state. No chart contains text from a user."""

import io
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from itertools import pairwise
from pathlib import Path

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from platelog.analysis.agreement import Agreement, Pair
from platelog.errors import PlatelogError
from platelog.schemas.local_dates import MIDNIGHT
from platelog.schemas.nutrients import HEI_COMPONENTS
from platelog.schemas.records import Row
from platelog.schemas.tables import AVERAGE_HEALTHINESS

_GREEN = "#1f6f54"
_PALE_GREEN = "#c5ded3"
_AMBER = "#b45309"
_GREY = "#55615c"
_PALE_GREY = "#e3e7e4"

_FONT_SIZE_POINTS = 9
_IMAGE_DPI = 200
_WIDTH_INCHES = 4.6  # Narrow enough that the text is legible on a phone.
_RIGHT_MARGIN_INCHES = 0.25
_BOTTOM_MARGIN_INCHES = 0.5
_TOP_MARGIN_INCHES = 0.1
_BAR_HEIGHT = 0.7  # As a fraction of the distance between rows.

_MIN_HISTOGRAM_BINS = 8
_MAX_HISTOGRAM_BINS = 30
_VALUES_PER_BIN = 3
_MAX_DATE_TICKS = 8

_WEAR_BAR_HALF_HEIGHT = 0.3
# Marker areas are in square points.
_MIN_MEAL_MARKER_AREA = 8
_UNMEASURED_MARKER_AREA = 35
_KCAL_PER_MARKER_AREA = 7
_MAX_MARKER_KCAL = 2000


def render_svg(figure: Figure) -> Markup:
    """Return `figure` as an inline `<svg>` element. Equal figures give equal text."""
    buffer = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "platelog"}):
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    document = buffer.getvalue()
    return Markup(document[document.index("<svg") :])


def save_chart(figure: Figure, path: Path) -> None:
    """Write `figure` in the image format that the suffix of `path` names."""
    try:
        figure.savefig(path, dpi=_IMAGE_DPI)
    except ValueError as error:
        raise PlatelogError(f"Cannot write {path}: {error}") from error


def draw_histogram(
    values: Sequence[float],
    binned_values: Sequence[float],
    value_label: str,
    count_label: str,
    threshold: float | None = None,
) -> Figure:
    """Return a histogram of `values` on bins that suit `binned_values`, with a dashed line at any `threshold`."""
    axes = _create_axes(height_inches=2.3, left_margin_inches=0.7)
    bin_count = min(_MAX_HISTOGRAM_BINS, max(_MIN_HISTOGRAM_BINS, len(binned_values) // _VALUES_PER_BIN))
    edges = MaxNLocator(bin_count).tick_values(min(binned_values) * 0.95, max(binned_values) * 1.05 + 1)
    axes.hist(values, list(edges), color=_GREEN, rwidth=0.92)
    if threshold is not None:
        axes.axvline(threshold, color=_AMBER, linestyle="--", linewidth=1.2)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return _label_axes(axes, value_label, count_label)


def draw_binned_histogram(edges: Sequence[float], counts: Sequence[int], value_label: str, count_label: str) -> Figure:
    """Return a bar for each of `counts`. `edges` separate the bins, of which the first and last are open-ended."""
    inner_labels = [f"{low:,.0f} to <{high:,.0f}" for low, high in pairwise(edges)]
    bin_labels = [f"<{edges[0]:,.0f}", *inner_labels, f"{edges[-1]:,.0f} or more"]
    axes = _create_axes(height_inches=max(2.2, 0.7 + 0.25 * len(counts)), left_margin_inches=1.45)
    bars = axes.barh(bin_labels, counts, color=_GREEN, height=_BAR_HEIGHT)
    axes.bar_label(bars, [f"{count:,}" for count in counts], padding=3, fontsize=_FONT_SIZE_POINTS, color=_GREY)
    axes.set(xlim=(0, 1.15 * max(counts)), xticks=())
    axes.invert_yaxis()
    return _label_axes(axes, count_label, value_label)


def draw_hei_components(scores: Mapping[str, float | None]) -> Figure:
    """Return a bar for each HEI component, in front of its maximum. `scores` maps column names to points."""
    axes = _create_axes(height_inches=3.3, left_margin_inches=1.85)
    components = HEI_COMPONENTS[::-1]
    names = [component.name.removeprefix("hei_").replace("_", " ").capitalize() for component in components]
    max_points = [component.max_points for component in components]
    component_scores = [scores[component.name] for component in components]
    background_bars = axes.barh(names, max_points, color=_PALE_GREY, height=_BAR_HEIGHT)
    axes.barh(names, [score or 0 for score in component_scores], color=_GREEN, height=_BAR_HEIGHT)
    score_labels = ["unknown" if score is None else f"{score:.1f}" for score in component_scores]
    axes.bar_label(background_bars, score_labels, padding=3, fontsize=_FONT_SIZE_POINTS, color=_GREY)
    axes.set(xlim=(0, 12), xticks=(0, 5, 10), ylim=(-0.6, len(components) - 0.4))
    return _label_axes(axes, "Points, out of 5 or 10")


def draw_timeline(
    dates: Sequence[date], wear_spans: Sequence[Row], meals: Sequence[Row], day_starts_at: time = MIDNIGHT
) -> Figure:
    """Return a row for each of `dates`, with a bar for each wear span and a marker for each meal.

    Each of `wear_spans` has a `local_date`, and a `start` and an `end` in the participant's local time. The axis
    spans 24 hours from `day_starts_at`.
    """
    axes = _create_axes(height_inches=0.65 + 0.3 * len(dates), left_margin_inches=0.9)
    row_by_date = {local_date: index for index, local_date in enumerate(dates)}
    rectangles = []
    for span in wear_spans:
        left = _get_hour_of_day(span["start"], span["local_date"])
        right = _get_hour_of_day(span["end"], span["local_date"])
        top = row_by_date[span["local_date"]] - _WEAR_BAR_HALF_HEIGHT
        bottom = row_by_date[span["local_date"]] + _WEAR_BAR_HALF_HEIGHT
        rectangles.append([(left, top), (right, top), (right, bottom), (left, bottom)])
    axes.add_collection(PolyCollection(rectangles, facecolors=_PALE_GREEN, linewidths=0))

    measured_meals = [meal for meal in meals if meal["kcal"] is not None]
    unmeasured_meals = [meal for meal in meals if meal["kcal"] is None]
    for series, color, marker in ((measured_meals, _GREEN, "o"), (unmeasured_meals, _AMBER, "x")):
        hours = [_get_hour_of_day(meal["local_start"], meal["local_date"]) for meal in series]
        rows = [row_by_date[meal["local_date"]] for meal in series]
        areas = [_compute_marker_area(meal["kcal"]) for meal in series]
        axes.scatter(hours, rows, areas, color, marker=marker, clip_on=False)

    start_hour = day_starts_at.hour + day_starts_at.minute / 60
    tick_hours = [hour for hour in range(0, 49, 6) if start_hour <= hour <= start_hour + 24]
    axes.set_xticks(tick_hours, [f"{hour % 24:02}:00" for hour in tick_hours])
    axes.set_yticks(range(len(dates)), [f"{local_date:%a} {local_date.day} {local_date:%b}" for local_date in dates])
    axes.set(xlim=(start_hour, start_hour + 24), ylim=(len(dates) - 0.5, -0.5))
    return _label_axes(axes, "Time of day")


def draw_healthiness_trend(meals: Sequence[Row]) -> Figure:
    """Return each meal's `healthiness` and the daily means. Dates are evenly spaced, to omit gaps between waves."""
    axes = _create_axes(height_inches=2.5, left_margin_inches=0.55)
    dates = sorted({meal["local_date"] for meal in meals})
    scores = [meal["healthiness"] for meal in meals]
    daily_means = []
    for local_date in dates:
        daily_scores = [meal["healthiness"] for meal in meals if meal["local_date"] == local_date]
        daily_means.append(sum(daily_scores) / len(daily_scores))
    axes.axhline(AVERAGE_HEALTHINESS, color=_GREY, linestyle=":", linewidth=1)
    axes.scatter([dates.index(meal["local_date"]) for meal in meals], scores, s=22, c=_PALE_GREEN)
    axes.plot(daily_means, "o-", color=_GREEN, markersize=4)
    tick_indices = range(0, len(dates), len(dates) // _MAX_DATE_TICKS + 1)
    axes.set_xticks(tick_indices, [f"{dates[index].day} {dates[index]:%b}" for index in tick_indices])
    axes.set(xlim=(-0.5, len(dates) - 0.5), ylim=(min(25, *scores) - 3, max(75, *scores) + 3))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    return _label_axes(axes, "Day", "Healthiness")


def draw_bland_altman(pairs: Sequence[Pair], agreement: Agreement) -> Figure:
    """Return the Bland-Altman plot of `pairs` of weighed and logged kcal, with the bias and limits of `agreement`."""
    axes = _create_axes(height_inches=3.4, left_margin_inches=0.75)
    axes.axhline(0, color=_PALE_GREY, zorder=0)
    means = [(weighed + logged) / 2 for _, weighed, logged in pairs]
    differences = [logged - weighed for _, weighed, logged in pairs]
    axes.scatter(means, differences, s=14, c=_GREEN, alpha=0.6, linewidths=0)
    lines = (("Bias", agreement.bias, "-"), ("-1.96 SD", agreement.low, "--"), ("+1.96 SD", agreement.high, "--"))
    alignment = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "bottom"}
    for label, kcal, line_style in lines:
        if kcal is not None:
            axes.axhline(kcal, color=_AMBER, linewidth=1, linestyle=line_style)
            axes.text(1, kcal, f"{label}: {kcal:,.0f}", alignment, color=_AMBER, fontsize=_FONT_SIZE_POINTS)
    axes.margins(y=0.12)
    return _label_axes(axes, "Mean of logged and weighed (kcal a meal)", "Logged less weighed (kcal)")


def _create_axes(height_inches: float, left_margin_inches: float) -> Axes:
    """Return the axes of a new figure. Margins are fixed, because Matplotlib's layout engines draw everything twice."""
    left = left_margin_inches / _WIDTH_INCHES
    bottom = _BOTTOM_MARGIN_INCHES / height_inches
    width = 1 - (left_margin_inches + _RIGHT_MARGIN_INCHES) / _WIDTH_INCHES
    height = 1 - (_BOTTOM_MARGIN_INCHES + _TOP_MARGIN_INCHES) / height_inches
    axes = Figure((_WIDTH_INCHES, height_inches)).add_axes((left, bottom, width, height))
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(_GREY)
    axes.tick_params(colors=_GREY, labelsize=_FONT_SIZE_POINTS, length=0, pad=5)
    return axes


def _label_axes(axes: Axes, x_label: str, y_label: str = "") -> Figure:
    """Set the axis labels and return the figure of `axes`."""
    axes.set_xlabel(x_label, color=_GREY, fontsize=_FONT_SIZE_POINTS)
    axes.set_ylabel(y_label, color=_GREY, fontsize=_FONT_SIZE_POINTS)
    assert isinstance(axes.figure, Figure)
    return axes.figure


def _compute_marker_area(kcal: float | None) -> float:
    if kcal is None:
        return _UNMEASURED_MARKER_AREA
    return _MIN_MEAL_MARKER_AREA + min(kcal, _MAX_MARKER_KCAL) / _KCAL_PER_MARKER_AREA


def _get_hour_of_day(local_time: datetime, local_date: date) -> float:
    """Return the hours from 00:00 on `local_date` to `local_time`."""
    return (local_time - datetime.combine(local_date, time())) / timedelta(hours=1)
