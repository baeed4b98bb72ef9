"""Small studies for tests: a protocol, a table and the user's Python in a folder."""

import csv
import json
from pathlib import Path
from textwrap import dedent

import numpy as np
from typer.testing import CliRunner

from caju_dsl.interpreter.cli.app import app

HEAD = """\
caju 1
data table("items.csv") {
  axes item > trial
  input item.group: text
  input trial.x: number
  future trial.later: number
  truth trial.y: number
}
split item seed 1 {
  PILOT for engineering = 4
  TRAIN for training = 8
  DEV for selection = 8
  TEST for evaluation = 16
  HELD protected = rest
}
actions model { A(cost = 1, slope = 1) B(cost = 2, slope = 2) C(cost = 4, slope = 3) }
inference bootstrap(draws = 200, seed = 1, level = 0.95)
"""

# With HEAD, a whole study whose verdict is BETTER.
BODY = """\
predict guess = model.slope * trial.x
let score = -abs(guess - trial.y)
policy BEST = best score on DEV
contrast gain = score[BEST] - score[A] on TEST
verdict result {
  BETTER when gain.low > 0
  otherwise UNDECIDED
}
stage predict { seal guess on DEV + TEST }
stage score {
  open DEV
  freeze BEST
  open TEST
  decide result
}
"""


def rows(items=40, seed=0):
    """y is about 2x; an item has one to three trials."""
    rng = np.random.default_rng(seed)
    return [
        {"item": f"i{item:02d}", "trial": trial, "group": "ab"[item % 2], "x": x, "later": -x, "y": 2 * x + noise}
        for item in range(items)
        for trial, (x, noise) in enumerate(rng.normal([1, 0], [0.3, 0.1], (1 + item % 3, 2)).tolist())
    ]


def write_table(path, table):
    with Path(path).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(table[0]))
        writer.writeheader()
        writer.writerows(table)


def write_study(folder, text=HEAD + BODY, table=None, **python):
    """Each keyword is a module's name and source. Gives the protocol's path."""
    folder.mkdir(parents=True, exist_ok=True)
    write_table(folder / "items.csv", table or rows())
    for name, source in python.items():
        (folder / f"{name}.py").write_text(dedent(source))
    (folder / "protocol.proto").write_text(text, encoding="utf-8")
    return folder / "protocol.proto"


def append(path, text):
    path.write_text(path.read_text(encoding="utf-8") + dedent(text), encoding="utf-8")


def events(protocol, kind=None):
    lines = (protocol.with_suffix(".run") / "ledger.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if kind in (None, event["event"])]


def command(*words):
    """The command line, in this process. Has `exit_code`, `stdout` and `stderr`; a traceback fails the test."""
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
