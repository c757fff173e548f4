"""Line charts as coordinates, which the report's template draws as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Points = Sequence[tuple[float, float]]

WIDTH, HEIGHT = 460, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 446, 10, 210


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    lines: dict[str, Points]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    size: tuple[int, int] = (WIDTH, HEIGHT)


def line_chart(title: str, x_title: str, lines: Mapping[str, Points]) -> Chart:
    """Both axes start at 0. A line with no points is left out."""
    points = [point for line in lines.values() for point in line]
    x_ticks, y_ticks = (_ticks(max((point[axis] for point in points), default=1)) for axis in (0, 1))

    def across(value: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * value / x_ticks[-1], 1)

    def up(value: float) -> float:
        return round(_BOTTOM + (_TOP - _BOTTOM) * value / y_ticks[-1], 1)

    return Chart(
        title,
        x_title,
        {name: [(across(x), up(y)) for x, y in line] for name, line in lines.items() if line},
        [(across(tick), f"{tick:g}") for tick in x_ticks],
        [(up(tick), f"{tick:g}") for tick in y_ticks],
    )


def _ticks(highest: float) -> list[float]:
    """Up to five round steps from 0 that reach `highest`."""
    highest = highest or 1
    power = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(size * power for size in (1, 2, 5, 10, 20) if size * power * 5 >= highest)
    return [round(step * count, 12) for count in range(math.ceil(highest / step - 1e-9) + 1)]
