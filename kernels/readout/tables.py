"""A blend weight for each bin of a few pixel features."""

import math
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from ..arguments import finite, whole
from ..errors import InputError
from ..signature import Cells, Pixels, kernel
from .cells import images, is_valid, scored_weights

DEPTH_FLOOR = 1e-6
FLAG_EDGE = 0.5
MOST_BINS = 1_000_000


class Table(TypedDict):
    edges: list[list[float]]  # one ascending list a feature
    weights: list[float]  # one a bin; the last feature varies fastest


@kernel(cell=True)
def table(*, edges: Sequence[Sequence[float]], weights: Sequence[float]) -> Table:
    """Blend weights as a table: each feature's bin edges, and one weight a bin, the last feature varying fastest."""
    sides = [finite(side, "table: edges") for side in edges]
    if not sides or any(side.ndim != 1 or (np.diff(side) < 0).any() for side in sides):
        raise InputError("table: edges must hold one ascending list for each feature")
    values, bins = finite(weights, "table: weights").ravel(), [len(side) + 1 for side in sides]
    if len(values) != math.prod(bins):
        raise InputError(
            f"table: the edges make {' x '.join(map(str, bins))} bins, but {len(values)} weights are given"
        )
    if ((values < 0) | (values > 1)).any():
        raise InputError("table: a weight must lie between 0 and 1")
    return Table(edges=[side.tolist() for side in sides], weights=values.tolist())


@kernel(cell=True)
def lookup(table: Table, bins: Sequence[Pixels]) -> Pixels:
    """Each pixel's weight, from the features in `bins`. A feature's bin is the count of edges at most its value."""
    if len(bins) != len(table["edges"]):
        raise InputError(f"lookup: the table has edges for {len(table['edges'])} features, but {len(bins)} are given")
    features = [finite(feature, "lookup: a feature") for feature in images(bins, "lookup: the features")]
    return np.take(table["weights"], _flat_bin(table["edges"], features))


@kernel()
def fit_table(rows: Cells[Any], *, bins: Sequence[int], grid: int, empty: float) -> Table:
    """Fit a table on cells of `[features, r7, f7, covered, truth]`, to blend as r7^(1 - w) f7^w.

    Feature i gets `bins[i]` bins of equal count over the covered pixels with valid truth; a true-or-false feature with
    2 bins is split into false and true. Each bin takes, of `grid` even steps from 0 to 1, the smallest weight with the
    least AbsRel, where every unit counts the same. A bin with no pixel takes `empty`.
    """
    counts = [whole(count, "fit_table: a count of bins", least=1) for count in bins]
    candidates = np.arange(whole(grid, "fit_table: grid", least=2)) / (grid - 1)
    total = math.prod(counts)
    if total * len(candidates) > MOST_BINS:
        raise InputError(f"fit_table: bins times grid is {total * len(candidates):,}, and the limit is {MOST_BINS:,}")
    cells = [_usable(cell, len(counts), f"fit_table, unit {unit}") for unit, cell in zip(rows.units, rows, strict=True)]
    weights = scored_weights(rows, [valid > 0 for _, valid in cells], "fit_table")
    if not any(pixels.size for pixels, _ in cells):
        raise InputError("fit_table: no covered pixel has valid truth")
    edges = [_edges(np.concatenate([pixels[i] for pixels, _ in cells]), count) for i, count in enumerate(counts)]
    errors, seen = np.zeros((len(candidates), total)), np.zeros(total, bool)
    for ((*features, log_error, log_step), valid), weight in zip(cells, weights, strict=True):
        flat = _flat_bin(edges, features)
        seen[flat] = True
        for error, w in zip(errors, candidates, strict=True):
            error += np.bincount(flat, np.abs(np.expm1(log_error + w * log_step)), total) * (weight / max(valid, 1))
    return table(edges=edges, weights=np.where(seen, candidates[errors.argmin(axis=0)], empty).tolist())


def _usable(cell: Any, features: int, what: str) -> tuple[Pixels, int]:
    """At the covered, valid pixels: the features, log(r7 / truth) and log(f7 / r7). Then the count of valid pixels."""
    if len(cell) != 5 or len(cell[0]) != features:
        raise InputError(f"{what}: a cell must be [[{features} features, as in `bins`], r7, f7, covered, truth]")
    *channels, covered, truth = images([*cell[0], *cell[1:]], f"{what}: the parts of a cell")
    valid = is_valid(truth)
    used = valid & (finite(covered, f"{what}: covered") != 0)
    pixels = finite([channel[used] for channel in channels], f"{what}: a feature or depth")
    log_r7, log_f7 = np.log(pixels[-2:].clip(DEPTH_FLOOR))
    pixels[-2:] = log_r7 - np.log(truth[used]), log_f7 - log_r7
    return pixels, int(valid.sum())


def _edges(feature: Pixels, count: int) -> list[float]:
    if count == 2 and ((feature == 0) | (feature == 1)).all():
        return [FLAG_EDGE]
    return [float(edge) for edge in np.quantile(feature, np.arange(1, count) / count, overwrite_input=True)]


def _flat_bin(edges: Sequence[Sequence[float]], features: Sequence[Pixels]) -> Pixels:
    bins = [np.searchsorted(side, feature, side="right") for side, feature in zip(edges, features, strict=True)]
    return np.asarray(np.ravel_multi_index(bins, [len(side) + 1 for side in edges]))
