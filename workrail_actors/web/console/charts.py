"""Layout of the console's bar charts. Widths are in percent, so that they fit any screen."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

HEIGHT = 170
_LABELS = 4


@dataclass(frozen=True, slots=True)
class BarPart:
    series: str
    value: float
    y: float
    height: float


@dataclass(frozen=True, slots=True)
class Bar:
    day: str
    x: float
    parts: tuple[BarPart, ...]
    labelled: bool


@dataclass(frozen=True, slots=True)
class Chart:
    bars: tuple[Bar, ...]
    bar_width: float
    levels: tuple[tuple[float, float], ...]  # each grid line's value and y


def stacked_bars(days: Mapping[str, Mapping[str, float]], least_step: float) -> Chart:
    """Lay out one stacked bar for each day. `days` gives each day's series, from the bottom up."""
    highest = max(sum(values.values()) for values in days.values())
    least = max(highest / 4, least_step)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    steps = math.ceil(highest / step) or 4
    scale, width = HEIGHT / (steps * step), 100 / len(days)
    bars = []
    for index, (day, values) in enumerate(days.items()):
        parts, y = [], float(HEIGHT)
        for series, value in values.items():
            if value:
                y -= value * scale
                parts.append(BarPart(series, value, round(y, 1), round(value * scale, 1)))
        labelled = (len(days) - 1 - index) % max(len(days) // _LABELS, 2) == 0
        bars.append(Bar(day, index * width, tuple(parts), labelled))
    levels = tuple((n * step, round(HEIGHT - n * step * scale)) for n in range(steps + 1))
    return Chart(tuple(bars), width, levels)
