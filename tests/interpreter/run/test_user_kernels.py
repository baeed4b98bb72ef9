"""The user's own Python: how it is called, and what happens when it fails."""

import json

import pytest
from studies import BODY, HEAD, append, command, events, write_study

import caju_dsl
from caju_dsl.interpreter.run import seal

USE = 'use "own.py" as own\n'


def with_guess(folder, call, own, extra="", **modules):
    return write_study(folder, HEAD + USE + BODY.replace("model.slope * trial.x", call) + extra, own=own, **modules)


@pytest.mark.parametrize(
    ("call", "own"),
    [
        ("own.f(trial.x, model.slope)", "def f(x, slope):\n    assert type(slope) is int\n    return x * slope"),
        ("own.f([trial.x, model.slope])", "def f(both):\n    return both[:, 0] * both[:, 1]"),
        ("own.f({x = trial.x, k = model.slope})", "def f(r):\n    return list(r['x'] * r['k'])"),
        ("own.f(trial.x, model.slope).out", "def f(x, k):\n    return {'out': x * k, 'note': ['a'] * len(x)}"),
        ("own.f(trial.x, model.slope).y", "import pandas\ndef f(x, k):\n    return pandas.DataFrame({'y': x * k})"),
        ("own.f(trial.x, model.slope)[1]", "import numpy\ndef f(x, k):\n    return numpy.stack([x, x * k], 1)"),
        (
            "own.f(trial.x, model.slope)",
            "from caju_dsl import kernel\n@kernel(cell=True)\ndef f(x, k):\n    return float(x) * k",
        ),
        (
            "own.f(trial.x, ks = model.slope)",
            "from caju_dsl import kernel\n@kernel(sweep='ks')\ndef f(x, ks):\n"
            "    assert ks == [1, 2, 3]\n    return [x * k for k in ks]",
        ),
        ("own.f(trial.x, model.slope)", "from helper import times as f"),
    ],
)
def test_every_way_of_calling_gives_the_same_results(tmp_path, call, own):
    plain = caju_dsl.run(write_study(tmp_path / "plain"))
    found = caju_dsl.run(with_guess(tmp_path / "own", call, own, helper="def times(x, k):\n    return x * k"))
    assert found.to_json() == plain.to_json()


def test_a_file_arrives_as_text_or_as_a_path(tmp_path):
    own = (
        "from pathlib import Path\ndef f(x, k, text, path: Path):\n    return x * k * int(text) / int(path.read_text())"
    )
    path = with_guess(tmp_path, 'own.f(trial.x, model.slope, file("n.txt"), file("n.txt"))', own)
    (tmp_path / "n.txt").write_text("7")
    assert caju_dsl.run(path).policies == {"BEST": "B"}


def test_a_fit_gets_its_cohort_in_id_order_and_is_frozen_once(tmp_path):
    own = """
    import numpy as np
    def fit(x, y, k):
        print("fitting", len(x))
        return {"slope": np.float64(x @ y / (x @ x) * k / 2)}
    def apply(model, x):
        return model["slope"] * x
    """
    fit = "let fitted = own.fit(trial.x on TRAIN, trial.y on TRAIN, model.slope)\n"
    fit += "stage fit before predict { open TRAIN freeze fitted }"
    path = with_guess(tmp_path, "own.apply(fitted, trial.x)", own, fit)
    first, rest = command("run", path, "--stage", "fit", "--json"), command("run", path, "--json")
    assert (first.stderr.count("fitting"), rest.stderr.count("fitting")) == (3, 0)
    assert json.loads(rest.stdout)["verdicts"] == {"result": "BETTER"}


def test_rerun_calls_the_kernel_again(tmp_path):
    own = "import itertools\ncalls = itertools.count()\ndef f(x, k):\n    return x * k + next(calls) * 1e-9"
    extra = """predict again = rerun(guess, 1)
    check same = all(all(guess == again on PILOT) over model)
    stage pilot before predict { seal guess, again on PILOT require same }"""
    result = command("run", with_guess(tmp_path, "own.f(trial.x, model.slope)", own, extra))
    assert result.exit_code == 1
    assert "a required check failed: same" in result.stderr


def test_an_exception_shows_the_frame_and_the_unit_and_the_run_resumes_after_an_amendment(tmp_path):
    own = "def f(x, k, group):\n    if 'b' in group and k == 3:\n        raise KeyError('no model')\n    return x * k\n"
    path = with_guess(tmp_path, "own.f(trial.x, model.slope, item.group)", own)
    result = command("run", path)
    members = json.loads((tmp_path / "protocol.run" / "lock.json").read_text())["cohorts"]
    culprit = min(unit for name in ("DEV", "TEST") for unit in members[name]["members"] if int(unit[1:]) % 2)
    assert result.exit_code == 1
    assert f"`own.f` failed on item '{culprit}' for C: KeyError: 'no model'" in result.stderr
    assert f"{tmp_path / 'own.py'}, line 3, in f\n    raise KeyError('no model')" in result.stderr
    assert "interpreter" not in result.stderr.replace(str(tmp_path), "")
    (tmp_path / "own.py").write_text(own.replace("k == 3", "False"))
    append(path, 'amendment 1 on 2027-01-01 because "the kernel failed" {}')
    assert command("amend", path).exit_code == 0
    assert caju_dsl.run(path).status == "PASS_WITH_AMENDMENT_1"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("x[0] = 1", "read-only"),
        ("return 1.0", "returned one float"),
        ("return [0.0] * (len(x) + 1)", "return one value a row"),
        ("return ['text'] * len(x)", "needs numbers"),
        ("raise SystemExit(3)", "SystemExit"),
        ("import nowhere_to_be_found", "install that package"),
        ("raise MemoryError", "nothing is lost"),
    ],
)
def test_a_faulty_kernel_gets_a_message(tmp_path, body, words):
    with pytest.raises(caju_dsl.CajuError, match=words):
        caju_dsl.run(with_guess(tmp_path, "own.f(trial.x, model.slope)", f"def f(x, k):\n    {body}"))


def test_a_slow_kernel_commits_unit_by_unit(tmp_path, monkeypatch):
    monkeypatch.setattr(seal, "BLOCK_SECONDS", 1e-12)
    caju_dsl.run(path := with_guess(tmp_path, "own.f(trial.x, model.slope)", "def f(x, k):\n    return x * k"))
    assert [len(event["units"]) for event in events(path, "seal")] == [1] * 24


def test_two_studies_in_one_process_keep_their_own_modules(tmp_path):
    for name, factor, best in (("a", 1, "B"), ("b", 2 / 3, "C")):
        path = with_guess(tmp_path / name, "own.f(trial.x, model.slope)", f"def f(x, k):\n    return x * k * {factor}")
        assert caju_dsl.run(path).policies == {"BEST": best}
