"""The commands that start a study or prepare its data."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from caju_dsl.protocols import starters

from .. import api
from ..errors import CajuError
from .app import AsJson, Device, DeviceOption, app, progress_bars, refusals, show

if TYPE_CHECKING:
    from caju_dsl.kernels.captures import Imported

GENERATED = "The data is generated: it tests the software, and says nothing about any method."


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the study.")],
    template: Annotated[str, typer.Option("--from", metavar="NAME", help=", ".join(starters.TEMPLATES))] = "classifier",
    as_json: AsJson = False,
) -> None:
    """Start a study from a template. It runs as it stands, on generated data."""
    with refusals(as_json), progress_bars() as bars:
        protocol = starters.write_study(template, folder, bars)
    steps = f"Next: cd {shlex.quote(str(folder))}; caju-dsl check; caju-dsl rehearse; caju-dsl run"
    show(as_json, lambda: {"ok": True, "protocol": str(protocol)}, lambda: [f"Wrote {protocol}. {GENERATED}", steps])


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write the study.")] = Path("demo"),
    device: DeviceOption = Device.auto,
    as_json: AsJson = False,
) -> None:
    """Run a whole study on generated rooms, from its protocol to its verdict and report."""
    protocol = folder / starters.PROTOCOL
    with refusals(as_json), progress_bars() as bars:
        if not protocol.exists():
            starters.write_study(starters.DEMO, folder, bars)
        elif protocol.read_bytes() != starters.protocol_text(starters.DEMO).encode():
            raise CajuError(f"{folder} holds another study", "name a new folder: caju-dsl demo DIR")
        found = api.run(protocol, device=device.value, progress=bars)
    after = f"{GENERATED}\nNext: open {found.report}, or run `caju-dsl verify {shlex.quote(str(folder))}`."
    show(as_json, lambda: found.to_json() | {"ok": True, "generated_data": True}, lambda: [found, after])


@app.command("import")
def import_(
    folder: Annotated[Path, typer.Argument(help="A scan, or a folder of scans.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write manifest.json and the frames.")] = Path(
        "data"
    ),
    kind: Annotated[str, typer.Option(help="auto, arkitscenes, tum, 7scenes or 3dmatch.")] = "auto",
    split: Annotated[str | None, typer.Option(help="Put every record in this split, such as DEV or TRAIN.")] = None,
    splits_csv: Annotated[Path | None, typer.Option(help="ARKitScenes' 3dod_train_val_splits.csv.")] = None,
    intrinsics: Annotated[
        str | None, typer.Option(metavar="FX,FY,CX,CY", help="For captures that hold no intrinsics.")
    ] = None,
    spacings: Annotated[
        str | None, typer.Option(metavar="N,N,...", help="The frame spacings to try; 1 for thinned captures.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Turn ARKitScenes, TUM RGB-D or 7-Scenes/3DMatch captures into a manifest."""
    from caju_dsl.kernels.captures import import_captures

    camera, gaps = _numbers(intrinsics, float, "--intrinsics"), _numbers(spacings, int, "--spacings")
    with refusals(as_json), progress_bars() as bars:
        found = import_captures(
            folder,
            out,
            kind=kind,
            split=split,
            splits_csv=splits_csv,
            intrinsics=camera,
            spacings=gaps,
            progress=lambda done, total, _: bars("import scans", done, total),
        )
    manifest = found.manifest and str(found.manifest)
    show(as_json, lambda: found._asdict() | {"ok": bool(manifest), "manifest": manifest}, lambda: _imported(found))
    raise typer.Exit(not manifest)


def _numbers(text: str | None, kind: type, option: str) -> list[Any] | None:
    try:
        return None if text is None else [kind(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise typer.BadParameter(f"{text!r} must be numbers with commas between them", param_hint=option) from None


def _imported(found: "Imported") -> Iterator[str]:
    yield from (f"Excluded {scan}: {reason}" for scan, reason in found.excluded.items())
    for scan, counts in found.dropped.items():
        yield f"Frames left out of {scan}: {', '.join(f'{count:,} {reason}' for reason, count in counts.items())}"
    yield from (f"Note: {note}" for note in found.notes)
    counts_in_words = f"{len(found.records):,} imported, {len(found.excluded):,} excluded"
    yield (
        f"Wrote {found.manifest}: {counts_in_words}."
        if found.manifest
        else "No scan could be used; nothing was written."
    )
