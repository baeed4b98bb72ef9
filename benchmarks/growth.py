"""Each command at the usual size and at ten times it. The peer is the same command on the small input."""

from collections.abc import Callable, Iterator
from pathlib import Path

from ._commands import Cost, caju, python, scratch
from ._studies import rooms_study, table_study
from .harness import Row

Costs = dict[str, Cost]
SMALL_ROWS = 2000
THROUGH_THE_API = "import caju_dsl; caju_dsl.run(run_dir='api.run')"


def _commands(folder: Path, *names: str) -> Costs:
    return {f"`{name}`": caju(folder, name) for name in names}


def _whole(folder: Path) -> Costs:
    costs = _commands(folder, "check", "lock", "run", "status", "diff", "verify", "report")
    return costs | {"`caju_dsl.run`, with the lock": python(folder, "-c", THROUGH_THE_API)}


def episodes(folder: Path, count: int) -> Costs:
    rooms_study(folder, count, (32, 40))
    return _whole(folder)


def table_rows(folder: Path, count: int) -> Costs:
    table_study(folder, count)
    return _whole(folder)


def lines(folder: Path, count: int) -> Costs:
    block = """\
let shifted_{0} = score + {0} * event.a * model.ridge / 1e9
contrast gain_{0} = shifted_{0}[BEST] - shifted_{0}[ROUGH] on TEST
verdict result_{0} {{
  BETTER when gain_{0}.low > 0
  WORSE when gain_{0}.high < 0
  otherwise UNDECIDED
}}
summary means_{0} {{ score = mean(shifted_{0} on TEST) }}
"""
    numbers = range(count // block.count("\n"))
    verdicts, summaries = (", ".join(f"{name}_{number}" for number in numbers) for name in ("result", "means"))
    table_study(
        folder,
        SMALL_ROWS,
        "".join(map(block.format, numbers)) + f"stage more {{ decide {verdicts} report {summaries} }}",
    )
    return _whole(folder)


def amendments(folder: Path, count: int) -> Costs:
    """Each amendment adds a check, which is run before the next one is made."""
    table_study(folder, SMALL_ROWS)
    block = """amendment {0} on 2027-01-01 because "one more check" {{
      check finite_{0} = all(all(abs(guess) < 100 + {0} on DEV) over model)
      stage check_{0} before score {{ require finite_{0} }} }}\n"""
    script = f"""import caju_dsl
caju_dsl.run(stage="fit")
for number in range(1, {count} + 1):
    with open("protocol.proto", "a") as file:
        file.write({block!r}.format(number))
    if number < {count}:
        caju_dsl.amend()
        caju_dsl.run(stage=f"check_{{number}}")"""
    python(folder, "-c", script)
    return _commands(folder, "check", "diff", "amend", "run", "status", "verify", "report")


SIZES: dict[Callable[[Path, int], Costs], tuple[int, str]] = {
    episodes: (100, "generated episodes of 32 x 40"),
    table_rows: (1_000_000, "rows"),
    amendments: (10, "amendments"),
    lines: (200, "lines"),
}


def rows() -> Iterator[Row]:
    for measure, (usual, noun) in SIZES.items():
        with scratch() as one, scratch() as other:
            small, large = measure(one, usual), measure(other, 10 * usual)
        for name, cost in large.items():
            note = f"{cost.megabytes:.0f} MB, against {small[name].megabytes:.0f} MB"
            yield Row(f"{name}, {10 * usual:,} {noun}", cost.seconds, "a tenth of it", small[name].seconds, note)
