"""Preregistrations that run. See `caju_dsl.interpreter.api` and `.trial.api` for each function."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .interpreter.api import amend, check, diff, lock, report, results, run, status, verify
    from .interpreter.diagnostics import CheckError, Findings
    from .interpreter.errors import CajuError
    from .interpreter.report.results import Contrast, Results
    from .interpreter.trial.api import power, rehearse
    from .kernels.signature import kernel

__all__ = [
    "CajuError",
    "CheckError",
    "Contrast",
    "Findings",
    "Results",
    "amend",
    "check",
    "diff",
    "kernel",
    "lock",
    "power",
    "rehearse",
    "report",
    "results",
    "run",
    "status",
    "verify",
]

_HOMES = {
    "kernel": ".kernels.signature",
    "CajuError": ".interpreter.errors",
    **dict.fromkeys(("CheckError", "Findings"), ".interpreter.diagnostics"),
    **dict.fromkeys(("Contrast", "Results"), ".interpreter.report.results"),
    **dict.fromkeys(("power", "rehearse"), ".interpreter.trial.api"),
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that a kernel's `from caju_dsl import kernel` loads no interpreter."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, ".interpreter.api"), __name__), name)


def __dir__() -> list[str]:
    return __all__
