"""The `table` source: one row for each cell of the innermost axis, one column for each axis and field."""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import InputError
from .base import Axis, DataFile, Indices, Reader, Values
from .layout import Field, Layout
from .reading import read_bytes
from .tables.delimited import read_delimited
from .tables.numbers import parse_numbers
from .tables.records import read_json_lines, read_parquet
from .tables.sheet import MAX_BYTES, Sheet, Text, check_size, first_true, plain_name, to_numpy, to_text

_FORMATS: dict[str, Callable[[Path, bytes, Collection[str]], Sheet]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json_lines),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
}
TOTALS = ("total", "totals", "total:", "grand total")


class TableSource:
    """The whole table, parsed and checked once. Nothing in it depends on the order of the rows."""

    def __init__(self, path: Path, layout: Layout, read: Reader) -> None:
        self.files = [DataFile(path.name, path)]
        sheet = _drop_empty_rows(_read_sheet(self.files[0], layout, read))
        _check_rows(sheet, layout)
        numeric = dict.fromkeys(field.name for field in layout.fields if field.element == "number")
        numbers = parse_numbers(sheet, numeric)
        self.axes: dict[str, Axis] = {}
        self._fields: dict[Field, Values] = {}
        cell_of_row = None
        for axis in layout.parents:
            pa.default_memory_pool().release_unused()
            self.axes[axis], first_rows, cell_of_row = _cells(sheet.columns[axis], cell_of_row)
            peers = first_rows[cell_of_row]  # for each row, the first row of the same cell
            if len(self.axes) == len(layout.parents):
                _check_unique(sheet, peers, list(self.axes))
            for field in (field for field in layout.fields if field.axis == axis):
                self._fields[field] = _field_values(sheet, field, numbers, first_rows, peers)
        del sheet, numbers
        pa.default_memory_pool().release_unused()

    def validate(self, read: Reader) -> None:
        """The constructor has checked everything."""

    def files_of(self, field: Field, cells: Indices) -> Sequence[DataFile]:
        return self.files

    def load(self, field: Field, cells: Indices, read: Reader) -> Values:
        values, valid = self._fields[field]
        present = None if valid is None else valid[cells]
        return Values(values[cells], None if present is None or present.all() else present)

    def truth_hashes(self, digests: Mapping[str, str]) -> Sequence[str]:
        digest = hashlib.sha256()
        truth = sorted((field for field in self._fields if field.role == "truth"), key=str)
        arrays = [array for axis in self.axes.values() for array in (axis.ids, axis.parents)]
        for array in (*arrays, *(array for field in truth for array in self._fields[field] if array is not None)):
            # Adding 0.0 makes the flags and indices floats too, and turns -0.0 into 0.0.
            data = json.dumps(array.tolist()).encode() if array.dtype == object else (array + 0.0).tobytes()
            digest.update(hashlib.sha256(data).digest())
        return [digest.hexdigest()] * len(next(iter(self.axes.values())).ids)


def _column_names(path: Path, layout: Layout) -> list[str]:
    open_names = [*layout.parents, *(field.name for field in layout.fields if field.role != "truth")]
    for field in layout.fields:
        if field.role == "truth" and field.name in open_names:
            raise InputError(f"{path}: the column {field.name} is truth, so it cannot also be an id or an input")
    return list(dict.fromkeys([*layout.parents, *(field.name for field in layout.fields)]))


def _read_sheet(file: DataFile, layout: Layout, read: Reader) -> Sheet:
    path, names = file.path, _column_names(file.path, layout)
    if (read_format := _FORMATS.get(path.suffix.lower())) is None:
        raise InputError(f"{path}: a table's name must end in one of {', '.join(_FORMATS)}; save it as one of these")
    with suppress(OSError):  # `read` reports a missing file
        check_size(path, path.stat().st_size, MAX_BYTES, "bytes")
    sheet = read_format(path, read_bytes(read, file, "the table"), names)
    return replace(sheet, truth={field.name for field in layout.fields if field.role == "truth"})


def _blank(column: Text) -> Any:
    return pc.or_(pc.utf8_is_space(column), pc.equal(column, to_text([""])[0]))


def _drop_empty_rows(sheet: Sheet) -> Sheet:
    filled = pc.invert(reduce(pc.and_, map(_blank, sheet.columns.values())))
    if not filled.true_count:
        raise InputError(f"{sheet.path}: the table has a header but no rows")
    if not filled.false_count:
        return sheet
    rows, place = np.flatnonzero(to_numpy(filled)), sheet.place
    columns = {name: column.filter(filled) for name, column in sheet.columns.items()}
    return replace(sheet, columns=columns, place=lambda row: place(int(rows[row])))


def _check_rows(sheet: Sheet, layout: Layout) -> None:
    """Refuse what would pass for a unit or a label of its own, and is not one."""
    unit = next(iter(layout.parents))
    if sheet.delimiter:
        last = len(sheet.columns[unit]) - 1
        if sheet.columns[unit][last].as_py().strip().casefold() in TOTALS:
            raise sheet.fault(last, unit, "looks like a row of totals; remove it, or move it up if it is a real unit")
        named = pc.match_substring_regex(sheet.columns[unit], _title_pattern(unit), ignore_case=True)
        for at in np.flatnonzero(to_numpy(named)).tolist():
            if all(plain_name(column[at].as_py()) == plain_name(name) for name, column in sheet.columns.items()):
                raise sheet.fault(at, unit, "starts a second copy of the header; remove this line")
    for axis in layout.parents:
        if (row := first_true(_blank(sheet.columns[axis]))) is not None:
            raise sheet.fault(row, axis, "is empty, but every row needs its id")
    labels = [field.name for field in layout.fields if (field.role, field.element) == ("truth", "text")]
    for name in (*layout.parents, *labels) if sheet.delimiter else ():
        column = sheet.columns[name]
        padded = pc.and_not(pc.not_equal(pc.utf8_trim_whitespace(column), column), _blank(column))
        if (row := first_true(padded)) is not None:
            fix = "remove it, or use JSON Lines if it is meant"
            raise sheet.fault(row, name, f"has space around it, so it would not equal the same text without; {fix}")


def _title_pattern(name: str) -> str:
    return r"^[\W_]*" + r"[\W_]*".join(plain_name(name)) + r"\W*$"


def _cells(column: Text, parent_of_row: Indices | None) -> tuple[Axis, Indices, Indices]:
    """An axis, each of its cells' first row, and each row's cell."""
    ids, codes = _sorted_codes(column)
    if parent_of_row is None:
        first_rows = np.full(len(ids), len(codes))
        np.minimum.at(first_rows, codes, np.arange(len(codes)))
        return Axis(ids, np.empty(0, np.int64)), first_rows, codes
    # np.unique would do this too, in twice the time and memory.
    keys = parent_of_row * len(ids) + codes
    order = keys.argsort()
    keys.sort()
    is_new = np.concatenate([[True], keys[1:] != keys[:-1]])
    first_rows = np.minimum.reduceat(order, np.flatnonzero(is_new))
    axis = Axis(ids[codes[first_rows]], parent_of_row[first_rows])
    cell_of_row = codes  # its memory, and that of `keys`, is used again
    cell_of_row[order] = np.cumsum(is_new, out=keys) - 1
    return axis, first_rows, cell_of_row


def _sorted_codes(column: Text) -> tuple[NDArray[np.object_], Indices]:
    """The distinct values in order, and each row's index among them. UTF-8 bytes sort as Python's strings do."""
    encoded = column.dictionary_encode()
    order = pc.array_sort_indices(encoded.dictionary)
    ranks = np.empty(len(order), dtype=np.int64)
    ranks[to_numpy(order)] = np.arange(len(order))
    return np.array(encoded.dictionary.take(order).to_pylist(), dtype=object), ranks[to_numpy(encoded.indices)]


def _check_unique(sheet: Sheet, peers: Indices, axes: Sequence[str]) -> None:
    repeated = peers != np.arange(len(peers))
    if repeated.any():
        row = int(repeated.argmax())
        key = ", ".join(f"{axis} {sheet.quote(row, axis)}" for axis in axes)
        raise InputError(
            f"{sheet.path}, {sheet.place(row)}: duplicate key: {key} is also on {sheet.place(int(peers[row]))}; "
            "remove one row, or declare an inner axis that tells them apart"
        )


def _field_values(
    sheet: Sheet, field: Field, numbers: Mapping[str, NDArray[np.float64]], first_rows: Indices, peers: Indices
) -> Values:
    column = sheet.columns[field.name]
    if field.element == "number":
        valid = np.isfinite(numbers[field.name])
        compared = np.where(valid, numbers[field.name], 0.0)
        values = compared[first_rows]
    else:
        valid = ~to_numpy(_blank(column)) if field.role == "truth" else np.ones(len(column), dtype=np.bool_)
        encoded = column.dictionary_encode()
        compared = to_numpy(encoded.indices)
        values = np.array(encoded.dictionary.to_pylist(), dtype=object)[compared[first_rows]]
        values[~valid[first_rows]] = ""
    if len(first_rows) < len(peers):
        differs = (valid != valid[peers]) | (valid & (compared != compared[peers]))
        if differs.any():
            raise _disagreement(sheet, field, int(differs.argmax()), peers)
    return Values(values, None if valid.all() else valid[first_rows])


def _disagreement(sheet: Sheet, field: Field, row: int, peers: Indices) -> InputError:
    peer = int(peers[row])
    rule = f"{field} must be the same on every row of {field.axis} {sheet.quote(row, field.axis)}"
    return sheet.fault(
        row, field.name, f"differs from {sheet.quote(peer, field.name)} on {sheet.place(peer)}, but {rule}"
    )
