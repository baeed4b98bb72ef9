"""The quick commands on caju_v1, beside importing scipy.stats. `status` and `diff` read a finished run."""

from collections.abc import Iterator

from ._commands import caju, medians, python, scratch
from ._studies import rooms_study
from .harness import Row

REPEATS = 9
COMMANDS = ("check", "diff", "status")


def rows() -> Iterator[Row]:
    with scratch() as folder:
        rooms_study(folder, 100, (16, 20))
        caju(folder, "run")
        rounds = [
            [python(folder, "-c", "import scipy.stats"), *(caju(folder, command) for command in COMMANDS)]
            for _ in range(REPEATS)
        ]
    peer, *ours = (cost.seconds for cost in medians(rounds))
    for command, seconds in zip(COMMANDS, ours, strict=True):
        yield Row(
            f"`{command}` on caju_v1", seconds, '`python -c "import scipy.stats"`', peer, "100 episodes on record"
        )
