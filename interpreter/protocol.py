"""From a protocol file to its plan and diagnostics."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from caju_dsl.grammar import MAX_CHARACTERS, ParseError, later_errors, parse
from caju_dsl.grammar.nodes import File

from .check import check_plan
from .diagnostics import CheckError, Diagnostic, Findings, did_you_mean, listed
from .errors import CajuError
from .plan.library import Library
from .plan.lower import lower
from .plan.model import Overrides, Plan

DEFAULT_NAME = "protocol.proto"
NO_OVERRIDES = Overrides()


def find_protocol(file: Path | None) -> Path:
    """The named file, or else the protocol of the named or current folder."""
    if file and not file.is_dir():
        return file
    folder = file or Path()
    found = sorted(folder.glob("*.proto"))
    if folder / DEFAULT_NAME in found or len(found) == 1:
        return found[0] if len(found) == 1 else folder / DEFAULT_NAME
    if found:
        raise CajuError(f"there are several protocols here: {listed(path.name for path in found)}", "name one of them")
    raise CajuError(
        f"there is no .proto file in {folder.resolve()}", "name one, or start a study with `caju-dsl init DIR`"
    )


def read_text(path: Path) -> str:
    """One character past the limit at most, which the parser refuses."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CajuError(f"{path}, near line {line}: this is not UTF-8 text", "save the file as UTF-8") from None
    except OSError as error:
        raise CajuError(f"{path}: {error.strerror}", "name a protocol file") from None


def findings(path: Path, text: str, diagnostics: Iterable[Diagnostic]) -> Findings:
    return Findings(str(path), text, sorted(dict.fromkeys(diagnostics), key=lambda each: (each.span.start, each.code)))


def analyse(
    path: Path,
    text: str,
    overrides: Overrides = NO_OVERRIDES,
    *,
    prove: bool = True,
    stored: Mapping[str, bytes] | None = None,
    tree: File | None = None,
) -> tuple[Plan | None, Findings]:
    """`prove=False` is for a text that was proven when it was locked. `stored` stands in for the user's Python."""
    try:
        tree = tree or parse(text)
    except ParseError as first:
        errors = later_errors(text, first)
        return None, findings(path, text, (Diagnostic("syntax", e.span, e.message, e.fix) for e in errors))
    plan, diagnostics = lower(text, tree, path.parent, overrides, Library(path.parent, stored))
    if not diagnostics:
        params = [target.name for target in plan.of_kind("param")]
        for name in sorted(set(overrides.texts) - set(params)):
            fix = did_you_mean(name, params, f"its params are {listed(params, 20) or 'none'}")
            raise CajuError(f"--set {name}: {path} has no `param {name}`", fix)
    if prove:
        found = check_plan(plan)
        # A stage that could not be lowered leaves a gap in the order of work.
        whole = len(plan.stages) == sum(each.kind == "stage" for each in plan.declarations)
        diagnostics += [each for each in found if whole or each.code != "stage-order"]
    return plan, findings(path, text, diagnostics)


def compile_plan(
    path: Path,
    text: str,
    overrides: Overrides = NO_OVERRIDES,
    *,
    prove: bool = True,
    stored: Mapping[str, bytes] | None = None,
    tree: File | None = None,
) -> Plan:
    plan, found = analyse(path, text, overrides, prove=prove, stored=stored, tree=tree)
    if plan is None or not found.ok:
        raise CheckError(found)
    return plan
