import numpy as np
import pytest

from caju_dsl.kernels.errors import InputError
from caju_dsl.kernels.frames import Camera
from caju_dsl.kernels.sources import raycast, synthetic
from caju_dsl.kernels.sources.layout import RGBD
from caju_dsl.kernels.sources.manifest import pinhole
from caju_dsl.kernels.sources.rgbd import Episodes
from caju_dsl.kernels.sources.rooms import Room, Solid, furnish, walk
from caju_dsl.kernels.sources.synthetic import write_rooms

FIELDS = {str(field): field for field in RGBD.fields}
TINY = (8, 10)


def read(file):
    return file.path.read_bytes()


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def agreement(camera, depth, other, other_depth):
    """For each measured pixel, its relative distance error in the other view; infinite where that view misses it."""
    rows, columns = np.nonzero(depth)
    rays = camera.c2w[:3, :3] @ np.linalg.solve(camera.intrinsics, [columns, rows, np.ones_like(rows)])
    offsets = (camera.c2w - other.c2w)[:3, 3:] + rays / np.linalg.norm(rays, axis=0) * depth[rows, columns]
    x, y, z = other.intrinsics @ other.c2w[:3, :3].T @ offsets
    u, v = np.round([x / z, y / z]).astype(int)
    inside = (z > 0) & (u >= 0) & (u < other.width) & (v >= 0) & (v < other.height)
    measured = other_depth[v.clip(0, other.height - 1), u.clip(0, other.width - 1)]
    return np.where(inside, np.abs(measured / np.linalg.norm(offsets, axis=0) - 1), np.inf)


def test_queries_agree_with_the_arrived_frames_and_also_see_new_ground(tmp_path, monkeypatch):
    monkeypatch.setattr(synthetic, "TRACKING_ERROR", (0, 0))
    steps = []
    write_rooms(tmp_path / "m.json", places={"TRAIN": 3}, size=(64, 80), progress=lambda *step: steps.append(step))
    source = Episodes([tmp_path / "m.json"], read)
    source.validate(read)
    assert source.generated
    assert steps == [(1, 3), (2, 3), (3, 3)]
    queries = np.arange(12)
    episodes = source.load(FIELDS["episode.arrived"], source.axes["query"].parents, read).values
    cameras, depths = (source.load(FIELDS[name], queries, read).values for name in ("query.camera", "query.depth"))
    for arrived, camera, depth in zip(episodes, cameras, depths, strict=True):
        errors = np.min(
            [agreement(camera, depth, *view) for view in zip(arrived.cameras, arrived.depth, strict=True)], 0
        )
        assert 0.03 < np.isinf(errors).mean() < 0.5
        assert 0.0005 < np.median(errors[np.isfinite(errors)]) < 0.015
        assert 0 < (depth == 0).mean() < 0.2


def test_the_seed_and_the_prefix_decide_the_rooms(tmp_path):
    for folder, seed in (("first", 1), ("again", 1), ("other", 2)):
        write_rooms(tmp_path / folder / "m.json", places={"DEV": 1}, size=TINY, seed=seed)
    assert contents(tmp_path / "first") == contents(tmp_path / "again") != contents(tmp_path / "other")
    write_rooms(tmp_path / "first/n.json", places={"DEV": 1}, size=TINY, seed=1, prefix="hall")
    assert (tmp_path / "first/hall_000/0000.npy").read_bytes() != (tmp_path / "first/room_000/0000.npy").read_bytes()
    assert len(Episodes([tmp_path / "first/m.json", tmp_path / "first/n.json"], read).axes["place"].ids) == 2


@pytest.mark.parametrize("name", ["m.json", "n.json"])
def test_nothing_is_overwritten(tmp_path, name):
    write_rooms(tmp_path / "m.json", places={"DEV": 1}, size=TINY)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="already exists"):
        write_rooms(tmp_path / name, places={"DEV": 1}, size=TINY, seed=5)
    assert contents(tmp_path) == before


def test_an_interrupted_job_leaves_nothing(tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_rooms(tmp_path / "m.json", places={"DEV": 2}, size=TINY, progress=interrupt)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("rounded", "beside_middle"), [(False, 1.5), (True, (2 - np.sqrt(4 - 1.01 * 3.75)) / 1.01)])
def test_depth_is_exact(rounded, beside_middle):
    solid = Solid(np.array([0, 0, 2.0]), np.full(3, 0.5), np.eye(3), rounded, 4)
    camera = Camera(pinhole(10, 10, 4, 4), np.eye(4), 9, 9)
    depth, material = raycast.cast(Room(np.array([9, 9, 2.0]), [solid], 5), camera, raycast.world_rays(camera))
    assert depth[4, [4, 5, 8]] == pytest.approx([1.5, beside_middle, 4], rel=1e-5)
    assert material[4, [4, 8]].tolist() == [4, raycast.CEILING]


def test_culling_changes_no_pixel(monkeypatch):
    rng = np.random.default_rng(3)
    room = furnish(rng)
    cameras = [Camera(pinhole(35, 37, 19.5, 15.5), pose, 32, 40) for pose in walk(rng, 16)]
    culled = [raycast.cast(room, camera, raycast.world_rays(camera))[0] for camera in cameras]
    monkeypatch.setattr(raycast, "_windows", lambda room, camera: [np.s_[:, :]] * len(room.solids))
    whole = [raycast.cast(room, camera, raycast.world_rays(camera))[0] for camera in cameras]
    np.testing.assert_allclose(culled, whole, rtol=1e-4)
