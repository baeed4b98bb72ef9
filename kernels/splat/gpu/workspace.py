"""A stream and its buffers. They only grow, so that jobs of any size share them and the graphs that use them."""

import math
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray

from ...errors import ResourceError
from .layout import INTERPRETED

ROWS_MAX = 2**31 - 2**24  # the kernels count keys and slots with int32
GRAPHS_MAX = 256

# Compiling, capturing a graph and freeing memory each disturb the others, whichever workspace they are for.
_set_up = threading.Lock()


class Size(NamedTuple):
    dtype: torch.dtype
    rows: int
    columns: int = 1
    mirrored: bool = False  # it has a pinned copy on the host


class Workspace:
    def __init__(self, priority: int = 0) -> None:
        self.device = "cpu" if INTERPRETED else "cuda"
        self.budget = math.inf  # bytes; the GPU's free memory is the other limit
        self.buffers: dict[str, torch.Tensor] = {}
        self.mirrors: dict[str, NDArray[Any]] = {}  # flat
        self._pinned: dict[str, torch.Tensor] = {}
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph] = {}
        self._lock, self._priority = threading.Lock(), priority

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(priority=self._priority)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Take the workspace. Its work follows what the caller's stream has been given so far."""
        with self._lock:
            if not INTERPRETED:
                self._stream.wait_stream(torch.cuda.current_stream())
            with nullcontext() if INTERPRETED else torch.cuda.stream(self._stream):
                try:
                    yield
                except BaseException:
                    self.clear()  # an attempt that was cut short leaves marks behind
                    raise

    def reserve(self, wanted: dict[str, Size], headroom: float = 1) -> None:
        """Make each named buffer at least this large. One that grows is zeroed, and takes the headroom if it can."""
        short = {name: size for name, size in wanted.items() if self.rows(name) < max(size.rows, 1)}
        if not short:
            return
        self._free(*short)
        added = sum(size.dtype.itemsize * size.rows * size.columns for size in short.values())
        most = max(size.rows for size in short.values())
        for factor in (headroom, 1):
            if most * factor < ROWS_MAX and self.nbytes + added * factor <= self.budget:
                try:
                    for name, size in short.items():
                        self._allocate(name, size._replace(rows=max(int(size.rows * factor), 1)))
                    return
                except torch.OutOfMemoryError:
                    self._free(*short)
        raise self.shortage(added)

    def shortage(self, added: int) -> ResourceError:
        return ResourceError(
            f"the splat kernels need {self.nbytes + added:,} bytes of GPU memory for these Gaussians and views, which "
            "is more than they can have; use fewer or smaller Gaussians, or free some of the GPU's memory"
        )

    def _allocate(self, name: str, size: Size) -> None:
        self.buffers[name] = torch.zeros((size.rows, size.columns), dtype=size.dtype, device=self.device)
        if size.mirrored:
            self._pinned[name] = torch.zeros(size.rows * size.columns, dtype=size.dtype, pin_memory=not INTERPRETED)
            self.mirrors[name] = self._pinned[name].numpy()

    def _free(self, *names: str) -> None:
        if held := self.buffers.keys() & names:
            self.wait()
            with _set_up:
                self._graphs.clear()
                for table in (self.buffers, self.mirrors, self._pinned):
                    for name in held:
                        table.pop(name, None)
                torch.cuda.empty_cache()

    def clear(self) -> None:
        self._free(*self.buffers)

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.buffers.values())

    def rows(self, name: str) -> int:
        return self.buffers[name].shape[0] if name in self.buffers else 0

    def upload(self, name: str, count: int) -> None:
        """Queue a copy of a mirror's first numbers to its buffer."""
        self.buffers[name].view(-1)[:count].copy_(self._pinned[name][:count], non_blocking=True)

    def download(self, name: str, count: int) -> None:
        self._pinned[name][:count].copy_(self.buffers[name].view(-1)[:count], non_blocking=True)

    def wait(self) -> None:
        if not INTERPRETED:
            self._stream.synchronize()

    def replay(self, key: Hashable, launch: Callable[[], None]) -> None:
        """Queue what `launch` queues. From the second time with this key, that is one call to the driver."""
        if key in self._graphs:
            self._graphs[key].replay()
            return
        with _set_up:
            launch()  # this also compiles, which a capture must not do
            if INTERPRETED:
                return
            if len(self._graphs) >= GRAPHS_MAX:
                self._graphs.clear()
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(capture_error_mode="thread_local")  # other threads may go on using the GPU
            try:
                launch()
            finally:
                graph.capture_end()
            self._graphs[key] = graph
