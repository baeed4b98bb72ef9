"""The commands that try a protocol before its lock."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from ..api import find_study
from ..trial import api
from .app import AsJson, Device, DeviceOption, File, RunDir, Set, app, progress_bars, refusals, settings, show

Pairs = list[str] | None


def _pairs(option: str, pairs: Iterable[str] | None, *, last: bool = False) -> dict[str, str]:
    """`last` is for names that are expressions, and so may hold an equals sign themselves."""
    found: dict[str, str] = {}
    for pair in pairs or ():
        name, _, value = pair.rpartition("=") if last else pair.partition("=")
        if not (name and value) or name.strip() in found:
            raise typer.BadParameter(f"{pair!r} must be NAME=VALUE, with each name once", param_hint=option)
        found[name.strip()] = value.strip()
    return found


def _numbers(option: str, pairs: Iterable[str] | None) -> dict[str, float]:
    try:
        return {name: float(value) for name, value in _pairs(option, pairs).items()}
    except ValueError:
        raise typer.BadParameter("write CONTRAST=NUMBER, as in gain=0.02", param_hint=option) from None


@app.command()
def rehearse(
    file: File = None,
    set: Set = None,
    units: Annotated[
        int | None, typer.Option(min=1, help="Units of each cohort. By default 30, or 2 with images.")
    ] = None,
    truth: Annotated[Pairs, typer.Option(metavar="FIELD=A,B,...", help="Make this field up from these values.")] = None,
    device: DeviceOption = Device.auto,
    run_dir: RunDir = None,
    as_json: AsJson = False,
) -> None:
    """Run every stage on a few units with made-up truth, and estimate the real run's time. Keeps nothing."""
    labels = {name: [each.strip() for each in text.split(",")] for name, text in _pairs("--truth", truth).items()}
    with refusals(as_json), progress_bars() as bars:
        found = api.rehearse(
            file, set=settings(set), units=units, truth=labels, device=device.value, run_dir=run_dir, progress=bars
        )
    show(as_json, found.to_json, lambda: [found])


@app.command()
def power(
    file: File = None,
    effect: Annotated[Pairs, typer.Option(metavar="CONTRAST=MEAN", help="A contrast's true mean.")] = None,
    spread: Annotated[Pairs, typer.Option(metavar="CONTRAST=SD", help="Its standard deviation over units.")] = None,
    correlation: Annotated[float, typer.Option(help="Between any two contrasts of a cohort.")] = 0.0,
    assume: Annotated[Pairs, typer.Option(metavar="NAME=VALUE", help="Fix another value that a verdict reads.")] = None,
    pilot: Annotated[str | None, typer.Option(metavar="COHORT", help="Draw units from this opened cohort.")] = None,
    verdict: Annotated[str | None, typer.Option(help="Simulate this verdict only.")] = None,
    units: Annotated[str, typer.Option(metavar="N,N,...", help="The sizes to try. By default 10, 20, 40 and on.")] = "",
    target: Annotated[float, typer.Option(help="The power to reach.")] = 0.8,
    trials: Annotated[int, typer.Option(help="Simulated studies of each size.")] = 1000,
    seed: Annotated[int, typer.Option(help="Seeds the simulation.")] = 0,
    plot: Annotated[Path | None, typer.Option(help="Where to write the plot. By default <protocol>.power.svg.")] = None,
    set: Set = None,
    run_dir: RunDir = None,
    as_json: AsJson = False,
) -> None:
    """Simulate how often each verdict comes out against the number of units, as a table and a plot."""
    from ..trial.curves import svg_path

    sizes = units.replace(",", " ").split()
    if not all(map(str.isdecimal, sizes)):
        raise typer.BadParameter("write whole numbers, as in 50,100,200", param_hint="--units")
    with refusals(as_json), progress_bars() as bars:
        path = svg_path(plot or find_study(file, run_dir).file.with_suffix(".power.svg"))
        found = api.power(
            file,
            effect=_numbers("--effect", effect),
            spread=_numbers("--spread", spread),
            correlation=correlation,
            assume=_pairs("--assume", assume, last=True),
            pilot=pilot,
            verdict=verdict,
            units=[int(size) for size in sizes],
            target=target,
            trials=trials,
            seed=seed,
            set=settings(set),
            run_dir=run_dir,
            progress=bars,
        )
        found.plot(path)
    show(as_json, lambda: found.to_json() | {"plot": str(path)}, lambda: [found, f"Wrote {path}"])
