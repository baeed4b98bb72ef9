"""The commands that act on a study."""

from pathlib import Path
from typing import Annotated

import typer

from .. import api
from ..errors import CheckFailedError
from . import words
from .app import AsJson, Device, DeviceOption, File, RunDir, Set, app, progress_bars, refusals, settings, show


@app.command()
def check(file: File = None, set: Set = None, as_json: AsJson = False) -> None:
    """Find every mistake in a protocol. Needs no data, and runs none of your code."""
    with refusals(as_json):
        found = api.check(file, set=settings(set))
    show(as_json, found.to_json, lambda: words.findings(found))
    raise typer.Exit(not found.ok)


@app.command()
def status(file: File = None, set: Set = None, run_dir: RunDir = None, as_json: AsJson = False) -> None:
    """Show the cohorts and stages, what each step may read, and how far the run is."""
    with refusals(as_json):
        found = api.status(file, set=settings(set), run_dir=run_dir)
    show(as_json, lambda: found, lambda: words.status(found))


@app.command()
def lock(file: File = None, set: Set = None, run_dir: RunDir = None, as_json: AsJson = False) -> None:
    """Lock the protocol, its code and its data, and print the digest to publish."""
    with refusals(as_json):
        digest = api.lock(file, set=settings(set), run_dir=run_dir)
    advice = "Publish this digest before you run: until then the record is self-attested."
    show(as_json, lambda: {"ok": True, "digest": digest}, lambda: [f"Locked: {digest}", advice])


@app.command()
def run(
    file: File = None,
    stage: Annotated[str | None, typer.Option(help="Run this stage only.")] = None,
    set: Set = None,
    device: DeviceOption = Device.auto,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Compute on this Ray cluster.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Compute on a local Ray cluster of this size.")] = None,
    run_dir: RunDir = None,
    as_json: AsJson = False,
) -> None:
    """Lock if need be, then run one stage or all that remain. Resumes after any crash."""
    failure = None
    with refusals(as_json), progress_bars() as bars:
        try:
            found = api.run(
                file,
                set=settings(set),
                stage=stage,
                device=device.value,
                run_dir=run_dir,
                ray=ray,
                workers=workers,
                progress=bars,
            )
        except CheckFailedError as error:
            found, failure = api.results(file, run_dir=run_dir), error
    verdict = {"ok": False, "error": failure.message, "fix": failure.fix} if failure else {"ok": True}
    show(as_json, lambda: found.to_json() | verdict, lambda: [found])
    with refusals(False):
        if failure:
            raise failure


@app.command()
def amend(file: File = None, set: Set = None, run_dir: RunDir = None, as_json: AsJson = False) -> None:
    """Record the blocks appended to a locked protocol, and void the work that they change."""
    with refusals(as_json):
        audits = api.amend(file, set=settings(set), run_dir=run_dir)
    show(as_json, lambda: {"ok": True, "amendments": audits}, lambda: words.amendments(audits))


@app.command()
def diff(
    file: File = None,
    new: Annotated[
        Path | None, typer.Argument(help="A later version, to compare with FILE in place of its lock.")
    ] = None,
    run_dir: RunDir = None,
    as_json: AsJson = False,
) -> None:
    """Compare a protocol with its lock, or two protocols. Exits 1 if the old text is no prefix of the new."""
    with refusals(as_json):
        found = api.diff(file, new, run_dir=run_dir)
    show(as_json, found.to_json, lambda: words.difference(found))
    raise typer.Exit(not found.ok)


@app.command()
def verify(
    file: Annotated[Path | None, typer.Argument(help="The protocol, its folder, or a record's folder.")] = None,
    set: Set = None,
    run_dir: RunDir = None,
    run_code: Annotated[
        bool, typer.Option("--run-code", help="Run the study's own Python and load its pickles.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Recheck a record, and recompute its results from the seals. Writes nothing."""
    with refusals(as_json), progress_bars() as bars:
        found = api.verify(file, set=settings(set), run_dir=run_dir, run_code=run_code, progress=bars)
    show(as_json, found.to_json, lambda: words.verification(found))
    raise typer.Exit(not found.ok)


@app.command()
def report(
    file: File = None,
    set: Set = None,
    run_dir: RunDir = None,
    out: Annotated[Path | None, typer.Option(help="Write the page here, and leave the record as it is.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write report.html. Before the lock it is the preregistration alone, ready to post."""
    with refusals(as_json):
        path = api.report(file, set=settings(set), run_dir=run_dir, out=out)
    show(as_json, lambda: {"ok": True, "report": str(path)}, lambda: [f"Wrote {path}"])
