"""The axes and fields of each source, known without opening any data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Role = Literal["input", "future", "truth"]


@dataclass(frozen=True)
class Field:
    axis: str
    name: str
    role: Role
    element: str  # "number", "text", "pixels", or the name of an opaque class

    def __str__(self) -> str:
        return f"{self.axis}.{self.name}"


@dataclass(frozen=True)
class Layout:
    parents: Mapping[str, str | None]  # each axis after its parent; the first is the unit
    fields: tuple[Field, ...]


RGBD = Layout(
    {"place": None, "episode": "place", "query": "episode", "history": "episode"},
    (
        Field("place", "split", "input", "text"),
        Field("place", "source", "input", "text"),
        Field("episode", "arrived", "input", "Frames"),
        *(Field(axis, "camera", "future", "Camera") for axis in ("query", "history")),
        *(Field(axis, name, "truth", "pixels") for axis in ("query", "history") for name in ("depth", "rgb")),
    ),
)
