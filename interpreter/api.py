"""The Python API. The command line calls these same functions.

`file` is a protocol or its folder; by default, the current folder. `set` overrides params, as `--set` does.
Each function imports what it needs, so that `check` does not pay for a run's imports.
"""

from __future__ import annotations

import errno
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from caju_dsl.kernels.errors import InputError

from .errors import CajuError

if TYPE_CHECKING:
    from .diagnostics import Findings
    from .report.results import Results
    from .study.diff import Difference
    from .study.paths import Study
    from .study.verification import Verification

PathLike = str | os.PathLike[str]
Settings = Mapping[str, object] | None
Listener = Callable[[str, int, int], None]  # a step's name, its work done and its work in all
DeviceChoice = Literal["auto", "cpu", "cuda"]


def silent(step: str, done: int, total: int) -> None:
    pass


@contextmanager
def system_errors() -> Iterator[None]:
    """Turns what the operating system or a library function refuses into a CajuError."""
    try:
        yield
    except InputError as error:
        raise CajuError(str(error)) from None
    except MemoryError as error:
        raise CajuError(f"out of memory. {error}", "nothing is lost: free some memory, and try again") from None
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cause = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
        raise CajuError(cause, "nothing is lost: free some space, and try again" if full else "") from None


def as_texts(settings: Settings) -> dict[str, str]:
    def text(value: Any) -> str:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, list | tuple):
            items = (os.fspath(item) if isinstance(item, os.PathLike) else item for item in value)
            return f"[{', '.join(json.dumps(i, ensure_ascii=False) if isinstance(i, str) else text(i) for i in items)}]"
        return str(value).lower() if value is None or isinstance(value, bool) else str(value)

    return {name: text(value) for name, value in (settings or {}).items()}


def find_study(file: PathLike | None, run_dir: PathLike | None) -> Study:
    from .study.paths import Study

    return Study.find(Path(file) if file else None, Path(run_dir) if run_dir else None)


@system_errors()
def check(file: PathLike | None = None, *, set: Settings = None) -> Findings:
    """Find every mistake in a protocol. This needs no data, and runs none of the study's code."""
    from .plan.model import Overrides
    from .protocol import analyse, find_protocol, read_text

    path = find_protocol(Path(file) if file else None)
    return analyse(path, read_text(path), Overrides(as_texts(set)))[1]


@system_errors()
def status(file: PathLike | None = None, *, set: Settings = None, run_dir: PathLike | None = None) -> dict[str, Any]:
    """The cohorts and stages, what each step may read, and how far the run is."""
    from .study.status import status

    return status(find_study(file, run_dir), as_texts(set))


@system_errors()
def lock(file: PathLike | None = None, *, set: Settings = None, run_dir: PathLike | None = None) -> str:
    """Lock the protocol, its code and its data, and give the digest to publish."""
    from .study.lock import locked

    with locked(find_study(file, run_dir), as_texts(set)) as (record, _):
        return record.digest


@system_errors()
def run(
    file: PathLike | None = None,
    *,
    set: Settings = None,
    stage: str | None = None,
    device: DeviceChoice = "auto",
    run_dir: PathLike | None = None,
    ray: str | None = None,
    workers: int | None = None,
    progress: Listener = silent,
) -> Results:
    """Lock if need be, then run one stage or all that remain. A failed check raises a CajuError.

    `ray` is the address of a Ray cluster to compute on; `workers` starts a local one of that size.
    """
    from .report.results import Results
    from .run.cluster import on_ray
    from .study.run import in_process, run

    if device not in ("auto", "cpu", "cuda"):
        raise CajuError(f"there is no device {device!r}", 'write "auto", "cpu" or "cuda"')
    study = find_study(file, run_dir)
    start = in_process if ray is None and workers is None else on_ray(ray, workers)
    return Results.of(run(study, as_texts(set), stage, device, progress, start), study.folder)


@system_errors()
def results(file: PathLike | None = None, *, run_dir: PathLike | None = None) -> Results:
    """What a record holds so far. Nothing is computed or written."""
    from .record.record import Record
    from .report.results import Results
    from .study.locked import recorded_progress

    study = find_study(file, run_dir)
    return Results.of(recorded_progress(study, Record(study.folder)), study.folder)


@system_errors()
def amend(
    file: PathLike | None = None, *, set: Settings = None, run_dir: PathLike | None = None
) -> list[dict[str, Any]]:
    """Record the appended blocks, and give the number, kind, reason, changes and voided work of each."""
    from .study.amend import amend

    audits = amend(find_study(file, run_dir), as_texts(set))
    return [{key: audit[key] for key in ("number", "kind", "date", "reason", "changes", "voided")} for audit in audits]


@system_errors()
def diff(file: PathLike | None = None, new: PathLike | None = None, *, run_dir: PathLike | None = None) -> Difference:
    """Compare a protocol with its lock or, given two, the old one with the new one."""
    from .study.diff import diff_files, diff_lock

    return diff_files(Path(file), Path(new)) if file and new else diff_lock(find_study(file, run_dir))


@system_errors()
def verify(
    file: PathLike | None = None,
    *,
    set: Settings = None,
    run_dir: PathLike | None = None,
    run_code: bool = False,
    progress: Listener = silent,
) -> Verification:
    """Recheck a record. Only with `run_code` is the study's Python run, and a pickled model loaded."""
    from .study.verify import verify

    return verify(find_study(file, run_dir), as_texts(set), run_code, progress)


@system_errors()
def report(
    file: PathLike | None = None, *, set: Settings = None, run_dir: PathLike | None = None, out: PathLike | None = None
) -> Path:
    """Write report.html, and give its path. Before the lock it is the preregistration alone."""
    from .study.publish import report

    return report(find_study(file, run_dir), as_texts(set), Path(out) if out else None)
