"""Runs a study's stages, locking it first if need be."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial

from ..diagnostics import did_you_mean, listed
from ..errors import CajuError
from ..plan.model import Plan, Stage
from ..run.code import Kernels
from ..run.progress import Progress
from ..run.stages import Listener, Runner
from ..run.workers import Workers
from .binding import kernels_of, world_of
from .lock import locked
from .paths import Study
from .publish import publish
from .readiness import planned_calls

# Starts whatever computes the blocks, given the kernels and the device that was asked for.
Start = Callable[[Kernels, str], AbstractContextManager[Workers]]


def in_process(kernels: Kernels, device: str) -> AbstractContextManager[Workers]:
    return nullcontext(Workers(kernels, device))


def run(
    study: Study,
    texts: Mapping[str, str],
    stage: str | None,
    device: str,
    listener: Listener,
    start: Start = in_process,
) -> Progress:
    with locked(study, texts, partial(_vet, study, stage, device if start is in_process else "auto")) as (
        record,
        bound,
    ):
        progress = Progress(bound.plan, record.history)
        stages = _stages(bound.plan, stage, progress.is_over)
        kernels = kernels_of(study, bound.plan, bound.gate)
        try:
            with kernels.importable(), start(kernels, device) as workers:
                Runner(world_of(bound, progress, record.store, workers), record, progress, listener).run(stages)
        except CajuError:
            with suppress(OSError):  # the first fault is the one to tell
                publish(record, progress)
            raise
        publish(record, progress)
        return progress


def _vet(study: Study, stage: str | None, device: str, plan: Plan) -> None:
    _stages(plan, stage, lambda _: False)
    if device == "cuda":
        Workers(Kernels.of(plan, study.file.parent, ()), device).device(planned_calls(plan))


def _stages(plan: Plan, name: str | None, is_over: Callable[[Stage], bool]) -> list[Stage]:
    """A stage that its params rule out is passed on the way, and recorded as skipped."""
    names = [stage.name for stage in plan.stages]
    if name is None:
        return plan.stages
    if name not in names:
        raise CajuError(f"there is no stage `{name}`", did_you_mean(name, names, f"the stages are {listed(names, 20)}"))
    stages = plan.stages[: names.index(name) + 1]
    if waiting := [stage.name for stage in stages[:-1] if not is_over(stage) and not stage.never_runs]:
        fix = f"run `caju-dsl run --stage {waiting[0]}` first, or `caju-dsl run` for all that remain"
        raise CajuError(f"stage `{name}` comes after {listed(waiting)}, which must be done first", fix)
    return stages
