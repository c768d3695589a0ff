"""A drill's timeline as SVG: Ready pods in each zone, with the shift shaded and its moments numbered."""

import math
from html import escape

from shiftbook.durations import format_duration
from shiftbook.observe.findings import DrillReport
from shiftbook.report.document import Figure, printable

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 900, 380, 70, 870, 100, 335
_COLOURS = ("#0072b2", "#009e73", "#cc79a7", "#56b4e9", "#8c6d31", "#555555")
_SHIFTED = "#d55e00"
_MARK_GAP = 34
_LOOK = 'fill="none" font-family="sans-serif" font-size="14"'


def chart_figure(drill: DrillReport) -> Figure:
    chart = drill.chart
    first, last = min([0, *chart.seconds]), max([1, *chart.seconds])
    highest = max((count for counts in chart.ready.values() for count in counts), default=0)
    step = _round_step(max(highest, 1) / 4)
    most = step * (highest // step + 1)

    def x(seconds: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (seconds - first) / (last - first), 1)

    def y(count: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * count / most, 1)

    ended = next((mark.seconds for mark in chart.marks if mark.what == "The shift ends"), last)
    parts = [
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="#fff"/>',
        f'<rect x="{x(0)}" y="{_TOP}" width="{x(ended) - x(0):.1f}" height="{_BOTTOM - _TOP}" fill="#fdeee3"/>',
    ]
    for count in range(0, most + 1, step):
        parts += [f'<path d="M{_LEFT} {y(count)}H{_RIGHT}" stroke="#ddd"/>', _text(_LEFT - 10, y(count), count, "end")]
    every = next((n for n in (1, 5, 10, 30, 60, 120, 300, 600, 1800, 3600) if last / n <= 6), 12 * 3600)
    parts += [_text(x(at), _BOTTOM + 24, format_duration(at)) for at in range(0, math.floor(last) + 1, every)]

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

    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" {_LOOK}>'
    alt = f"Ready pods in each zone, around the shift away from {drill.zone.name}"
    return Figure(opening + "".join(parts) + "</svg>", alt)


def _text(x: float, y: float, text: object, anchor: str = "middle", colour: str = "#333") -> str:
    content = escape(printable(str(text)))
    return f'<text x="{x}" y="{y}" dy=".35em" text-anchor="{anchor}" fill="{colour}">{content}</text>'


def _round_step(least: float) -> int:
    return next(digit * 10**power for power in range(9) for digit in (1, 2, 5) if digit * 10**power >= least)  # type: ignore[no-any-return]
