from pathlib import Path

import pytest
from studies import BODY, HEAD

from caju_dsl import CajuError
from caju_dsl.interpreter.plan.model import Overrides
from caju_dsl.interpreter.protocol import compile_plan

PARAMS = HEAD + 'param n = 1\nparam name = "x"\nparam sizes = [1]\nparam flag = true\n'


def plan(text, **sets):
    return compile_plan(Path("protocol.proto"), text, Overrides(sets))


@pytest.mark.parametrize(
    "rewritten",
    [
        BODY.replace("\n", "  # a comment\n\n"),
        "## 中文\n" + " ".join(BODY.split()),
        BODY.replace("score", "quality").replace("stage quality", "stage score"),
        BODY.replace("-abs(guess - trial.y)", "-abs(miss)") + "let miss = (guess - trial.y)",
        "".join(reversed(BODY.partition("verdict")))
        .replace("verdict", "", 1)
        .replace(" result {", "verdict result {", 1),
    ],
)
def test_layout_order_and_the_names_of_lets_leave_the_hash_alone(rewritten):
    assert plan(HEAD + rewritten).digest == plan(HEAD + BODY).digest


@pytest.mark.parametrize(
    ("old", "new"),
    [("> 0", ">= 0"), ("slope = 3", "slope = 4"), ("seed 1", "seed 2"), ("200", "199"), ("cost = 4", "cost = 5")],
)
def test_any_change_of_meaning_changes_the_hash(old, new):
    assert plan((HEAD + BODY).replace(old, new)).digest != plan(HEAD + BODY).digest


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("n", "-2.5", -2.5),
        ("name", "lift", "lift"),
        ("name", "../a b.json", "../a b.json"),
        ("name", "a#b", "a#b"),
        ("name", '"3"', "3"),
        ("sizes", "[128, 160]", [128, 160]),
        ("flag", "false", False),
    ],
)
def test_an_override_is_a_literal_or_else_text(name, text, value):
    assert plan(PARAMS, **{name: text}).params[name] == value


@pytest.mark.parametrize(
    ("sets", "words"),
    [({"nane": "1"}, "did you mean `name`"), ({"n": "two"}, "not a number"), ({"flag": "False"}, "small")],
)
def test_a_bad_override_is_refused(sets, words):
    with pytest.raises(CajuError, match=words):
        plan(PARAMS, **sets)


def test_an_if_on_constants_leaves_the_other_branch_out():
    text = PARAMS + "predict p = if flag then trial.x else trial.y"
    assert not plan(text).targets["p"].nodes[0].label.truth
    with pytest.raises(CajuError, match="truth-leak"):
        plan(text, flag="false")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            "let f0(x) = x + 1\n"
            + "".join(f"let f{i + 1}(x) = f{i}(f{i}(x))\n" for i in range(40))
            + "let a = f40(trial.x)",
            "expands",
        ),
        ("let l0 = [1, 1]\n" + "".join(f"let l{i + 1} = [l{i}, l{i}]\n" for i in range(30)), "expands"),
        ("let l0 = [1, 1]\n" + "".join(f"let l{i + 1} = concat(l{i}, l{i})\n" for i in range(40)), "expands"),
        ("".join(f"let a{i} = a{i + 1} + 1\n" for i in range(3000)) + "let a3000 = trial.x", "nest more than"),
        ("actions a = logspace(1, 2, 999) actions b = logspace(1, 2, 999) let c = a.value * b.value", "combinations"),
    ],
    ids=["functions", "lists", "concat", "chain", "arms"],
)
def test_a_protocol_that_expands_too_far_is_refused(body, words):
    with pytest.raises(CajuError, match=words):
        plan(HEAD + body)
