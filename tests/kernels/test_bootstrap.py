import csv
import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from caju_dsl.kernels import bootstrap
from caju_dsl.kernels.bootstrap import Bootstrap, describe, interval, p_above, p_below, resampled_sums, resamples
from caju_dsl.kernels.errors import InputError

PLAN = Bootstrap(draws=2000, seed=20260928, level=0.95)
MANY = bootstrap.MANY_UNITS + 1


@pytest.fixture(params=["numpy", "compiled"])
def loop(request, monkeypatch):
    monkeypatch.setattr(bootstrap, "COMPILER_COST", np.inf if request.param == "numpy" else 0)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def mean_intervals(values, plan=PLAN):
    return [interval(sums / len(values[0]), plan.level) for sums in resampled_sums(values, plan)]


def stacked(n, plan, strata=None):
    return np.concatenate(list(resamples(n, plan, strata)))


def test_published_contrasts(shared, loop):
    published = json.loads((shared / "data/published/published.json").read_text())["gate0"]["contrasts"]
    places = list(csv.DictReader((shared / "data/published/gate0_places.csv").read_text().splitlines()))
    values = np.array([[float(place[name]) for place in places] for name in published])
    intervals = mean_intervals(values, Bootstrap(10000, 20260928, 0.95))
    assert len(intervals) == 8
    for x, bounds, expected in zip(values, intervals, published.values(), strict=True):
        found = describe(x)
        found |= {"ci95": bounds, "positive_top1_share": found["top1"], "positive_top3_share": found["top3"]}
        found["positive_tied_negative"] = [found["positive"], found["tied"], found["negative"]]
        for field, value in expected.items():
            assert found[field] == pytest.approx(value, rel=0, abs=1e-14), field


@pytest.mark.parametrize(("n", "draws"), [(1, 5), (33, 5000), (MANY, 300)])
def test_chunks_are_the_stream_of_one_call(n, draws):
    assert np.array_equal(stacked(n, Bootstrap(draws, 7, 0.9)), np.random.default_rng(7).integers(n, size=(draws, n)))


@pytest.mark.parametrize(("n", "draws"), [(2, 50), (34, 2500), (MANY, 300)])
def test_intervals_equal_scipy(loop, n, draws):
    values = normal(3, n)
    expected = stats.bootstrap(
        (values,), np.mean, axis=-1, n_resamples=draws, confidence_level=0.9, method="percentile", rng=5
    ).confidence_interval
    np.testing.assert_allclose(mean_intervals(values, Bootstrap(draws, 5, 0.9)), np.transpose(expected), atol=1e-14)


def test_few_units_are_added_slot_by_slot(loop):
    values, plan = normal(11, 37), Bootstrap(2049, 1, 0.9)
    assert np.array_equal(resampled_sums(values, plan), values[:, stacked(37, plan)].cumsum(axis=-1)[..., -1])


def test_many_units_are_added_unit_by_unit():
    values, plan = normal(3, MANY), Bootstrap(130, 1, 0.9)
    counts = np.array([np.bincount(resample, minlength=MANY) for resample in stacked(MANY, plan)])
    assert np.array_equal(resampled_sums(values, plan), (values[:, None] * counts).cumsum(axis=-1)[..., -1])


@pytest.mark.parametrize("n", [34, MANY])
def test_other_rows_threads_and_the_global_generator_change_no_bit(loop, n, monkeypatch):
    values, plan = normal(203, n), Bootstrap(150, 3, 0.95)
    together = resampled_sums(values, plan)
    np.random.random(5)
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    for rows in (slice(0, 1), slice(5, 14), slice(202, 203)):
        assert resampled_sums(values[rows], plan).tobytes() == together[rows].tobytes()


@pytest.mark.parametrize("n", [40, MANY])
def test_strata_refill_each_slot_from_its_own_stratum(loop, n):
    plan, values = Bootstrap(200, 2, 0.95), normal(2, n)
    strata = np.append(np.random.default_rng(0).choice([9, -1, 4], n - 1), 100)
    drawn = stacked(n, plan, strata)
    members = [np.flatnonzero(strata == stratum) for stratum in strata]
    picks = np.random.default_rng(2).integers([len(each) for each in members], size=(200, n))
    assert np.array_equal(drawn.T, [each[pick] for each, pick in zip(members, picks.T, strict=True)])
    np.testing.assert_allclose(resampled_sums(values, plan, strata), values[:, drawn].sum(axis=-1), atol=1e-11)
    assert np.array_equal(resampled_sums(values, plan, np.full(n, 3)), resampled_sums(values, plan))


def test_memory_does_not_grow_with_the_draws():
    values = normal(1, 20_000)
    resampled_sums(values, Bootstrap(1, 1, 0.95))
    tracemalloc.start()
    resampled_sums(values, Bootstrap(1000, 1, 0.95))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 20_000 * 1000 / 4


def test_a_small_job_loads_no_heavy_library():
    script = (
        "import sys; from caju_dsl.kernels import bootstrap as b, plot, readout, stats\n"
        "b.resampled_sums([range(200)] * 8, b.Bootstrap(10000, 1, 0.95))\n"
        "print(sorted({'matplotlib', 'numba', 'scipy', 'torch'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_intervals_cover_and_p_values_keep_their_size():
    studies = resampled_sums(normal(1000, 120) + 0.3, Bootstrap(999, 1, 0.95)) / 120
    covered = np.mean([low <= 0.3 <= high for low, high in (interval(means, 0.95) for means in studies)])
    assert 0.925 < covered < 0.965
    for p_value in (p_above, p_below):
        assert 0.03 < np.mean([p_value(means, 0.3) <= 0.05 for means in studies]) < 0.08


def test_p_values_count_replicates_at_the_margin():
    assert p_above([-1, 0, 1, 2], 0) == 3 / 5
    assert p_below([-1, 0, 1, 2], 0) == 4 / 5
    assert p_above([1, 2, 3], 0) == 1 / 4
    assert p_above([0.1 + 0.2, 1, 2], 0.3) == p_below([0.3, -1, -2], 0.1 + 0.2) == 2 / 4
    assert p_above([1e-20, 2e-20, 3e-20], 0) == 1 / 4


def test_all_differences_zero(loop):
    assert mean_intervals(np.zeros((1, 34))) == [(0, 0)]
    assert p_above(np.zeros(99), 0) == p_below(np.zeros(99), 0) == 1
    shares = dict.fromkeys(["top1", "top3", "abs_top1", "abs_top3"])
    zeros = dict.fromkeys(["mean", "median", "loo_min", "loo_max", "positive", "negative"], 0)
    assert describe(np.zeros(34)) == shares | zeros | {"tied": 34, "n": 34}


def test_describe_by_hand():
    assert describe([4, -8, 1, 2, 1, 0]) == {
        **{"mean": 0, "median": 1, "loo_min": -0.8, "loo_max": 1.6},
        **{"top1": 0.5, "top3": 7 / 8, "abs_top1": 0.5, "abs_top3": 14 / 16},
        **{"positive": 4, "tied": 1, "negative": 1, "n": 6},
    }
    assert describe([1e-8, -1e-8, 2e-8])["tied"] == 2
    assert describe([2.0])["loo_min"] is describe([2.0])["loo_max"] is None


@given(st.permutations([1e16, 1.0, -1e16]))
def test_huge_values_cancel_exactly_in_any_order(x):
    assert describe(x)["mean"] == 1 / 3
    assert describe(x) == describe(sorted(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Bootstrap(0, 1, 0.95), "draws must be a whole number of at least 1, not 0"),
        (lambda: Bootstrap(10, 1.5, 0.95), "seed must be a whole number"),
        (lambda: Bootstrap(10, 1, 95), "level must lie between 0 and 1"),
        (lambda: resampled_sums([[1, np.nan]], PLAN), "missing or infinite"),
        (lambda: resampled_sums([[]], PLAN), "no units"),
        (lambda: resampled_sums([1, 2], PLAN), "shape"),
        (lambda: resampled_sums([[1, 2]], PLAN, [0]), "one stratum for each of 2 units"),
        (lambda: interval([1, np.nan], 0.95), "missing or infinite"),
        (lambda: describe([]), "no units"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_rounding_noise_does_not_lift_an_interval_off_zero():
    replicates = [0.1 + 0.2 - 0.3] * 10 + [0.25] * 90
    assert replicates[0] > 0
    assert bootstrap.interval(replicates, 0.95) == (0, 0.25)
