"""The captures here show a wall at world z = 2, so the right depth of every pixel is known."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from caju_dsl.kernels.captures import arkit, import_captures, importer
from caju_dsl.kernels.captures.images import Crop, Raw, quarter_turn, to_view
from caju_dsl.kernels.captures.prepare import choose_spacing
from caju_dsl.kernels.captures.roles import assign_roles
from caju_dsl.kernels.captures.scan import Shot, rigid
from caju_dsl.kernels.errors import InputError
from caju_dsl.kernels.frames import Camera
from caju_dsl.kernels.sources.manifest import pinhole
from caju_dsl.kernels.sources.rgbd import Episodes

WALL = 2.0
IPAD = (212.0, 212.0, 127.9, 95.9)
SMALL = (58.5, 58.5, 32.0, 24.0)  # a tenth of a Kinect


def turned(degrees, position=(0, 0, 0)):
    return rigid(Rotation.from_euler("y", degrees, degrees=True).as_matrix(), position)


POSES = [turned(frame, (0.01 * frame, 0, 0.1 * frame if frame <= 5 else 0.5)) for frame in range(16)]


def rays(intrinsics, c2w, shape):
    rows, columns = np.indices(shape)
    return np.stack([columns, rows, np.ones(shape)], -1) @ (np.array(c2w)[:3, :3] @ np.linalg.inv(intrinsics)).T


def save_frame(rgb, depth, camera, c2w, shape, units=1000):
    steps = rays(pinhole(*camera), c2w, shape)
    planar = (WALL - c2w[2, 3]) / steps[..., 2]
    points = c2w[:3, 3] + planar[..., None] * steps
    for path, image in (
        (depth, np.round(planar * units).astype(np.uint16)),
        (rgb, (128 + 40 * points).astype(np.uint8)),
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path, compress_level=0)


def numbers(*values):
    return " ".join(str(float(value)) for value in values) + "\n"


def traj_line(time, c2w):
    w2c = np.linalg.inv(c2w)
    return numbers(time, *Rotation.from_matrix(w2c[:3, :3]).as_rotvec(), *w2c[:3, 3])


def arkit_frame(frames, time, c2w, camera=IPAD, shape=(192, 256)):
    stem = f"{frames.parent.name}_{time:.3f}"
    save_frame(frames / f"lowres_wide/{stem}.png", frames / f"lowres_depth/{stem}.png", camera, c2w, shape)
    (frames / "lowres_wide_intrinsics").mkdir(exist_ok=True)
    (frames / f"lowres_wide_intrinsics/{stem}.pincam").write_text(numbers(*shape[::-1], *camera))


def time_of(frame):
    return 9.95 + frame / 10  # crosses 10, where text and number order differ


def write_arkit(root, video="41", poses=POSES):
    frames = root / video / f"{video}_frames"
    for frame, c2w in enumerate(poses):
        arkit_frame(frames, time_of(frame), c2w)
    (frames / "lowres_wide.traj").write_text("".join(traj_line(time_of(at), c2w) for at, c2w in enumerate(poses)))
    return frames


def write_tum(folder):
    lists = dict.fromkeys(("rgb", "depth", "groundtruth"), "# a header\n")
    for frame, c2w in enumerate(POSES):
        time = 1341841278 + frame / 10
        save_frame(folder / f"rgb/{frame}.png", folder / f"depth/{frame}.png", SMALL, c2w, (48, 64), units=5000)
        lists["rgb"] += f"{time + 0.012} rgb/{frame}.png\n"
        lists["depth"] += f"{time} depth/{frame}.png\n"
        lists["groundtruth"] += numbers(time - 0.004, *c2w[:3, 3], *Rotation.from_matrix(c2w[:3, :3]).as_quat())
        lists["groundtruth"] += numbers(time + 0.01, 9, 9, 9, 0, 0, 0, 1)
    lists["depth"] += "1341841278.05 depth/0.png\n"
    for name, text in lists.items():
        (folder / f"{name}.txt").write_text(text)


def write_seven(folder):
    for frame, c2w in enumerate(POSES):
        stem = folder / f"frame-{frame:06d}"
        save_frame(stem.with_suffix(".color.png"), stem.with_suffix(".depth.png"), SMALL, c2w, (48, 64))
        np.savetxt(stem.with_suffix(".pose.txt"), c2w)
    np.savetxt(folder.parent / "camera-intrinsics.txt", pinhole(*SMALL))


@pytest.fixture
def frames(tmp_path):
    return write_arkit(tmp_path / "in")


@pytest.fixture
def run(tmp_path):
    def import_once(out="out", **options):
        return import_captures(tmp_path / "in", tmp_path / out, **{"spacings": [1], **options})

    return import_once


def records(result):
    """The manifest's records, once it has passed the checks of a lock."""
    Episodes([result.manifest], lambda file: file.path.read_bytes()).validate(lambda file: file.path.read_bytes())
    return json.loads(result.manifest.read_text())["scenes"]


def points(result, frame):
    steps = rays(frame["intrinsics"], frame["c2w"], (128, 160))
    distance = np.load(result.manifest.parent / frame["depth"])
    found = np.array(frame["c2w"])[:3, 3] + steps * (distance / np.linalg.norm(steps, axis=-1))[..., None]
    return np.where(distance[..., None] > 0, found, np.nan)


def off_the_wall(result, record):
    return max(np.nanmax(np.abs(points(result, frame)[2:-2, 2:-2, 2] - WALL)) for frame in record["frames"])


def test_moving_half_a_metre_towards_a_wall_at_two_leaves_one_and_a_half(tmp_path, run):
    write_arkit(tmp_path / "in", poses=[turned(0)] + [turned(0, (0, 0, 0.5))] * 15)
    result = run()
    first, second = records(result)[0]["frames"][:2]
    assert np.load(tmp_path / "out" / first["depth"]).min() == pytest.approx(2, abs=1e-4)
    assert np.load(tmp_path / "out" / second["depth"]).min() == pytest.approx(1.5, abs=1e-4)
    assert second["c2w"][2][3] == pytest.approx(0.5)
    # The crop is 245 x 184 pixels from column 6 and row 4.
    expected = pinhole(212 * 160 / 245, 212 * 128 / 184, 122.4 * 160 / 245 - 0.5, 92.4 * 128 / 184 - 0.5)
    np.testing.assert_allclose(first["intrinsics"], expected)


def test_frames_are_matched_to_poses_in_numeric_order_within_the_tolerance(frames, run):
    for file in frames.glob("*/41_9.950.*"):
        file.rename(file.with_stem("41_9.954"))
    arkit_frame(frames, 9.999, POSES[0])
    arkit_frame(frames, 10.056, POSES[0])
    (frames / "lowres_wide/41_20.000.png").touch()
    result = run()
    (record,) = records(result)
    assert record["source_frames"][:3] == ["41_9.954.png", "41_10.050.png", "41_10.150.png"]
    assert result.dropped == {"arkit_41": {"colour, depth or intrinsics file missing": 1, "no pose within 0.005 s": 2}}
    assert off_the_wall(result, record) < 0.001


@pytest.mark.parametrize("sign", [1, -1])
def test_a_frame_rolled_with_its_camera_gives_the_same_points(frames, run, sign):
    plain = run("plain")
    fx, fy, cx, cy = IPAD
    poses = list(POSES)
    poses[7] = POSES[7] @ rigid(Rotation.from_euler("z", 90 * sign, degrees=True).as_matrix(), (0, 0, 0))
    arkit_frame(
        frames, time_of(7), poses[7], (fy, fx, cy, 255 - cx) if sign > 0 else (fy, fx, 191 - cy, cx), (256, 192)
    )
    (frames / "lowres_wide.traj").write_text("".join(traj_line(time_of(at), c2w) for at, c2w in enumerate(poses)))
    rolled = run()
    np.testing.assert_allclose(*(points(each, records(each)[0]["frames"][7]) for each in (plain, rolled)), atol=1e-5)
    assert "41_10.650.png was rolled by 90 degrees" in rolled.notes[-1]


def test_a_quarter_turn_keeps_every_point():
    raw = Raw(None, np.zeros((3, 5, 3)), np.arange(15.0).reshape(3, 5), pinhole(4, 6, 1.5, 0.7), POSES[9])
    before, after = (rays(r.intrinsics, r.c2w, r.planar.shape) * r.planar[..., None] for r in (raw, quarter_turn(raw)))
    np.testing.assert_allclose(np.rot90(before), after, atol=1e-12)


def test_holes_do_not_pull_resized_depth_towards_zero():
    planar = np.full((256, 320), 2.0)
    planar[:, :3] = 0
    view = to_view(Raw(None, np.zeros((256, 320, 3)), planar, pinhole(1e6, 1e6, 0, 0), np.eye(4)), Crop(0, 0, 320, 256))
    assert view.depth[0, :3].tolist() == [0, 2, 2]


def paint(frames, folder, image, which):
    for frame in which:
        Image.fromarray(image).save(frames / folder / f"41_{time_of(frame):.3f}.png")


BLACK = np.zeros((192, 256, 3), np.uint8)
INVERSE_POSES = "".join(traj_line(time_of(frame), np.linalg.inv(c2w)) for frame, c2w in enumerate(POSES))
DAMAGE = {
    "lowres_wide.traj, line 1: expected 7 numbers": lambda frames: (frames / "lowres_wide.traj").write_text(
        '<?xml version="1.0" encoding="UTF-8"?>\n<Error><Code>AccessDenied</Code></Error>'
    ),
    "lowres_wide.traj cannot be read": lambda frames: (frames / "lowres_wide.traj").unlink(),
    "do not agree": lambda frames: (frames / "lowres_wide.traj").write_text(INVERSE_POSES),
    "15 usable frames": lambda frames: (frames / "lowres_depth/41_10.050.png").unlink(),
    "cannot be read as an image": lambda frames: (frames / "lowres_depth/41_10.050.png").write_text("<html>"),
    "must be 16-bit depth": lambda frames: paint(frames, "lowres_depth", BLACK, [1]),
    "is 200 x 256, not 192 x 256": lambda frames: arkit_frame(frames, 10.05, POSES[1], shape=(200, 256)),
    "from the first frame's by 0.6": lambda frames: arkit_frame(frames, 10.05, POSES[1], (212.6, *IPAD[1:])),
    "leaves the image": lambda frames: [file.write_text("256 192 240 240 128 96") for file in frames.rglob("*.pincam")],
    "hardly overlap": lambda frames: paint(frames, "lowres_depth", np.zeros((192, 256), np.uint16), range(0, 16, 2)),
    "6 of its 16 frames are eligible": lambda frames: paint(frames, "lowres_wide", BLACK, range(10)),
}


@pytest.mark.parametrize("reason", DAMAGE)
def test_a_bad_scan_is_excluded_with_its_reason(frames, run, tmp_path, reason):
    DAMAGE[reason](frames)
    result = run()
    assert reason in result.excluded["arkit_41"]
    assert (result.manifest, result.records, list((tmp_path / "out").iterdir())) == (None, [], [])


def test_ineligible_frames_get_no_role_and_never_arrive_after_a_query(frames, run):
    paint(frames, "lowres_wide", BLACK, [0, 3, 15])
    result = run()
    (record,) = records(result)
    roles = [record["roles"][role] for role in ("context_a", "context_b", "query")]
    assert roles == [[1, 2, 4], [1, 5, 6], [13, 14]]
    assert [frame["frame_id"] for frame in record["frames"]] == list(range(15))
    assert result.dropped == {"arkit_41": {"ineligible, and later than the first query": 1}}


def test_contexts_are_the_first_pairs_that_overlap():
    def roles(*degrees):
        cameras = [Camera(pinhole(14, 15, 7.5, 6), turned(angle), 13, 16) for angle in degrees]
        return assign_roles(dict(enumerate(cameras)))

    assert roles(0, 120, 240, 0, 0, 0, 0) == ((0, 1, 3), (0, 2, 4), (5, 6))
    with pytest.raises(InputError, match="no two separate pairs"):
        roles(0, 72, 144, 216, 288, 0, 0)


@pytest.mark.parametrize(
    ("step", "count", "spacing"), [(2, 301, 8), (2, 120, 6), (0.1, 301, 20), (0.1, 300, 15), (0, 301, 4), (2.8, 301, 5)]
)
def test_the_spacing_nearest_the_target_turn_wins(step, count, spacing):
    shots = [Shot(None, None, turned(step * frame), None) for frame in range(count)]
    assert choose_spacing(shots, arkit.SPACINGS) == spacing


def test_only_a_thinned_scan_may_leave_the_studys_spacings(frames, run):
    assert "at a spacing of 4 need 61" in run(spacings=None).excluded["arkit_41"]
    for frame in range(16):
        for file in list(frames.glob(f"*/41_{time_of(frame):.3f}.*")):
            file.rename(file.with_stem(f"41_{100 + frame}.000"))
    (frames / "lowres_wide.traj").write_text("".join(traj_line(100 + at, c2w) for at, c2w in enumerate(POSES)))
    result = run(spacings=None)
    assert result.records == ["arkit_41"]
    assert "already thinned" in result.notes[-1]


def test_the_split_table_selects_and_orders_the_scans(tmp_path, run, monkeypatch):
    rows = ["9,1,Training", "10,1,Training", "20,2,Training", "30,3,Validation", "40,NA,Training"]
    rows += ["50,5,Training", "51,5,Validation"]
    scan = write_arkit(tmp_path / "scan")
    for video in ("9", "10", "20", "30", "40", "50", "60"):
        shutil.copytree(scan, tmp_path / "in" / video / f"{video}_frames")
    (tmp_path / "in" / arkit.SPLIT_TABLE).write_text("\ufeffvideo_id,visit_id,fold\r\n" + "\r\n".join(rows), "utf-8")
    monkeypatch.setattr(importer, "DEV_SCANS", 1)
    result = run()
    training = [
        [("arkit_9", "arkit_visit_1"), ("arkit_20", "arkit_visit_2")][index]
        for index in np.random.default_rng(20261005).permutation(2)
    ]
    written = [(record["scene_id"], record["physical_scene_id"], record["split"]) for record in records(result)]
    assert written == [(*training[0], "DEV"), (*training[1], "TRAIN"), ("arkit_30", "arkit_visit_3", "ARKIT_VAL")]
    for video, reason in {10: "represented by 9", 40: "no visit id", 50: "both folds", 60: "it is not in"}.items():
        assert reason in result.excluded[f"arkit_{video}"]


def test_the_selection_keeps_360_and_70_visits_from_one_generator(tmp_path):
    folds = {"Training": range(1, 501), "Validation": range(501, 601)}
    rows = "".join(f"{visit},{visit},{fold}\n" for fold, visits in folds.items() for visit in visits)
    (tmp_path / "s.csv").write_text("video_id,visit_id,fold\n" + rows)
    rng = np.random.default_rng(20261005)
    drawn = [rng.permutation(sorted(map(str, visits))) for visits in folds.values()]
    assert list(arkit.select(tmp_path / "s.csv").picks) == [
        f"arkit_{visit}" for visit in (*drawn[0][:360], *drawn[1][:70])
    ]
    (tmp_path / "s.csv").write_text("video_id,visit_id,fold\n1,2,Test\n")
    with pytest.raises(InputError, match="line 2: expected"):
        arkit.select(tmp_path / "s.csv")


def test_a_tree_of_mixed_kinds(tmp_path, run):
    write_tum(tmp_path / "in/tum/lab")
    write_seven(tmp_path / "in/den/seq-01")
    write_seven(tmp_path / "in/den/seq-02")
    write_seven(tmp_path / "in/old/den/seq-02")
    for kind, content in (("color.png", ""), ("depth.png", ""), ("pose.txt", "-inf -inf -inf -inf\n" * 4)):
        (tmp_path / f"in/den/seq-01/frame-000099.{kind}").write_text(content)
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    steps = []
    result = run(spacings=None, intrinsics=SMALL, split="DEV", progress=lambda *step: steps.append(step[:2]))
    written = records(result)
    assert [(record["scene_id"], record["physical_scene_id"], record["split"]) for record in written] == [
        ("den_seq-01", "den", "DEV"),
        ("den_seq-02", "den", "DEV"),
        ("lab", "lab", "DEV"),
    ]
    assert max(off_the_wall(result, record) for record in written) < 0.002
    assert result.dropped == {
        "den_seq-01": {"pose is not a rigid motion": 1},
        "lab": {"no colour image within 0.02 s": 1},
    }
    assert "the same name as" in result.excluded[str(tmp_path / "in/old/den/seq-02")]
    assert steps == [(0, 3), (1, 3), (2, 3), (3, 3)]
    assert "give --intrinsics" in run("tum", kind="tum").excluded["lab"]


def test_saturated_kinect_depth_is_a_hole(tmp_path, run):
    write_seven(tmp_path / "in/den/seq-01")
    Image.fromarray(np.full((48, 64), 65535, np.uint16)).save(tmp_path / "in/den/seq-01/frame-000006.depth.png")
    assert run().records == ["den_seq-01"]
    assert not np.load(tmp_path / "out/den_seq-01/0006.npy").any()


@pytest.mark.parametrize("mine", ["manifest.json", "arkit_41/notes.txt"])
def test_a_users_file_is_never_overwritten(frames, run, tmp_path, mine):
    (path := tmp_path / "out" / mine).parent.mkdir(parents=True)
    path.write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        run()
    assert [file.read_text() for file in (tmp_path / "out").rglob("*") if file.is_file()] == ["mine"]


@pytest.mark.parametrize("out", ["mine", "mine/data"])
def test_a_file_is_no_place_for_the_records(frames, run, tmp_path, out):
    (tmp_path / "mine").touch()
    with pytest.raises(InputError, match="cannot be written to as a folder"):
        run(out)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no capture was found"),
        ({"kind": "x"}, "--kind"),
        ({"intrinsics": [1]}, "four"),
        ({"spacings": [0]}, "at least 1"),
    ],
)
def test_bad_options_are_refused(tmp_path, run, options, message):
    (tmp_path / "in").mkdir()
    with pytest.raises(InputError, match=message):
        run(**options)


def test_the_real_excerpts_import_with_no_options(shared, tmp_path):
    result = import_captures(shared / "data/captures", tmp_path)
    assert [record["scene_id"] for record in records(result)] == [
        "7scenes_redkitchen",
        "arkit_40777060",
        "tum_fr3_cabinet",
    ]
    assert not result.excluded
