import re

import pytest
from rich.console import Console
from studies import BODY, HEAD, command, write_study

from caju_dsl.interpreter import api


def closing(results, width=120):
    console = Console(width=width, color_system=None)
    with console.capture() as captured:
        console.print(results)
    return [line.rstrip() for line in captured.get().splitlines()]


def why(tmp_path, condition, lets=""):
    """The rows under the clause: each one's depth, then its cells."""
    body = BODY.replace("gain.low > 0", condition)
    lines = closing(api.run(write_study(tmp_path, f"{HEAD}{lets}\n{body}")))
    start = next(n for n, line in enumerate(lines) if line.startswith("Why result"))
    rows = lines[start + 2 : lines.index("", start)]
    return [[(len(row) - len(row.lstrip())) // 2 - 2, *re.split(r"\s\s+", row.strip())] for row in rows]


def test_a_test_under_not_and_any_is_shown_under_them(tmp_path):
    lets = "let cheap = any(model.cost <= gain.n / 8 and model.slope > 2 over model)"
    assert why(tmp_path, "gain.n > 3 and not cheap", lets) == [
        [0, "gain.n > 3", "16 > 3", "yes"],
        [0, "the opposite of", "yes"],
        [1, "cheap: for at least one model", "no"],
        [2, "all of", "0 of 3"],
        [3, "model.cost <= gain.n / 8", "2 of 3"],
        [4, "A", "1 <= 2", "yes"],
        [4, "B", "2 <= 2", "yes"],
        [4, "C", "4 <= 2", "no"],
        [3, "model.slope > 2", "1 of 3"],
        [4, "A", "1 > 2", "no"],
        [4, "B", "2 > 2", "no"],
        [4, "C", "3 > 2", "yes"],
    ]


def test_each_comparison_reads_as_what_was_tested(tmp_path):
    condition = "gain.n not in [1, 2] and (gain.n == 1 or 3 < gain.n) and not gain.n > 20 and gain.n + 1e-9 > 16"
    assert why(tmp_path, condition) == [
        [0, "gain.n not in [1, 2]", "16 not in [1, 2]", "yes"],
        [0, "any of", "yes"],
        [1, "gain.n == 1", "16 == 1", "no"],
        [1, "3 < gain.n", "16 > 3", "yes"],
        [0, "not gain.n > 20", "16 not > 20", "yes"],
        [0, "gain.n + 1e-9 > 16", "16.000000001 > 16", "yes"],
    ]


def test_among_many_arms_the_one_that_decides_is_shown(tmp_path):
    rows = why(tmp_path, "all(k.value != gain.n where k.value > 0 over k)", f"actions k = {list(range(20))}")
    assert rows[:2] == [[0, "k.value != gain.n", "19 of 20"], [1, "16", "16 != 16", "no"]]
    assert [0, "where k.value > 0", "19 of 20"] in rows


@pytest.mark.parametrize("width", [80, 120])
def test_a_hundred_entries_stay_short_and_the_verdict_is_last(tmp_path, width):
    entries = "\n".join(f"entry_{n} = mean(score on TEST) + {n}" for n in range(100))
    text = f'{HEAD}{BODY}summary many {{ words = "[red]\x1b[2J" {entries} }}\nstage last {{ report many }}'
    lines = closing(api.run(write_study(tmp_path, text)), width)
    assert len(lines) < 32
    assert lines[0] == "Summaries (8 of 101; all are in the report)"
    assert lines[1].endswith("[red] [2J")
    assert lines[-2:] == ["Status: PASS", "Verdict result: BETTER"]


def test_a_failed_check_says_why_in_a_pipe(tmp_path):
    body = BODY.replace("DEV + TEST }", "DEV + TEST require small }")
    done = command("run", write_study(tmp_path, f"{HEAD}check small = count(item.group on DEV) < 2\n{body}"))
    assert done.exit_code == 1
    assert "Why small failed\n  count(item.group on DEV) < 2  8 < 2  no\n" in done.stdout
    assert "\x1b" not in done.stdout
