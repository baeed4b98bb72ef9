"""Results depend on the plan and the data, and on nothing else."""

import os
import random

import numpy as np
from records import in_record, read
from studies import BODY, HEAD, append, write_study

from caju_dsl.interpreter import api

SUMS = """caju 1
data table("items.csv") { axes item truth item.y: number }
cohort ALL for evaluation = item
inference bootstrap(draws = 200, seed = 1, level = 0.95)
contrast c = item.y on ALL
summary s { total = sum(item.y on ALL) mean = mean(item.y on ALL) }
stage all { open ALL report s }
"""


def test_the_order_of_rows_and_the_threads_change_no_byte(tmp_path, monkeypatch):
    table, found = [{"item": name, "y": y} for name, y in zip("abc", (1e16, 1, -1e16), strict=True)], set()
    for threads in (1, 2, 6):
        monkeypatch.setattr(os, "cpu_count", lambda threads=threads: threads)
        table = table[1:] + table[:1]
        api.run(protocol := write_study(tmp_path / str(threads), SUMS, table))
        found.add(in_record(protocol, "results.json").read_bytes())
    assert len(found) == 1


def test_differences_that_are_all_zero(tmp_path):
    api.run(protocol := write_study(tmp_path, SUMS, [{"item": item, "y": 0} for item in range(34)]))
    found = read(protocol, "results.json")["contrasts"]["c"]
    assert (found["low"], found["high"], found["degenerate"], found["top1"], found["tied"]) == (0, 0, True, None, 34)


def test_the_global_generators_and_another_contrast_change_no_interval(protocol, tmp_path):
    api.run(protocol)
    random.random(), np.random.random()
    other = write_study(tmp_path / "other", HEAD + "contrast first = score[C] on TEST\n" + BODY)
    append(other, "contrast last = score[A] on DEV")
    api.run(other)
    assert read(other, "results.json")["contrasts"]["gain"] == read(protocol, "results.json")["contrasts"]["gain"]
