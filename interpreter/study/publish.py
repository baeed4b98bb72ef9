"""Writes the files that are derived from the ledger: results.json, report.html and integrity.json."""

from collections.abc import Mapping
from pathlib import Path

from .. import hashing
from ..errors import CajuError
from ..plan.model import Overrides
from ..protocol import compile_plan, read_text
from ..record import files
from ..record.record import INTEGRITY, REPORT, RESULTS, Record, held, is_locked
from ..report import html
from ..report.integrity_file import integrity
from ..report.results_file import results
from ..run.progress import Progress
from .locked import recorded_progress
from .paths import Study


def publish(record: Record, progress: Progress) -> None:
    """The folder must be held. integrity.json comes last, and names the ledger's last line."""
    derived = {"results": files.pretty(results(progress)), "report": html.render(progress.plan, progress).encode()}
    digests, last = {name: hashing.of_bytes(data) for name, data in derived.items()}, record.history.events[-1]
    if any(last.get(name) != digest for name, digest in digests.items()):
        record.log("publish", **digests)
    files.write(record.folder / RESULTS, derived["results"])
    files.write(record.folder / REPORT, derived["report"])
    files.write(record.folder / INTEGRITY, files.pretty(integrity(progress)))


def report(study: Study, texts: Mapping[str, str], out: Path | None) -> Path:
    """With `out`, a locked record is only read. Before the lock, the page is the preregistration alone."""
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise CajuError(f"--out {out}: the report is a web page", "end the name with .html")
    if not is_locked(study.folder):
        plan = compile_plan(study.file, read_text(study.file), Overrides(texts))
        files.write(out or study.folder / REPORT, html.render(plan, None, texts).encode())
    elif texts:
        raise CajuError("the study is locked, so its report shows the locked overrides", "drop --set")
    elif out:
        progress = recorded_progress(study, Record(study.folder))
        files.write(out, html.render(progress.plan, progress).encode())
    else:
        with held(study.folder):
            record = Record(study.folder)
            record.recover()
            publish(record, recorded_progress(study, record))
    return out or study.folder / REPORT
