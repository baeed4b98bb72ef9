"""Times whole commands, as a user runs them."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def python(folder: Path, *words: object) -> Cost:
    environment = os.environ | {"XDG_STATE_HOME": str(folder / ".state")}
    # A child starts with its parent's peak memory, so a small process in between does the measuring.
    measure = "import os,sys; _, code, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)"
    report = "print(used.ru_maxrss); sys.exit(bool(code))"
    command = [sys.executable, "-SI", "-c", f"{measure}; {report}", sys.executable, *map(str, words)]
    with TemporaryFile("w+") as errors:
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=errors, check=False)
        seconds = time.perf_counter() - start
        if done.returncode:
            errors.seek(0)
            raise RuntimeError(f"{words} failed:\n{errors.read()[-2000:]}\n{done.stdout.decode()[-2000:]}")
    return Cost(seconds, int(done.stdout.split()[-1]) / 1024)


def caju(folder: Path, *words: object) -> Cost:
    return python(folder, "-m", "caju_dsl", *words)


def medians(rounds: list[list[Cost]]) -> list[Cost]:
    """Each command's median run, from rounds that run every command once."""
    return [statistics.median_low(costs) for costs in zip(*rounds, strict=True)]


@contextmanager
def scratch() -> Iterator[Path]:
    with TemporaryDirectory() as name:
        yield Path(name)
