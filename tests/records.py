"""A study with the user's Python and an amendment, and ways to read and forge its record."""

import json
import os
import shutil
import subprocess
import sys
from unittest import mock

import pytest
from studies import HEAD, append, events, rows, write_study

from caju_dsl.interpreter import api, hashing
from caju_dsl.interpreter.errors import CheckFailedError
from caju_dsl.interpreter.record import files, ledger
from caju_dsl.interpreter.report import html

THOROUGH = bool(os.environ.get("CAJU_THOROUGH"))

# Each call leaves a line in calls.log for each of its rows.
MODEL = """
from pathlib import Path

def guess(x, slope):
    with Path(__file__).with_name("calls.log").open("a") as log:
        log.writelines(f"{value!r}\\n" for value in x.tolist())
    return slope * x
"""

STUDY = (
    HEAD
    + """\
use "model.py" as own
predict guess = own.guess(trial.x, model.slope)
let score = -abs(guess - trial.y)
check exact = mean(score[B] on PILOT) == 0
policy BEST = best score on DEV
contrast gain = score[BEST] - score[A] on TEST
contrast spare = score[C] - score[A] on TEST
verdict result {
  BETTER when gain.low > 0
  otherwise UNDECIDED
}
summary scores { by_arm = mean(score on TEST) }
stage pilot {
  seal guess on PILOT
  open PILOT
  require exact
}
stage predict { seal guess on DEV + TEST }
stage score {
  open DEV
  freeze BEST
  open TEST
  decide result
  report scores
}
"""
)

AMENDMENT = """
amendment 1 on 2026-10-14 because "The truth has noise." {
  check close = mean(score[B] on PILOT) > -0.5
  supersede exact by close
}
"""


def gappy_rows():
    """Every fifth truth is missing, so that results count dropped cells."""
    return [row | {"y": ""} if index % 5 == 0 else row for index, row in enumerate(rows())]


def run_to_failure(protocol):
    with pytest.raises(CheckFailedError):
        api.run(protocol)


def finished_study(folder):
    protocol = write_study(folder, STUDY, gappy_rows(), model=MODEL)
    run_to_failure(protocol)
    append(protocol, AMENDMENT)
    api.amend(protocol)
    api.run(protocol)
    return protocol


def block(body="", number=1, kind="amendment"):
    return f'\n{kind} {number} on 2026-10-14 because "A reason." {{\n{body}\n}}\n'


def copy_of(protocol, folder):
    return shutil.copytree(protocol.parent, folder) / protocol.name


def in_record(protocol, name=""):
    return protocol.with_suffix(".run") / name


def read(protocol, name):
    return json.loads(in_record(protocol, name).read_bytes())


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


def members(protocol, *cohorts):
    return {unit for name in cohorts for unit in read(protocol, "lock.json")["cohorts"][name]["members"]}


def sealed_units(log, name="guess"):
    return [unit for event in log if name in event.get("predictions", ()) for unit in event["units"]]


def computed_units(protocol):
    """The units that MODEL was called for since this was last asked."""
    log, units = protocol.with_name("calls.log"), {repr(row["x"]): row["item"] for row in rows()}
    found = {units.get(line) for line in log.read_text().splitlines()} if log.exists() else set()
    log.unlink(missing_ok=True)
    return found


def forge(protocol, change):
    """Change the events in place, then mend the chain and the derived files as a careful forger would."""
    log = [event for event in events(protocol) if event["event"] != "publish"]
    change(log)
    chain = []
    for event in log:
        fields = {key: value for key, value in event.items() if key not in ("event", "seq", "prev", "hash")}
        chain.append(ledger.chained(chain[-1] if chain else None, event["event"], fields))
    in_record(protocol, "ledger.jsonl").write_bytes(ledger.lines(chain))
    in_record(protocol, "integrity.json").unlink()
    with mock.patch.object(html, "render", return_value="Any page."):
        api.report(protocol)


def store(protocol, data):
    files.write(in_record(protocol, "sealed") / hashing.of_bytes(data), data)
    return hashing.of_bytes(data)


def modules_after(*commands):
    """The top-level modules that a fresh process holds after these commands, each of which must succeed."""
    script = """
import json, sys
from caju_dsl.interpreter.cli import app
for words in json.loads(sys.argv[1]):
    assert not app(words, standalone_mode=False), words
print(json.dumps([name.partition(".")[0] for name in sys.modules]))
"""
    done = subprocess.run(
        [sys.executable, "-c", script, json.dumps(commands, default=str)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return set(json.loads(done.stdout.splitlines()[-1]))
