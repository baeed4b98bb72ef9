import weakref
from dataclasses import replace

import numpy as np
import pytest
import twin
from splat_cases import cloud, frames

from caju_dsl.kernels import splat
from caju_dsl.kernels.splat.gaussians import LOGIT

ARRIVED = frames(3, 16, 20)
DEPTH = twin.targets(ARRIVED)[3].numpy()


def residuals(state):
    """From the twin: the raw and normalised errors, NaN outside their pixels, and the colours."""
    images = twin.render(twin.from_state(state), *twin.targets(ARRIVED)[:2], 16, 20)
    rgb, depth, alpha = (image.numpy() for image in images)
    z = np.where(DEPTH > 0, DEPTH, np.nan)
    return np.abs(depth - z) / z, np.abs(depth / np.where(alpha >= 0.5, alpha, np.nan) - z) / z, rgb


def test_loss_is_the_twins(device):
    state = cloud(150)
    expected = twin.loss(twin.from_state(state), *twin.targets(ARRIVED), 0.2).item()
    assert splat.loss(state, ARRIVED, rgb_weight=0.2, device=device) == pytest.approx(expected, rel=1e-5)


def test_features_follow_their_definitions(device):
    state = cloud(150)
    raw, normalised, rgb = residuals(state)
    views, ordered, z = np.nanmean(raw, axis=(1, 2)), np.sort(raw[DEPTH > 0]), DEPTH[DEPTH > 0]
    pairs = [(a.c2w, b.c2w) for a in ARRIVED.cameras for b in ARRIVED.cameras if a is not b]
    expected = {
        "residual_raw_mean": np.nanmean(raw),
        "residual_norm_covered_mean": np.nanmean(normalised),
        **{f"residual_raw_p{rank}": np.nanpercentile(raw, rank) for rank in (50, 90, 99)},
        **{f"residual_norm_covered_p{rank}": np.nanpercentile(normalised, rank) for rank in (50, 90, 99)},
        **{f"measured_depth_p{rank}": np.percentile(z, rank) for rank in (10, 50, 90)},
        "coverage": np.isfinite(normalised).sum() / len(z),
        "valid_fraction": len(z) / DEPTH.size,
        "rgb_l1": np.abs(rgb - ARRIVED.rgb / 255).mean(),
        "residual_top10_mass_share": ordered[-round(len(z) / 10) :].sum() / ordered.sum(),
        "residual_stream_mean": views[1:].mean(),
        "residual_context_mean": views[0],
        "residual_view_min": views.min(),
        "residual_view_max": views.max(),
        "residual_view_std": views.std(),
        "measured_depth_spread": (np.percentile(z, 90) - np.percentile(z, 10)) / np.median(z),
        "extent": np.percentile(z, 50, method="lower"),
        "camera_baseline_max_m": max(np.linalg.norm(a[:3, 3] - b[:3, 3]) for a, b in pairs),
        "camera_angle_max_deg": max(np.degrees(np.arccos(a[:3, 2] @ b[:3, 2])) for a, b in pairs),
    }
    assert 0.1 < expected["coverage"] < 0.9
    found = splat.features(state, ARRIVED, device=device)._asdict()
    assert found.pop("depthsplat_vs_measured_absrel") is found.pop("measured_over_predicted_median") is None
    assert found == pytest.approx(expected, rel=1e-4)


def test_the_networks_depth_is_compared_at_the_encoders_size():
    state = cloud(10)
    object.__setattr__(state, "network_depth", (1.25 * DEPTH).astype(np.float32).repeat(2, 1).repeat(2, 2))
    found = splat.features(state, ARRIVED)
    assert (found.depthsplat_vs_measured_absrel, found.measured_over_predicted_median) == pytest.approx((0.25, 0.8))


def test_damage_follows_its_definition(device):
    cache = cloud(300)
    state = replace(cache, parameters=cache.parameters - (np.arange(34) == LOGIT)[:, None])
    before, after = residuals(cache)[1], residuals(state)[1]
    reliable = before <= 0.2
    assert np.isnan(after[reliable]).any() and (after[reliable] > 0.2).any()
    expected = np.nanmean((after - before)[reliable]), 1 - (after[reliable] <= 0.2).mean()
    assert splat.damage(cache, state, ARRIVED, reliable=0.2, device=device) == pytest.approx(expected, abs=1e-6)
    assert splat.damage(cache, cache, ARRIVED, reliable=0.2, device=device) == (0, 0)


@pytest.mark.filterwarnings("error")
def test_what_is_undefined_is_none(device):
    uncovered = splat.features(cloud(0), ARRIVED, device=device)
    assert (uncovered.coverage, uncovered.residual_raw_mean, uncovered.residual_norm_covered_p90) == (0, 1, None)
    assert splat.damage(cloud(0), cloud(50), ARRIVED, device=device) == (None, None)
    blind = splat.features(cloud(50), replace(ARRIVED, depth=0 * ARRIVED.depth), device=device)._asdict()
    defined = {name for name, value in blind.items() if value is not None}
    assert defined == {"valid_fraction", "rgb_l1", "camera_baseline_max_m", "camera_angle_max_deg"}


def test_a_fingerprint_shows_any_bit_and_the_order(device):
    state = cloud(37)
    variants = [state, replace(state, parameters=np.roll(state.parameters, 1, axis=1)), cloud(0)]
    for name in ("parameters", "rotations"):
        for bit in (0, 31):
            for columns in ([0], [36], [0, 36]):
                changed = getattr(state, name).copy()
                changed.view(np.uint32)[-1, columns] ^= 1 << bit
                variants.append(replace(state, **{name: changed}))
    digests = [splat.fingerprint(variant.to(device), device=device) for variant in variants]
    assert len(set(digests)) == len(variants)
    assert digests[0] == splat.fingerprint(cloud(37))


def test_measuring_keeps_neither_state_nor_frames_alive():
    state, arrived = cloud(20), frames(2, 8, 8)
    splat.loss(state, arrived)
    references = weakref.ref(state), weakref.ref(arrived)
    del state, arrived
    assert [reference() for reference in references] == [None, None]
