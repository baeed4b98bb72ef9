"""report.html: one file with no scripts, whose bytes follow from the plan and the ledger alone."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from itertools import count
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..diagnostics import listed
from ..plan.model import Plan
from ..record.files import Json
from ..run.progress import Progress
from . import intervals, reasons, tables, wording
from .page import Page
from .timeline import timeline

MOST_FIGURES = 24
# What a page cannot hold, and what would turn the text after it around.
NOT_TEXT = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff\ufffe\uffff]")


def render(plan: Plan, progress: Progress | None, overrides: Mapping[str, str] | None = None) -> str:
    """Until a stage has started, the page is the preregistration alone. `overrides` count only before the lock."""
    numbers = count(1)

    def drawn(figure: Json, forest: Callable[[Json], str]) -> str:
        if (number := next(numbers)) > MOST_FIGURES:
            return f"Only {MOST_FIGURES} figures are drawn. The data of this one is in results.json."
        try:
            if figure["figure"] == "intervals":
                return forest(figure)
            from .figures import inline  # matplotlib takes longer to import than a small study takes to run

            return inline(figure, f"f{number}-")
        except Exception as error:  # a user's kernel may return anything, and the results must still be published
            return f"This figure cannot be drawn ({type(error).__name__}). Its data is in results.json."

    page = Page(plan, progress, overrides or {})
    text = _templates().get_template("page.jinja").render(page=page, plan=plan, drawn=drawn)
    return NOT_TEXT.sub("\N{REPLACEMENT CHARACTER}", text)


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(intervals=intervals, reasons=reasons, tables=tables, wording=wording)
    environment.globals.update(timeline=timeline)
    environment.filters.update(shown=wording.shown, cut=wording.cut, counted=wording.counted, listed=listed)
    return environment
