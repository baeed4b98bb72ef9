"""The Python API of `rehearse` and `power`. `file`, `set` and `run_dir` are as in `caju_dsl.interpreter.api`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ..api import DeviceChoice, Listener, PathLike, Settings, as_texts, find_study, silent, system_errors
from ..errors import CajuError

if TYPE_CHECKING:
    from .curves import Power
    from .rehearsal import Rehearsal


@system_errors()
def rehearse(
    file: PathLike | None = None,
    *,
    set: Settings = None,
    units: int | None = None,
    truth: Mapping[str, Sequence[float] | Sequence[str]] | None = None,
    device: DeviceChoice = "auto",
    run_dir: PathLike | None = None,
    progress: Listener = silent,
) -> Rehearsal:
    """Run every stage on `units` units of each cohort with made-up truth, and estimate the real run's time.

    `truth` gives the values to make a field up from, as in {"item.label": ["cat", "dog"]}. A bug raises a CajuError.
    """
    from .rehearse import rehearse

    if device not in ("auto", "cpu", "cuda"):
        raise CajuError(f"there is no device {device!r}", 'write "auto", "cpu" or "cuda"')
    if units is not None and units < 1:
        raise CajuError(f"a rehearsal cannot take {units} units", "give 1 or more")
    return rehearse(find_study(file, run_dir), as_texts(set), units, truth or {}, device, progress)


@system_errors()
def power(
    file: PathLike | None = None,
    *,
    effect: Mapping[str, float] | None = None,
    spread: Mapping[str, float] | None = None,
    correlation: float = 0.0,
    assume: Settings = None,
    pilot: str | None = None,
    verdict: str | None = None,
    units: Sequence[int] = (),
    target: float = 0.8,
    trials: int = 1000,
    seed: int = 0,
    set: Settings = None,
    run_dir: PathLike | None = None,
    progress: Listener = silent,
) -> Power:
    """Simulate how often each verdict label comes out against the number of units.

    `effect` and `spread` are the mean and standard deviation of a contrast's per-unit values. `pilot` names an opened
    cohort to draw units from instead. `assume` fixes whatever else a verdict reads, by its name or its text.
    """
    from .power import power
    from .question import Question

    question = Question(
        effect or {}, spread or {}, correlation, as_texts(assume), pilot, verdict, units, target, trials, seed
    )
    return power(find_study(file, run_dir), as_texts(set), question, progress)
