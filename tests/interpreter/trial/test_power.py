import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.power import TTestPower
from studies import BODY, HEAD, command, events, rows, write_study

import caju_dsl
from caju_dsl.interpreter.protocol import compile_plan
from caju_dsl.interpreter.trial.estimates import Estimator
from caju_dsl.kernels import bootstrap

PLANNING = Path(__file__).parents[3] / "docs" / "planning.md"
TWO = BODY + "contrast other = score[C] - score[A] on TEST\n"
STANDARD = {"spread": {"gain": 1}}


def study(folder, condition="gain.low > 0", body=BODY, draws=1000, **more):
    text = HEAD.replace("draws = 200", f"draws = {draws}") + body.replace("gain.low > 0", condition)
    return write_study(folder, text, **more)


def shares(protocol, label="BETTER", **question):
    return caju_dsl.power(protocol, **question).verdicts["result"].shares[label]


@pytest.mark.parametrize(("effect", "units"), [(0.25, 100), (0.0, 300), (0.05, 2000)])
def test_power_is_that_of_the_paired_t_test(tmp_path, effect, units):
    found = shares(study(tmp_path, draws=4000), effect={"gain": effect}, units=[units], trials=2000, **STANDARD)
    wanted = TTestPower().power(effect, units, alpha=0.025, alternative="larger")
    # Three Monte Carlo errors, and a little for the percentile bootstrap's narrower interval.
    assert found[0] == pytest.approx(wanted, abs=3 * np.sqrt(wanted * (1 - wanted) / 2000) + 0.01)


def test_the_units_needed_are_those_of_the_paired_t_test(tmp_path):
    found = caju_dsl.power(study(tmp_path, "gain.p_above(0) <= 0.025"), effect={"gain": 0.25}, **STANDARD)
    wanted = TTestPower().solve_power(0.25, alpha=0.025, power=0.8, alternative="larger")
    assert found.verdicts["result"].needed == {"BETTER": pytest.approx(wanted, rel=0.12)}
    assert found.units == [10, 20, 40, 80, 160, 320]


def test_a_trial_has_the_fields_that_a_run_would_give(tmp_path):
    protocol = study(tmp_path)
    contrast = compile_plan(protocol, protocol.read_text()).targets["gain"].nodes[0]
    values, strata = np.random.default_rng(0).exponential(size=(2, 30)), np.arange(30) // 10
    found = Estimator(contrast, strata, {"low", "top1"})(values).item(1)
    replicates = bootstrap.resampled_sums(values, bootstrap.Bootstrap(1000, 1, 0.95), strata)[1] / 30
    assert (found["low"], found["high"]) == pytest.approx(bootstrap.interval(replicates, 0.95))
    assert found["top1"] == pytest.approx(values[1].max() / values[1].sum())


def test_the_protocols_own_clauses_count(tmp_path):
    found = shares(study(tmp_path, "gain.negative <= 0.25 * gain.n"), effect={"gain": 0.6}, units=[20], **STANDARD)
    assert found[0] == pytest.approx(stats.binom.cdf(5, 20, stats.norm.cdf(-0.6)), abs=0.05)


@pytest.mark.parametrize("correlation", [-0.9, 0, 0.7, 1])
def test_contrasts_are_drawn_with_their_correlation(tmp_path, correlation):
    question = {"effect": {"gain": 0, "other": 0}, "spread": {"gain": 1, "other": 3}, "correlation": correlation}
    found = shares(study(tmp_path, "gain.mean > 0 and other.mean > 0", TWO), units=[5], **question)
    assert found[0] == pytest.approx(0.25 + np.arcsin(correlation) / (2 * np.pi), abs=0.05)


def test_holm_costs_power(tmp_path):
    protocol = study(tmp_path, "stats.holm(a = gain.p_above(0), b = other.p_above(0)).a <= 0.025", TWO)
    found = shares(protocol, effect={"gain": 0.15, "other": -1}, spread={"gain": 1, "other": 1}, units=[200])
    assert found[0] == pytest.approx(TTestPower().power(0.15, 200, 0.0125, alternative="larger"), abs=0.06)


def test_what_is_not_given_is_undetermined_only_where_it_matters(tmp_path):
    protocol = study(tmp_path, "gain.mean > 0 and model.cost[BEST] < default(mean(score[B] on TEST), 9)")
    question = {"effect": {"gain": 0}, "units": [10], **STANDARD}
    found = caju_dsl.power(protocol, **question)
    assert found.verdicts["result"].shares["UNDETERMINED"][0] == pytest.approx(0.5, abs=0.05)
    assert "`BEST`, `mean(score[B] on TEST)`" in found.notes[0]
    assert "UNDETERMINED" in caju_dsl.power(protocol, assume={"BEST": "A"}, **question).verdicts["result"].shares
    for arm, share in ("B", 0.5), ("C", 0):
        assume = {"BEST": arm, "mean(score[B] on TEST)": 3}
        assert shares(protocol, assume=assume, **question)[0] == pytest.approx(share, abs=0.05)


PILOTED = """
predict guess = trial.x
contrast gain = trial.y - guess on TEST
contrast other = guess - trial.y on TEST
let total(C) = sum(trial.y - guess on C) / count(trial.y on C)
contrast pooled = total on TEST
verdict result { BETTER when gain.low > 0 otherwise UNDECIDED }
stage pilot { seal guess on PILOT + TEST open PILOT }
stage score { open TEST decide result }
"""


def piloted(folder, condition):
    """The pilot's four units gain 1, 1, 1 and -1; the unopened ones would gain 1000."""
    caju_dsl.lock(study(folder / "first", body=PILOTED))
    lock = json.loads((folder / "first" / "protocol.run" / "lock.json").read_text())
    gains = dict(zip(lock["cohorts"]["PILOT"]["members"], [1, 1, 1, -1], strict=True))
    table = [row | {"x": 0, "y": gains.get(row["item"], 1000)} for row in rows() if row["trial"] == 0]
    protocol = study(folder, condition, PILOTED, table=table)
    caju_dsl.run(protocol, stage="pilot")
    return protocol


def test_a_pilot_is_resampled_jointly_and_the_read_is_logged(tmp_path):
    protocol = piloted(tmp_path, "gain.mean > 0 and other.mean == -gain.mean and mean(trial.y on TEST) == gain.mean")
    assert shares(protocol, pilot="PILOT", units=[3])[0] == pytest.approx(stats.binom.sf(1, 3, 0.75), abs=0.04)
    assert {(*read["cohort"], read["purpose"][:5]) for read in events(protocol, "read")} == {("PILOT", "power")}
    assert caju_dsl.verify(protocol).ok
    assert caju_dsl.run(protocol).status == "PASS"
    assert caju_dsl.verify(protocol).ok


def test_a_pilot_can_be_shifted_and_can_serve_other_clauses(tmp_path):
    protocol = piloted(tmp_path, "gain.low > 0")
    (new := tmp_path / "new.proto").write_text(protocol.read_text().replace("gain.low > 0", "gain.median > 10"))
    question = {"pilot": "PILOT", "units": [51], "trials": 100, "run_dir": tmp_path / "protocol.run"}
    assert shares(new, **question) == [0]
    assert shares(new, effect={"gain": 9.6}, **question) == [1]
    new.write_text(new.read_text().replace("truth trial.y", "input trial.y"))
    with pytest.raises(caju_dsl.CajuError, match="changed the `data` declaration"):
        caju_dsl.power(new, **question)


def test_a_function_of_a_cohort_takes_its_spread_from_the_pilot(tmp_path):
    found = caju_dsl.power(piloted(tmp_path, "pooled.low > 0"), pilot="PILOT", units=[10], trials=100)
    assert found.contrasts["pooled"] == pytest.approx({"effect": 0.5, "spread": np.std([1, 1, 1, -1])}, rel=0.1)
    assert any("function of a cohort" in note for note in found.notes)


@pytest.mark.parametrize("cohort", ["TEST", "HELD", "PILTO"])
def test_an_unopened_cohort_is_no_pilot(tmp_path, cohort):
    protocol = piloted(tmp_path, "gain.low > 0")
    before = events(protocol)
    done = command("power", protocol, "--pilot", cohort)
    assert (done.exit_code, events(protocol)) == (1, before)
    assert "PILOT" in done.stderr


def test_the_command_is_seeded_and_gives_what_the_api_gives(tmp_path):
    protocol = study(tmp_path)
    words = ["power", protocol, "--effect", "gain=0.5", "--spread", "gain=1", "--units", "10,60", "--trials", 200]
    found = json.loads(command(*words, "--json").stdout)
    assert Path(found.pop("plot")).read_text().count("BETTER") == 1
    question = {"effect": {"gain": 0.5}, "units": [10, 60], "trials": 200, **STANDARD}
    assert found == caju_dsl.power(protocol, **question).to_json()
    assert found["verdicts"] != caju_dsl.power(protocol, seed=1, **question).to_json()["verdicts"]
    assert not (tmp_path / "protocol.run").exists()


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("", 1, "--effect gain=MEAN --spread gain=SD"),
        ("--effect gain=1", 1, "needs both an effect and a spread"),
        ("--effect gian=1", 1, "no contrast `gian`"),
        ("--effect gain=nan", 1, "--effect gain is nan"),
        ("--spread gain=-1", 1, "--spread gain is -1"),
        ("--units 1000000000", 1, "from 2 to 200000"),
        ("--target 80", 1, "--target is 80"),
        ("--verdict other", 1, "no stage decides it"),
        ("--assume nothing=1", 1, "no verdict reads such a value"),
        ("--pilot DEV", 1, "there is no record"),
        ("--plot items.csv", 1, "end the name with .svg"),
        ("--effect gain", 2, "NAME=VALUE"),
        ("--units ten", 2, "whole numbers"),
    ],
)
def test_a_bad_question_is_refused(tmp_path, words, code, message):
    done = command("power", study(tmp_path), *words.split())
    assert done.exit_code == code
    assert message in done.stderr


def test_no_number_of_places_would_have_carried_the_published_gate(shared, tmp_path):
    (tmp_path / "gate0.proto").write_text(re.search(r"```caju\n(.*?)```", PLANNING.read_text(), re.DOTALL)[1])
    published = shared / "data" / "published"
    contrast = caju_dsl.run(tmp_path, set={"places": published / "gate0_places.csv"}).contrasts["headroom"]
    wanted = json.loads((published / "published.json").read_text())["gate0"]["contrasts"]["PRIMARY_XORACLE_MINUS_FIX"]
    assert [contrast.mean, contrast.low, contrast.high] == pytest.approx([wanted["mean"], *wanted["ci95"]])
    as_written = caju_dsl.power(tmp_path, pilot="EVAL", units=[34, 280], trials=500).verdicts["gate0"]
    assert as_written.shares["SUPPORTED"] == pytest.approx([0.27, 0.12], abs=0.05)
    assert as_written.needed == {"SUPPORTED": None}
    any_gain = caju_dsl.power(tmp_path, pilot="EVAL", units=[50, 64], trials=500, set={"threshold": 0}).verdicts[
        "gate0"
    ]
    assert 50 < any_gain.needed["SUPPORTED"] <= 64


@pytest.mark.parametrize("units", [20, 2000])
def test_a_stratified_pilot_keeps_its_strata(tmp_path, units):
    """The gain is fixed within each group, so only a study that mixes the groups up has any spread."""
    text = HEAD.replace("level = 0.95", "level = 0.95, strata = item.group").replace(
        "seed 1 {", "seed 1 by item.group {"
    )
    table = [row | {"x": 0, "y": 3 if row["group"] == "a" else -1} for row in rows(80)]
    body = PILOTED.replace("gain.low > 0", "gain.low > 0.999 and gain.high < 1.001")
    caju_dsl.run(protocol := write_study(tmp_path, text + body, table), stage="pilot")
    assert shares(protocol, pilot="PILOT", units=[units], trials=100) == [1]
