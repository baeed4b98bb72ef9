"""General statistics for protocols. Sums have a fixed order, so a result has the same bits on every machine."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from .arguments import by_arm, finite, numbers, paired
from .errors import InputError
from .signature import Column, kernel

TIE_DECIMALS = 12
FEWEST_PAIRS = 3
FRONTIER_GAIN = 1e-15  # a dearer arm must gain more than rounding noise
BUDGET_SLACK = 1e-9


class Frontier(TypedDict):
    """Parallel lists, from the cheapest arm to the best."""

    arms: list[str]
    cost: list[float]
    value: list[float]


@kernel(metric=True)
def holm(**p: float) -> dict[str, float]:
    """Holm's step-down adjustment of a family of p-values, each under the name it was given."""
    for name, value in p.items():
        if not 0 <= finite(value, f"holm: {name}") <= 1:
            raise InputError(f"holm: {name} is {value}, but a p-value lies between 0 and 1")
    adjusted, floor = {}, 0.0
    for rank, name in enumerate(sorted(p, key=p.__getitem__)):
        adjusted[name] = floor = max(floor, min(1.0, (len(p) - rank) * float(p[name])))
    return {name: adjusted[name] for name in p}


@kernel(metric=True)
def pearson(x: Column, y: Column) -> float | None:
    """Pearson's correlation over the finite pairs; missing if fewer than 3 remain or one side is constant."""
    return _correlation(*paired(x, y, "pearson"))


@kernel(metric=True)
def spearman(x: Column, y: Column) -> float | None:
    """Spearman's correlation, with average ranks for ties; missing where Pearson's is."""
    return _correlation(*map(_ranks, paired(x, y, "spearman")))


@kernel(metric=True)
def auc(score: Column, label: Column) -> float | None:
    """The area under the ROC curve, a tie counting half; missing unless both labels occur.

    `label` is true or 1 for a positive row, and false or 0 for a negative one.
    """
    score, label = finite(score, "auc: score"), numbers(label, "auc: label")
    _same_rows("auc", score, label)
    positive, negative = np.sort(score.compress(label == 1)), np.sort(score.compress(label == 0))
    if len(positive) + len(negative) != len(label):
        raise InputError(
            "auc: a label must be 0 or 1; to name the positive class, pass a comparison such as label == 2"
        )
    pairs = len(positive) * len(negative)
    return int(_twice_below(negative, positive).sum()) / (2 * pairs) if pairs else None


@kernel(metric=True)
def macro_f1(predicted: Column, label: Column) -> float | None:
    """The mean F1 score over every class that is predicted or true in some row; missing without rows."""
    predicted, label = np.asarray(predicted), np.asarray(label)
    _same_rows("macro_f1", predicted, label)
    if not len(label):
        return None
    if isinstance(predicted[0], str) != isinstance(label[0], str):
        raise InputError("macro_f1: one of predicted and label is text and the other is not, so no class could match")
    classes = np.concatenate([predicted, label])
    if not isinstance(label[0], str):
        classes = finite(classes, "macro_f1: a class")
    codes = np.unique(classes, return_inverse=True)[1]
    guessed, true = codes.reshape(2, -1)
    occurrences = np.bincount(codes)
    return float(np.mean(2 * np.bincount(true[guessed == true], minlength=len(occurrences)) / occurrences))


@kernel(metric=True)
def frontier(cost: Mapping[str, float], value: Mapping[str, float]) -> Frontier:
    """The Pareto frontier over arms: those that give more value than every cheaper arm, cheapest first."""
    kept = Frontier(arms=[], cost=[], value=[])
    for arm, price, worth in sorted(by_arm(cost, value, "frontier"), key=lambda point: (point[1], -point[2])):
        if not kept["arms"] or worth > kept["value"][-1] + FRONTIER_GAIN:
            kept["arms"].append(arm)
            kept["cost"].append(price)
            kept["value"].append(worth)
    return kept


@kernel(metric=True)
def advantage(
    cost: Mapping[str, float],
    value: Mapping[str, float],
    *,
    fixed_cost: Mapping[str, float],
    fixed_value: Mapping[str, float],
    budgets: Sequence[float],
) -> dict[str, float]:
    """For each budget, how far the best affordable arm beats the best fixed arm or mixture of two fixed arms.

    The arms of `cost` and `value` are never mixed; a mixture of fixed arms costs exactly the budget.
    A budget that no arm of one side fits is left out.
    """
    swept = by_arm(cost, value, "advantage")
    fixed = by_arm(fixed_cost, fixed_value, "advantage, fixed arms")
    advantages = {}
    for budget in finite(budgets, "advantage: budgets").ravel().tolist():
        reached, rivals = (
            [worth for _, price, worth in points if price <= budget + BUDGET_SLACK] for points in (swept, fixed)
        )
        rivals += [
            cheap_worth + (dear_worth - cheap_worth) * (budget - cheap) / (dear - cheap)
            for (_, cheap, cheap_worth), (_, dear, dear_worth) in permutations(fixed, 2)
            if cheap < budget < dear
        ]
        if reached and rivals:
            advantages[repr(budget).removesuffix(".0")] = max(reached) - max(rivals)
    return advantages


@kernel(metric=True)
def ranking(value: Mapping[str, Column], cost: Mapping[str, Column]) -> Column:
    """Each row's arms from best to worst, as text such as "FULL > SHORT > OFF".

    Values that agree to 12 decimals tie; the lower cost then comes first, and after that the earlier arm.
    """
    if value.keys() != cost.keys():
        raise InputError(f"ranking: value is over the arms {list(value)}, but cost is over {list(cost)}")
    columns = [finite(side[arm], f"ranking: arm {arm}") for side in (value, cost) for arm in value]
    values, costs = np.split(np.stack(np.broadcast_arrays(*columns), axis=-1), 2, axis=-1)
    order = np.lexsort((costs, -values.round(TIE_DECIMALS)))
    orders, row_order = np.unique(order.reshape(-1, len(value)), axis=0, return_inverse=True)
    arms = [str(arm) for arm in value]
    texts = np.array([" > ".join(arms[index] for index in each) for each in orders], dtype=str)
    return texts[row_order.reshape(order.shape[:-1])]


@kernel(metric=True)
def mode(x: Column) -> str:
    """The most frequent text; a tie goes to the one seen first."""
    counts = Counter(np.ravel(x).tolist())
    if not counts:
        raise InputError("mode: there are no rows")
    return str(counts.most_common(1)[0][0])


@kernel()
def bin(x: Column, edges: Sequence[float]) -> Column:
    """Each row's bin number, from 0: the count of edges that are at most its value."""
    ordered = np.sort(finite(edges, "bin: edges"), axis=None)
    return np.searchsorted(ordered, finite(x, "bin: x"), side="right")


def _same_rows(function: str, first: Column, second: Column) -> None:
    if first.ndim != 1 or first.shape != second.shape:
        raise InputError(f"{function}: needs two columns of the same rows, not shapes {first.shape} and {second.shape}")


def _twice_below(ordered: Column, x: Column) -> NDArray[Any]:
    """Twice the count of `ordered` below each x, where an equal value counts half."""
    return np.searchsorted(ordered, x, side="left") + np.searchsorted(ordered, x, side="right")


def _ranks(x: Column) -> Column:
    return _twice_below(np.sort(x), x).astype(np.float64) / 2


def _correlation(x: Column, y: Column) -> float | None:
    if len(x) < FEWEST_PAIRS or x.min() == x.max() or y.min() == y.max():
        return None
    x, y = x - x.mean(), y - y.mean()
    x, y = x / np.abs(x).max(), y / np.abs(y).max()  # so that the squares neither overflow nor vanish
    return float(np.clip((x * y).sum() / np.sqrt((x * x).sum() * (y * y).sum()), -1, 1))
