"""A line chart that needs no script and no network: inline SVG, or a line of block characters."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from statistics import median

from opwatch.model.units import format_change, format_value, scaled_unit, shown_unit
from opwatch.reports.literal import Html, tag
from opwatch.reports.review.blocks import Chart

_WIDTH, _HEIGHT = 760, 190
_LEFT, _RIGHT, _TOP, _BOTTOM = 78, _WIDTH - 24, 22, _HEIGHT - 24
# An axis spans at least this share of its values, or a flat line's noise would look like events.
_LEAST_SPAN = 0.02
_MOST_DOTS = 120
_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 45


def as_svg(chart: Chart) -> Html:
    low, high = _axis(chart)
    ticks = _ticks(low, high)
    first, last = chart.points[0][0], chart.points[-1][0]

    def x(when: datetime) -> float:
        share = (when - first) / (last - first) if last > first else 1
        return round(_LEFT + min(max(share, 0), 1) * (_RIGHT - _LEFT), 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (value - low) / (high - low) * (_BOTTOM - _TOP), 1)

    start = x(chart.period_start)
    parts = [_shape("rect", "period", x=start, y=_TOP, width=_RIGHT - start, height=_BOTTOM - _TOP)]
    for tick, label in zip(ticks, _tick_labels(chart, ticks), strict=True):
        parts.append(_shape("line", "grid", x1=_LEFT, x2=_RIGHT, y1=y(tick), y2=y(tick)))
        parts.append(_shape("text", "end", label, x=_LEFT - 8, y=y(tick) + 4))
    for when, label in _dates(first, last):
        parts.append(_shape("text", "middle", label, x=x(when), y=_HEIGHT - 6))
    for number, (when, label) in enumerate(chart.marks):
        parts.append(_shape("line", "mark", x1=x(when), x2=x(when), y1=_TOP - 4, y2=_BOTTOM))
        # The first label ends at its line and a second begins at its own, so they never overlap.
        side = "start" if number else "end"
        parts.append(_shape("text", side, label, x=min(x(when), _WIDTH - 44 * number), y=_TOP - 8))
    line = " ".join(f"{x(when)},{y(value)}" for when, value in chart.points)
    parts.append(tag("polyline", points=line))
    for when, value in chart.points if len(chart.points) <= _MOST_DOTS else ():
        tip = tag("title", f"{when.astimezone(UTC):%Y-%m-%d}: {_spelled(chart, value)}")
        parts.append(_shape("circle", "", tip, cx=x(when), cy=y(value), r=2.6))
    size = f"0 0 {_WIDTH} {_HEIGHT}"
    return tag("svg", *parts, viewBox=size, role="img", aria_label=f"{chart.title} {span(chart)}")


def as_bars(chart: Chart) -> str:
    """Where there are too many points, each bar is the median of several."""
    values, (low, high) = [value for _, value in chart.points], _axis(chart)
    each = math.ceil(len(values) / _MOST_BARS)
    levels = [median(values[at : at + each]) for at in range(0, len(values), each)]
    shares = ((level - low) / (high - low) for level in levels)
    return "".join(_BARS[round(share * (len(_BARS) - 1))] for share in shares)


def span(chart: Chart) -> str:
    first, last = (
        f"{_spelled(chart, value)} on {when.astimezone(UTC):%Y-%m-%d}"
        for when, value in (chart.points[0], chart.points[-1])
    )
    return f"From {first} to {last}."


def _spelled(chart: Chart, value: float) -> str:
    return format_change(value) if chart.unit is None else format_value(value, chart.unit)


def _shape(name: str, style: str, *parts: str, **numbers: float) -> Html:
    return tag(name, *parts, style=style, tip="", **{k: f"{v:g}" for k, v in numbers.items()})


def _axis(chart: Chart) -> tuple[float, float]:
    values = [value for _, value in chart.points]
    low, high = min(values), max(values)
    least = _LEAST_SPAN * (1 if chart.unit is None else high or 1)
    margin = max(least - (high - low), (high - low) / 8) / 2
    return low - margin, high + margin


def _ticks(low: float, high: float) -> list[float]:
    """Two to six round values, evenly spaced."""
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(power * times for times in (1, 2, 5, 10, 20) if power * times * 5 >= high - low)
    return [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _tick_labels(chart: Chart, ticks: list[float]) -> list[str]:
    if chart.unit is None:
        return [f"{100 * tick:+g}%" if tick else "0%" for tick in ticks]
    size, name = scaled_unit(ticks[-1], chart.unit)
    return [f"{tick / size:,g} {shown_unit(name)}" for tick in ticks]


def _dates(first: datetime, last: datetime) -> Iterator[tuple[datetime, str]]:
    """Whole days after the first point, so that a label stands under its night."""
    days = (last - first).days
    if not days:
        yield from ((when, f"{when.astimezone(UTC):%H:%M}") for when in (first, last))
        return
    for day in range(0, days + 1, math.ceil(days / 7)):
        when = first + timedelta(days=day)
        yield when, f"{when.astimezone(UTC):%b %d}" if days < 366 else f"{when:%b %Y}"
