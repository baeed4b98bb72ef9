"""Loading a table of six columns with 20 rows a unit, beside pandas doing the same sort and checks."""

import importlib.util
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from .harness import Row

ROWS_PER_UNIT, REPEATS = 20, 3
JOBS = (("csv", 1_000), ("csv", 1_000_000), ("parquet", 1_000_000), ("jsonl", 1_000_000), ("csv", 10_000_000))

# Each side runs in a fresh process, so its time includes its imports and its peak memory is its own.
MEASURE = """
import re, sys, time
from pathlib import Path
path, start = Path(sys.argv[1]), time.perf_counter()
{work}
print(time.perf_counter() - start, re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""
OURS = """
from caju_dsl.kernels.sources.layout import Field, Layout
from caju_dsl.kernels.sources.table import TableSource
fields = (Field("patient", "site", "input", "text"), Field("visit", "age", "input", "number"),
          Field("visit", "dose", "input", "number"), Field("visit", "outcome", "truth", "number"))
TableSource(path, Layout({"patient": None, "visit": "patient"}, fields), lambda file: file.path.read_bytes())
"""
PANDAS = """
import pandas as pd
ids = {"patient": str, "visit": str}
table = {".csv": lambda: pd.read_csv(path, dtype=ids),
         ".jsonl": lambda: pd.read_json(path, lines=True, dtype=ids, precise_float=True),
         ".parquet": lambda: pd.read_parquet(path)}[path.suffix]()
table = table.sort_values(list(ids))
assert not table.duplicated(list(ids)).any() and table.groupby("patient").site.nunique().max() == 1
"""


def write_table(path: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    unit, visit = np.divmod(rng.permutation(count), ROWS_PER_UNIT)
    table = pa.table(
        {
            "patient": np.array([f"p{number}" for number in range(count // ROWS_PER_UNIT)], dtype=object)[unit],
            "visit": pa.array(visit).cast(pa.string()),
            "site": np.array(["north", "south", "east"], dtype=object)[unit % 3],
            "age": rng.integers(18, 90, count),
            "dose": rng.random(count).round(4),
            "outcome": rng.normal(size=count),
        }
    )
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(table, path)
    elif path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
    else:
        with path.open("w") as file:
            file.writelines(json.dumps(row) + "\n" for batch in table.to_batches(65_536) for row in batch.to_pylist())


def measure(work: str, path: Path) -> tuple[float, float]:
    """Seconds, and peak megabytes, of the median run."""
    command = [sys.executable, "-c", MEASURE.format(work=work), path]
    runs = (subprocess.check_output(command).split() for _ in range(REPEATS))
    return statistics.median_low((float(seconds), int(kibibytes) * 1024 / 1e6) for seconds, kibibytes in runs)


def rows() -> Iterator[Row]:
    for suffix, count in JOBS:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"table.{suffix}")
            write_table(path, count)
            seconds, megabytes = measure(OURS, path)
            row = Row(f"load {count:,} rows of {suffix}, imports included", seconds, note=f"peak {megabytes:.0f} MB")
            if importlib.util.find_spec("pandas"):
                peer_seconds, peer_megabytes = measure(PANDAS, path)
                row = Row(row.job, seconds, "pandas", peer_seconds, f"{row.note}; pandas {peer_megabytes:.0f} MB")
            yield row
