from concurrent.futures import ThreadPoolExecutor

import geometry_peer
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from caju_dsl.kernels import geometry
from caju_dsl.kernels.errors import InputError
from caju_dsl.kernels.frames import Camera, Frames


def camera(height=23, width=31, at=(0, 0, 0), turn=(0, 0, 0)):
    c2w = np.eye(4)
    c2w[:3, :3], c2w[:3, 3] = Rotation.from_rotvec(turn).as_matrix(), at
    return Camera(np.array([[30, 0, width / 2 - 1.25], [0, 27, height / 2 + 0.5], [0, 0, 1]]), c2w, height, width)


def frames(cameras, depths):
    depth = np.array(depths, np.float32)
    depth.setflags(write=False)
    return Frames(tuple(cameras), np.zeros((*depth.shape, 3), np.uint8), depth, 1)


def test_a_wall_at_2_m_is_at_1_5_m_after_a_step_towards_it():
    before, after = camera(), camera(at=(0, 0, 0.5))
    hits = geometry.reproject(frames([before], [2 / geometry.cosine(before)]), after)
    assert np.isinf(hits).any()
    # A point keeps its own distance but takes the cosine of a pixel centre up to half a pixel away.
    np.testing.assert_allclose(geometry.fill(hits, after, no_hit=9) * geometry.cosine(after), 1.5, rtol=0.015)


def test_a_frame_rolled_with_its_camera_gives_the_same_points():
    upright, target = camera(turn=(0.1, 0.2, 0)), camera(at=(0.1, 0, -0.2))
    depth = np.random.default_rng(0).uniform(1, 3, (23, 31))
    (fx, _, cx), (_, fy, cy), _ = upright.intrinsics
    roll = np.array([[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    rolled = Camera(np.array([[fy, 0, cy], [0, fx, 30 - cx], [0, 0, 1]]), upright.c2w @ roll, 31, 23)
    expected = geometry.reproject(frames([upright], [depth]), target)
    assert np.isfinite(expected).sum() > 200
    np.testing.assert_allclose(geometry.reproject(frames([rolled], [np.rot90(depth)]), target), expected, rtol=1e-12)


@given(st.integers(0, 2**32))
def test_reprojection_equals_numpy(seed):
    rng = np.random.default_rng(seed)
    *sources, target = (camera(at=rng.normal(0, 0.7, 3), turn=rng.normal(0, 0.4, 3)) for _ in range(4))
    depth = rng.uniform(0.2, 3, (3, 23, 31))
    depth.flat[rng.integers(depth.size, size=200)] = [0, -1, np.nan, np.inf] * 50
    arrived = frames(sources, depth)
    np.testing.assert_allclose(geometry.reproject(arrived, target), geometry_peer.reproject(arrived, target), 1e-12)


@given(st.integers(1, 45), st.integers(1, 45), st.sampled_from([0, 0.003, 0.1, 0.5, 0.95, 1]), st.integers(0, 2**32))
def test_fill_equals_scipy(height, width, share, seed):
    rng = np.random.default_rng(seed)
    hits = np.where(rng.random((height, width)) < share, rng.uniform(0.3, 9, (height, width)), np.inf)
    hits.flat[rng.integers(hits.size)] = 2
    view = camera(height, width)
    filled = geometry.fill(hits, view, no_hit=7)
    np.testing.assert_allclose(filled, geometry_peer.fill(hits, view, 7), rtol=1e-10)
    assert np.array_equal(filled[np.isfinite(hits)], hits[np.isfinite(hits)])


def test_an_inner_hole_in_a_plane_is_filled_exactly():
    view = camera()
    plane = 1 / (0.5 + 0.01 * np.arange(31) - 0.004 * np.arange(23)[:, None]) / geometry.cosine(view)
    hits = plane.copy()
    hits[1:-1, 1:-1] = np.inf
    np.testing.assert_allclose(geometry.fill(hits, view, no_hit=7), plane, rtol=1e-12)


def test_a_view_with_no_hit_gets_the_constant_and_is_near_nothing():
    behind = camera(turn=(0, np.pi, 0))
    hits = geometry.reproject(frames([camera()], [np.ones((23, 31))]), behind)
    assert np.array_equal(geometry.fill(hits, behind, no_hit=2.5), np.full((23, 31), 2.5))
    assert not geometry.near(hits, pixels=100).any()


def test_near_is_a_closed_euclidean_disc():
    hits = np.full((23, 31), np.inf)
    hits[3, 20] = 1
    rows, columns = np.indices(hits.shape)
    assert np.array_equal(geometry.near(hits, pixels=5), (rows - 3) ** 2 + (columns - 20) ** 2 <= 25)


def test_threads_get_the_same_bits():
    rng, view = np.random.default_rng(1), camera(64, 80)
    images = np.where(rng.random((8, 64, 80)) < 0.05, rng.uniform(1, 2, (8, 64, 80)), np.inf)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda hits: geometry.fill(hits, view, no_hit=1), images))
    assert np.array_equal(together, [geometry.fill(hits, view, no_hit=1) for hits in images])


def test_hits_of_another_size_are_refused():
    with pytest.raises(InputError, match=r"shape \(4, 5\), but the camera is 23 x 31"):
        geometry.fill(np.ones((4, 5)), camera(), no_hit=1)
