"""What every data source offers. A source never opens a file itself: it asks the gate's `read`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .layout import Field

Indices = NDArray[np.int64]


class DataFile(NamedTuple):
    name: str  # its key in the lock: the same wherever the data is moved
    path: Path


Reader = Callable[[DataFile], bytes]


@dataclass(frozen=True)
class Axis:
    """Cells sorted by parent, then by id as Python sorts strings."""

    ids: NDArray[Any]  # verbatim text; unique within a parent
    parents: Indices  # each cell's index on the parent axis, never decreasing; empty for the unit axis


class Values(NamedTuple):
    values: NDArray[Any]  # (cells, payload...): float64 numbers or pixels; dtype object for text and objects
    valid: NDArray[np.bool_] | None  # the shape of `values`; None when nothing is missing


class Source(Protocol):
    @property
    def axes(self) -> Mapping[str, Axis]: ...

    @property
    def files(self) -> Sequence[DataFile]:
        """Every file of the data set, for the lock."""

    def validate(self, read: Reader) -> None:
        """Raise InputError for anything that would fail later. Reads each of `files` at most once."""

    def files_of(self, field: Field, cells: Indices) -> Sequence[DataFile]:
        """The files that these cells of a field come from, for the read log."""

    def load(self, field: Field, cells: Indices, read: Reader) -> Values:
        """These cells of one field. Safe to call from several threads."""

    def truth_hashes(self, digests: Mapping[str, str]) -> Sequence[str]:
        """For each unit, a SHA-256 naming the truth that it belongs to, given each file's digest by name."""
