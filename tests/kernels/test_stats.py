import csv
import json

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from statsmodels.stats.multitest import multipletests

from caju_dsl.kernels import stats
from caju_dsl.kernels.errors import InputError

COST = {"OFF": 0, "SHORT": 10, "FULL": 100}
small = st.integers(-3, 3)


def columns(first, second):
    return st.lists(st.tuples(first, second), min_size=1, max_size=30).map(
        lambda rows: [np.array(column) for column in zip(*rows, strict=True)]
    )


@pytest.fixture
def gate0(shared):
    return json.loads((shared / "data/published/published.json").read_text())["gate0"]


@pytest.fixture
def episodes(shared):
    rows = list(csv.DictReader((shared / "data/published/gate0_episodes.csv").read_text().splitlines()))
    return {name: np.array([float(row[name]) for row in rows]) for name in rows[0] if name.startswith(("U_", "resid"))}


@pytest.fixture
def utility(episodes):
    return {"OFF": 0, "SHORT": episodes["U_SHORT"], "FULL": episodes["U_FULL"]}


def test_holm_equals_statsmodels():
    p = [0.04, 0.01, 0.01, 0.6, 0.0, 0.011, 0.55]
    named = dict(zip("gfedcba", p, strict=True))
    assert stats.holm(**named) == pytest.approx(dict(zip(named, multipletests(p, method="holm")[1], strict=True)))


@given(columns(small, small))
def test_correlations_equal_scipy(pair):
    for ours, peer in ((stats.pearson, scipy.stats.pearsonr), (stats.spearman, scipy.stats.spearmanr)):
        defined = len(pair[0]) >= 3 and all(map(np.ptp, pair))
        assert ours(*pair) == (pytest.approx(peer(*pair).statistic, abs=1e-14) if defined else None)


def test_correlations_drop_pairs_that_are_not_finite_and_survive_any_scale():
    assert stats.spearman([1, np.nan, 2, 3, 0], [1, 0, 4, 9, np.inf]) == 1
    assert stats.pearson([1, np.nan, 2], [1, 2, 3]) is None
    assert stats.pearson([0.1] * 3, [1, 2, 3]) is None
    assert stats.pearson([1e200, 2e200, 3e200], [3e-200, 2e-200, 1e-200]) == pytest.approx(-1)


@given(columns(small, st.booleans()))
def test_auc_equals_scikit_learn(pair):
    score, label = pair
    expected = pytest.approx(metrics.roc_auc_score(label, score)) if len(set(label)) == 2 else None
    assert stats.auc(score, label) == stats.auc(score, label.astype(float)) == expected


@given(columns(small, small))
def test_macro_f1_equals_scikit_learn(pair):
    predicted, label = pair
    expected = pytest.approx(metrics.f1_score(label, predicted, average="macro"))
    assert stats.macro_f1(predicted, label.astype(float)) == expected
    assert stats.macro_f1(predicted.astype(str), label.astype(str).astype(object)) == expected


def test_frontier_drops_dominated_arms():
    cost = {"dear": 9, "worse twin": 1, "cheap": 1, "no gain": 5, "noise": 6}
    value = {"dear": 3, "worse twin": 0, "cheap": 1, "no gain": 1, "noise": 1 + 2e-16}
    assert stats.frontier(cost, value) == {"arms": ["cheap", "dear"], "cost": [1, 9], "value": [1, 3]}


def test_advantage_mixes_only_the_fixed_arms():
    found = stats.advantage(
        {"a": 2, "b": 60},
        {"a": 1, "b": 9},
        fixed_cost=COST,
        fixed_value={"OFF": 0, "SHORT": 0.5, "FULL": 10},
        budgets=[1, 2.5, 50, 60, 200],
    )
    assert found == pytest.approx({"2.5": 0.75, "50": -4, "60": 3, "200": -1})


def test_published_in_sample_pareto_advantage(gate0, utility):
    cost, value = {}, {}
    for price in [0, *np.logspace(-8, -3, 51)]:
        net = {arm: utility[arm] - price * COST[arm] for arm in COST}
        best = [text.split(" > ")[0] for text in stats.ranking(net, COST)]
        cost[price] = np.mean([COST[arm] for arm in best])
        value[price] = np.mean([np.broadcast_to(utility[arm], 68)[row] for row, arm in enumerate(best)])
    fixed = {"fixed_cost": COST, "fixed_value": {arm: np.mean(each) for arm, each in utility.items()}}
    expected = pytest.approx(gate0["pareto_advantage"]["in_sample"], rel=0, abs=1e-15)
    assert stats.advantage(cost, value, **fixed, budgets=[5, 10, 25, 50, 100]) == expected
    front = stats.frontier(cost, value)
    cost, value = (dict(zip(front["arms"], front[side], strict=True)) for side in ("cost", "value"))
    assert stats.advantage(cost, value, **fixed, budgets=[5, 10, 25, 50, 100]) == expected


def test_published_rankings_terciles_and_correlations(gate0, episodes, utility):
    rankings = stats.ranking(utility, COST)
    assert stats.mode(rankings) == " > ".join(gate0["episode_fractions"]["modal_ranking"])
    assert np.mean(rankings != stats.mode(rankings)) == gate0["episode_fractions"]["non_modal_ranking"]
    bins = stats.bin(episodes["residual_raw_mean"], gate0["residual_bins"]["edges"])
    for arm in ("SHORT", "FULL"):
        counts = gate0["residual_bins"]["counts"][arm]
        assert np.bincount(bins[utility[arm] > 0.0005]).tolist() == [each["beneficial"] for each in counts]
        expected = gate0["history_damage"][arm]["spearman_query_vs_history"]
        assert stats.spearman(utility[arm], episodes[f"U_hist_{arm}"]) == pytest.approx(expected, abs=1e-14)


def test_ranking_ties_go_to_the_lower_cost_then_the_earlier_arm():
    value = {"B": np.array([1e-14, 1e-11, 0]), "A": 0, "C": np.array([0, -1, 2])}
    assert stats.ranking(value, {"C": 1, "A": 1, "B": 5}).tolist() == ["A > C > B", "B > A > C", "C > A > B"]
    assert stats.ranking({"A": 0, "B": 1}, {"A": 0, "B": 0}) == "B > A"
    assert stats.ranking({"A": np.empty(0), "B": 1}, {"A": 0, "B": 0}).shape == (0,)


def test_mode_and_bin():
    assert stats.mode(np.array(["b", "a", "a", "b", "c"])) == "b"
    assert stats.bin(np.array([0, 1, 1.5, 2, 3]), [2, 1, 2]).tolist() == [0, 1, 1, 3, 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stats.holm(a=1.2), "a is 1.2, but a p-value"),
        (lambda: stats.holm(a=None), "holm: a holds a missing"),
        (lambda: stats.pearson([1, 2, 3], [1, 2]), "same rows"),
        (lambda: stats.spearman(["1", "2", "3"], [1, 2, 3]), "x must be numbers, not text"),
        (lambda: stats.auc([1, 2], [1, 2]), "a label must be 0 or 1"),
        (lambda: stats.auc([1, np.nan], [0, 1]), "score holds a missing"),
        (lambda: stats.macro_f1([1, 2], ["1", "2"]), "is text and the other is not"),
        (lambda: stats.frontier({"a": 1}, {"b": 1}), "same arms"),
        (lambda: stats.frontier({"a": 1}, {"a": None}), "arm a holds a missing"),
        (lambda: stats.ranking({"a": 1}, {"b": 1}), "value is over the arms"),
        (lambda: stats.mode([]), "no rows"),
        (lambda: stats.bin([np.nan], [1]), "x holds a missing"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
