"""Turns each rule of caju.lark into a syntax node as the parser reduces it."""

import datetime
import json
import math
from dataclasses import replace
from typing import Any

from lark import Token, Transformer

from . import nodes as n
from .errors import ParseError

VERSION = "1"
LARGEST_INTEGER = 2**63 - 1
Parts = list[Any]


def span_of(*parts: Any) -> n.Span:
    """From the first to the last of the tokens and nodes, looking into tuples."""
    spans = [
        n.Span(part.start_pos or 0, part.end_pos or 0)
        if isinstance(part, Token)
        else span_of(part[0], part[-1])
        if isinstance(part, tuple)
        else part.span
        for part in parts
        if part is not None and (type(part) is not tuple or part)
    ]
    return n.Span(spans[0].start, spans[-1].end)


def _word(token: Token) -> n.Name:
    return n.Name(span_of(token), str(token))


def _head(parts: Parts) -> tuple[n.Span, str, n.Name]:
    return span_of(*parts), str(parts[0]), parts[1] if isinstance(parts[1], n.Name) else _word(parts[0])


def _all(_: object, parts: Parts) -> tuple[Any, ...]:
    return tuple(parts)


def _only(_: object, parts: Parts) -> Any:
    return parts[0]


class Builder(Transformer[Token, Any]):
    declarations = amendments = parameters = axes = field_names = field_name = parts = cohorts = arms = _all
    entries = margin = across = statements = names = changes = items = arguments = scopes = _all
    first = before = when = where = by = _only

    def file(self, parts: Parts) -> n.File:
        _, version, declarations, amendments = parts
        if version != VERSION:
            raise ParseError(span_of(version), f"unknown language version {version}", f"write `caju {VERSION}`")
        return n.File(declarations, amendments)

    def title(self, parts: Parts) -> n.Title:
        return n.Title(*_head(parts), parts[1].value)

    def use(self, parts: Parts) -> n.Use:
        return n.Use(span_of(*parts), "use", parts[3], parts[1].value)

    def let(self, parts: Parts) -> n.Definition:
        keyword, _, parameters, _, body = parts
        if parameters and keyword != "let":
            raise ParseError(span_of(parameters), f"a `{keyword}` takes no parameters", "define a function with `let`")
        return n.Definition(*_head(parts), parameters or (), body)

    def data(self, parts: Parts) -> n.Data:
        keyword, source, columns = parts
        axes, fields = columns or ((), ())
        return n.Data(span_of(*parts), "data", _word(keyword), source, axes, fields)

    def columns(self, parts: Parts) -> tuple[Any, ...]:
        return parts[0], tuple(column for group in parts[1:] for column in group)

    def fields(self, parts: Parts) -> tuple[n.Column, ...]:
        role, names, _, element = parts
        return tuple(n.Column(span_of(axis, element), str(role), axis, name, element) for axis, name in names)

    def cohort(self, parts: Parts) -> n.Cohort:
        _, _, purpose, _, first, parents, where = parts
        return n.Cohort(*_head(parts), purpose, first, parents, where)

    def split(self, parts: Parts) -> n.Split:
        _, parents, where, _, seed, by, _, dealt, _ = parts
        return n.Split(span_of(*parts), "split", dealt[0].name, parents, where, seed, by, dealt)

    def part(self, parts: Parts) -> n.Part:
        name, purpose, _, size, *percent = parts
        return n.Part(span_of(*parts), name, purpose, None if isinstance(size, Token) else size, bool(percent))

    def purpose(self, parts: Parts) -> n.Name:
        return parts[1] if len(parts) == 2 else _word(parts[0])

    def actions(self, parts: Parts) -> n.Actions:
        return n.Actions(*_head(parts), *(((), parts[3]) if parts[2] == "=" else (parts[3], None)))

    def arm(self, parts: Parts) -> n.Arm:
        return n.Arm(span_of(*parts), parts[0], parts[2] if len(parts) > 1 else ())

    def entry(self, parts: Parts) -> n.Entry:
        return n.Entry(span_of(*parts), *parts)

    def policy(self, parts: Parts) -> n.Definition:
        return n.Definition(*_head(parts), (), parts[3])

    def choice(self, parts: Parts) -> n.Choice:
        keyword, score, *_, scopes, across = parts
        return n.Choice(span_of(*parts), score, parts[2] if keyword == "cheapest" else None, scopes, across)

    def inference(self, parts: Parts) -> n.Definition:
        return n.Definition(span_of(*parts), "inference", _word(parts[0]), (), parts[1])

    def contrast(self, parts: Parts) -> n.Contrast:
        return n.Contrast(*_head(parts), parts[3], parts[5])

    def verdict(self, parts: Parts) -> n.Definition:
        return n.Definition(*_head(parts), parts[2] or (), parts[4])

    def clauses(self, parts: Parts) -> n.Clauses:
        return n.Clauses(span_of(*parts), tuple(parts))

    def clause(self, parts: Parts) -> n.Clause:
        return n.Clause(span_of(*parts), parts[1], parts[3], parts[0] is not None)

    def otherwise(self, parts: Parts) -> n.Clause:
        return n.Clause(span_of(*parts), parts[1], None, True)

    def summary(self, parts: Parts) -> n.Definition:
        return n.Definition(*_head(parts), (), self.record(parts[2:]))

    def stage(self, parts: Parts) -> n.Stage:
        _, _, before, when, _, statements, _ = parts
        return n.Stage(*_head(parts), before, when, statements)

    def statement(self, parts: Parts) -> n.Statement:
        verb = str(parts[0])
        targets = () if verb == "open" else parts[1]
        return n.Statement(span_of(*parts), verb, targets, parts[-1] if verb in ("open", "seal") else ())

    def amendment(self, parts: Parts) -> n.Amendment:
        kind, number, _, date, _, reason, _, changes, _ = parts
        try:
            datetime.date.fromisoformat(date)
        except ValueError:
            raise ParseError(span_of(date), f"{date} is not a date", "write it as YYYY-MM-DD") from None
        value = self.number([number]).value
        if not isinstance(value, int):
            raise ParseError(span_of(number), f"{number} is not a whole number", "number the blocks 1, 2, 3, ...")
        return n.Amendment(span_of(*parts), str(kind), value, str(date), reason.value, changes, span_of(kind, number))

    def replace(self, parts: Parts) -> n.Replace:
        return n.Replace(span_of(*parts), parts[1])

    def supersede(self, parts: Parts) -> n.Supersede:
        return n.Supersede(span_of(*parts), parts[1], parts[3])

    def conditional(self, parts: Parts) -> n.Conditional:
        return n.Conditional(span_of(*parts), *parts[1::2])

    def binary(self, parts: Parts) -> n.Operation:
        left, *operator, right = parts
        return n.Operation(n.Span(left.span.start, right.span.end), " ".join(operator), (left, right))

    def unary(self, parts: Parts) -> n.Operation:
        return n.Operation(span_of(*parts), "negate" if parts[0] == "-" else "not", (parts[1],))

    def attribute(self, parts: Parts) -> n.Attribute:
        return n.Attribute(span_of(*parts), parts[0], parts[2])

    def index(self, parts: Parts) -> n.Index:
        return n.Index(span_of(*parts), parts[0], parts[2])

    def call(self, parts: Parts) -> n.Call:
        return n.Call(span_of(*parts), parts[0], parts[2])

    def group(self, parts: Parts) -> Any:
        return replace(parts[1], span=span_of(*parts))

    def list_of(self, parts: Parts) -> n.ListOf:
        return n.ListOf(span_of(*parts), parts[1])

    def record(self, parts: Parts) -> n.Record:
        return n.Record(span_of(*parts), parts[1])

    def argument(self, parts: Parts) -> n.Argument:
        return n.Argument(span_of(*parts), *parts)

    def scope(self, parts: Parts) -> n.Scope:
        return n.Scope(span_of(*parts), str(parts[0]), parts[1] if parts[0] == "on" else (parts[1],))

    def name(self, parts: Parts) -> n.Name:
        return _word(parts[0])

    def constant(self, parts: Parts) -> n.Constant:
        return n.Constant(span_of(*parts), {"true": True, "false": False, "none": None}[parts[0]])

    def number(self, parts: Parts) -> n.Constant:
        (token,) = parts
        value = float(token)
        if not math.isfinite(value):
            raise ParseError(span_of(token), "this number is too large", "numbers go up to about 1e308")
        whole = token.isdigit() and value < LARGEST_INTEGER
        return n.Constant(span_of(token), int(token.lstrip("0") or "0") if whole else value)

    def string(self, parts: Parts) -> n.Constant:
        (token,) = parts
        try:
            text: str = json.loads(token, strict=False)
            text.encode()
        except ValueError:
            fix = 'write \\\\ for a backslash and \\" for a quote; paths take forward slashes'
            raise ParseError(span_of(token), "this text has an unknown escape", fix) from None
        return n.Constant(span_of(token), text)
