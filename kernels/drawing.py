"""Turns the figures of `plot` into SVG. The same figure gives the same bytes, whatever the user's matplotlibrc.

`intervals` are not among them: the report draws those as it draws contrasts, without matplotlib.
"""

import io
import re
import textwrap
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.figure
import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .errors import InputError
from .plot import Figure, jitter

Canvas = matplotlib.figure.Figure

INK, MUTED, RULE, GRID = "#1f2933", "#616e7c", "#9aa5b1", "#e9edf1"
# Okabe and Ito's palette, which stays distinct for colour-blind readers.
COLOURS = ("#0072b2", "#e69f00", "#cc79a7", "#009e73", "#d55e00", "#56b4e9", "#7b8794", "#f0e442")
MARKERS = "osD^vPX"
HATCHES = ("", "//", "..")
WIDTH, HEIGHT = 6.2, 3.3  # inches
NAME_LETTERS, AXIS_LETTERS = 28, 72
MOST_LABELS = 8  # of points on one line, or of counted bars in one panel
PANELS_ACROSS = 3
NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
STYLE = {
    "font.size": 9.5,
    "text.color": INK,
    "text.parse_math": False,
    "axes.axisbelow": True,
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.labelpad": 7,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "grid.color": GRID,
    "legend.frameon": False,
    "xtick.color": RULE,
    "xtick.labelcolor": INK,
    "ytick.color": RULE,
    "ytick.labelcolor": INK,
    "figure.constrained_layout.h_pad": 0.09,
    "figure.constrained_layout.w_pad": 0.12,
    "svg.fonttype": "none",
    "svg.hashsalt": "caju",
}

_style_lock = threading.Lock()  # matplotlib's settings belong to the process


def draw(figure: Figure) -> bytes:
    """Text stays text, for the reader's fonts. The title is left to the caption, where it can wrap."""
    if figure["figure"] not in PAINTERS:
        raise InputError(f"cannot draw a figure of kind {figure['figure']!r}; the kinds are {', '.join(PAINTERS)}")
    image = io.BytesIO()
    with _style_lock, matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        canvas = Canvas(figsize=(WIDTH, HEIGHT), layout="constrained")
        PAINTERS[figure["figure"]](canvas, figure)
        canvas.savefig(image, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
    return image.getvalue()


def _strip(canvas: Canvas, figure: Figure) -> None:
    axes, strips = _axes(canvas, figure), figure["strips"]
    for place, strip in enumerate(strips):
        _dots(axes, place + jitter(len(strip["points"]), 0.2), strip["points"], _colour(place))
        if strip["mean"] is not None:
            axes.plot([place - 0.3, place + 0.3], [strip["mean"]] * 2, color=INK, linewidth=1.8)
    _name_columns(axes, [strip["name"] for strip in strips], AXIS_LETTERS)
    _rules(axes.axhline, axes.get_ylim(), figure["marks"])
    _note(axes, "bar: mean", *_thinning(strips, "points"))


def _lines(canvas: Canvas, figure: Figure) -> None:
    axes = _axes(canvas, figure)
    handles = []
    for index, line in enumerate(figure["series"]):
        marker = MARKERS[index % len(MARKERS)]
        handles += axes.plot(line["x"], line["y"], color=_colour(index), marker=marker, markersize=4, linewidth=1.6)
        if len(line["x"]) <= MOST_LABELS:
            for label, *point in zip(line["labels"], line["x"], line["y"], strict=True):
                style: dict[str, Any] = {"size": 8, "color": MUTED, "textcoords": "offset points", "va": "top"}
                axes.annotate(_text(label, NAME_LETTERS), (point[0], point[1]), (4, -4), **style)
    axes.margins(0.07)
    _legend(canvas, handles, [line["name"] for line in figure["series"]])


def _scatter(canvas: Canvas, figure: Figure) -> None:
    axes, series = _axes(canvas, figure), figure["series"]
    handles = [
        _dots(axes, each["x"], each["y"], _colour(index), marker=MARKERS[index % len(MARKERS)])
        for index, each in enumerate(series)
    ]
    _rules(axes.axhline, axes.get_ylim(), ())
    _rules(axes.axvline, None, figure["marks"])
    _legend(canvas, handles, [each["name"] for each in series])
    _note(axes, *_thinning(series, "x"))


def _stacked(canvas: Canvas, figure: Figure) -> None:
    panels = figure["panels"]
    across = min(len(panels), PANELS_ACROSS)
    down = -(-len(panels) // across)
    canvas.set_figheight(HEIGHT * (1 + down) / 2)
    grid = canvas.subplots(down, across, sharey=True, squeeze=False)
    for axes, panel in zip(grid.flat, panels, strict=False):
        handles = _bars(axes, np.array(panel["counts"]))
        _name_columns(axes, panel["groups"], AXIS_LETTERS // across)
        axes.set(title=_text(panel["name"], NAME_LETTERS), xlabel=_text(figure["x_label"], AXIS_LETTERS // across))
    for unused in grid.flat[len(panels) :]:
        unused.remove()
    for axes in grid[:, 0]:
        axes.set_ylabel(_text(figure["y_label"], AXIS_LETTERS // 2))
    _legend(canvas, handles, figure["categories"])


def _bars(axes: Axes, counts: Any) -> list[Any]:
    handles = []
    for index, (heights, tops) in enumerate(zip(counts.T, counts.cumsum(axis=1).T, strict=True)):
        look = {"color": _colour(index), "edgecolor": "white", "hatch": HATCHES[index // len(COLOURS)]}
        handles.append(axes.bar(range(len(counts)), heights, 0.68, tops - heights, **look))  # type: ignore[arg-type]
        if len(counts) <= MOST_LABELS:
            fitting = [f"{height:g}" if height > counts.sum(axis=1).max() / 20 else "" for height in heights]
            axes.bar_label(handles[-1], fitting, label_type="center", size=8, color="white", weight="bold")
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=not (counts % 1).any()))
    axes.grid(axis="y")
    return handles


def _axes(canvas: Canvas, figure: Figure) -> Axes:
    axes = canvas.subplots()
    axes.set(xlabel=_text(figure["x_label"], AXIS_LETTERS), ylabel=_text(figure["y_label"], AXIS_LETTERS // 2))
    axes.locator_params(axis="y", nbins=6)
    axes.grid(axis="y")
    return axes


def _dots(axes: Axes, x: Any, y: Any, colour: str, marker: str = "o") -> Artist:
    crowding = max(1, len(x) / 150) ** 0.3
    return axes.scatter(x, y, 22 / crowding, colour, marker=marker, alpha=0.7 / crowding**0.5, linewidths=0)


def _rules(rule: Callable[..., Any], span: tuple[float, float] | None, marks: Sequence[float]) -> None:
    """A dashed line at each mark, and a solid one at zero if `span` crosses it."""
    if span and span[0] < 0 < span[1]:
        rule(0, color=RULE, linewidth=0.9, zorder=0.9)
    for mark in marks:
        rule(mark, color=MUTED, linewidth=0.9, linestyle=(0, (4, 3)), zorder=0.9)


def _name_columns(axes: Axes, names: Sequence[str], room: int) -> None:
    crowded = len(names) * (max(map(len, names)) + 2) > room
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axes.set_xticks(range(len(names)), [_text(name, NAME_LETTERS) for name in names], **slant)
    axes.set_xlim(-0.6, len(names) - 0.4)
    axes.tick_params(axis="x", length=0, pad=6)


def _legend(canvas: Canvas, handles: Sequence[Any], names: Sequence[str]) -> None:
    if any(names):
        columns = max(1, AXIS_LETTERS // (min(max(map(len, names)), NAME_LETTERS) + 8))
        legend = canvas.legend(handles, ["-"] * len(names), loc="outside lower center", ncols=columns)
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set_text(_text(name, NAME_LETTERS))  # set afterwards: matplotlib drops names that start with "_"


def _thinning(series: Sequence[dict[str, Any]], points: str) -> list[str]:
    shown, total = sum(len(each[points]) for each in series), sum(each["n"] for each in series)
    return [f"{shown:,} of {total:,} points shown"] if shown < total else []


def _note(axes: Axes, *notes: str) -> None:
    axes.set_title("; ".join(notes), loc="right", size=8, color=MUTED)


def _colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def _text(text: str, letters: int) -> str:
    return textwrap.fill(NOT_IN_XML.sub(" ", text), letters, max_lines=3, placeholder="\N{HORIZONTAL ELLIPSIS}")


PAINTERS = {"strip": _strip, "lines": _lines, "scatter": _scatter, "stacked": _stacked}
