"""The rule that a locked text may only grow, and only by amendments."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from caju_dsl.grammar import ParseError, parse, parse_amendments

_BLANK = r"(?:\s|#[^\n]*+)*+"
_OPENS_A_BLOCK = re.compile(_BLANK + r"(?:(?:amendment|deviation)\b|\Z)")
_ABUTS = re.compile(r"\w\w")
SHOWN = 120


class Break(NamedTuple):
    line: int
    cause: str
    old: str
    new: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.cause}\n  was: {self.old}\n  now: {self.new}"


def first_break(old: str, new: str) -> Break | None:
    """A mistake inside an appended block is no break: the checker reports it."""
    if not new.startswith(old):
        return _at(len(os.path.commonprefix([old, new])), "the earlier text was changed", old, new)
    rest = new[len(old) :]
    if _ABUTS.fullmatch(old[-1:] + rest[:1]) or (rest.partition("\n")[0].strip() and _ends_in_a_comment(old)):
        return _at(len(old), "the appended text continues the last line", old, new)
    stray = None if _OPENS_A_BLOCK.match(rest) else re.match(_BLANK, rest)
    if stray:
        return _at(len(old) + stray.end(), "the appended text is not an `amendment` block", old, new)
    return None


def has_blocks(old: str, new: str) -> bool:
    """Whether more than comments was appended."""
    try:
        return bool(parse_amendments(new[len(old) :]))
    except ParseError:
        return True


def _ends_in_a_comment(text: str) -> bool:
    if "#" in text.rpartition("\n")[2]:
        with suppress(ParseError):  # the # may stand inside quotes
            return bool(parse(text + "?"))
    return False


def _at(offset: int, cause: str, old: str, new: str) -> Break:
    start = new.rfind("\n", 0, offset) + 1
    shown_from = max(start, offset - SHOWN // 2)
    lines = (text[shown_from : shown_from + SHOWN].partition("\n")[0] or "(nothing)" for text in (old, new))
    return Break(new.count("\n", 0, offset) + 1, cause, *lines)
