"""Values and cautions in words, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..diagnostics import listed
from ..record.files import Json

DIGITS = 4
MOST_CHARACTERS = 300


def cut(text: str, most: int = MOST_CHARACTERS) -> str:
    return text if len(text) <= most else f"{text[:most]} ..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shown(value: Any, digits: int = DIGITS) -> str:
    if isinstance(value, Mapping):
        parts = ((key, shown(item, digits), isinstance(item, Mapping)) for key, item in value.items())
        return ", ".join(f"{key} ({text})" if nested else f"{key} {text}" for key, text, nested in parts) or "{}"
    if isinstance(value, list):
        return f"[{', '.join(shown(item, digits) for item in value)}]"
    if isinstance(value, float):
        return f"{value:.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"
    return "missing" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def told_apart(left: Any, right: Any) -> tuple[str, str]:
    """With as many digits as that takes. A threshold of few digits is shown as written."""
    least = next((digits for digits in (DIGITS, 8, 12, 17) if shown(left, digits) != shown(right, digits)), DIGITS)
    exact = max(least, 8) if isinstance(right, float) and float(shown(right, 8)) == right else least
    return cut(shown(left, exact if left == right else least)), cut(shown(right, exact))


def interval(estimate: Json) -> str:
    return shown([estimate["low"], estimate["high"]])


def skipped_cells(outcome: Json) -> list[str]:
    return [f"{axis}: {counted(count, 'missing cell')} skipped" for axis, count in sorted(outcome["dropped"].items())]


def notes(outcome: Json) -> list[str]:
    degenerate = outcome["kind"] == "contrast" and outcome["value"]["degenerate"]
    # It is the choice behind a verdict that cannot be deployed, and not the verdict.
    renamed = {"not deployable": "uses an oracle, which is not deployable"} if outcome["kind"] == "verdict" else {}
    return [
        *(renamed.get(mark, mark) for mark in outcome["marks"]),
        *skipped_cells(outcome),
        *["degenerate interval"] * degenerate,
    ]


def check_notes(check: Json) -> list[str]:
    """Of a check in integrity.json."""
    earlier = check["failures"] - (check["result"] == "failed")
    found = [f"failed {counted(earlier, 'time')} before"] * (earlier > 0)
    return found + [f"superseded by {listed(check['superseded_by'])}"] * bool(check["superseded_by"])


def checks_by_result(checks: Json) -> dict[str, list[str]]:
    names = {
        result: [name for name, check in checks.items() if check["result"] == result]
        for result in ("passed", "not run", "failed")
    }
    return {result: found for result, found in names.items() if found}


def cautions(evidence: Json) -> Iterator[tuple[str, str]]:
    """What a reader must know before trusting a verdict, each under a heading."""
    if evidence["generated_data"]:
        yield "Data", "generated, so these figures say nothing about real data"
    if seen := evidence["prior_exposure"]:
        runs = (
            f"{counted(e['units'], 'unit')} on {e['time'][:10]} by {cut(e['protocol'], 80) or 'another run'} "
            f"(its {cut(' + '.join(e['cohort']), 80)})"
            for e in seen
        )
        yield "Earlier exposure", f"this truth was opened before: {listed(runs, 4)}"
    if numbers := [str(each["number"]) for each in evidence["amendments"] if each["kind"] == "deviation"]:
        yield "Deviated", f"the plan was changed after its results could be seen, by deviation {listed(numbers)}"
    if kernels := sorted({each["kernel"] for each in evidence["refusals"]}):
        yield "Refused reads", f"{listed(kernels)} tried to open a data file"
