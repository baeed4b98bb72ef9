"""Percentile intervals of 8 contrasts beside `scipy.stats.bootstrap`, which draws the same resamples."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from caju_dsl.kernels.bootstrap import Bootstrap, interval, resampled_sums

from .harness import Row, median_seconds

CONTRASTS = 8
PLAN = Bootstrap(draws=10_000, seed=20260928, level=0.95)
PEER = "scipy.stats.bootstrap"
PEER_BATCH_INDICES = (2**12, 2**14, 2**16, 2**18, 2**20)
PEER_TRIAL_INDICES = 2**21

Values = NDArray[np.float64]


def ours(values: Values) -> Values:
    return np.array([interval(means, PLAN.level) for means in resampled_sums(values, PLAN) / values.shape[1]])


def peer(values: Values, batch: int, draws: int = PLAN.draws) -> Values:
    generator = np.random.default_rng(PLAN.seed)
    result = stats.bootstrap(
        (values,), np.mean, n_resamples=draws, batch=batch, vectorized=True, axis=-1, method="percentile", rng=generator
    )
    return np.transpose(result.confidence_interval)


def best_batch(values: Values) -> int:
    units = values.shape[1]
    draws = min(PLAN.draws, PEER_TRIAL_INDICES // units)
    batches = {max(1, indices // units) for indices in PEER_BATCH_INDICES}
    return min(batches, key=lambda batch: median_seconds(partial(peer, values, batch, draws), repeats=3))


def once(work: Callable[[], Values]) -> tuple[float, Values]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def contrasts(units: int) -> Values:
    return np.random.default_rng(units).normal(size=(CONTRASTS, units))


def rows() -> Iterator[Row]:
    job = f"bootstrap, {CONTRASTS} contrasts, {{:,}} units, {PLAN.draws:,} draws".format
    values = contrasts(34)
    batch = best_batch(values)
    np.testing.assert_allclose(ours(values), peer(values, batch), rtol=0, atol=1e-14)
    seconds, peer_seconds = (median_seconds(work, 21) for work in (partial(ours, values), partial(peer, values, batch)))
    yield Row(job(34), seconds, PEER, peer_seconds, f"the peer at its best batch, {batch}")

    values = contrasts(10_000)
    batch = best_batch(values)
    peer_seconds, expected = once(partial(peer, values, batch))
    np.testing.assert_allclose(ours(values), expected, rtol=0, atol=1e-14)
    seconds = median_seconds(partial(ours, values), repeats=3)
    yield Row(job(10_000), seconds, PEER, peer_seconds, f"the peer at its best batch, {batch}")

    for units in (50_000, 500_000):
        seconds, _ = once(partial(ours, contrasts(units)))
        yield Row(job(units), seconds, note=f"{seconds / units / PLAN.draws * 1e9:.1f} ns an index")
