"""Text and tables for a terminal."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text


def plain(text: object, style: str = "") -> Text:
    """The user's words are never markup, nor control codes."""
    return Text("".join(each if each.isprintable() or each == "\n" else " " for each in str(text)), style)


def grid(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[RenderableType]:
    """Nothing, if there are no rows."""
    table = Table(box=None, show_header=any(headers), header_style="dim", padding=(0, 0, 0, 2))
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text | Padding) else plain(cell) for cell in row))
    if table.row_count:
        yield from (plain(title, "bold"), table, "")
