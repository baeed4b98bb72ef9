"""Lays a summary's value out as tables and figures."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import groupby, islice, product, zip_longest
from math import prod
from typing import Any, NamedTuple

from caju_dsl.kernels.plot import KINDS

from .wording import cut, shown

MOST_BLOCKS, MOST_COLUMNS, MOST_ROWS, MOST_INLINE = 24, 16, 100, 12
NARROW = 70  # letters that fit beside an entry's name

Shape = tuple[tuple[str, ...], ...]  # the keys of each level


class Grid(NamedTuple):
    caption: str
    columns: tuple[str, ...]
    rows: list[tuple[list[str], list[str]]]  # each row's labels and cells
    hidden: int  # rows left out

    def letters(self) -> int:
        lines = [[*labels, *cells][::-1] for labels, cells in [([], self.columns), *self.rows]]
        return sum(max(map(len, column)) + 3 for column in zip_longest(*lines, fillvalue=""))


class Drawing(NamedTuple):
    caption: str
    figure: dict[str, Any]


def is_figure(value: Any) -> bool:
    return isinstance(value, dict) and {"title", "x_label", "y_label"} < value.keys() and value.get("figure") in KINDS


def laid_out(value: Any) -> tuple[list[Grid | Drawing], int]:
    """The first blocks, and how many are left out."""
    found = _blocks(value, ())
    return list(islice(found, MOST_BLOCKS)), sum(1 for _ in found)


def is_wide(blocks: Sequence[Grid | Drawing]) -> bool:
    return any(isinstance(block, Drawing) or block.letters() > NARROW for block in blocks)


def _blocks(value: Any, path: tuple[str, ...]) -> Iterator[Grid | Drawing]:
    """One table if every part has the same shape; else one for each run of parts that have."""
    if is_figure(value):
        yield Drawing(" · ".join(path), value)
    elif (shape := _shape(value)) is not None:
        yield _grid(value, () if _is_short_list(value) else shape, path)
    else:
        for shape, run in groupby(_parts(value).items(), lambda part: _shape(part[1])):
            parts = dict(run)
            if shape == () or (shape and len(parts) > 1):
                yield _grid(parts, (tuple(parts), *shape), path)
            else:
                for key, part in parts.items():
                    yield from _blocks(part, (*path, key))


def _parts(value: Any) -> Mapping[str, Any]:
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value)}
    return value if isinstance(value, Mapping) else {}


def _is_short_list(value: Any) -> bool:
    return isinstance(value, list) and len(value) <= MOST_INLINE and not any(map(_parts, value))


def _shape(value: Any) -> Shape | None:
    """None if the parts differ in shape. A missing part fits any."""
    if is_figure(value):
        return None
    if not (parts := _parts(value)):
        return ()
    shapes = {_shape(part) for part in parts.values() if part is not None} or {()}
    inner = shapes.pop()
    return None if shapes or inner is None else (tuple(parts), *inner)


def _grid(value: Any, shape: Shape, path: tuple[str, ...]) -> Grid:
    """One level runs across the page: the last if that fits, else the one that gives the narrowest table."""
    levels = [level for level in reversed(range(len(shape))) if len(shape[level]) <= MOST_COLUMNS]
    grids = [_with_columns(value, shape, path, level) for level in levels[:2]]
    if len(shape) < 2 or not grids:
        grids.append(_with_columns(value, shape, path, None))
    return min(grids, key=lambda grid: max(grid.letters(), NARROW))


def _with_columns(value: Any, shape: Shape, path: tuple[str, ...], across: int | None) -> Grid:
    down = [keys for level, keys in enumerate(shape) if level != across]
    columns = () if across is None else shape[across]
    rows, above = [], tuple[str, ...]()
    for labels in islice(product(*down), MOST_ROWS):
        places = [(*labels[:across], column, *labels[across:]) for column in columns] or [labels]
        cells = [cut(shown(reduce(_part, place, value))) for place in places]
        rows.append((["" if labels[:n] == above[:n] else cut(key) for n, key in enumerate(labels, 1)], cells))
        above = labels
    return Grid(" · ".join(path), tuple(map(cut, columns)), rows, prod(map(len, down)) - len(rows))


def _part(value: Any, key: str) -> Any:
    return None if value is None else value[int(key) if isinstance(value, list) else key]
