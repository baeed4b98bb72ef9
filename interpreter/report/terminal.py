"""The closing table: the results, and why each verdict came out as it did."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from ..diagnostics import listed
from ..record.files import Json
from ..run.progress import Progress
from .integrity_file import integrity
from .layout import grid, plain
from .results_file import results

MOST_CHARACTERS = 300
COLOURS = {"PASS": "green", "FAIL": "red", "DEVIATED": "yellow", "INCOMPLETE": "yellow"}


def shown(value: Any, order: Sequence[str] = (), digits: int = 4) -> str:
    """`order` is that of the arms, which JSON does not keep."""
    if isinstance(value, Mapping):
        if "figure" in value:
            return "a figure, in the report"
        keys = [*(key for key in order if key in value), *(key for key in value if key not in order)]
        nested = any(isinstance(each, Mapping) for each in value.values())
        parts = ((key, shown(value[key], order, digits)) for key in keys)
        return ", ".join(f"{key} ({text})" if nested else f"{key} {text}" for key, text in parts)
    if isinstance(value, list):
        return f"[{', '.join(shown(item, order, digits) for item in value)}]"
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return "missing" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def measured(test: Json) -> str:
    """The two sides of a comparison, with as many digits as it takes to tell them apart."""
    if "sign" not in test:
        return ""
    sides = ([shown(test[side], digits=digits) for side in ("left", "right")] for digits in (4, 8, 17))
    left, right = next((pair for pair in sides if pair[0] != pair[1]), [shown(test["left"])] * 2)
    return f"{left} {test['sign']} {right}"


def closing_table(progress: Progress, report: Path | None = None) -> RenderableType:
    outcomes, found, evidence = progress.outcomes(), results(progress), integrity(progress)
    by_kind = {kind: [o for o in outcomes.values() if o["kind"] == kind] for kind in ("summary", "contrast", "policy")}
    parts = [part for each in by_kind["summary"] for part in _summary(each)]
    headers = ("", "cohort", "mean", "interval", "n", "")
    parts += grid("Contrasts", headers, map(_contrast, by_kind["contrast"]))
    parts += grid("Policies", ("",) * 3, ((each["name"], each["value"], _notes(each)) for each in by_kind["policy"]))
    parts += grid("Checks", ("",) * 3, _checks(evidence["checks"], outcomes))
    for name, label in found["verdicts"].items():
        parts += _verdict(name, label, outcomes.get(name))
    return Group(*parts, *_status(progress, evidence, report))


def _notes(outcome: Json) -> str:
    dropped = [f"{count:,} missing {axis} skipped" for axis, count in outcome["dropped"].items()]
    degenerate = outcome["kind"] == "contrast" and outcome["value"]["degenerate"]
    return "; ".join([*outcome["marks"], *dropped, *["degenerate interval"] * degenerate])


def _cut(text: str) -> str:
    return text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]} ..."


def _summary(outcome: Json) -> Iterator[RenderableType]:
    value, detail = outcome["value"], outcome["detail"]
    rows = ((name, _cut(shown(value[name], detail["arms"]))) for name in detail["order"])
    notes = f" (in part: {_notes(outcome)})" if _notes(outcome) else ""
    return grid(f"Summary {outcome['name']}{notes}", ("", ""), rows)


def _contrast(outcome: Json) -> Sequence[object]:
    value, detail = outcome["value"], outcome["detail"]
    interval = f"{shown([value['low'], value['high']])} at {detail['level'] * 100:g}%"
    return outcome["name"], " + ".join(detail["cohort"]), shown(value["mean"]), interval, value["n"], _notes(outcome)


def _holds(answer: Any) -> Text:
    if isinstance(answer, Mapping):
        return plain(shown(answer), "dim")
    words = {True: ("yes", "green"), False: ("no", "red"), None: ("unknown", "yellow")}
    return plain(*words.get(answer, ("not run", "yellow")))


def _test(test: Json) -> Sequence[object]:
    return plain(f"  {_cut(test['text'])}"), _holds(test["holds"]), _cut(measured(test))


def _checks(checks: Json, outcomes: Mapping[str, Json]) -> Iterator[Sequence[object]]:
    for name, check in checks.items():
        colour = {"passed": "green", "failed": "red"}.get(check["result"], "yellow")
        after = f"superseded by {listed(check['superseded_by'])}" if check["superseded_by"] else ""
        yield name, plain(check["result"], colour), after
        if check["result"] == "failed" and name in outcomes:
            yield from map(_test, outcomes[name]["detail"]["tests"])


def _verdict(name: str, label: str, outcome: Json | None) -> Iterator[RenderableType]:
    title = f"Verdict {name}: {label}" + (f" ({_notes(outcome)})" if outcome and _notes(outcome) else "")
    rows: list[Sequence[object]] = []
    for index, table in enumerate(outcome["detail"]["tables"] if outcome else ()):
        if index:
            rows.append((plain(f"where {table['name']} is {table['label']}:", "italic"), "", ""))
        for clause in table["clauses"]:
            style = "bold" if clause["holds"] is True else ""
            rows.append(
                (plain("otherwise " * clause["otherwise"] + clause["label"], style), _holds(clause["holds"]), "")
            )
            rows += map(_test, clause["tests"])
            if clause["holds"] is not False:
                break
    return grid(title, ("",) * 3, rows or [("its stage was skipped", "", "")])


def _status(progress: Progress, evidence: Json, report: Path | None) -> Iterator[RenderableType]:
    status = evidence["status"]
    yield Text.assemble(("Status: ", "bold"), (status, f"bold {COLOURS[status.partition('_')[0]]}"))
    notes = {
        "Stages to do": listed(stage.name for stage in progress.plan.stages if not progress.is_over(stage)),
        "Overrides": ", ".join(f"{name}={text}" for name, text in evidence["overrides"].items()),
        "Data": "generated, so these figures say nothing about real data" * evidence["generated_data"],
        "Earlier exposure": listed(
            f"{each['units']:,} units on {each['time'][:10]}, by {each['protocol'] or 'another run'}"
            for each in evidence["prior_exposure"]
        ),
        "Lock": evidence["lock"],
        "Report": report,
    }
    yield from (plain(f"{label}: {note}") for label, note in notes.items() if note)
