"""Text to syntax tree, within fixed limits, with errors in the user's words."""

import re
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from itertools import count
from typing import Any

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken
from platformdirs import user_cache_path

from . import nodes as n
from .build import Builder, span_of
from .errors import ParseError

MAX_CHARACTERS = 1_000_000
MAX_TOKENS = 60_000
MAX_BRACKETS = 50
MAX_NESTING = 250
MAX_ERRORS = 10
TOKENS_AFTER_AN_ERROR = 15_000

_DESCRIPTIONS = {"NAME": "a name", "NUMBER": "a number", "STRING": "text in quotes", "DATE": "a date (YYYY-MM-DD)"}
_NEXT_DECLARATION = re.compile(
    r"^(?:use|let|param|predict|check|data|cohort|split|actions|policy|oracle|inference|contrast|verdict|summary|stage"
    r"|amendment|deviation)\s",
    re.MULTILINE,
)
_COMMENT_OR_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"|#[^\n]*')
_WORD = re.compile(r"\w+")
_SMALLER = "split it into smaller parts with `let`"


class LimitError(ParseError):
    """Past a limit; nothing after it is read."""


@cache
def _parser() -> Lark:
    # Building the tables takes longer than all the rest of `check`. Lark's default cache is in the shared temp folder.
    try:
        tables: str | bool = str(user_cache_path("caju-dsl", ensure_exists=True) / "parser.lark")
    except OSError:
        tables = False
    grammar = files(__package__).joinpath("caju.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", start=["file", "amendments", "expression"], transformer=Builder(), cache=tables)


def parse(text: str) -> n.File:
    tree: n.File = _parse(text, "file")
    prose = (
        n.Prose(n.Span(*match.span()), match[0][2:].strip())
        for match in _COMMENT_OR_STRING.finditer(text)
        if match[0].startswith("##")
    )
    return replace(tree, prose=tuple(prose))


def parse_amendments(text: str) -> tuple[n.Amendment, ...]:
    amendments: tuple[n.Amendment, ...] = _parse(text, "amendments")
    return amendments


def parse_expression(text: str) -> n.Expression:
    expression: n.Expression = _parse(text, "expression")
    return expression


def later_errors(text: str, first: ParseError) -> list[ParseError]:
    """`first` and the errors after it, found by reading on from the next line that starts a declaration."""
    errors, header = [first], "caju 1\n"
    tokens = count(MAX_TOKENS - TOKENS_AFTER_AN_ERROR)  # shared by all the tries, so that they end soon
    while len(errors) < MAX_ERRORS and not isinstance(first, LimitError):
        resume = _NEXT_DECLARATION.search(text, errors[-1].span.start + 1)
        if resume is None or resume.start() < len(header):
            break
        try:
            _parse(header.ljust(resume.start()) + text[resume.start() :], "file", tokens)
            break
        except LimitError:
            break
        except ParseError as error:
            errors.append(error)
    return errors


def _parse(text: str, start: str, tokens: Iterator[int] | None = None) -> Any:
    if len(text) > MAX_CHARACTERS:
        message = f"the protocol is longer than {MAX_CHARACTERS:,} characters"
        raise LimitError(n.Span(0, 1), message, 'move long values into a file and use file("path")')
    parser = _parser().parse_interactive(text, start=start)
    brackets, last = 0, None
    try:
        for number, last in zip(tokens or count(), parser.iter_parse(), strict=False):
            brackets += (last in ("(", "[", "{")) - (last in (")", "]", "}"))
            _check_token(text, last, number, brackets)
        tree = parser.feed_eof(last)
    except UnexpectedCharacters as error:
        raise _bad_character(text, error.pos_in_stream or 0) from None
    except UnexpectedToken as error:
        raise _bad_token(text, error, last) from None
    _check_nesting([*tree.declarations, *tree.amendments] if start == "file" else tree)
    return tree


def _check_token(text: str, token: Token, number: int, brackets: int) -> None:
    if number >= MAX_TOKENS:
        raise LimitError(span_of(token), f"the protocol has more than {MAX_TOKENS:,} words and signs", "shorten it")
    if brackets > MAX_BRACKETS:
        raise LimitError(span_of(token), f"brackets nest more than {MAX_BRACKETS} deep", _SMALLER)
    # Where no name may stand, the contextual lexer would read `letter` as `let ter`.
    if token[-1].isalnum() and (tail := _WORD.match(text, token.end_pos or 0)):
        span = n.Span(token.start_pos or 0, tail.end())
        raise ParseError(span, f"unexpected `{text[span.start : span.end][:40]}`", f"did you mean `{token[:40]}`?")


def _check_nesting(roots: Any) -> None:
    pending = [(root, 1) for root in ([roots] if isinstance(roots, n.Syntax) else roots)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_NESTING:
            raise LimitError(node.span, f"this expression nests more than {MAX_NESTING} deep", _SMALLER)
        pending.extend((child, depth + 1) for child in node.children())


def _bad_character(text: str, at: int) -> ParseError:
    span, character = n.Span(at, at + 1), text[at]
    if character == '"':
        return ParseError(span, "this text has no closing quote", 'end it with "')
    fixes = {"'": 'put text in plain double quotes: "..."', ";": "remove it: statements need no separator"}
    fixes |= dict.fromkeys("\u2018\u2019\u201c\u201d", fixes["'"]) | {"&": "write `and`", "|": "write `or`"}
    fix = fixes.get(character, "remove it, or start a comment with #")
    return ParseError(span, f"unexpected character {character!r}", fix)


def _bad_token(text: str, error: UnexpectedToken, last: Token | None) -> ParseError:
    token = error.token
    accepted = error.interactive_parser.accepts() if error.interactive_parser else error.expected
    words = sorted(_parser().get_terminal(name).pattern.value for name in accepted - {"$END", *_DESCRIPTIONS})
    expected = [_DESCRIPTIONS[name] for name in sorted(accepted & set(_DESCRIPTIONS))]
    if {"NAME", "NUMBER"} <= accepted:
        expected, words = ["a value"], [word for word in words if word in ")]"]
    elif "*" in words:
        expected.append("an operator")
    operators = {"(", "[", ".", "+", "-", "*", "/", "^", "<", "<=", ">", ">=", "==", "!=", "and", "or", "in", "not"}
    shown = [word for word in words if "*" not in words or word not in operators]
    if "let" in shown:
        shown = [word for word in shown if not _NEXT_DECLARATION.match(word + " ") and word != "protocol"]
        expected.append("a declaration")
    fix = "expected " + (", ".join([f"`{word}`" for word in shown] + expected) or "nothing more")
    if words == ["caju"]:
        fix = "a protocol starts with the line `caju 1`"
    if token.type == "$END":
        return ParseError(span_of(last) if last else n.Span(0, 0), "the text ends too early", fix)
    if close := get_close_matches(token[:40], [word for word in words if word.isalpha()], 1, 0.7):
        fix = f"did you mean `{close[0]}`?"
    elif text.startswith("**", max(token.start_pos - 1, 0)):
        fix = "write a power with ^"
    return ParseError(span_of(token), f"unexpected `{token[:40]}`", fix)
