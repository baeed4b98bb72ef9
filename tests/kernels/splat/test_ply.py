from dataclasses import replace

import numpy as np
import pytest
import twin
from hypothesis import given
from hypothesis import strategies as st
from splat_cases import frames

from caju_dsl.kernels import splat
from caju_dsl.kernels.errors import InputError

EPISODE = replace(frames(1, 4, 4), key="den/context_a")


def vertices(count=5, degree=2):
    """In the order of the reference 3DGS code."""
    groups = {"f_dc": 3, "f_rest": 3 * (degree + 1) ** 2 - 3, "scale": 3, "rot": 4}
    names = [f"{group}_{index}" for group, size in groups.items() for index in range(size)]
    rng = np.random.default_rng(count)
    return {name: rng.normal(size=count) for name in ("x", "y", "z", "nx", *names[:-7], "opacity", *names[-7:])}


def ply(columns, order="little", kind="float"):
    table = np.column_stack(list(columns.values()))
    lines = ["ply", f"format binary_{order}_endian 1.0", "comment a test", f"element vertex {len(table)}"]
    lines += [*(f"property {kind} {name}" for name in columns), "end_header", ""]
    return (
        "\n".join(lines).encode()
        + table.astype(np.dtype("f4" if kind == "float" else kind).newbyteorder(order)).tobytes()
    )


def save(folder, data):
    (folder / "den").mkdir(exist_ok=True)
    (folder / "den/context_a.ply").write_bytes(data)
    return folder


@given(
    count=st.integers(0, 9),
    degree=st.integers(0, 3),
    kept=st.sampled_from([None, 0, 1, 2]),
    order=st.sampled_from(["little", "big"]),
    kind=st.sampled_from(["float", "float32", "double"]),
    data=st.data(),
)
def test_every_property_reaches_its_place(tmp_path_factory, count, degree, kept, order, kind, data):
    saved, kept = vertices(count, degree), 2 if kept is None and degree == 3 else kept
    shuffled = dict(data.draw(st.permutations(list(saved.items()))))
    folder = save(tmp_path_factory.mktemp("ply"), ply(shuffled, order, kind))
    splat.load_ready(folder=folder, sh_degree=kept)
    state = splat.load(EPISODE, folder, sh_degree=kept)

    def group(prefix):
        return np.array([values for name, values in saved.items() if name.startswith(prefix)])

    sh = np.zeros((3, 16, count))
    sh[:, 0], sh[:, 1 : (degree + 1) ** 2] = group("f_dc"), group("f_rest").reshape(3, (degree + 1) ** 2 - 1, count)
    sh[:, (1 + (2 if kept is None else kept)) ** 2 :] = 0
    expected = [*group(("x", "y", "z")), *group("scale"), saved["opacity"], *sh[:, :9].reshape(27, count)]
    np.testing.assert_allclose(state.parameters, expected, atol=1e-6)
    np.testing.assert_allclose(state.rotations, group("rot") / np.linalg.norm(group("rot"), axis=0), atol=1e-6)


def test_an_opaque_gaussian_with_a_flat_axis_loads_finite(tmp_path):
    state = splat.load(EPISODE, save(tmp_path, ply(vertices(1) | {"opacity": [np.inf], "scale_2": [-np.inf]})))
    assert state.finite()
    assert twin.from_state(state).logits.sigmoid().item() == pytest.approx(1, abs=2e-6)


GOOD = ply(vertices())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (ply(vertices(degree=3)), "degree 3.*sh_degree = 2"),
        (b"", "is not a PLY file"),
        (GOOD[:100], "is not a PLY file"),
        (GOOD[:-1], "is damaged: 5 Gaussians"),
        (GOOD + b"more", "is damaged"),
        (GOOD.replace(b"vertex 5", b"vertex 99999999999"), "the limit is 20,000,000"),
        (GOOD.replace(b"binary_little_endian", b"ascii"), "line 2: cannot use 'format ascii"),
        (GOOD.replace(b"element vertex", b"element chunk"), "line 4.*uncompressed"),
        (GOOD.replace(b"float nx", b"float x"), "line 8"),
        (GOOD.replace(b"float nx", b"list uchar int corners"), "line 8"),
        (GOOD.replace(b"scale_2", b"other"), "have no scale_2"),
        (GOOD.replace(b"f_rest_23", b"other"), "23 f_rest properties"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_before_the_lock(tmp_path, data, message):
    with pytest.raises(InputError, match=f"context_a.ply.*{message}"):
        splat.load_ready(folder=save(tmp_path, data))
    with pytest.raises(InputError, match=message):
        splat.load(EPISODE, tmp_path)


def test_a_non_finite_value_names_its_file_and_gaussian(tmp_path):
    with pytest.raises(InputError, match=r"context_a\.ply, means: Gaussian 1 "):
        splat.load(EPISODE, save(tmp_path, ply(vertices(2) | {"y": [0, np.nan]})))


def test_missing_files_and_bad_arguments_are_refused(tmp_path):
    for folder in (tmp_path, tmp_path / "absent"):
        with pytest.raises(InputError, match="must be a folder with"):
            splat.load_ready(folder=folder)
    with pytest.raises(InputError, match="sh_degree must be"):
        splat.load_ready(folder=save(tmp_path, GOOD), sh_degree=3)
    with pytest.raises(InputError, match=r"needs the file .*context_b\.ply"):
        splat.load(replace(EPISODE, key="den/context_b"), tmp_path)
    with pytest.raises(InputError, match="no file that the lock covers"):
        splat.load(replace(EPISODE, key="../den/context_a"), tmp_path / "den")
