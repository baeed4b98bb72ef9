import json

import pytest
from records import (
    AMENDMENT,
    MODEL,
    STUDY,
    block,
    computed_units,
    contents,
    edit,
    in_record,
    members,
    read,
    run_to_failure,
    sealed_units,
)
from studies import BODY, HEAD, append, command, events, write_study

from caju_dsl.interpreter import api

NOISY = """
import numpy as np

def guess(x, slope):
    return slope * x + np.random.default_rng().normal(0, 0.01, len(x))
"""

PILOT = """
use "noisy.py" as noisy
predict guess = noisy.guess(trial.x, model.slope)
predict again = rerun(guess, 1)
predict third = rerun(guess, 2)
let largest_gap(a, b) = max(abs(a - b) on PILOT)
check replay_matches = all(largest_gap(guess, again) <= 1e-6 over model)
check reruns_match = all(largest_gap(again, third) <= 1e-6 over model)
check is_finite = count(guess[A] on PILOT) > 0
stage pilot {
  seal guess, again, third on PILOT
  require replay_matches, reruns_match, is_finite
}
"""

DISTRIBUTIONS = """
  let mean_gap(a, b) = mean(mean(abs(a - b) on PILOT) over model)
  check distributions_match = mean_gap(guess, again) <= 10 * mean_gap(again, third)
  supersede replay_matches by distributions_match
  supersede reruns_match by distributions_match
"""


def status(protocol):
    return read(protocol, "integrity.json")["status"]


def refusal(protocol, name="amend"):
    """The message. A refusal leaves the record as it was."""
    before = contents(in_record(protocol))
    refused = command(name, protocol)
    assert refused.exit_code == 1 and contents(in_record(protocol)) == before
    return refused.stderr


def amended(protocol, body, number=1, kind="amendment"):
    append(protocol, block(body, number, kind))
    (audit,) = api.amend(protocol)
    return audit


def finish(protocol):
    """Run to the end, and give the new events. The record must verify whole."""
    before = len(events(protocol))
    api.run(protocol)
    found = api.verify(protocol)
    assert (found.faults, found.omitted) == ([], [])
    return events(protocol)[before:]


def test_two_pilot_checks_fail_and_amendment_1_supersedes_them(tmp_path):
    protocol = write_study(tmp_path, HEAD + PILOT + BODY.partition("\n")[2], noisy=NOISY)
    stopped = command("run", protocol)
    assert stopped.exit_code == 1 and "replay_matches, reruns_match" in stopped.stderr
    assert status(protocol) == "FAIL" and not events(protocol, "open")
    pilot_seals = events(protocol, "seal")
    assert {event["stage"] for event in pilot_seals} == {"pilot"}
    assert "required check failed" in command("run", protocol).stderr
    assert "must be done first" in command("run", protocol, "--stage", "predict").stderr

    append(protocol, block(DISTRIBUTIONS))
    assert "run `caju-dsl amend`" in refusal(protocol, "run")
    assert "Prefix intact" in command("diff", protocol).stdout
    assert "superseded reruns_match by distributions_match" in command("amend", protocol).stdout
    assert command("run", protocol).exit_code == 0

    integrity = read(protocol, "integrity.json")
    assert integrity["status"] == "PASS_WITH_AMENDMENT_1"
    failed = {"result": "failed", "failures": 1, "superseded_by": ["distributions_match"]}
    passed = {"result": "passed", "failures": 0, "superseded_by": []}
    expected = {"replay_matches": failed, "reruns_match": failed, "is_finite": passed, "distributions_match": passed}
    assert integrity["checks"] == expected
    assert [event for event in events(protocol, "seal") if event["stage"] == "pilot"] == pilot_seals
    assert read(protocol, "results.json")["verdicts"] == {"result": "BETTER"}
    assert api.verify(protocol).complete


@pytest.fixture
def failed(tmp_path):
    protocol = write_study(tmp_path, STUDY, model=MODEL)
    run_to_failure(protocol)
    return protocol


@pytest.fixture
def sealed(protocol):
    api.run(protocol, stage="predict")
    return protocol


def test_replacing_a_failed_check_does_not_clear_it(failed):
    amended(failed, "replace check exact = mean(score[B] on PILOT) < 1")
    run_to_failure(failed)
    assert status(failed) == "FAIL"


def test_a_failed_check_cannot_be_dropped_from_its_stage(failed):
    append(failed, block("replace stage pilot { seal guess on PILOT open PILOT }"))
    assert "the failed check `exact` is no longer required" in refusal(failed)


def test_a_failed_check_cannot_be_put_off_until_formal_truth_is_open(failed):
    moves = "replace stage pilot { seal guess on PILOT open PILOT } stage last { require exact }"
    amended(failed, f"check fine = true supersede exact by fine {moves}")
    assert "before the failed check exact is cleared" in command("run", failed).stderr
    assert [event["cohort"] for event in events(failed, "open")] == [["PILOT"]]


def test_a_successor_that_fails_needs_its_own_successor(failed):
    amended(failed, "check second = mean(score[B] on PILOT) > 0 supersede exact by second")
    run_to_failure(failed)
    amended(failed, "check third = mean(score[B] on PILOT) > -1 supersede second by third", 2)
    finish(failed)
    assert status(failed) == "PASS_WITH_AMENDMENT_2"
    assert [check["result"] for check in read(failed, "integrity.json")["checks"].values()] == [
        "failed",
        "failed",
        "passed",
    ]


def test_an_added_stage_runs_in_its_place_and_voids_nothing(sealed):
    body = "predict twice = 2 * trial.x stage extra before score { seal twice on TEST }"
    audit = amended(sealed, body)
    assert (audit["changes"], audit["voided"]) == (["added predict twice", "added stage extra"], [])
    new = finish(sealed)
    assert [event["stage"] for event in new if event["event"] == "start"] == ["extra", "score"]
    assert not sealed_units(new) and status(sealed) == "PASS_WITH_AMENDMENT_1"
    assert read(sealed, "audit/amendment_1.json")["text"] == block(body)


def test_a_stage_can_be_placed_before_one_that_is_done(sealed):
    amended(sealed, "check fine = count(trial.x on PILOT) > 0 stage first before predict { require fine }")
    assert "comes after first" in command("run", sealed, "--stage", "score").stderr
    assert [event["stage"] for event in finish(sealed) if event["event"] == "start"] == ["first", "score"]


def test_only_what_depends_on_a_replaced_declaration_is_redone(protocol):
    edit(
        protocol,
        "predict guess = model.slope * trial.x",
        "param k = 100 predict guess = model.slope * trial.x * k / 100",
    )
    edit(protocol, "stage predict { seal guess", "predict other = trial.x + 1 stage predict { seal guess, other")
    api.run(protocol, stage="predict")
    old = contents(in_record(protocol, "sealed"))
    assert amended(protocol, "replace param k = 99")["voided"] == ["seal guess"]
    new = finish(protocol)
    assert set(sealed_units(new)) == members(protocol, "DEV", "TEST") and not sealed_units(new, "other")
    assert old.items() < contents(in_record(protocol, "sealed")).items()


def test_a_replaced_score_keeps_the_seals(sealed):
    assert amended(sealed, "replace let score = -(guess - trial.y) ^ 2")["voided"] == []
    assert not sealed_units(finish(sealed))


def test_an_edit_in_place_is_refused_until_it_is_put_back(sealed):
    edit(sealed, "draws = 200", "draws = 199")
    for name in ("run", "amend", "lock"):
        assert "no longer starts with the locked text, at line 17" in refusal(sealed, name)
    edit(sealed, "draws = 199", "draws = 200")
    finish(sealed)


@pytest.mark.parametrize("changed", ["own.py", "helper.py"])
def test_one_changed_byte_of_code_needs_an_amendment_and_redoes_its_seals(tmp_path, changed):
    body = BODY.replace("= model.slope * trial.x", '= model.slope * own.same(trial.x) use "own.py" as own')
    body = body.replace("stage predict { seal guess", "predict other = trial.x + 1 stage predict { seal guess, other")
    protocol = write_study(
        tmp_path, HEAD + body, own="from helper import K\ndef same(x): return K * x * 1.0", helper="K = 1.0"
    )
    api.run(protocol, stage="predict")
    edit(tmp_path / changed, "1.0", "1.1")
    assert f"changed the code in {changed}" in refusal(protocol, "run")
    assert "no new block says why" in refusal(protocol)
    audit = amended(protocol, "")
    assert audit["voided"] == ["seal guess"] and f"changed the code in {changed}" in audit["changes"]
    new = finish(protocol)
    assert set(sealed_units(new)) == members(protocol, "DEV", "TEST") and not sealed_units(new, "other")


def test_a_changed_file_needs_an_amendment(tmp_path):
    body = BODY.replace("* trial.x", '* own.scaled(trial.x, file("k.txt")) use "own.py" as own', 1)
    protocol = write_study(tmp_path, HEAD + body, own="def scaled(x, k): return x * float(k)")
    (tmp_path / "k.txt").write_text("1")
    api.run(protocol, stage="predict")
    (tmp_path / "k.txt").write_text("2")
    assert "changed the file" in refusal(protocol, "run")
    assert amended(protocol, "")["voided"] == ["seal guess"]
    api.run(protocol)
    assert read(protocol, "results.json")["policies"] == {"BEST": "A"} and api.verify(protocol).ok


def split(seed=1, pilot=4, test=16):
    parts = f"PILOT for engineering = {pilot} TRAIN for training = 8 DEV for selection = 8 TEST for evaluation = {test}"
    return f"replace split item seed {seed} {{ {parts} HELD protected = rest }}"


def test_a_unit_whose_truth_was_seen_never_enters_a_formal_cohort(failed):
    append(failed, AMENDMENT + block(split(seed=2), 2))
    assert "was seen, so it cannot enter" in refusal(failed)


def test_a_larger_cohort_seals_only_its_new_units(failed):
    append(failed, AMENDMENT)
    api.amend(failed)
    api.run(failed, stage="pilot")
    api.run(failed, stage="predict")
    computed_units(failed)
    amended(failed, split(test=18), 2)
    finish(failed)
    assert len(computed_units(failed) & members(failed, "HELD")) == 2
    assert len(sealed_units(events(failed))) == 4 + 8 + 18


def test_after_formal_truth_only_a_deviation_goes_on_and_earlier_results_stay(finished):
    first, text = read(finished, "results.json"), finished.read_text()
    stricter = "replace verdict result { BETTER when gain.low > 5 otherwise UNDECIDED }"
    append(finished, block(stricter, 2))
    assert "head this block `deviation`" in refusal(finished)
    finished.write_text(text)
    assert amended(finished, stricter, 2, "deviation")["voided"] == ["verdict result"]
    assert status(finished) == "DEVIATED"
    assert not sealed_units(finish(finished))
    second = read(finished, "results.json")
    assert (status(finished), second["verdicts"]) == ("DEVIATED", {"result": "UNDECIDED"})
    (earlier,) = second["earlier"]
    assert earlier.pop("before_deviation") == 2 and earlier.items() <= first.items()
    append(finished, block("", 3))
    assert "an amendment follows a deviation" in refusal(finished)


def test_a_deviation_may_seal_again_after_truth_is_open(finished):
    audit = amended(finished, "replace predict guess = own.guess(trial.x, 1.7 + model.slope / 10)", 2, "deviation")
    assert {"seal guess", "freeze BEST", "verdict result"} <= set(audit["voided"])
    finish(finished)
    results = read(finished, "results.json")
    assert (results["policies"], results["earlier"][0]["policies"]) == ({"BEST": "C"}, {"BEST": "B"})


def test_an_amendment_cannot_turn_truth_into_an_input(sealed):
    data = HEAD[HEAD.index("data") : HEAD.index("split")]
    append(sealed, block("replace " + data.replace("truth trial.y", "input trial.y")))
    assert "changes whether `trial.y` is truth" in refusal(sealed)


def test_what_a_skipped_stage_left_undone_is_done_once_another_stage_provides_it(protocol):
    skipped = """predict twice = 2 * trial.x
    summary early { error = mean(twice - trial.y on PILOT) }
    stage maybe when mean(trial.x on PILOT) < 0 { open PILOT }
    stage look { report early }
    stage predict"""
    edit(protocol, "stage predict", skipped)
    for stage in ("maybe", "look"):
        api.run(protocol, stage=stage)
    assert read(protocol, "results.json")["summaries"] == {"early": {"error": "NOT_RUN"}}
    assert amended(protocol, "stage surely before look { open PILOT }")["voided"] == ["summary early"]
    finish(protocol)
    assert abs(read(protocol, "results.json")["summaries"]["early"]["error"]) < 0.2


def test_the_whole_checker_judges_an_amendment(sealed):
    append(sealed, block("replace predict guess = model.slope * trial.y"))
    assert "truth-leak" in refusal(sealed)


def test_blocks_are_numbered_in_order_and_recorded_together(sealed):
    append(sealed, block("let a = 1") + block("let b = 2", 3))
    assert "this is block 2" in refusal(sealed)
    edit(sealed, "amendment 3", "amendment 2")
    assert [audit["number"] for audit in json.loads(command("amend", sealed, "--json").stdout)["amendments"]] == [1, 2]
    assert "Nothing to record" in command("amend", sealed).stdout
    edit(sealed, "let a = 1", "let a = 2")
    assert "no longer starts with the locked text" in refusal(sealed, "run")


def test_blocks_in_the_file_at_the_lock_are_recorded_as_made_before_it(protocol):
    append(protocol, block("let a = 1"))
    api.lock(protocol)
    amended(protocol, "replace let a = 2", 2)
    finish(protocol)
    assert [each["before_lock"] for each in read(protocol, "integrity.json")["amendments"]] == [True, False]


def test_a_replaced_param_outranks_the_override_at_the_lock(protocol):
    append(protocol, "param k = 1 summary shown { k = k } stage last { report shown }")
    api.lock(protocol, set={"k": 2})
    amended(protocol, "replace param k = 3")
    finish(protocol)
    assert read(protocol, "results.json")["summaries"] == {"shown": {"k": 3}}


def test_an_unlocked_study_cannot_be_amended(protocol):
    assert "there is no record" in command("amend", protocol).stderr and not in_record(protocol).exists()
