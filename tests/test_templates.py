"""The templates run as written, and the general examples agree with other libraries' statistics."""

import csv
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.tree import DecisionTreeClassifier
from statsmodels.stats.multitest import multipletests
from studies import command, events

import caju_dsl
from caju_dsl.kernels import bootstrap
from caju_dsl.protocols.starters import HERE

TEMPLATES = HERE / "templates"
TREES = """
from sklearn.tree import DecisionTreeClassifier
def fit(x, y, depth):
    return DecisionTreeClassifier(max_depth=depth, random_state=0).fit(x, y)
def predict(model, x):
    return model.predict(x)
"""
NETWORK = """
import torch
def fit(features, outcome, kind, depth):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 2 + depth), torch.nn.Tanh(), torch.nn.Linear(2 + depth, 1))
    x, y = torch.tensor(features).float() / 30, torch.tensor(outcome).float()
    for _ in range(5):
        model.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(model(x)[:, 0], y).backward()
        for weight in model.parameters():
            weight.data -= weight.grad
    return model
def risk(model, features):
    return model(torch.tensor(features).float() / 30)[:, 0].sigmoid()
"""


def template(name, folder):
    assert command("init", folder, "--from", name).exit_code == 0
    return folder / "protocol.proto"


def members(protocol):
    cohorts = json.loads((protocol.with_suffix(".run") / "lock.json").read_text())["cohorts"]
    return {name: cohort["members"] for name, cohort in cohorts.items()}


def columns(path):
    with path.open() as file:
        table = list(csv.DictReader(file))
    return {name: np.array([row[name] for row in table]) for name in table[0]}


def scipy_interval(values, seed=1):
    options = {"n_resamples": 10_000, "method": "percentile", "rng": np.random.default_rng(seed)}
    return tuple(stats.bootstrap([values], np.mean, **options).confidence_interval)


@pytest.mark.parametrize(
    ("name", "verdicts"), [("classifier", {"BETTER"}), ("prompts", {"SUPPORTED"}), ("scores", {"BETTER"})]
)
def test_a_template_runs_as_written(tmp_path, name, verdicts):
    protocol = template(name, tmp_path)
    assert "generated" in protocol.read_text()
    assert caju_dsl.check(protocol).diagnostics == []
    assert caju_dsl.rehearse(protocol).notes == []
    results = caju_dsl.run(protocol)
    assert (results.status, set(results.verdicts.values())) == ("PASS", verdicts)
    assert caju_dsl.verify(protocol).ok


def test_auc_in_a_choice_and_a_contrast_is_scikit_learns(tmp_path):
    protocol = template("classifier", tmp_path)
    more = "let lead(C) = auc(C)[TUNED] - auc(C)[LINEAR]\ncontrast auc_gain = lead on TEST\n"
    protocol.write_text(protocol.read_text().replace("draws = 10000", "draws = 60") + more)
    results, cohorts, table = caju_dsl.run(protocol), members(protocol), columns(tmp_path / "items.csv")
    models = runpy.run_path(str(tmp_path / "models.py"))
    x, y = np.stack([table[name] for name in ("age", "dose", "marker")], 1).astype(float), table["outcome"].astype(int)

    def rows_of(patients):
        return np.concatenate([np.flatnonzero(table["patient"] == patient) for patient in patients])

    train, dev, test = (rows_of(cohorts[name]) for name in ("TRAIN", "DEV", "TEST"))
    arms = {"LINEAR": ("linear", 0), "SHALLOW": ("forest", 2), "DEEP": ("forest", 6)}
    risks = {arm: models["risk"](models["fit"](x[train], y[train], *arms[arm]), x) for arm in arms}
    tuned = max(arms, key=lambda arm: roc_auc_score(y[dev], risks[arm][dev]))

    def lead(rows):
        return roc_auc_score(y[rows], risks[tuned][rows]) - roc_auc_score(y[rows], risks["LINEAR"][rows])

    draws = np.random.default_rng(1).choice(cohorts["TEST"], (60, len(cohorts["TEST"])))
    wanted = [lead(test), *np.quantile([lead(rows_of(draw)) for draw in draws], [0.025, 0.975])]
    found = results.contrasts["auc_gain"]
    assert results.policies["TUNED"] == tuned != "LINEAR"
    assert [found.mean, found.low, found.high] == pytest.approx(wanted)


@pytest.mark.parametrize("network", [False, True], ids=["scikit-learn", "torch"])
def test_a_frozen_model_serves_a_later_run_and_verifies(tmp_path, network):
    found = []
    for name, stops in ("whole", []), ("resumed", ["fit"]):
        protocol = template("classifier", tmp_path / name)
        protocol.write_text(protocol.read_text().replace("  seal risk", "}\nstage apply {\n  seal risk"))
        if network:
            (tmp_path / name / "models.py").write_text(NETWORK)
        found += [caju_dsl.run(protocol, stage=stage).to_json() for stage in [*stops, None]][-1:]
    assert found[0] == found[1]
    assert [event["name"] for event in events(protocol, "freeze")] == ["fitted", "TUNED"]
    assert caju_dsl.verify(protocol).ok
    assert caju_dsl.verify(protocol, run_code=True).ok


def test_the_classifier_example_agrees_with_scipy(shared, tmp_path):
    protocol = Path(shutil.copy(shared / "examples" / "classifier.proto", tmp_path))
    table = columns(Path(shutil.copy(TEMPLATES / "classifier" / "items.csv", tmp_path)))
    (tmp_path / "models.py").write_text(TREES)
    assert caju_dsl.rehearse(protocol).notes == []
    results, cohorts = caju_dsl.run(protocol), members(protocol)
    x, y = np.stack([table["age"], table["dose"]], 1).astype(float), table["outcome"].astype(int)
    train = np.isin(table["patient"], cohorts["TRAIN"])
    correct = {
        arm: DecisionTreeClassifier(max_depth=depth, random_state=0).fit(x[train], y[train]).predict(x) == y
        for arm, depth in {"BASELINE": 1, "SMALL": 3, "LARGE": 8}.items()
    }

    def accuracy(arm, cohort):
        return np.array([correct[arm][table["patient"] == patient].mean() for patient in cohorts[cohort]])

    tuned = max(correct, key=lambda arm: accuracy(arm, "DEV").mean())
    gains, found = accuracy(tuned, "TEST") - accuracy("BASELINE", "TEST"), results.contrasts["gain"]
    assert results.policies["TUNED"] == tuned != "BASELINE"
    assert [found.mean, found.low, found.high] == pytest.approx([gains.mean(), *scipy_interval(gains)])


def test_the_prompts_example_agrees_with_scikit_learn_and_statsmodels(shared, tmp_path):
    shutil.copytree(TEMPLATES / "prompts", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.proto"))
    (tmp_path / "steps.txt").rename(tmp_path / "cot.txt")
    protocol = Path(shutil.copy(shared / "examples" / "prompts.proto", tmp_path))
    assert caju_dsl.rehearse(protocol).notes == []
    results, cohorts = caju_dsl.run(protocol), members(protocol)
    ask = runpy.run_path(str(tmp_path / "llm.py"))["ask"]
    items = [json.loads(line) for line in (tmp_path / "bench.jsonl").read_text().splitlines()]
    ids, subjects, labels = (np.array([item[name] for item in items]) for name in ("item", "subject", "label"))
    answers = {}
    for arm in "PLAIN", "FEW", "COT":
        prompt = (tmp_path / f"{arm.lower()}.txt").read_text()
        answers[arm] = np.array([[ask(prompt, item["question"], seed) for item in items] for seed in range(1, 6)])
    dev, test = (np.flatnonzero(np.isin(ids, cohorts[name])) for name in ("DEV", "TEST"))

    def macro_f1(arm, rows):
        return np.mean([f1_score(labels[rows], sample[rows], average="macro") for sample in answers[arm]])

    def all_macro_f1(arm, counts):
        """scikit-learn would take minutes over ten thousand draws."""
        said, true = answers[arm][:, test, None] == list("ABCD"), labels[test, None] == list("ABCD")
        return (2 * (counts @ (said & true)) / (counts @ said + counts @ true)).mean((0, 2))

    draws = np.concatenate([*bootstrap.resamples(len(test), bootstrap.Bootstrap(10_000, 1, 0.95), subjects[test])])
    assert (subjects[test][draws] == subjects[test]).all()
    counts = np.array([np.bincount(draw, minlength=len(test)) for draw in draws], float)
    best = max(answers, key=lambda arm: macro_f1(arm, dev))
    h1 = all_macro_f1(best, counts) - all_macro_f1("PLAIN", counts)
    assert h1[0] == pytest.approx(macro_f1(best, test[draws[0]]) - macro_f1("PLAIN", test[draws[0]]))
    gaps = (answers["FEW"] == labels).mean(0)[test] - (answers["COT"] == labels).mean(0)[test]
    h2 = gaps[draws].mean(1)
    assert results.policies["BEST"] == best != "PLAIN"
    for name, mean, replicates in ("H1", macro_f1(best, test) - macro_f1("PLAIN", test), h1), ("H2", gaps.mean(), h2):
        found = results.contrasts[name]
        assert [found.mean, found.low, found.high] == pytest.approx([mean, *np.quantile(replicates, [0.025, 0.975])])
    p = [(1 + (replicates <= margin + 1e-12).sum()) / 10_001 for replicates, margin in ((h1, 0), (h2, -0.02))]
    decided = next(event for event in events(protocol, "outcome") if event["results"][0]["kind"] == "verdict")
    tests = [each["detail"]["tables"][0]["clauses"][0]["tests"][0] for each in decided["results"]]
    rejected, adjusted, *_ = multipletests(p, 0.025, "holm")
    assert [each["left"] for each in tests] == pytest.approx(adjusted)
    assert [results.verdicts[name] == "REJECTED" for name in ("superior", "noninferior")] == rejected.tolist()


def test_the_published_example_rehearses(shared, tmp_path):
    protocol = shared / "examples" / "published_gate0.proto"
    found = caju_dsl.rehearse(protocol, run_dir=tmp_path / "none")
    assert found.made_up_results["verdicts"].keys() == {"ttt_helps", "oracle_helps"}
