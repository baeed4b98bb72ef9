"""JSON Lines and Parquet. Their values become text too, so that every format is then read by the same rules."""

import io
import json
from collections.abc import Collection, Iterator
from itertools import filterfalse, islice, repeat
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from .sheet import (
    MAX_BYTES,
    MAX_COLUMNS,
    MAX_ROWS,
    Sheet,
    Text,
    check_size,
    check_text,
    find_columns,
    plain_name,
    shown,
    to_text,
)

BATCH_LINES = 512  # small enough to stay in the cache
# Numbers keep their spelling, as an id needs. NaN and Infinity become "", which is missing.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: "")
_WORDS: dict[Any, str] = {None: "", True: "true", False: "false"}


def read_json_lines(path: Path, data: bytes, names: Collection[str]) -> Sheet:
    check_text(path, data)

    def place(row: int) -> str:
        numbers = (number for number, line in enumerate(_lines(data), 1) if not line.isspace())
        return f"line {next(islice(numbers, row, None))}"

    wanted = set(map(plain_name, names))
    keys: set[str] = set()
    chunks: dict[str, list[Text]] = {}
    lines = filterfalse(str.isspace, _lines(data))
    done = 0
    while batch := list(islice(lines, BATCH_LINES)):
        try:
            rows = _objects(batch)
            for key in set().union(*rows) - keys:
                keys.add(key)
                if plain_name(key) in wanted:
                    chunks[key] = [to_text([""] * done)]
            for key, column in chunks.items():
                column.append(_column(rows, key))
        except (ValueError, RecursionError):
            row, cause = _first_fault(batch, wanted)
            raise InputError(f"{path}, {place(done + row)}{cause}") from None
        check_size(path, len(keys), MAX_COLUMNS, "columns")
        done += len(batch)
    if not done:
        raise InputError(f"{path}: the table is empty")
    header = sorted(keys)
    positions = find_columns(str(path), header, names)
    return Sheet(path, {name: pa.concat_arrays(chunks[header[at]]) for name, at in positions.items()}, place)


def _lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig")


def _objects(lines: list[str]) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = _DECODER.decode(f"[{','.join(lines)}]")  # one call is twice as fast as one a line
    if len(rows) != len(lines) or set(map(type, rows)) != {dict}:
        raise ValueError
    return rows


def _column(rows: list[dict[str, Any]], key: str) -> Text:
    values = list(map(dict.get, rows, repeat(key), repeat("")))
    if (kinds := set(map(type, values))) & {list, dict}:
        raise ValueError
    return to_text(values if kinds == {str} else [_WORDS.get(value, value) for value in values])


def _first_fault(lines: list[str], wanted: set[str]) -> tuple[int, str]:
    rule = "JSON Lines has one whole JSON object on each line"
    for row, line in enumerate(lines):
        try:
            value = _DECODER.decode(line.rstrip())
            _objects([line])
        except json.JSONDecodeError as error:
            return row, f", character {error.pos + 1}: not valid JSON ({error.msg}); {rule}"
        except RecursionError:
            return row, ": the JSON is nested too deeply"
        except ValueError:
            return row, f": this is no JSON object; {rule}"
        for key in (key for key in value if plain_name(key) in wanted):
            try:
                _column([value], key)
            except UnicodeEncodeError:
                return row, f", column {key}: the text holds half of a surrogate pair"
            except ValueError:
                return row, f", column {key}: a list or object is neither a number nor text"
    return 0, f": {rule}"


def read_parquet(path: Path, data: bytes, names: Collection[str]) -> Sheet:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
        header = file.schema_arrow.names
        titles = {name: header[position] for name, position in find_columns(str(path), header, names).items()}
        check_size(path, file.metadata.num_rows, MAX_ROWS, "rows")
        groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
        parts = [group.column(column) for group in groups for column in range(group.num_columns)]
        unpacked = sum(part.total_uncompressed_size for part in parts if part.path_in_schema in titles.values())
        check_size(path, unpacked, MAX_BYTES, "bytes when unpacked")
        table = file.read(list(titles.values()), use_threads=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        raise InputError(f"{path}: the file is damaged or is not Parquet: {error}") from None
    columns = {name: _as_text(path, title, table[title]) for name, title in titles.items()}
    return Sheet(path, columns, lambda row: f"row {row + 1}")


def _as_text(path: Path, title: str, column: pa.ChunkedArray) -> Text:
    empty = to_text([""])[0]
    try:
        if pa.types.is_floating(column.type):
            # A float64's text reads back to the same bits.
            text = pc.if_else(pc.is_nan(column), empty, column.cast(pa.float64()).cast(pa.large_string()))
        else:
            text = column.cast(pa.large_string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(
            f"{path}, column {shown(title)}: its type, {column.type}, is neither number nor text"
        ) from None
    return pa.concat_arrays([to_text([]), *pc.coalesce(text, empty).chunks])
