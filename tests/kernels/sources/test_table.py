import csv
import json
import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from caju_dsl.kernels.errors import InputError
from caju_dsl.kernels.sources.layout import Field, Layout
from caju_dsl.kernels.sources.table import TableSource
from caju_dsl.kernels.sources.tables import sheet

LAYOUT = Layout(
    {"patient_id": None, "visit": "patient_id"},
    (
        Field("patient_id", "site", "input", "text"),
        Field("visit", "dose", "input", "number"),
        Field("visit", "cost", "truth", "number"),
        Field("visit", "label", "truth", "text"),
    ),
)
SCORES = Layout({"item": None}, (Field("item", "score", "truth", "number"),))
HEADER = "patient_id,visit,site,dose,cost,label\n"
CLEAN = HEADER + "7,2,São Paulo,0.5,1.234,yes\n7,10,São Paulo,,-20,NA\n007,1,,3,,\nNA,1,north,1e-3,0.1,no\n"
EXPECTED = {
    "patient_id": (["007", "7", "NA"], []),
    "visit": (["1", "10", "2", "1"], [0, 1, 1, 2]),
    "site": ["", "São Paulo", "north"],
    "dose": [3, None, 0.5, 0.001],
    "cost": [None, -20, 1.234, 0.1],
    "label": [None, "NA", "yes", "no"],
}
COLUMNS = {
    "patient_id": ["7", "7", "007", "NA"],
    "visit": [2, 10, 1, 1],
    "site": ["São Paulo", "São Paulo", None, "north"],
    "dose": [0.5, None, 3, 1e-3],
    "cost": [1.234, -20, float("nan"), 0.1],
    "label": ["yes", "NA", None, "no"],
    "extra": [[1], [], None, [2]],
}
JSON_LINES = "".join(
    json.dumps(dict(zip(COLUMNS, row, strict=True))) + "\n" for row in zip(*COLUMNS.values(), strict=True)
)


def read(file):
    return file.path.read_bytes()


@pytest.fixture
def table(tmp_path):
    def open_table(content, suffix="csv", layout=LAYOUT):
        path = tmp_path / f"t.{suffix}"
        if isinstance(content, dict):
            pyarrow.parquet.write_table(pa.table(content), path, row_group_size=3)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return TableSource(path, layout, read)

    return open_table


def contents(source, layout=LAYOUT):
    found = {name: (axis.ids.tolist(), axis.parents.tolist()) for name, axis in source.axes.items()}
    for field in layout.fields:
        values, valid = source.load(field, np.arange(len(source.axes[field.axis].ids)), None)
        found[field.name] = np.where(True if valid is None else valid, values, None).tolist()
    return found


SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": (CLEAN, "csv"),
    "bom and crlf": ("\ufeff" + CLEAN.replace("\n", "\r\n"), "csv"),
    "cr": (CLEAN.replace("\n", "\r"), "csv"),
    "no last newline": (CLEAN[:-1], "CSV"),
    "tabs": (CLEAN.replace(",", "\t"), "tsv"),
    "semicolons": (CLEAN.replace(",", ";"), "csv"),
    "decimal commas": ("sep=;\n" + SEMICOLONS, "csv"),
    "all quoted": ("".join('"' + line.replace(";", '","') + '"\n' for line in SEMICOLONS.splitlines()), "csv"),
    "header spelling": (CLEAN.replace("patient_id,visit", " Patient ID ,VISIT"), "csv"),
    "titles": ('Cost by visit, "final\n\n,,,,,\n' + CLEAN, "csv"),
    "empty rows": (CLEAN.replace("\n", "\n\n,,,,,\n  \n,,\n"), "csv"),
    "spaces after commas": (CLEAN.replace(",", ", "), "csv"),
    "unnamed columns": ("".join(f",{line},\n" for line in CLEAN.splitlines()), "csv"),
    "number spellings": (CLEAN.replace("-20", "\u221220.0 ").replace(",3,,", ",+3,#N/A,"), "csv"),
    "json lines": (JSON_LINES, "jsonl"),
    "json lines from windows": ("\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n").replace("cost", "Cost"), "jsonl"),
    "json lines with absent keys": (JSON_LINES.replace('"dose": null, ', ""), "ndjson"),
    "parquet": (COLUMNS, "parquet"),
    "parquet categories": (COLUMNS | {"label": pa.array(COLUMNS["label"]).dictionary_encode()}, "parquet"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_result(table, name):
    source = pickle.loads(pickle.dumps(table(*SAVED[name])))
    assert contents(source) == EXPECTED
    assert source.truth_hashes({}) == table(CLEAN).truth_hashes({})


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("0.5", "0.6", True),
        ("-20", "-21", False),
        (",3,,", ",3,0,", False),
        ("yes", "no", False),
        ("007", "008", False),
    ],
)
def test_the_truth_hash_covers_ids_and_truth_only(table, old, new, same):
    hashes = table(CLEAN).truth_hashes({})
    assert len(hashes) == 3
    assert (hashes == table(CLEAN.replace(old, new)).truth_hashes({})) == same


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected"),
    [
        (",", ["1.234", "2"], [1.234, 2]),
        (";", ["1,234", "0,125"], [1.234, 0.125]),
        (";", ["1.234", "1234.567"], [1.234, 1234.567]),
        (",", ["True", "FALSE"], [1, 0]),
        (",", ["NA", "n/a", "null", "NaN", "-inf", "1e999", "None", " "], [None] * 8),
        (";", ["1.234", "950"], "line 2, column score: the truth value could be a decimal or a number of thousands"),
        ("\t", ["950", "1,234"], "line 3, column score: the truth value could be a decimal or a number of thousands"),
        (",", ['"1,234"', "2"], "could be a decimal or a number of thousands"),
        (
            ";",
            ["1.234", "0,5"],
            "line 3, column score: the truth value has a comma, but line 2, column score has a point",
        ),
        (",", ['"1,234"', "0.5"], "use one decimal mark and no thousands separators"),
        (";", ["1", "1.234,5"], "line 3, column score: the truth value seems to have thousands separators"),
        (",", ["1", "12%"], "line 3, column score: the truth value is not a number"),
        (",", ["0x10"], "is not a number"),
        (",", ["1_000"], "is not a number"),
        (",", ["-"], "is not a number"),
    ],
)
def test_numbers_are_read_or_refused_but_never_guessed(table, delimiter, cells, expected):
    text = "".join(f"{item}{delimiter}{cell}\n" for item, cell in [("item", "score"), *enumerate(cells)])
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            table(text, layout=SCORES)
    else:
        assert contents(table(text, layout=SCORES), SCORES)["score"] == expected


REFUSED = {
    "duplicate": (
        CLEAN + "\n7,2,São Paulo,1,1,a\n",
        "csv",
        "line 7: duplicate key: patient_id '7', visit '2' is also on line 2",
    ),
    "disagreement": (CLEAN + "7,3,,1,1,a\n", "csv", "line 6, column site: '' differs from 'São Paulo' on line 2"),
    "empty id": (CLEAN + "8,,x,1,1,a\n", "csv", "line 6, column visit: '' is empty"),
    "padded id": (CLEAN + "7 ,3,x,1,1,a\n", "csv", "line 6, column patient_id: '7 ' has space around it"),
    "padded label": (CLEAN + "8,3,x,1,1,no \n", "csv", "line 6, column label: the truth value has space around it"),
    "padded quote": (CLEAN.replace(",", ", ").replace("north", '"north"'), "csv", "a space before its opening quote"),
    "totals": (CLEAN + "Total,,,4,5,\n", "csv", "line 6, column patient_id: 'Total' looks like a row of totals"),
    "second header": (CLEAN + HEADER, "csv", "line 6, column patient_id: 'patient_id' starts a second copy"),
    "long row": (CLEAN + "8,1,x,0,5,1,a\n", "csv", "line 6: the header has 6 cells, but this row has 7"),
    "short row": (CLEAN + "8,1,x", "csv", "line 6: the header has 6 cells, but this row has 3"),
    "open quote": (CLEAN.replace("yes", '"yes'), "csv", "line 2: a quote is not closed properly"),
    "open quote in header": (CLEAN.replace("label", '"label'), "csv", "line 1: a quote is not closed properly"),
    "text after quote": (CLEAN.replace("north", '"far" north'), "csv", "line 5: a quote is not closed properly"),
    "late line": ("title\n" + HEADER + ',,,,,\n8,1,"a\nb",1,1,a\n8,2,x,?,1,a\n', "csv", "line 6, column dose: '?'"),
    "no column": (CLEAN.replace("cost", "costs"), "csv", "line 1: there is no column cost (did you mean 'costs'?)"),
    "two columns": (CLEAN.replace("label", "label,Cost"), "csv", "'cost' and 'Cost' could both be cost"),
    "no rows": (HEADER, "csv", "a header but no rows"),
    "empty": ("", "csv", "the table is empty"),
    "latin-1": (CLEAN.encode("latin-1"), "csv", "line 2: this is not UTF-8"),
    "spreadsheet": (CLEAN, "xlsx", "must end in one of .csv"),
    "bad json": (JSON_LINES + "\n{\n", "jsonl", "line 6, character 2: not valid JSON"),
    "two objects": (JSON_LINES + "{},{}\n", "jsonl", "line 5, character 3: not valid JSON"),
    "json array": ("[{}]", "json", "line 1: this is no JSON object"),
    "deep json": ("[" * 10**5, "jsonl", "line 1: the JSON is nested too deeply"),
    "nested value": (JSON_LINES.replace('"no"', '["no"]'), "jsonl", "line 4, column label: a list or object"),
    "surrogate": (JSON_LINES.replace("north", "\\ud800"), "jsonl", "line 4, column site: the text holds half"),
    "two keys": (JSON_LINES.replace("cost", "Cost", 1), "jsonl", "could both be cost"),
    "not parquet": (CLEAN, "parquet", "is not Parquet"),
    "parquet list": (COLUMNS | {"cost": COLUMNS["extra"]}, "parquet", "column 'cost': its type, list"),
    "parquet text": (
        COLUMNS | {"cost": COLUMNS["label"]},
        "parquet",
        "row 1, column cost: the truth value is not a number",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_table_is_refused_with_its_place_and_cause(table, tmp_path, name):
    content, suffix, message = REFUSED[name]
    with pytest.raises(InputError) as caught:
        table(content, suffix)
    assert str(caught.value).startswith(str(tmp_path / f"t.{suffix}"))
    assert message in str(caught.value)


def test_disagreeing_truth_is_not_quoted(table):
    layout = Layout(LAYOUT.parents, (Field("patient_id", "cost", "truth", "number"),))
    with pytest.raises(InputError, match="line 3, column cost: the truth value differs from the truth value on line 2"):
        table(CLEAN, layout=layout)


@pytest.mark.parametrize(("name", "message"), [("score", "cannot also be an id or an input"), ("Score", "no column")])
def test_one_column_cannot_be_both_input_and_truth(table, name, message):
    with pytest.raises(InputError, match=message):
        table(
            "item,score\na,1\n", layout=Layout(SCORES.parents, (*SCORES.fields, Field("item", name, "input", "number")))
        )


def test_a_missing_or_oversized_file_is_refused_unread(tmp_path):
    path = tmp_path / "t.csv"
    with pytest.raises(InputError, match="does not exist"):
        TableSource(path, SCORES, read)
    with path.open("wb") as file:
        file.truncate(sheet.MAX_BYTES + 1)
    with pytest.raises(InputError, match="the limit is 2,147,483,648"):
        TableSource(path, SCORES, None)


def test_too_many_lines_are_refused(table):
    with pytest.raises(InputError, match="20,000,001 lines"):
        table("item,score\n" + "\n" * (sheet.MAX_ROWS + 1), layout=SCORES)


def test_a_key_that_first_appears_late_in_json_lines_is_missing_before(table):
    text = "".join(f'{{"item": "{item:04d}"}}\n' for item in range(1500)) + '{"item": 1.50, "score": true}'
    found = contents(table(text, "jsonl", SCORES), SCORES)
    assert (found["item"][0][-2:], found["score"][-2:]) == (["1498", "1499"], [None, None])
    assert found["score"][found["item"][0].index("1.50")] == 1


def test_reading_a_table_does_not_import_pandas(tmp_path):
    (tmp_path / "t.csv").write_text("item,score\na,1\n,\n")
    code = f"""
import sys, pathlib
from caju_dsl.kernels.sources.table import Field, Layout, TableSource
TableSource(pathlib.Path("t.csv"), {SCORES!r}, lambda file: file.path.read_bytes())
print("pandas" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == "False"


IDS = st.text('01aZé中😀\uffff,;"', min_size=1, max_size=3)
NUMBERS = st.floats(allow_nan=False, allow_infinity=False)


@given(st.dictionaries(st.tuples(IDS, IDS), st.tuples(st.text('a ,\t\r\n"'), NUMBERS), min_size=1), st.randoms())
def test_any_rows_in_any_order_read_back_sorted_and_exact(tmp_path_factory, rows, random):
    layout = Layout({"a": None, "b": "a"}, (Field("b", "note", "input", "text"), Field("b", "x", "truth", "number")))
    path = tmp_path_factory.getbasetemp() / "shuffled.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        shuffled = random.sample(list(rows), len(rows))
        csv.writer(file).writerows([("a", "b", "note", "x"), *((*key, *rows[key]) for key in shuffled)])
    keys, units = sorted(rows), sorted({unit for unit, _ in rows})
    assert contents(TableSource(path, layout, read), layout) == {
        "a": (units, []),
        "b": ([inner for _, inner in keys], [units.index(unit) for unit, _ in keys]),
        "note": [rows[key][0] for key in keys],
        "x": [rows[key][1] for key in keys],
    }
