"""The device's buffers. They only grow, so that jobs of any size can share them and the graphs that use them."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...errors import ResourceError

MEMORY_BUDGET = 2**36  # bytes; the GPU's free memory is the other limit
HEADROOM = 1.2  # a buffer that must grow takes this much more, if there is room
INDEX_LIMIT = 2**31 - 2**24  # the kernels index keys and slots with int32


class Workspace:
    def __init__(self, device: str) -> None:
        self.device = torch.device(device)
        self.buffers: dict[str, torch.Tensor] = {}
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph] = {}

    def reserve(self, **wanted: tuple[torch.dtype, int, int]) -> None:
        """Make each named buffer hold at least (dtype, rows, columns). One that grows is zeroed."""
        if self.nbytes > MEMORY_BUDGET:
            self.clear()
        short = {name: size for name, size in wanted.items() if self.rows(name) < max(size[1], 1)}
        if not short:
            return
        self._graphs.clear()
        for name in short:
            self.buffers.pop(name, None)
        added = sum(dtype.itemsize * (rows + 1) * columns for dtype, rows, columns in short.values())
        most = max(rows for _, rows, _ in short.values())
        for headroom in (HEADROOM, 1):
            if most * headroom < INDEX_LIMIT and self.nbytes + added * headroom <= MEMORY_BUDGET:
                try:
                    self.buffers |= {
                        name: torch.zeros((int(rows * headroom) + 1, columns), dtype=dtype, device=self.device)
                        for name, (dtype, rows, columns) in short.items()
                    }
                    return
                except torch.OutOfMemoryError:
                    pass
        raise ResourceError(
            f"the splat kernels need {self.nbytes + added:,} bytes of GPU memory for these Gaussians and views, which is more "
            "than they can have; use fewer or smaller Gaussians, or free some of the GPU's memory"
        )

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.buffers.values())

    def clear(self) -> None:
        self._graphs.clear()
        self.buffers.clear()

    def rows(self, name: str) -> int:
        return len(self.buffers[name]) if name in self.buffers else 0

    def write(self, name: str, *arrays: NDArray[Any]) -> None:
        """Put the arrays, end to end, at the start of a buffer."""
        flat = torch.from_numpy(np.concatenate([array.ravel() for array in arrays]))
        self.buffers[name].view(-1)[: len(flat)].copy_(flat)

    def read(self, name: str, count: int) -> NDArray[Any]:
        """The first numbers of a buffer, once all that was launched has finished."""
        return self.buffers[name].view(-1)[:count].to("cpu", copy=True).numpy()

    def replay(self, key: Hashable, launch: Callable[[], None]) -> None:
        """Do what `launch` does. From the second time with this key and these buffers, that is one call to the driver."""
        if key in self._graphs:
            self._graphs[key].replay()
            return
        launch()  # this also compiles, which a capture must not do
        if self.device.type == "cuda":
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.stream(torch.cuda.Stream()):
                graph.capture_begin(capture_error_mode="thread_local")  # other threads may go on using the GPU
                try:
                    launch()
                finally:
                    graph.capture_end()
            self._graphs[key] = graph
