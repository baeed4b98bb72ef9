"""Follows docs/tutorial.md: saves its files, runs its commands and looks for the output that it shows."""

import re
import runpy
import shlex
from pathlib import Path

from studies import append, command

import caju_dsl

PAGE = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text(encoding="utf-8")


def blocks(page):
    """Each fenced block's lead-in, language and text."""
    parts = re.split(r"^```(\w+)\n(.*?)^```$", page, flags=re.DOTALL | re.MULTILINE)
    return [
        (" ".join(lead.split()), *block) for lead, *block in zip(parts[::3], parts[1::3], parts[2::3], strict=False)
    ]


def run_line(line, capsys):
    program, *words = shlex.split(line)
    if program == "python":
        runpy.run_path(*words)
        return capsys.readouterr().out
    assert program == "caju-dsl"
    done = command(*words)
    assert done.exit_code == 0, f"{line}\n{done.stderr}"
    return done.stdout


def test_a_new_user_gets_from_a_csv_to_a_verified_verdict(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    output = ""
    for lead, language, text in blocks(PAGE):
        if language == "sh":
            output = "".join(run_line(line, capsys) for line in text.splitlines())
        elif language == "text":
            assert " ".join(text.split()) in " ".join(output.split())
        else:
            verb, name = re.search(r"(Save this as|Append this to) `([\w.]+)`:$", lead).groups()
            Path(name).write_text(text) if verb.startswith("Save") else append(Path(name), text)
    assert caju_dsl.results().status == "PASS_WITH_AMENDMENT_1"
    assert Path("protocol.power.svg").exists()


def test_the_suggested_mistake_is_refused(tmp_path):
    saved = {re.search(r"`([\w.]+)`:$", lead)[1]: text for lead, _, text in blocks(PAGE) if "Save this" in lead}
    (tmp_path / "models.py").write_text(saved["models.py"])
    (tmp_path / "protocol.proto").write_text(saved["protocol.proto"].replace("on TRAIN", "on TEST"))
    assert "truth-leak" in {each.code for each in caju_dsl.check(tmp_path).diagnostics}
