"""Locks a study, or opens one that is locked, for the one process that may then write to it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from .. import hashing
from ..plan.model import Overrides, Plan
from ..protocol import compile_plan, read_text
from ..record import exposure
from ..record.files import FORMAT
from ..record.record import Record, create, held, is_locked
from ..run.members import union
from ..run.versions import versions
from .audits import audit_of
from .binding import Bound, bind, rebind
from .locked import unchanged_plan
from .paths import Study


@contextmanager
def locked(
    study: Study, texts: Mapping[str, str], vet: Callable[[Plan], object] = bool
) -> Iterator[tuple[Record, Bound]]:
    """`vet` may refuse a plan before it is locked."""
    bound = None
    if not is_locked(study.folder):
        vet(plan := compile_plan(study.file, read_text(study.file), Overrides(texts)))
        bound = bind(study, plan)
    with held(study.folder):
        if bound and not is_locked(study.folder):
            write_lock(study, bound, texts)
            (record := Record(study.folder)).recover()  # an earlier lock may have been cut short
            yield record, bound
        else:
            record = Record(study.folder)
            yield record, _reopen(study, record, texts)


def write_lock(study: Study, bound: Bound, texts: Mapping[str, str]) -> None:
    plan, gate, members, binding = bound
    lock = {
        "format": FORMAT,
        "protocol": plan.title,
        "text": hashing.of_bytes(plan.text.encode()),
        "overrides": dict(texts),
        "versions": versions(),
        **binding,
    }
    audits = [audit_of(each, plan.text[slice(*each.span)], before_lock=True) for each in plan.tree.amendments]
    opened = tuple({name for statement in plan.statements("open") for name in statement.cohort})
    seen = exposure.earlier(gate.truth(union(members, opened))) if opened else []
    location = study.location(plan, texts)
    create(study.folder, lock, plan.text, audits, plan.library.sources, location=location, prior_exposure=seen)


def _reopen(study: Study, record: Record, texts: Mapping[str, str]) -> Bound:
    record.recover()
    plan, location = unchanged_plan(study, record, texts)
    bound = rebind(plan, record.history.binding)
    bound.gate.read_all()
    if location != record.history.location:
        record.log("locate", location=location)
    return bound
