import json
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from caju_dsl.kernels import plot, stats
from caju_dsl.kernels.drawing import draw
from caju_dsl.kernels.errors import InputError

NAME = "_收益 $a$ <b>&"
MARKUP = r"costs $\nonsense$ </svg>"
COST, VALUE = {"FULL": 100, NAME: 0}, {"FULL": 3, NAME: 1}
COLUMN = np.array([3, np.nan, -1, 1])
WORDS = {"title": "Costs", "x_label": "across\x00", "y_label": MARKUP}
FIGURES = [
    plot.strip({NAME: COLUMN, "empty": np.empty(0)}, marks=[0.5], **WORDS),
    plot.intervals(
        {NAME: {"mean": 1, "low": 0, "high": 2, "points": COLUMN}, "none": dict.fromkeys(["mean", "low", "high"])},
        **WORDS,
    ),
    plot.lines(fixed={arm: [COST[arm], VALUE[arm]] for arm in COST}, best=stats.frontier(COST, VALUE), **WORDS),
    plot.scatter(np.arange(4), {NAME: COLUMN, "empty": COLUMN * np.nan}, marks=[1, 2], **WORDS),
    plot.stacked({panel: {0: {NAME: 2, "b": 1}, 1: {"b": 4}} for panel in "wxyz"}, **WORDS),
]


def stored(figure):
    return json.loads(json.dumps(figure, allow_nan=False, sort_keys=True))


@pytest.mark.parametrize("figure", [FIGURES[0], *FIGURES[2:]], ids=lambda figure: figure["figure"])
def test_a_stored_figure_is_drawn_with_its_text_as_text(figure):
    assert stored(figure) == figure
    svg = ElementTree.fromstring(draw(stored(figure)))
    assert {MARKUP, NAME, "across"} <= {text.text for text in svg.findall(".//{*}text")}


def test_bytes_depend_only_on_the_figure():
    figure = plot.scatter(np.arange(4), COLUMN)
    image = draw(figure)
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True, "axes.edgecolor": "red"}):
        assert draw(figure) == image
        assert matplotlib.rcParams["font.size"] == 30
    assert draw(plot.scatter(np.arange(4), -COLUMN)) != image


def test_figures_hold_what_they_were_given():
    strip, intervals, lines, scatter, stacked = FIGURES
    assert strip["strips"][0] == {"name": NAME, "n": 3, "mean": 1, "points": [-1, 1, 3]}
    assert intervals["intervals"][0] == {"name": NAME, "mean": 1, "low": 0, "high": 2, "n": 3, "points": [-1, 1, 3]}
    assert lines["series"] == [
        {"name": "fixed", "x": [0, 100], "y": [1, 3], "labels": [NAME, "FULL"]},
        {"name": "best", "x": [0, 100], "y": [1, 3], "labels": ["", ""]},
    ]
    assert scatter["series"][0] == {"name": NAME, "n": 3, "x": [0, 2, 3], "y": [3, -1, 1]}
    assert stacked["categories"] == [NAME, "b"]
    assert stacked["panels"][0] == {"name": "w", "groups": ["0", "1"], "counts": [[2, 1], [0, 4]]}
    assert plot.stacked({"g": {"a": 1, "b": None}})["panels"] == [{"name": "", "groups": ["g"], "counts": [[1, 0]]}]


def test_long_columns_are_thinned_but_keep_their_extremes_and_mean():
    x, y = np.random.default_rng(0).normal(size=(2, 100_000))
    first, second = plot.strip({"x": x, "y": y})["strips"]
    assert len(first["points"]) + len(second["points"]) == plot.MOST_POINTS
    assert (first["points"][0], first["points"][-1], first["n"]) == (x.min(), x.max(), len(x))
    assert first["mean"] == pytest.approx(x.mean(), abs=1e-15)
    figure = plot.scatter(x, y)
    (series,) = figure["series"]
    assert len(series["x"]) <= plot.MOST_POINTS + 2
    assert (min(series["y"]), max(series["y"]), series["x"][-1]) == (y.min(), y.max(), x.max())
    assert plot.scatter(x[::-1], y[::-1]) == figure


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.strip({"a": ["x"]}), "a must be numbers, not text"),
        (lambda: plot.strip(dict.fromkeys(range(201), COLUMN)), "from 1 to 200, but got 201"),
        (lambda: plot.intervals({"mean": 1, "low": 0, "high": 2}), "needs contrasts over arms"),
        (lambda: plot.lines(), "but got 0"),
        (lambda: plot.lines(a=3), "a must be a `stats.frontier`"),
        (lambda: plot.scatter([1, 2], [1]), "same rows"),
        (lambda: plot.stacked({"a": 1}), "must be nested"),
        (lambda: plot.stacked({"a": {"b": 1}, "c": {"d": {"e": 1}}}), "must be nested"),
        (lambda: plot.stacked({"a": {"b": -1}}), "cannot be negative"),
        (lambda: draw({"figure": "pie"}), "cannot draw a figure of kind 'pie'"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
