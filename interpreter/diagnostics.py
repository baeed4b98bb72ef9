"""What the checker reports, and how it is shown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Literal

from rich.cells import cell_len

from caju_dsl.grammar import Span

from .errors import CajuError

CONTEXT_WIDTH = 110


@dataclass(frozen=True)
class Diagnostic:
    code: str
    span: Span
    message: str
    help: str
    severity: Literal["error", "warning"] = "error"


class Mistake(Exception):
    """Raised while lowering. Without a span, it is placed at the expression being lowered."""

    def __init__(self, code: str, message: str, help: str, span: Span | None = None) -> None:
        self.code, self.message, self.help, self.span = code, message, help, span


class AlreadyReported(Exception):
    """What was asked for depends on a mistake that has its own diagnostic."""


def did_you_mean(name: str, known: Iterable[str], otherwise: str) -> str:
    by_lower = {candidate.lower(): candidate for candidate in sorted(known)}
    close = get_close_matches(name.lower()[:60], by_lower, 1)
    return f"did you mean `{by_lower[close[0]]}`?" if close else otherwise


def listed(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


@dataclass(frozen=True)
class Findings:
    """The diagnostics of one protocol text."""

    file: str
    text: str
    diagnostics: Sequence[Diagnostic]

    @property
    def ok(self) -> bool:
        return all(diagnostic.severity != "error" for diagnostic in self.diagnostics)

    def position(self, offset: int) -> tuple[int, int]:
        return self.text.count("\n", 0, offset) + 1, offset - self.text.rfind("\n", 0, offset)

    def to_json(self) -> dict[str, Any]:
        entries = [
            {"code": found.code, "severity": found.severity, "message": found.message, "help": found.help}
            | dict(zip(("line", "column"), self.position(found.span.start), strict=True))
            for found in self.diagnostics
        ]
        return {"ok": self.ok, "diagnostics": entries}

    def __str__(self) -> str:
        return "\n\n".join(map(self._render, self.diagnostics))

    def _render(self, found: Diagnostic) -> str:
        line, column = self.position(found.span.start)
        start = found.span.start
        before = self.text[start - min(column - 1, CONTEXT_WIDTH) : start]
        after = self.text[start : start + CONTEXT_WIDTH].partition("\n")[0]
        before, after = ("".join(c if c.isprintable() else " " for c in part) for part in (before, after))
        carets = " " * cell_len(before) + "^" * max(1, cell_len(after[: found.span.end - start]))
        gutter = " " * len(str(line))
        return (
            f"{found.severity}[{found.code}]: {found.message}\n{gutter}--> {self.file}:{line}:{column}\n"
            f"{line} | {before}{after}\n{gutter} | {carets}\n{gutter} = fix: {found.help}"
        )


class CheckError(CajuError):
    """The protocol does not pass the checker."""

    def __init__(self, findings: Findings) -> None:
        super().__init__(str(findings))
        self.findings = findings
