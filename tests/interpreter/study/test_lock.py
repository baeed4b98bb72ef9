import json
import shutil

import pytest
from records import block, contents, edit, in_record, members, modules_after, read
from studies import BODY, HEAD, append, command, events, rows, write_study, write_table

from caju_dsl.interpreter import api, hashing
from caju_dsl.interpreter.errors import CajuError

SETTABLE = HEAD.replace('data table("items.csv")', 'param items = "items.csv" param n = 200 data table(items)')
SETTABLE = SETTABLE.replace("draws = 200", "draws = n") + BODY


def test_the_digest_is_that_of_lock_json_wherever_the_study_lies(protocol, tmp_path):
    digest = json.loads(command("lock", protocol, "--json").stdout)["digest"]
    before = contents(in_record(protocol))
    assert digest == hashing.of_file(in_record(protocol, "lock.json")) == api.lock(write_study(tmp_path / "other"))
    assert api.lock(protocol) == digest and contents(in_record(protocol)) == before


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda table: table.unlink(), "items.csv"),
        (lambda table: write_table(table, rows(10)), "too few items"),
        (lambda table: write_table(table, rows() + rows()[:1]), "i00"),
        (lambda table: edit(table, ",y\n", ",z\n"), "y"),
        (lambda table: write_table(table, [row | {"x": "high"} for row in rows()]), "high"),
        (lambda table: edit(table.with_name("protocol.proto"), "* trial.x", "* trial.y"), "truth-leak"),
        (lambda table: append(table.with_name("protocol.proto"), "cohort X for training = item"), "cohort-misuse"),
    ],
)
def test_bad_input_is_refused_before_anything_is_locked(protocol, spoil, words):
    spoil(protocol.with_name("items.csv"))
    for name in ("lock", "run"):
        refused = command(name, protocol)
        assert refused.exit_code == 1 and words in refused.stderr
    assert not in_record(protocol).exists()


def test_an_unknown_stage_is_refused_before_anything_is_locked(protocol):
    assert "did you mean `predict`" in command("run", protocol, "--stage", "predikt").stderr
    assert "must be done first" in command("run", protocol, "--stage", "score").stderr
    assert not in_record(protocol).exists()


def test_overrides_are_locked(tmp_path):
    protocol = write_study(tmp_path, SETTABLE)
    api.lock(protocol, set={"n": 300})
    assert "locked with another value" in command("run", protocol, "--set", "n=200").stderr
    assert "has no `param m`" in command("run", protocol, "--set", "m=1").stderr
    api.run(protocol, set={"n": 300}, stage="predict")
    api.run(protocol)
    assert read(protocol, "integrity.json")["overrides"] == {"n": "300"}


def test_moved_data_is_found_with_set_and_then_remembered(tmp_path, monkeypatch):
    protocol = write_study(tmp_path / "study", SETTABLE)
    api.lock(protocol)
    monkeypatch.chdir(tmp_path)
    protocol.with_name("items.csv").rename("items.csv")
    assert "say where with --set" in command("run", protocol).stderr
    api.run(protocol, set={"items": "items.csv"}, stage="predict")
    monkeypatch.chdir(protocol.parent)
    append(protocol, block())
    api.amend()
    api.run()
    assert api.verify().complete


def test_other_data_is_refused_and_its_place_forgotten(tmp_path):
    protocol = write_study(tmp_path / "study", SETTABLE)
    api.lock(protocol)
    write_table(other := tmp_path / "items.csv", rows(seed=1))
    with pytest.raises(CajuError, match="has changed since it was locked"):
        api.run(protocol, set={"items": other})
    api.run(protocol)
    assert not events(protocol, "locate")


def test_a_study_moves_with_data_that_was_given_with_set(tmp_path, monkeypatch):
    protocol = write_study(tmp_path / "old" / "study", SETTABLE)
    monkeypatch.chdir(tmp_path / "old")
    protocol.with_name("items.csv").rename("items.csv")
    api.run(protocol, set={"items": "items.csv"}, stage="predict")
    monkeypatch.chdir(tmp_path)
    moved = shutil.move(tmp_path / "old", tmp_path / "new") / "study"
    api.run(moved)
    assert api.verify(moved).complete


def test_run_dir_moves_the_record(protocol, tmp_path):
    api.run(protocol, run_dir=tmp_path / "record")
    assert not in_record(protocol).exists() and api.verify(protocol, run_dir=tmp_path / "record").complete


def test_a_finished_run_does_nothing_again(finished):
    before = [event for event in events(finished) if event["event"] != "publish"]
    api.run(finished)
    assert [event for event in events(finished) if event["event"] != "publish"] == before


def test_status_follows_the_run(protocol):
    def seen():
        found = json.loads(command("status", protocol, "--json").stdout)
        opened = [cohort["name"] for cohort in found["cohorts"] if cohort["open"]]
        return found["status"], [stage["status"] for stage in found["stages"]], opened

    assert seen() == ("NOT_LOCKED", ["waiting", "waiting"], []) and not in_record(protocol).exists()
    api.run(protocol, stage="predict")
    assert seen() == ("INCOMPLETE", ["done", "waiting"], [])
    (seal,), (*_, decide) = (stage["steps"] for stage in api.status(protocol)["stages"])
    assert (seal["units_done"], seal["reads"], seal["truth"]) == (
        len(members(protocol, "DEV", "TEST")),
        ["trial.x"],
        [],
    )
    assert (decide["truth"], decide["truth_of"]) == (["trial.y"], ["TEST"])
    api.run(protocol)
    protocol.with_name("items.csv").unlink()
    assert seen() == ("PASS", ["done", "done"], ["DEV", "TEST"])


def test_status_says_what_stands_before_the_next_run(finished):
    append(finished, block("", 2, "deviation"))
    edit(finished.with_name("model.py"), "slope * x", "x")
    shown = command("status", finished).stdout
    assert "run `caju-dsl amend`" in shown and "changed the code in model.py" in shown


def test_running_a_locked_plan_imports_no_z3(protocol):
    api.lock(protocol)
    assert "z3" not in modules_after(["run", protocol])
    assert read(protocol, "integrity.json")["status"] == "PASS"


def test_reading_commands_import_no_kernel(tmp_path):
    more = 'use "own.py" as own summary s { r = stats.pearson(own.same(trial.x) on PILOT, trial.x on PILOT) }'
    protocol = write_study(tmp_path, HEAD + BODY + more, own="raise SystemExit(1)\ndef same(x): return x")
    api.lock(protocol)
    loaded = modules_after(["check", protocol], ["diff", protocol], ["status", protocol])
    assert "z3" in loaded and loaded.isdisjoint({"torch", "numba", "own"})
