"""One case a mistake: its code, the underlined text, and the words that name the cause."""

import pytest
from studies import BODY, HEAD, command, write_study

import caju_dsl

USE = 'use "own.py" as own\n'
OWN = """
from caju_dsl import kernel
raise SystemExit("check must not run this")
def guess(x): ...
def fit(x, y): ...
def apply(model, x): ...
@kernel(metric=True)
def score(guess, y): ...
"""
SCORED = "predict guess = model.slope * trial.x\nlet score = -abs(guess - trial.y)\n"
FITTED = USE + "let fitted = own.fit(trial.x on TRAIN, trial.y on TRAIN)\npredict p = own.apply(fitted, trial.x)\n"
GAIN = SCORED + "contrast gain = score[B] - score[A] on TEST\n"
VERDICT = "verdict v { GOOD when gain.low > 0 otherwise BAD }\n"


def found(folder, body):
    findings = caju_dsl.check(write_study(folder, HEAD + body, own=OWN))
    return [
        (each.code, findings.text[slice(*each.span)], f"{each.message} | {each.help}") for each in findings.diagnostics
    ]


MISTAKES = {
    "truth-leak": [
        ("predict p = trial.y", "p", "p -> trial.y"),
        ("let a = trial.y * 2\nlet f(v) = v + a\npredict p = f(trial.x)", "p", "p -> a -> trial.y"),
        ("predict p = mean(trial.x where trial.y > 0 per item)", "p", "trial.y"),
        ("predict p = if missing(trial.y) then 0 else 1", "p", "trial.y"),
        ("predict p = {a = trial.x, b = [1, trial.y]}", "p", "trial.y"),
        ("actions k { K(v = trial.x) L(v = trial.y) }\npredict p = k.v", "p", "k.v -> trial.y"),
        (SCORED + "policy P = best score per item", "P", "is an `oracle`"),
        (SCORED + "policy P = if trial.y > 0 then A else B", "P", "trial.y"),
        (SCORED + "oracle O = best score per item\npredict p = guess[O]", "p", "O"),
        (SCORED + "let top = max(score over model)", "max(score over model)", "declare `oracle"),
        (SCORED + "let top = max(score[A], score[B])", "max(score[A], score[B])", "over arms"),
        (SCORED + "let top = quantile(score over model, q = 1)", "quantile(score over model, q = 1)", "over arms"),
        (SCORED + "let top = score[if trial.y > 0 then A else B]", "score[if trial.y > 0 then A else B]", "picks arms"),
        (USE + "let g = own.guess(trial.y)", "own.guess(trial.y)", "metric=True"),
        (USE + "predict p = own.score(trial.x, trial.y)", "p", "own.score(...)"),
        ("cohort HIGH = TEST where mean(trial.y per item) > 0", "mean(trial.y per item) > 0", "chosen by the truth"),
        (
            "let m = mean(trial.y on PILOT)\npredict p = m\ncheck c = mean(p - trial.y on PILOT) < 1\n"
            "stage s { open PILOT freeze m require c }",
            "p",
            "depends on its truth",
        ),
    ],
    "future-leak": [
        ("policy P = if trial.later > 0 then A else B", "P", "P -> trial.later"),
        ("predict g = model.slope * trial.later\npolicy P = best g per item", "P", "g -> trial.later"),
    ],
    "cohort-misuse": [
        (SCORED + "policy P = best score on TEST", "P", "evaluation cohort `TEST`"),
        (
            USE + "let m = own.fit(trial.x on TEST, trial.y on TEST)",
            "own.fit(trial.x on TEST, trial.y on TEST)",
            "fitted",
        ),
        ("predict p = mean(trial.y on TEST)", "p", "evaluation cohort"),
        ("verdict v { GOOD when mean(trial.y on PILOT) > 0 otherwise BAD }", "v", "engineering cohort `PILOT`"),
        ("let m = mean(trial.x on HELD)", "mean(trial.x on HELD)", "protected"),
        ("stage s { open HELD }", "open HELD", "protected"),
        ("cohort SOME = first 2 of HELD\nstage s { open SOME }", "open SOME", "protected"),
        ("cohort SOME for evaluation = first 2 of TRAIN", "evaluation", "keeps its parent's purpose"),
    ],
    "stage-order": [
        (GAIN + VERDICT + "stage s { decide v }", "decide v", "before it is open"),
        (
            SCORED + "stage s { open TEST seal guess on TEST }",
            "seal guess on TEST",
            "after that cohort's truth is open",
        ),
        (
            SCORED + "cohort FEW = first 2 of TEST\nstage s { open FEW seal guess on TEST }",
            "seal guess on TEST",
            "is open",
        ),
        (
            USE + "predict p = own.guess(trial.x)\nsummary m { e = mean(p - trial.y on TEST) }\n"
            "stage s { open TEST report m }",
            "report m",
            "add `seal p on TEST`",
        ),
        (BODY.replace("  freeze BEST\n", ""), "decide result", "put `freeze BEST` before `open TEST`"),
        (BODY.replace("  freeze BEST\n  open TEST", "  open TEST\n  freeze BEST"), "decide result", "not frozen"),
        (FITTED + "stage s { open TRAIN seal p on TEST open TEST }", "seal p on TEST", "freeze fitted"),
        (FITTED + "stage s { freeze fitted }", "freeze fitted", "put `open TRAIN`"),
        (
            GAIN + VERDICT + "stage s { open TEST }\nstage t when gain.mean > 0 { decide v }",
            "decide v",
            "its own cohort",
        ),
    ],
    "verdict-overlap": [
        (
            GAIN + "verdict v { UP when gain.mean > 0 BIG when gain.mean > 1 otherwise FLAT }",
            "BIG when gain.mean > 1",
            "UP and BIG both hold when gain.mean = ",
        ),
        (
            GAIN + "verdict v { ODD when gain.low > gain.high otherwise FINE }",
            "ODD when gain.low > gain.high",
            "can never fire",
        ),
        ("verdict g(c) { X when c.low > 0 Y when c.mean < 0 otherwise Z }", "Y when c.mean < 0", "c.low = "),
    ],
    "verdict-gap": [
        (GAIN + "verdict v { UP when gain.low > 0 DOWN when gain.high < 0 }", None, "no clause holds when gain.low ="),
    ],
    "unknown-name": [
        ("let band = 1\nlet a = bnad", "bnad", "did you mean `band`?"),
        ("let a = trial.z", "trial.z", "has no field `z`"),
        ("let a = model.cots", "model.cots", "did you mean `cost`?"),
        (GAIN + "let a = gain.lo", "lo", "did you mean `low`?"),
        (USE + "let a = own.gues(trial.x)", "own.gues", "did you mean `guess`?"),
        (USE + "let a = own.guess(z = trial.x)", "z", "no parameter `z`"),
        ("let a = stats.spearmann(1, 2)", "stats.spearmann", "did you mean `spearman`?"),
        ("let unused(v) = v + nowhere", "nowhere", "not declared"),
        ('use "absent.py" as absent', 'use "absent.py" as absent', "no Python file"),
    ],
    "type": [
        ("let a = item.group + 1", "item.group + 1", "needs a number"),
        ("let a = item.group == 1", "item.group == 1", "compare like with like"),
        ("check c = mean(trial.x on TEST)", "mean(trial.x on TEST)", "needs true or false"),
        ("let a = 1\nstage s { seal a on TEST }", "a", "takes a `predict`"),
        (GAIN + VERDICT + "verdict w { X when v == X otherwise Y }", "v == X", "is never X"),
        (
            "let f(S) = mean(trial.y on S)\ncontrast c = f on TEST\nlet t = c.top1",
            "top1",
            "function of the whole cohort",
        ),
        ("verdict v { otherwise UNDETERMINED }", "UNDETERMINED", "choose another label"),
    ],
    "axis": [
        (SCORED + "contrast c = score on TEST", "score", "still varies along `model`"),
        ("let a = mean(trial.x)", "mean(trial.x)", "needs one scope"),
        ("let a = trial.x[A]", "trial.x[A]", "does not vary along `model`"),
        ("summary s { a = trial.x }", "trial.x", "one per `trial`"),
        ("actions k = [1, 2]\noracle O = best model.slope * k.value per item", "model.slope * k.value", "over"),
        ("let a = mean(trial.x over item)", "item", "not an arm axis"),
    ],
    "cycle": [("let a = b + 1\nlet b = a", "a", "a -> b -> a"), ("let f(x) = f(x)\nlet a = f(1)", "f(x)", "f -> f")],
    "syntax": [("let a = 1\nlet a = 2", "a", "declared twice"), ("let a = 1 +* 2", "*", "expected a value")],
    "amendment": [
        ('amendment 2 on 2027-01-01 because "x" {}', None, "numbered 2"),
        ('let a = 1\namendment 1 on 2027-01-01 because "x" { let a = 2 }', "a", "write `replace`"),
        ('amendment 1 on 2027-01-01 because "x" { replace let a = 2 }', "a", "no `a` to replace"),
        ('check c = true\namendment 1 on 2027-01-01 because "x" { supersede c by d }', "d", "no check `d`"),
    ],
}


@pytest.mark.parametrize(
    ("code", "body", "underlined", "words"), [(code, *case) for code, cases in MISTAKES.items() for case in cases]
)
def test_mistake(tmp_path, code, body, underlined, words):
    diagnostics = found(tmp_path, body)
    assert {each[0] for each in diagnostics} == {code}, diagnostics
    assert any(underlined in (text, None) and words in said for _, text, said in diagnostics), diagnostics


@pytest.mark.parametrize(
    "body",
    [
        BODY,
        "predict p = trial.later",
        "actions k { K(v = trial.x) L(v = trial.y) }\npredict p = k.v[K]",
        "let r = {a = trial.x, b = trial.y}\npredict p = r.a",
        FITTED + "stage s { open TRAIN freeze fitted seal p on DEV + TEST open TEST }",
        FITTED + "summary m { e = mean(p - trial.y on TRAIN) }\nstage s { open TRAIN freeze fitted report m }",
        USE + "predict p = own.guess(trial.x)\nlet s = own.score(p, trial.y)",
        SCORED + "oracle O = best score per item\ncontrast c = score[O] - score[A] on TEST\nstage s { open TEST }",
        GAIN + "verdict v { UP when gain.low > 0 DOWN when gain.high < 0 FLAT when gain.low <= 0 and gain.high >= 0 }",
        GAIN + "verdict v { X when gain.positive == gain.n Y when gain.negative > 0 otherwise Z }",
        GAIN + VERDICT + "verdict go { GO when mean(score[B] on DEV) > -1 otherwise STOP }\n"
        "stage s { open DEV decide go }\nstage t when go == GO { open TEST decide v }",
        "let cut = mean(trial.y on PILOT)\nverdict v { X when mean(trial.y on TEST) > cut otherwise Y }\n"
        "stage s { open PILOT freeze cut open TEST decide v }",
    ],
)
def test_sound_protocols_pass(tmp_path, body):
    assert found(tmp_path, body) == []


def test_sibling_axes_do_not_mix(tmp_path):
    path = write_study(tmp_path, 'caju 1\ndata rgbd.episodes("m.json")\nlet a = query.depth - history.depth\n')
    (mistake,) = caju_dsl.check(path).diagnostics
    assert (mistake.code, mistake.help) == ("axis", "reduce one of them first, as in mean(x per episode)")


def test_all_mistakes_come_together_with_source_cause_and_fix(tmp_path, monkeypatch):
    write_study(tmp_path, HEAD + "let a = trial.z\npredict p = trial.y\n")
    monkeypatch.chdir(tmp_path)
    result = command("check")
    assert result.exit_code == 1
    assert (
        result.stdout
        == """\
error[unknown-name]: `trial` has no field `z`
  --> protocol.proto:18:9
18 | let a = trial.z
   |         ^^^^^^^
   = fix: did you mean `trial.y`?

error[truth-leak]: the prediction `p` depends on the truth of its own rows: p -> trial.y
  --> protocol.proto:19:9
19 | predict p = trial.y
   |         ^
   = fix: use inputs, or a fit on another cohort

protocol.proto: 2 errors
"""
    )


def test_every_example_passes(shared, tmp_path):
    (tmp_path / "models.py").write_text("def fit(x, y, depth): ...\ndef predict(model, x): ...")
    (tmp_path / "llm.py").write_text("def ask(template, question, seed): ...")
    examples = list((shared / "examples").glob("*.proto"))
    for example in examples:
        (tmp_path / example.name).write_bytes(example.read_bytes())
        assert not caju_dsl.check(tmp_path / example.name).diagnostics
    assert len(examples) == 5
