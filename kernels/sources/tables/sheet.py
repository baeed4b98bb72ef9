"""What every table format is read into: the wanted columns as text, and a way to name a row."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...errors import InputError

Text: TypeAlias = Any  # a pyarrow large_string array with no nulls; an empty cell is ""

MAX_BYTES = 2 * 2**30
MAX_ROWS = 20_000_000
MAX_COLUMNS = 20_000
MAX_ROW_BYTES = 8 * 2**20
SHOWN_CHARACTERS = 40
SHOWN_COLUMNS = 20


@dataclass(frozen=True)
class Sheet:
    path: Path
    columns: dict[str, Text]
    place: Callable[[int], str]  # "line 7" for a row's index; slow, and only for messages
    delimiter: str | None = None  # of a delimited file
    truth: Collection[str] = ()  # columns that no message may quote

    def quote(self, row: int, column: str) -> str:
        return "the truth value" if column in self.truth else shown(self.columns[column][row].as_py())

    def where(self, row: int, column: str) -> str:
        return f"{self.path}, {self.place(row)}, column {column}"

    def fault(self, row: int, column: str, cause: str) -> InputError:
        return InputError(f"{self.where(row, column)}: {self.quote(row, column)} {cause}")


def shown(value: str) -> str:
    return repr(value if len(value) <= SHOWN_CHARACTERS else value[:SHOWN_CHARACTERS] + "...")


def check_size(path: Path, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise InputError(f"{path}: the table has {count:,} {unit}, and the limit is {limit:,}")


def check_text(path: Path, data: bytes) -> None:
    check_size(path, (data.count(b"\n") or data.count(b"\r")) - 1, MAX_ROWS, "lines")
    if data.isascii():
        return
    try:
        data.decode("utf-8")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text; save the table with that encoding") from None


def plain_name(name: str) -> str:
    """A column's name without its case and separators: "Patient ID" and "patient_id" are one name."""
    return re.sub(r"[\s_\-\ufeff]+", "", name).casefold()


def find_columns(where: str, header: Sequence[str], names: Collection[str]) -> dict[str, int]:
    """Each name's position in the header."""
    plain = [plain_name(title) for title in header]
    positions: dict[str, int] = {}
    for name in names:
        # "X" is no candidate for "x" where the protocol declares both.
        found = [
            position
            for position, title in enumerate(header)
            if plain[position] == plain_name(name) and (title.strip() == name or title.strip() not in names)
        ]
        if len(found) > 1:
            titles = " and ".join(shown(header[position]) for position in found[:2])
            raise InputError(f"{where}: the columns {titles} could both be {name}; rename or remove one")
        if not found:
            close = get_close_matches(name, [title for title in header if title not in names], n=1)
            hint = f" (did you mean {shown(close[0])}?)" if close else ""
            titles = ", ".join(map(shown, header[:SHOWN_COLUMNS])) + (", ..." if len(header) > SHOWN_COLUMNS else "")
            raise InputError(f"{where}: there is no column {name}{hint}; the columns are {titles}")
        if found[0] in positions.values():
            raise InputError(f"{where}: the column {shown(header[found[0]])} fits two names in the protocol")
        positions[name] = found[0]
    return positions


# pyarrow's own conversions from and to Python import pandas if it is installed, which triples a small table's time.


def to_text(strings: Sequence[str]) -> Text:
    data = "".join(strings).encode()
    lengths = map(len, strings if data.isascii() else map(str.encode, strings))
    offsets = np.zeros(len(strings) + 1, dtype=np.int64)
    np.fromiter(lengths, dtype=np.int64, count=len(strings)).cumsum(out=offsets[1:])
    return pa.LargeStringArray.from_buffers(len(strings), pa.py_buffer(offsets), pa.py_buffer(data))


def to_numpy(array: Any) -> NDArray[Any]:
    if array.type == pa.bool_():
        return np.from_dlpack(array.cast(pa.uint8())).view(np.bool_)
    return np.from_dlpack(array)


def first_true(mask: Any) -> int | None:
    return int(to_numpy(mask).argmax()) if mask.true_count else None
