"""The percentile bootstrap over units, and the summary of a contrast's per-unit values.

A resample's sum adds its slots from first to last; with many units it adds count x value unit by unit, which reads
memory in order. Only the number of units decides, so the bits do not depend on other rows, the threads or the CPU.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arguments import finite, whole
from .errors import InputError

TIE = 1e-8  # a unit's value this close to 0 is tied
ROUNDING = 1e-12  # relative to the replicates: this close to a margin is at it
MANY_UNITS = 4096  # beyond this, looking values up misses the cache
CHUNK_INDICES = 2**19
FEWEST_DRAWS, MOST_DRAWS = 16, 2048  # in one chunk: enough to fill the vector lanes, few enough to reuse memory
CACHED_SUMS = 2**14  # running sums that stay in the cache
DRAW_COST = 8  # drawing one index, in additions
COMPILER_COST = 10**9  # loading the compiled loop, in additions

_additions_asked = 0


@dataclass(frozen=True)
class Bootstrap:
    draws: int
    seed: int
    level: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "draws", whole(self.draws, "bootstrap: draws", least=1))
        object.__setattr__(self, "seed", whole(self.seed, "bootstrap: seed", least=0))
        _check_level(self.level)


def resamples(n: int, plan: Bootstrap, strata: ArrayLike | None = None) -> Iterator[NDArray[np.int32]]:
    """The resamples as unit indices, in chunks of shape (rows, n).

    Stacked, they are `default_rng(seed).integers(n, size=(draws, n))`. With strata, that one call has an upper bound
    for each slot, the size of the slot's stratum, and a draw of j picks the stratum's j-th unit.
    """
    if n < 1:
        raise InputError("bootstrap: there are no units to resample")
    generator = np.random.default_rng(plan.seed)
    rows = min(max(CHUNK_INDICES // n, FEWEST_DRAWS), MOST_DRAWS)
    shapes = ((min(rows, plan.draws - done), n) for done in range(0, plan.draws, rows))
    if strata is None:
        return (generator.integers(n, size=shape, dtype=np.int32) for shape in shapes)  # the draws of int64
    if np.shape(strata) != (n,):
        raise InputError(f"bootstrap: needs one stratum for each of {n} units, not shape {np.shape(strata)}")
    _, stratum, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    members = np.argsort(stratum, kind="stable").astype(np.int32)
    first, size = (np.cumsum(sizes) - sizes)[stratum], sizes[stratum]
    return (members.take(generator.integers(first, first + size, size=shape)) for shape in shapes)


def resampled_sums(values: ArrayLike, plan: Bootstrap, strata: ArrayLike | None = None) -> NDArray[np.float64]:
    """The sum of each row of `values` (k, n) under each resample, as (k, draws)."""
    global _additions_asked
    rows = finite(values, "bootstrap: a unit's value")
    if rows.ndim != 2 or not len(rows):
        raise InputError(f"bootstrap: needs values of shape (rows, units), not {rows.shape}")
    k, n = rows.shape
    chunks = resamples(n, plan, strata)
    # The two loops over slots give the same bits. The compiled one is loaded once this process has enough work for it.
    _additions_asked += (k + DRAW_COST) * n * plan.draws
    if n <= MANY_UNITS and _additions_asked < COMPILER_COST:
        table = np.ascontiguousarray(rows.T)
        return np.concatenate([_sums(table, chunk).T for chunk in chunks], axis=1, out=np.empty((k, plan.draws)))
    from .bootstrap_compiled import sums_by_slot, sums_by_unit

    return (sums_by_slot if n <= MANY_UNITS else sums_by_unit)(rows, chunks, plan.draws)


def interval(replicates: ArrayLike, level: float) -> tuple[float, float]:
    """The central percentile interval, interpolated linearly. Rounding noise does not lift an end off zero."""
    _check_level(level)
    tail = (1 - level) / 2
    values = np.sort(_replicates(replicates))
    ends = np.interp(np.array([tail, 1 - tail]) * (len(values) - 1), np.arange(len(values)), values)
    low, high = np.where(np.abs(ends) <= _noise(values), 0.0, ends)
    return float(low), float(high)


def _noise(replicates: NDArray[np.float64]) -> float:
    return ROUNDING * float(np.abs(replicates).mean())


def p_above(replicates: ArrayLike, margin: float) -> float:
    """The one-sided p-value for the claim that the true value is above `margin`.

    It is (1 + replicates below the margin or at it) / (draws + 1). Rounding noise does not lift one off the margin.
    """
    values = _replicates(replicates)
    reach = finite(margin, "bootstrap: the margin") + _noise(values)
    return (1 + int(np.count_nonzero(values <= reach))) / (len(values) + 1)


def p_below(replicates: ArrayLike, margin: float) -> float:
    """The one-sided p-value for the claim that the true value is below `margin`."""
    return p_above(-_replicates(replicates), -margin)


def describe(x: ArrayLike) -> dict[str, float | int | None]:
    """What a contrast says of its per-unit values. Sums are exact, so the order of the units does not matter."""
    values = np.sort(finite(x, "a unit's value"), axis=None)
    n = len(values)
    if not n:
        raise InputError("there are no units to describe")
    ascending = values.tolist()
    gains, sizes = values[values > 0].tolist(), np.sort(np.abs(values)).tolist()
    positive, negative = int(np.count_nonzero(values > TIE)), int(np.count_nonzero(values < -TIE))
    return {
        "mean": math.fsum(ascending) / n,
        "median": float(np.median(values)),
        "loo_min": math.fsum(ascending[:-1]) / (n - 1) if n > 1 else None,
        "loo_max": math.fsum(ascending[1:]) / (n - 1) if n > 1 else None,
        "top1": _top_share(gains, 1),
        "top3": _top_share(gains, 3),
        "abs_top1": _top_share(sizes, 1),
        "abs_top3": _top_share(sizes, 3),
        "positive": positive,
        "tied": n - positive - negative,
        "negative": negative,
        "n": n,
    }


def _sums(table: NDArray[np.float64], chunk: NDArray[np.int32]) -> NDArray[np.float64]:
    """The sums as (draws, k), from the values as (n, k)."""
    totals = np.zeros((len(chunk), table.shape[1]))
    rows = max(1, CACHED_SUMS // table.shape[1])
    for start in range(0, len(chunk), rows):
        block = totals[start : start + rows]
        for slot in chunk[start : start + rows].T:
            block += table.take(slot, axis=0)
    return totals


def _replicates(replicates: ArrayLike) -> NDArray[np.float64]:
    values = finite(replicates, "bootstrap: the statistic of a resample")
    if values.ndim != 1 or not len(values):
        raise InputError(f"bootstrap: needs one replicate a draw, not shape {values.shape}")
    return values


def _check_level(level: float) -> None:
    if not 0 < finite(level, "bootstrap: level") < 1:
        raise InputError(f"bootstrap: level must lie between 0 and 1, such as 0.95, not {level}")


def _top_share(ascending: list[float], count: int) -> float | None:
    total = math.fsum(ascending)
    return math.fsum(ascending[-count:]) / total if total else None
