"""Why a verdict or a check came out as it did: its condition as an indented list, with the measured values."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..plan.model import NOT_RUN
from ..record.files import Json
from ..run.conditions import MAX_REASONS
from .ordering import Order
from .wording import counted, cut, told_apart

MOST_ARMS = 8
JOINS = {"and": "all of", "or": "any of", "not": "the opposite of", "all": "for every {}", "any": "for at least one {}"}


class Reason(NamedTuple):
    depth: int
    text: str = ""  # from the protocol
    join: str = ""  # how the deeper rows that follow make up this one
    holds: str = ""
    measured: str = ""
    threshold: str = ""


class Clause(NamedTuple):
    label: str
    otherwise: bool
    holds: str
    join: str
    reasons: list[Reason]
    reached: bool  # no earlier clause settled the verdict


def answer(holds: Any) -> str:
    """A user's kernel may give anything where true or false was meant."""
    return "yes" if holds is True else "no" if holds is False else "not run" if holds == NOT_RUN else "unknown"


def clauses(table: Json, order: Order) -> Iterator[Clause]:
    reached, explained = True, set[str]()
    for clause in table["clauses"]:
        join, rows = reasons(clause["tests"], order, explained)
        yield Clause(clause["label"], clause["otherwise"], answer(clause["holds"]), join, rows, reached)
        reached = reached and clause["holds"] is False


def reasons(tests: Sequence[Json], order: Order, explained: set[str] | None = None) -> tuple[str, list[Reason]]:
    """How the whole condition is joined, and its parts. `explained` gathers the lets whose parts were listed."""
    rows = list(_rows(tests, order, set() if explained is None else explained))
    if rows and rows[0].join and not rows[0].text:
        return rows[0].join, [row._replace(depth=row.depth - 1) for row in rows[1:]]
    return "", rows


def _rows(tests: Sequence[Json], order: Order, explained: set[str]) -> Iterator[Reason]:
    deepest = MAX_REASONS
    for test in tests:
        if test["depth"] > deepest:
            continue
        deepest = MAX_REASONS
        if "join" in test:
            name, join = test["text"], JOINS[test["join"]].format(test["axis"])
            if name and name in explained:
                join, deepest = "as above", test["depth"]
            explained.add(name)
            yield Reason(test["depth"], _role(test) + f"{name}:" * bool(name), join, _answers(test["holds"]))
        else:
            yield from _comparison(test, order)
    if len(tests) == MAX_REASONS:
        yield Reason(1, f"(only the first {MAX_REASONS} parts are kept)")


def _role(test: Json) -> str:
    return "where " if test["filter"] else ""


def _answers(holds: Any) -> str:
    if not isinstance(holds, Mapping):
        return answer(holds)
    cells = [cell for _, cell in _cells(holds)]
    return f"{cells.count(True):,} of {len(cells):,}"


def _comparison(test: Json, order: Order) -> Iterator[Reason]:
    def row(depth: int, text: str, arms: Sequence[str], holds: Any) -> Reason:
        if "sign" not in test:
            return Reason(depth, text, "", answer(holds))
        left, right = told_apart(_at(test["left"], arms), _at(test["right"], arms))
        return Reason(depth, text, "", answer(holds), left, f"{test['sign']} {right}")

    depth, text, holds = test["depth"], _role(test) + cut(test["text"]), order(test["holds"])
    if not isinstance(holds, Mapping):
        yield row(depth, text, (), holds)
        return
    yield Reason(depth, text, "", _answers(holds))
    cells = list(_cells(holds))
    if len(cells) > MOST_ARMS:  # the rarer answer is the one that explains an `all` or an `any`
        mostly = sum(cell is True for _, cell in cells) * 2 > len(cells)
        cells.sort(key=lambda cell: (cell[1] is True) == mostly)
    yield from (row(depth + 1, cut(", ".join(arms)), arms, cell) for arms, cell in cells[:MOST_ARMS])
    if len(cells) > MOST_ARMS:
        yield Reason(depth + 1, f"and {counted(len(cells) - MOST_ARMS, 'more arm')}")


def _cells(value: Any, arms: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, Mapping):
        for arm, inner in value.items():
            yield from _cells(inner, (*arms, arm))
    else:
        yield arms, value


def _at(side: Any, arms: Sequence[str]) -> Any:
    if isinstance(side, list):
        return [_at(option, arms) for option in side]
    return _at(side[arms[0]], arms[1:]) if arms else side
