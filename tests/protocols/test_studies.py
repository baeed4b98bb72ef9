"""The two shipped studies, end to end on very small generated rooms."""

import json
import shutil

import numpy as np
import pytest
import torch
from fuse_peer import plain_network
from studies import command

import caju_dsl
from caju_dsl.interpreter import hashing
from caju_dsl.protocols import starters

SIZE = (16, 20)
TINY = {
    "caju_v1": starters.OnRooms(SIZE, {"manifest": {"DEV": 2, "TRAIN": 5}}, {"n_sel": 1, "n_eval": 3}),
    "system4": starters.OnRooms(
        SIZE,
        {"fit": {"TRAIN": 4}, "confirm": {"TRAIN": 1}, "caju": {"TRAIN": 1}, "system4": {"TRAIN": 3}},
        {"epochs": 2},
    ),
}


@pytest.fixture(autouse=True)
def tiny_rooms(monkeypatch):
    monkeypatch.setattr(starters, "STUDIES", TINY)


def started(folder, name):
    assert command("init", folder, "--from", name).exit_code == 0
    return folder / "protocol.proto"


def test_demo_runs_caju_v1_to_its_verdict_and_a_later_run_is_compared_with_it(tmp_path):
    demo = command("demo", tmp_path / "demo")
    assert demo.exit_code == 0
    assert "The data is generated" in demo.stdout
    found = caju_dsl.results(tmp_path / "demo")
    checks = {name: check["result"] for name, check in found.integrity["checks"].items()}
    assert found.status == "PASS_WITH_AMENDMENT_1"
    assert {name for name in checks if checks[name] != "passed"} == {
        "earlier_run_matches",
        "earlier_cache_is_identical",
    }
    assert set(checks.values()) == {"passed", "not run"}
    engine = found.summaries["engine"]
    assert engine["depth_gap"] == engine["utility_gap"] == engine["depth_floor"] == {"OFF": 0, "SHORT": 0, "FULL": 0}
    assert engine["loss_fell_in_every_episode"] == {"SHORT": True, "FULL": True}
    kinds = [figure["figure"] for figure in found.summaries["figures"].values()]
    assert kinds == ["strip", "intervals", "lines", "scatter", "stacked"]
    assert set(found.integrity["kernel_seconds"]["splat.ttt"]) == {"OFF", "SHORT", "FULL"}
    assert caju_dsl.verify(tmp_path / "demo").complete

    for name, old, new, result in (
        ("same", "", "", "passed"),
        ("other", "scale_max = 0.1", "scale_max = 0.01", "failed"),
    ):
        shutil.copytree(tmp_path / "demo" / "data", tmp_path / name / "data")
        (path := tmp_path / name / "protocol.proto").write_text(starters.protocol_text("caju_v1").replace(old, new))
        assert command("run", path, "--stage", "pilot", "--set", f"earlier_run={found.folder}").exit_code == 0
        assert command("run", path, "--stage", "compat").exit_code == (result == "failed")
        assert caju_dsl.results(path).integrity["checks"]["earlier_cache_is_identical"]["result"] == result


def test_system4_freezes_its_readouts_before_the_holdout_opens(tmp_path):
    found = caju_dsl.run(path := started(tmp_path, "system4"))
    assert found.status == "PASS"
    assert found.verdicts["conclusion"].startswith("LEARNED_READOUT_")
    assert sorted(each["name"] for each in found.integrity["freezes"]) == ["kf", "v1", "v2"]
    (holdout,) = (each["seq"] for each in found.integrity["opens"] if each["cohort"] == ["SYSTEM4"])
    assert max(each["last"] for each in found.integrity["seals"]) < holdout
    secondary = found.summaries["secondary"]
    assert secondary["covered_absrel"]["FUSE_V2"] == pytest.approx(secondary["covered_absrel"]["KF_BASE"], rel=1e-12)
    assert secondary["uncovered_absrel"]["KF_BASE"] == pytest.approx(secondary["uncovered_absrel"]["CORE_B"], rel=1e-12)
    means = secondary["mean_absrel"]
    assert found.contrasts["P1"].mean == pytest.approx(means["CORE_B"] - means["FUSE_V2"])
    assert caju_dsl.verify(path).complete


def test_system4_takes_the_published_table_and_hash_checked_weights(tmp_path):

    path, files = started(tmp_path, "system4"), [tmp_path / f"{seed}.pt" for seed in range(3)]
    for file in files:
        torch.save(plain_network([1, 2, 4, 8, 1], 2, seed=0).state_dict(), file)
    sets = {"refit_table": False, "epochs": 0, "v1_files": files, "v1_sha256": [hashing.of_file(f) for f in files]}
    found = caju_dsl.run(path, set=sets)
    means = found.summaries["secondary"]["mean_absrel"]
    # Untrained, FUSE_V1 is CORE_B and FUSE_V2 is KF_BASE.
    assert [means["FUSE_V1"], means["FUSE_V2"]] == pytest.approx([means["CORE_B"], means["KF_BASE"]])
    assert means["KF_BASE"] != pytest.approx(means["CORE_B"])
    with pytest.raises(caju_dsl.CajuError, match="SHA-256"):
        caju_dsl.lock(path, set=sets | {"v1_sha256": ["0" * 64] * 3}, run_dir=tmp_path / "other.run")


def test_the_conclusion_in_the_order_of_the_prose_is_refused_with_a_witness(tmp_path):
    lines = (starters.HERE / "system4.proto").read_text().splitlines()
    harmful = next(index for index, line in enumerate(lines) if "LEARNED_READOUT_HARMFUL when" in line)
    lines[harmful : harmful + 2] = [lines[harmful + 1].replace("else ", ""), lines[harmful]]
    (tmp_path / "prose.proto").write_text("\n".join(lines))
    result = command("check", tmp_path, "--json")
    diagnostics = json.loads(result.stdout)["diagnostics"]
    (overlap,) = (each for each in diagnostics if "PARTIAL and LEARNED_READOUT_HARMFUL both hold" in each["message"])
    assert (result.exit_code, overlap["code"], overlap["line"]) == (1, "verdict-overlap", harmful + 2)
    assert "gate(P1) = " in overlap["message"]
    assert "= HARMFUL" in overlap["message"]


def break_pose(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["scenes"][3]["frames"][5]["c2w"][0][0] = 7
    (folder / "manifest.json").write_text(json.dumps(manifest))


def break_shape(folder):

    np.save(folder / "room_004" / "0014.npy", np.ones((3, 3), np.float32))


@pytest.mark.parametrize(
    ("harm", "options", "words"),
    [
        (lambda folder: (folder / "manifest.json").unlink(), [], "manifest.json"),
        (lambda folder: (folder / "room_002" / "0005.png").unlink(), [], "0005.png"),
        (break_shape, [], "0014.npy"),
        (break_pose, [], "c2w"),
        (bool, ["--set", "n_eval=34"], "too few places: the split needs 35"),
        (bool, ["--set", "encoder=depthsplat"], "--set depthsplat_checkpoint=FILE"),
        (bool, ["--stage", "score"], "comes after pilot, formal"),
    ],
)
def test_bad_input_is_refused_before_anything_is_locked(tmp_path, harm, options, words):
    path = started(tmp_path, "caju_v1")
    harm(tmp_path / "data")
    result = command("run", path, *options)
    assert result.exit_code == 1
    assert words in result.stderr
    assert not (tmp_path / "protocol.run").exists()


def test_init_and_demo_overwrite_nothing(tmp_path):
    (tmp_path / "protocol.proto").write_text("mine")
    assert "exists already" in command("init", tmp_path, "--from", "caju_v1").stderr
    assert "holds another study" in command("demo", tmp_path).stderr
    assert "there are caju_v1, system4" in command("init", tmp_path / "new", "--from", "caju").stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_real_captures_import_and_lock(shared, tmp_path):
    result = command("import", shared / "data/captures", "--out", tmp_path / "data", "--json")
    assert (result.exit_code, len(json.loads(result.stdout)["records"])) == (0, 3)
    (path := tmp_path / "protocol.proto").write_text('caju 1\ndata rgbd.episodes("data/manifest.json")')
    assert command("lock", path).exit_code == 0


def test_caju_v1_runs_on_real_records(shared, tmp_path):
    sets = {
        "manifest": shared / "data/rgbd/manifest.json",
        "encoder": "lift",
        "encoder_size": [16, 20],
        "n_sel": 1,
        "n_eval": 1,
    }
    found = caju_dsl.run(starters.HERE / "caju_v1.proto", set=sets, run_dir=tmp_path)
    assert (found.status, found.integrity["generated_data"]) == ("PASS_WITH_AMENDMENT_1", False)
    assert found.summaries["engine"]["loss_fell_in_every_episode"] == {"SHORT": True, "FULL": True}
