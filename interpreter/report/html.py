"""report.html."""

from collections.abc import Mapping
from html import escape

from ..plan.model import Plan
from ..run.progress import Progress


def render(plan: Plan, progress: Progress | None, overrides: Mapping[str, str] | None = None) -> str:
    return f"<!doctype html><meta charset=utf-8><pre>{escape(plan.text)}</pre>"
