import json
import os
import shutil
import subprocess
import sys
from importlib.resources import files as package_files
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from jsonschema import Draft202012Validator
from records import block, finished_study, in_record, read
from studies import append, events

from caju_dsl.interpreter import api, hashing
from caju_dsl.interpreter.errors import RecordError
from caju_dsl.interpreter.record import codec, files

STORED = Path(__file__).with_name("stored")


def test_the_stored_record_of_format_1_verifies_whole():
    found = api.verify(STORED)
    assert (found.faults, found.omitted, found.status) == ([], [], "PASS_WITH_AMENDMENT_1")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_record_survives_a_git_checkout_with_crlf(tmp_path):
    shutil.copytree(STORED, tmp_path / "a")
    (tmp_path / "a" / ".gitattributes").write_text("*.csv -text\n")
    git = ["git", "-c", "core.autocrlf=true", "-C", tmp_path / "a"]
    for words in (["init"], ["add", "."], ["checkout-index", "--all", f"--prefix={tmp_path}/b/"]):
        subprocess.run([*git, *words], check=True, capture_output=True, env={"PATH": os.environ["PATH"]})
    assert b"\r\n" in (tmp_path / "b" / "protocol.proto").read_bytes()
    assert api.verify(tmp_path / "b").complete


def test_every_file_fits_its_shipped_schema(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    finished_study(tmp_path / "earlier")
    protocol = finished_study(tmp_path / "study")
    append(protocol, block("replace let score = -(guess - trial.y) ^ 2 / 2", 2, "deviation"))
    with in_record(protocol, "ledger.jsonl").open("a") as ledger:
        ledger.write("{")
    api.amend(protocol)
    api.run(protocol)
    values = {
        "ledger": events(protocol),
        "amendment": [read(protocol, f"audit/amendment_{number}.json") for number in (1, 2)],
        "exposure": [json.loads(path.read_bytes()) for path in (tmp_path / "state").rglob("*.json")],
        **{name: [read(protocol, f"{name}.json")] for name in ("lock", "results", "integrity")},
    }
    schemas = list(package_files("caju_dsl.interpreter.record").joinpath("schemas").iterdir())
    assert sorted(path.name for path in schemas) == sorted(f"{name}.json" for name in values)
    for path in schemas:
        Draft202012Validator.check_schema(schema := json.loads(path.read_bytes()))
        for value in values[path.stem]:
            Draft202012Validator(schema).validate(value)
        assert not Draft202012Validator(schema).is_valid(dict.fromkeys(values[path.stem][0], 0.5))


@pytest.mark.parametrize(
    ("data", "words"), [(b'{"format": 2}', "upgrade"), (b"[]", "schema"), (b"[" * 10**5, "not valid JSON")]
)
def test_a_file_is_validated_on_reading(data, words):
    with pytest.raises(RecordError, match=words):
        files.parse(data, "lock", "lock.json")


def test_any_text_can_be_written():
    assert json.loads(files.pretty(["\ud800 \\ 注"])) == ["\ud800 \\ 注"]


PLAIN = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | arrays.arrays(
        st.sampled_from(["?", "u1", "i8", "f2", "f4", "f8", "U3"]),
        arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
    ),
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(st.text() | st.integers(), inner, max_size=3)
    ),
    max_leaves=6,
)


@given(PLAIN)
def test_plain_data_comes_back_without_unpickling(value):
    back = codec.decode(data := codec.encode(value), unpickle=False)
    np.testing.assert_equal(back, value)
    assert type(back) is type(value) and codec.encode(back) == data


def test_anything_else_is_unpickled_only_on_request():
    data = codec.encode([{1, 2}])
    assert codec.decode(data, unpickle=True) == [{1, 2}]
    with pytest.raises(codec.PickledError):
        codec.decode(data, unpickle=False)


def test_the_same_arrays_have_one_digest_in_two_processes():
    value = "{name: np.arange(size, dtype=kind) for size, (name, kind) in enumerate(zip('abcdefghijkl', 'fdi' * 4))}"
    script = f"import sys, numpy as np; from {codec.__name__} import encode; sys.stdout.buffer.write(encode({value}))"
    other = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
    assert hashing.of_bytes(other) == hashing.of_bytes(codec.encode(eval(value)))
