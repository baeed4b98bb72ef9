"""What a kernel is given, and what may come back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import hashing
from ..errors import RecordError, RunError
from ..plan.operations import Array, Masked, OperandError, finite
from ..record.codec import record_array
from .table import Table, pack


class FileMissingError(RecordError):
    """A file that the plan names is absent, or is not the locked one."""


@dataclass(frozen=True)
class OutsideFile:
    path: Path
    digest: str

    def text(self) -> str:
        if self.path.is_dir():
            raise RunError(f"{self.path} is a folder, so it has no text", "annotate the kernel's parameter as `Path`")
        data = self.path.read_bytes()
        if hashing.of_bytes(data) != self.digest:
            raise FileMissingError(f"{self.path} has changed since it was locked", "restore it, or append an amendment")
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise RunError(f"{self.path} is not UTF-8 text", "annotate the kernel's parameter as `Path`") from None


def fill(template: Any, leaf: Callable[[int], Any]) -> Any:
    if isinstance(template, dict):
        return {name: fill(item, leaf) for name, item in template["record"]}
    return [fill(item, leaf) for item in template] if isinstance(template, list) else leaf(template)


def indices(template: Any) -> list[int]:
    found: list[int] = []
    fill(template, found.append)
    return found


def column(table: Table, arm: tuple[int, ...]) -> Array:
    """One arm's cells, read-only, with NaN or None in missing cells."""
    values = table.values[arm]
    if table.valid is not None and not (valid := table.valid[arm]).all():
        if values.dtype.kind == "f":  # an infinity may mean something to the next kernel
            values = np.where(valid | ~np.isfinite(values), values, np.nan)
        elif not values.dtype.names:
            values = np.where(valid, values, None if values.dtype == object else np.nan)
    return frozen(values)


def frozen(values: Array) -> Array:
    view = values.view()
    view.flags.writeable = False
    return view


def stacked(template: Any, leaf: Callable[[int], Any], by_row: Callable[[int], bool]) -> Any:
    """As `fill`, but a list that varies by row becomes one array with a column an item, as scikit-learn takes it."""
    if isinstance(template, dict):
        return {name: stacked(item, leaf, by_row) for name, item in template["record"]}
    if not isinstance(template, list):
        return leaf(template)
    varying = [index for index in indices(template) if by_row(index)]
    if not varying or any(isinstance(item, dict) for item in template):
        return [stacked(item, leaf, by_row) for item in template]
    rows = len(leaf(varying[0]))
    parts = [leaf(index) if by_row(index) else pack([leaf(index)] * rows, (rows,))[0] for index in indices(template)]
    return frozen(np.concatenate([part.reshape(rows, int(np.prod(part.shape[1:]))) for part in parts], axis=1))


def as_column(result: Any, rows: int) -> Masked:
    """What a kernel returned for a block of rows."""
    fields = result._asdict() if hasattr(result, "_asdict") else result
    if isinstance(fields, Mapping) or hasattr(fields, "columns"):  # or a data frame
        return record_array({str(name): as_column(each, rows)[0] for name, each in fields.items()}, (rows,)), None
    if hasattr(result, "detach"):
        result = result.detach().cpu()
    elif hasattr(result, "toarray"):
        result = result.toarray()
    values = result if isinstance(result, list | tuple) else np.asarray(result)
    if (isinstance(values, np.ndarray) and not values.ndim) or len(values) != rows:
        found = f"{len(values):,} values" if np.iterable(values) else f"one {type(result).__name__}"
        raise OperandError(
            f"it was given {rows:,} rows and returned {found}; to be called row by row, use @kernel(cell=True)"
        )
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        values = values.copy()  # the kernel may reuse its buffer
        return values, finite(values)
    if isinstance(values, np.ndarray):
        return pack(values.ravel().tolist(), values.shape)
    nested = rows and isinstance(values[0], list | tuple) and not hasattr(values[0], "_asdict")
    return pack([np.asarray(each) for each in values] if nested else values, (rows,))
