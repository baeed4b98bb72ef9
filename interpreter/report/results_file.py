"""results.json: only what follows from the plan and the data, so no times, paths or host names."""

from collections.abc import Iterable

from ..plan.model import NOT_RUN
from ..record.files import FORMAT, Json
from ..run.progress import Progress

SECTIONS = {"verdict": "verdicts", "contrast": "contrasts", "policy": "policies", "summary": "summaries"}


def results(progress: Progress) -> Json:
    found = _sections(progress.outcomes().values())
    for stage, target in progress.evaluated():
        if target.kind in SECTIONS and progress.stage(stage) == "skipped":
            unreached = dict.fromkeys(target.tree, NOT_RUN) if isinstance(target.tree, dict) else NOT_RUN
            found[SECTIONS[target.kind]].setdefault(target.name, unreached)
    earlier = progress.history.before_deviation
    return {
        "format": FORMAT,
        "protocol": progress.plan.title,
        **found,
        "earlier": [{"before_deviation": number, **_sections(outcomes)} for number, outcomes in earlier.items()],
    }


def _sections(outcomes: Iterable[Json]) -> Json:
    found: Json = {section: {} for section in (*SECTIONS.values(), "dropped", "marks")}
    for outcome in outcomes:
        if outcome["kind"] in SECTIONS:
            found[SECTIONS[outcome["kind"]]][outcome["name"]] = outcome["value"]
        for note in ("dropped", "marks"):
            if outcome[note]:
                found[note][outcome["name"]] = outcome[note]
    return found
