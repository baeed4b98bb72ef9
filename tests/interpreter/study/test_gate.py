"""What may read truth, and when."""

import random
from pathlib import Path

import numpy as np
import pytest
from records import THOROUGH, edit, members, read
from studies import BODY, HEAD, append, command, events, rows, write_study, write_table

from caju_dsl.interpreter import api
from caju_dsl.interpreter.errors import CajuError, RunError
from caju_dsl.interpreter.plan.model import Overrides
from caju_dsl.interpreter.protocol import compile_plan
from caju_dsl.interpreter.run.gate import Gate

SNOOPING = """
import os, sqlite3, subprocess, threading
from contextlib import suppress
from pathlib import Path
import numpy as np

DATA = Path(__file__).with_name("items.csv")

def guess(x):
    {}
    return x
"""
OWN_BODY = BODY.replace("* trial.x", '* own.guess(trial.x) use "own.py" as own', 1)


@pytest.mark.parametrize(
    "line",
    [
        "DATA.read_text()",
        "os.open(os.fsencode(DATA), os.O_RDONLY)",
        "np.fromfile(DATA)",
        "sqlite3.connect(DATA)",
        "with suppress(OSError): open(DATA)",
        "DATA.with_name('link').symlink_to(DATA); DATA.with_name('link').read_text()",
        "subprocess.run(['wc', DATA])",
    ],
)
def test_a_kernel_that_opens_data_fails_the_seal(tmp_path, line):
    protocol = write_study(tmp_path, HEAD + OWN_BODY, own=SNOOPING.format(line))
    refused = command("run", protocol)
    assert refused.exit_code == 1 and "`own.guess` tried to open the data file items.csv" in refused.stderr
    assert not events(protocol, "seal") and not events(protocol, "open")
    assert [each["kernel"] for each in read(protocol, "integrity.json")["refusals"]] == ["own.guess"]


def test_a_kernel_that_opens_data_from_c_fails_the_seal(tmp_path):
    own = SNOOPING.format("import pyarrow.csv; pyarrow.csv.read_csv(str(DATA))")
    assert (
        "tried to open the data file items.csv"
        in command("run", write_study(tmp_path, HEAD + OWN_BODY, own=own)).stderr
    )


def test_a_kernel_that_opens_data_as_it_is_imported_fails_the_seal(tmp_path):
    protocol = write_study(tmp_path, HEAD + OWN_BODY, own=SNOOPING.format("pass") + "DATA.read_text()")
    assert "tried to open the data file" in command("run", protocol).stderr


def test_a_kernel_may_open_other_files(tmp_path):
    protocol = write_study(tmp_path, HEAD + OWN_BODY, own=SNOOPING.format("Path(__file__).read_text()"))
    assert command("run", protocol).exit_code == 0


def test_data_cannot_reach_a_kernel_as_a_file(tmp_path):
    body = OWN_BODY.replace("own.guess(trial.x)", 'own.guess(trial.x, file("items.csv"))')
    protocol = write_study(tmp_path, HEAD + body, own="def guess(x, text): return x")
    assert "truth-leak" in command("lock", protocol).stderr


def test_the_gate_itself_refuses_shut_truth(protocol):
    plan = compile_plan(protocol, protocol.read_text(), Overrides(), prove=False)
    gate = Gate(plan)
    truth = next(node for node in plan.graph.nodes.values() if node.op == "field" and node.label.truth)
    gate.opened[0] = True
    assert gate.serve(truth, gate.index.block(np.array([0]))).values.tolist() == [rows()[0]["y"]]
    with pytest.raises(RunError, match="not open"):
        gate.serve(truth, gate.index.block(np.array([0, 1])))


@pytest.mark.parametrize(
    "use",
    [
        "stage s { open HELD }",
        "stage s { seal guess on HELD }",
        "summary s { x = mean(trial.x on HELD) } stage t { report s }",
    ],
)
def test_a_protected_cohort_cannot_be_used(protocol, use):
    append(protocol, use)
    assert "cohort-misuse" in command("lock", protocol).stderr


def test_each_truth_read_is_logged_with_its_purpose(original):
    integrity = read(original, "integrity.json")
    reads = {(each["purpose"], *each["cohort"], *each["fields"]) for each in integrity["truth_reads"]}
    assert reads >= {
        ("require exact", "PILOT", "trial.y"),
        ("freeze BEST", "DEV", "trial.y"),
        ("decide result", "TEST", "trial.y"),
    }
    opened = {each["cohort"][0]: each["seq"] for each in integrity["opens"]}
    assert list(opened) == ["PILOT", "DEV", "TEST"]
    assert all(each["seq"] > opened[each["cohort"][0]] and each["files"] == 1 for each in integrity["truth_reads"])


def exposure(protocol):
    return sorted((*each["cohort"], each["units"]) for each in read(protocol, "integrity.json")["prior_exposure"])


def test_a_later_lock_over_the_same_truth_reports_the_earlier_opening(protocol, tmp_path):
    api.run(protocol)
    assert exposure(protocol) == []
    again = write_study(tmp_path / "again", table=[row | {"x": 1 + row["x"]} for row in reversed(rows())])
    edit(again, "item seed 1", "item seed 2")
    api.run(again, stage="predict")
    shared = [(name, len(members(protocol, name) & members(again, "DEV", "TEST"))) for name in ("DEV", "TEST")]
    assert exposure(again) == shared
    api.run(other := write_study(tmp_path / "other", table=rows(seed=1)))
    assert exposure(other) == []


def test_an_opening_since_the_lock_is_reported_too(protocol, tmp_path):
    api.lock(protocol)
    api.run(write_study(tmp_path / "quicker"))
    api.run(protocol)
    assert exposure(protocol) == [("DEV", 8), ("TEST", 16)]


def test_a_damaged_exposure_log_cannot_damage_a_record(protocol, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    api.run(protocol)
    first, second = Path(tmp_path / "state").rglob("*.json")
    first.write_text("[")
    edit(second, '"protocol":""', '"protocol":1')
    api.run(again := write_study(tmp_path / "again"))
    assert api.verify(again).complete


def test_truth_stays_shut_if_its_exposure_cannot_be_logged(protocol, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(protocol))
    assert "XDG_STATE_HOME" in command("run", protocol).stderr and not events(protocol, "open")


def expression(rng, depth, names):
    """A value for each trial. Some leak, which is for the checker to find."""
    if depth == 0:
        return rng.choice(
            ["trial.x", "trial.later", "model.slope", "2", *names, *names, rng.choice(["trial.y", "trial.x"])]
        )
    a, b, c = (expression(rng, rng.randrange(depth), names) for _ in range(3))
    cohort = rng.choice(["TRAIN", "TRAIN", "TRAIN", "PILOT", "DEV", "TEST", "TRAIN + TEST"])
    forms = [
        f"({a} {rng.choice('+-*')} {b})",
        f"(if {a} > {b} then {c} else 1)",
        f"default(mean(trial.x + {a} where {b} + trial.x > 1 per item), 0)",
        f"{rng.choice(['mean', 'max', 'median'])}(trial.y + {a} on {cohort})",
        f"{rng.choice(['max', 'mean'])}(model.slope * {a} over model)",
        f"(model.slope * {a})[{rng.choice(['A', 'C'])}]",
        f"(if missing({a} + trial.x) then 0 else {b})",
        f"own.shift(trial.x + {a})",
        f"own.fit((trial.x + {a}) on {cohort}, trial.y on {cohort})",
    ]
    return rng.choice(forms)


def generated(rng):
    steps = [
        "open TRAIN",
        "freeze learnt",
        "seal guess on DEV + TEST",
        "open DEV",
        "freeze BEST",
        "seal chosen on TEST",
        "open TEST",
    ]
    if rng.random() < 0.3:
        steps.insert(rng.randrange(len(steps)), steps.pop(rng.randrange(len(steps))))
    cohort = rng.choice(["TRAIN"] * 5 + ["DEV", "TEST"])
    return f"""{HEAD} use "own.py" as own
    let helper = {expression(rng, 1, [])}
    let learnt = mean(trial.y * {expression(rng, 1, [])} on {cohort})
    predict guess = model.slope * trial.x + {expression(rng, 2, ["helper", "learnt"])}
    let score = -abs(guess - trial.y)
    policy BEST = best score on {rng.choice(["DEV"] * 5 + ["TEST", "DEV + TEST"])}
    predict chosen = guess[BEST] + {expression(rng, 1, ["learnt"])}
    summary found {{ error = mean(chosen - trial.y on TEST) }}
    stage all {{ {" ".join(steps)} report found }}
    """


KERNELS = """
def shift(x):
    return x + x.mean()

def fit(x, y):
    return float((x * y).mean())
"""


def commitments(protocol, cohort):
    """The hashes of all that was sealed or frozen before the cohort was opened."""
    found = []
    for event in events(protocol):
        if event["event"] == "open" and cohort in event["cohort"]:
            break
        found += [entry["file"] for entry in (*event.get("predictions", {}).values(), *event.get("parts", ()))]
    return found


def test_changing_unopened_truth_changes_no_seal_or_frozen_value(tmp_path):
    rng, accepted, leaks, changed_later = random.Random(1), 0, 0, 0
    while accepted < (300 if THOROUGH else 8):
        protocol = write_study(tmp_path / f"{accepted}", text := generated(rng), own=KERNELS)
        if not (found := api.check(protocol)).ok:
            leaks += any(each.code == "truth-leak" for each in found.diagnostics)
            continue
        api.run(protocol)
        order = [event["cohort"][0] for event in events(protocol, "open")]
        for position in range(1, len(order)):
            seen = members(protocol, *order[:position])
            table = [row if row["item"] in seen else row | {"y": rng.choice(["", -9, 9, 1])} for row in rows()]
            other = write_study(tmp_path / f"{accepted}-{position}", text, table, own=KERNELS)
            try:
                api.run(other)
            except CajuError:  # made-up truth may be unusable, but only once it is open
                assert len(events(other, "open")) > position, text
            assert commitments(other, order[position]) == commitments(protocol, order[position]), text
            changed_later += commitments(other, None) != commitments(protocol, None)
        accepted += 1
    assert leaks and changed_later


def test_data_that_changes_after_the_lock_is_refused(protocol):
    api.run(protocol, stage="predict")
    write_table(protocol.with_name("items.csv"), [row | {"y": 0} for row in rows()])
    assert "has changed since it was locked" in command("run", protocol).stderr and not events(protocol, "open")
