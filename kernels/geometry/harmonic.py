"""A direct solve of Laplace's equation in the holes of an image: multifrontal LDL^T in nested-dissection order.

A line of pixels cuts the image in two, and so on down to small boxes. Each box, children first, eliminates the holes of
its line in a small dense matrix (its front) and hands its parent the effect on the holes that ring the box.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import njit, uintp
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

LEAF_PIXELS = 16


class Dissection(NamedTuple):
    """The boxes of one image size, children before parents."""

    starts: Indices  # each box's range in `pixels`
    pixels: Indices  # a box's own pixels, then its ring, in the order of elimination
    inner: Indices  # for a ring pixel, its neighbour inside the box; for an own pixel, itself
    children: Indices  # 0 or 2 a box


def fill_holes(values: Floats, holes: Mask) -> Floats:
    """`values` with each hole the mean of its 4-neighbours in the image. At least one pixel must not be a hole."""
    filled, holes = np.array(values, np.float64).ravel(), np.array(holes, order="C")
    starts, pixels, inner, children = _dissect(*holes.shape)
    starts, pixels, pivots = _keep_holes(holes.ravel(), starts, pixels, inner)
    sizes = np.diff(starts)
    factor = np.empty(pivots @ (sizes + 1))
    front, stack = np.empty(sizes.max() * (sizes.max() + 1)), np.empty(((sizes - pivots + 2) ** 2).sum() // 2)
    _factorise(filled, holes.ravel(), holes.shape[1], starts, pixels, pivots, children, factor, front, stack)
    _substitute(filled, starts, pixels, pivots, factor)
    return filled.reshape(holes.shape)


@lru_cache(maxsize=8)
def _dissect(height: int, width: int) -> Dissection:
    own, rings, inner, children = [], [], [], []

    def visit(framed: Indices) -> None:
        """`framed` is a box with one more pixel on every side."""
        if framed.shape[0] < framed.shape[1]:
            framed = framed.T
        box = framed[1:-1, 1:-1]
        middle, is_cut = len(framed) // 2, box.size > LEAF_PIXELS
        if is_cut:
            visit(framed[: middle + 1])
            visit(framed[middle:])
        children.append(2 if is_cut else 0)
        own.append(framed[middle, 1:-1] if is_cut else box.ravel())
        rings.append(np.concatenate([own[-1], framed[0, 1:-1], framed[-1, 1:-1], framed[1:-1, 0], framed[1:-1, -1]]))
        inner.append(np.concatenate([own[-1], box[0], box[-1], box[:, 0], box[:, -1]]))

    visit(np.pad(np.arange(height * width).reshape(height, width), 1, constant_values=-1))
    pixels, boxes = np.concatenate(rings), np.repeat(np.arange(len(rings)), [len(ring) for ring in rings])
    rank = np.argsort(np.concatenate(own))
    order = np.lexsort((rank[pixels], boxes))
    order = order[pixels[order] >= 0]
    starts = np.searchsorted(boxes[order], np.arange(len(rings) + 1))
    return Dissection(starts, pixels[order], np.concatenate(inner)[order], np.array(children))


@njit(cache=True, nogil=True)
def _keep_holes(holes: Mask, starts: Indices, pixels: Indices, inner: Indices) -> tuple[Indices, Indices, Indices]:
    """The fronts for these holes: their ranges, their pixels, and how many pixels each eliminates."""
    kept_starts, kept, pivots = np.empty_like(starts), np.empty_like(pixels), np.empty_like(starts[1:])
    count = kept_starts[0] = 0
    for box in range(len(pivots)):
        pivots[box] = 0
        for entry in range(starts[box], starts[box + 1]):
            kept[count] = pixels[entry]
            coupled = holes[pixels[entry]] & holes[inner[entry]]
            count += coupled
            pivots[box] += coupled & (pixels[entry] == inner[entry])
        kept_starts[box + 1] = count
    return kept_starts, kept, pivots


@njit(cache=True, nogil=True, error_model="numpy")
def _factorise(
    values: Floats,
    holes: Mask,
    width: int,
    starts: Indices,
    pixels: Indices,
    pivots: Indices,
    children: Indices,
    factor: Floats,
    front: Floats,
    stack: Floats,
) -> None:
    """Write each front's pivot rows to `factor`. A front is an upper triangle, then a column of right-hand sides."""
    place, waiting = np.empty(len(values), np.int64), np.empty(len(pivots), np.int64)
    place[:] = -1  # a pixel's row in the current front, or -1
    written = top = depth = 0
    for box in range(len(pivots)):
        members = pixels[starts[box] : starts[box + 1]]
        size, stride = len(members), len(members) + 1
        front[: size * stride] = 0
        for row in range(size):
            place[members[row]] = row
        for row in range(pivots[box]):
            _add_equation(front[row * stride : (row + 1) * stride], members[row], place, values, holes, width)
        for _ in range(children[box]):
            depth -= 1
            child = waiting[depth]
            top = _pop_update(front, size, place, pixels[starts[child] + pivots[child] : starts[child + 1]], stack, top)
        for row in range(size):
            place[members[row]] = -1

        _eliminate(front, size, pivots[box])
        for entry in range(pivots[box] * stride):
            factor[uintp(written + entry)] = front[entry]
        written += pivots[box] * stride
        for row in range(pivots[box], size):
            for column in range(stride - row):
                stack[uintp(top + column)] = front[uintp(row * stride + row + column)]
            top += stride - row
        waiting[depth] = box
        depth += 1


@njit(inline="always")
def _add_equation(row: Floats, pixel: int, place: Indices, values: Floats, holes: Mask, width: int) -> None:
    column = pixel % width
    for neighbour, inside in (
        (pixel - width, pixel >= width),
        (pixel - 1, column > 0),
        (pixel + 1, column < width - 1),
        (pixel + width, pixel + width < len(values)),
    ):
        if inside:
            row[place[pixel]] += 1
            if not holes[neighbour]:
                row[-1] += values[neighbour]
            elif place[neighbour] > place[pixel]:
                row[place[neighbour]] = -1


@njit(inline="always")
def _pop_update(front: Floats, size: int, place: Indices, ring: Indices, stack: Floats, top: int) -> int:
    """Add the packed triangle on top of the stack to the front, and return the new top."""
    top -= len(ring) * (len(ring) + 3) // 2
    entry = top
    for row in range(len(ring)):
        start = place[ring[row]] * (size + 1)
        for column in range(row, len(ring)):
            front[uintp(start + place[uintp(ring[uintp(column)])])] += stack[uintp(entry)]
            entry += 1
        front[start + size] += stack[entry]
        entry += 1
    return top


@njit(error_model="numpy")
def _eliminate(front: Floats, size: int, pivots: int) -> None:
    """Subtract the first `pivots` rows from those below, four at a time. A pivot is replaced by its reciprocal."""
    stride = size + 1
    for row in range(size):
        target, above = row * stride + row, min(row, pivots)
        for pivot in range(0, above - 3, 4):
            a, b, c, d = pivot * stride, (pivot + 1) * stride, (pivot + 2) * stride, (pivot + 3) * stride
            times_a, times_b = front[a + row] * front[a + pivot], front[b + row] * front[b + pivot + 1]
            times_c, times_d = front[c + row] * front[c + pivot + 2], front[d + row] * front[d + pivot + 3]
            for offset in range(stride - row):
                column = row + offset
                front[uintp(target + offset)] -= (
                    times_a * front[uintp(a + column)] + times_b * front[uintp(b + column)]
                ) + (times_c * front[uintp(c + column)] + times_d * front[uintp(d + column)])
        for pivot in range(above - above % 4, above):
            times = front[pivot * stride + row] * front[pivot * stride + pivot]
            for offset in range(stride - row):
                front[uintp(target + offset)] -= times * front[uintp(pivot * stride + row + offset)]
        if row < pivots:
            front[target] = 1 / front[target]


@njit(cache=True, nogil=True)
def _substitute(values: Floats, starts: Indices, pixels: Indices, pivots: Indices, factor: Floats) -> None:
    end = len(factor)
    for box in range(len(pivots) - 1, -1, -1):
        first, size = starts[box], starts[box + 1] - starts[box]
        for row in range(pivots[box] - 1, -1, -1):
            end -= size + 1
            total = factor[end + size]
            for column in range(size - 1, row, -1):
                total -= factor[uintp(end + column)] * values[uintp(pixels[uintp(first + column)])]
            values[pixels[first + row]] = total * factor[end + row]
