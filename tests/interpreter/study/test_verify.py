import json
import random
import shutil
import tempfile
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from records import THOROUGH, block, contents, copy_of, edit, forge, in_record, read, store
from studies import BODY, HEAD, append, command, events, rows, write_study, write_table

from caju_dsl.interpreter import api, hashing
from caju_dsl.interpreter.errors import CajuError
from caju_dsl.interpreter.record import codec, files
from caju_dsl.interpreter.run.code import UserCodeRefusedError
from caju_dsl.interpreter.study import hashes, replay


def parts(found):
    return {part.name: part.result for part in found.parts}


def test_a_moved_copy_verifies_whole_and_is_left_as_it_was(finished):
    before = contents(finished.parent)
    done = command("verify", finished.parent, "--json")
    found = json.loads(done.stdout)
    assert (done.exit_code, found["complete"], found["status"]) == (0, True, "PASS_WITH_AMENDMENT_1")
    assert found["lock"] == hashing.of_file(in_record(finished, "lock.json"))
    assert all(part["count"] for part in found["parts"])
    assert contents(finished.parent) == before


@pytest.mark.parametrize("name", ["protocol.run", "received"])
def test_the_record_alone_is_checked_as_far_as_it_goes(original, tmp_path, name):
    folder = shutil.copytree(in_record(original), tmp_path / name)
    found = api.verify(folder)
    assert found.ok and not found.complete
    assert [name for name, result in parts(found).items() if result == "passed"] == [
        "ledger",
        "sealed",
        "order",
        "files",
    ]
    assert "Not checked: nothing is recomputed without the locked data" in command("verify", folder).stdout


def test_data_that_lies_elsewhere_is_named_with_set(tmp_path):
    protocol = write_study(
        tmp_path, HEAD.replace('data table("items.csv")', 'param t = "items.csv" data table(t)') + BODY
    )
    api.run(protocol)
    (tmp_path / "far").mkdir()
    moved = (tmp_path / "items.csv").rename(tmp_path / "far" / "items.csv")
    assert parts(api.verify(protocol))["data"] == "not checked"
    assert api.verify(protocol, set={"t": moved}).complete


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("items.csv", "i39", "i40"), ("model.py", "slope * x", "x"), ("protocol.proto", "low > 0", "low > -1")],
)
def test_a_changed_file_beside_the_record_is_named(finished, name, old, new):
    edit(finished.with_name(name), old, new)
    refused = command("verify", finished)
    assert refused.exit_code == 1 and name in refused.stdout and "Not verified" in refused.stdout


def test_without_a_record_there_is_nothing_to_verify(protocol):
    refused = command("verify", protocol)
    assert refused.exit_code == 1 and "there is no record" in refused.stderr


@st.composite
def damaged(draw, data):
    """The bytes with something changed, dropped, repeated or reordered; None for a lost file."""
    pieces = draw(st.sampled_from([data.splitlines(keepends=True), [bytes([byte]) for byte in data]]))
    at, other = (draw(st.integers(0, len(pieces) - 1)) for _ in range(2))
    match draw(st.sampled_from(["change", "drop", "repeat", "swap", "cut", "lose"])):
        case "change":
            pieces[at] = bytes([pieces[at][0] ^ draw(st.integers(1, 255))]) + pieces[at][1:]
        case "drop":
            del pieces[at]
        case "repeat":
            pieces.insert(other, pieces[at])
        case "swap":
            pieces[at], pieces[other] = pieces[other], pieces[at]
        case "cut":
            del pieces[at:]
        case "lose":
            return None
    assume(b"".join(pieces) != data)
    return b"".join(pieces)


KINDS = [
    "lock.json",
    "protocol.locked",
    "ledger.jsonl",
    "audit/*",
    "sealed/*",
    "results.json",
    "integrity.json",
    "report.html",
]


def test_the_kinds_of_file_are_all_that_a_record_holds(original):
    folder = in_record(original)
    assert {path for kind in KINDS for path in folder.glob(kind)} == set(hashing.files_under(folder))


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=150 if THOROUGH else 12)
@given(data=st.data())
def test_any_damage_to_any_file_is_named(original, kind, data):
    with tempfile.TemporaryDirectory() as folder:
        protocol = copy_of(original, Path(folder) / "copy")
        path = data.draw(st.sampled_from(sorted(in_record(protocol).glob(kind))))
        changed = data.draw(damaged(path.read_bytes()))
        path.unlink() if changed is None else path.write_bytes(changed)
        assert any(path.name in fault for fault in api.verify(protocol).faults)


def find(log, event, **fields):
    """The last such event."""
    return next(each for each in reversed(log) if each["event"] == event and fields.items() <= each.items())


def outcome(log, name):
    return next(each for each in reversed(log) if name in [result["name"] for result in each.get("results", ())])


def result(log, name):
    return next(each for each in outcome(log, name)["results"] if each["name"] == name)


def move(log, event, after):
    log.remove(event)
    log.insert(log.index(after) + 1, event)


def opening(log, cohort):
    return find(log, "open", cohort=[cohort])


# What the ledger alone gives away.
DISORDERS = {
    "seal after open": (lambda log: move(log, find(log, "seal"), opening(log, "TEST")), "seal guess on DEV + TEST"),
    "freeze after open": (lambda log: move(log, find(log, "freeze"), opening(log, "TEST")), "frozen later than"),
    "read before open": (
        lambda log: move(log, find(log, "read", cohort=["TEST"]), opening(log, "DEV")),
        "before it is open",
    ),
    "decide before open": (
        lambda log: move(log, outcome(log, "result"), find(log, "freeze")),
        "`open TEST` should be done",
    ),
    "no open": (lambda log: log.remove(opening(log, "DEV")), "read before it is open"),
    "no seal": (lambda log: log.remove(find(log, "seal")), "should be done by now"),
    "no verdict": (lambda log: log.remove(outcome(log, "result")), "`decide result` should be done"),
    "a second seal": (lambda log: log.insert(log.index(seal := find(log, "seal")), seal), "sealed a second time"),
    "a second verdict": (lambda log: log.insert(-1, outcome(log, "result")), "a second time"),
    "a protected cohort opened": (
        lambda log: log.insert(-1, opening(log, "TEST") | {"cohort": ["HELD"]}),
        "not in the plan",
    ),
    "a renamed result": (lambda log: result(log, "gain").update(name="spare"), "the plan does not hold"),
    "a renamed failure": (lambda log: result(log, "exact").update(name="close"), "not in the plan"),
    "an unknown stage": (lambda log: outcome(log, "result").update(stage="other"), "not the stage that was started"),
    "a skipped stage": (lambda log: find(log, "stage").update(status="skipped"), "against its condition"),
    "a late amendment": (lambda log: move(log, find(log, "amend"), opening(log, "DEV")), "after formal truth"),
    "no amendment": (lambda log: log.remove(find(log, "amend")), "goes on after the failed check exact"),
}

# What takes the data too.
FALSEHOODS = {
    "a verdict": (lambda log: result(log, "result").update(value="UNDECIDED"), "verdict `result` does not follow"),
    "an interval": (lambda log: result(log, "gain")["value"].update(low=0.5), "contrast `gain` does not follow"),
    "a check": (lambda log: result(log, "exact").update(value="passed"), "check `exact` does not follow"),
    "a policy": (lambda log: result(log, "BEST").update(value="C"), "policy `BEST` does not follow"),
    "dropped cells": (lambda log: result(log, "gain").update(dropped={}), "dropped recorded {}"),
    "a contrast left out": (lambda log: outcome(log, "spare")["results"].remove(result(log, "spare")), "is left out"),
}


@pytest.mark.parametrize("name", DISORDERS | FALSEHOODS)
def test_a_forged_ledger_with_a_sound_chain_is_refused(finished, name):
    change, words = (DISORDERS | FALSEHOODS)[name]
    if name in DISORDERS:
        finished.with_name("items.csv").unlink()
    forge(finished, change)
    found = api.verify(finished)
    assert parts(found)["ledger"] == "passed"
    assert words in "\n".join(found.faults)


def leaves(value):
    """Each container inside an event, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from leaves(value[key])


@settings(max_examples=600 if THOROUGH else 25)
@given(st.integers(0, 2**32))
def test_no_forged_ledger_passes_with_other_results(original, seed):
    rng = random.Random(seed)

    def shuffle(log):
        for _ in range(rng.randint(1, 2)):
            event, action = rng.choice(log[1:]), rng.choice(["drop", "move", "repeat", "swap", "swap", "swap"])
            if action in ("drop", "move"):
                log.remove(event)
            if action in ("move", "repeat"):
                log.insert(rng.randint(1, len(log)), event)
            if action == "swap":
                owner, key = rng.choice([*leaves(event)])
                owner[key] = deepcopy(rng.choice([other[name] for other, name in leaves(log) if name == key]))

    with tempfile.TemporaryDirectory() as folder:
        protocol = copy_of(original, Path(folder) / "copy")
        with suppress(CajuError):  # some ledgers are too odd to publish
            forge(protocol, shuffle)
        found = api.verify(protocol)
        if found.complete and found.status != "INCOMPLETE":
            assert read(protocol, "results.json") == read(original, "results.json")


def test_forging_nothing_changes_nothing(finished):
    forge(finished, lambda log: None)
    assert api.verify(finished).complete


@pytest.mark.parametrize(
    ("event", "change", "words"),
    [
        ("freeze", lambda values: np.roll(values, 1, 0), "the frozen `BEST` does not follow"),
        ("seal", lambda values: values * 1.01, "contrast `gain` does not follow"),
        ("seal", lambda values: "no array", "cannot be computed again"),
    ],
)
def test_a_forged_stored_value_is_refused(finished, event, change, words):
    def swap(log):
        for each in (each for each in log if each["event"] == event and each.get("cohort") != ["PILOT"]):
            entry = each["parts"][0] if event == "freeze" else each["predictions"]["guess"]
            (table,) = codec.decode((in_record(finished, "sealed") / entry["file"]).read_bytes(), unpickle=False)
            entry["file"] = store(finished, codec.encode([table | {"values": change(table["values"])}]))

    forge(finished, swap)
    assert words in "\n".join(api.verify(finished).faults)


@pytest.mark.parametrize("change", [{"reason": "Another."}, {"kind": "deviation"}, {"date": "2020-01-01"}])
def test_an_audit_must_say_what_its_block_says(finished, change):
    data = files.pretty(read(finished, "audit/amendment_1.json") | change)
    in_record(finished, "audit/amendment_1.json").write_bytes(data)
    forge(finished, lambda log: find(log, "amend")["audits"][0].update(digest=hashing.of_bytes(data)))
    assert "do not match the amendments" in "\n".join(api.verify(finished).faults)


def test_a_block_from_before_the_lock_cannot_change_what_was_locked(protocol):
    append(protocol, block())
    api.run(protocol)
    data = files.pretty(read(protocol, "audit/amendment_1.json") | {"changed": {"generated": True}})
    in_record(protocol, "audit/amendment_1.json").write_bytes(data)
    forge(protocol, lambda log: find(log, "amend")["audits"][0].update(digest=hashing.of_bytes(data)))
    assert "claims to come before the lock" in "\n".join(api.verify(protocol).faults)


def test_a_stage_skipped_against_its_condition_is_refused(protocol):
    edit(protocol, "stage predict", "stage extra when mean(trial.x on TRAIN) > 0 { }\nstage predict")
    api.run(protocol)
    forge(protocol, lambda log: find(log, "stage", stage="extra").update(status="skipped"))
    assert "against its condition" in "\n".join(api.verify(protocol).faults)


def test_a_skipped_stage_verifies(protocol):
    edit(protocol, "stage score {", "stage score when mean(trial.x on TRAIN) < 0 {")
    api.run(protocol)
    assert read(protocol, "results.json")["verdicts"] == {"result": "NOT_RUN"}
    assert api.verify(protocol).complete


def test_last_digits_that_differ_are_said_and_are_no_fault(finished):
    forge(finished, lambda log: (value := result(log, "gain")["value"]).update(low=value["low"] * (1 + 1e-15)))
    found = api.verify(finished)
    assert found.ok and "not to the last digit" in found.omitted[0]


def test_a_check_on_an_unsealed_noisy_kernel_is_no_fault(tmp_path):
    noisy = "import numpy as np\ndef noise(x): return np.random.default_rng().random(len(x))"
    pilot = 'use "own.py" as own check small = max(own.noise(trial.x) on PILOT) < 2 stage pilot { require small }\n'
    api.run(protocol := write_study(tmp_path, HEAD + pilot + BODY, own=noisy))
    found = api.verify(protocol, run_code=True)
    assert found.ok and found.omitted == [
        "the check `small` needs an unsealed kernel that gives another value each time"
    ]


TRACED = """
from pathlib import Path
from caju_dsl import kernel

def trace(what):
    Path(__file__).with_name(what).touch()

trace("imported")

class Line:
    def __init__(self, slope):
        self.slope = slope
    def __setstate__(self, state):
        trace("unpickled")
        vars(self).update(state)

def fit(x, y):
    return Line(float(x @ y / (x @ x)))

def lines(line, x):
    return [Line(line.slope * each) for each in x]

@kernel(metric=True)
def error(lines, y):
    return abs(y - [line.slope for line in lines])
"""


def test_the_study_s_code_runs_only_when_asked(tmp_path):
    body = """use "own.py" as own
    let line = own.fit(trial.x on TRAIN, trial.y on TRAIN)
    predict guess = own.lines(line, trial.x)
    summary own_metric { error = mean(own.error(guess, trial.y) on TEST) }
    summary plain { y = mean(trial.y on TEST) }
    stage all { open TRAIN freeze line seal guess on TEST open TEST report own_metric, plain }
    """
    api.run(protocol := write_study(tmp_path, HEAD + body, own=TRACED))
    traces = [tmp_path / "imported", tmp_path / "unpickled"]
    for trace in traces:
        trace.unlink()
    found = api.verify(protocol)
    assert found.ok and parts(found)["results"] == "partly" and "--run-code" in found.omitted[0]
    for reader in (api.status, api.diff, api.check, api.results, api.report):
        reader(protocol)
    assert not any(trace.exists() for trace in traces)
    assert api.verify(protocol, run_code=True).complete
    assert all(trace.exists() for trace in traces)


def test_a_built_in_kernel_gets_no_folder_to_import_from_unless_asked(tmp_path):
    kernels = replay._Wary({}, {}, {}, {}, tmp_path, (), user_code=False)
    with pytest.raises(UserCodeRefusedError):
        kernels.call("splat.encode", {"checkout": tmp_path}, "cpu")


def test_other_built_in_kernels_stop_a_run_but_not_verify(protocol, monkeypatch):
    append(protocol, "summary fit { r = stats.pearson(guess on TEST, trial.y on TEST) } stage more { report fit }")
    api.run(protocol)
    monkeypatch.setattr(hashes, "builtin_digest", lambda namespace: "0" * 64)
    assert api.verify(protocol).complete
    assert "built-in kernels of stats" in command("run", protocol).stderr


def test_work_from_before_an_amendment_changed_the_data_is_said_to_be_unchecked(protocol):
    api.run(protocol, stage="predict")
    write_table(protocol.with_name("items.csv"), rows(seed=1))
    append(protocol, block())
    api.amend(protocol)
    api.run(protocol)
    found = api.verify(protocol)
    assert found.ok and parts(found)["results"] == "partly" and "changed the data" in found.omitted[0]


def test_a_locked_study_with_no_work_verifies(protocol):
    api.lock(protocol)
    assert (api.verify(protocol).status, len(events(protocol))) == ("INCOMPLETE", 1)
    assert api.verify(protocol).complete
