"""Number columns. One decimal mark holds for a whole file, and it is never guessed."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...errors import InputError
from .sheet import Sheet, Text, first_true, to_numpy, to_text

MISSING = ("", "na", "n/a", "#n/a", "#na", "<na>", "null", "none", "\\n")
WORDS = {**dict.fromkeys(MISSING, "nan"), "true": "1", "false": "0"}
NUMBER = r"^[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)$"
# 1.234 and 1,234 are each a little over one or over a thousand, depending on who saved them.
AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
GROUPED = r"^[+-]?\d{1,3}([.,' \x{a0}\x{202f}\x{2019}]\d{2,3})+([.,]\d+)?$"
PLAIN = b"0123456789+-.,e"
UNICODE_MINUS = "\u2212"
MARKS = {".": "point", ",": "comma"}


def parse_numbers(sheet: Sheet, names: Collection[str]) -> dict[str, NDArray[np.float64]]:
    """The columns as floats, with NaN where a cell is empty or says that it is missing."""
    numbers = {}
    examples: dict[str, tuple[int, str]] = {}  # for each mark in use, a row and column that has it
    settled = False
    for name in names:
        text = _tidy(sheet.columns[name])
        for mark in MARKS:
            marked = pc.match_substring(text, mark)
            if (row := first_true(marked)) is not None:
                examples.setdefault(mark, (row, name))
                # Where the format is not a spreadsheet's regional one, the point is the standard.
                settled = settled or (mark == "." and sheet.delimiter in (",", None))
                settled = settled or pc.match_substring_regex(text.filter(marked), AMBIGUOUS).false_count > 0
        numbers[name] = _to_floats(sheet, name, text, has_commas="," in examples)
    if len(examples) > 1:
        raise _mixed_marks(sheet, examples)
    if examples and not settled:
        ((mark, (row, name)),) = examples.items()
        fix = f"append a 0 to it if the {MARKS[mark]} is decimal, or else remove the thousands separators"
        raise sheet.fault(
            row, name, f"could be a decimal or a number of thousands, and no other cell settles it; {fix}"
        )
    return numbers


def _tidy(column: Text) -> Text:
    if pc.min(pc.binary_length(column)).as_py() and not bytes(column.buffers()[2]).translate(None, PLAIN):
        return column  # tidy already, as most are; the steps below take longer than parsing
    text = pc.ascii_lower(pc.utf8_trim_whitespace(column))
    meanings = to_text(list(WORDS.values())).take(pc.index_in(text, to_text(list(WORDS))))
    return pc.coalesce(meanings, text)


def _to_floats(sheet: Sheet, name: str, text: Text, *, has_commas: bool) -> NDArray[np.float64]:
    if pc.string_is_ascii(text).false_count:
        text = pc.replace_substring(text, UNICODE_MINUS, "-")
    try:
        return to_numpy((pc.replace_substring(text, ",", ".") if has_commas else text).cast(pa.float64()))
    except pa.ArrowInvalid:
        row = first_true(pc.invert(pc.match_substring_regex(text, NUMBER))) or 0
    if pc.match_substring_regex(text[row : row + 1], GROUPED).true_count:
        raise sheet.fault(row, name, "seems to have thousands separators; save the numbers without them")
    raise sheet.fault(row, name, "is not a number; write plain numbers, and leave a missing one empty")


def _mixed_marks(sheet: Sheet, examples: dict[str, tuple[int, str]]) -> InputError:
    row, name = examples["."]
    other = f"{sheet.place(row)}, column {name} has a point"
    return sheet.fault(*examples[","], f"has a comma, but {other}; use one decimal mark and no thousands separators")
