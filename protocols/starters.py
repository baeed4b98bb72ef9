"""Writes a study that runs as it stands: a template's files, or one of the two studies on generated rooms."""

import json
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from caju_dsl.grammar import nodes, parse
from caju_dsl.kernels.errors import InputError

HERE = Path(__file__).parent
PROTOCOL = "protocol.proto"
Listener = Callable[[str, int, int], None]


class OnRooms(NamedTuple):
    size: tuple[int, int]
    manifests: Mapping[str, Mapping[str, int]]  # the places of each split, by the manifest's stem
    params: Mapping[str, object]


STUDIES = {
    "caju_v1": OnRooms((64, 80), {"manifest": {"DEV": 2, "TRAIN": 13}}, {"n_sel": 3, "n_eval": 8}),
    "system4": OnRooms(
        (48, 60), {"fit": {"TRAIN": 8}, "confirm": {"TRAIN": 3}, "caju": {"TRAIN": 3}, "system4": {"TRAIN": 10}}, {}
    ),
}
TEMPLATES = (*STUDIES, *sorted(path.parent.name for path in HERE.glob(f"templates/*/{PROTOCOL}")))
DEMO = "caju_v1"


def protocol_text(name: str) -> str:
    if name not in STUDIES:
        return (HERE / "templates" / name / PROTOCOL).read_text(encoding="utf-8")
    study = STUDIES[name]
    text = (HERE / f"{name}.proto").read_text(encoding="utf-8")
    return with_defaults(text, {"encoder": "lift", "encoder_size": study.size, **study.params})


def with_defaults(text: str, params: Mapping[str, object]) -> str:
    for each in reversed(parse(text).declarations):
        if isinstance(each, nodes.Definition) and each.kind == "param" and each.name.text in params:
            start, end = each.body.span
            text = text[:start] + json.dumps(params[each.name.text]) + text[end:]
    return text


def write_study(name: str, folder: Path, listener: Listener) -> Path:
    """Gives the protocol's path. Nothing is overwritten, and the protocol appears last."""
    if name not in TEMPLATES:
        raise InputError(f"there is no template {name!r}; there are {', '.join(TEMPLATES)}")
    files = [] if name in STUDIES else [path for path in (HERE / "templates" / name).iterdir() if path.is_file()]
    names = [*({path.name for path in files} - {PROTOCOL} if files else ["data"]), PROTOCOL]
    if taken := [each for each in names if (folder / each).exists()]:
        raise InputError(f"{folder / taken[-1]} exists already; name a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".init") as scratch:
        for path in files:
            shutil.copyfile(path, Path(scratch, path.name))
        if name in STUDIES:
            write_rooms_of(STUDIES[name], Path(scratch, "data"), listener)
        Path(scratch, PROTOCOL).write_text(protocol_text(name), encoding="utf-8")
        for each in names:
            Path(scratch, each).rename(folder / each)
    return folder / PROTOCOL


def write_rooms_of(study: OnRooms, folder: Path, listener: Listener) -> None:
    from caju_dsl.kernels.sources.synthetic import write_rooms

    for stem, places in study.manifests.items():
        prefix, progress = "room" if len(study.manifests) == 1 else stem, partial(listener, f"generate {stem}.json")
        write_rooms(folder / f"{stem}.json", places=places, size=study.size, prefix=prefix, progress=progress)
