import hashlib
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from caju_dsl.kernels.errors import InputError
from caju_dsl.kernels.sources.layout import RGBD
from caju_dsl.kernels.sources.rgbd import Episodes
from caju_dsl.kernels.sources.synthetic import write_rooms

FIELDS = {str(field): field for field in RGBD.fields}
SIZE = (8, 10)


def read(file):
    return file.path.read_bytes()


def load(source, name, *cells):
    return source.load(FIELDS[name], np.array(cells, dtype=np.int64), read)


def hashes(source):
    return source.truth_hashes({file.name: hashlib.sha256(read(file)).hexdigest() for file in source.files})


@pytest.fixture(scope="module")
def rooms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rooms")
    write_rooms(folder / "manifest.json", places={"DEV": 1, "TRAIN": 1}, size=SIZE)
    return folder


@pytest.fixture
def manifest(rooms, tmp_path):
    return shutil.copytree(rooms, tmp_path / "data") / "manifest.json"


def edit(manifest, path, value):
    """Set the entry at a dotted path; `...` removes it, and a function maps it."""
    owner = document = json.loads(manifest.read_text())
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in steps:
        owner = owner[step]
    if value is ...:
        del owner[last]
    else:
        owner[last] = value(owner[last]) if callable(value) else value
    manifest.write_text(json.dumps(document))


def refusal(*manifests, **options):
    with pytest.raises(InputError) as caught:
        Episodes(manifests, read, **options).validate(read)
    return str(caught.value)


def test_axes_are_sorted_whatever_the_order_of_the_records(manifest):
    edit(manifest, "scenes", lambda scenes: scenes[::-1])
    source = Episodes([manifest], read)
    assert source.axes["place"].ids.tolist() == ["room_000", "room_001"]
    assert source.axes["episode"].ids.tolist()[:2] == ["room_000/context_a", "room_000/context_b"]
    assert source.axes["episode"].parents.tolist() == [0, 0, 1, 1]
    assert source.axes["query"].ids.tolist() == ["0014", "0015"] * 4
    assert source.axes["history"].ids.tolist() == ["0006", "0007", "0009", "0011", "0012"] * 4
    assert source.axes["history"].parents.tolist() == np.repeat(range(4), 5).tolist()
    assert load(source, "place.split", 1, 0).values.tolist() == ["TRAIN", "DEV"]
    assert load(source, "place.source", 0).values.tolist() == ["manifest"]


@pytest.mark.parametrize(
    ("stream", "frames"), [(4, [0, 3, 4, 5, 8, 10, 13]), (2, [0, 3, 4, 5, 13]), (9, [0, *range(3, 14)]), (0, [0, 3, 4])]
)
def test_the_context_arrives_and_then_the_stream(manifest, stream, frames):
    (arrived,) = load(Episodes([manifest], read, contexts=["context_b"], stream=stream), "episode.arrived", 1).values
    stored = [np.load(manifest.parent / f"room_001/{frame:04d}.npy") for frame in frames]
    assert np.array_equal(arrived.depth, stored)
    assert (arrived.key, arrived.context, len(arrived.cameras)) == ("room_001/context_b", 3, len(frames))


@pytest.mark.parametrize("name", FIELDS)
def test_a_field_reads_only_the_files_that_it_declares(manifest, name):
    source, opened, cells = Episodes([manifest], read), set(), np.array([1])
    source.load(FIELDS[name], cells, lambda file: opened.add(file) or read(file))
    assert set(source.files_of(FIELDS[name], cells)) == (opened or {source.files[0]})
    held_out = {int(file.path.stem) in (6, 7, 9, 11, 12, 14, 15) for file in opened}
    assert held_out <= {FIELDS[name].role == "truth"}


def test_validate_reads_each_frame_file_once(manifest):
    source, opened = Episodes([manifest], read), []
    source.validate(lambda file: opened.append(file) or read(file))
    assert sorted(opened) == sorted(source.files[1:])
    assert len(opened) == 2 * 16 * 2


def test_invalid_depth_is_zero_and_only_non_finite_truth_is_missing(manifest):
    depth = np.full(SIZE, 1.1, dtype=np.float32)
    depth[0, :4] = np.nan, np.inf, -1, 0
    for frame in ("0000", "0014"):
        np.save(manifest.parent / f"room_000/{frame}.npy", depth)
    source = Episodes([manifest], read)
    values, valid = load(source, "query.depth", 0)
    assert values.dtype == np.float64
    assert values[0, 0, :5].tolist() == [0, 0, 0, 0, float(np.float32(1.1))]
    assert valid[0, 0, :5].tolist() == [False, False, True, True, True]
    assert load(source, "query.depth", 1).valid is None
    assert not load(source, "episode.arrived", 0).values[0].depth[0, 0, :4].any()
    stored = np.asarray(Image.open(manifest.parent / "room_000/0015.png"))
    assert np.array_equal(load(source, "query.rgb", 1).values[0], stored / 255)


def test_a_protected_record_is_neither_served_nor_read(manifest):
    edit(manifest, "protected_scene_ids", ["room_000"])
    shutil.rmtree(manifest.parent / "room_000")
    source = Episodes([manifest], read)
    source.validate(read)
    assert source.axes["place"].ids.tolist() == ["room_001"]


def test_a_place_may_have_several_records(manifest):
    edit(manifest, "scenes.1", lambda scene: scene | {"physical_scene_id": "room_000", "split": "DEV"})
    assert Episodes([manifest], read).axes["episode"].parents.tolist() == [0, 0, 0, 0]


def test_names_and_truth_hashes_survive_a_move_but_not_a_change_of_truth(manifest, rooms):
    before, moved = Episodes([rooms / "manifest.json"], read), Episodes([manifest], read)
    assert [file.name for file in before.files] == [file.name for file in moved.files]
    assert hashes(before) == hashes(Episodes([manifest], read, stream=2))
    np.save(manifest.parent / "room_001/0015.npy", np.ones(SIZE, dtype=np.float32))
    assert [old == new for old, new in zip(hashes(before), hashes(moved), strict=True)] == [True, False]


def test_manifests_with_one_name_keep_their_files_apart(manifest, rooms):
    assert "the place room_000 is in two manifests" in refusal(manifest, rooms / "manifest.json")
    renamed = {"scene_id": "other", "physical_scene_id": "other"}
    edit(manifest, "scenes", lambda scenes: [scenes[0] | renamed])
    edit(manifest, "generated", ...)
    source = Episodes([manifest, rooms / "manifest.json"], read)
    assert len({file.name for file in source.files}) == 2 + 3 * 32
    assert source.generated
    assert not Episodes([manifest], read).generated


def test_a_manifest_saved_on_windows_loads(manifest):
    manifest.write_text(manifest.read_text().replace("/", "\\\\"), encoding="utf-8-sig")
    assert Episodes([manifest], read).files[1].name == "manifest.json:room_000/0000.png"


FRAME = "scenes.1.frames.3"
HERE = "record room_001, frame 3: "


def test_a_skew_of_rounding_size_is_no_skew(manifest):
    edit(manifest, f"{FRAME}.intrinsics.0.1", 1e-9)
    (arrived,) = load(Episodes([manifest], read), "episode.arrived", 3).values
    assert np.array_equal(arrived.cameras[1].intrinsics, arrived.cameras[0].intrinsics)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("schema", "v2", "\"schema\" is 'v2'"),
        ("depth_semantics", "planar", "only 'ray_distance_meters' is supported"),
        ("image_size", [8], '"image_size" must be [height, width]'),
        ("image_size", [8, 11], 'has the shape [8, 10], but the manifest\'s "image_size" is [8, 11]'),
        ("scenes", [], "there is no record"),
        ("scenes.1.scene_id", "room_000", '"scene_id" is used twice'),
        ("scenes.1.scene_id", 7, 'record number 2: "scene_id" must be text, not 7'),
        ("scenes.1.physical_scene_id", "room_000", "room_000 has two splits, TRAIN here and DEV in record room_000"),
        ("scenes.1.physical_scene_id", "room_000 ", "would not equal 'room_000'; remove the space"),
        ("scenes.1.split", ..., 'record room_001: "split" is missing'),
        ("scenes.1.roles.context_b", [], 'the role "context_b" is missing or empty'),
        ("scenes.1.roles.context_b", [0, 3, 3], "lists a frame twice"),
        ("scenes.1.roles.context_b", [0, 3, 14], 'frame 14: the roles "context_b" and "primary_query" overlap'),
        ("scenes.1.roles.secondary_query", [1], 'frame 1: the roles "context_a" and "secondary_query" overlap'),
        ("scenes.1.roles.primary_query", [7], "frame 7: a query must come after the last arrived frame, 13"),
        ("scenes.1.roles.stream", [5], 'the role "stream" must be empty'),
        ("scenes.1.frames", lambda frames: frames[:8] + frames[14:], "needs 4 frames with no role, but there are 3"),
        (FRAME, ..., 'the role "context_b" names frame 3, which is not in "frames"'),
        (f"{FRAME}.frame_id", 2, "frame 2: this frame id is listed twice"),
        (f"{FRAME}.rgb", "gone.png", "gone.png does not exist"),
        (f"{FRAME}.rgb", "C:\\data\\a.png", "write it relative to the manifest"),
        (f"{FRAME}.rgb", "room_001/0003.npy", "is not a PNG file"),
        (f"{FRAME}.depth", "room_001/0003.png", "is not a .npy file"),
        (f"{FRAME}.depth", "room_001/../room_000/0014.npy", "serves as both input and truth"),
        ("scenes.1.frames.14.rgb", "room_000/0014.png", "is the truth of two places"),
        (f"{FRAME}.c2w", lambda rows: rows[:3], HERE + '"c2w" must be 4 rows of 4 numbers'),
        (f"{FRAME}.c2w.0.0", "1", HERE + '"c2w" must be 4 rows of 4 numbers'),
        (f"{FRAME}.c2w.0.3", float("nan"), HERE + "bad pose (c2w): it holds a non-finite number"),
        (f"{FRAME}.c2w", lambda rows: np.transpose(rows).tolist(), "is it transposed?"),
        (f"{FRAME}.c2w", np.diag([1.1, 1, 1, 1]).tolist(), "not orthonormal"),
        (f"{FRAME}.c2w", np.diag([-1, 1, 1, 1]).tolist(), "a reflection"),
        (f"{FRAME}.intrinsics.0.0", -9, HERE + "bad intrinsics: the focal lengths"),
        (f"{FRAME}.intrinsics.0.2", 320, "lies outside the 8 x 10 image"),
        (f"{FRAME}.intrinsics.2.0", 4.5, "must have the form"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(manifest, path, value, message):
    edit(manifest, path, value)
    assert message in (text := refusal(manifest))
    assert text.startswith(str(manifest))


def test_a_pose_as_inexact_as_a_real_one_is_accepted(manifest):
    edit(manifest, f"{FRAME}.c2w", np.diag([1.001, 1, 1, 1]).tolist())
    assert load(Episodes([manifest], read), "episode.arrived", 3).values[0].cameras[1].c2w[0, 0] == 1.001


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"a":\n}', "line 2"), ("[]", "a JSON object"), ("[" * 10**5, "JSON")],
    ids=["broken", "list", "nested"],
)
def test_malformed_json_is_refused(manifest, text, message):
    manifest.write_text(text)
    assert message in refusal(manifest)


def test_a_missing_manifest_is_named(tmp_path):
    assert refusal(tmp_path / "none.json") == f"the manifest {tmp_path / 'none.json'} does not exist"


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("npy", lambda path: np.save(path, np.ones(SIZE, np.uint16)), "has the dtype uint16, but must be float32"),
        ("npy", lambda path: np.save(path, np.ones((*SIZE, 1), np.float32)), "has the shape [8, 10, 1]"),
        ("npy", lambda path: path.write_bytes(path.read_bytes()[:-1]), "is damaged"),
        ("png", lambda path: Image.new("L", SIZE[::-1]).save(path), "has the mode L, but must be 8-bit RGB"),
        ("png", lambda path: path.write_bytes(path.read_bytes()[:90]), "is damaged"),
    ],
)
def test_a_bad_frame_file_is_refused(manifest, name, damage, cause):
    damage(path := manifest.parent / f"room_001/0015.{name}")
    assert (text := refusal(manifest)).startswith(f"{manifest}, record room_001, frame 15: ")
    assert f"{path} {cause}" in text


def test_a_link_from_input_to_truth_is_refused(manifest):
    (link := manifest.parent / "room_000/0013.npy").unlink()
    link.symlink_to("0014.npy")
    assert "serves as both input and truth" in refusal(manifest)


def test_an_episode_with_no_measured_depth_is_refused(manifest):
    for frame in (0, 1, 2, 5, 8, 10, 13):
        np.save(manifest.parent / f"room_000/{frame:04d}.npy", np.zeros(SIZE, np.float32))
    assert "no arrived frame of room_000/context_a has any valid depth" in refusal(manifest)


@pytest.mark.parametrize("options", [{"contexts": "context_a"}, {"contexts": []}, {"stream": 2.5}, {"queries": ["a"]}])
def test_bad_arguments_are_named(manifest, options):
    assert refusal(manifest, **options).startswith(f"rgbd.episodes: {next(iter(options))} must be")


def test_the_real_records_load(shared):
    source = Episodes([shared / "data/rgbd/manifest.json"], read)
    source.validate(read)
    assert [len(axis.ids) for axis in source.axes.values()] == [8, 28, 56, 140]
