"""caju_v1's formal stage on a GPU: 100 full-size episodes, with the `lift` encoder, as one command."""

import json
import shutil
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

from caju_dsl.interpreter.run.workers import local_gpu

from ._commands import caju, scratch
from ._studies import caju_v1
from .harness import Row, UnavailableError, real_manifest

PILOT, FORMAL = 2, 50


def repeat_records(manifest: Path, folder: Path) -> None:
    """The real records over and over, each copy a place of its own."""
    source, scenes = json.loads(manifest.read_bytes()), []
    for index, scene in zip(range(PILOT + FORMAL), cycle(source["scenes"])):
        name = f"copy_{index:02d}"
        (folder / name).mkdir(parents=True)
        frames = []
        for frame in scene["frames"]:
            copies = {kind: f"{name}/{Path(frame[kind]).name}" for kind in ("rgb", "depth")}
            for kind, copy in copies.items():
                shutil.copyfile(manifest.parent / frame[kind], folder / copy)
            frames.append(frame | copies)
        split = "DEV" if index < PILOT else "TRAIN"
        scenes.append(scene | {"scene_id": name, "physical_scene_id": name, "split": split, "frames": frames})
    (folder / "manifest.json").write_text(json.dumps(source | {"scenes": scenes}))


def rows() -> Iterator[Row]:
    if not local_gpu():
        raise UnavailableError("needs a CUDA device")
    with scratch() as folder:
        repeat_records(real_manifest(), folder / "data")
        caju_v1(folder, FORMAL, (256, 320))
        costs = {
            stage: caju(folder, "run", "--stage", stage, "--device", "cuda") for stage in ("pilot", "formal", "score")
        }
    formal, score = costs["formal"], costs["score"]
    note = f"`lift`; {formal.megabytes:.0f} MB of host memory; the score stage takes {score.seconds:.1f} s"
    yield Row("caju_v1's formal stage, 100 episodes, whole command", formal.seconds, note=note)
