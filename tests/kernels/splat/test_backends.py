"""One suite for every back end. The oracle is the torch twin in float64."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import twin
from hypothesis import given, settings
from hypothesis import strategies as st
from splat_cases import cameras, cloud, frames

from caju_dsl.kernels import splat
from caju_dsl.kernels.errors import ResourceError
from caju_dsl.kernels.frames import Camera
from caju_dsl.kernels.splat.backend import backend, camera_table, objective, schedule
from caju_dsl.kernels.splat.gaussians import LOG_SCALE, LOGIT, MEAN, SH, Gaussians

# Float32 places a centre to about 1e-5 px, and a pixel sums up to a few hundred terms of size 1.
IMAGE_TOLERANCE = 5e-5
# Rounding can put one alpha on the other side of 1/255. That moves a pixel by 1/255 of a colour or depth (at most 5).
FLIP = 5 / 255
FLIPPED_SHARE = 2e-3
# A mean of many pixels whose errors are independent.
LOSS_TOLERANCE = 1e-5
# Relative to a field's norm. Gradients of means and scales sum terms of both signs, which costs a digit.
GRADIENT_TOLERANCES = {"means": 2e-4, "log_scales": 2e-4, "logits": 5e-5, "sh": 2e-5}
# With eps 1e-15, Adam takes a full step on the sign of a gradient that is only rounding, so trajectories drift apart.
TRAJECTORY_TOLERANCE = 2e-3

FRONTAL = Camera(np.array([[20, 0, 8.25], [0, 20, 6.5], [0, 0, 1]]), np.eye(4), 14, 18)


def bits(state):
    return state.to("cpu").parameters.tobytes()


def altered(state, rows, columns, value):
    parameters = state.parameters.copy()
    parameters[rows, columns] = value
    return replace(state, parameters=parameters)


def balls(means, sigma, opacity, seed=0):
    count = len(means)
    colours = np.random.default_rng(seed).normal(size=(count, 1, 3))
    return Gaussians.from_scales(
        means, np.full((count, 3), sigma), [[1, 0, 0, 0]] * count, np.broadcast_to(opacity, count), colours
    )


def assert_images_match(device, state, views, flipped_share=0.0):
    height, width = views[0].height, views[0].width
    images = backend(device).render(state, camera_table(views), height, width)
    expected = twin.render(twin.from_state(state), *twin.poses(views), height, width)
    for name in images._fields:
        gaps = np.abs(getattr(images, name) - getattr(expected, name).numpy())
        assert gaps.max() <= FLIP, name
        assert (gaps > IMAGE_TOLERANCE).mean() <= flipped_share, name
    return images


def assert_gradients_match(device, state, arrived):
    loss, gradient = backend(device).gradients(state, objective(arrived))
    expected_loss, expected = twin.gradients(twin.from_state(state), *twin.targets(arrived))
    assert loss == pytest.approx(expected_loss, rel=LOSS_TOLERANCE)
    found = twin.from_state(replace(state, parameters=gradient))
    for name, tolerance in GRADIENT_TOLERANCES.items():
        wanted = getattr(expected, name)
        assert 0 < (getattr(found, name) - wanted).norm() <= tolerance * wanted.norm(), name


SCENES = {
    "sparse": (61, 0.08, 3, 24, 32),
    "small and many": (1500, 0.015, 2, 21, 30),
    "large and saturated": (333, 0.3, 2, 13, 17),
    "one row": (100, 0.1, 1, 1, 37),
    "one column": (100, 0.1, 9, 19, 1),
}


@pytest.mark.parametrize("scene", SCENES)
def test_images_and_gradients_match_the_twin(device, scene):
    count, sigma, *size = SCENES[scene]
    state, arrived = cloud(count, sigma), frames(*size)
    assert assert_images_match(device, state, arrived.cameras, FLIPPED_SHARE).alpha.max() > 0.9
    assert_gradients_match(device, state, arrived)


@settings(max_examples=20)
@given(st.integers(1, 70), st.integers(1, 35), st.integers(1, 35), st.sampled_from([0.01, 0.1, 1]), st.integers(0, 999))
def test_any_count_and_size_matches_the_twin(device, count, height, width, sigma, seed):
    assert_images_match(device, cloud(count, sigma, seed), cameras(2, height, width, seed), FLIPPED_SHARE)


def test_a_view_does_not_depend_on_the_others(device):
    state, views = cloud(200), cameras(3, 17, 22)
    together = backend(device).render(state, camera_table(views), 17, 22)
    alone = splat.render(state, views[1], device=device)
    assert all(np.array_equal(image, batch[1]) for image, batch in zip(alone, together, strict=True))


@pytest.mark.parametrize("means", [np.zeros((0, 3)), [[0, 0, -1], [0, 0, 0.09], [50, 0, 1]]], ids=["none", "unseen"])
def test_nothing_in_view_is_black_and_stays_unchanged(device, means):
    count = len(means)
    state = Gaussians.from_scales(
        means, np.full((count, 3), 0.01), np.ones((count, 4)), np.full(count, 0.5), np.ones((count, 1, 3))
    )
    assert not any(image.any() for image in splat.render(state, FRONTAL, device=device))
    (after,) = splat.ttt(state, replace(frames(1, 14, 18), cameras=(FRONTAL,)), steps=[2], device=device)
    assert bits(after) == bits(state) and not after.reverted


def test_ttt_lowers_the_loss_and_tracks_the_twin(device):
    state, arrived, steps = cloud(120), frames(2, 15, 19), 30
    before, target = bits(state), objective(arrived, 0.3)
    trajectory = backend(device).optimise(state, target, schedule(target, steps, lr_scale=2), [steps])
    start = twin.from_state(state)
    expected, losses = twin.ttt(start, *twin.targets(arrived), steps=steps, rgb_weight=0.3, lr_scale=2)
    assert trajectory.losses[-1] < 0.8 * trajectory.losses[0]
    np.testing.assert_allclose(trajectory.losses, losses, rtol=TRAJECTORY_TOLERANCE)
    found = twin.from_state(trajectory.snapshots[0])
    for name in GRADIENT_TOLERANCES:
        travelled = (getattr(expected, name) - getattr(start, name)).norm()
        assert (getattr(found, name) - getattr(expected, name)).norm() <= 0.05 * travelled, name
    assert bits(state) == before


def test_tied_depths_break_by_index_and_give_the_same_bytes(device):
    offsets = np.random.default_rng(0).normal(0, 0.2, (500, 2))
    state = balls(np.column_stack([offsets, np.full(500, 2)]), 0.15, 0.3)
    arrived = replace(frames(2, 14, 18), cameras=(FRONTAL, FRONTAL))
    assert_images_match(device, state, [FRONTAL], FLIPPED_SHARE)
    off, short, full = splat.ttt(state, arrived, steps=[0, 10, 100], device=device)
    assert len({bits(off), bits(short), bits(full)}) == 3
    assert bits(full) == bits(*splat.ttt(state, arrived, steps=[100], device=device))
    assert bits(short) == bits(*splat.ttt(state, arrived, steps=[10], device=device))


def test_calls_from_several_threads_do_not_disturb_each_other(device):
    def fit(seed):
        return bits(*splat.ttt(cloud(300 + seed, seed=seed), frames(3, 20, 24, seed), steps=[8], device=device))

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(fit, range(4)))
    assert together == [fit(seed) for seed in range(4)]


def test_a_scale_of_1e_minus_12_has_finite_gradients(device):
    state = altered(cloud(60), slice(LOG_SCALE, LOGIT), slice(30), np.log(1e-12))
    assert_gradients_match(device, state, frames(2, 14, 18))


@pytest.mark.parametrize(("step", "reverts"), [(5, [False, True, True]), (50, [False, False, True])])
def test_a_nan_during_ttt_reverts_the_snapshots_after_it(device, monkeypatch, step, reverts):
    state, arrived = cloud(60), frames(2, 14, 18)
    clean = splat.ttt(state, arrived, steps=[0, 10, 100], device=device)
    optimise = backend(device).optimise

    def poisoned(state, target, adam, steps):
        adam.corrections[step - 1] = np.nan
        return optimise(state, target, adam, steps)

    monkeypatch.setattr(backend(device), "optimise", poisoned)
    states = splat.ttt(state, arrived, steps=[0, 10, 100], device=device)
    assert [splat.reverted(each) for each in states] == reverts
    assert [bits(each) for each in states] == [bits(state if r else c) for r, c in zip(reverts, clean, strict=True)]


def test_a_non_finite_loss_ends_the_run(device):
    state, target = cloud(60), objective(frames(2, 14, 18))
    target.rgb[1, 3, 4, 0] = np.nan
    trajectory = backend(device).optimise(state, target, schedule(target, 3), [1, 3])
    assert (trajectory.snapshots, len(trajectory.losses)) == ([], 0)


@pytest.mark.parametrize(("row", "value"), [(slice(LOG_SCALE, LOGIT), 100), (LOG_SCALE, 100), (MEAN, 1e30)])
def test_a_splat_beyond_float32_is_culled(device, row, value):
    state, arrived = altered(cloud(60), slice(MEAN, LOG_SCALE), 7, [0, 0, 1]), frames(2, 14, 18)
    loss, gradient = backend(device).gradients(altered(state, row, 7, value), objective(arrived))
    expected_loss, expected = backend(device).gradients(altered(state, LOGIT, 7, -50), objective(arrived))
    assert loss == expected_loss and np.array_equal(gradient, expected)
    assert not gradient[:, 7].any() and gradient[SH].any()


@pytest.mark.parametrize(("opacity", "shows"), [(0, False), (0.001, False), (1 / 255, False), (1.1 / 255, True)])
def test_faint_splats_match_the_twin(device, opacity, shows):
    # The centre lies between pixels, so that an opacity of 1/255 is just under the threshold everywhere.
    images = assert_images_match(device, balls([[0, 0, 2]], 0.5, opacity), [FRONTAL])
    assert images.alpha.any() == shows


def test_screen_filling_splats_past_the_budget_give_the_bytes_needed(device, monkeypatch):
    state, (view,) = balls([[0, 0, 2]] * 1000, 5, 0.5), cameras(1, 128, 160)
    expected = splat.render(state, view, device=device)

    def render_within(budget):
        if device == "cpu":
            monkeypatch.setattr("caju_dsl.kernels.splat.cpu.scene.MEMORY_BUDGET", budget)
        else:
            backend(device).rendering.clear()
            monkeypatch.setattr(backend(device).rendering, "budget", budget)
        return splat.render(state, view, device=device)

    with pytest.raises(ResourceError) as refusal:
        render_within(3_000_000)
    needed = int(re.search(r"need ([\d,]+) bytes", str(refusal.value))[1].replace(",", ""))
    assert needed > 3_000_000
    assert np.array_equal(render_within(needed).rgb, expected.rgb)


@pytest.mark.parametrize("depth_spread", [0, 1e-6, 0.5], ids=["tied", "nearly tied", "spread"])
def test_long_lists_match_the_twin(device, depth_spread):
    # The crowd thins out from its middle, so some pixels close early while their neighbours stay open to the end.
    means = np.random.default_rng(0).normal([0, 0, 2], [0.12, 0.12, depth_spread / 2], (9000, 3))
    state, arrived = balls(means, 0.01, 0.03), replace(frames(1, 14, 18), cameras=(FRONTAL,))
    assert assert_images_match(device, state, [FRONTAL], 0.05).alpha.max() > 0.999
    loss = twin.loss(twin.from_state(state), *twin.targets(arrived)).item()
    assert backend(device).gradients(state, objective(arrived))[0] == pytest.approx(loss, rel=1e-4)
