import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from studies import BODY, HEAD, append, command, rows, write_study

import caju_dsl
from caju_dsl.interpreter.trial.timing import Timed, estimate
from caju_dsl.kernels.sources import rgbd
from caju_dsl.kernels.sources.synthetic import write_rooms

OWN = HEAD + 'use "own.py" as own\n'
FITTED = OWN + BODY.replace("model.slope * trial.x", "own.apply(fitted, trial.x) * model.slope").replace(
    "stage predict {",
    "let fitted = own.fit(trial.x on TRAIN, trial.y on TRAIN)\nstage predict { open TRAIN freeze fitted",
)
ROWS = OWN + BODY.replace("trial.x", "own.apply(trial.x)")


def files(*folders):
    return {path: path.read_bytes() for folder in folders for path in Path(folder).rglob("*") if path.is_file()}


def test_nothing_depends_on_the_real_truth(tmp_path, capsys):
    own = """
    def fit(x, y):
        print(y.tolist())
        return y.mean()
    def apply(fitted, x):
        return x * fitted
    """
    seen = []
    for table in rows(), [row | {"y": "" if index % 3 else 7e5 + index} for index, row in enumerate(rows())]:
        found = caju_dsl.rehearse(write_study(tmp_path, FITTED, table, own=own))
        seen.append((capsys.readouterr().out, found.made_up_truth, found.made_up_results))
    assert seen[0] == seen[1]
    assert set(json.loads(seen[0][0])) == {0, 1}


def test_nothing_is_kept(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    protocol = write_study(tmp_path / "study")
    before = files(tmp_path)
    done = command("rehearse", protocol)
    assert done.exit_code == 0
    assert "Made-up results" in done.stdout
    assert "PASS" not in done.stdout
    assert files(tmp_path, os.environ["XDG_STATE_HOME"]) == before
    assert caju_dsl.run(protocol).integrity["prior_exposure"] == []


def test_a_few_units_are_taken_and_none_that_is_protected(tmp_path, capsys):
    own = "def apply(x):\n    print(*x)\n    return x"
    protocol = write_study(tmp_path, ROWS, own=own)
    stages = json.loads(command("rehearse", protocol, "--units", 3, "--json").stdout)["stages"]
    assert (stages["predict"]["units"], stages["predict"]["real_units"]) == (6, 24)
    caju_dsl.rehearse(protocol, units=100)
    given = set(map(float, capsys.readouterr().out.split()))
    caju_dsl.lock(protocol)
    cohorts = json.loads((tmp_path / "protocol.run" / "lock.json").read_text())["cohorts"]
    assert given == {
        row["x"] for row in rows() if row["item"] in cohorts["DEV"]["members"] + cohorts["TEST"]["members"]
    }


def test_a_failed_check_and_a_false_condition_hide_no_bug(tmp_path):
    text = OWN + BODY.replace("stage predict {", "stage pilot { open PILOT require huge }\nstage predict {")
    text += """
    check huge = mean(trial.y on PILOT) > 100
    summary late { value = own.metric(trial.y on TEST) }
    stage late when mean(trial.y on PILOT) > 100 { report late_values }
    """.replace("summary late", "summary late_values")
    own = "from caju_dsl import kernel\n@kernel(metric=True)\ndef metric(y):\n    return y.{}()"
    done = command("rehearse", write_study(tmp_path, text, own=own.format("maen")))
    assert done.exit_code == 1
    assert "own.py, line 4" in done.stderr
    assert "amend" not in done.stderr
    found = caju_dsl.rehearse(write_study(tmp_path, text, own=own.format("mean")))
    assert found.made_up_results["checks"] == {"huge": "failed"}
    assert 0 < found.made_up_results["summaries"]["late_values"]["value"] < 1
    assert len(found.notes) == 2


@pytest.mark.parametrize("answer", ["x - x.mean()", "x > np.median(x)", "np.cumsum(x)", "np.roll(x, 1)"])
def test_a_kernel_that_mixes_rows_is_refused(tmp_path, answer):
    protocol = write_study(tmp_path, ROWS, own=f"import numpy as np\ndef apply(x):\n    return {answer}")
    with pytest.raises(caju_dsl.CajuError, match=r"`own\.apply` mixes rows"):
        caju_dsl.rehearse(protocol)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_scaling_by_a_batch_of_one_row_is_explained(tmp_path):
    table = [row for row in rows() if row["trial"] == 0]
    protocol = write_study(tmp_path, ROWS, table, own="def apply(x):\n    return (x - x.mean()) / x.std()")
    with pytest.raises(caju_dsl.CajuError, match="This batch had one row"):
        caju_dsl.rehearse(protocol)


@pytest.mark.parametrize(
    ("answer", "notes"), [("x * (1 + 1e-7 * len(x))", 0), ("x + np.random.default_rng().random(len(x))", 1)]
)
def test_rounding_and_randomness_are_not_mixing(tmp_path, answer, notes):
    protocol = write_study(tmp_path, ROWS, own=f"import numpy as np\ndef apply(x):\n    return {answer}")
    assert len(caju_dsl.rehearse(protocol).notes) == notes


def test_a_module_cannot_read_the_data_when_it_is_imported(tmp_path):
    own = f"print(open({str(tmp_path / 'items.csv')!r}).read())\ndef apply(x):\n    return x"
    done = command("rehearse", write_study(tmp_path, ROWS, own=own))
    assert done.exit_code == 1
    assert "tried to open the data file" in done.stderr
    assert "i00" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("element", "use", "made_up"),
    [
        ("number", "abs(guess - trial.y)", "fractions from 0.2 to 1.0"),
        ("number", "trial.y in [3, 5]", "3, 5"),
        ("number", "trial.y > 140", "139, 140, 141"),
        ("number", "trial.y == model.slope", "1, 2, 3"),
        ("text", 'trial.y == "cat"', "'cat', 'made-up A'"),
        ("text", "trial.y == item.group", "'a', 'b'"),
        ("text", "trial.y == word", "'no', 'yes'"),
    ],
)
def test_labels_come_from_the_protocol_the_inputs_or_the_predictions(tmp_path, element, use, made_up):
    text = HEAD.replace("y: number", f"y: {element}")
    text += f"""
    predict guess = trial.x
    predict word = if trial.x > 1 then "yes" else "no"
    summary seen {{ value = mean({use} on TEST) }}
    stage all {{ seal guess, word on TEST open TEST report seen }}
    """
    found = caju_dsl.rehearse(write_study(tmp_path, text))
    assert sorted(found.made_up_truth["trial.y"].split(", ")) == made_up.split(", ")


def test_truth_can_be_given(tmp_path):
    own = "def fit(x, y):\n    assert set(y) == {4, 5, 6}\n    return 1\ndef apply(fitted, x):\n    return x"
    protocol = write_study(tmp_path, FITTED, own=own)
    assert "--truth FIELD=A,B" in command("rehearse", protocol).stderr
    assert command("rehearse", protocol, "--truth", "trial.y=4,5,6").exit_code == 0
    assert "holds numbers" in command("rehearse", protocol, "--truth", "trial.y=a,b").stderr
    assert "no such truth field" in command("rehearse", protocol, "--truth", "trial.x=1").stderr


def test_an_amendment_is_rehearsed_under_the_locked_overrides_and_the_record_stays(tmp_path):
    protocol = write_study(tmp_path, HEAD + BODY + "param k = 1\n")
    caju_dsl.lock(protocol, set={"k": 5})
    block = "summary more { value = k } stage last { report more }"
    append(protocol, f'amendment 1 on 2026-01-01 because "One more figure." {{ {block} }}\n')
    before = files(tmp_path)
    assert caju_dsl.rehearse(protocol).made_up_results["summaries"] == {"more": {"value": 5}}
    assert files(tmp_path) == before


def test_images_are_made_up_without_loading_one(tmp_path, monkeypatch):
    write_rooms(tmp_path / "manifest.json", places={"TRAIN": 3}, size=(8, 10))
    (tmp_path / "protocol.proto").write_text("""caju 1
    data rgbd.episodes("manifest.json", contexts = ["context_a"], stream = 2, queries = "primary_query")
    cohort EVAL for evaluation = place
    summary seen { least = min(query.depth on EVAL) most = max(query.rgb on EVAL) values = count(query.rgb on EVAL) }
    stage score { open EVAL report seen }
    """)
    load, loaded = rgbd.Episodes.load, []
    monkeypatch.setattr(rgbd.Episodes, "load", lambda *args: loaded.extend(args[2]) or load(*args))
    seen = caju_dsl.rehearse(tmp_path).made_up_results["summaries"]["seen"]
    assert 0 < seen["least"] < seen["most"] <= 1
    assert (seen["values"], loaded) == (2 * 2 * 8 * 10 * 3, [])


def timed(units, *commits, seconds):
    seal = {"event": "seal", "cohort": ["C"], "predictions": {"p": {}}}
    events = [seal | {"units": ["u"] * count, "seconds": spent} for count, spent in commits]
    return Timed.of({"C": range(units)}, [*events, {"event": "stage", "stage": "s", "seconds": seconds}])


def test_the_estimate_counts_fixed_costs_once():
    real = {"C": range(1000)}
    assert estimate("s", [timed(4, (1, 30), (1, 2), (2, 4), seconds=36)], real) == pytest.approx(28 + 2 * 1000)
    runs = [timed(units, (units, 0.01), seconds=3 + units / 100) for units in (10, 80)]
    assert estimate("s", runs, real) == pytest.approx(3 + 1000 / 100)


def test_naming_the_commands_loads_no_runner():
    code = "import sys, caju_dsl, caju_dsl.interpreter.cli; caju_dsl.rehearse, caju_dsl.power; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"caju_dsl.interpreter.run.evaluate", "matplotlib", "torch"} & set(loaded)


def test_a_quick_study_is_timed_again_on_a_share_of_its_units(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("caju_dsl.interpreter.trial.rehearse.QUICK_SEALS", 60)
    monkeypatch.setattr("caju_dsl.interpreter.trial.rehearse.QUICK_RUN", 60)
    text = ROWS.replace("evaluation = 16", "evaluation = 1000")
    table = [row for row in rows(1100) if row["trial"] == 0]
    found = caju_dsl.rehearse(write_study(tmp_path, text, table, own="def apply(x):\n    print(*x)\n    return x"))
    assert len(set(capsys.readouterr().out.split())) == 8 + 240
    assert found.made_up_results["contrasts"]["gain"]["n"] == 30
