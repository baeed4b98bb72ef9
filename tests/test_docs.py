"""The manual's examples run, and its lists are whole."""

import re
from pathlib import Path

import numpy as np
import pytest
import typer
from studies import write_study

import caju_dsl
from caju_dsl.interpreter.cli import app
from caju_dsl.interpreter.plan.functions import FUNCTIONS
from caju_dsl.interpreter.plan.library import NAMESPACES, Library

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def blocks(text, kind):
    return "\n".join(re.findall(rf"^```{kind}\n(.*?)^```", text, re.DOTALL | re.MULTILINE))


def patients():
    rng = np.random.default_rng(0)
    return [
        {"patient": patient, "visit": visit, "site": ["north", "south"][patient % 2], "age": age, "dose": dose}
        | {"outcome": int((age > 50) != (dose > 30))}
        for patient in range(200)
        for visit, (age, dose) in enumerate(rng.uniform(0, 100, (3, 2)))
    ]


def language_study(folder, extra=""):
    text = page("language")
    return write_study(folder, blocks(text, "caju") + extra, patients(), models=blocks(text, "python"))


def test_the_language_examples_are_one_protocol_that_runs(tmp_path):
    found = caju_dsl.run(language_study(tmp_path))
    assert (found.status, found.verdicts) == ("PASS_WITH_AMENDMENT_1", {"result": "BETTER"})


def test_the_api_example_runs(tmp_path, monkeypatch, capsys):
    write_study(tmp_path / "study")
    monkeypatch.chdir(tmp_path)
    exec(blocks(page("commands"), "python"))
    assert capsys.readouterr().out.startswith("PASS {'result': 'BETTER'}\ngain ")


def test_the_readme_example_runs(tmp_path):
    text = blocks((ROOT / "README.md").read_text(encoding="utf-8"), "caju")
    found = caju_dsl.run(write_study(tmp_path, text, patients(), models=blocks(page("language"), "python")))
    assert found.verdicts == {"result": "BETTER"}


@pytest.mark.parametrize(
    ("code", "example"), re.findall(r"^\| `([\w-]+)` \|.*\| `(.*)` \|$", page("diagnostics"), re.M)
)
def test_each_diagnostic_example_gets_its_code(tmp_path, code, example):
    path = language_study(tmp_path, f'amendment 2 on 2027-01-05 because "an example" {{ {example} }}')
    assert code in {each.code for each in caju_dsl.check(path).diagnostics}


def test_every_function_is_listed_with_its_real_parameters():
    library, text = Library(ROOT), page("library")
    listed = dict(re.findall(r"`(\w+\.\w+)\(([^`]*)\)`", text))
    assert set(listed) == {f"{space}.{name}" for space in NAMESPACES for name in library.functions(space)}
    for name, arguments in listed.items():
        signature = library.signature(*name.split("."))
        keywords = set(re.findall(r"(?<![{\w])(\w+) =", arguments))
        assert signature.any_keyword or keywords <= {parameter.name for parameter in signature.parameters}
    assert [name for name in FUNCTIONS if not re.search(rf"[` ]{name}[ (`]", page("language"))] == []


def test_every_command_option_and_public_name_is_listed():
    text, commands = page("commands"), typer.main.get_command(app).commands
    options = {
        each for command in commands.values() for param in command.params for each in param.opts if each[0] == "-"
    }
    assert [word for word in (*commands, *options, *caju_dsl.__all__) if not re.search(rf"[` ]{word}\b", text)] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
