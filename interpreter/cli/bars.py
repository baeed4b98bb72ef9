"""Progress on stderr."""

import sys
import time
from contextlib import ExitStack

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

LINE_SECONDS = 10
LABEL_WIDTH = 60


class Bars(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        label = TextColumn("{task.description}", markup=False)
        columns = (label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn())
        self._bars = self.enter_context(Progress(*columns, console=Console(stderr=True)))
        self._tasks: dict[str, TaskID] = {}

    def __call__(self, step: str, done: int, total: int) -> None:
        if step not in self._tasks:
            label = step if len(step) <= LABEL_WIDTH else f"{step[: LABEL_WIDTH - 23]}...{step[-20:]}"
            self._tasks[step] = self._bars.add_task(label, total=total, completed=done)
        self._bars.update(self._tasks[step], completed=done, total=total)


class Lines(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._printed: dict[str, float] = {}

    def __call__(self, step: str, done: int, total: int) -> None:
        if step not in self._printed:
            print(step, file=sys.stderr)
        elif time.monotonic() - self._printed[step] > LINE_SECONDS and done < total:
            print(f"{step}: {done:,} of {total:,}", file=sys.stderr)
        else:
            return
        self._printed[step] = time.monotonic()
