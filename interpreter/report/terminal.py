"""The closing table: the results in short, why each verdict came out as it did, and the verdicts last."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from ..diagnostics import listed
from ..record.files import Json
from ..run.progress import Progress
from .integrity_file import integrity
from .layout import grid, plain
from .marks import Marks
from .ordering import Order
from .params import params
from .reasons import Reason, clauses, reasons
from .results_file import results
from .tables import is_figure
from .wording import cautions, check_notes, checks_by_result, cut, interval, notes, shown

MOST_ROWS = 8  # of one kind
MOST_CHARACTERS = 100  # of a summary's entry
COLOURS = {"PASS": "green", "passed": "green", "FAIL": "red", "failed": "red"}

Row = Sequence[object]


def closing_table(progress: Progress, report: Path | None = None) -> RenderableType:
    outcomes, found, evidence = progress.outcomes(), results(progress), integrity(progress)
    order = Order(progress.plan)

    def of_kind(kind: str) -> list[Json]:
        return [outcome for outcome in outcomes.values() if outcome["kind"] == kind]

    policies = [(each["name"], Text.assemble(plain(each["value"]), _aside(notes(each)))) for each in of_kind("policy")]
    parts = [
        *_summaries(progress, of_kind("summary")),
        *_contrasts(of_kind("contrast")),
        *_first_rows("Policies", ("", ""), policies[:MOST_ROWS], len(policies)),
        *_checks(evidence["checks"], outcomes, order),
        *(part for verdict in of_kind("verdict") for part in _why(verdict, order)),
        *_status(progress, evidence, report),
        *(_verdict(name, label, outcomes.get(name), found["earlier"]) for name, label in found["verdicts"].items()),
    ]
    return Group(*parts)


def _aside(remarks: Sequence[str]) -> Text:
    return plain(f" ({'; '.join(remarks)})" * bool(remarks), "yellow")


def _first_rows(title: str, headers: Sequence[str], rows: Sequence[Row], total: int) -> Iterator[RenderableType]:
    if total and not rows:
        yield from (plain(f"{title}: in the report", "bold"), "")
    yield from grid(title + f" ({len(rows)} of {total:,}; all are in the report)" * (total > len(rows)), headers, rows)


def _summaries(progress: Progress, summaries: Sequence[Json]) -> Iterator[RenderableType]:
    """The first entries that fit on a line: a value that was cut short could mislead."""
    rows: list[Row] = []
    marks_of = Marks(progress.plan, progress.history)
    for outcome in summaries:
        detail, trees = outcome["detail"], progress.plan.targets[outcome["name"]].tree
        assert isinstance(trees, dict)
        for name in detail["order"]:
            if len(rows) < MOST_ROWS and not is_figure(value := outcome["value"][name]):
                text = shown(Order(progress.plan, trees[name], detail["arms"])(value))
                marks = marks_of(trees[name]) if outcome["marks"] else []
                cell = Text.assemble(plain(text), _aside(marks))
                rows += [(f"{outcome['name']}.{name}", cell)] * (len(text) <= MOST_CHARACTERS)
    return _first_rows("Summaries", ("", ""), rows, sum(len(each["value"]) for each in summaries))


def _contrasts(contrasts: Sequence[Json]) -> Iterator[RenderableType]:
    rows = [
        (
            each["name"],
            shown(each["value"]["mean"]),
            interval(each["value"]),
            Text.assemble(plain(f"{each['value']['n']:,} {' + '.join(each['detail']['cohort'])}"), _aside(notes(each))),
        )
        for each in contrasts[:MOST_ROWS]
    ]
    level = f"{contrasts[0]['detail']['level'] * 100:g}% interval" if contrasts else ""
    return _first_rows("Contrasts", ("", "mean", level, "units"), rows, len(contrasts))


def _reason(reason: Reason, indent: int) -> Row:
    text = Text.assemble(plain(reason.text), " " * bool(reason.text and reason.join), plain(reason.join, "italic"))
    measured = f"{reason.measured} {reason.threshold}".strip()
    return Padding(text, (0, 0, 0, 2 * min(indent + reason.depth, 6))), measured, _holds(reason.holds)


def _holds(answer: str) -> Text:
    """Neither yes nor no is good news in itself, so neither has a colour."""
    return plain(answer, {"yes": "bold", "unknown": "yellow", "not run": "yellow"}.get(answer, ""))


def _heading(name: str, join: str, style: str) -> Text:
    return Text.assemble(plain(name, style), plain(f" {join}" * bool(join), "italic"))


def _checks(checks: Json, outcomes: Mapping[str, Json], order: Order) -> Iterator[RenderableType]:
    rows = [
        (
            plain(result, COLOURS.get(result, "yellow")),
            listed(f"{name}{_aside(check_notes(checks[name]))}" for name in names),
        )
        for result, names in checks_by_result(checks).items()
    ]
    yield from grid("Checks", ("", ""), rows)
    failed = [name for name, check in checks.items() if check["result"] == "failed" and not check["superseded_by"]]
    for name in [name for name in failed if name in outcomes][:MOST_ROWS]:
        join, parts = reasons(outcomes[name]["detail"]["tests"], order)
        title = f"Why {name} failed" + f" (it needs {join})" * bool(join)
        yield from grid(title, ("",) * 3, [_reason(part, 0) for part in parts])


def _why(verdict: Json, order: Order) -> Iterator[RenderableType]:
    for table in verdict["detail"]["tables"][:MOST_ROWS]:
        rows: list[Row] = []
        for clause in (clause for clause in clauses(table, order) if clause.reached):
            label, style = "otherwise " * clause.otherwise + clause.label, "bold" * (clause.holds == "yes")
            rows.append((_heading(label, clause.join and f"when {clause.join}", style), "", _holds(clause.holds)))
            rows += [_reason(reason, 1) for reason in clause.reasons]
        yield from grid(f"Why {table['name']} is {table['label']}", ("",) * 3, rows)


def _status(progress: Progress, evidence: Json, report: Path | None) -> Iterator[RenderableType]:
    overrides = (
        f"{each.name}={cut(each.override)}{' (replaced since)' * each.replaced}"
        for each in params(progress.plan, progress.history, evidence["overrides"])
        if each.override is not None
    )
    lines = {
        "Stages to do": listed(stage.name for stage in progress.plan.stages if not progress.is_over(stage)),
        "Overrides": ", ".join(overrides),
        "Lock": evidence["lock"],
        "Report": report,
    }
    yield from (plain(f"{label}: {line}") for label, line in lines.items() if line)
    yield from (plain(f"{heading}: {caution}", "yellow") for heading, caution in cautions(evidence))
    status = evidence["status"]
    yield Text.assemble(("Status: ", "bold"), (status, f"bold {COLOURS.get(status.partition('_')[0], 'yellow')}"))


def _verdict(name: str, label: str, outcome: Json | None, earlier: Sequence[Json]) -> Text:
    asides = notes(outcome) if outcome else ["its stage was skipped"]
    first = [each for each in earlier if name in each["verdicts"]][:1]
    asides += [f"{each['verdicts'][name]} before deviation {each['before_deviation']}" for each in first]
    return Text.assemble(plain(f"Verdict {name}: ", "bold"), plain(label, "bold cyan"), _aside(asides))
