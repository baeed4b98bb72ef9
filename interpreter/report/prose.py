"""The protocol's own words: the `##` prose before each part, and the text split up for a listing."""

import re
from collections import defaultdict
from collections.abc import Iterator
from textwrap import dedent
from unicodedata import east_asian_width

from caju_dsl.grammar import nodes as syntax

from ..plan.model import Plan

GAP = re.compile(r"(?:\s+|#[^\n]*)*+")
STARTS_A_PARAGRAPH = re.compile(r"[-*•] |\d+(, \d+)*[.)] ")
PIECES = re.compile(
    r'(?P<string>"(?:[^"\\]|\\.)*+")|(?P<prose>##[^\n]*)|(?P<comment>#[^\n]*)'
    r"|(?P<keyword>^(?:amendment|deviation|[a-z]+(?= +[\w\"]))\b)",
    re.MULTILINE,
)


class Prose:
    def __init__(self, plan: Plan) -> None:
        self._text = text = plan.text
        self._paragraphs: dict[int, list[str]] = defaultdict(list)  # by where the next token starts
        token, last = -1, None
        for line in plan.tree.prose:
            if line.span.start > token:
                token, last = _next_token(text, line.span.start), None
            paragraphs = self._paragraphs[token]
            adjoins = last and last.text and text.count("\n", last.span.end, line.span.start) == 1
            if adjoins and line.text and not STARTS_A_PARAGRAPH.match(line.text):
                is_wide = all(east_asian_width(each) in "WF" for each in (paragraphs[-1][-1], line.text[0]))
                paragraphs[-1] += line.text if is_wide else f" {line.text}"
            elif line.text:
                paragraphs.append(line.text)
            last = line
        for change in (change for block in plan.tree.amendments for change in block.changes):
            if isinstance(change, syntax.Replace):
                self._paragraphs[change.declaration.span.start][:0] = self.before(change)
        self.opening = self._paragraphs[_next_token(text, 0)]

    def before(self, part: syntax.Syntax | None) -> list[str]:
        return self._paragraphs[part.span.start] if part else []

    def source(self, part: syntax.Syntax) -> str:
        """As written, without the indentation of the block that it stands in."""
        start, end = part.span
        line = self._text[self._text.rfind("\n", 0, start) + 1 : start]
        return dedent(line[: len(line) - len(line.lstrip())] + self._text[start:end])

    def listing(self) -> Iterator[tuple[str | None, str]]:
        """The whole text, piece by piece, with the kind of each piece that stands out."""
        end = 0
        for match in PIECES.finditer(self._text):
            yield from ((None, self._text[end : match.start()]), (match.lastgroup, match[0]))
            end = match.end()
        yield None, self._text[end:]


def _next_token(text: str, start: int) -> int:
    gap = GAP.match(text, start)
    return gap.end() if gap else start
