"""Loads kernels. The user's modules are imported from the very bytes that were hashed."""

import errno
import importlib
import linecache
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from caju_dsl.kernels.errors import InputError
from caju_dsl.kernels.signature import Device

from ..errors import CajuError, RunError
from ..plan.model import Plan
from ..plan.signatures import Signature
from .watch import DataWatch

RETRY = "nothing is lost: free some memory or use a larger machine, and run again"
INSTALL = "install that package, and run again; this needs no amendment"
AMEND = "if the code is at fault, correct it, append an amendment, then `caju-dsl amend` and `caju-dsl run`"


class UserCodeRefusedError(Exception):
    """The user's code is needed, and was not to be run."""


@dataclass(frozen=True)
class Kernels:
    """All that a process needs to call a plan's kernels."""

    signatures: Mapping[str, Signature]
    arms: Mapping[str, Sequence[str]]
    modules: Mapping[str, str]
    sources: Mapping[str, bytes]
    folder: Path
    data: Sequence[Path]
    user_code: bool = True

    @classmethod
    def of(cls, plan: Plan, folder: Path, data: Sequence[Path], user_code: bool = True) -> "Kernels":
        library = plan.library
        return cls(plan.kernels, plan.graph.arms, library.modules, library.sources, folder.resolve(), data, user_code)

    @cached_property
    def watch(self) -> DataWatch:
        return DataWatch(self.data, self.sources.values())

    def __getstate__(self) -> dict[str, Any]:
        """For a worker, which has its own inodes and working folder."""
        state = {name: value for name, value in vars(self).items() if name != "watch"}
        return state | {"data": [path.absolute() for path in self.data]}

    def call(self, name: str, arguments: Mapping[str, Any], device: Device) -> Any:
        signature = self.signatures[name]
        if not (signature.builtin or self.user_code):
            raise UserCodeRefusedError(name)
        with self.watch.over(name):
            function = getattr(importlib.import_module(signature.module), signature.function)
            leading = [p.name for p in signature.parameters if p.positional_only and p.name in arguments]
            keywords = {key: value for key, value in arguments.items() if key not in leading}
            return function(
                *(arguments[key] for key in leading), **keywords, **({"device": device} if signature.gpu else {})
            )

    def failure(self, name: str, place: str, error: BaseException) -> CajuError:
        """An exception inside a kernel, in the user's terms."""
        if isinstance(error, CajuError):
            return error
        where = f"`{name}` failed" + (f" on {place}" if place else "")
        if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
            return RunError(f"{where}: out of memory. {error}", RETRY)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return RunError(f"{where}: {error}", "nothing is lost: free some space, and run again")
        if isinstance(error, InputError):
            return RunError(f"{where}: {error}")
        frames = traceback.extract_tb(error.__traceback__)
        own = {str(self.folder / path) for path in self.sources}
        shown = [frame for frame in frames if frame.filename in own][-8:] or frames[-1:]
        lines = "".join(
            f"\n  {frame.filename}, line {frame.lineno}, in {frame.name}\n    {frame.line}" for frame in shown
        )
        return RunError(
            f"{where}: {type(error).__name__}: {error}{lines}",
            INSTALL if isinstance(error, ModuleNotFoundError) else AMEND,
        )

    @contextmanager
    def importable(self) -> Iterator[None]:
        """Inside, the user's modules shadow any of the same names; afterwards they are forgotten."""
        finder = _Finder(self)
        names = finder.names if self.user_code else set()
        shadowed = {name: sys.modules.pop(name) for name in names if name in sys.modules}
        sys.meta_path[:0] = [finder] if names else []
        try:
            yield
        finally:
            sys.meta_path[:] = [each for each in sys.meta_path if each is not finder]
            for name in names:
                sys.modules.pop(name, None)
            sys.modules.update(shadowed)


class _Finder(MetaPathFinder, Loader):
    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        parts = [name.split(".") for name in kernels.modules]
        self.names = {".".join(each[:end]) for each in parts for end in range(1, len(each) + 1)}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.names:
            return None
        file = self._kernels.modules.get(name)
        return ModuleSpec(name, self, is_package=file is None or file.endswith("__init__.py"))

    def exec_module(self, module: ModuleType) -> None:
        if file := self._kernels.modules.get(module.__name__):
            source, module.__file__ = self._kernels.sources[file], str(self._kernels.folder / file)
            linecache.cache[module.__file__] = (
                len(source),
                None,
                decode_source(source).splitlines(True),
                module.__file__,
            )
            exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))


def readiness_check(signature: Signature) -> Callable[..., None] | None:
    """A built-in kernel may have a `<name>_ready`, which refuses its constant arguments before the lock."""
    if not signature.has_readiness_check:
        return None
    check: Callable[..., None] = getattr(importlib.import_module(signature.module), f"{signature.function}_ready")
    return check
