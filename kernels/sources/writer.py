"""Write RGB-D records in the manifest format. Nothing that exists is ever overwritten."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..errors import InputError
from ..frames import Camera
from .manifest import DEPTH_SEMANTICS, SCHEMA

FRAMES_PER_RECORD = 16
# The study's camera: every record is cropped to this field of view.
RECORD_SIZE = (128, 160)
RECORD_FOCAL = (138.56405994296202, 147.80166393915948)  # fx, fy
# Sensor noise hardly compresses, so higher levels cost time and save little.
PNG_COMPRESSION = 1


class View(NamedTuple):
    camera: Camera
    rgb: NDArray[np.uint8]
    depth: NDArray[np.float32]  # ray distance; 0 where invalid


class Roles(NamedTuple):
    context_a: Sequence[int]
    context_b: Sequence[int]
    queries: Sequence[int]


class ManifestWriter:
    """Collects records in a scratch folder and moves them beside the manifest at `commit`.

    Leaving the `with` block before then leaves nothing behind, so a stopped job can simply be started again.
    """

    def __init__(self, manifest: Path, size: tuple[int, int]) -> None:
        _refuse_existing(manifest)
        self._manifest = manifest
        self._size = size
        self._records: list[dict[str, Any]] = []
        try:
            manifest.parent.mkdir(parents=True, exist_ok=True)
            self._scratch = Path(tempfile.mkdtemp(prefix=".unfinished-", dir=manifest.parent))
        except OSError as error:
            raise InputError(f"{manifest.parent} cannot be written to as a folder: {error.strerror}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self._scratch)

    def add(
        self, scene: str, views: Mapping[int, View], roles: Roles, *, place: str, split: str, **notes: object
    ) -> None:
        _refuse_existing(self._manifest.parent / scene)
        (self._scratch / scene).mkdir()
        frames = [self._save(scene, frame_id, view) for frame_id, view in views.items()]
        listed = {
            "anchor": roles.context_a[0],
            "context_a": roles.context_a,
            "context_b": roles.context_b,
            "primary_query": roles.queries,
            "query": roles.queries,
            "secondary_query": [],
            "stream": [],
        }
        self._records.append(
            {"scene_id": scene, "physical_scene_id": place, "split": split, **notes, "roles": listed, "frames": frames}
        )

    def commit(self, **notes: object) -> None:
        document = {
            "schema": SCHEMA,
            "image_size": self._size,
            "depth_semantics": DEPTH_SEMANTICS,
            **notes,
            "protected_scene_ids": [],
            "scenes": self._records,
        }
        (self._scratch / self._manifest.name).write_text(json.dumps(document, allow_nan=False) + "\n", encoding="utf-8")
        names = [*(record["scene_id"] for record in self._records), self._manifest.name]
        for name in names:
            _refuse_existing(self._manifest.parent / name)
        for name in names:
            (self._scratch / name).rename(self._manifest.parent / name)

    def _save(self, scene: str, frame_id: int, view: View) -> dict[str, Any]:
        stem = f"{scene}/{frame_id:04d}"
        Image.fromarray(view.rgb).save(self._scratch / f"{stem}.png", compress_level=PNG_COMPRESSION)
        np.save(self._scratch / f"{stem}.npy", view.depth)
        return {
            "frame_id": frame_id,
            "rgb": f"{stem}.png",
            "depth": f"{stem}.npy",
            "intrinsics": view.camera.intrinsics.tolist(),
            "c2w": view.camera.c2w.tolist(),
        }


def _refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} already exists and is never overwritten; choose another folder or move it away")
