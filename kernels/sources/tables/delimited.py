"""CSV and TSV. pyarrow reads the cells; the standard csv module finds the header and, after a fault, the line."""

import csv
import io
from collections import deque
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ...errors import InputError
from .sheet import MAX_COLUMNS, MAX_ROW_BYTES, Sheet, check_size, check_text, find_columns, first_true, plain_name

DELIMITERS = ",\t;|"
HEADER_LINES = 50  # the header may stand below titles and notes
HEADER_BYTES = 2**20
QUOTE_RULE = 'a cell that starts with " must end with it, and writes any " inside as ""'


class _Header(NamedTuple):
    titles: list[str]
    delimiter: str
    line: int  # its last
    end: int  # the offset of the first byte after it


def read_delimited(path: Path, data: bytes, names: Collection[str]) -> Sheet:
    check_text(path, data)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    header = _find_header(path, data, names)
    check_size(path, len(header.titles), MAX_COLUMNS, "columns")
    positions = find_columns(f"{path}, line {header.line}", header.titles, names)
    if data.find(b'"', header.end) >= 0:
        # pyarrow takes a stray quote in silence, and may swallow the rows after it.
        deque(_rows(path, data, header), maxlen=0)
    try:
        pieces = _parse(data, header, positions.values())
    except pa.ArrowInvalid as error:
        deque(_rows(path, data, header), maxlen=0)
        raise InputError(
            f"{path}: the table cannot be read (a row may hold {MAX_ROW_BYTES:,} bytes): {error}"
        ) from None

    def place(row: int) -> str:
        return f"line {next(islice(_rows(path, data, header), row, None))[0]}"

    columns = {}
    for name in positions:  # one at a time, so that the table is never held twice
        columns[name] = pieces.pop(0).combine_chunks()
        pa.default_memory_pool().release_unused()
    sheet = Sheet(path, columns, place, header.delimiter)
    if all(map(_is_padded, (header.titles, next(_rows(path, data, header), (0, []))[1]))):
        _remove_padding(sheet)
    return sheet


def _find_header(path: Path, data: bytes, names: Collection[str]) -> _Header:
    """The first of the top lines that names the most wanted columns, under whichever delimiter does that."""
    wanted = set(map(plain_name, names))
    raw = data[:HEADER_BYTES].splitlines(keepends=True)[:HEADER_LINES]
    lines = [line.decode("utf-8-sig", errors="replace") for line in raw]
    best, best_score = None, (0, 0)
    for start in range(len(lines)):
        for delimiter in DELIMITERS:
            reader = csv.reader(lines[start:], delimiter=delimiter)
            titles = next(reader)
            named = len(wanted.intersection(map(plain_name, titles)))
            score = (named, len(titles) if any(titles) else 0)
            if score > best_score and (named > best_score[0] or best is None or best[0] == start):
                best, best_score = (start, delimiter), score
        if best_score[0] == len(wanted):
            break
    if best is None:
        raise InputError(f"{path}: the table is empty; it needs a header with the columns {', '.join(names)}")
    start, delimiter = best
    reader = csv.reader(lines[start:], delimiter=delimiter, strict=True)
    try:
        titles = next(reader)
    except csv.Error:
        raise InputError(f"{path}, line {start + 1}: a quote is not closed properly; {QUOTE_RULE}") from None
    last = start + reader.line_num
    return _Header(titles, delimiter, last, sum(map(len, raw[:last])))


def _parse(data: bytes, header: _Header, positions: Collection[int]) -> list[pa.ChunkedArray]:
    wanted = dict.fromkeys(map(str, positions), pa.large_string())
    body = pa.py_buffer(data)[header.end :]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(body if body.size else b"\n"),
        pyarrow.csv.ReadOptions(
            column_names=list(map(str, range(len(header.titles)))), block_size=MAX_ROW_BYTES, use_threads=False
        ),
        pyarrow.csv.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip(f' \t"{header.delimiter}') else "skip",
        ),
        pyarrow.csv.ConvertOptions(column_types=wanted, include_columns=list(wanted), check_utf8=False),
    )
    return list(table.columns)


def _rows(path: Path, data: bytes, header: _Header) -> Iterator[tuple[int, list[str]]]:
    """The rows that `_parse` gives, each with the line on which it starts."""
    body = io.BytesIO(data)
    body.seek(header.end)
    reader = csv.reader(io.TextIOWrapper(body, "utf-8", newline=""), delimiter=header.delimiter, strict=True)
    line, width = header.line + 1, len(header.titles)
    try:
        for cells in reader:
            if len(cells) == width:
                yield line, cells
            elif "".join(cells).strip():
                fix = f"quote any cell that holds {header.delimiter!r}" if len(cells) > width else "is it cut short?"
                count = f"the header has {width} cells, but this row has {len(cells)}"
                raise InputError(f"{path}, line {line}: {count}; {fix}")
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        too_long = "limit" in str(error)
        cause = f"a cell holds over {MAX_ROW_BYTES:,} characters, or its quote" if too_long else "a quote"
        raise InputError(f"{path}, line {line}: {cause} is not closed properly; {QUOTE_RULE}") from None


def _is_padded(cells: list[str]) -> bool:
    return len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:] if cell)


def _remove_padding(sheet: Sheet) -> None:
    """For a file typed as `a, b, c`, where the spaces belong to the delimiter."""
    for name, column in sheet.columns.items():
        if (row := first_true(pc.match_substring_regex(column, '^ +"'))) is not None:
            where = sheet.where(row, name)  # not `fault`, which would quote truth: it is marked only after reading
            raise InputError(f"{where}: the cell has a space before its opening quote; remove the space")
        sheet.columns[name] = pc.utf8_trim(column, " ")
