import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len
from studies import BODY, HEAD
from texts import SEEDS, WORDS, judged, mutated, tokens

from caju_dsl.grammar import MAX_CHARACTERS, ParseError, later_errors, parse, parse_expression
from caju_dsl.grammar.nodes import Constant, Name, Operation
from caju_dsl.interpreter import api


def test_the_examples_parse(shared):
    paths = list((shared / "examples").glob("*.proto"))
    assert paths and all(parse(path.read_text(encoding="utf-8")).declarations for path in paths)


def test_line_breaks_and_comments_carry_no_meaning():
    assert parse(" # a comment\n".join(tokens(HEAD + BODY))) == parse(HEAD + BODY)


def bracketed(node):
    if isinstance(node, Operation):
        return f"({node.operator} {' '.join(map(bracketed, node.operands))})"
    return node.text if isinstance(node, Name) else str(node.value) if isinstance(node, Constant) else "?"


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("a - b - c * d", "(- (- a b) (* c d))"),
        ("-a ^ b ^ -2", "(negate (^ a (^ b (negate 2))))"),
        ("not a < 1 or b and c not in d", "(or (not (< a 1)) (and b (not in c d)))"),
        ("notable + iffy / 1e-3", "(+ notable (/ iffy 0.001))"),
    ],
)
def test_precedence(text, tree):
    assert bracketed(parse_expression(text)) == tree


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("", "", "caju 1"),
        ("caju 2", "2", "caju 1"),
        ("caju 1 letter = 1", "letter", "did you mean `let`"),
        ("caju 1 let a = 2 ** 3", "*", "power with ^"),
        ("caju 1 let a = 1 < 2 < 3", "<", "expected"),
        ("caju 1 let a = 'x'", "'", "double quotes"),
        ('caju 1 let a = "x', '"', "end it"),
        ('caju 1 let a = "C:\\data"', '"C:\\data"', "forward slashes"),
        ("caju 1 let a = 1e999", "1e999", "1e308"),
        ('caju 1 amendment 1 on 2026-02-30 because "x" { }', "2026-02-30", "YYYY-MM-DD"),
    ],
)
def test_a_mistake_has_its_place_and_a_fix(text, place, words):
    with pytest.raises(ParseError) as raised:
        parse(text)
    assert text[slice(*raised.value.span)] == place and words in raised.value.fix


def test_mistakes_in_several_declarations_come_together():
    with pytest.raises(ParseError) as raised:
        parse(text := "caju 1\nlet a = ;\nlet b = 1\nlet c = )\n")
    assert [text[slice(*error.span)] for error in later_errors(text, raised.value)] == [";", ")"]


def test_the_caret_stands_under_a_typo_after_a_bom_and_chinese_text(tmp_path):
    (path := tmp_path / "protocol.proto").write_text('caju 1 protocol "研究" lett a = 1 # 注释', encoding="utf-8-sig")
    found = api.check(path)
    source, carets = str(found).splitlines()[2:4]
    assert cell_len(source[: source.index("lett")]) == carets.index("^") and carets.count("^") == 4
    assert found.to_json()["diagnostics"][0]["column"] == 22


def doubling(first, step, depth=40):
    return first + "".join(step.format(n=n, m=n - 1) for n in range(1, depth))


PAST_LIMITS = {
    "characters": ("#" * MAX_CHARACTERS, "longer than"),
    "tokens": ("let a = [" + "1," * 400_000 + "]", "words and signs"),
    "tokens after mistakes": (("\nlet a = [" + "1," * 25_000 + ";") * 10, "unexpected character"),
    "brackets": ("let a = " + "(" * 100_000, "brackets nest"),
    "signs": ("let a = " + "-" * 50_000 + "1", "nests more than"),
    "a long sum": ("let a = 1" + "+1" * 25_000, "nests more than"),
    "conditions": ("let a = " + "if true then 1 else " * 5000 + "1", "nests more than"),
    "functions": (
        doubling("let f0(x) = x + 1", " let f{n}(x) = f{m}(x + 1) + f{m}(x * 2)") + " let a = f39(trial.x)",
        "expands",
    ),
    "lists": (doubling("let a0 = [1, 1]", " let a{n} = [a{m}, a{m}]") + " summary s { a = a39 }", "expands|nest"),
    "joined lists": (doubling("let a0 = [1, 1]", " let a{n} = concat(a{m}, a{m})"), "expands|1,000"),
    "a chain of lets": ("".join(f" let a{n} = a{n + 1} + 1" for n in range(5000)) + " let a5000 = 1", "deep|expands"),
    "arms": (
        "".join(f" actions k{n} = [1, 2, 3, 4]" for n in range(20))
        + " let a = "
        + "+".join(f"k{n}.value" for n in range(20)),
        "combinations of arms",
    ),
}


@pytest.mark.parametrize("name", PAST_LIMITS)
def test_a_protocol_past_a_limit_is_refused(tmp_path, name):
    text, words = PAST_LIMITS[name]
    (path := tmp_path / "protocol.proto").write_text(HEAD + BODY + text)
    messages = [each.message for each in api.check(path).diagnostics]
    assert any(word in message for word in words.split("|") for message in messages), messages


@given(st.text(max_size=60) | st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join))
def test_no_text_gives_a_traceback(text):
    assert judged("caju 1 " + text)


@settings(max_examples=100)
@given(st.sampled_from(SEEDS).filter(lambda seed: len(seed) < 9000), st.integers(0, 2**32))
def test_no_mutation_of_a_protocol_gives_a_traceback(seed, number):
    known = {"syntax", "unknown-name", "type", "axis", "cycle", "amendment", "stage-order", "cohort-misuse"}
    assert judged(mutated(seed, random.Random(number))) <= known | {
        "truth-leak",
        "future-leak",
        "verdict-overlap",
        "verdict-gap",
    }
