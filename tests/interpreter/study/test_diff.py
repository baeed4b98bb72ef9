import codecs
import json

import pytest
from records import block, edit, read
from studies import BODY, HEAD, append, command, write_study

from caju_dsl.interpreter import api

TEXT = HEAD + BODY


def compared(protocol, new, old=TEXT):
    protocol.write_text(old)
    (later := protocol.with_name("later.proto")).write_text(new)
    done = command("diff", protocol, later, "--json")
    found = json.loads(done.stdout)
    assert done.exit_code == (not found["ok"])
    return found


def test_the_first_changed_line_and_the_verdicts_that_it_reaches(protocol):
    second = "verdict other { YES when mean(trial.y on TEST) > 0 otherwise NO } stage last { decide other }\n"
    found = compared(protocol, TEXT.replace("seed = 1", "seed = 2") + second, TEXT + second)
    assert not found["ok"] and found["first_change"]["line"] == 17 and "seed = 2" in found["first_change"]["new"]
    assert (found["affected"], found["verdicts"]) == (["contrast gain", "verdict result"], ["result"])


@pytest.mark.parametrize(
    ("body", "verdicts"),
    [
        ("", []),
        ("summary more { y = mean(trial.y on TEST) }", []),
        ("replace let score = -(guess - trial.y) ^ 2", ["result"]),
        ("replace actions model { A(cost = 1, slope = 1) B(cost = 2, slope = 2.5) }", ["result"]),
        ("replace split item seed 2 { DEV for selection = 8 TEST for evaluation = 16 }", ["result"]),
    ],
)
def test_an_amendment_keeps_the_prefix(protocol, body, verdicts):
    found = compared(protocol, TEXT + block(body))
    assert found["ok"] and found["prefix_intact"] and found["verdicts"] == verdicts


@pytest.mark.parametrize(
    ("end", "appended"),
    [
        ("let k = 1", "0"),
        ("let k = 1", ".5"),
        ("let k = 1\n", "+ 1"),
        ("let k = 1\n", "# a comment\n* 2" + block()),
        ("let k = 1\n", "let other = 2"),
        ("let amend = 1 let k = amend", block().lstrip()),
        ("# a comment ", block().lstrip().replace("\n", " ")),
        ("## The margin is 1", "0"),
    ],
)
def test_appended_text_cannot_continue_what_was_locked(protocol, end, appended):
    found = compared(protocol, TEXT + end + appended, TEXT + end)
    assert not found["ok"] and not found["prefix_intact"]


@pytest.mark.parametrize(
    ("end", "appended"), [("let k = 1", block()), ('let k = "#"', " " + block().lstrip()), ("", "# a note")]
)
def test_text_that_only_looks_like_a_continuation(protocol, end, appended):
    assert compared(protocol, TEXT + end + appended, TEXT + end)["ok"]


def test_a_mistake_in_a_block_is_reported_and_breaks_no_prefix(protocol):
    found = compared(protocol, TEXT + block("replace let scor = 1"))
    assert not found["ok"] and found["prefix_intact"] and "score" in found["diagnostics"][0]["help"]


def test_a_shortened_text_is_a_broken_prefix(protocol):
    assert not compared(protocol, TEXT, TEXT + block())["prefix_intact"]


@pytest.mark.parametrize("convert", [lambda data: data.replace(b"\n", b"\r\n"), lambda data: codecs.BOM_UTF8 + data])
def test_crlf_or_a_bom_after_the_lock_changes_nothing(tmp_path, convert):
    body = BODY.replace("* trial.x", '* own.same(trial.x) use "own.py" as own', 1)
    protocol = write_study(tmp_path, HEAD + body, own="def same(x):\n    return x\n")
    api.lock(protocol)
    append(protocol, block())
    protocol.write_bytes(convert(protocol.read_bytes()))
    (tmp_path / "own.py").write_bytes(b"def same(x):\r\n    return x\r\n")
    found = api.diff(protocol)
    assert found.ok and not found.changes
    api.amend(protocol)
    api.run(protocol)
    assert api.verify(protocol).complete


def test_layout_and_comments_are_no_part_of_the_plan_s_hash(protocol, tmp_path):
    other = write_study(
        tmp_path / "other", "# 注释\n" + " ".join(TEXT.replace("stage", "## prose@stage").split()).replace("@", "\n")
    )
    assert api.lock(protocol) != api.lock(other)
    assert read(protocol, "lock.json")["plan"] == read(other, "lock.json")["plan"]
    found = api.diff(protocol, other)
    assert found.broken and not found.changes and not found.affected


def test_against_the_lock_an_edit_is_shown_in_words(protocol):
    api.lock(protocol)
    edit(protocol, "gain.low > 0", "gain.low > -1")
    shown = command("diff", protocol)
    assert shown.exit_code == 1
    assert all(words in shown.stdout for words in ("line 23", "changed verdict result", "Verdicts reached: result"))


def test_against_the_lock_changed_code_reaches_its_verdicts(finished):
    edit(finished.with_name("model.py"), "slope * x", "slope + x")
    found = api.diff(finished)
    assert found.ok and "changed the code in model.py" in found.changes and found.verdicts == ["result"]
