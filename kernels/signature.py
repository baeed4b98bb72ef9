"""How a function declares itself a kernel, and the types that cross the boundary.

The checker reads decorators and annotations with `ast`, so decorator options must be literals.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar

if TYPE_CHECKING:
    from numpy.typing import NDArray

# One cell's array. In a protocol its elements act as the innermost axis.
Pixels: TypeAlias = "NDArray[Any]"
# One value a row, stacked along the first dimension.
Column: TypeAlias = "NDArray[Any]"
Device: TypeAlias = Literal["cpu", "cuda"]

Function = TypeVar("Function", bound=Callable[..., Any])
Cell = TypeVar("Cell")

_seconds: ContextVar[list[float] | None] = ContextVar("seconds", default=None)


def kernel(
    *, cell: bool = False, sweep: str | None = None, gpu: bool = False, metric: bool = False
) -> Callable[[Function], Function]:
    """Declare how the interpreter calls a function. The function itself is unchanged.

    cell:   one call a cell, in place of one call a block of stacked rows.
    sweep:  the named parameter gets a list of values, one an arm, and a list of results comes back.
    gpu:    the run passes `device="cpu"` or `device="cuda"`.
    metric: the function scores predictions, so it may be given truth; its result counts as truth.
    """
    return lambda function: function


@dataclass(frozen=True)
class Cells(Generic[Cell]):
    """The image cells of a cohort in id order, computed on demand. `weights` sum to 1, equally over units."""

    units: Sequence[str]
    weights: Column
    load: Callable[[int], Cell]

    def __len__(self) -> int:
        return len(self.units)

    def __getitem__(self, index: int) -> Cell:
        return self.load(index)

    def __iter__(self) -> Iterator[Cell]:
        return map(self.load, range(len(self)))


def note_seconds(seconds: Sequence[float]) -> None:
    """From a sweep kernel: the time that each swept value would have cost alone. It goes into the ledger."""
    if (noted := _seconds.get()) is not None:
        noted[:] = seconds


@contextmanager
def noted_seconds() -> Iterator[list[float]]:
    noted: list[float] = []
    token = _seconds.set(noted)
    try:
        yield noted
    finally:
        _seconds.reset(token)
