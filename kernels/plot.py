"""Figures for reports. A figure is plain data of bounded size, stored with the results and drawn later.

Everything ordered is a list, because results are written with sorted keys.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from .arguments import by_arm, finite, numbers, paired
from .errors import InputError
from .signature import Column, kernel

MOST_POINTS = 3000  # in one figure
MOST_NAMES = 200  # strips, intervals, series or groups in one figure
MOST_PANELS = 12
MOST_CATEGORIES = 20
KINDS = ("strip", "intervals", "lines", "scatter", "stacked")
GOLDEN = (5**0.5 - 1) / 2

Figure: TypeAlias = dict[str, Any]


@kernel(metric=True)
def strip(
    values: Mapping[str, Column] | Column,
    *,
    marks: Sequence[float] = (),
    title: str = "",
    x_label: str = "",
    y_label: str = "",
) -> Figure:
    """A strip of points and its mean for each arm, with a dashed line at each of `marks`.

    Missing values are left out. A long column is thinned to evenly spaced quantiles, its extremes among them.
    """
    columns = _named(values, "strip")
    strips = []
    for name, column in columns.items():
        points = _sorted_finite(column, f"strip: {name}")
        mean = float(points.mean()) if len(points) else None
        shown = points[spread(len(points), len(columns))].tolist()
        strips.append({"name": name, "n": len(points), "mean": mean, "points": shown})
    return _figure("strip", title, x_label, y_label, strips=strips, marks=_marks(marks, "strip"))


@kernel(metric=True)
def intervals(
    contrasts: Mapping[str, Mapping[str, Any]],
    *,
    marks: Sequence[float] = (),
    title: str = "",
    x_label: str = "",
    y_label: str = "",
) -> Figure:
    """Each contrast's mean and interval on one scale, with a dashed line at each of `marks`.

    A contrast has `mean`, `low` and `high`. If it has `points`, its per-unit values, they are shown too.
    """
    named = _named(contrasts, "intervals")
    rows = []
    for name, contrast in named.items():
        if not (isinstance(contrast, Mapping) and {"mean", "low", "high"} <= contrast.keys()):
            raise InputError("intervals: needs contrasts over arms, each with mean, low and high")
        estimate = {field: _number(contrast[field], f"intervals: {name}.{field}") for field in ("mean", "low", "high")}
        points = _sorted_finite(contrast.get("points", ()), f"intervals: {name}.points")
        shown = points[spread(len(points), len(named))].tolist()
        rows.append({"name": name, **estimate, "n": len(points), "points": shown})
    return _figure("intervals", title, x_label, y_label, intervals=rows, marks=_marks(marks, "intervals"))


@kernel(metric=True)
def lines(*, title: str = "", x_label: str = "", y_label: str = "", **series: Any) -> Figure:
    """One line for each named series: a `stats.frontier`, or `[x, y] over ARMS`.

    Points are joined from left to right. Those given over arms carry the arms' names.
    """
    drawn = []
    for name, line in _named(series, "lines").items():
        points = _line_points(line, f"lines: {name}")
        points.sort(key=lambda point: point[1:])
        shown = [points[index] for index in spread(len(points), len(series))]
        labels, x, y = ([point[part] for point in shown] for part in range(3))
        drawn.append({"name": name, "x": x, "y": y, "labels": labels})
    return _figure("lines", title, x_label, y_label, series=drawn)


@kernel(metric=True)
def scatter(
    x: Column,
    y: Mapping[str, Column] | Column,
    *,
    marks: Sequence[float] = (),
    title: str = "",
    x_label: str = "",
    y_label: str = "",
) -> Figure:
    """`y` against `x`, in one colour for each arm, with a dashed line at each x in `marks`.

    Rows with a missing value are left out. Long columns are thinned evenly along x, keeping the extremes of both.
    """
    columns = _named(y, "scatter")
    drawn = []
    for name, column in columns.items():
        across, up = paired(x, column, "scatter")
        order = np.lexsort((up, across))
        across, up = across[order], up[order]
        shown = spread(len(up), len(columns))
        if len(up):
            shown = np.union1d(shown, [up.argmin(), up.argmax()])
        drawn.append({"name": name, "n": len(up), "x": across[shown].tolist(), "y": up[shown].tolist()})
    return _figure("scatter", title, x_label, y_label, series=drawn, marks=_marks(marks, "scatter"))


@kernel(metric=True)
def stacked(counts: Mapping[str, Any], *, title: str = "", x_label: str = "", y_label: str = "") -> Figure:
    """Stacked bars from counts nested as panel, group, category; without the first level there is one panel.

    A category that a group lacks, or whose count is missing, counts 0.
    """
    depth = _depth(counts)
    if depth not in (2, 3):
        raise InputError("stacked: counts must be nested as group > category, or as panel > group > category")
    panels = _named(counts if depth == 3 else {"": counts}, "stacked, panels", MOST_PANELS)
    bars = {name: _named(panel, "stacked, groups", MOST_NAMES // len(panels)) for name, panel in panels.items()}
    seen = {category: None for panel in bars.values() for bar in panel.values() for category in bar}
    categories = list(_named(seen, "stacked, categories", MOST_CATEGORIES))
    drawn = []
    for name, panel in bars.items():
        heights = [[_number(bar.get(key), "stacked: a count") or 0.0 for key in seen] for bar in panel.values()]
        if np.min(heights) < 0:
            raise InputError("stacked: a count cannot be negative")
        drawn.append({"name": name, "groups": list(panel), "counts": heights})
    return _figure("stacked", title, x_label, y_label, categories=categories, panels=drawn)


def jitter(count: int, reach: float) -> Column:
    """Offsets by the golden ratio: neighbours in sorted order land far apart, with nothing random."""
    offsets: Column = reach * (2 * ((0.5 + GOLDEN * np.arange(count)) % 1) - 1)
    return offsets


def spread(length: int, series: int) -> Column:
    """Evenly spaced positions from first to last, within one series' share of the points."""
    count = min(length, MOST_POINTS // series)
    return np.arange(count) * (length - 1) // max(count - 1, 1)


def _figure(kind: str, title: str, x_label: str, y_label: str, **content: Any) -> Figure:
    return {"figure": kind, "title": str(title), "x_label": str(x_label), "y_label": str(y_label), **content}


def _named(values: Any, what: str, most: int = MOST_NAMES) -> dict[str, Any]:
    named = {str(name): value for name, value in values.items()} if isinstance(values, Mapping) else {"": values}
    if not 1 <= len(named) <= most:
        raise InputError(f"{what}: can show from 1 to {most}, but got {len(named)}")
    return named


def _depth(counts: Any) -> int | None:
    """How deep the dicts nest; None if that varies."""
    if not isinstance(counts, Mapping):
        return 0
    depths = {_depth(inner) for inner in counts.values()} or {0}
    inner = depths.pop()
    return None if depths or inner is None else inner + 1


def _number(value: Any, what: str) -> float | None:
    number = numbers(value, what)
    if number.ndim:
        raise InputError(f"{what} must be one number")
    return float(number) if np.isfinite(number) else None


def _sorted_finite(column: Any, what: str) -> Column:
    values = numbers(column, what)
    return np.sort(values[np.isfinite(values)])


def _marks(marks: Sequence[float], what: str) -> list[float]:
    values = finite(marks, f"{what}: marks").ravel()
    if len(values) > MOST_NAMES:
        raise InputError(f"{what}: can show {MOST_NAMES} marks, but got {len(values)}")
    return [float(value) for value in values]


def _line_points(line: Any, what: str) -> list[tuple[str, float, float]]:
    match line:
        case {"cost": list(cost), "value": list(value)}:
            return [("", float(x), float(y)) for x, y in zip(*paired(cost, value, what), strict=True)]
        case Mapping() if all(isinstance(pair, list) and len(pair) == 2 for pair in line.values()):
            x, y = ({arm: pair[side] for arm, pair in line.items()} for side in (0, 1))
            return by_arm(x, y, what)
    raise InputError(f"{what} must be a `stats.frontier`, or `[x, y] over ARMS`")
