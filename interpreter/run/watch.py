"""Stops a kernel from opening a data file behind the gate's back, through Python's audit hook.

A library that opens files in C raises no audit event. inotify sees that, but not who did it, so it watches only the
data files that the study's Python names: an editor or another study may read the others at any time.
"""

import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import RunError
from .inotify import Opens

FILE_NAME = re.compile(rb"""(?<=["'/])[^"'/\n]+(?=["'])""")
OPENS = ("open", "sqlite3.connect")
COMMANDS = {"subprocess.Popen": 1, "os.posix_spawn": 1, "os.exec": 1, "os.system": 0}  # with the place of their words

_gate = threading.local()
_watches: dict[object, tuple["DataWatch", list[str]]] = {}  # one for each running kernel, with what it was refused


class ForbiddenReadError(RunError):
    def __init__(self, kernel: str, file: str) -> None:
        fix = "pass it the fields that it needs as arguments; only the gate reads data files"
        super().__init__(f"`{kernel}` tried to open the data file {file}", fix)
        self.kernel, self.file = kernel, file

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.kernel, self.file)


class DataWatch:
    """Knows the data files by inode, so links and other spellings of a path do not get past it."""

    def __init__(self, paths: Sequence[Path], sources: Iterable[bytes]) -> None:
        quoted = {os.fsdecode(name) for source in sources for name in FILE_NAME.findall(source)}
        named = [path for path in paths if path.name in quoted]
        self._opened: Callable[[], list[str]] = Opens(named).take if named else list
        self._names: dict[tuple[int, int], str] = {}
        for path in paths:
            with suppress(OSError):  # a worker's machine may not have the data
                found = path.stat()
                self._names[found.st_dev, found.st_ino] = path.name

    def name_of(self, path: object) -> str | None:
        with suppress(OSError, ValueError):
            if isinstance(path, str | bytes | os.PathLike):
                found = os.stat(path)  # noqa: PTH116 - may be bytes
                return self._names.get((found.st_dev, found.st_ino))
        return None

    @contextmanager
    def over(self, kernel: str) -> Iterator[None]:
        _install()
        self._opened()
        _watches[token := object()] = (self, [])
        try:
            yield
        finally:
            if refused := _watches.pop(token)[1] + self._opened():  # also if the kernel caught the refusal
                raise ForbiddenReadError(kernel, refused[0])


def read_as_gate(path: Path) -> bytes:
    _gate.reading = True
    try:
        return path.read_bytes()
    finally:
        _gate.reading = False


@cache
def _install() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watches or event not in (*OPENS, *COMMANDS) or getattr(_gate, "reading", False):
        return
    paths = arguments[:1]
    if event in COMMANDS:
        command = arguments[COMMANDS[event]]
        words = [command] if isinstance(command, str | bytes | os.PathLike) else command
        paths = (*words, *(part.strip("'\"<") for word in words for part in os.fsdecode(word).split()))
    for watch, refused in list(_watches.values()):
        if name := next(filter(None, map(watch.name_of, paths)), None):
            refused.append(name)
            raise PermissionError(f"only the gate may open the data file {name}")
