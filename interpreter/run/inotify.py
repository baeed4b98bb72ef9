"""Hears from Linux that a file was opened, by any code in any process."""

import ctypes
import os
import struct
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

IN_OPEN = 0x20
EVENT = struct.Struct("iIII")  # the event of a watched file carries no name


class Opens:
    """Hears nothing where the system has no inotify, or none to spare."""

    def __init__(self, paths: Iterable[Path]) -> None:
        libc = ctypes.CDLL(None)
        self._queue = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if hasattr(libc, "inotify_init1") else -1
        self._names: dict[int, str] = {}
        if self._queue >= 0:
            weakref.finalize(self, os.close, self._queue)
            self._names = {libc.inotify_add_watch(self._queue, bytes(path), IN_OPEN): path.name for path in paths}

    def take(self) -> list[str]:
        """The files opened since the last time."""
        events = b""
        with suppress(BlockingIOError):
            while self._names:
                events += os.read(self._queue, 256 * EVENT.size)
        return [self._names[watch] for watch, mask, *_ in EVENT.iter_unpack(events) if mask & IN_OPEN]
