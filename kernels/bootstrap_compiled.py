"""The bootstrap's sums for large jobs: the caller's thread draws while other threads add."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeAlias

import numba
import numpy as np
from numpy.typing import NDArray

PANEL = 8  # rows added in one pass: a unit's values fill one cache line, and the sums stay in registers
BLOCK_UNITS = 32  # their counts stay in the first-level cache
MOST_WORKERS = 4  # drawing is serial, and each waiting chunk holds memory

Floats: TypeAlias = NDArray[np.float64]
Chunk: TypeAlias = NDArray[np.int32]


def sums_by_slot(rows: Floats, chunks: Iterator[Chunk], draws: int) -> Floats:
    starts = range(0, len(rows), PANEL)
    panels = [np.append(rows[start : start + PANEL].T, np.zeros(PANEL)) for start in starts]
    totals = np.empty((len(rows), draws))

    def add(chunk: Chunk, done: int) -> None:
        for start, panel in zip(starts, panels, strict=True):
            _add_panel(panel, chunk, totals[start : start + PANEL], done)

    _in_threads(add, chunks)
    return totals


def sums_by_unit(rows: Floats, chunks: Iterator[Chunk], draws: int) -> Floats:
    k, n = rows.shape
    padded, totals = np.zeros((k, n + -n % BLOCK_UNITS)), np.empty((k, draws))
    padded[:, :n] = rows

    def add(chunk: Chunk, done: int) -> None:
        totals[:, done : done + len(chunk)] = _add_counted(padded, chunk)

    _in_threads(add, chunks)
    return totals


def _in_threads(add: Callable[[Chunk, int], None], chunks: Iterator[Chunk]) -> None:
    workers = min(MOST_WORKERS, os.cpu_count() or 1)
    running: deque[Future[None]] = deque()
    done = 0
    with ThreadPoolExecutor(workers) as pool:
        for chunk in chunks:
            running.append(pool.submit(add, chunk, done))
            done += len(chunk)
            if len(running) > workers:
                running.popleft().result()
        for job in running:
            job.result()


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _add_panel(panel: Floats, chunk: Chunk, totals: Floats, done: int) -> None:
    """`panel` is unit-major. One of fewer than 8 rows reads on into the next unit, and those sums are dropped."""
    width = len(totals)
    units = np.lib.stride_tricks.as_strided(panel, (chunk.shape[1], PANEL), (width * panel.itemsize, panel.itemsize))
    for draw in range(len(chunk)):
        a = b = c = d = e = f = g = h = 0.0
        for slot in range(chunk.shape[1]):
            unit = units[np.uintp(chunk[draw, slot])]
            a, b, c, d = a + unit[0], b + unit[1], c + unit[2], d + unit[3]
            e, f, g, h = e + unit[4], f + unit[5], g + unit[6], h + unit[7]
        for row in range(width):
            totals[row, done + draw] = (a, b, c, d, e, f, g, h)[row]


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _add_counted(rows: Floats, chunk: Chunk) -> Floats:
    k, padded = rows.shape
    draws, n = chunk.shape
    counts = np.zeros((draws, padded), np.uint8)  # a unit is drawn 256 times with a chance below 1e-500
    for draw in range(draws):
        for slot in range(n):
            counts[draw, np.uintp(chunk[draw, slot])] += 1
    totals, weights = np.zeros((k, draws)), np.empty((BLOCK_UNITS, draws))
    for first in range(0, padded, BLOCK_UNITS):
        for draw in range(draws):
            for unit in range(BLOCK_UNITS):
                weights[unit, draw] = counts[draw, np.uintp(first + unit)]
        for row in range(k):
            for unit in range(0, BLOCK_UNITS, 4):
                at = first + unit
                a, b, c, d = rows[row, at], rows[row, at + 1], rows[row, at + 2], rows[row, at + 3]
                for draw in range(draws):
                    totals[row, draw] = (
                        totals[row, draw]
                        + weights[unit, draw] * a
                        + weights[unit + 1, draw] * b
                        + weights[unit + 2, draw] * c
                        + weights[unit + 3, draw] * d
                    )
    return totals
