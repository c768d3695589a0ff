"""A drill's timeline as SVG: Ready pods in each zone, with the shift shaded and its moments numbered."""

import math
from functools import partial
from html import escape

from shiftbook.durations import format_duration
from shiftbook.measure.chart import POWER_CUT, POWER_RESTORED
from shiftbook.model.drill_report import Chart, DrillReport, GuardTrace
from shiftbook.render.document import Figure, printable
from shiftbook.text import listing

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 900, 380, 70, 870, 100, 335
_COLOURS = ("#0072b2", "#009e73", "#cc79a7", "#56b4e9", "#8c6d31", "#555555")
_SHIFTED, _DOWN = "#d55e00", "#b3261e"
_MARK_GAP, _LANE = 34, 46
_SVG_STYLE = 'fill="none" font-family="sans-serif" font-size="14"'


def chart_figure(drill: DrillReport) -> Figure:
    chart = drill.chart
    x = partial(_x, chart)
    highest = max((count for counts in chart.ready.values() for count in counts), default=0)
    step = _round_step(max(highest, 1) / 4)
    most = step * (highest // step + 1)

    def y(count: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * count / most, 1)

    parts = _background(chart, _HEIGHT, _TOP, _BOTTOM)
    for count in range(0, most + 1, step):
        parts += [f'<path d="M{_LEFT} {y(count)}H{_RIGHT}" stroke="#ddd"/>', _text(_LEFT - 10, y(count), count, "end")]

    # Numbers that would overlap move aside, and a leader ties each to its moment.
    places = [x(mark.seconds) for mark in chart.marks]
    for index in range(1, len(places)):
        places[index] = max(places[index], places[index - 1] + _MARK_GAP)
    for index in reversed(range(len(places))):
        places[index] = min(places[index], places[index + 1] - _MARK_GAP if index + 1 < len(places) else _RIGHT)
    for number, (mark, place) in enumerate(zip(chart.marks, places, strict=True), 1):
        parts.append(f'<path d="M{place} 78L{x(mark.seconds)} {_TOP}V{_BOTTOM}" stroke="#999" stroke-dasharray="3 3"/>')
        parts += [f'<circle cx="{place}" cy="66" r="12" fill="#eee"/>', _text(place, 66, number)]

    for index, (zone, counts) in enumerate(chart.ready.items()):
        colour = _SHIFTED if zone == drill.zone.name else _COLOURS[index % len(_COLOURS)]
        apart = 3 * (index - (len(chart.ready) - 1) / 2)  # so that equal counts do not hide each other
        start = f"M{x(chart.seconds[0])} {y(counts[0]) + apart}"
        steps = "".join(f"H{x(at)}V{y(count) + apart}" for at, count in zip(chart.seconds, counts, strict=True))
        parts.append(f'<path class="zone" d="{start}{steps}" stroke="{colour}" stroke-width="2.5"/>')
        parts.append(_text(_LEFT + index * (_RIGHT - _LEFT) / len(chart.ready), 24, f"━ {zone}", "start", colour))

    names = list(dict.fromkeys(stretch.workload for stretch in chart.down))
    parts.append(f'<rect y="{_HEIGHT}" width="{_WIDTH}" height="{_LANE * len(names)}" fill="#fff"/>')
    for lane, name in enumerate(names):
        top = _HEIGHT + lane * _LANE
        parts.append(_text(x(0), top + 8, f"DOWN {name}", "start", _DOWN))
        for left, right in ((x(one.since), x(one.until)) for one in chart.down if one.workload == name):
            parts.append(
                f'<path class="down" d="M{left} {top + 28}H{max(right, left + 3)}" stroke="{_DOWN}" stroke-width="9"/>'
            )
    alt = f"Ready pods in each zone, around the shift away from {drill.zone.name}"
    if names:
        alt += f". Down: {listing(names)}"
    return _figure(parts, _HEIGHT + _LANE * len(names), alt)


def guard_figure(chart: Chart, guard: GuardTrace) -> Figure:
    """Draws a guard on the chart's time axis, with its limits and its level before the shift."""
    levels = {"max": guard.max, "min": guard.min, "before the shift": guard.before}
    known = [value for value in (*guard.values, *levels.values()) if value is not None]
    low, top, bottom = min(known), 44, 150

    def y(value: float) -> float:
        return round(bottom - 8 - (bottom - top - 16) * (value - low) / (max(known) - low or 1), 1)

    parts, legend = _background(chart, bottom + 45, top, bottom), []
    for name, level in levels.items():
        if level is not None:
            colour = _SHIFTED if name in ("max", "min") else "#555"
            parts.append(f'<path d="M{_LEFT} {y(level)}H{_RIGHT}" stroke="{colour}" stroke-dasharray="6 4"/>')
            legend.append((f"┅ {name}: {level:g}", colour))
    parts += [_text(_LEFT + 230 * place, 22, text, "start", colour) for place, (text, colour) in enumerate(legend)]
    ends, path, joined = [*guard.seconds[1:], max(chart.seconds, default=0)], "", False
    for at, until, value in zip(guard.seconds, ends, guard.values, strict=True):
        if value is not None:  # an unknown stretch is left blank
            path += f"{f'V{y(value)}' if joined else f'M{_x(chart, at)} {y(value)}'}H{_x(chart, max(at, until))}"
        joined = value is not None
    parts.append(f'<path class="guard" d="{path}" stroke="{_COLOURS[0]}" stroke-width="2.5"/>')
    return _figure(parts, bottom + 45, f"Guard {guard.name}, around the shift")


def _x(chart: Chart, seconds: float) -> float:
    first, last = min([0, *chart.seconds]), max([1, *chart.seconds])
    return round(_LEFT + (_RIGHT - _LEFT) * (min(max(seconds, first), last) - first) / (last - first), 1)


def _background(chart: Chart, height: int, top: int, bottom: int) -> list[str]:
    """Draws the background: the shaded shift, and the time axis."""
    last, x = max([1, *chart.seconds]), partial(_x, chart)
    ended = next((mark.seconds for mark in chart.marks if mark.what in (POWER_RESTORED, "The shift ends")), last)
    shaded = "the outage" if any(mark.what == POWER_CUT for mark in chart.marks) else "the shift"
    every = next((n for n in (1, 5, 10, 30, 60, 120, 300, 600, 1800, 3600) if last / n <= 6), 12 * 3600)
    return [
        f'<rect width="{_WIDTH}" height="{height}" fill="#fff"/>',
        f'<rect x="{x(0)}" y="{top}" width="{x(ended) - x(0):.1f}" height="{bottom - top}" fill="#fdeee3"/>',
        _text((x(0) + x(ended)) / 2, bottom - 14, shaded, colour=_SHIFTED),
        *(_text(x(at), bottom + 24, format_duration(at)) for at in range(0, math.floor(last) + 1, every)),
    ]


def _figure(parts: list[str], height: int, alt: str) -> Figure:
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" {_SVG_STYLE}>'
    return Figure(opening + "".join(parts) + "</svg>", alt)


def _text(x: float, y: float, text: object, anchor: str = "middle", colour: str = "#333") -> str:
    content = escape(printable(str(text)))
    return f'<text x="{x}" y="{y}" dy=".35em" text-anchor="{anchor}" fill="{colour}">{content}</text>'


def _round_step(least: float) -> int:
    return next(digit * 10**power for power in range(9) for digit in (1, 2, 5) if digit * 10**power >= least)  # type: ignore[no-any-return]
