"""The evaluator against plain Python, row by row."""

import json
import random
import statistics
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from studies import BODY, HEAD, rows, write_study

import caju_dsl
from caju_dsl.interpreter.run import block

ALL = """\
caju 1
data table("items.csv") {
  axes item > trial  input item.group: text  input trial.x: number  truth trial.y, trial.z: number
}
cohort ALL for evaluation = item
actions model { A(cost = 1, u = 0) B(cost = 2, u = trial.y) C(cost = 4, u = trial.z) }
inference bootstrap(draws = 200, seed = 1)
"""


def table(*cells):
    return [dict(zip(("item", "trial", "group", "x", "y", "z"), cell, strict=True)) for cell in cells]


SMALL = table(("a", 1, "g", 1, 1, 3), ("a", 2, "g", 2, 3, 1), ("a", 3, "g", 3, 8, 9), ("b", 1, "h", 4, -2, -1))
GAPS = table(("a", 1, "g", 1, 1, 2), ("a", 2, "g", 2, "", ""), ("b", 1, "h", 3, "", ""), ("c", 1, "h", 4, 5, 5))


def run(folder, data, declarations="", **entries):
    summary = "\n".join(f"{name} = {text}" for name, text in entries.items())
    text = f"{ALL}{declarations}\nsummary s {{ {summary} }}\nstage all {{ open ALL report s }}"
    return caju_dsl.run(write_study(folder, text, data))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("mean(trial.y on ALL)", 1),
        ("pooled_mean(trial.y on ALL)", 2.5),
        ("[sum(trial.y on ALL), count(trial.y on ALL), min(trial.y on ALL), max(trial.y on ALL)]", [10, 4, -2, 8]),
        ("[median(trial.y on ALL), quantile(trial.y on ALL, q = 0.25)]", [2, 0.25]),
        ("[any(trial.y > 7 on ALL), all(trial.y > 0 on ALL)]", [True, False]),
        ("mean(trial.y where trial.x < 3 on ALL)", 2),
        ("mean(trial.y where trial.x > 9 on ALL)", None),
        ("max(sum(trial.y per item) on ALL)", 12),
        ("mean(trial.y - mean(trial.y per item) on ALL)", 0),
        ("mean(model.u on ALL)", {"A": 0, "B": 1, "C": pytest.approx(5 / 3)}),
        ("sum(model.cost over model)", 7),
        ("sum(trial.y on ALL by item.group)", {"g": 12, "h": -2}),
        ("sum(trial.y > mean(trial.y on ALL) on ALL)", 2),
        ("sum(model.u[if trial.x > 2 then B else C] on ALL)", 10),
        ("[2 ^ 3, -2 ^ 2, 7 / 2, 1 / 0, clip(5, high = 2), round(2.5)]", [8, -4, 3.5, None, 2, 2]),
        ('[2 in [1, 2], "a" not in ["a"], default(1 / 0, 4), missing(log(0))]', [True, False, 4, True]),
        ("[1 / 0 > 0, 1 / 0 > 0 and false, 1 / 0 > 0 or true, not 1 / 0 > 0]", [None, False, True, None]),
    ],
)
def test_expression(tmp_path, expression, expected):
    assert run(tmp_path, SMALL, value=expression).summaries["s"]["value"] == expected


@pytest.mark.parametrize(
    ("policy", "steps"),
    [
        ("best model.u per trial", (4 + 2 + 4) / 3 / 2 + 1 / 2),
        ("best model.u per item", (4 + 1) / 2),
        ("best model.u per item across trial else B", (4 + 2 + 4) / 3 / 2 + 2 / 2),
        ("cheapest model.u within 0.5 of C per item", (2 + 1) / 2),
        ("cheapest model.u within 1 / 3 of C per item", (2 + 1) / 2),
        ("cheapest model.u within 0.3 of C per item", (4 + 1) / 2),
        ("best 0 * model.u per item", 1),
        ("best 1e-13 * model.cost + 0 * trial.x per item", 1),
    ],
)
def test_oracle(tmp_path, policy, steps):
    found = run(
        tmp_path, SMALL, f"oracle O = {policy}", steps="mean(model.cost[O] on ALL)", shares="mean(O == model on ALL)"
    )
    assert found.summaries["s"]["steps"] == pytest.approx(steps)
    assert sum(found.summaries["s"]["shares"].values()) == pytest.approx(1)
    assert found.marks["s"] == ["not deployable"]


def test_a_cross_choice_is_scored_on_the_other_cells(tmp_path):
    found = run(tmp_path, SMALL, "oracle O = best model.u per item across trial else B", u="mean(model.u[O] on ALL)")
    by_choice = [(1 + 9) / 2, (1 + 8) / 2, (3 + 1) / 2]  # C on trial 1, B on trial 2, C on trial 3
    assert found.summaries["s"]["u"] == pytest.approx((statistics.mean(by_choice) - 2) / 2)


def test_missing_truth_is_skipped_and_counted(tmp_path):
    found = run(tmp_path, GAPS, "contrast c = model.u[C] - model.u[B] on ALL", mean="mean(trial.y on ALL)")
    assert found.summaries["s"]["mean"] == 3
    assert (found.contrasts["c"].n, found.contrasts["c"].mean) == (2, 0.5)
    assert found.dropped == {"s": {"trial": 2}, "c": {"trial": 2, "item": 1}}


@pytest.mark.parametrize(
    "declaration",
    ["contrast c = model.u[C] - model.u[B] on ALL", "let m = mean(model.u per item)\ncontrast c = m[C] - m[B] on ALL"],
)
def test_arms_that_lack_different_cells_are_named(tmp_path, declaration):
    uneven = table(("a", 1, "g", 1, 1, 2), ("a", 2, "g", 2, "", 7))
    with pytest.raises(caju_dsl.CajuError, match="B lacks item 'a', trial '2'"):
        run(tmp_path, uneven, declaration, one="1")


def test_a_missing_prediction_is_an_error_unless_it_has_a_default(tmp_path):
    text = HEAD + BODY.replace("model.slope * trial.x", "GUESS")
    with pytest.raises(caju_dsl.CajuError, match=r"`guess` is missing or not finite for item 'i\d+', trial '0', arm A"):
        caju_dsl.run(write_study(tmp_path / "a", text.replace("GUESS", "trial.x / (model.slope - 1)")))
    filled = text.replace("GUESS", "default(trial.x / (model.slope - 1), 0)")
    assert caju_dsl.run(write_study(tmp_path / "b", filled)).status == "PASS"


def test_an_unknown_clause_does_not_fall_through(tmp_path):
    verdict = "contrast c = 0 * trial.y on ALL\nverdict v { TOP when c.top1 <= 0.5 otherwise REST }"
    found = run(tmp_path, SMALL, verdict, label="v")
    assert found.summaries["s"]["label"] == "UNDETERMINED"
    assert (found.contrasts["c"].low, found.contrasts["c"].high, found.contrasts["c"].degenerate) == (0, 0, True)


@pytest.mark.parametrize(("threshold", "label"), [(-9, "BETTER"), (9, "NOT_RUN")])
def test_a_stage_runs_only_when_its_condition_holds(tmp_path, threshold, label):
    staged = BODY.replace("  open TEST", f"}}\nstage test when mean(score[BEST] on DEV) > {threshold} {{\n  open TEST")
    later = "verdict later { YES when gain.mean > 0 otherwise NO }\nstage end { decide later }"
    found = caju_dsl.run(path := write_study(tmp_path, HEAD + staged + later))
    assert found.verdicts == {"result": label, "later": label.replace("BETTER", "YES")}
    assert (found.status, len(found.integrity["opens"])) == ("PASS", 1 + (label == "BETTER"))
    assert caju_dsl.verify(path).complete


def test_a_choice_on_its_own_cohort_is_marked(tmp_path):
    found = caju_dsl.run(write_study(tmp_path, HEAD + BODY + "contrast own = score[BEST] - score[A] on DEV"))
    assert found.policies == {"BEST": "B"}
    assert found.marks == {"own": ["in-sample"]}


@pytest.mark.parametrize("seed", ["5", "numpy(5)"])
def test_splits_deal_shuffled_ids_within_groups(tmp_path, seed):
    split = f"split item seed {seed} by item.group {{ ONE for selection = 33% TWO for evaluation = rest }}"
    caju_dsl.lock(write_study(tmp_path, HEAD.partition("split")[0] + split + " cohort FEW = first 2 of TWO"))
    ids = sorted({row["item"] for row in rows()})
    if seed == "5":
        random.Random(5).shuffle(ids)
    else:
        ids = np.random.default_rng(5).permutation(ids).tolist()
    one = [unit for parity in (0, 1) for unit in [each for each in ids if int(each[1:]) % 2 == parity][:7]]
    cohorts = json.loads((tmp_path / "protocol.run" / "lock.json").read_text())["cohorts"]
    assert cohorts["ONE"]["members"] == sorted(one)
    assert cohorts["FEW"]["members"] == sorted(set(ids) - set(one))[:2]


def test_a_function_of_a_cohort_is_recomputed_on_each_resample(tmp_path):
    functions = """
    let ratio(S) = sum(trial.y on S) / sum(trial.x on S)
    let middle(S) = median(trial.y on S)
    contrast summed = ratio on ALL
    contrast sorted = middle on ALL"""
    data = [row | {"z": 0} for row in rows(12)]
    found = run(tmp_path, data, functions, one="1").contrasts
    units = [[row for row in data if row["item"] == f"i{item:02d}"] for item in range(12)]
    draws = [[row for i in draw for row in units[i]] for draw in np.random.default_rng(1).integers(12, size=(200, 12))]
    ratios = [sum(row["y"] for row in draw) / sum(row["x"] for row in draw) for draw in draws]
    middles = [statistics.median(row["y"] for row in draw) for draw in draws]
    for name, replicates in (("summed", ratios), ("sorted", middles)):
        assert [found[name].low, found[name].high] == pytest.approx(np.percentile(replicates, [2.5, 97.5]), abs=1e-12)


VALUES = st.one_of(st.none(), st.sampled_from([1e16, -1e16, 0.0]), st.floats(-100, 100))


@settings(max_examples=15)
@given(st.lists(st.lists(VALUES, min_size=1, max_size=4), min_size=1, max_size=9), st.randoms())
def test_results_do_not_depend_on_row_order_or_block_size(tmp_path_factory, units, shuffler):
    cells = [(f"u{u}", t, "g", 0, "" if y is None else y, 0) for u, ys in enumerate(units) for t, y in enumerate(ys)]
    entries = {name: f"{name}(trial.y on ALL)" for name in ("mean", "median", "max", "count")}
    outputs = []
    for block_rows in (block.BLOCK_ROWS, 1):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(block, "BLOCK_ROWS", block_rows)
            shuffler.shuffle(cells)
            found = run(tmp_path_factory.mktemp("study"), table(*cells), "contrast c = trial.y on ALL", **entries)
        outputs.append((found.folder / "results.json").read_bytes())
    assert outputs[0] == outputs[1]
    known = defaultdict(list)
    for unit, *_, y, _ in cells:
        known[unit] += [y] * (y != "")
    pooled = [y for ys in known.values() for y in ys]
    summary = found.summaries["s"]
    assert (summary["count"], summary["max"]) == (len(pooled), max(pooled, default=None))
    if pooled:
        scale = 1e-14 * max(map(abs, pooled))
        assert summary["median"] == pytest.approx(statistics.median(pooled), abs=scale)
        assert summary["mean"] == pytest.approx(
            statistics.mean(statistics.mean(ys) for ys in known.values() if ys), abs=scale
        )


def test_ids_can_be_declared_as_a_field(tmp_path):
    text = (
        ALL.replace("item.group", "item.item")
        + """cohort ONE = ALL where item.item in ["b"]
    summary s { y = sum(trial.y on ONE) } stage all { open ALL report s }"""
    )
    assert caju_dsl.run(write_study(tmp_path, text, SMALL)).summaries == {"s": {"y": -2}}
