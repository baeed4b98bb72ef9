"""Hashes of the code and files that a plan names, and how two sets of them differ."""

from collections.abc import Iterator, Mapping

from .. import hashing
from ..diagnostics import listed
from ..errors import CajuError
from ..plan.library import builtin_digest
from ..plan.model import Plan
from ..record.files import Json
from .paths import Study


def code_hashes(plan: Plan) -> Json:
    aliases = sorted({name.partition(".")[0] for name in plan.kernels})
    return {
        "code": {alias: plan.library.digest(alias) for alias in aliases},
        "sources": {path: hashing.of_bytes(source) for path, source in plan.library.sources.items()},
    }


def file_hashes(plan: Plan) -> dict[str, str]:
    hashes = {}
    for key, path in plan.files.items():
        try:
            hashes[key] = hashing.of_path(path)
        except OSError as error:
            fix = (
                f"say where it is with --set {key.split()[1].partition('/')[0]}=PATH"
                if key.startswith("param ")
                else ""
            )
            raise CajuError(f"{path}: {error.strerror}", fix or "paths start from the protocol's folder") from None
    return hashes


def present_file_hashes(plan: Plan) -> dict[str, str]:
    return {key: hashing.of_path(path) for key, path in plan.files.items() if path.exists()}


def present_source_hashes(study: Study, locked: Mapping[str, str]) -> dict[str, str]:
    paths = {name: study.file.parent / name for name in locked}
    return {name: hashing.of_bytes(hashing.python_source(p.read_bytes())) for name, p in paths.items() if p.is_file()}


def changed_library(plan: Plan, locked: Mapping[str, str]) -> list[str]:
    """The built-in namespaces whose code is not the locked code."""
    builtin = {name.partition(".")[0] for name, signature in plan.kernels.items() if signature.builtin}
    return sorted(namespace for namespace in builtin if builtin_digest(namespace) != locked.get(namespace))


def differences(old: Json, new: Json) -> Iterator[str]:
    """In words, over the parts of a binding that `new` has."""
    nouns = {"sources": "the code in", "code": "the kernels of", "files": "the file", "data": "the data file"}
    for part, noun in (nouns | {"cohorts": "the members of"}).items():
        before, after = old[part], (old | new)[part]
        groups = {
            "changed": [name for name in after if before.get(name, after[name]) != after[name]],
            "added": [name for name in after if name not in before and part not in ("code", "cohorts")],
            "removed": [name for name in before if name not in after and part not in ("code", "cohorts")],
        }
        yield from (f"{verb} {noun} {listed(names)}" for verb, names in groups.items() if names)
