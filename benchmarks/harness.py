"""What the benchmarks share: the row of the table, the timer, and where the real data lies."""

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("CAJU_DATA", ROOT.parent / "shared" / "data"))


class Row(NamedTuple):
    job: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    note: str = ""


class UnavailableError(Exception):
    """This machine lacks what a benchmark needs; the message says what."""


def median_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median wall time after one warm-up call. `work` must wait for the device itself."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def real_manifest() -> Path:
    manifest = DATA / "rgbd" / "manifest.json"
    if not manifest.is_file():
        raise UnavailableError("needs real records: set CAJU_DATA to a folder holding rgbd/manifest.json")
    return manifest
