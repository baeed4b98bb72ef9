"""The adapter, on a stand-in checkout with DepthSplat's interface, and on a real one if CAJU_DEPTHSPLAT names it."""

import os
import pickle
import py_compile
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
import twin
from scipy.spatial.transform import Rotation
from splat_cases import frames

from caju_dsl.kernels import splat
from caju_dsl.kernels.errors import InputError
from caju_dsl.kernels.splat import depthsplat_checkout
from caju_dsl.kernels.splat.maths import SH0

ENCODER_FILE = "src/model/encoder/encoder_depthsplat.py"
ENCODER = """
import time
from types import SimpleNamespace

import torch

from ...dataset.types import OPACITY


class Predictor(torch.nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.pretrained = torch.hub.load("facebookresearch/dinov2", f"dinov2_{cfg.monodepth_vit_type}14")

    def forward(self, images):
        time.sleep(0.005)  # long enough for another thread to get in
        return {"depth_preds": [self.pretrained.weight.expand_as(images[:, :, 0])]}


class EncoderDepthSplat(torch.nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.cfg, self.depth_predictor = cfg, Predictor(cfg)
        self.harmonics = torch.nn.Parameter(torch.zeros(3, 9))

    def forward(self, context, global_step):
        assert not self.training and (context["near"] == 0.5).all() and (context["far"] == 200).all()
        (depth,) = self.depth_predictor(context["image"])["depth_preds"][-1]
        (images,), (poses,), (intrinsics,) = context["image"], context["extrinsics"], context["intrinsics"]
        turns = poses[:, :3, :3]
        assert torch.allclose(turns @ turns.mT, torch.eye(3).to(turns), atol=1e-6)
        y, x = torch.meshgrid(*((torch.arange(side).to(depth) + 0.5) / side for side in depth.shape[1:]), indexing="ij")
        rays = torch.einsum("vij,hwj->vhwi", turns @ intrinsics.inverse(), torch.stack([x, y, x**0], -1))
        means = (poses[:, None, None, :3, 3] + depth[..., None] * rays).reshape(1, -1, 3)
        scales = torch.tensor([0.01, 0.02, 9]).to(depth).clamp(max=self.cfg.gaussian_adapter.gaussian_scale_max)
        covariances = (turns * scales**2 @ turns.mT).repeat_interleave(x.numel(), 0)[None]
        harmonics = self.harmonics.repeat(1, depth.numel(), 1, 1)
        harmonics[..., 0] = (images.permute(0, 2, 3, 1).reshape(-1, 3) - 0.5) / 0.28209479
        opacities = torch.full_like(means[..., 0], OPACITY)
        return SimpleNamespace(means=means, covariances=covariances, harmonics=harmonics, opacities=opacities)
"""
STAND_IN = {
    ENCODER_FILE: ENCODER,
    "src/model/encoder/__init__.py": "import the_cuda_rasteriser",
    "src/dataset/__init__.py": "import the_trainer",
    "src/dataset/types.py": "OPACITY = 0.7",
    "dinov2/dinov2/layers.py": "from torch.nn import Linear",
    "dinov2/dinov2/hub/backbones.py": """
from dinov2.layers import Linear

def dinov2_vitb14(pretrained=True):
    assert not pretrained, "this would download"
    return Linear(1, 1, bias=False)
""",
}
SIZE = [32, 64]
OWN_DEPTH = 3.0
HARMONICS = torch.randn(3, 9, generator=torch.Generator().manual_seed(0))


def weights(depth=OWN_DEPTH):
    return {"encoder.depth_predictor.pretrained.weight": torch.tensor([[depth]]), "encoder.harmonics": HARMONICS}


@pytest.fixture
def settings(tmp_path, monkeypatch):
    for name, text in STAND_IN.items():
        (tmp_path / "checkout" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "checkout" / name).write_text(text)
    torch.save({"state_dict": weights() | {"losses.weight": torch.ones(1)}}, tmp_path / "weights.pth")
    monkeypatch.setattr(depthsplat_checkout, "DEPENDENCIES", ())
    paths = {"checkout": tmp_path / "checkout", "checkpoint": tmp_path / "weights.pth"}
    return {"encoder": "depthsplat", "size": SIZE, "scale_max": 0.1, **paths}


def measured_pixels(arrived, size):
    return (arrived.depth > 0).repeat(size[0] // arrived.depth.shape[1], 1).repeat(size[1] // arrived.depth.shape[2], 2)


def in_cameras(state, arrived):
    """Each Gaussian's column, row and planar depth in the view that it came from."""
    means = twin.from_state(state).means.numpy().reshape(len(arrived.cameras), -1, 3)
    seen = [(m - c.c2w[:3, 3]) @ c.c2w[:3, :3] @ c.intrinsics.T for m, c in zip(means, arrived.cameras, strict=True)]
    x, y, z = np.concatenate(seen).T
    return np.stack([x / z, y / z, z], axis=1)


def test_measured_pixels_land_where_lift_puts_them_and_holes_keep_the_networks_depth(settings, device):
    arrived = frames(3, 16, 16)
    state = splat.encode(arrived, **settings, device=device)
    found = twin.from_state(state)
    lifted = twin.from_state(splat.encode(arrived, **settings | {"encoder": "lift"}))
    measured = measured_pixels(arrived, SIZE).ravel()
    assert (len(state), state.device) == (3 * 32 * 64, device)
    np.testing.assert_allclose(found.means[measured], lifted.means, atol=1e-5)
    np.testing.assert_allclose(found.sh[measured, 0], lifted.sh[:, 0], atol=1e-5)
    np.testing.assert_allclose(in_cameras(state, arrived)[~measured, 2], OWN_DEPTH, rtol=1e-5)
    np.testing.assert_allclose(found.logits.sigmoid(), 0.7, rtol=1e-6)


def test_features_compare_the_networks_own_depth_with_the_measured(settings):
    arrived = frames(2, 16, 16)
    state = pickle.loads(pickle.dumps(splat.encode(arrived, **settings)))
    z = twin.targets(arrived)[3].numpy()[arrived.depth > 0]
    features = splat.features(state, arrived)
    assert features.depthsplat_vs_measured_absrel == pytest.approx(np.mean(np.abs(OWN_DEPTH - z) / z), rel=1e-5)
    assert features.measured_over_predicted_median == pytest.approx(np.median(z) / OWN_DEPTH, rel=1e-5)


def test_the_scale_is_capped_and_a_drifted_pose_is_made_rigid(settings):
    arrived = frames(2, 16, 16)
    drifted = tuple(replace(camera, c2w=camera.c2w @ np.diag([1.002, 0.999, 1, 1])) for camera in arrived.cameras)
    found = twin.from_state(splat.encode(replace(arrived, cameras=drifted), **settings | {"scale_max": 0.05}))
    root, turn = (found.axes * found.log_scales.exp()[:, None])[-1], arrived.cameras[-1].c2w[:3, :3]
    np.testing.assert_allclose(root @ root.T, turn * np.square([0.01, 0.02, 0.05]) @ turn.T, atol=1e-8)


def test_harmonics_give_the_colours_of_depthsplats_permuted_axes(settings):
    sh = twin.from_state(splat.encode(frames(2, 4, 4), **settings)).sh[0]
    directions = torch.tensor(Rotation.random(30, 0).apply([0, 0, 1]))
    expected = twin.sh_basis(directions[:, [2, 0, 1]])[:, 1:] @ HARMONICS.double().T[1:]
    np.testing.assert_allclose(twin.sh_basis(directions)[:, 1:] @ sh[1:], expected, atol=1e-6)


def test_threads_share_one_network_and_get_their_own_results(settings, monkeypatch):
    loads, real_load = [], torch.load
    monkeypatch.setattr(torch, "load", lambda *given, **options: loads.append(given) or real_load(*given, **options))

    def digest(seed):
        return splat.fingerprint(splat.encode(frames(2, 8, 8, seed), **settings | {"scale_max": 0.05 + seed}))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(digest, range(6))) == list(map(digest, range(6)))
    assert len(loads) == 1


def test_changed_weights_and_code_are_loaded_again(settings):
    arrived = frames(2, 4, 4)
    splat.encode(arrived, **settings)
    torch.save(weights(5.0), settings["checkpoint"])
    assert (splat.encode(arrived, **settings).network_depth == 5).all()
    (settings["checkout"] / "src/dataset/types.py").write_text("OPACITY = 0.25")
    np.testing.assert_allclose(twin.from_state(splat.encode(arrived, **settings)).logits.sigmoid(), 0.25, rtol=1e-6)


def test_loading_leaves_no_trace_and_ignores_stale_bytecode(settings, monkeypatch):
    source = settings["checkout"] / "src/dataset/types.py"
    py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    source.write_text("OPACITY = 0.5")
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setitem(sys.modules, "dinov2", users_own := object())
    files, hub = set(settings["checkout"].rglob("*")), torch.hub.load
    assert not twin.from_state(splat.encode(frames(2, 4, 4), **settings)).logits.any()
    assert (set(settings["checkout"].rglob("*")), torch.hub.load, sys.modules["dinov2"]) == (files, hub, users_own)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"", "cannot read"),
        (b"<html>Not Found</html>", "cannot read"),
        (b"version https://git-lfs.github.com/spec/v1\n", "cannot read"),
        (b"PK\x03\x04 cut short", "cannot read"),
        ([1, 2], "cannot read"),
        (weights() | {"note": Fraction(1, 3)}, "Code in a checkpoint is never run"),
        (weights() | {"encoder.harmonics": 3}, "cannot read"),
        ({"model": weights()}, "2 weights are missing"),
        (weights() | {"encoder.harmonics": torch.ones(3, 16)}, "such as encoder.harmonics"),
        (weights() | {"encoder.more": torch.ones(1)}, "such as encoder.more"),
    ],
)
def test_a_wrong_checkpoint_is_refused_before_the_lock(settings, saved, message):
    if isinstance(saved, bytes):
        settings["checkpoint"].write_bytes(saved)
    else:
        torch.save(saved, settings["checkpoint"])
    with pytest.raises(InputError, match=message):
        splat.encode_ready(**settings)


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        (ENCODER_FILE, "has no src/model"),
        ("dinov2/dinov2/hub/backbones.py", "git clone"),
        ("src/dataset/types.py", "cannot build its network"),
    ],
)
def test_a_wrong_checkout_is_refused_before_the_lock(settings, missing, message):
    (settings["checkout"] / missing).unlink()
    with pytest.raises(InputError, match=message):
        splat.encode_ready(**settings)


def test_a_missing_dependency_says_what_to_install(settings, monkeypatch):
    monkeypatch.setattr(depthsplat_checkout, "DEPENDENCIES", ("einops",))
    monkeypatch.setitem(sys.modules, "einops", None)
    with pytest.raises(InputError, match=r"cannot import einops.*pip install -e '\.\[depthsplat\]'"):
        splat.encode_ready(**settings)


def test_what_the_network_cannot_encode_is_refused(settings):
    with pytest.raises(InputError, match="multiples of 32"):
        splat.encode_ready(**settings | {"size": [32, 48]})
    with pytest.raises(InputError, match="at least 2 arrived frames"):
        splat.encode(frames(1, 4, 4), **settings)
    torch.save(weights(np.nan), settings["checkpoint"])
    with pytest.raises(InputError, match=r"'den/context_a'.*non-finite"):
        splat.encode(replace(frames(2, 8, 8), key="den/context_a"), **settings)


@pytest.mark.skipif("CAJU_DEPTHSPLAT" not in os.environ, reason="needs a DepthSplat checkout named by CAJU_DEPTHSPLAT")
def test_the_real_network_with_random_weights(tmp_path, device):
    checkout, size = Path(os.environ["CAJU_DEPTHSPLAT"]), [64, 96]
    torch.manual_seed(0)
    random = depthsplat_checkout._build(checkout).state_dict()
    random["gaussian_head.2.bias"].normal_(0, 2)  # these start at zero, which would hide the scales and harmonics
    random["gaussian_head.2.bias"][3:6] = torch.tensor([-1, 0, 5])
    torch.save({"state_dict": {f"encoder.{name}": value for name, value in random.items()}}, tmp_path / "random.pth")
    settings = {"encoder": "depthsplat", "size": size, "scale_max": 0.1, "device": device}
    settings |= {"checkout": checkout, "checkpoint": tmp_path / "random.pth"}

    arrived = frames(4, 32, 48)
    state = splat.encode(arrived, **settings)
    found, lifted = twin.from_state(state), splat.encode(arrived, **settings | {"encoder": "lift"})
    assert splat.fingerprint(splat.encode(arrived, **settings)) == splat.fingerprint(state)
    assert found.log_scales.exp().amax(1).tolist() == pytest.approx([0.1] * (4 * 64 * 96), rel=1e-4)

    measured, (column, row, z) = measured_pixels(arrived, size).ravel(), in_cameras(state, arrived).T
    planar = twin.targets(arrived)[3].numpy().repeat(2, 1).repeat(2, 2)
    np.testing.assert_allclose(z, np.where(planar > 0, planar, state.network_depth).ravel(), rtol=1e-4)
    offsets = 2 * np.array([row, column]) + 0.5 - np.indices(planar.shape)[1:].reshape(2, -1)
    assert np.abs(offsets).max() < 0.501
    learned = random["gaussian_head.2.bias"][10::9].numpy()
    colours = (found.sh[measured, 0].numpy() - learned) * SH0
    np.testing.assert_allclose(colours, twin.from_state(lifted).sh[:, 0] * SH0, atol=1e-5)

    # DepthSplat's own rotation of the harmonics is exact about y, so only the right axes leave the picture unchanged.
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("y", 1).as_matrix()
    turned = replace(arrived, cameras=tuple(replace(camera, c2w=turn @ camera.c2w) for camera in arrived.cameras))
    pictures = [splat.render(splat.encode(each, **settings), each.cameras[0]).rgb for each in (arrived, turned)]
    assert np.median(np.abs(np.subtract(*pictures))) < 1e-4

    before, after = (splat.loss(each, arrived) for each in splat.ttt(state, arrived, steps=[0, 10], device=device))
    assert after < before
