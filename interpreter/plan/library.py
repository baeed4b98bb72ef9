"""Finds kernels, built in or in the user's files, and hashes their code. Nothing here imports them."""

import ast
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path, PurePosixPath

from .. import hashing
from ..diagnostics import Mistake, did_you_mean, listed
from .signatures import Signature, decorator_of, read_signature

PACKAGE = "caju_dsl.kernels"
ROOT = Path(str(files(PACKAGE)))
NAMESPACES = ("geometry", "plot", "readout", "splat", "stats")


@lru_cache(maxsize=256)
def _parse(source: bytes, name: str) -> ast.Module:
    try:
        return ast.parse(source, name)
    except (SyntaxError, ValueError) as error:
        raise Mistake("syntax", f"{name} is not valid Python: {error}", "correct that file") from None


@cache
def builtin_digest(namespace: str) -> str:
    """Covers the namespace's files and every other part of the library that they import."""
    parts, digests = [namespace], {}
    for part in parts:
        for path in [*ROOT.glob(f"{part}.py"), *(ROOT / part).rglob("*.py")]:
            source = path.read_text(encoding="utf-8")
            digests[path.relative_to(ROOT).as_posix()] = hashing.of_bytes(source.encode())
            climbs = re.escape("." * len(path.relative_to(ROOT).parts))
            parts.extend(set(re.findall(rf"from {climbs}(?: import )?(\w+)", source)) - set(parts))
    return hashing.of_json(digests)


class Library:
    """`stored` stands in for the user's files: the copies that a record keeps, by path."""

    def __init__(self, folder: Path, stored: Mapping[str, bytes] | None = None) -> None:
        self._folder, self._stored = folder, stored
        self.sources: dict[str, bytes] = {}  # the user's files, by path from the protocol's folder
        self.modules: dict[str, str] = {}  # their paths, by the name that they are imported under
        self._used: dict[str, str] = {}  # module by alias
        self._reach: dict[str, set[str]] = {}  # paths by alias

    def use(self, alias: str, path: str) -> None:
        file = PurePosixPath(path)
        if file.suffix != ".py" or self._read(str(file)) is None:
            raise Mistake(
                "unknown-name", f"there is no Python file `{path}`", "give its path from the protocol's folder"
            )
        module = file.stem.replace(".", "_")
        if module in sys.stdlib_module_names or self.modules.get(module, str(file)) != str(file):
            module = f"{module}_as_{alias}"
        self.modules[module], self._used[alias] = str(file), module
        pending, self._reach[alias] = [module], set()
        for name in pending:
            self._reach[alias].add(self.modules[name])
            for imported in self._imports(name):
                if imported not in pending and self._register(imported, file.parent):
                    pending.append(imported)

    def digest(self, alias: str) -> str:
        if alias not in self._used:
            return builtin_digest(alias)
        return hashing.of_json({path: hashing.of_bytes(self.sources[path]) for path in self._reach[alias]})

    def signature(self, alias: str, name: str) -> Signature:
        builtin = alias not in self._used
        found = self._find(self._used.get(alias, f"{PACKAGE}.{alias}"), name)
        if found is None or not isinstance(found[1], ast.FunctionDef) or (builtin and not decorator_of(found[1])):
            known = self.functions(alias)
            fix = did_you_mean(name, known, f"it has {listed(known, 12)}" if known else "it has none")
            fix += "" if builtin else " (a kernel is a plain `def` at the top level of its file)"
            raise Mistake("unknown-name", f"`{alias}` has no function `{name}`", fix)
        module, function = found[0], found[1]

        def find_class(class_name: str) -> ast.ClassDef | None:
            definition = self._find(module, class_name)
            return definition[1] if definition and isinstance(definition[1], ast.ClassDef) else None

        signature = read_signature(f"{alias}.{name}", module, function, builtin, find_class)
        return replace(signature, has_readiness_check=builtin and bool(self._find(module, f"{function.name}_ready")))

    def functions(self, alias: str) -> list[str]:
        module = self._used.get(alias, f"{PACKAGE}.{alias}")
        body = self._body(module)
        names = [each.name for each in body if isinstance(each, ast.FunctionDef)]
        names += [item.asname or item.name for each in body if isinstance(each, ast.ImportFrom) for item in each.names]
        return sorted(
            name
            for name in names
            if (found := self._find(module, name))
            and isinstance(found[1], ast.FunctionDef)
            and (alias in self._used or decorator_of(found[1]))
        )

    def _read(self, path: str) -> bytes | None:
        if self._stored is not None:
            source = self._stored.get(path)
        else:
            source = (self._folder / path).read_bytes() if (self._folder / path).is_file() else None
        if source is not None:
            self.sources[path] = hashing.python_source(source)
        return self.sources.get(path)

    def _register(self, module: str, folder: PurePosixPath) -> bool:
        stem = folder / module.replace(".", "/")
        for path in (f"{stem}.py", f"{stem}/__init__.py"):
            if self._read(path) is not None:
                if self.modules.setdefault(module, path) != path:
                    message = f"{path} and {self.modules[module]} would both be imported as `{module}`"
                    raise Mistake("type", message, "rename one of them")
                return True
        return False

    def _path(self, module: str) -> str | None:
        if not module.startswith(PACKAGE):
            return self.modules.get(module)
        stem = ROOT.joinpath(*module.removeprefix(PACKAGE).split("."))
        return next((str(path) for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)

    def _body(self, module: str) -> list[ast.stmt]:
        path = self._path(module)
        return _parse(self.sources.get(path) or _library_bytes(path, module), path).body if path else []

    def _absolute(self, module: str, statement: ast.ImportFrom) -> str:
        is_package = (self._path(module) or "").endswith("__init__.py")
        parents = module.split(".")[: len(module.split(".")) + is_package - statement.level] if statement.level else []
        return ".".join([*parents, *filter(None, [statement.module])])

    def _imports(self, module: str) -> Iterator[str]:
        for node in (node for statement in self._body(module) for node in ast.walk(statement)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = self._absolute(module, node).split(".") if isinstance(node, ast.ImportFrom) else []
                for item in node.names:
                    parts = [*filter(None, prefix), *item.name.split(".")]
                    yield from (".".join(parts[: end + 1]) for end in range(len(parts)))

    def _find(self, module: str, name: str, hops: int = 0) -> tuple[str, ast.FunctionDef | ast.ClassDef] | None:
        for statement in reversed(self._body(module)):
            if isinstance(statement, ast.FunctionDef | ast.ClassDef) and statement.name == name:
                return module, statement
            if isinstance(statement, ast.ImportFrom) and hops < 8:
                for item in statement.names:
                    if (item.asname or item.name) == name:
                        return self._find(self._absolute(module, statement), item.name, hops + 1)
        return None


def _library_bytes(path: str, module: str) -> bytes:
    return Path(path).read_bytes() if module.startswith(PACKAGE) else b""
